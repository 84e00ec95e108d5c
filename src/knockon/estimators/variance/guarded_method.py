"""The default variance method. It selects a base variance for the design, then applies `guarded`'s steps."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knockon.estimators.base import Analysis, Batch, Row
from knockon.estimators.clustering import Clustering, get_clustering
from knockon.estimators.diagnostics import Diagnostic, Flags, attach_diagnostics
from knockon.estimators.variance import guarded
from knockon.estimators.variance.aronow_samii import (
    MonteCarloAronowSamii,
    build_aronow_samii_variance,
    build_dependence,
)
from knockon.estimators.variance.base import RegressionEstimates, WeightingEstimates
from knockon.estimators.variance.guarded import DEFAULT_CONFIG, GuardConfig
from knockon.estimators.variance.hac import NetworkHAC
from knockon.estimators.variance.intervals import compute_regression_interval, compute_shrinkage_interval
from knockon.estimators.variance.regression_variance import (
    compute_regression_bias_bound,
    compute_regression_variance,
)
from knockon.estimators.variance.sandwich import RobustVariance, compute_robust_variance
from knockon.exposures.probabilities.exact import ExactDistribution
from knockon.exposures.probabilities.monte_carlo import MonteCarloDistribution
from knockon.numerics.arrays import Floats, Ints
from knockon.numerics.grouping import merge_partitions


@dataclass(frozen=True)
class GuardedMethod:
    """Design-based variances for weighting and HC2 for regressions, with small-sample corrections."""

    config: GuardConfig = DEFAULT_CONFIG

    is_guarded = True
    is_network_hac = False

    def make_weighting_rows(self, batch: Batch, weighting: WeightingEstimates) -> list[Row]:
        estimand = weighting.estimand
        clustering = get_clustering(batch.analysis, estimand)
        robust = compute_robust_variance(batch, weighting.fit, estimand.units, clustering, estimand)
        hc2_variance = robust.variance[:, 0]

        base = _compute_base_variances(batch.analysis, weighting, robust, clustering)
        variances, is_replaced = guarded.fall_back_to_independent(
            base.variances, hc2_variance, weighting.terms, self.config
        )
        omitted_variances = _estimate_omitted_variances(batch, weighting, robust, base, variances)
        variances = weighting.mask_unidentified(variances)
        floored_variances = guarded.floor_at_hc2_share(variances, hc2_variance, self.config)
        weight_inflation = guarded.compute_weight_inflation(estimand, weighting.weights)
        interval_variances = floored_variances * weight_inflation + omitted_variances

        bias_bound = guarded.compute_bias_bound(estimand, batch.outcome)
        shared_flags = base.flags | robust.get_flags(0)
        rows = []
        for index, estimate in enumerate(weighting.estimates):
            row = compute_shrinkage_interval(
                estimand.name,
                estimate,
                variances[index],
                interval_variances[index],
                robust.df[:, 0],
                robust.pooled.select(0),
                bias_bound,
                config=self.config,
            )
            is_negative = is_replaced[index] & ~robust.uses_pooled_variance[:, 0]
            rows.append(attach_diagnostics(row, shared_flags | {Diagnostic.NEGATIVE_VARIANCE: is_negative}))
        return rows

    def make_regression_rows(self, batch: Batch, regression: RegressionEstimates) -> Iterator[Row]:
        variance, robust = compute_regression_variance(batch, regression)
        bias_bound = compute_regression_bias_bound(batch, regression)
        for index, name in enumerate(regression.names):
            row = compute_regression_interval(
                name,
                regression.fit.estimates[:, index],
                variance[:, index],
                robust.df[:, index],
                robust.pooled.select(index),
                bias_bound,
                self.config,
            )
            yield attach_diagnostics(row, robust.get_flags(index))


class _BaseVariances(NamedTuple):
    """The design-based variances of E estimators, shape (E, R), before any fallback.

    Attributes:
        flags: Diagnostics of approximations in them.
        draw_count: The number of draws behind their joint probabilities, if those are simulated.
    """

    variances: Floats
    flags: Flags
    draw_count: int | None = None


def _compute_base_variances(
    analysis: Analysis, weighting: WeightingEstimates, robust: RobustVariance, clustering: Clustering
) -> _BaseVariances:
    """Return the stratified, network HAC or Aronow-Samii variances, whichever suits the contrast."""
    estimand = weighting.estimand
    exposures = estimand.exposures
    fit_scores = robust.scores[:, 0]

    def compute_hac(scores: Floats) -> Floats:
        return analysis.once(NetworkHAC, clustering)(scores, estimand.units)

    if robust.stratified:
        variances = [robust.stratified(scores).variance for scores in weighting.horvitz_thompson_scores]
        return _BaseVariances(np.stack([*variances, robust.variance[:, 0]]), {})

    # Overlapping neighbourhoods cannot be in opposite arms, so clustered Aronow-Samii is network HAC.
    has_local_dependence = not isinstance(exposures, MonteCarloDistribution) or exposures.is_local
    if exposures.mapping.is_all_or_none and has_local_dependence:
        hac_variances = compute_hac(weighting.stack_scores(fit_scores))
        return _BaseVariances(guarded.floor_hac_at_hc2(hac_variances, robust.variance[:, 0]), {})

    design_variance = analysis.once(build_aronow_samii_variance, estimand, is_textbook=False)
    if design_variance is None:
        hac_variances = compute_hac(weighting.stack_scores(fit_scores))
        return _BaseVariances(hac_variances, {Diagnostic.HAC_SUBSTITUTE: True})

    design_variances = weighting.compute_variances(design_variance)
    # A mapping may omit treatments that matter. Under the default one, Young's bound already covers them.
    has_ties = analysis.network.undirected_adjacency.nnz > 0
    if analysis.clusters is not None or (has_ties and not exposures.mapping.is_default):
        design_variances = guarded.floor_at_hac(design_variances, compute_hac(fit_scores))
    if isinstance(design_variance, MonteCarloAronowSamii):
        return _BaseVariances(design_variances, {}, design_variance.draw_count)

    assert isinstance(exposures, ExactDistribution)
    dependence = analysis.once(build_dependence, exposures, is_textbook=False)
    is_truncated = dependence is not None and not dependence.is_complete
    return _BaseVariances(design_variances, {Diagnostic.WEAK_DEPENDENCE_OMITTED: is_truncated})


def _estimate_omitted_variances(
    batch: Batch,
    weighting: WeightingEstimates,
    robust: RobustVariance,
    base: _BaseVariances,
    variances: Floats,
) -> Floats:
    """Return the sum of the terms that `variances`, shape (E, R), are known to omit."""
    estimand = weighting.estimand
    omitted = np.zeros(variances.shape)
    if weighting.has_horvitz_thompson and base.draw_count is not None:
        omitted[0] += guarded.estimate_monte_carlo_variance(
            weighting.terms[0], estimand.probabilities, base.draw_count
        )
    groups = batch.analysis.once(_find_spillover_groups, get_clustering(batch.analysis, estimand))
    if groups is not None:
        omitted += guarded.estimate_group_variance(
            variances, robust.scores[:, 0], groups[estimand.units], groups.max() + 1
        )
    if len(estimand.signs) == 1:
        is_exposed = batch.view(estimand).arms[:, 0]
        omitted += guarded.estimate_trend_variance(estimand, is_exposed, weighting.fit.residuals)
    return omitted


def _find_spillover_groups(analysis: Analysis, clustering: Clustering) -> Ints | None:
    """Return codes, shape (N,), of the sets in which spillovers may correlate scores in data without ties."""
    network = analysis.network
    if network.undirected_adjacency.nnz or network.group_count == 1:
        return None
    return merge_partitions(network.groups, clustering.clusters)
