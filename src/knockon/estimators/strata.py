"""Variances under blocked assignment: Neyman's within large blocks, and between blocks for small ones.

A *sampling unit* is what the design's first stage assigns: a unit or a cluster. These variances apply if each
unit's exposure depends on one sampling unit. A block in which some arm has a single sampling unit, such as a
matched pair, has no within-block variance estimate. It is *collapsed*: its total is compared with those of
the other blocks (Imai 2008; Pashley and Miratrix 2021).

In array shapes, T counts sampling units, B blocks, A arms and R replications.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from knockon.designs import Lottery
from knockon.designs.complete import CompleteLottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.exposures.mapping import TermMapping
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.grouping import build_indicator_matrix, factorize_keys, sum_by_code

MAX_LEVERAGE = 1 - 1e-9  # a leverage above this is one, up to rounding error
MIN_RELATIVE_VARIANCE = 1e-12  # a node below this share of the largest expected variance has no influence


class SamplingUnitTies(NamedTuple):
    """Upper triangular indicator matrices, shape (T, T), of the pairs of sampling units that a tie joins."""

    between_blocks: sparse.csr_array
    within_blocks: sparse.csr_array


@dataclass(frozen=True, eq=False)
class Strata:
    """Blocks of sampling units, in each of which a fixed number is assigned to each arm.

    Attributes:
        sampling_units: The sampling unit that determines each unit's exposure, or -1, shape (N,).
        blocks: Each sampling unit's block, shape (T,).
        counts: The number of sampling units of each block in each arm, shape (B, A).
        representatives: For each sampling unit, a unit whose treatment is its arm, shape (T,). None under a
            two-stage design.
        ties: The tied pairs of sampling units, or None if there are no ties.
    """

    sampling_units: Ints
    blocks: Ints
    counts: Ints
    representatives: Ints | None
    ties: SamplingUnitTies | None = None

    @classmethod
    def from_lottery(cls, lottery: Lottery) -> Self | None:
        """Return the strata of own treatment, or None if `lottery` does not fix the arms' sizes."""
        if isinstance(lottery, TwoStageLottery):
            if lottery.coins:
                return None
            return cls(lottery.clusters, lottery.cluster_blocks, lottery.arm_counts.astype(int), None)
        codes, code_lottery = lottery.randomization_units
        if not isinstance(code_lottery, CompleteLottery):
            return None
        eligible_units = np.flatnonzero(codes >= 0)
        sampling_units = np.full(len(codes), -1)
        sampling_units[eligible_units], representative_indices = factorize_keys(codes[eligible_units])
        representatives = eligible_units[representative_indices]
        counts = np.column_stack(
            [code_lottery.block_sizes - code_lottery.treated_counts, code_lottery.treated_counts]
        )
        return cls(sampling_units, code_lottery.blocks[codes[representatives]], counts, representatives)

    @property
    def block_count(self) -> int:
        return len(self.counts)

    @property
    def arm_count(self) -> int:
        return self.counts.shape[1]

    def add_ties(self, adjacency: sparse.csr_array) -> Self:
        """Return a copy with the ties of the symmetric `adjacency`, shape (N, N)."""
        membership = build_indicator_matrix(self.sampling_units, len(self.blocks))
        pairs = sparse.triu(membership.T @ adjacency @ membership, 1, "coo")

        def select_pairs(mask: Bools) -> sparse.csr_array:
            coordinates = (pairs.row[mask], pairs.col[mask])
            return sparse.csr_array((np.ones(mask.sum()), coordinates), shape=pairs.shape)

        is_within_block = self.blocks[pairs.row] == self.blocks[pairs.col]
        ties = SamplingUnitTies(select_pairs(~is_within_block), select_pairs(is_within_block))
        return replace(self, ties=ties)

    def restrict_to(self, mapping: TermMapping) -> Self | None:
        """Return the strata of the mapping's exposures, or None if one depends on several sampling units."""
        membership = build_indicator_matrix(self.sampling_units, len(self.blocks))
        first_support, *other_supports = (
            term.expand_to_units(term.matrix @ membership) for term in mapping.terms
        )
        support = sum(other_supports, first_support)
        support_sizes = np.diff(support.indptr)
        if support_sizes.max() > 1:
            return None
        sampling_units = np.full(len(support_sizes), -1)
        sampling_units[support_sizes == 1] = support.indices
        return replace(self, sampling_units=sampling_units)

    def find_collapsed_blocks(self) -> Ints | None:
        """Return each unit's block if it is collapsed and otherwise -1, shape (N,). None if no block is."""
        unit_blocks = self.blocks[self.sampling_units]
        is_collapsed = (self.counts == 1).any(axis=1)
        is_in_collapsed_block = (self.sampling_units >= 0) & is_collapsed[unit_blocks]
        if not is_in_collapsed_block.any():
            return None
        return np.where(is_in_collapsed_block, unit_blocks, -1)

    def get_arms(self, treatment: Bools, cluster_arms: Ints | None) -> Ints | None:
        """Return the sampling units' arms, shape (R, T), or None if they are unknown."""
        if self.representatives is None:
            return cluster_arms
        return treatment.take(self.representatives, axis=1).view(np.int8)

    def get_unit_blocks(self, units: Ints) -> Ints:
        """Return consecutive codes from zero for the blocks of `units`, shape (n,)."""
        codes, _ = factorize_keys(self.blocks[self.sampling_units[units]])
        return codes


class StratifiedResult(NamedTuple):
    """A variance, shape (R,), and its scores, centred and corrected for leverage, shape (R, n)."""

    variance: Floats
    scores: Floats


class StratifiedVariance:
    """The variance of a linear estimate under `Strata`.

    It is a sum over *nodes*: the sampling units of large blocks, and the collapsed blocks. Arrays are indexed
    by sampling unit. Those of a collapsed block each hold the block's value and a share of its weight.

    Args:
        arms: The sampling units' arms, shape (R, T).
        units: The indices of the units in the estimate, shape (n,).
        influence: The estimate's weights on their outcomes, shape (R, n).
        is_post_stratified: Whether the estimate conditions on the arms' sizes among the sampling units of
            `units`, rather than among all.

    Attributes:
        df: Satterthwaite's degrees of freedom, from the influence alone, shape (R,).
        residual_df: The number of independent residuals in the variance, shape (R,).
        is_saturated: Whether a unit's node is a whole side of the contrast, and so has no residual, shape
            (R, n).
    """

    def __init__(
        self, strata: Strata, arms: Ints, units: Ints, influence: Floats, is_post_stratified: bool = False
    ) -> None:
        self._strata = strata
        self._sampling_units = strata.sampling_units[units]
        self._unit_counts = np.bincount(self._sampling_units, minlength=len(strata.blocks))
        is_counted = (self._unit_counts > 0) | (not is_post_stratified)

        # A cell is one arm of one block. The indicators and their counts have shape (A, R, T).
        self._arm_indicators = ((arms == np.arange(strata.arm_count)[:, None, None]) & is_counted).astype(
            float
        )
        cell_counts = self._sum_within_blocks(self._arm_indicators)
        self._is_collapsed = (cell_counts == 1).any(axis=0)
        self._cell_shares = safe_divide(self._arm_indicators, cell_counts).sum(axis=0) * ~self._is_collapsed
        block_shares = safe_divide(1, cell_counts.sum(axis=0))
        self._node_weights = is_counted * np.where(self._is_collapsed, block_shares, 1)

        # A node's leverage is its share of its cell or of a side of the contrast, whichever is larger.
        side_influence = self._sum_by_sampling_unit(
            np.stack([np.maximum(influence, 0), np.maximum(-influence, 0)])
        )
        side_totals = side_influence.sum(axis=-1, keepdims=True)
        side_shares = safe_divide(self._sum_within_nodes(side_influence), side_totals)
        leverage = np.maximum(side_shares.max(axis=0), self._cell_shares)
        is_saturated = leverage > MAX_LEVERAGE
        self._leverage_correction = np.sqrt(safe_divide(is_counted, ~is_saturated * (1 - leverage)))
        self.is_saturated = is_saturated.take(self._sampling_units, axis=1)

        expected_variances = self._sum_within_nodes(side_influence.sum(axis=0) ** 2)
        df_numerator = np.vecdot(self._node_weights, expected_variances) ** 2
        df_denominator = np.vecdot(
            self._node_weights * expected_variances**2, 1 / np.where(is_saturated, 1, 1 - leverage)
        )
        self.df = np.maximum(safe_divide(df_numerator, df_denominator), 1)
        min_variance = MIN_RELATIVE_VARIANCE * expected_variances.max(axis=1, keepdims=True)
        self.residual_df = np.vecdot(self._node_weights * (1 - leverage), expected_variances > min_variance)

    def __call__(self, scores: Floats) -> StratifiedResult:
        """Compute the variance of the sum of `scores`, shape (R, n)."""
        totals = self._sum_by_sampling_unit(scores)
        cell_totals = (self._arm_indicators * self._sum_within_blocks(self._arm_indicators * totals)).sum(
            axis=0
        )
        cell_means = cell_totals * self._cell_shares
        node_totals = self._sum_within_nodes(totals - cell_means) * self._leverage_correction
        variance = np.vecdot(self._node_weights, node_totals**2)

        ties = self._strata.ties
        if ties is not None:  # spillovers correlate tied nodes
            between_totals = (ties.between_blocks @ node_totals.T).T
            within_totals = (ties.within_blocks @ node_totals.T).T * ~self._is_collapsed
            variance += 2 * np.maximum(np.vecdot(node_totals, between_totals + within_totals), 0)

        unit_means = safe_divide(cell_means, self._unit_counts).take(self._sampling_units, axis=1)
        corrected_scores = (scores - unit_means) * self._leverage_correction.take(
            self._sampling_units, axis=1
        )
        return StratifiedResult(variance, corrected_scores)

    def _sum_by_sampling_unit(self, values: Floats) -> Floats:
        """Reduce `values` from shape (..., n) to (..., T)."""
        return sum_by_code(self._sampling_units, values, len(self._strata.blocks))

    def _sum_within_blocks(self, values: Floats) -> Floats:
        """Replace each of `values`, shape (..., T), by the sum over its block."""
        blocks = self._strata.blocks
        return sum_by_code(blocks, values, self._strata.block_count).take(blocks, axis=-1)

    def _sum_within_nodes(self, values: Floats) -> Floats:
        return np.where(self._is_collapsed, self._sum_within_blocks(values), values)
