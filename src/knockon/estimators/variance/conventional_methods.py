"""Variance methods that follow a published formula, with no small-sample corrections."""

from collections.abc import Iterator

import numpy as np

from knockon.estimators.base import Analysis, Batch, Row
from knockon.estimators.clustering import Clustering, get_clustering
from knockon.estimators.diagnostics import Diagnostic, attach_diagnostics
from knockon.estimators.variance import guarded
from knockon.estimators.variance.aronow_samii import build_aronow_samii_variance
from knockon.estimators.variance.base import RegressionEstimates, WeightingEstimates
from knockon.estimators.variance.hac import NetworkHAC, PositiveSemidefiniteHAC
from knockon.estimators.variance.regression_variance import (
    compute_regression_bias_bound,
    compute_regression_variance,
)
from knockon.estimators.variance.sandwich import get_outcome_variance, mask_degenerate_variance
from knockon.numerics.arrays import Bools, Floats, Ints


class AronowSamiiMethod:
    """Aronow and Samii's (2017) variance with normal intervals; for regressions, HC2 with t intervals."""

    is_guarded = False
    is_network_hac = False

    def make_weighting_rows(self, batch: Batch, weighting: WeightingEstimates) -> list[Row]:
        design_variance = batch.analysis.once(
            build_aronow_samii_variance, weighting.estimand, is_textbook=True
        )
        assert design_variance is not None  # the textbook form raises instead
        variances = weighting.compute_variances(design_variance)
        return _make_normal_rows(
            batch, weighting, variances, Diagnostic.NEGATIVE_TEXTBOOK_VARIANCE, variances < 0
        )

    def make_regression_rows(self, batch: Batch, regression: RegressionEstimates) -> Iterator[Row]:
        variance, robust = compute_regression_variance(batch, regression)
        bias_bound = compute_regression_bias_bound(batch, regression)
        for index, name in enumerate(regression.names):
            estimate = regression.fit.estimates[:, index]
            row = Row.of(name, estimate, variance[:, index], robust.df[:, index], bias_bound)
            yield attach_diagnostics(row, robust.get_flags(index))


class HACMethod:
    """Leung's (2022) network HAC variance for every estimator, with normal intervals."""

    is_guarded = False
    is_network_hac = True

    def make_weighting_rows(self, batch: Batch, weighting: WeightingEstimates) -> list[Row]:
        estimand = weighting.estimand
        scores = weighting.stack_scores(weighting.fit.influence[:, 0] * weighting.fit.residuals)
        clustering = get_clustering(batch.analysis, estimand)
        variances, is_replaced = self._compute_variance(batch.analysis, clustering, scores, estimand.units)
        return _make_normal_rows(batch, weighting, variances, Diagnostic.NEGATIVE_HAC, is_replaced)

    def make_regression_rows(self, batch: Batch, regression: RegressionEstimates) -> Iterator[Row]:
        fit = regression.fit
        variance, is_replaced = self._compute_variance(
            batch.analysis, regression.clustering, fit.influence * fit.residuals[:, None], regression.units
        )
        variance = mask_degenerate_variance(variance, fit.influence, get_outcome_variance(batch)[:, None])
        bias_bound = compute_regression_bias_bound(batch, regression)
        for index, name in enumerate(regression.names):
            row = Row.of(name, fit.estimates[:, index], variance[:, index], bias_bound=bias_bound)
            yield attach_diagnostics(row, {Diagnostic.NEGATIVE_HAC: is_replaced[:, index]})

    def _compute_variance(
        self, analysis: Analysis, clustering: Clustering, scores: Floats, units: Ints
    ) -> tuple[Floats, Bools]:
        """Return the variances of sums of `scores`, shape (..., n), and where a fallback kernel was used."""
        return analysis.once(NetworkHAC, clustering).compute_positive_variance(scores, units)


class PositiveSemidefiniteHACMethod(HACMethod):
    """Network HAC with the kernel's negative eigenvalues set to zero (Gao and Ding 2025)."""

    def _compute_variance(
        self, analysis: Analysis, clustering: Clustering, scores: Floats, units: Ints
    ) -> tuple[Floats, Bools]:
        variance = analysis.once(PositiveSemidefiniteHAC, clustering, units.tobytes())(scores)
        return variance, np.zeros(variance.shape, dtype=bool)


def _make_normal_rows(
    batch: Batch, weighting: WeightingEstimates, variances: Floats, diagnostic: Diagnostic, is_flagged: Bools
) -> list[Row]:
    """Return rows with normal intervals. `variances` and `is_flagged` have shape (E, R)."""
    variances = mask_degenerate_variance(
        variances, weighting.weights.sum(axis=1), get_outcome_variance(batch)
    )
    variances = weighting.mask_unidentified(variances)
    bias_bound = guarded.compute_bias_bound(weighting.estimand, batch.outcome)
    rows = []
    for index, estimate in enumerate(weighting.estimates):
        row = Row.of(weighting.estimand.name, estimate, variances[index], bias_bound=bias_bound)
        rows.append(attach_diagnostics(row, {diagnostic: is_flagged[index]}))
    return rows
