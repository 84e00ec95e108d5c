"""The sample sizes and outcome levels that `estimate` reports beside each contrast."""

from typing import NamedTuple

import numpy as np

from knockon.estimands import Estimand, TwoStageContrast
from knockon.estimands.two_stage import ClusterStatistic, compute_unit_weights
from knockon.estimators.arm_means import fit_arm_means
from knockon.estimators.base import Batch
from knockon.exposures.probabilities.monte_carlo import MonteCarloDistribution
from knockon.numerics.arrays import Bools, Floats, safe_divide


class ContrastCounts(NamedTuple):
    """The sample behind a contrast. The field names are columns of the results.

    Attributes:
        units: The size of the contrast's population.
        exposed, controls: The numbers of units in the arms with a positive and with a negative coefficient.
            For a two-stage contrast, the numbers of clusters.
        effective_exposed, effective_controls: Kish's effective sample sizes under the inverse weights.
        exposed_mean, control_mean: The Hajek means of the outcome on the two sides.
        monte_carlo_error: The standard deviation that simulated probabilities add to the Hajek estimate.
    """

    units: int
    exposed: int
    controls: int
    effective_exposed: float
    effective_controls: float
    exposed_mean: float = np.nan
    control_mean: float = np.nan
    monte_carlo_error: float = 0.0


class _SideSummary(NamedTuple):
    unit_count: int
    effective_count: float
    mean: float


def count_contrast_units(batch: Batch, estimand: Estimand) -> ContrastCounts:
    """Summarize the units that `estimand` compares, in a batch of one replication."""
    population_size = len(estimand.population)
    if not len(estimand.units):
        return ContrastCounts(
            population_size, exposed=0, controls=0, effective_exposed=0, effective_controls=0
        )
    view = batch.view(estimand)
    signs = estimand.signs
    weights = view.arms[0] * estimand.weights * abs(signs[:, None])
    arm_means = safe_divide(weights @ view.outcome[0], weights.sum(axis=1), np.nan)
    exposed = _summarize_side(weights, arm_means, signs, signs > 0)
    controls = _summarize_side(weights, arm_means, signs, signs < 0)
    return ContrastCounts(
        units=population_size,
        exposed=exposed.unit_count,
        controls=controls.unit_count,
        effective_exposed=exposed.effective_count,
        effective_controls=controls.effective_count,
        exposed_mean=exposed.mean,
        control_mean=controls.mean,
        monte_carlo_error=_compute_monte_carlo_error(batch, estimand, weights > 0),
    )


def count_contrast_clusters(batch: Batch, contrast: TwoStageContrast) -> ContrastCounts:
    """Count the clusters that `contrast` compares, in a batch of one replication."""
    assert batch.cluster_arms is not None
    cluster_arms = batch.cluster_arms[0]
    population = contrast.population
    has_statistic = {
        statistic: np.bincount(population.lottery.clusters, weights) > 0
        for statistic, weights in compute_unit_weights(population, batch.treatment[0], cluster_arms).items()
    }
    has_statistic[ClusterStatistic.DIFFERENCE] = (
        has_statistic[ClusterStatistic.TREATED_MEAN] & has_statistic[ClusterStatistic.UNTREATED_MEAN]
    )
    cluster_counts = [
        int(np.sum(contrast.is_cluster_included & (cluster_arms == term.arm) & has_statistic[term.statistic]))
        for term in contrast.terms
    ]
    # A direct effect has a single term, whose clusters are on both sides.
    exposed_count = cluster_counts[0]
    control_count = cluster_counts[-1]
    return ContrastCounts(contrast.unit_count, exposed_count, control_count, exposed_count, control_count)


def _summarize_side(weights: Floats, arm_means: Floats, signs: Floats, is_on_side: Bools) -> _SideSummary:
    """Summarize the arms that `is_on_side` selects. `weights` has shape (m, n), and the rest (m,)."""
    side_weights = weights[is_on_side]
    side_signs = signs[is_on_side]
    unit_count = int(np.count_nonzero(side_weights))
    effective_count = float(safe_divide(side_weights.sum() ** 2, np.square(side_weights).sum()))
    if unit_count <= 1:
        # The mean of one unit would disclose its outcome.
        return _SideSummary(unit_count, effective_count, np.nan)
    mean = float(safe_divide(arm_means[is_on_side] @ side_signs, side_signs.sum(), np.nan))
    return _SideSummary(unit_count, effective_count, mean)


def _compute_monte_carlo_error(batch: Batch, estimand: Estimand, is_in_arm: Bools) -> float:
    if not isinstance(estimand.exposures, MonteCarloDistribution):
        return 0.0
    fit = batch.once(fit_arm_means, estimand)
    return estimand.exposures.estimate_monte_carlo_error(
        estimand.units, estimand.arms, is_in_arm * fit.influence[0] * fit.residuals
    )
