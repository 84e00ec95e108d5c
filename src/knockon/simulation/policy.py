"""The thresholds and rules by which an estimator is selected, for one scenario, a grid or a plan.

`benchmarks/selection_ablation.py` measures each rule by leaving it out.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.simulation.metrics import EstimatorPerformance


@dataclass(frozen=True)
class SelectionPolicy:
    """Select the estimator with the lowest RMSE among those whose 95% intervals are valid.

    Coverage is measured with Monte Carlo error, so there are three levels of validity: significantly
    valid, valid, and plausibly valid. Each implies the next. Masks have shape (E,), one entry per estimator.

    Attributes:
        min_coverage: The coverage that a valid estimator must reach.
        max_failure_rate: The share of replications in which a valid estimator may fail.
        coverage_z_score: The critical value of the one-sided tests of coverage against `min_coverage`.
        rmse_z_score: The critical value of the paired comparison of two estimators' squared errors.
        tied_rmse_ratio: Estimators whose RMSEs are within this ratio are tied.
        max_tied_width_ratio: A tied estimator is dropped if its mean interval width exceeds the narrowest
            one by more than this ratio.
        acceptable_rmse_ratio: The ratio to the best RMSE up to which a selection is acceptable.
        max_rmse_ratio: The largest increase in RMSE that is accepted in return for significant validity.
            Its square limits the increase in interval width.
        min_refit_share: The share of a twin's refits on which a stable estimator is acceptable.
        max_rmse_relative_error: The relative Monte Carlo error above which an RMSE is noisy.
        max_power_std_error: The Monte Carlo error above which a plan's power is noisy.
        min_detectable_coverage: The coverage that a plan requires at its minimum detectable effect. Below
            it, the rejections may be due to bias.
    """

    min_coverage: float = 0.93
    max_failure_rate: float = 0.05
    coverage_z_score: float = 1.645
    rmse_z_score: float = 2
    tied_rmse_ratio: float = 1.02
    max_tied_width_ratio: float = 1.1
    acceptable_rmse_ratio: float = 1.1
    max_rmse_ratio: float = 1.2
    min_refit_share: float = 0.5
    max_rmse_relative_error: float = 0.1
    max_power_std_error: float = 0.05
    min_detectable_coverage: float = 0.9

    # Classifying the estimators in one scenario.

    def compute_coverage_error(self, performance: EstimatorPerformance) -> Floats:
        """Return the Monte Carlo error of the coverage, but at least its binomial value at `min_coverage`.

        Without the lower bound, a few replications that all cover would have an error of zero.
        """
        variance = self.min_coverage * (1 - self.min_coverage)
        binomial_error = np.sqrt(safe_divide(variance, performance.success_count, 1))
        return np.fmax(performance.coverage.std_error, binomial_error)

    def has_few_failures(self, performance: EstimatorPerformance) -> Bools:
        """Return whether the failure rate is at most `max_failure_rate`."""
        return performance.success_rate >= 1 - self.max_failure_rate

    def is_valid(self, performance: EstimatorPerformance) -> Bools:
        """Return whether failures are few and the observed coverage reaches `min_coverage`."""
        return self._is_valid_with_margin(performance, 0)

    def is_significantly_valid(self, performance: EstimatorPerformance) -> Bools:
        """Return whether failures are few and the coverage is significantly above `min_coverage`."""
        return self._is_valid_with_margin(performance, self.coverage_z_score)

    def is_plausibly_valid(self, performance: EstimatorPerformance) -> Bools:
        """Return whether failures are few and the coverage is not significantly below `min_coverage`."""
        return self._is_valid_with_margin(performance, -self.coverage_z_score)

    def _is_valid_with_margin(self, performance: EstimatorPerformance, z_score: float) -> Bools:
        coverage_bound = performance.coverage.value - z_score * self.compute_coverage_error(performance)
        return (coverage_bound >= self.min_coverage) & self.has_few_failures(performance)

    def is_noisy(self, performance: EstimatorPerformance) -> Bools:
        """Return whether more replications could change the validity, or change the RMSE substantially."""
        rmse = performance.rmse
        has_noisy_rmse = rmse.std_error > self.max_rmse_relative_error * rmse.value
        is_inconclusive = self.is_plausibly_valid(performance) & ~self.is_significantly_valid(performance)
        return has_noisy_rmse | is_inconclusive

    def find_rmse_wins(self, performance: EstimatorPerformance, rmse_ratio: float | None = None) -> Bools:
        """Return at index [a, b] whether b's RMSE is significantly above `rmse_ratio` times a's.

        The result has shape (E, E). `rmse_ratio` defaults to `tied_rmse_ratio`.
        """
        difference = performance.compare_squared_errors(rmse_ratio or self.tied_rmse_ratio)
        return difference.value > self.rmse_z_score * difference.std_error

    def is_acceptable(self, performance: EstimatorPerformance) -> Bools:
        """Return whether an estimator is plausibly valid, and no significantly valid one is much better.

        The stability of a selection is the share of refits or scenarios in which it is acceptable.
        """
        wins = self.find_rmse_wins(performance, self.acceptable_rmse_ratio)
        is_dominated = wins[self.is_significantly_valid(performance)].any(axis=0)
        return self.is_plausibly_valid(performance) & ~is_dominated

    # Selecting among the valid estimators of one scenario.

    def is_stable_on_refits(self, acceptable_counts: Ints, refit_count: int) -> Bools:
        """Return whether an estimator is acceptable on at least `min_refit_share` of a twin's refits.

        A biased estimator can appear valid because of the sampling error in the twin's training data.
        """
        return acceptable_counts >= self.min_refit_share * refit_count

    def prefer_narrow_intervals(self, performance: EstimatorPerformance, is_candidate: Bools) -> Bools:
        """Return the candidates whose intervals are not much wider than the narrowest candidate's."""
        width = performance.mean_interval_width
        return is_candidate & (width <= self.max_tied_width_ratio * width[is_candidate].min())

    def select_lowest_rmse(self, performance: EstimatorPerformance, is_candidate: Bools) -> int:
        """Return the index of the candidate with the lowest RMSE, preferring narrow intervals in a tie."""
        rmse = performance.rmse.value
        is_tied = is_candidate & (rmse <= self.tied_rmse_ratio * rmse[is_candidate].min())
        is_preferred = self.prefer_narrow_intervals(performance, is_tied)
        return int(np.where(is_preferred, rmse, np.inf).argmin())

    def prefer_significant_validity(
        self, performance: EstimatorPerformance, is_candidate: Bools, selected_index: int
    ) -> int:
        """Return the index of a significantly valid candidate that is almost as precise as the selected one.

        If there is none, return `selected_index`. A biased estimator can appear valid by chance, because of
        the populations that were drawn.
        """
        rmse = performance.rmse.value
        width = performance.mean_interval_width
        is_alternative = (
            is_candidate
            & self.is_significantly_valid(performance)
            & (rmse <= self.max_rmse_ratio * rmse[selected_index])
            & (width <= self.max_rmse_ratio**2 * width[selected_index])
        )
        if not is_alternative.any():
            return selected_index
        return self.select_lowest_rmse(performance, is_alternative)

    # Selecting one estimator for all scenarios of a grid.

    def count_valid_scenarios(self, rows: pd.DataFrame) -> pd.Series:
        """Count the scenarios in which each estimator is plausibly valid.

        Strict validity would penalize an estimator near `min_coverage` for falling below it by chance.

        Args:
            rows: One row per scenario and estimator, with the columns `estimator` and `is_plausibly_valid`.
        """
        return rows.groupby("estimator", sort=False).is_plausibly_valid.sum()

    def has_valid_mean_coverage(self, rows: pd.DataFrame) -> pd.Series:
        """Return whether each estimator reaches `min_coverage` on average where it is plausibly valid.

        This excludes an estimator that undercovers slightly in every scenario.

        Args:
            rows: As for `count_valid_scenarios`, with the column `coverage` too.
        """
        plausible_coverage = rows.coverage.where(rows.is_plausibly_valid)
        return plausible_coverage.groupby(rows.estimator, sort=False).mean() >= self.min_coverage

    # Validity in a plan, where one design is simulated at several sizes and with no effect.

    def has_valid_pooled_coverage(self, performances: Sequence[EstimatorPerformance]) -> Bools:
        """Return whether each estimator reaches `min_coverage` on average over the sizes of one design."""
        coverages = [performance.coverage.value for performance in performances]
        return np.mean(coverages, axis=0) >= self.min_coverage

    def controls_false_positives(self, null_performance: EstimatorPerformance) -> Bools:
        """Return whether each estimator is plausibly valid when every effect is zero."""
        return self.is_plausibly_valid(null_performance)

    def is_valid_for_plan(
        self,
        performance: EstimatorPerformance,
        null_performance: EstimatorPerformance,
        has_valid_pooled_coverage: Bools,
    ) -> Bools:
        """Return whether each estimator is valid for one design at one size.

        Plausible validity is enough if the pooled coverage is valid. Otherwise a chance shortfall at one
        size would change the estimator and distort the power curve.
        """
        is_valid_when_pooled = has_valid_pooled_coverage & self.is_plausibly_valid(performance)
        is_valid = self.is_valid(performance) | is_valid_when_pooled
        return is_valid & self.controls_false_positives(null_performance)


DEFAULT_POLICY = SelectionPolicy()
