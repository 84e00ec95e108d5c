"""Statistics of weighted units. In every function, `weights` has shape (N,) and is the last parameter."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.numerics.arrays import Floats, safe_divide

QUANTILE_COUNT = 100

# Maps unit weights to one number, or to a vector such as a distribution function.
type WeightedStatistic = Callable[[Floats], float | Floats]


def compute_mean(values: Floats | pd.Series, weights: Floats | pd.Series) -> float:
    """Return the mean of the values that are not missing, or NaN if their total weight is zero."""
    values = np.asarray(values, dtype=float)
    weights = np.asarray(weights, dtype=float)
    return float(safe_divide(np.nansum(values * weights), weights @ ~np.isnan(values), np.nan))


def compute_standard_deviation(values: pd.Series, weights: Floats) -> float:
    deviations = values - compute_mean(values, weights)
    return float(np.sqrt(compute_mean(deviations**2, weights)))


def compute_ratio(numerators: pd.Series, denominators: pd.Series, weights: Floats) -> float:
    """Return the ratio of two weighted totals."""
    return float(safe_divide(weights @ numerators, weights @ denominators, np.nan))


def compute_difference_in_means(outcome: pd.Series, treatment: pd.Series, weights: Floats) -> float:
    return compute_mean(outcome, weights * treatment) - compute_mean(outcome, weights * (1 - treatment))


def compute_slope(variables: Floats, regressor_index: int, weights: Floats) -> float:
    """Return one coefficient of a least-squares regression without an intercept.

    Args:
        variables: The response followed by k regressors, shape (N, 1 + k).
        regressor_index: The coefficient's index among the regressors.
    """
    moments = variables.T * weights @ variables
    coefficients, *_ = np.linalg.lstsq(moments[1:, 1:], moments[1:, 0])
    return float(coefficients[regressor_index])


def compute_assortativity(
    values: pd.Series, neighbour_counts: pd.Series, neighbour_sums: pd.Series, weights: Floats
) -> float:
    """Return Newman's assortativity coefficient, which lies between -1 and 1 and is 0 for random mixing.

    `neighbour_counts` and `neighbour_sums` are the columns of `UnitStatistics` that correspond to `values`.
    """
    endpoint_weights = weights * neighbour_counts.to_numpy()
    weighted_sums = weights * neighbour_sums.to_numpy()
    if is_float_dtype(values):
        mean = compute_mean(values, endpoint_weights)
        deviations = np.nan_to_num(values.to_numpy() - mean)
        covariance = deviations @ (weighted_sums - mean * endpoint_weights)
        return float(safe_divide(covariance, endpoint_weights @ deviations**2, np.nan))
    total_weight = endpoint_weights.sum()
    level_shares = safe_divide(np.bincount(values.cat.codes + 1, endpoint_weights), total_weight)
    expected_match_share = np.sum(level_shares**2)
    match_share = safe_divide(weighted_sums.sum(), total_weight, np.nan)
    return float(safe_divide(match_share - expected_match_share, 1 - expected_match_share, np.nan))


def impute_means(table: pd.DataFrame) -> Floats:
    """Return a numeric table as an array, with each missing cell set to its column's mean, or else zero."""
    return table.fillna(table.mean()).fillna(0).to_numpy()


def compute_correlation_matrix(values: Floats, weights: Floats) -> Floats:
    """Return the correlations (k, k) of `values`, shape (N, k). Those of a constant column are zero."""
    centred = values - weights @ values / weights.sum()
    covariance = centred.T * weights @ centred
    is_varying = np.ptp(centred, axis=0) > 0
    scales = np.sqrt(np.where(is_varying, np.diag(covariance), 0))
    return safe_divide(covariance, np.outer(scales, scales))


def compute_pairwise_correlations(values: Floats, weights: Floats) -> Floats:
    """Return the upper triangle of the correlation matrix, shape (k * (k - 1) / 2,)."""
    return compute_correlation_matrix(values, weights)[np.triu_indices(values.shape[1], 1)]


def build_distribution_statistic(
    values: pd.Series, real_values: pd.Series, mask: pd.Series | None = None
) -> WeightedStatistic:
    """Return the statistic that gives the distribution of `values` among the units in `mask`.

    Its first element is the share of missing values. The others are the shares of a category's levels, or a
    number's distribution function at the quantiles of `real_values`.
    """
    is_numeric = is_float_dtype(real_values)
    if is_numeric:
        cut_points = _compute_cut_points(real_values.dropna())
        codes = np.where(values.isna(), 0, 1 + np.searchsorted(cut_points, values))
        code_count = len(cut_points) + 2
    else:
        codes = values.cat.codes.to_numpy() + 1
        code_count = len(real_values.cat.categories) + 1
    indicator = np.ones(len(values)) if mask is None else mask.to_numpy(float)

    def compute_distribution(weights: Floats) -> Floats:
        totals = np.bincount(codes, weights * indicator, code_count)
        shares = safe_divide(totals, weights @ indicator, np.nan)
        return np.r_[shares[0], shares[1:].cumsum()] if is_numeric else shares

    return compute_distribution


def _compute_cut_points(values: pd.Series) -> Floats:
    """Return the distinct quantiles and the floats just below them, which isolate any point mass."""
    if values.empty:
        return np.empty(0)
    quantiles = np.unique(np.quantile(values, np.linspace(0, 1, QUANTILE_COUNT), method="lower"))
    return np.sort(np.r_[quantiles, np.nextafter(quantiles, -np.inf)])
