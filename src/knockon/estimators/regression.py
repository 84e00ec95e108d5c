"""Model-based estimators. Without inverse weights they are precise, but biased if the model is wrong."""

from collections.abc import Iterator

import numpy as np

from knockon.estimands import Estimand, PolicyContrast
from knockon.estimators.base import Batch, Row
from knockon.estimators.clustering import get_clustering
from knockon.estimators.diagnostics import Diagnostic, attach_diagnostics, get_fit_flags
from knockon.estimators.exposure_comparison import regress_on_exposures
from knockon.estimators.response import (
    PROBABILITY_TOLERANCE,
    LinearResponse,
    has_unequal_probabilities,
    needs_response_model,
)
from knockon.estimators.variance import get_variance_method
from knockon.estimators.variance.base import RegressionEstimates
from knockon.estimators.weighting import get_weighted_regression_row
from knockon.numerics.least_squares import Fit


def ols(batch: Batch) -> Iterator[Row]:
    """Least squares on the exposures, degree and covariates, with HC2 errors."""
    for estimand in batch.analysis.estimable:
        yield batch.once(_estimate_ols, estimand)


def difference_in_means(batch: Batch) -> Iterator[Row]:
    """The difference of unadjusted exposure means, with HC2 errors. Biased if degree predicts the outcome."""
    for estimand in batch.analysis.estimable:
        yield _compare_exposures(batch, estimand, adjust=False)


def exposure_regression(batch: Batch) -> Iterator[Row]:
    """A linear response in own treatment, the treated share of neighbours and their product, by degree.

    Controlling for the regressors' expectations under the design leaves only their random part (Borusyak and
    Hull 2023). Each contrast is a linear function of the fitted coefficients, with network HAC errors. A
    contrast of own treatment within blocks or arms, or at unequal rates, has the row of `ols` instead.
    """
    analysis = batch.analysis
    response_rows = {row.contrast: row for row in _iter_response_rows(batch)}
    for estimand in analysis.estimands:
        if estimand.name in response_rows:
            is_extrapolated = isinstance(estimand, PolicyContrast) and not len(estimand.units)
            yield attach_diagnostics(response_rows[estimand.name], {Diagnostic.EXTRAPOLATED: is_extrapolated})
        elif len(estimand.units) and not needs_response_model(analysis, estimand):
            yield batch.once(_estimate_ols, estimand)


def make_comparison_row(batch: Batch, fit: Fit, estimand: Estimand) -> Row:
    """Return the row of a model-based `fit` whose only contrast compares the exposures of `estimand`."""
    clustering = get_clustering(batch.analysis, estimand)
    regression = RegressionEstimates(fit, estimand.units, [estimand.name], clustering, estimand)
    (row,) = get_variance_method(batch.analysis).make_regression_rows(batch, regression)
    return attach_diagnostics(row, get_fit_flags(fit))


def _iter_response_rows(batch: Batch) -> Iterator[Row]:
    variance_method = get_variance_method(batch.analysis)
    for model, fit in batch.analysis.once(LinearResponse).fit(batch):
        for clustering, indices in model.indices_by_clustering.items():
            names = [model.names[index] for index in indices]
            regression = RegressionEstimates(fit.select(indices), model.units, names, clustering)
            yield from variance_method.make_regression_rows(batch, regression)


def _estimate_ols(batch: Batch, estimand: Estimand) -> Row:
    return _compare_exposures(batch, estimand, adjust=True)


def _compare_exposures(batch: Batch, estimand: Estimand, *, adjust: bool) -> Row:
    """Regress on the exposures and, if `adjust`, on the controls.

    Inverse-probability weights are used if probabilities are unequal and the exposure is own treatment or the
    treatment of a whole neighbourhood or cluster.
    """
    analysis = batch.analysis
    mapping = estimand.exposures.mapping
    is_unequal = has_unequal_probabilities(analysis, estimand)
    if is_unequal and (
        mapping.is_own_treatment or mapping.is_all_or_none or get_clustering(analysis, estimand).strata
    ):
        return get_weighted_regression_row(batch, estimand, adjust=adjust)

    has_unit_weights = analysis.lottery.has_known_probabilities and (estimand.overlap or estimand.on_treated)
    weights = estimand.population_weights[None] if has_unit_weights else None
    row = make_comparison_row(batch, regress_on_exposures(batch, estimand, adjust, weights), estimand)
    # At one treatment rate, exposure probabilities differ only by degree, which `ols` adjusts for.
    is_adjusted = (
        adjust and analysis.degree and np.ptp(analysis.lottery.probabilities) < PROBABILITY_TOLERANCE
    )
    return attach_diagnostics(row, {Diagnostic.UNWEIGHTED: is_unequal and not is_adjusted})
