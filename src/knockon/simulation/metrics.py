"""Performance measures of estimators, each with its Monte Carlo standard error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from knockon.estimators.base import CONFIDENCE_LEVEL
from knockon.numerics.arrays import Floats, Ints, safe_divide
from knockon.simulation.runs import MonteCarloEstimate, Runs


@dataclass(frozen=True, eq=False)
class EstimatorPerformance:
    """The performance of E estimators for one contrast in one scenario. Each measure has shape (E,).

    A replication fails if it lacks an estimate or an interval. The bias, SD and RMSE use every replication
    with an estimate. The mean standard error, coverage and power use those that did not fail.
    """

    runs: Runs

    @cached_property
    def bias(self) -> MonteCarloEstimate:
        return self.runs.compute_mean(self.runs.errors)

    @cached_property
    def standard_deviation(self) -> MonteCarloEstimate:
        deviations = self.runs.errors - self.bias.value[:, None]
        return _compute_square_root(self.runs.compute_mean(deviations**2))

    @cached_property
    def rmse(self) -> MonteCarloEstimate:
        return _compute_square_root(self.runs.compute_mean(self.runs.errors**2))

    @cached_property
    def mean_std_error(self) -> MonteCarloEstimate:
        return self.runs.compute_mean(self.runs.mask_incomplete(self.runs["std_error"]))

    @cached_property
    def coverage(self) -> MonteCarloEstimate:
        runs = self.runs
        is_covered = (runs["conf_low"] <= runs["truth"]) & (runs["truth"] <= runs["conf_high"])
        return runs.compute_mean(runs.mask_incomplete(is_covered))

    @cached_property
    def power(self) -> MonteCarloEstimate:
        """The rejection rate of the two-sided test of no effect."""
        return self.runs.compute_mean(self.runs.mask_incomplete(self.runs["p_value"] < 1 - CONFIDENCE_LEVEL))

    @cached_property
    def mean_interval_width(self) -> Floats:
        return self.runs.compute_mean(self.runs["conf_high"] - self.runs["conf_low"]).value

    @cached_property
    def success_count(self) -> Ints:
        """The number of replications that did not fail."""
        return self.runs.is_complete.sum(axis=1)

    @property
    def success_rate(self) -> Floats:
        return self.success_count / len(self.runs)

    @property
    def failure_rate(self) -> MonteCarloEstimate:
        return self.runs.compute_mean((~self.runs.is_complete).astype(float))

    def compare_squared_errors(self, rmse_ratio: float) -> MonteCarloEstimate:
        """Return MSE(b) - rmse_ratio^2 * MSE(a) at index [a, b], with its paired error, shape (E, E)."""
        squared_errors = self.runs.errors**2
        return self.runs.compute_mean(squared_errors[None] - rmse_ratio**2 * squared_errors[:, None])

    def tidy(self) -> pd.DataFrame:
        """Return one row per estimator. Each measure's Monte Carlo error is in `<measure>_se`."""
        measures = {
            "truth": self.runs.compute_mean(self.runs["truth"]),
            "bias": self.bias,
            "sd": self.standard_deviation,
            "rmse": self.rmse,
            "mean_std_error": self.mean_std_error,
            "coverage": self.coverage,
            "power": self.power,
        }
        columns: dict[str, Floats | Ints] = {}
        for name, measure in measures.items():
            columns[name] = measure.value
            columns[f"{name}_se"] = measure.std_error
        columns["failures"] = len(self.runs) - self.success_count
        columns["failures_se"] = self.failure_rate.std_error * len(self.runs)
        return pd.DataFrame({"estimator": self.runs.estimators, **columns, "reps": len(self.runs)})


def _compute_square_root(mean_square: MonteCarloEstimate) -> MonteCarloEstimate:
    """Return the square root, with its standard error by the delta method."""
    root = np.sqrt(mean_square.value)
    return MonteCarloEstimate(root, safe_divide(mean_square.std_error, 2 * root))
