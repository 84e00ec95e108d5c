"""Residualization, and a pretest estimator of one slope."""

import numpy as np

from knockon.numerics.arrays import Floats, Ints, mean_by_code

SINGULAR_VALUE_CUTOFF = 1e-8
MIN_SLOPE_Z_SCORE = 3
MIN_CLUSTER_COUNT = 10
MIN_RESIDUAL_STD = 1e-3
MAX_LEVERAGE = 0.99


def subtract_group_means(values: Floats, groups: Ints) -> Floats:
    """Subtract from each row of `values`, shape (n, ...), the mean of its group."""
    return values - mean_by_code(groups, values, groups.max(initial=0) + 1)[groups]


def residualize(y: Floats, x: Floats) -> Floats:
    """Return the residuals of `y`, shape (n, ...), regressed on `x`, shape (n, k), and a constant."""
    x = x - x.mean(axis=0)
    y = y - y.mean(axis=0)
    coefficients, *_ = np.linalg.lstsq(x, y, rcond=SINGULAR_VALUE_CUTOFF)
    return y - x @ coefficients


def fit_thresholded_slope(
    regressor: Floats, controls: Floats, clusters: Ints, response: Floats
) -> tuple[float, float]:
    """Estimate the slope of `response` in `regressor`, and set it to zero unless it is significant.

    Args:
        regressor: Shape (n,).
        controls: Covariates to partial out, shape (n, k).
        clusters: The cluster code of each row, shape (n,).
        response: Shape (n,).

    Returns:
        The slope, or zero if it is within `MIN_SLOPE_Z_SCORE` standard errors of zero, and its
        cluster-robust standard error. Both are zero if there are fewer than `MIN_CLUSTER_COUNT` clusters or
        `controls` explain `regressor`.
    """
    if len(np.unique(clusters)) < MIN_CLUSTER_COUNT:
        return 0.0, 0.0
    x, y = residualize(np.column_stack([regressor, response]), controls).T
    if x.std() < MIN_RESIDUAL_STD:
        return 0.0, 0.0
    sum_of_squares = x @ x
    slope = x @ y / sum_of_squares
    # Use leave-one-cluster-out residuals, because a few clusters may hold most of the variation.
    leverage = np.minimum(np.bincount(clusters, x**2) / sum_of_squares, MAX_LEVERAGE)
    cluster_scores = np.bincount(clusters, x * (y - slope * x)) / (1 - leverage)
    std_error = float(np.linalg.norm(cluster_scores) / sum_of_squares)
    if abs(slope) > MIN_SLOPE_Z_SCORE * std_error:
        return float(slope), std_error
    return 0.0, std_error
