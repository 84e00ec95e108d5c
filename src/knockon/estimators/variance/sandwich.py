"""Sandwich variances of a fit's contrasts, by unit, cluster or stratum, with their degrees of freedom.

In array shapes, R counts replications, n the fitted units and m the contrasts of the fit. A unit is
*saturated* if its leverage is one, so that its residual is zero whatever its outcome.
"""

from typing import NamedTuple

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.arm_means import fit_arm_means
from knockon.estimators.base import Batch
from knockon.estimators.clustering import Clustering
from knockon.estimators.diagnostics import Diagnostic, Flags
from knockon.estimators.strata import MAX_LEVERAGE, Strata, StratifiedVariance
from knockon.estimators.variance import guarded
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.grouping import factorize_keys, sum_by_code
from knockon.numerics.least_squares import Fit
from knockon.numerics.regression_kernels import compute_cross_products

ZERO_VARIANCE_TOLERANCE = 1e-12  # a variance up to this share of a reference variance counts as zero
MAX_EXACT_DF = 100  # above it, a lower bound on the degrees of freedom gives almost the same critical value
MIN_RESIDUAL_DF = 0.5  # fractional degrees of freedom up to this count as none
DF_DECIMALS = 6  # sums of leverages are rounded, so that floating-point error leaves no degrees of freedom

NORMAL_KURTOSIS = 3
KURTOSIS_STANDARD_ERRORS = 3  # excess kurtosis within this many standard errors of zero is ignored


class PooledMoments(NamedTuple):
    """The moments of estimates if every unit's error had the pooled distribution of all the residuals.

    Attributes:
        variance: The estimates' variance.
        skewness: The estimates' skewness.
        excess_kurtosis: That of the residuals, less what normal residuals show by chance. At least zero.
    """

    variance: Floats
    skewness: Floats
    excess_kurtosis: Floats

    def select(self, contrast_index: int) -> PooledMoments:
        """Return the moments of one contrast, shape (R,), from those of shape (R, m)."""
        return PooledMoments(*(moment[:, contrast_index] for moment in self))


class RobustVariance(NamedTuple):
    """The HC2 variance of a fit's contrasts, which assumes that units or clusters are independent.

    Attributes:
        scores: Influence times residual, corrected for leverage, shape (R, m, n).
        variance: The sum of the squared scores, shape (R, m). NaN if the fit leaves no residual.
        df: Its degrees of freedom, shape (R, m). They are small if a few units have most of the influence.
        pooled: The pooled moments, shape (R, m).
        uses_pooled_variance: Whether the pooled variance replaces that of some units, shape (R, m).
        stratified: Under strata, the variance of the fit's only contrast as a function of the scores.
    """

    scores: Floats
    variance: Floats
    df: Floats
    pooled: PooledMoments
    uses_pooled_variance: Bools
    stratified: StratifiedVariance | None = None

    def get_flags(self, contrast_index: int) -> Flags:
        return {
            Diagnostic.POOLED_VARIANCE: self.uses_pooled_variance[:, contrast_index],
            Diagnostic.NO_RESIDUAL_DF: np.isnan(self.variance[:, contrast_index]),
        }


def compute_robust_variance(
    batch: Batch, fit: Fit, units: Ints, clustering: Clustering, estimand: Estimand | None
) -> RobustVariance:
    """Compute the sandwich variance of `fit`: stratified if `clustering` has strata with known arms.

    Args:
        fit: Under strata, it must have one contrast.
        units: The indices of the fitted units, shape (n,).
        estimand: The contrast whose exposures `fit` compares. None for a response model.
    """
    strata = clustering.strata
    arms = strata.get_arms(batch.treatment, batch.cluster_arms) if strata else None
    if strata and arms is not None:
        robust = _compute_stratified(batch, fit, units, strata, arms, estimand)
    else:
        robust = _compute_unstratified(batch, fit, units, clustering.clusters)
    variance, is_replaced = guarded.fall_back_to_pooled(
        robust.variance, robust.pooled.variance, ZERO_VARIANCE_TOLERANCE
    )
    variance[variance == 0] = np.nan  # the outcome is constant
    uses_pooled_variance = (robust.uses_pooled_variance | is_replaced) & (variance > 0)
    return robust._replace(variance=variance, uses_pooled_variance=uses_pooled_variance)


def mask_degenerate_variance(variance: Floats, influence: Floats, outcome_variance: Floats | float) -> Floats:
    """Replace by NaN a `variance` that is zero up to rounding error, as when a fit leaves no residual.

    Args:
        influence: The estimates' weights on the outcomes, shape (..., n). With `outcome_variance`, it sets
            the scale of the tolerance.
    """
    tolerance = ZERO_VARIANCE_TOLERANCE * np.vecdot(influence, influence) * outcome_variance
    return np.where(abs(variance) > tolerance, variance, np.nan)


def get_outcome_variance(batch: Batch) -> Floats:
    """Return the variance of the outcomes of all included units, shape (R,)."""
    variance, _, _ = batch.once(_compute_outcome_moments)
    return variance


def compute_bell_mccaffrey_df(fit: Fit) -> Floats:
    """Return the degrees of freedom of HC2 (Bell and McCaffrey 2002), shape (R, m). They are at least one.

    With influence c, hat matrix H, leverage h and a = c^2 / (1 - h), they are
    (sum c^2)^2 / sum_ij a_i a_j (I - H)_ij^2. As sum_j H_ij^2 = h_i, the denominator is at most
    sum c^4 / (1 - h), with equality for a comparison of unweighted means. That bound is used where it gives
    `MAX_EXACT_DF` or more, or where `fit.hat_factors` is None.
    """
    leverage = fit.leverage[:, None]
    squared_influence = fit.influence**2
    a = squared_influence / np.where(leverage > MAX_LEVERAGE, 1, 1 - leverage)
    numerator = squared_influence.sum(axis=-1) ** 2
    denominator_bound = np.vecdot(squared_influence, a)
    df = safe_divide(numerator, denominator_bound)
    if fit.hat_factors is not None:
        regressors, gram_inverse, weights = fit.hat_factors
        for index in np.flatnonzero((df < MAX_EXACT_DF).any(axis=0)):
            gram, _ = compute_cross_products(regressors, fit.residuals, a[:, index] * weights)
            projected = gram_inverse @ gram
            hat_sum = np.einsum("rab,rba->r", projected, projected)  # sum_ij a_i a_j H_ij^2
            bound_excess = np.maximum(np.vecdot(a[:, index] ** 2, fit.leverage) - hat_sum, 0)
            exact_df = safe_divide(numerator[:, index], denominator_bound[:, index] - bound_excess)
            df[:, index] = np.where(df[:, index] < MAX_EXACT_DF, exact_df, df[:, index])
    return np.maximum(df, 1)


def compute_central_moments(residuals: Floats, df: Floats | float) -> Floats:
    """Return moments 2 to 4, shape (3, ...), of `residuals`, shape (..., n), with the divisor `df`."""
    squares = residuals**2
    power_sums = [squares.sum(axis=-1), np.vecdot(squares, residuals), np.vecdot(squares, squares)]
    return safe_divide(power_sums, np.maximum(np.round(df, DF_DECIMALS), 0))


def compute_pooled_moments(influence: Floats, moments: Floats) -> PooledMoments:
    """Compute the moments of linear estimates whose errors are independent and identically distributed.

    Args:
        influence: The estimates' weights on the outcomes, shape (..., n).
        moments: The errors' second to fourth moments, as `compute_central_moments` returns them.
    """
    second, third, fourth = moments
    squared_influence = influence**2
    variance = squared_influence.sum(axis=-1) * second
    skewness = safe_divide(np.vecdot(squared_influence, influence) * third, variance**1.5)
    kurtosis_std_error = np.sqrt(24 / influence.shape[-1])  # for a normal sample
    excess_kurtosis = safe_divide(fourth, second**2) - NORMAL_KURTOSIS
    excess_kurtosis = np.maximum(excess_kurtosis - KURTOSIS_STANDARD_ERRORS * kurtosis_std_error, 0)
    return PooledMoments(variance, skewness, np.broadcast_to(excess_kurtosis, variance.shape))


def _compute_unstratified(batch: Batch, fit: Fit, units: Ints, clusters: Ints | None) -> RobustVariance:
    if clusters is None:
        codes = None
        leverage = fit.leverage[:, None]
        df = compute_bell_mccaffrey_df(fit)
    else:
        codes, _ = factorize_keys(clusters[units])
        leverage, df = _compute_cluster_leverage_and_df(fit, codes)

    is_saturated = leverage > MAX_LEVERAGE
    residual_scale = np.where(is_saturated, np.inf, 1 - leverage)
    np.sqrt(residual_scale, out=residual_scale)
    scores = fit.influence * (fit.residuals[:, None] / residual_scale)
    cluster_scores = _sum_by_cluster(codes, scores)
    variance = np.vecdot(cluster_scores, cluster_scores)

    moments = _compute_residual_moments(batch, fit.residuals, (1 - fit.leverage).sum(axis=1))
    saturated_variance = np.zeros_like(variance)
    if is_saturated.any():  # these units have no residual, so they get the pooled variance
        saturated_influence = _sum_by_cluster(codes, fit.influence * is_saturated)
        saturated_variance = np.square(saturated_influence).sum(axis=-1) * moments[0]
    pooled = compute_pooled_moments(fit.influence, moments)
    uses_pooled_variance = saturated_variance > ZERO_VARIANCE_TOLERANCE * pooled.variance
    return RobustVariance(scores, variance + saturated_variance, df, pooled, uses_pooled_variance)


def _compute_cluster_leverage_and_df(fit: Fit, codes: Ints) -> tuple[Floats, Floats]:
    """Return each unit's leverage under clustering, shape (R, m, n), and the degrees of freedom, (R, m).

    The leverage is the largest of the unit's own, its cluster's share of the influence on its side of the
    contrast, and the leverage of its cluster's mean.
    """
    leverage = fit.leverage[:, None]
    for side_influence in (np.maximum(fit.influence, 0), np.maximum(-fit.influence, 0)):
        side_totals = side_influence.sum(axis=-1, keepdims=True)
        cluster_shares = _sum_by_cluster(codes, side_influence) * safe_divide(1, side_totals)
        leverage = np.maximum(leverage, cluster_shares.take(codes, axis=-1) * (side_influence > 0))
    mean_leverage = fit.compute_cluster_leverage(codes)
    leverage = np.maximum(leverage, mean_leverage.take(codes, axis=-1))

    squared_influence = _sum_by_cluster(codes, abs(fit.influence)) ** 2
    total = squared_influence.sum(axis=-1)
    remaining_share = 1 - safe_divide(np.vecdot(mean_leverage, squared_influence), total)
    effective_cluster_count = safe_divide(total**2, np.vecdot(squared_influence, squared_influence))
    df = np.minimum(effective_cluster_count - 1, effective_cluster_count * remaining_share)
    return leverage, np.maximum(df, 1)


def _sum_by_cluster(codes: Ints | None, values: Floats) -> Floats:
    """Sum the last axis of `values` by code. If `codes` is None, each unit is its own cluster."""
    return values if codes is None else sum_by_code(codes, values, codes.max() + 1)


def _compute_stratified(
    batch: Batch, fit: Fit, units: Ints, strata: Strata, arms: Ints, estimand: Estimand | None
) -> RobustVariance:
    influence = fit.influence[:, 0]
    blocks = strata.get_unit_blocks(units)
    sampling_units, _ = factorize_keys(strata.sampling_units[units])
    stratified = StratifiedVariance(strata, arms, units, influence, is_post_stratified=fit.has_block_effects)

    # Controls shift influence within a block, and its mean outcome enters only through their net shift.
    block_means, _ = _compute_residual_means(fit, blocks)
    if estimand and not fit.has_block_effects:
        influence_shift = influence - batch.once(fit_arm_means, estimand).influence[:, 0]
    else:
        influence_shift = np.zeros_like(influence)
    variance, scores = stratified(
        influence * fit.residuals - influence_shift * block_means.take(blocks, axis=1)
    )
    variance += np.square(_sum_by_cluster(blocks, influence_shift) * block_means).sum(axis=1)

    # Controls that vary between the sampling units of a block use up degrees of freedom.
    block_df = fit.compute_mean_leverage(blocks).sum(axis=1)
    sampling_unit_df = fit.compute_mean_leverage(sampling_units).sum(axis=1)
    control_df = np.maximum(sampling_unit_df - block_df - (strata.arm_count - 1), 0).round(DF_DECIMALS)
    remaining_share = 1 - safe_divide(control_df, stratified.residual_df)
    has_residual_df = (control_df == 0) | (stratified.residual_df - control_df > MIN_RESIDUAL_DF)
    inflation = np.where(has_residual_df, safe_divide(1, remaining_share), np.nan)

    # The pooled variance excludes what cancels in the contrast: blocks or, within an arm, whole clusters.
    if estimand and estimand.is_within_arm:
        moments = _compute_within_moments(batch, fit, sampling_units, sampling_unit_df)
    else:
        moments = _compute_within_moments(batch, fit, blocks, block_df)
    saturated_variance = np.vecdot(influence**2, stratified.is_saturated)[:, None] * moments[0]
    return RobustVariance(
        scores=(scores * np.sqrt(np.nan_to_num(inflation))[:, None])[:, None],
        variance=(variance * inflation)[:, None] + saturated_variance,
        df=np.maximum(stratified.df * remaining_share, 1)[:, None],
        pooled=compute_pooled_moments(fit.influence, moments),
        uses_pooled_variance=saturated_variance > 0,
        stratified=stratified,
    )


def _compute_residual_means(fit: Fit, codes: Ints) -> tuple[Floats, Floats]:
    """Return the mean residual of each code's unsaturated units, and their number. Both are (R, codes)."""
    totals, counts = _sum_by_cluster(codes, np.stack([fit.residuals, fit.leverage < MAX_LEVERAGE]))
    return safe_divide(totals, counts), counts


def _compute_within_moments(batch: Batch, fit: Fit, codes: Ints, fitted_mean_df: Floats) -> Floats:
    """Return the moments of the residuals about the mean of their code, shape (3, R, 1).

    Args:
        fitted_mean_df: The degrees of freedom that `fit` has already spent on those means, shape (R,).
    """
    means, counts = _compute_residual_means(fit, codes)
    mean_count = (counts > 0).sum(axis=1, dtype=float)
    intercept_df = 0 if fit.has_block_effects else 1
    df = (1 - fit.leverage).sum(axis=1) - mean_count + np.maximum(fitted_mean_df, intercept_df)
    residuals = (fit.residuals - means.take(codes, axis=1)) * (fit.leverage < MAX_LEVERAGE)
    return _compute_residual_moments(batch, residuals, df)


def _compute_residual_moments(batch: Batch, residuals: Floats, df: Floats) -> Floats:
    """Return the residuals' moments, shape (3, R, 1), or the outcome's if all the residuals are zero."""
    moments = compute_central_moments(residuals, df)
    has_residuals = moments[0] > ZERO_VARIANCE_TOLERANCE * get_outcome_variance(batch)
    return np.where(has_residuals, moments, batch.once(_compute_outcome_moments))[..., None]


def _compute_outcome_moments(batch: Batch) -> Floats:
    outcome = batch.outcome.compress(batch.analysis.included, axis=1)
    return compute_central_moments(outcome - outcome.mean(axis=1, keepdims=True), outcome.shape[1] - 1)
