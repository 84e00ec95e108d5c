"""A staggered event study (Callaway and Sant'Anna 2021).

A cohort is the set of units first treated in one period. Its change since its last untreated period is
compared with that of the units not yet treated. Every estimate is a weighted sum of cohort-by-period means,
which gives standard errors clustered by unit.

With T periods and C cohorts there are K = 3T + 1 estimates: one for each period, one for each event time
(periods since treatment) from -T to T - 1, and the overall average.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from knockon.data.panel import Series
from knockon.errors import InputError
from knockon.estimators.base import Row
from knockon.numerics.arrays import Floats, Ints, safe_divide
from knockon.numerics.grouping import sum_rows_by_code
from knockon.rollouts.base import Effect, IdentificationError, get_numeric_columns
from knockon.rollouts.diagnostics import Caveat, Diagnostic, PreTrendTest

MAX_LEAD_COUNT = 6  # event times in the test of pre-trends
MAX_CELL_COUNT = 20_000_000  # cohorts x periods x periods
OVERALL_INDEX = -1


class _Cohorts(NamedTuple):
    """The cohorts of a panel.

    Attributes:
        start_periods: The first treated period, or T for the units that are never treated, shape (C,).
        counts: The number of observed outcomes in each period, shape (C, T).
        means: Their mean, less the mean of all units in that period, shape (C, T).
    """

    start_periods: Ints
    counts: Floats
    means: Floats


def estimate_event_study(series: Series) -> Effect:
    """Estimate the effect on the treated by period, by event time and overall, and test for pre-trends."""
    period_count = len(series)
    cohorts = _summarize_cohorts(series)
    weights, treated_counts = _compute_weights(cohorts)
    if not treated_counts[OVERALL_INDEX]:
        raise IdentificationError(
            "An event study needs units that start treatment while others are still untreated."
        )
    estimates = np.where(treated_counts > 0, np.einsum("kct,ct->k", weights, cohorts.means), np.nan)

    # Event time -1 is the reference period, so the leads start at -2.
    lead_times = -2 - np.arange(min(MAX_LEAD_COUNT, period_count - 2))
    lead_indices = 2 * period_count + lead_times
    lead_indices = lead_indices[treated_counts[lead_indices] > 0]
    variances, lead_covariance = _compute_clustered_variances(series, cohorts, weights, lead_indices)
    unit_count = float(cohorts.counts.max(axis=1).sum())
    df = max(unit_count - len(cohorts.start_periods), 1)
    columns = get_numeric_columns(Row.of("", estimates, variances, df))

    def select_columns(indices: slice) -> dict[str, Floats]:
        return {name: values[indices] for name, values in columns.items()}

    by_exposure = pd.DataFrame(select_columns(slice(period_count, OVERALL_INDEX)))
    by_exposure.insert(0, "since_treatment", np.arange(-period_count, period_count))
    diagnostics: list[Diagnostic] = [Caveat.IGNORES_SPILLOVERS, Caveat.EFFECT_ON_TREATED]
    if pre_trend_test := _test_pre_trends(estimates[lead_indices], lead_covariance, df):
        diagnostics.append(pre_trend_test)
    return Effect(
        Row("global", **select_columns(slice(period_count))),
        direct=Row("direct", **select_columns(slice(OVERALL_INDEX, None))),
        by_exposure=by_exposure.dropna(subset="estimate").reset_index(drop=True),
        diagnostics=tuple(diagnostics),
        null_estimate_reason=(
            "A period has no estimate unless it has untreated units, and treated ones that were "
            "observed before their treatment."
        ),
    )


def _iter_unit_blocks(series: Series) -> Iterator[tuple[Floats, Ints]]:
    """Yield outcomes less the period's mean, shape (n, T), and each unit's first treated period, or T."""
    for outcomes, treatment in series.iter_unit_blocks("An event study"):
        if (treatment[:, :-1] & ~treatment[:, 1:]).any():
            raise IdentificationError("An event study needs the treated to stay treated, and here some stop.")
        yield outcomes - series.mean, len(series) - treatment.sum(axis=1)


def _summarize_cohorts(series: Series) -> _Cohorts:
    period_count = len(series)
    counts = np.zeros((period_count + 1, period_count))
    sums = np.zeros_like(counts)
    for outcomes, unit_starts in _iter_unit_blocks(series):
        counts += sum_rows_by_code(unit_starts, ~np.isnan(outcomes), period_count + 1)
        sums += sum_rows_by_code(unit_starts, np.nan_to_num(outcomes), period_count + 1)
    start_periods = np.flatnonzero(counts.any(axis=1))
    cell_count = len(start_periods) * period_count**2
    if cell_count > MAX_CELL_COUNT:
        raise InputError(
            f"An event study's cohorts times its periods squared may be at most {MAX_CELL_COUNT:,}; "
            f"got {cell_count:,}."
        )
    return _Cohorts(start_periods, counts[start_periods], safe_divide(sums, counts)[start_periods])


def _compute_weights(cohorts: _Cohorts) -> tuple[Floats, Floats]:
    """Return each estimate's weights on the cohort means, shape (K, C, T), and its treated count, (K,)."""
    counts = cohorts.counts
    period_count = counts.shape[1]
    weights = np.zeros((3 * period_count + 1, *counts.shape))
    treated_counts = np.zeros(len(weights))
    for cohort, start_period in enumerate(cohorts.start_periods):
        if not 0 < start_period < period_count:
            continue
        reference_period = start_period - 1
        for period in range(period_count):
            compared_periods = [period, reference_period]
            compared_counts = counts[:, compared_periods]
            is_observed = compared_counts.all(axis=1)
            is_control = is_observed & (cohorts.start_periods > max(period, start_period))
            if period == reference_period or not is_observed[cohort] or not is_control.any():
                continue
            control_counts = compared_counts * is_control[:, None]
            cohort_weights = -control_counts / control_counts.sum(axis=0)
            cohort_weights[cohort] = 1
            estimate_indices = [2 * period_count + period - start_period]
            if period >= start_period:
                estimate_indices += [period, OVERALL_INDEX]
            for index in estimate_indices:
                weights[index][:, compared_periods] += counts[cohort, period] * cohort_weights * [1, -1]
                treated_counts[index] += counts[cohort, period]
    return weights / np.maximum(treated_counts, 1)[:, None, None], treated_counts


def _compute_clustered_variances(
    series: Series, cohorts: _Cohorts, weights: Floats, lead_indices: Ints
) -> tuple[Floats, Floats]:
    """Return the variances of all estimates, shape (K,), and the covariance matrix of the leads."""
    variances = np.zeros(len(weights))
    lead_covariance = np.zeros((len(lead_indices), len(lead_indices)))
    unit_weights = weights / np.sqrt(np.maximum(cohorts.counts * (cohorts.counts - 1), 1))
    for outcomes, unit_starts in _iter_unit_blocks(series):
        for cohort, start_period in enumerate(cohorts.start_periods):
            residuals = np.nan_to_num(outcomes[unit_starts == start_period] - cohorts.means[cohort])
            scores = residuals @ unit_weights[:, cohort].T
            variances += np.einsum("nk,nk->k", scores, scores)
            lead_covariance += scores[:, lead_indices].T @ scores[:, lead_indices]
    return variances, lead_covariance


def _test_pre_trends(lead_estimates: Floats, covariance: Floats, df: float) -> PreTrendTest | None:
    """Return the Wald F test that all leads are zero, or None if no lead has a positive variance."""
    if not covariance.any():
        return None
    rank = np.linalg.matrix_rank(covariance)
    wald_statistic = lead_estimates @ np.linalg.pinv(covariance) @ lead_estimates
    return PreTrendTest(len(lead_estimates), special.fdtrc(rank, df, wald_statistic / rank))
