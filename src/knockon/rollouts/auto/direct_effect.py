"""The direct effect: the response to a unit's own treatment, with the other units' treatments held fixed.

The outcome is regressed on the unit's K lag features (see `kernels`), so that an effect may grow or decay,
with fixed effects for periods and units. The errors within a unit are modelled as AR(1) for efficiency, and
the variance is clustered by unit in case that model is wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knockon.data.panel import Moments, Series
from knockon.numerics.arrays import Bools, Floats, safe_divide
from knockon.rollouts.auto.kernels import (
    COLUMN_COUNT,
    OUTCOME_COLUMN,
    WINDOW_COUNT,
    HistorySums,
    compute_lag_features,
    compute_unit_grams,
    compute_window_bounds,
    sum_histories,
)

MAX_AUTOCORRELATION = 0.95
MAX_BLOCK_UNIT_COUNT = 4096
MIN_UNIT_COUNT = 4
# The least sum of squares of the current treatment, net of the fixed effects, that identifies its effect.
MIN_TREATMENT_VARIATION = 1e-9
# A floor for variances, relative to the outcome's, which keeps the precision finite in noiseless data.
RELATIVE_VARIANCE_FLOOR = 1e-12
RANK_TOLERANCE = 1e-10
FEATURE_COLUMNS = slice(WINDOW_COUNT)


class DirectEffect(NamedTuple):
    """The regression of the outcome on the lag features.

    Attributes:
        slopes: Shape (K,).
        precision: Their inverse covariance matrix, shape (K, K).
        estimate: The mean effect over the treated unit-periods.
        variance: The variance of `estimate`.
        df: The degrees of freedom of `variance`.
    """

    slopes: Floats
    precision: Floats
    estimate: float
    variance: float
    df: float


@dataclass(frozen=True)
class UnitLevelFit:
    """What comparing units contributes to the model of the mean outcome.

    Attributes:
        direct_effect: None if no period has both arms.
        adjusted_means: The mean outcome, adjusted for which units were present, shape (T,).
        lag_features: The mean lag features, adjusted in the same way, shape (K, T).
        noise_sd: The standard deviation of the innovations that units' own errors add to the mean.
        autocorrelation: Of those errors.
        has_unit_effects: Whether units are compared with their own past, as well as with one another.
    """

    direct_effect: DirectEffect | None
    adjusted_means: Floats
    lag_features: Floats
    noise_sd: float
    autocorrelation: float = 0.0
    has_unit_effects: bool = False


def fit_unit_level(series: Series) -> UnitLevelFit:
    """Estimate the direct effect and the noise, from units' histories if `series` has them."""
    if series.blocks is None:
        return _fit_summaries(series)
    return _fit_histories(series)


def has_period_with_both_arms(series: Series) -> bool:
    return bool(((series.share > 0) & (series.share < 1)).any())


def _fit_histories(series: Series) -> UnitLevelFit:
    period_count = len(series)
    counts = series.overall.count
    sums, period_overlap = _sum_blocks(series)
    period_effects = sums.period_sums / counts[:, None]
    has_unit_effects = bool(sums.switching_unit_count >= 2 and counts.sum() >= 2 * sums.unit_count)
    if has_unit_effects:
        # The two-way fixed effects determine the period effects up to a constant, which keeps the mean.
        normal_matrix = np.diag(counts) - period_overlap
        contrasts = np.linalg.lstsq(normal_matrix, sums.demeaned_period_sums, rcond=RANK_TOLERANCE)[0]
        period_effects = contrasts + counts @ (period_effects - contrasts) / counts.sum()
    autocorrelation, innovation_variance = _estimate_ar1_errors(series, sums)

    direct_effect = None
    if has_period_with_both_arms(series) and sums.unit_count >= MIN_UNIT_COUNT:
        window_bounds = compute_window_bounds(period_count)
        gram_blocks = (
            compute_unit_grams(*block, window_bounds, period_effects, autocorrelation, has_unit_effects)
            for block in _iter_centred_blocks(series)
        )
        unit_effect_count = sums.unit_count if has_unit_effects else 0
        residual_df = float(counts.sum()) - unit_effect_count - period_count - WINDOW_COUNT
        # The first lag feature is the current treatment, so its sum counts the treated unit-periods.
        treated_feature_means = sums.treated_sums[FEATURE_COLUMNS] / sums.treated_sums[0]
        direct_effect = _regress_on_lag_features(gram_blocks, treated_feature_means, residual_df)
    return UnitLevelFit(
        direct_effect,
        adjusted_means=series.mean + period_effects[:, OUTCOME_COLUMN],
        lag_features=period_effects[:, FEATURE_COLUMNS].T,
        noise_sd=np.sqrt(innovation_variance / counts.mean()),
        autocorrelation=autocorrelation,
        has_unit_effects=has_unit_effects,
    )


def _iter_centred_blocks(series: Series) -> Iterator[tuple[Floats, Bools]]:
    """Yield outcomes less the period's mean, and treatments, in blocks sorted by first treated period."""
    for outcomes, treatment in series.iter_unit_blocks("The direct effect"):
        for start in range(0, len(outcomes), MAX_BLOCK_UNIT_COUNT):
            first_treated_periods = treatment[start : start + MAX_BLOCK_UNIT_COUNT].argmax(axis=1)
            rows = start + np.argsort(first_treated_periods)
            yield outcomes.take(rows, axis=0) - series.mean, treatment.take(rows, axis=0)


def _sum_blocks(series: Series) -> tuple[HistorySums, Floats]:
    """Return the sums over all units, and the overlap of the periods, shape (T, T).

    The overlap of two periods sums, over the units observed in both, one over the unit's period count.
    """
    period_count = len(series)
    window_bounds = compute_window_bounds(period_count)
    sums = None
    period_overlap = np.zeros((period_count, period_count))
    for outcomes, treatment in _iter_centred_blocks(series):
        block_sums = sum_histories(outcomes, treatment, window_bounds)
        sums = block_sums if sums is None else sums.merge(block_sums)
        is_observed = ~np.isnan(outcomes)
        incomplete_rows = is_observed[is_observed.sum(axis=1) < period_count]
        complete_count = len(outcomes) - len(incomplete_rows)
        weighted_rows = safe_divide(incomplete_rows, incomplete_rows.sum(axis=1)[:, None])
        period_overlap += complete_count / period_count + incomplete_rows.T @ weighted_rows
    assert sums is not None
    return sums, period_overlap


def _estimate_ar1_errors(series: Series, sums: HistorySums) -> tuple[float, float]:
    """Return the autocorrelation and the innovation variance of the units' errors.

    Changes over two periods have 1 + autocorrelation times the variance of changes over one period,
    whatever the unit's fixed effect.
    """
    one_period_variance, two_period_variance = safe_divide(sums.change_square_sums, sums.change_counts)
    variance_ratio = safe_divide(two_period_variance, one_period_variance)
    autocorrelation = float(np.clip(variance_ratio - 1, 0, MAX_AUTOCORRELATION))
    one_period_change_count, _ = sums.change_counts
    if not one_period_change_count:
        return autocorrelation, float(series.overall.variance.mean())
    return autocorrelation, one_period_variance * (1 + autocorrelation) / 2


def _regress_on_lag_features(
    gram_blocks: Iterator[Floats], treated_feature_means: Floats, residual_df: float
) -> DirectEffect | None:
    """Solve the regression from units' Gram matrices, with a variance clustered by unit.

    Args:
        gram_blocks: Blocks of shape (n, K + 1, K + 1).
        treated_feature_means: The mean lag features of the treated unit-periods, shape (K,).
        residual_df: The residual degrees of freedom.

    Returns:
        None if the treatment or the outcome does not vary, net of the fixed effects.
    """
    gram, gram_products = _sum_unit_grams(gram_blocks)
    outcome_square_sum = gram[OUTCOME_COLUMN, OUTCOME_COLUMN]
    if gram[0, 0] < MIN_TREATMENT_VARIATION or outcome_square_sum <= 0:
        return None
    bread = np.linalg.pinv(gram[FEATURE_COLUMNS, FEATURE_COLUMNS], rcond=RANK_TOLERANCE, hermitian=True)
    slopes = bread @ gram[FEATURE_COLUMNS, OUTCOME_COLUMN]
    residual_weights = np.r_[-slopes, 1]
    meat = residual_weights @ (gram_products[FEATURE_COLUMNS, :, FEATURE_COLUMNS] @ residual_weights)

    # Satterthwaite's effective number of units for the mean effect, which is small if few are treated.
    influence = bread @ treated_feature_means
    feature_products = gram_products[FEATURE_COLUMNS, FEATURE_COLUMNS, FEATURE_COLUMNS, FEATURE_COLUMNS]
    squared_leverage_sum = feature_products @ influence @ influence @ influence @ influence
    effective_count = float((influence @ treated_feature_means) ** 2 / squared_leverage_sum)
    df = max(effective_count - 1, 1)

    # With few effective units, the sandwich is supplemented by a share of the model-based covariance.
    residual_variance = max(residual_weights @ gram @ residual_weights, 0) / max(residual_df, 1)
    variance_floor = RELATIVE_VARIANCE_FLOOR * outcome_square_sum
    covariance = bread @ meat @ bread * (effective_count + 1) / df
    covariance += bread * (residual_variance * WINDOW_COUNT / effective_count + variance_floor)
    return DirectEffect(
        slopes,
        precision=np.linalg.pinv(covariance, rcond=RANK_TOLERANCE, hermitian=True),
        estimate=float(treated_feature_means @ slopes),
        variance=float(treated_feature_means @ covariance @ treated_feature_means),
        df=df,
    )


def _sum_unit_grams(gram_blocks: Iterator[Floats]) -> tuple[Floats, Floats]:
    """Return the sum of the units' Gram matrices, and the sum of each one's outer product with itself.

    The second sum gives the clustered variance without another pass over the data.
    """
    gram = np.zeros((COLUMN_COUNT, COLUMN_COUNT))
    gram_products = np.zeros((*gram.shape, *gram.shape))
    for unit_grams in gram_blocks:
        flattened = unit_grams.reshape(len(unit_grams), -1)
        gram += unit_grams.sum(axis=0)
        gram_products += (flattened.T @ flattened).reshape(gram_products.shape)
    return gram, gram_products


def _fit_summaries(series: Series) -> UnitLevelFit:
    lag_features = compute_lag_features(series.share)
    overall = series.overall
    noise_sd = np.sqrt(np.nan_to_num(np.mean(overall.variance / overall.count))) / 2
    return UnitLevelFit(_compare_arm_means(series, lag_features), series.mean, lag_features, noise_sd)


def _compare_arm_means(series: Series, lag_features: Floats) -> DirectEffect | None:
    """Estimate the direct effect as a weighted mean of the periods' differences between the arms.

    Summaries do not show which units stay in an arm, so the periods' errors are taken to be perfectly
    correlated.
    """
    if series.arms is None or not np.isfinite(series.arms.variance).all():
        return None
    is_usable = (series.arms.count > 1).all(axis=0)
    if not is_usable.any():
        return None
    arms = Moments._make(values[:, is_usable] for values in series.arms)
    weights = 1 / (1 / arms.count).sum(axis=0)
    weights /= weights.sum()
    control_means, treated_means = arms.mean
    estimate = weights @ (treated_means - control_means)
    std_error = weights @ np.sqrt((arms.variance / (arms.count - 1)).sum(axis=0))
    variance = std_error**2 + RELATIVE_VARIANCE_FLOOR * estimate**2
    if not variance:
        return None

    # If treated units stay treated, the arms differ in their past treatments too.
    is_staggered = (np.diff(series.denoised_shares) >= 0).all()
    if is_staggered:
        feature_differences = lag_features[:, is_usable] / series.share[is_usable] @ weights
    else:
        feature_differences = np.eye(WINDOW_COUNT)[0]
    return DirectEffect(
        slopes=estimate * feature_differences / (feature_differences @ feature_differences),
        precision=np.outer(feature_differences, feature_differences) / variance,
        estimate=estimate,
        variance=variance,
        df=float(arms.count.min(axis=0).max()) - 1,
    )
