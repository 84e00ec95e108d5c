"""The regression on exposure indicators that `wls`, `ols` and `difference-in-means` share.

*Controls* are the regressors that are adjusted for: degree and the covariates. In array shapes, R counts
replications, n the units of a contrast and k regressors.
"""

from dataclasses import replace

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.base import Analysis, Batch
from knockon.estimators.clustering import get_clustering
from knockon.estimators.covariates import build_covariate_matrix, split_by_block
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.grouping import sum_by_code
from knockon.numerics.least_squares import Fit, fit_least_squares, stack_regressors

# A variable is constant within blocks if its deviations from their means are under this share of its size.
WITHIN_BLOCK_TOLERANCE = 1e-12


def regress_on_exposures(batch: Batch, estimand: Estimand, adjust: bool, weights: Floats | None) -> Fit:
    """Regress the outcome on indicators of the exposures, and contrast the arms of `estimand`.

    Args:
        adjust: Whether to include the controls.
        weights: Regression weights, broadcastable to (R, n). A difference under blocked assignment is
            estimated within blocks, with design weights instead.
    """
    view = batch.view(estimand)
    regressors = stack_regressors(_list_regressors(batch, estimand, adjust), view.outcome.shape)
    contrast = np.zeros((1, regressors.shape[1]))
    contrast[0, : len(estimand.signs)] = estimand.signs
    strata = get_clustering(batch.analysis, estimand).strata
    if strata and strata.block_count > 1 and is_difference(estimand):
        blocks = strata.get_unit_blocks(estimand.units)
        return _regress_within_blocks(batch, estimand, regressors, contrast, blocks)
    return fit_least_squares(regressors, view.outcome, contrast, weights)


def is_difference(estimand: Estimand) -> bool:
    """Return whether the arms' coefficients sum to zero, so that the outcome's level cancels."""
    return bool(np.isclose(estimand.signs.sum(), 0))


def compute_design_weights(batch: Batch, estimand: Estimand) -> Floats:
    """Return each unit's population share divided by the probability of its exposure, shape (R, n)."""
    probability_table = estimand.exposures.probabilities
    exposure = batch.view(estimand).exposure
    probabilities = probability_table[estimand.units, np.minimum(exposure, probability_table.shape[1] - 1)]
    # Units outside the arms only inform the controls' slopes, and get the same cap on their weights.
    min_probability = (
        estimand.min_arm_probabilities[estimand.units] if estimand.overlap else estimand.trimming_threshold
    )
    return safe_divide(estimand.population_weights, np.maximum(probabilities, min_probability))


def build_controls(analysis: Analysis, estimand: Estimand) -> Floats:
    """Build the controls of a contrast, centred on its population, shape (k, n)."""
    controls = build_covariate_matrix(analysis.network, analysis.covariates, analysis.degree, estimand.units)
    if strata := get_clustering(analysis, estimand).strata:
        controls = split_by_block(controls, strata.get_unit_blocks(estimand.units))
    return controls - (controls @ estimand.population_weights)[:, None]


def _list_regressors(batch: Batch, estimand: Estimand, adjust: bool) -> list[Floats | Bools]:
    """Return the parts of the design matrix, for `stack_regressors`. The arms' indicators are first."""
    analysis = batch.analysis
    view = batch.view(estimand)
    is_outside = ~view.arms.any(axis=1, keepdims=True)
    if not adjust:
        return [view.arms, is_outside]

    controls = analysis.once(build_controls, estimand)
    if not analysis.interact:
        other_exposures = analysis.once(_find_other_exposures, estimand)
        other_indicators = (view.exposure[:, None] == other_exposures[:, None]) & is_outside
        return [view.arms, other_indicators, controls]

    if estimand.on_treated and not analysis.lottery.has_known_probabilities:
        is_treated = view.arms[:, 0]
        treated_means = safe_divide(is_treated @ controls.T, is_treated.sum(axis=1, keepdims=True))
        controls = controls - treated_means[..., None]
    # With slopes for each arm, the other exposures do not inform the contrast, and share one indicator.
    interactions = [is_in_arm[:, None] * controls for is_in_arm in view.arms.swapaxes(0, 1)]
    return [view.arms, is_outside, *interactions]


def _find_other_exposures(_: Analysis, estimand: Estimand) -> Ints:
    """Return the exposures that some unit of the contrast can have outside its arms."""
    is_possible = estimand.exposures.probabilities[estimand.units] > 0
    is_possible[np.arange(len(estimand.units)), estimand.arms] = False
    return np.flatnonzero(is_possible.any(axis=0)).astype(np.int8)


def _regress_within_blocks(
    batch: Batch, estimand: Estimand, regressors: Floats, contrast: Floats, blocks: Ints
) -> Fit:
    """Regress with block fixed effects, weighting each arm of a block to the block's population share.

    Without controls, the estimate is the mean of the blocks' differences, weighted by block size.
    """

    def sum_within_blocks(values: Floats) -> Floats:
        return sum_by_code(blocks, values, blocks.max() + 1).take(blocks, axis=-1)

    view = batch.view(estimand)
    weights = compute_design_weights(batch, estimand)
    arm_totals = sum_within_blocks(view.arms * weights[:, None])
    block_shares = sum_within_blocks(estimand.population_weights)
    weight_factors = (view.arms * safe_divide(block_shares, arm_totals)).sum(axis=1)
    weights = weights * np.where(view.arms.any(axis=1), weight_factors, 1)

    variables = np.concatenate([view.outcome[:, None], regressors], axis=1)
    demeaned = variables - safe_divide(
        sum_within_blocks(variables * weights[:, None]), sum_within_blocks(weights)[:, None]
    )
    tolerance = WITHIN_BLOCK_TOLERANCE * abs(variables).max(axis=2, keepdims=True)
    demeaned *= abs(demeaned).max(axis=2, keepdims=True) > tolerance
    fit = fit_least_squares(
        regressors=demeaned[:, 1:], outcome=demeaned[:, 0], contrasts=contrast, weights=weights
    )
    return replace(fit, has_incomplete_block=(arm_totals == 0).any(axis=(1, 2)))
