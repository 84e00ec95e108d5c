"""A design's power and minimum detectable effect, from simulations at several scales of the effect."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from knockon.estimands.contrasts import GLOBAL
from knockon.numerics.arrays import Bools, Floats
from knockon.simulation.aggregation import ScenarioResult
from knockon.simulation.metrics import EstimatorPerformance
from knockon.simulation.policy import DEFAULT_POLICY, SelectionPolicy
from knockon.simulation.runs import Runs
from knockon.simulation.selection import ScenarioEvaluation, evaluate_scenario

# The scales that are simulated. Each replication's interval is interpolated linearly between them.
EFFECT_SCALES = (0, 1 / 3, 1, 3)
# The scales at which the interpolated power is evaluated. The middle one is 1.
SEARCH_SCALES = np.geomspace(1e-3, 1e3, 601)
LABEL_COLUMNS = ("design", "p", "groups", "size")
MEASURE_COLUMNS = ["truth", "bias", "rmse", "rmse_se", "coverage", "coverage_se", "failures", "reps"]

# The results of one design at one size, by effect scale.
type ResultsByScale = Mapping[float, ScenarioResult]


def compute_power_curve(
    results_by_size: Sequence[ResultsByScale], target_power: float, policy: SelectionPolicy = DEFAULT_POLICY
) -> Iterator[dict[str, Any]]:
    """Yield the rows of `Plan` for one design: one per size, for the best valid estimator at that size.

    Args:
        results_by_size: The results at each size. They include the effect scales 0 and 1. The column
            `detectable` is NaN unless they have all of `EFFECT_SCALES`.
        target_power: The power that defines the minimum detectable effect.
        policy: The rules that select the estimator.
    """
    evaluations = [evaluate_scenario(GLOBAL, results[1].runs[GLOBAL], policy) for results in results_by_size]
    performances = [evaluation.performance for evaluation in evaluations]
    has_valid_pooled_coverage = policy.has_valid_pooled_coverage(performances)
    for evaluation, results in zip(evaluations, results_by_size, strict=True):
        null_performance = EstimatorPerformance(results[0].runs[GLOBAL])
        is_valid = policy.is_valid_for_plan(
            evaluation.performance, null_performance, has_valid_pooled_coverage
        )
        index = select_plan_estimator(evaluation, is_valid, policy)
        row = evaluation.rows.iloc[index]

        intervals = {
            scale: _orient_intervals(result.runs[GLOBAL], index, is_negative=row.truth < 0)
            for scale, result in results.items()
        }
        lower_bounds, _, _ = intervals[1]
        power = evaluation.performance.runs.compute_mean((lower_bounds > 0).astype(float))
        detectable_scale = np.nan
        if tuple(intervals) == EFFECT_SCALES:
            detectable_scale = find_detectable_scale(np.array(list(intervals.values())), target_power, policy)
        yield {
            **{column: results[1].scenario.labels[column] for column in LABEL_COLUMNS},
            "units": round(results[1].mean_unit_count),
            "estimator": row.estimator if evaluation.selection.estimator else None,
            "contrast": GLOBAL,
            **row[MEASURE_COLUMNS],
            "power": float(power.value),
            "power_se": float(power.std_error),
            "false_positives": 1 - null_performance.coverage.value[index],
            "detectable": abs(row.truth) * detectable_scale,
            "valid": bool(is_valid[index]),
            "noisy": bool(row.noisy or power.std_error > policy.max_power_std_error),
        }


def select_plan_estimator(evaluation: ScenarioEvaluation, is_valid: Bools, policy: SelectionPolicy) -> int:
    """Return the index of the best estimator that is valid for the plan, or else the scenario's selection."""
    if is_valid.any():
        return policy.select_lowest_rmse(evaluation.performance, is_valid)
    return int(evaluation.rows.recommended.argmax())


def _orient_intervals(runs: Runs, estimator_index: int, is_negative: bool) -> Floats:
    """Return the lower bounds, upper bounds and truths, shape (3, R), reflected if the effect is negative."""
    lower_bounds = runs["conf_low"][estimator_index]
    upper_bounds = runs["conf_high"][estimator_index]
    truths = runs["truth"][estimator_index]
    if is_negative:
        return -np.array([upper_bounds, lower_bounds, truths])
    return np.array([lower_bounds, upper_bounds, truths])


def find_detectable_scale(
    intervals: Floats, target_power: float, policy: SelectionPolicy = DEFAULT_POLICY
) -> float:
    """Return the effect scale nearest to 1 at which the power rises to `target_power`.

    The replications have the same assignments and noise at every scale, so their bounds can be interpolated.

    Args:
        intervals: The lower bounds, upper bounds and truths of a positive effect at each of the S
            `EFFECT_SCALES`, shape (S, 3, R). A replication with a NaN counts as not rejecting.
        target_power: The share of lower bounds that must exceed zero.
        policy: Gives the coverage that is required at the returned scale.

    Returns:
        The scale, or NaN if the power is never reached or the coverage there is too low.
    """
    is_complete = np.isfinite(intervals).all(axis=(0, 1))
    if not is_complete.any():
        return np.nan
    interpolate_intervals = interpolate.make_interp_spline(EFFECT_SCALES, intervals[..., is_complete], k=1)

    def count_rejections(scale: float) -> int:
        lower_bounds, _, _ = interpolate_intervals(scale)
        return np.sum(lower_bounds > 0)

    rejection_counts = np.array([count_rejections(scale) for scale in SEARCH_SCALES])
    has_power = rejection_counts >= target_power * len(is_complete)
    # Power need not be monotonic, so the search starts above the last underpowered scale up to 1.
    unit_scale_index = len(SEARCH_SCALES) // 2
    start = np.flatnonzero(~has_power[: unit_scale_index + 1]).max(initial=-1) + 1
    if not has_power[start:].any():
        return np.nan
    scale = SEARCH_SCALES[start + has_power[start:].argmax()]
    lower_bounds, upper_bounds, truths = interpolate_intervals(scale)
    coverage = np.mean((lower_bounds <= truths) & (truths <= upper_bounds))
    return float(scale) if coverage >= policy.min_detectable_coverage else np.nan
