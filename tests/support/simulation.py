"""Builders of simulated runs and small comparisons, for the tests of `simulation` and `studies`."""

from typing import NamedTuple

import numpy as np
from scipy import stats

import knockon as ko
from knockon.designs import Bernoulli, Complete
from knockon.estimators import Row
from knockon.simulation.metrics import EstimatorPerformance
from knockon.simulation.runs import ROW_FIELDS, Runs
from knockon.simulation.selection import evaluate_scenario
from knockon.worlds import Dilated

POPULATION_COUNT = 10
TRUE_EFFECT = 1.0


class NormalEstimator(NamedTuple):
    """An estimator with normal errors, which reports the constant `std_error`."""

    sd: float
    std_error: float
    bias: float = 0


def build_runs(estimates, std_errors, refit_changes=()):
    """Return the runs with these estimates, shape (R,), and constant standard errors, both by estimator."""
    values = []
    for name, estimate in estimates.items():
        row = Row.of("effect", estimate, np.full(len(estimate), std_errors[name] ** 2))
        values.append([*(getattr(row, field) for field in ROW_FIELDS), np.full(len(estimate), TRUE_EFFECT)])
    values = np.stack(values, axis=1)
    replication_count = values.shape[-1]
    population_indices = np.arange(replication_count) * POPULATION_COUNT // replication_count
    return Runs(list(estimates), values, population_indices, np.array(refit_changes))


def simulate_runs(rng, replication_count=2000, refit_changes=(), **estimators):
    """Draw independent estimates for each `NormalEstimator`."""
    estimates = {
        name: rng.normal(TRUE_EFFECT + estimator.bias, estimator.sd, replication_count)
        for name, estimator in estimators.items()
    }
    return build_runs(
        estimates, {name: estimator.std_error for name, estimator in estimators.items()}, refit_changes
    )


def evaluate_estimators(replication_count=2000, refit_changes=(), **estimators):
    """Evaluate the contrast "effect" on seeded runs of each `NormalEstimator`."""
    runs = simulate_runs(np.random.default_rng(0), replication_count, refit_changes, **estimators)
    return evaluate_scenario("effect", runs)


class ExactEstimator(NamedTuple):
    """An unbiased estimator whose measures have these values, up to rounding."""

    coverage: float
    rmse: float = 1
    failure_rate: float = 0


def build_exact_performance(replication_count=2000, **estimators):
    """Return the performance of `ExactEstimator`s, whose errors are proportional to each other.

    The errors are normal quantiles, spread evenly over the populations. The clustered Monte Carlo errors
    therefore equal those for independent replications.
    """
    quantiles = stats.norm.ppf((np.arange(replication_count) + 0.5) / replication_count)
    unit_errors = quantiles.reshape(-1, POPULATION_COUNT).T.ravel()
    estimates = {}
    std_errors = {}
    for name, estimator in estimators.items():
        estimates[name] = TRUE_EFFECT + estimator.rmse * unit_errors
        estimates[name][: round(estimator.failure_rate * replication_count)] = np.nan
        std_errors[name] = (
            estimator.rmse * stats.norm.ppf((1 + estimator.coverage) / 2) / stats.norm.ppf(0.975)
        )
    return EstimatorPerformance(build_runs(estimates, std_errors))


def compare_small_grid(estimator="hajek", **options):
    """Return the rows of a grid of 8 tasks, each of which calls `estimator` twice."""
    defaults = {"groups": [4, 6], "reps": 24, "populations": 4, "contrasts": ["both"], "rng": 0}
    designs = [Bernoulli(0.3), Complete(0.3)]
    return ko.compare(Dilated(), designs, estimators=[estimator], **defaults | options).tidy()
