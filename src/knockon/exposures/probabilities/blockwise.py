"""Exact exposure probabilities under Bernoulli, complete and cluster randomization.

These designs have B independent blocks of exchangeable randomization units, M in total. See `kernels` for the
definitions of a unit's *support* and its *increments*.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from knockon.designs import Lottery
from knockon.designs.bernoulli import BernoulliLottery
from knockon.designs.complete import CompleteLottery
from knockon.exposures.mapping import TermMapping
from knockon.exposures.probabilities.exact import (
    DependenceLevel,
    ExactDistribution,
    OverlapFactors,
    make_shared_column_overlap,
)
from knockon.exposures.probabilities.kernels import (
    INCREMENT_BITS,
    NO_UNIT,
    compute_joint_by_convolution,
    compute_joint_by_inclusion_exclusion,
)
from knockon.exposures.terms import Term
from knockon.numerics.arrays import Floats, Ints, get_sparse_rows
from knockon.numerics.grouping import (
    build_indicator_matrix,
    build_sparsity_pattern,
    factorize_keys,
    hash_integers,
    replace_sparse_data,
)

# Above any of these limits, the probabilities are simulated.
MAX_RANDOM_TERM_COUNT = 3
# Entries of the support, once every unit has its own copy of its group's row.
MAX_EXPANDED_ENTRY_COUNT = 30_000_000
# Combinations of one unit's counts.
MAX_STATE_COUNT = 1_000_000
# Those states, times the blocks in the unit's support.
MAX_TRANSITION_COUNT = 100_000_000
# Blocks, times the randomization units that two supports can have in one block.
MAX_PROBABILITY_TABLE_SIZE = 20_000_000

# The cost model of the kernels, in microseconds.
MICROSECONDS_PER_SUBSET = 0.03
MICROSECONDS_PER_SUPPORT_ENTRY = 0.004
MICROSECONDS_PER_TRANSITION = 0.3


class EquivalenceHashes(NamedTuple):
    """Three equivalence relations on the units, from fine to coarse, as hashes of shape (N,).

    Attributes:
        exposure: Equal for units that have the same exposure under every assignment.
        block_counts: Equal for units whose supports have the same increments in the same blocks, and whose
            thresholds are equal.
        distribution: Like `block_counts`, but interchangeable blocks are not distinguished.
    """

    exposure: Ints
    block_counts: Ints
    distribution: Ints


@dataclass(frozen=True, eq=False)
class BlockwiseDistribution(ExactDistribution):
    """The distribution under independent blocks of exchangeable randomization units.

    If the supports of two units are disjoint, their joint probabilities depend only on their block counts.

    Attributes:
        random_term_indices: The indices of the terms whose levels vary between assignments.
        exposure_offsets: What the constant terms add to each unit's exposure index, shape (N,).
    """

    random_term_indices: Sequence[int]
    exposure_offsets: Ints

    @classmethod
    def from_lottery(cls, mapping: TermMapping, lottery: Lottery) -> Self | None:
        """Return the distribution, or None if it has no tractable closed form."""
        random_term_indices = []
        exposure_offsets = np.zeros(len(lottery.blocks), dtype=np.intp)
        state_count = 1.0
        for index, term in enumerate(mapping.terms):
            if _is_constant_group_term(term, lottery):
                counts = np.round(term.matrix @ lottery.probabilities)
                exposure_offsets += mapping.strides[index] * term.apply_thresholds(counts[:, None])[:, 0]
                continue
            if not (term.has_integer_counts or term.is_binary):
                return None
            if _count_expanded_entries(term, lottery) > MAX_EXPANDED_ENTRY_COUNT:
                return None
            random_term_indices.append(index)
            state_count *= float(term.thresholds.max()) + 1
        if len(random_term_indices) > MAX_RANDOM_TERM_COUNT:
            return None
        distribution = cls(mapping, lottery, random_term_indices, exposure_offsets)
        return distribution if distribution._is_tractable(state_count) else None

    @cached_property
    def probabilities(self) -> Floats:
        classes, representatives = factorize_keys(self.hashes.distribution)
        no_units = np.full_like(representatives, NO_UNIT)
        marginals = self._compute_random_term_joint(representatives, no_units, assume_disjoint=False)[:, :, 0]
        class_probabilities = np.zeros((len(representatives), len(self.mapping.labels)))
        exposures = self._list_attainable_exposures(representatives)
        np.put_along_axis(class_probabilities, exposures, marginals, axis=1)
        return class_probabilities[classes]

    def compute_joint_probabilities(
        self, first_units: Ints, second_units: Ints, assume_disjoint: bool = False
    ) -> Floats:
        """Compute the joint probabilities; with `assume_disjoint`, as if no two supports intersected."""
        random_term_joint = self._compute_random_term_joint(first_units, second_units, assume_disjoint)
        exposure_count = len(self.mapping.labels)
        if len(self._random_term_offsets) == exposure_count:
            return random_term_joint
        joint = np.zeros((len(first_units), exposure_count, exposure_count))
        pair_indices = np.arange(len(first_units))[:, None, None]
        first_exposures = self._list_attainable_exposures(first_units)[:, :, None]
        second_exposures = self._list_attainable_exposures(second_units)[:, None]
        joint[pair_indices, first_exposures, second_exposures] = random_term_joint
        return joint

    @cached_property
    def hashes(self) -> EquivalenceHashes:
        """The equivalence classes of the units."""
        increment_hashes = replace_sparse_data(self._support, hash_integers(self._support.data))
        all_treated_exposures = self.mapping.compute_exposures(self.lottery.eligible)
        unit_hashes = hash_integers(self.exposure_offsets, all_treated_exposures, *self._thresholds.T)
        columns = np.arange(len(self._column_blocks))
        return EquivalenceHashes(
            exposure=increment_hashes @ hash_integers(columns, 1) + unit_hashes,
            block_counts=increment_hashes @ hash_integers(self._column_blocks, 1) + unit_hashes,
            distribution=increment_hashes @ self._block_hashes[self._column_blocks] + unit_hashes,
        )

    @property
    def dependence_levels(self) -> list[DependenceLevel]:
        """The pairs with a common block, if that makes them dependent, and those with common support."""
        support_level = DependenceLevel(
            node_hashes=self.hashes.exposure,
            distribution_hashes=self.hashes.distribution,
            build_overlap_factors=self.build_overlap_factors,
            compute_joint=self.compute_joint_probabilities,
            estimate_microseconds=self.estimate_microseconds,
        )
        if not self._base_lottery.is_dependent_within_blocks:
            return [support_level]
        block_level = DependenceLevel(
            node_hashes=self.hashes.block_counts,
            distribution_hashes=self.hashes.distribution,
            build_overlap_factors=make_shared_column_overlap(self._block_counts),
            compute_joint=partial(self.compute_joint_probabilities, assume_disjoint=True),
            estimate_microseconds=self.estimate_microseconds,
            is_weak=True,
        )
        return [block_level, support_level]

    def build_overlap_factors(self, units: Ints) -> OverlapFactors:
        """Return factors whose product hashes the increments and blocks that two supports have in common."""
        support = self._support[units]
        left_hashes = (
            hash_integers(support.data, 1) * self._block_hashes[self._column_blocks[support.indices]]
        )
        right_hashes = hash_integers(support.data, 2)
        return replace_sparse_data(support, left_hashes), replace_sparse_data(support, right_hashes)

    def estimate_microseconds(self, first_units: Ints, second_units: Ints) -> float:
        """Estimate the time needed to compute the joint probabilities of these pairs."""
        support_sizes = np.diff(self._support.indptr) + 1.0
        first_sizes = support_sizes[first_units]
        second_sizes = support_sizes[second_units]
        if self._is_binary:
            subset_cost = MICROSECONDS_PER_SUBSET * 4 ** len(self._random_terms)
            return float(np.sum(subset_cost + MICROSECONDS_PER_SUPPORT_ENTRY * (first_sizes + second_sizes)))
        blocks_per_unit = np.diff(self._block_counts.indptr)
        blocks_per_pair = np.maximum(blocks_per_unit[first_units], blocks_per_unit[second_units])
        return float(np.sum(MICROSECONDS_PER_TRANSITION * first_sizes * second_sizes * blocks_per_pair))

    def _is_tractable(self, state_count: float) -> bool:
        lottery = self._base_lottery
        if self._is_binary:
            if lottery.chances(0) is None:
                return False
            return len(lottery.block_sizes) * self._max_pair_block_count <= MAX_PROBABILITY_TABLE_SIZE
        if not isinstance(lottery, BernoulliLottery | CompleteLottery) or state_count > MAX_STATE_COUNT:
            return False
        return bool(state_count * np.diff(self._block_counts.indptr).max() <= MAX_TRANSITION_COUNT)

    @cached_property
    def _random_terms(self) -> list[Term]:
        return [self.mapping.terms[index] for index in self.random_term_indices]

    @cached_property
    def _is_binary(self) -> bool:
        return all(term.is_binary for term in self._random_terms)

    @cached_property
    def _base_lottery(self) -> Lottery:
        """The lottery of the randomization units."""
        _, lottery = self.lottery.randomization_units
        return lottery

    @cached_property
    def _column_blocks(self) -> Ints:
        """The block of each column of `_support`, in increasing order, shape (M,)."""
        return self._base_lottery.blocks[self._base_lottery.units_by_block].astype(np.int32)

    @cached_property
    def _support(self) -> sparse.csr_array:
        """The packed increments that each randomization unit adds to each unit's counts, shape (N, M)."""
        codes, _ = self.lottery.randomization_units
        membership = build_indicator_matrix(codes, len(self._base_lottery.blocks))
        membership = membership[:, self._base_lottery.units_by_block]
        dtype = np.int8 if self._is_binary else np.int64
        radix = 2 if self._is_binary else 1 << INCREMENT_BITS
        support = sparse.csr_array(membership.shape, dtype=dtype)
        for term in self._random_terms:
            contributions = term.expand_to_units(term.matrix @ membership)
            max_increment = 1 if term.is_binary else term.thresholds.max()
            increments = np.minimum(np.ceil(contributions.data), max_increment)
            support = support * radix + replace_sparse_data(contributions, increments.astype(dtype))
        support.sort_indices()
        return support

    @cached_property
    def _thresholds(self) -> Ints:
        """The L integer thresholds of all random terms, shape (N, L)."""
        no_columns = np.empty((len(self.exposure_offsets), 0))
        thresholds = [np.ceil(term.expand_to_units(term.thresholds)) for term in self._random_terms]
        return np.column_stack([no_columns, *thresholds]).astype(np.int64)

    @cached_property
    def _block_counts(self) -> sparse.csr_array:
        """The number of randomization units of each block in each unit's support, shape (N, B)."""
        block_indicators = build_indicator_matrix(self._column_blocks, len(self._base_lottery.block_sizes))
        return build_sparsity_pattern(self._support) @ block_indicators

    @cached_property
    def _max_pair_block_count(self) -> int:
        """An upper bound on the number of randomization units that two supports have in one block."""
        return 2 * int(self._block_counts.data.max(initial=0))

    @cached_property
    def _untreated_probabilities(self) -> Floats:
        """Entry [b, u] is the probability that u given randomization units of block b are all untreated."""
        probabilities = self._base_lottery.chances(self._max_pair_block_count)
        assert probabilities is not None
        return probabilities[:, 0].copy()

    @cached_property
    def _block_hashes(self) -> Ints:
        """Hashes that are equal for interchangeable blocks, shape (B,).

        Completely randomized blocks of equal size and treated count are interchangeable, unless some unit's
        support spans one of them and another block.
        """
        lottery = self._base_lottery
        block_counts = self._block_counts
        distinct_hashes = hash_integers(np.arange(block_counts.shape[1]))
        if not isinstance(lottery, CompleteLottery):
            return distinct_hashes
        blocks_per_unit = np.diff(block_counts.indptr)
        spanned_blocks = block_counts.indices[np.repeat(blocks_per_unit > 1, blocks_per_unit)]
        is_spanned = np.bincount(spanned_blocks, minlength=block_counts.shape[1]) > 0
        return np.where(
            is_spanned, distinct_hashes, hash_integers(lottery.block_sizes, lottery.treated_counts)
        )

    @cached_property
    def _random_term_offsets(self) -> Ints:
        """What each of the J combinations of the random terms' levels adds to the exposure index."""
        level_counts = [term.level_count for term in self._random_terms]
        level_combinations = np.array(list(np.ndindex(*level_counts)), dtype=np.intp)
        return level_combinations @ np.array(self.mapping.strides)[self.random_term_indices]

    def _list_attainable_exposures(self, units: Ints) -> Ints:
        """Return the exposure index under each combination of the random terms' levels, shape (n, J)."""
        return self.exposure_offsets[units, None] + self._random_term_offsets

    def _compute_random_term_joint(
        self, first_units: Ints, second_units: Ints, assume_disjoint: bool
    ) -> Floats:
        """Compute the joint probabilities of the combinations of the random terms' levels, (P, J, J)."""
        supports = (*get_sparse_rows(self._support), self._support.data, self._column_blocks)
        pairs = (first_units.astype(np.int32), second_units.astype(np.int32))
        combination_count = len(self._random_term_offsets)
        if self._is_binary:
            joint = compute_joint_by_inclusion_exclusion(
                supports, *pairs, assume_disjoint, self._untreated_probabilities, len(self._random_terms)
            )
            return joint.reshape(-1, combination_count, combination_count)
        cut_counts = [term.level_count - 1 for term in self._random_terms]
        return compute_joint_by_convolution(
            supports,
            *pairs,
            assume_disjoint,
            *_get_block_parameters(self._base_lottery),
            self._thresholds,
            np.repeat(np.arange(len(cut_counts)), cut_counts),
            np.repeat(TermMapping(self._random_terms).strides, cut_counts),
            combination_count,
        )


def _get_block_parameters(lottery: Lottery) -> tuple[Floats, Floats]:
    """Return the `block_sizes` and `block_treated` arguments of `compute_joint_by_convolution`."""
    if isinstance(lottery, CompleteLottery):
        return lottery.block_sizes.astype(float), lottery.treated_counts.astype(float)
    assert isinstance(lottery, BernoulliLottery)
    return np.full(len(lottery.p), np.inf), lottery.p


def _is_constant_group_term(term: Term, lottery: Lottery) -> bool:
    """Return whether `term` has a count for each group, which is the same under every assignment."""
    if term.count_indices is None:
        return False
    is_randomized = lottery.probabilities % 1 != 0
    if not isinstance(lottery, CompleteLottery):
        return not is_randomized.any()
    # The counts are fixed if every block lies within one group.
    block_group_pairs = np.unique(
        np.column_stack([lottery.blocks, term.count_indices])[is_randomized], axis=0
    )
    return len(block_group_pairs) == len(np.unique(block_group_pairs[:, 0]))


def _count_expanded_entries(term: Term, lottery: Lottery) -> int:
    """Count the support entries of a group term, with a row for each unit. Other terms give zero."""
    if term.count_indices is None:
        return 0
    codes, _ = lottery.randomization_units
    entries_per_group = np.diff((term.matrix @ build_indicator_matrix(codes)).indptr)
    return int(entries_per_group[term.count_indices].sum())
