"""Design-based estimators, which weight each unit by the inverse probability of its exposure."""

from collections.abc import Iterator
from typing import NamedTuple

from knockon.estimands import Estimand
from knockon.estimators.arm_means import fit_arm_means
from knockon.estimators.base import Batch, Row
from knockon.estimators.diagnostics import attach_diagnostics, get_fit_flags
from knockon.estimators.exposure_comparison import compute_design_weights, regress_on_exposures
from knockon.estimators.variance import get_variance_method
from knockon.estimators.variance.base import WeightingEstimates
from knockon.numerics.least_squares import Fit


def horvitz_thompson(batch: Batch) -> Iterator[Row]:
    """The difference of inverse-probability totals, divided by the population size. Exactly unbiased."""
    for estimand in batch.analysis.estimable:
        yield batch.once(_estimate_unadjusted, estimand).horvitz_thompson


def hajek(batch: Batch) -> Iterator[Row]:
    """The difference of inverse-probability-weighted means. The variance is computed from their residuals."""
    for estimand in batch.analysis.estimable:
        yield batch.once(_estimate_unadjusted, estimand).hajek


def wls(batch: Batch) -> Iterator[Row]:
    """Inverse-probability-weighted least squares on the exposures, degree and covariates."""
    for estimand in batch.analysis.estimable:
        yield get_weighted_regression_row(batch, estimand, adjust=True)


def estimate_hajek(batch: Batch, estimand: Estimand) -> Row:
    """Compute one row of `hajek`, without the cost of Horvitz-Thompson's variance."""
    return _make_fit_row(batch, estimand, batch.once(fit_arm_means, estimand))


def get_weighted_regression_row(batch: Batch, estimand: Estimand, *, adjust: bool) -> Row:
    """Return the row of the weighted regression on the exposures and, if `adjust`, on the controls."""
    return batch.once(_estimate_weighted_regression, estimand, adjust)


class _UnadjustedRows(NamedTuple):
    horvitz_thompson: Row
    hajek: Row


def _estimate_unadjusted(batch: Batch, estimand: Estimand) -> _UnadjustedRows:
    """Compute both rows together, because their variances share one pass over the pairs of units."""
    fit = batch.once(fit_arm_means, estimand)
    weighting = WeightingEstimates.from_fit(batch, estimand, fit, with_horvitz_thompson=True)
    return _UnadjustedRows(*get_variance_method(batch.analysis).make_weighting_rows(batch, weighting))


def _estimate_weighted_regression(batch: Batch, estimand: Estimand, adjust: bool) -> Row:
    fit = regress_on_exposures(batch, estimand, adjust, compute_design_weights(batch, estimand))
    return attach_diagnostics(_make_fit_row(batch, estimand, fit), get_fit_flags(fit))


def _make_fit_row(batch: Batch, estimand: Estimand, fit: Fit) -> Row:
    weighting = WeightingEstimates.from_fit(batch, estimand, fit, with_horvitz_thompson=False)
    (row,) = get_variance_method(batch.analysis).make_weighting_rows(batch, weighting)
    return row
