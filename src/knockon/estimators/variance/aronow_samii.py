"""The conservative variance of a contrast of inverse-probability totals (Aronow and Samii 2017).

Let u_i = y_i / pi_i for a unit in any arm, signed by arm. The variance is the sum of
(1 - pi_i pi_j / pi_ij) u_i u_j over the pairs with pi_ij > 0. The terms with pi_ij = 0 are not identified:

- The *textbook* form bounds each by Young's inequality, which overstates a cluster of k units by a factor k.
- The *clustered* form gives the two units a weight of one in all arms, as a cluster-robust variance does.

Each class is built once for an estimand. It then maps the terms u, shape (R, m, n), to R variances.
"""

from collections.abc import Callable

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.base import Analysis
from knockon.estimators.variance.pair_kernels import count_exclusive_events, sum_over_pairs
from knockon.exposures.dependence.layers import Dependence, JointChunk
from knockon.exposures.dependence.pairs import PairLimitError, find_nonzero_rows
from knockon.exposures.probabilities.exact import ExactDistribution
from knockon.exposures.probabilities.monte_carlo import MonteCarloDistribution
from knockon.numerics.arrays import Floats, safe_divide
from knockon.numerics.grouping import sum_rows_by_code

# Limits on the predicted time for exact joint probabilities.
MAX_JOINT_SECONDS = 20
MAX_TEXTBOOK_JOINT_SECONDS = 600

DRAWS_PER_WORD = 64
MAX_WORD_OPERATIONS = 200_000_000_000  # pairs of units x words of bit-packed draws

# A pair of exposures that no draw contains counts as impossible if independence predicts this many.
MIN_EXPECTED_PAIR_COUNT = 12.0


def build_aronow_samii_variance(
    analysis: Analysis, estimand: Estimand, *, is_textbook: bool
) -> Callable[[Floats], Floats] | None:
    """Build the Aronow-Samii variance of `estimand`.

    Args:
        is_textbook: Whether the variance must be the published one, with no cheaper substitute.

    Returns:
        The variance as a function of the terms, or None if it is too costly and network HAC can replace it.

    Raises:
        PairLimitError: If it is too costly and has no substitute.
    """
    exposures = estimand.exposures
    if isinstance(exposures, ExactDistribution):
        dependence = analysis.once(build_dependence, exposures, is_textbook=is_textbook)
        if dependence is None:
            return None
        is_basic_mapping = exposures.mapping.is_default or exposures.mapping.is_own_treatment
        use_young_bound = is_textbook or (analysis.clusters is None and is_basic_mapping)
        return ExactAronowSamii(dependence, estimand, use_young_bound)

    assert isinstance(exposures, MonteCarloDistribution)
    expected_pair_count = estimand.probabilities.sum() ** 2 / 2
    if expected_pair_count * exposures.draw_count / DRAWS_PER_WORD <= MAX_WORD_OPERATIONS:
        return MonteCarloAronowSamii(exposures, estimand, is_textbook)
    if is_textbook or not exposures.is_local:
        raise PairLimitError(
            f"With simulated probabilities the variance needs every pair of {len(estimand.units):,} units, "
            "which exceeds the limit. If only nearby units are dependent, use `variance='hac'`."
        )
    return None


def build_dependence(
    analysis: Analysis, exposures: ExactDistribution, *, is_textbook: bool
) -> Dependence | None:
    """Build the dependent pairs among the units of all contrasts that use `exposures`.

    Returns:
        The pairs, or None if they exceed a limit. The textbook variance raises `PairLimitError` instead.
    """
    is_needed = np.zeros_like(analysis.included)
    for estimand in analysis.estimands:
        if estimand.exposures is exposures:
            is_needed[estimand.units] = True
    max_seconds = MAX_TEXTBOOK_JOINT_SECONDS if is_textbook else MAX_JOINT_SECONDS
    try:
        return Dependence(exposures, np.flatnonzero(is_needed), max_seconds, not is_textbook)
    except PairLimitError:
        if is_textbook:
            raise
        return None


class ExactAronowSamii:
    """The variance from exact joint probabilities, summed over the dependent pairs only."""

    def __init__(self, dependence: Dependence, estimand: Estimand, use_young_bound: bool) -> None:
        self._estimand = estimand
        self._layers = dependence.layers
        self._use_young_bound = use_young_bound
        # Shape (n, m). The first call computes them, to save a separate pass over the pairs.
        self._young_coefficients: Floats | None = None

    def __call__(self, terms: Floats) -> Floats:
        """Return the variances, shape (R,), of the sums of `terms`, shape (R, m, n)."""
        unit_terms = np.ascontiguousarray(terms.T)
        variance = np.zeros(len(terms))
        young_coefficients = self._young_coefficients
        is_first_call = young_coefficients is None
        if young_coefficients is None:
            young_coefficients = np.zeros(unit_terms.shape[:2])

        for layer in self._layers:
            nodes = layer.unit_nodes[self._estimand.units]
            node_totals = sum_rows_by_code(nodes, unit_terms, layer.node_count)
            node_sizes = np.bincount(nodes, minlength=layer.node_count).astype(float)
            is_active = find_nonzero_rows(node_totals)
            impossible_counts = np.zeros(node_totals.shape[:2])
            for joint_chunk in layer.chunks:
                pair_weights, impossible = self._get_pair_coefficients(joint_chunk)
                variance += joint_chunk.pairs.compute_quadratic_form(pair_weights, node_totals, is_active)
                if is_first_call:
                    joint_chunk.pairs.accumulate_weighted_sizes(impossible, node_sizes, impossible_counts)
            if is_first_call:
                young_coefficients += impossible_counts[nodes] * self._estimand.probabilities.T

        self._young_coefficients = young_coefficients
        return variance + _sum_weighted_squares(young_coefficients, unit_terms)

    def _get_pair_coefficients(self, joint_chunk: JointChunk) -> Floats:
        cache_key = id(self._estimand.unit_exposures)  # the subgroups of a contrast share this array
        if cache_key not in joint_chunk.weight_cache:
            joint_chunk.weight_cache[cache_key] = self._compute_pair_coefficients(joint_chunk)
        return joint_chunk.weight_cache[cache_key]

    def _compute_pair_coefficients(self, joint_chunk: JointChunk) -> Floats:
        """Compute two coefficients for each kind of pair in each pair of arms, shape (2, kinds, m, m).

        The first is the weight of u_i u_j. The second indicates pi_ij = 0, for Young's bound. Both are net of
        what an earlier layer has counted for these pairs.
        """
        probabilities = self._estimand.exposures.probabilities
        first_exposures = self._estimand.unit_exposures[:, joint_chunk.first_units].T[:, :, None]
        second_exposures = self._estimand.unit_exposures[:, joint_chunk.second_units].T[:, None]
        marginal_products = (
            probabilities[joint_chunk.first_units[:, None, None], first_exposures]
            * probabilities[joint_chunk.second_units[:, None, None], second_exposures]
        )
        coefficients = np.zeros((2, *marginal_products.shape))
        pair_weights, impossible = coefficients
        for sign, joint_table in (
            (1, joint_chunk.joint_probabilities),
            (-1, joint_chunk.outer_joint_probabilities),
        ):
            if joint_table is None:
                continue
            pair_classes = np.arange(len(joint_table))[:, None, None]
            joint_probabilities = joint_table[pair_classes, first_exposures, second_exposures]
            weights = 1 - safe_divide(marginal_products, joint_probabilities, 1.0)
            if self._use_young_bound:
                impossible += sign * ((joint_probabilities == 0) & (marginal_products > 0))
            else:
                weights[(joint_probabilities == 0).any(axis=(1, 2))] = 1
            pair_weights += sign * weights
        return coefficients


class MonteCarloAronowSamii:
    """The variance from simulated joint probabilities. It sums over all pairs, as any may be dependent."""

    def __init__(self, exposures: MonteCarloDistribution, estimand: Estimand, is_textbook: bool) -> None:
        self._exposures = exposures
        self._estimand = estimand
        self._is_textbook = is_textbook

    @property
    def draw_count(self) -> int:
        return self._exposures.draw_count

    def __call__(self, terms: Floats) -> Floats:
        """Return the variances, shape (R,), of the sums of `terms`, shape (R, m, n)."""
        is_observed = np.ascontiguousarray(terms.any(axis=0).T)
        events = self._exposures.gather_event_bits(self._estimand.units, self._estimand.arms)
        unit_terms = np.ascontiguousarray(terms.T)
        if self._is_textbook:
            young_coefficients = count_exclusive_events(events, is_observed) * self._estimand.probabilities.T
            pair_sum = sum_over_pairs(events, is_observed, unit_terms, self.draw_count, 0, np.inf)
            return pair_sum + _sum_weighted_squares(young_coefficients, unit_terms)

        # The reciprocal of a count is biased upward, unless the observed assignment is among the draws.
        is_among_draws = np.bitwise_and.reduce(events[unit_terms[:, :, 0] != 0]).any()
        pseudocount = 0 if is_among_draws else 1
        return sum_over_pairs(
            events, is_observed, unit_terms, self.draw_count, pseudocount, MIN_EXPECTED_PAIR_COUNT
        )


def _sum_weighted_squares(weights: Floats, unit_terms: Floats) -> Floats:
    """Sum the squares of `unit_terms`, shape (n, m, R), over units and arms, with `weights`, shape (n, m)."""
    return np.einsum("na,nar,nar->r", weights, unit_terms, unit_terms)
