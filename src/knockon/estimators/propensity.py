"""Estimators of the effect of own treatment that fit a propensity score, and so also suit observational data.

In array shapes, R counts replications, n the units of a contrast and k the regressors, intercept included.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from knockon.estimands import Estimand, ExposureContrast
from knockon.estimators.base import Analysis, Batch, Row
from knockon.estimators.diagnostics import Diagnostic, Flags, attach_diagnostics, get_diagnostics
from knockon.estimators.exposure_comparison import build_controls
from knockon.estimators.regression import make_comparison_row
from knockon.estimators.variance.sandwich import MIN_RESIDUAL_DF
from knockon.numerics.arrays import Bools, Floats, safe_divide
from knockon.numerics.least_squares import Fit, fit_least_squares
from knockon.numerics.logistic import LogisticFit, fit_logistic

EXTREME_PROPENSITY = 0.01  # a propensity within this distance of 0 or 1 is extreme
MIN_REPORTED_EXTREME_SHARE = 0.05
SLOPE_RIDGE_PENALTY = 1e-8  # gives a slope of zero to a category that is absent from an arm


class OverlapDiagnostic(NamedTuple):
    """A contrast in which `extreme_share` of the population has a propensity near 0 or 1."""

    contrast: str
    extreme_share: float


def ipw(batch: Batch) -> Iterator[Row]:
    """Means weighted by the inverse of a logistic propensity score. The errors allow for its estimation."""
    for estimand in _list_supported_estimands(batch.analysis):
        yield estimate_ipw(batch, estimand)


def aipw(batch: Batch) -> Iterator[Row]:
    """The doubly robust form of `ipw`: consistent if either the propensity or the linear model is correct.

    Each arm's outcome is regressed on the covariates with the inverse weights. The weighted residuals then
    sum to zero, so the augmented estimator equals the mean difference of the two fits.
    """
    for estimand in _list_supported_estimands(batch.analysis):
        yield _estimate_aipw(batch, estimand)


def fit_propensity_means(batch: Batch, estimand: Estimand) -> Fit:
    """Fit the regression on the arms alone, weighted by the inverse of the fitted propensity."""
    view = batch.view(estimand)
    weights = batch.once(_compute_propensity_weights, estimand).weights
    return fit_least_squares(view.arms.astype(float), view.outcome, estimand.signs[None], weights)


def estimate_ipw(batch: Batch, estimand: Estimand) -> Row:
    """Compute one row of `ipw`."""
    propensity = batch.once(_compute_propensity_weights, estimand)
    fit = batch.once(fit_propensity_means, estimand)
    is_treated = _get_treatment(batch, estimand)
    treatment_residuals = is_treated - propensity.logit.probabilities

    # Each unit also moves the estimate through the logit's coefficients. By the chain rule, that score is the
    # estimate's gradient in them, times the inverse information, times the unit's logit score.
    log_weight_derivative = (~is_treated).astype(float) if estimand.on_treated else -treatment_residuals
    gradient = (fit.influence[:, 0] * fit.residuals * log_weight_derivative) @ propensity.regressors.T
    sensitivity = np.linalg.solve(propensity.logit.information, gradient[..., None])[..., 0]
    fit = _add_scores(fit, (sensitivity @ propensity.regressors) * treatment_residuals)

    row = make_comparison_row(batch, fit, estimand)
    return attach_diagnostics(row, {Diagnostic.NOT_CONVERGED: ~propensity.logit.converged})


def find_poor_overlap(batch: Batch) -> Iterator[OverlapDiagnostic]:
    """Yield the contrasts in which many units have no counterpart in the other arm, in a batch of one."""
    for estimand in _list_supported_estimands(batch.analysis):
        propensity = batch.once(_compute_propensity_weights, estimand)
        probabilities = propensity.logit.probabilities[0]
        is_extreme = probabilities > 1 - EXTREME_PROPENSITY
        if not estimand.on_treated:
            is_extreme |= probabilities < EXTREME_PROPENSITY
        extreme_share = float(propensity.population_shares[0] @ is_extreme)
        if extreme_share >= MIN_REPORTED_EXTREME_SHARE:
            yield OverlapDiagnostic(estimand.name, extreme_share)


class _PropensityWeights(NamedTuple):
    """A fitted propensity model and the weights that it implies.

    Attributes:
        regressors: An intercept and then the controls, shape (k, n).
        population_shares: Each unit's share of the contrast's population, shape (R, n).
        weights: Those shares divided by the fitted probability of the observed treatment, shape (R, n).
    """

    regressors: Floats
    logit: LogisticFit
    population_shares: Floats
    weights: Floats


def _estimate_aipw(batch: Batch, estimand: Estimand) -> Row:
    propensity = batch.once(_compute_propensity_weights, estimand)
    fit = _fit_outcome_models(batch, estimand, propensity)
    row = make_comparison_row(batch, fit, estimand)

    # An arm that is fitted exactly has no residuals from which to estimate its variance.
    arm_residual_df = np.vecdot(batch.view(estimand).arms, 1 - fit.leverage[:, None])
    is_exact_fit = arm_residual_df.min(axis=1) <= MIN_RESIDUAL_DF
    flags: Flags = dict.fromkeys(get_diagnostics(row), ~is_exact_fit)
    flags[Diagnostic.EXACT_FIT] = is_exact_fit
    flags[Diagnostic.NOT_CONVERGED] = ~propensity.logit.converged
    return attach_diagnostics(_mask_inference(row, is_exact_fit), flags)


def _fit_outcome_models(batch: Batch, estimand: Estimand, propensity: _PropensityWeights) -> Fit:
    """Fit a weighted regression in each arm, and contrast their predictions at the population's means."""
    view = batch.view(estimand)
    is_intercept = np.arange(len(propensity.regressors)) == 0
    control_means = propensity.population_shares @ propensity.regressors.T * ~is_intercept
    centred = propensity.regressors - control_means[..., None]
    regressors = np.concatenate(
        [centred * is_in_arm[:, None] for is_in_arm in view.arms.swapaxes(0, 1)], axis=1
    )
    contrast = np.kron(estimand.signs, is_intercept)
    ridge = SLOPE_RIDGE_PENALTY * (contrast == 0)
    fit = fit_least_squares(regressors, view.outcome, contrast[None], propensity.weights, ridge)
    if not estimand.on_treated:
        return fit

    # The treated population is itself random, which adds variance if effects vary with the controls.
    is_treated = view.arms[:, 0]
    effect_coefficients = estimand.signs @ fit.coefficients.reshape(len(batch), 2, -1)
    effect_deviations = np.einsum("rk,rkn->rn", effect_coefficients[:, 1:], centred[:, 1:]) * is_treated
    return _add_scores(fit, safe_divide(effect_deviations, is_treated.sum(axis=1, keepdims=True)))


def _add_scores(fit: Fit, scores: Floats) -> Fit:
    """Adjust the residuals so that influence times residual increases by `scores`, shape (R, n)."""
    return replace(fit, residuals=fit.residuals + safe_divide(scores, fit.influence[:, 0]))


def _mask_inference(row: Row, mask: Bools) -> Row:
    """Return `row` without its diagnostics, and with only the estimate where `mask` is true."""
    return Row(
        row.contrast,
        row.estimate,
        std_error=np.where(mask, np.nan, row.std_error),
        conf_low=np.where(mask, np.nan, row.conf_low),
        conf_high=np.where(mask, np.nan, row.conf_high),
        p_value=np.where(mask, np.nan, row.p_value),
    )


def _list_supported_estimands(analysis: Analysis) -> list[Estimand]:
    """Return the contrasts of own treatment, except the global one and those within a two-stage arm."""
    return [
        estimand
        for estimand in analysis.estimable
        if estimand.is_own_treatment and not estimand.is_within_arm and isinstance(estimand, ExposureContrast)
    ]


def _get_treatment(batch: Batch, estimand: Estimand) -> Bools:
    return batch.view(estimand).exposure == 1


def _build_regressors(analysis: Analysis, estimand: Estimand) -> Floats:
    return np.vstack([np.ones(len(estimand.units)), analysis.once(build_controls, estimand)])


def _fit_logit(batch: Batch, estimand: Estimand) -> LogisticFit:
    """Fit the propensity model. The design's probabilities, if they are known, are its offset."""
    lottery = batch.analysis.lottery
    offset = special.logit(lottery.probabilities[estimand.units]) if lottery.has_known_probabilities else 0
    regressors = batch.analysis.once(_build_regressors, estimand)
    return fit_logistic(regressors, _get_treatment(batch, estimand), offset)


def _compute_propensity_weights(batch: Batch, estimand: Estimand) -> _PropensityWeights:
    # Contrasts over the same units share the logit of the first of them.
    representative = next(
        candidate
        for candidate in _list_supported_estimands(batch.analysis)
        if np.array_equal(candidate.units, estimand.units)
    )
    logit = batch.once(_fit_logit, representative)
    is_treated = _get_treatment(batch, estimand)
    if estimand.on_treated:
        population_weights = logit.probabilities
    else:
        population_weights = np.broadcast_to(estimand.population_weights, is_treated.shape)
    population_shares = population_weights / population_weights.sum(axis=1, keepdims=True)
    weights = population_shares / np.where(is_treated, logit.probabilities, 1 - logit.probabilities)
    regressors = batch.analysis.once(_build_regressors, representative)
    return _PropensityWeights(regressors, logit, population_shares, weights)
