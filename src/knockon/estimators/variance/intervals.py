"""Default t intervals from a variance, its degrees of freedom and the pooled moments of the residuals."""

import numpy as np

from knockon.estimators.base import Row
from knockon.estimators.variance import guarded
from knockon.estimators.variance.guarded import DEFAULT_CONFIG, GuardConfig
from knockon.estimators.variance.sandwich import PooledMoments
from knockon.numerics.arrays import Floats


def compute_shrinkage_interval(
    name: str,
    estimate: Floats,
    variance: Floats,
    interval_variance: Floats,
    df: Floats,
    pooled: PooledMoments,
    bias_bound: Floats | float = 0,
    strength: Floats | float = 1,
    config: GuardConfig = DEFAULT_CONFIG,
) -> Row:
    """Return the wider of two t intervals: without and with shrinkage toward the pooled variance.

    Args:
        name: The contrast's name.
        estimate: The point estimates. The other arrays have the same shape.
        variance: The variance that the row reports as its standard error.
        interval_variance: The variance behind the intervals, before shrinkage.
        df: Its degrees of freedom.
        pooled: The estimate's moments under the pooled distribution of the residuals.
        bias_bound: The margin to add to both ends of the interval.
        strength: The factor, from 0 to 1, on the shrinkage and on the widening for skewness.
    """
    shrunk_variance = guarded.shrink_toward_pooled(
        interval_variance, df, pooled.variance, pooled.excess_kurtosis, strength, config
    )
    shrunk_variance = shrunk_variance * guarded.compute_skewness_inflation(pooled.skewness, strength, config)
    row = guarded.take_wider_interval(
        Row.of(name, estimate, interval_variance, df, bias_bound),
        Row.of(name, estimate, shrunk_variance, df + config.pooled_df, bias_bound),
    )
    return row._replace(std_error=np.sqrt(np.where(np.isfinite(estimate), variance, np.nan)))


def compute_regression_interval(
    name: str,
    estimate: Floats,
    variance: Floats,
    df: Floats,
    pooled: PooledMoments,
    bias_bound: Floats | float = 0,
    config: GuardConfig = DEFAULT_CONFIG,
) -> Row:
    """Return a regression's default interval, which has shrinkage only if the residuals have heavy tails."""
    strength = guarded.compute_heavy_tail_strength(pooled.excess_kurtosis)
    return compute_shrinkage_interval(
        name, estimate, variance, variance, df, pooled, bias_bound, strength, config
    )
