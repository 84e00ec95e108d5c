from dataclasses import replace

import numpy as np
import pytest

import knockon as ko
from knockon.simulation.metrics import EstimatorPerformance
from knockon.simulation.runs import compute_clustered_mean


def replace_outcome_model(twin, **changes):
    return replace(twin, outcome_model=replace(twin.outcome_model, **changes))


def test_compute_clustered_mean_constant_within_populations_gives_error_of_their_means():
    population_means = np.random.default_rng(0).normal(size=10)
    mean = compute_clustered_mean(np.repeat(population_means, 50), np.repeat(range(10), 50))
    assert mean.std_error == pytest.approx(population_means.std(ddof=1) / np.sqrt(10))


def test_compute_clustered_mean_equal_population_means_gives_independent_error():
    values = np.tile([-1.0, 1.0], 50)
    mean = compute_clustered_mean(values, np.repeat(range(10), 10))
    assert mean.std_error == pytest.approx(values.std(ddof=1) / np.sqrt(100))


@pytest.mark.slow
def test_iter_refit_runs_matches_full_simulation_of_refit(twin, example_design):
    coefficients = twin.outcome_model.coefficients
    shifted = replace(coefficients, exposure_slopes=coefficients.exposure_slopes + 0.5 * np.eye(12)[1])
    options = {
        "groups": 30,
        "reps": 600,
        "populations": 2,
        "contrasts": ["global"],
        "exposure": "any",
        "rng": 0,
    }
    original = ko.compare(
        replace_outcome_model(twin, refit_coefficients=[shifted]), example_design, **options
    )
    expected = ko.compare(replace_outcome_model(twin, coefficients=shifted), example_design, **options).tidy()

    (refit_runs,) = original._runs[0]["global"].iter_refit_runs()
    approximation = EstimatorPerformance(refit_runs)
    assert (abs(expected.rmse / original.tidy().rmse - 1) > 0.2).any()
    assert approximation.rmse.value == pytest.approx(expected.rmse, rel=0.06)
    assert approximation.coverage.value == pytest.approx(expected.coverage, abs=0.06)


@pytest.mark.slow
def test_compute_refit_change_identical_refit_under_two_stage_design_is_neutral(twin):
    world = replace_outcome_model(twin, refit_coefficients=[twin.outcome_model.coefficients])
    design = ko.designs.TwoStage([0.2, 0.7])
    comparison = ko.compare(world, design, groups=10, reps=40, populations=1, contrasts=["global"], rng=0)
    ((bias_shift, std_error_ratio),) = comparison._runs[0]["global"].refit_changes
    assert bias_shift == pytest.approx(0, abs=1e-9)
    assert std_error_ratio == pytest.approx(1, abs=1e-9)
