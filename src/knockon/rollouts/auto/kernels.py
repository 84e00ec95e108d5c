"""Compiled passes over units' histories. Their results are additive over blocks of units.

The lags are divided into K windows, which widen with the lag. A unit's K *lag features* in a period are the
shares of each window in which it was treated. Arrays with K + 1 columns hold the lag features and then the
outcome. Consecutive units with the same treatments and missing periods share the work on their features.
"""

import operator
from typing import NamedTuple

import numba
import numpy as np

from knockon.numerics.arrays import Bools, Floats, Ints

WINDOW_COUNT = 8
OUTCOME_COLUMN = WINDOW_COUNT
COLUMN_COUNT = WINDOW_COUNT + 1


class HistorySums(NamedTuple):
    """Sums of the lag features and the outcome, over the unit-periods that have an outcome.

    Attributes:
        period_sums: By period, shape (T, K + 1).
        demeaned_period_sums: By period, after subtracting each unit's mean, shape (T, K + 1).
        treated_sums: Over the treated unit-periods, shape (K + 1,).
        unit_count: The number of units with any outcome.
        switching_unit_count: The number of units with an outcome in both arms.
        change_square_sums: Of the outcome's squared changes over one period and over two, shape (2,).
        change_counts: The number of those changes, shape (2,).
    """

    period_sums: Floats
    demeaned_period_sums: Floats
    treated_sums: Floats
    unit_count: int
    switching_unit_count: int
    change_square_sums: Floats
    change_counts: Floats

    def merge(self, other: HistorySums) -> HistorySums:
        """Return the sums over the units of both blocks."""
        return HistorySums._make(map(operator.add, self, other, strict=True))


def compute_window_bounds(period_count: int) -> Ints:
    """Return the lags at which the windows start and stop, shape (K + 1,)."""
    geometric_stops = np.geomspace(1, period_count, WINDOW_COUNT).round()
    stops = np.maximum(geometric_stops, np.arange(1, WINDOW_COUNT + 1))
    return np.r_[0, stops].astype(np.int64)


def compute_lag_features(shares: Floats) -> Floats:
    """Return the mean lag features, shape (K, T), under the treated `shares`, shape (T,)."""
    features = np.empty((len(shares), WINDOW_COUNT))
    _fill_lag_features(shares, compute_window_bounds(len(shares)), features)
    return features.T


def smooth_exponentially(values: Floats, decays: Floats) -> Floats:
    """Return exponential moving averages of `values`, shape (..., T), that start from zero.

    Returns:
        The averages for each of the A `decays`, shape (A, ..., T).
    """
    rows = np.ascontiguousarray(values, dtype=float).reshape(-1, values.shape[-1])
    return _smooth_rows(rows, decays).reshape(len(decays), *values.shape)


def sum_histories(outcomes: Floats, treatment: Bools, window_bounds: Ints) -> HistorySums:
    """Return the sums for one block of units, whose `outcomes`, shape (n, T), are centred in each period."""
    return HistorySums._make(_sum_histories(outcomes, treatment, window_bounds))


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _smooth_rows(rows: Floats, decays: Floats) -> Floats:
    averages = np.empty((len(decays), *rows.shape))
    for decay_index, row, t in np.ndindex(averages.shape):
        decay = decays[decay_index]
        previous = averages[decay_index, row, t - 1] if t else 0
        averages[decay_index, row, t] = (1 - decay) * rows[row, t] + decay * previous
    return averages


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _fill_lag_features(treatment: Bools, window_bounds: Ints, out: Floats) -> None:
    """Write the lag features of one history, shape (T,), to the first K columns of `out`."""
    for k in range(WINDOW_COUNT):
        start = window_bounds[k]
        stop = window_bounds[k + 1]
        window_sum = 0.0
        for t in range(len(treatment)):
            entering = treatment[t - start] if t >= start else 0.0
            leaving = treatment[t - stop] if t >= stop else 0.0
            window_sum += entering - leaving
            out[t, k] = window_sum / (stop - start)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _have_same_pattern(outcomes: Floats, treatment: Bools, i: int, j: int) -> bool:
    """Return whether units `i` and `j` have the same treatments and the same missing periods."""
    difference_count = 0
    for t in range(outcomes.shape[1]):
        differs_in_missingness = np.isnan(outcomes[i, t]) != np.isnan(outcomes[j, t])
        difference_count += (treatment[i, t] != treatment[j, t]) | differs_in_missingness
    return difference_count == 0


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _sum_histories(outcomes: Floats, treatment: Bools, window_bounds: Ints) -> tuple[Floats | int, ...]:
    """Return the fields of `HistorySums`. A *run* is a sequence of units with the same pattern."""
    period_count = outcomes.shape[1]
    period_sums = np.zeros((period_count, COLUMN_COUNT))
    demeaned_period_sums = np.zeros((period_count, COLUMN_COUNT))
    treated_sums = np.zeros(COLUMN_COUNT)
    unit_count = 0
    switching_unit_count = 0
    change_square_sums = np.zeros(2)
    change_counts = np.zeros(2)
    run_sums = np.zeros((period_count, COLUMN_COUNT))
    run_means = np.empty(COLUMN_COUNT)
    run_length = 0
    for i in range(len(outcomes)):
        if not run_length:
            run_sums[:, OUTCOME_COLUMN] = 0
        run_length += 1
        run_sums[:, OUTCOME_COLUMN] += outcomes[i]
        for lag in range(1, 3):
            square_sum = 0.0
            change_count = 0
            for t in range(lag, period_count):
                change = outcomes[i, t] - outcomes[i, t - lag]
                if not np.isnan(change):
                    square_sum += change**2
                    change_count += 1
            change_square_sums[lag - 1] += square_sum
            change_counts[lag - 1] += change_count
        if i + 1 < len(outcomes) and _have_same_pattern(outcomes, treatment, i, i + 1):
            continue

        # Unit i ends its run, so the run is added to the sums.
        _fill_lag_features(treatment[i], window_bounds, run_sums)
        run_means[:] = 0
        observed_count = 0
        treated_count = 0
        for t in range(period_count):
            if not np.isnan(outcomes[i, t]):
                observed_count += 1
                treated_count += treatment[i, t]
                for k in range(COLUMN_COUNT):
                    if k != OUTCOME_COLUMN:
                        run_sums[t, k] *= run_length
                    run_means[k] += run_sums[t, k]
                    treated_sums[k] += run_sums[t, k] * treatment[i, t]
        if observed_count:
            unit_count += run_length
            run_means /= observed_count
        if 0 < treated_count < observed_count:
            switching_unit_count += run_length
        for t in range(period_count):
            if not np.isnan(outcomes[i, t]):
                for k in range(COLUMN_COUNT):
                    period_sums[t, k] += run_sums[t, k]
                    demeaned_period_sums[t, k] += run_sums[t, k] - run_means[k]
        run_length = 0
    return (
        period_sums,
        demeaned_period_sums,
        treated_sums,
        unit_count,
        switching_unit_count,
        change_square_sums,
        change_counts,
    )


@numba.njit(cache=True, nogil=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def compute_unit_grams(
    outcomes: Floats,
    treatment: Bools,
    window_bounds: Ints,
    period_effects: Floats,
    autocorrelation: float,
    has_unit_effects: bool,
) -> Floats:
    """Return each unit's Gram matrix of lag features and outcome, after whitening for AR(1) errors.

    Args:
        outcomes: Shape (n, T), centred in each period, with NaN where a unit is absent.
        treatment: Shape (n, T).
        window_bounds: Shape (K + 1,).
        period_effects: Subtracted from the lag features and the outcome, shape (T, K + 1).
        autocorrelation: Of a unit's errors in consecutive periods.
        has_unit_effects: Whether to partial out an intercept for each unit.

    Returns:
        Shape (n, K + 1, K + 1).
    """
    period_count = outcomes.shape[1]
    grams = np.empty((len(outcomes), COLUMN_COUNT, COLUMN_COUNT))
    # Period t is whitened as (x[t] - lag_weights[t] * x[previous_periods[t]]) * scales[t].
    previous_periods = np.zeros(period_count, dtype=np.int64)
    lag_weights = np.zeros(period_count)
    scales = np.zeros(period_count)
    features = np.empty((period_count, WINDOW_COUNT))
    white_features = np.empty((period_count, WINDOW_COUNT))
    white_intercept = np.zeros(period_count)
    centred_outcomes = np.zeros(period_count)
    feature_gram = np.empty((WINDOW_COUNT, WINDOW_COUNT))
    feature_intercept_products = np.empty(WINDOW_COUNT)
    feature_outcome_products = np.empty(WINDOW_COUNT)
    intercept_inverse = 0.0
    for i in range(len(outcomes)):
        if not i or not _have_same_pattern(outcomes, treatment, i, i - 1):
            _fill_lag_features(treatment[i], window_bounds, features)
            feature_intercept_products[:] = 0
            feature_gram[:] = 0
            last_observed = -1
            intercept_square_sum = 0.0
            for t in range(period_count):
                previous_periods[t] = max(last_observed, 0)
                lag_weights[t] = 0 if last_observed < 0 else autocorrelation ** (t - last_observed)
                scales[t] = 0 if np.isnan(outcomes[i, t]) else 1 / np.sqrt(1 - lag_weights[t] ** 2)
                white_intercept[t] = (1 - lag_weights[t]) * scales[t]
                for k in range(WINDOW_COUNT):
                    features[t, k] -= period_effects[t, k]
                    innovation = features[t, k] - lag_weights[t] * features[previous_periods[t], k]
                    white_features[t, k] = innovation * scales[t]
                    feature_intercept_products[k] += white_intercept[t] * white_features[t, k]
                for k in range(WINDOW_COUNT):
                    for m in range(WINDOW_COUNT):
                        feature_gram[k, m] += white_features[t, k] * white_features[t, m]
                if scales[t]:
                    last_observed = t
                intercept_square_sum += white_intercept[t] ** 2
            intercept_inverse = 1 / intercept_square_sum if has_unit_effects and intercept_square_sum else 0.0

        feature_outcome_products[:] = 0
        outcome_intercept_product = 0.0
        outcome_square_sum = 0.0
        for t in range(period_count):
            centred_outcomes[t] = outcomes[i, t] - period_effects[t, OUTCOME_COLUMN] if scales[t] else 0
            innovation = centred_outcomes[t] - lag_weights[t] * centred_outcomes[previous_periods[t]]
            white_outcome = innovation * scales[t]
            outcome_intercept_product += white_intercept[t] * white_outcome
            outcome_square_sum += white_outcome**2
            for k in range(WINDOW_COUNT):
                feature_outcome_products[k] += white_features[t, k] * white_outcome

        # Partial out the unit's intercept: the Schur complement of its entry in the Gram matrix.
        for k in range(WINDOW_COUNT):
            intercept_product = feature_intercept_products[k]
            projection = intercept_product * outcome_intercept_product * intercept_inverse
            grams[i, k, OUTCOME_COLUMN] = grams[i, OUTCOME_COLUMN, k] = (
                feature_outcome_products[k] - projection
            )
            for m in range(WINDOW_COUNT):
                projection = intercept_product * feature_intercept_products[m] * intercept_inverse
                grams[i, k, m] = feature_gram[k, m] - projection
        projection = outcome_intercept_product**2 * intercept_inverse
        grams[i, OUTCOME_COLUMN, OUTCOME_COLUMN] = outcome_square_sum - projection
    return grams
