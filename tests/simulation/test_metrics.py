import numpy as np
import pandas as pd
import pytest

from knockon.simulation.metrics import EstimatorPerformance
from tests.support.simulation import ExactEstimator, NormalEstimator, build_exact_performance, simulate_runs

THEORETICAL_MEASURES = {"bias": 0.3, "sd": 0.4, "rmse": 0.5, "coverage": 0.883, "power": 0.901}


@pytest.fixture(scope="module")
def repeated_measures():
    """The measures of one estimator in each of 200 independent simulations."""
    rng = np.random.default_rng(0)
    estimator = NormalEstimator(sd=0.4, std_error=0.4, bias=0.3)
    return pd.concat(
        EstimatorPerformance(simulate_runs(rng, 400, biased=estimator)).tidy() for _ in range(200)
    )


@pytest.mark.parametrize(("measure", "expected"), THEORETICAL_MEASURES.items())
def test_tidy_measure_matches_theory(repeated_measures, measure, expected):
    assert repeated_measures[measure].mean() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("measure", THEORETICAL_MEASURES)
def test_tidy_monte_carlo_error_matches_spread_over_simulations(repeated_measures, measure):
    assert 0.9 < repeated_measures[f"{measure}_se"].mean() / repeated_measures[measure].std() < 1.3


def test_tidy_counts_failures_and_excludes_them_from_coverage():
    rows = build_exact_performance(failing=ExactEstimator(coverage=0.9, failure_rate=0.2)).tidy()
    assert rows.failures.item() == 400
    assert rows.coverage.item() == pytest.approx(0.9)
