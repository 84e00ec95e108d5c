"""The true value of each estimand in a population.

An outcome may depend on more than the analyst's exposure mapping. A unit's outcome under an exposure is
therefore defined as its mean over the design's assignments that give it that exposure, which is what
Horvitz-Thompson estimates without bias. The mean is simulated, and is exact if the exposure alone determines
the outcome.

Notation: N units, n of them compared by a contrast with m arms; C clusters and A arms of a two-stage design.
"""

from collections.abc import Sequence

import numpy as np

from knockon.estimands import Estimand, PolicyContrast, TwoStageContrast
from knockon.estimands.two_stage import ClusterStatistic, TwoStagePopulation, compute_unit_weights
from knockon.exposures.probabilities.base import ExposureDistribution, simulate_means_by_exposure
from knockon.numerics.arrays import Floats, Ints, iter_batch_sizes, safe_divide
from knockon.numerics.grouping import build_indicator_matrix
from knockon.worlds.base import Population

DEFAULT_DRAW_COUNT = 1000
MIN_TRUTH_DRAW_COUNT = 200  # the minimum number of simulated assignments
# Draws times units. A larger population needs fewer draws, as the noise averages out over its units.
MAX_SIMULATED_ELEMENTS = 50_000_000
# At most one unit in this many has its exposure forced in a draw, so that the rest of the draw stays typical.
UNITS_PER_FORCED_UNIT = 20


def compute_true_effects(
    population: Population,
    estimands: Sequence[Estimand],
    rng: np.random.Generator,
    max_draw_count: int = DEFAULT_DRAW_COUNT,
) -> dict[str, float]:
    """Compute the true value of each exposure or policy contrast.

    Args:
        population: The units and their potential outcomes.
        estimands: Contrasts that share one lottery.
        rng: The source of the simulated assignments.
        max_draw_count: The number of assignments, which is reduced for a large population.

    Returns:
        The values by contrast name, with NaN where a contrast's population is empty.
    """
    distributions = list(
        dict.fromkeys(
            estimand.exposures for estimand in estimands if not isinstance(estimand, PolicyContrast)
        )
    )
    draw_count = _limit_draw_count(max_draw_count, population)
    mean_outcomes = simulate_means_by_exposure(distributions, population.compute_outcomes, draw_count, rng)
    means_by_distribution = dict(zip(distributions, mean_outcomes, strict=True))
    effects = {}
    for estimand in estimands:
        if isinstance(estimand, PolicyContrast):
            arm_outcomes = population.compute_outcomes(estimand.assignments)[:, estimand.population]
            weights: Floats = np.ones(len(estimand.population))
        else:
            arm_outcomes = means_by_distribution[estimand.exposures][estimand.arms, estimand.units]
            _fill_undrawn_exposures(arm_outcomes, population, estimand, rng)
            weights = estimand.population_weights
        effects[estimand.name] = _average_finite(estimand.signs @ arm_outcomes, weights)
    return effects


def compute_two_stage_effects(
    population: Population,
    contrasts: Sequence[TwoStageContrast],
    rng: np.random.Generator,
    max_draw_count: int = DEFAULT_DRAW_COUNT,
) -> dict[str, float]:
    """Compute the true value of each two-stage contrast, as `compute_true_effects` does for the others."""
    if not contrasts:
        return {}
    subpopulations = list(dict.fromkeys(contrast.population for contrast in contrasts))
    draw_count = _limit_draw_count(max_draw_count, population)
    statistics = _simulate_cluster_statistics(population, subpopulations, draw_count, rng)
    effects = {}
    for contrast in contrasts:
        values = statistics[subpopulations.index(contrast.population)]
        cluster_effects = np.sum([term.sign * values[term.statistic, term.arm] for term in contrast.terms], 0)
        effects[contrast.name] = _average_finite(cluster_effects, 1.0 * contrast.is_cluster_included)
    return effects


def _limit_draw_count(max_draw_count: int, population: Population) -> int:
    return int(
        np.clip(MAX_SIMULATED_ELEMENTS // len(population.network), MIN_TRUTH_DRAW_COUNT, max_draw_count)
    )


def _average_finite(values: Floats, weights: Floats) -> float:
    """Return the weighted mean of the finite `values`, or NaN if their weights sum to zero."""
    is_finite = np.isfinite(values)
    return float(safe_divide(values[is_finite] @ weights[is_finite], weights[is_finite].sum(), np.nan))


def _simulate_cluster_statistics(
    population: Population,
    subpopulations: Sequence[TwoStagePopulation],
    draw_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Simulate the true value of each `ClusterStatistic`, by subpopulation, statistic, arm and cluster.

    Inverse-probability weights give every unit of a cluster the same expected weight. The ratio of the
    weighted sums over all draws therefore converges to the mean of the units' conditional mean outcomes.

    Returns:
        Shape (len(subpopulations), 4, A, C), with NaN where no draw gave the cluster such units.
    """
    lottery = subpopulations[0].lottery
    arm_indices = np.arange(len(lottery.arm_lotteries))
    cluster_count = len(lottery.cluster_blocks)
    membership = build_indicator_matrix(lottery.clusters, cluster_count)
    shape = (len(subpopulations), len(ClusterStatistic), len(arm_indices), cluster_count)
    outcome_totals = np.zeros(shape)
    weight_totals = np.zeros(shape)
    for batch_size in iter_batch_sizes(draw_count, len(population.network)):
        treatment, cluster_arms = lottery.draw_with_arms(batch_size, rng)
        outcome = population.compute_outcomes(treatment)
        is_in_arm = cluster_arms == arm_indices[:, None, None]
        for index, subpopulation in enumerate(subpopulations):
            outcome_in_scope = np.where(subpopulation.scope, outcome, 0)
            for statistic, weights in compute_unit_weights(subpopulation, treatment, cluster_arms).items():
                outcome_totals[index, statistic] += (
                    is_in_arm * (weights * outcome_in_scope @ membership)
                ).sum(1)
                weight_totals[index, statistic] += (is_in_arm * (weights @ membership)).sum(1)
    statistics = safe_divide(outcome_totals, weight_totals, np.nan)
    statistics[:, ClusterStatistic.DIFFERENCE] = (
        statistics[:, ClusterStatistic.TREATED_MEAN] - statistics[:, ClusterStatistic.UNTREATED_MEAN]
    )
    return statistics


def _fill_undrawn_exposures(
    arm_outcomes: Floats, population: Population, estimand: Estimand, rng: np.random.Generator
) -> None:
    """Replace in place each NaN in `arm_outcomes`, shape (m, n), if the mapping's exposures can be forced."""
    if estimand.is_within_arm or not estimand.exposures.mapping.is_decodable:
        return
    for outcomes, target_exposures in zip(arm_outcomes, estimand.arms, strict=True):
        is_undrawn = np.isnan(outcomes)
        if is_undrawn.any():
            outcomes[is_undrawn] = _simulate_forced_outcomes(
                population, estimand.exposures, estimand.units[is_undrawn], target_exposures[is_undrawn], rng
            )


def _simulate_forced_outcomes(
    population: Population,
    exposures: ExposureDistribution,
    units: Ints,
    target_exposures: Ints,
    rng: np.random.Generator,
) -> Floats:
    """Simulate outcomes under rare exposures, by editing random assignments around each unit.

    Args:
        population: The units and their potential outcomes.
        exposures: The distribution of a mapping that `is_decodable`.
        units: Unit indices.
        target_exposures: The exposure index to give each of the `units`.
        rng: The source of the assignments.

    Returns:
        One outcome for each of the `units`.
    """
    lottery = exposures.lottery
    outcomes = np.empty(len(units))
    pending = np.arange(len(units))
    max_batch_size = max(len(population.network) // UNITS_PER_FORCED_UNIT, 1)
    batch_size = max_batch_size
    while len(pending):
        batch = rng.permutation(pending)[:batch_size]
        treatment = lottery.draw(1, rng)[0]
        has_target = exposures.mapping.force_exposures(
            treatment, units[batch], target_exposures[batch], lottery.eligible, rng
        )
        succeeded = batch[has_target]
        outcomes[succeeded] = population.compute_outcomes(treatment)[units[succeeded]]
        pending = np.setdiff1d(pending, succeeded, assume_unique=True)
        batch_size = int(np.clip(2 * len(succeeded), 1, max_batch_size))
    return outcomes
