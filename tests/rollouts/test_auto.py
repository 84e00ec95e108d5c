"""The default method in worlds with a known effect, and on real panels."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Staggered, Switchback
from knockon.worlds import DYNAMIC_WORLDS, Independent
from tests.support.rollout_panels import DEFAULT_SCHEDULE, estimate_last_row, estimate_rows, simulate_rollout

GRADUAL_SCHEDULE = Staggered(np.linspace(0.05, 1, 20).tolist(), periods=20, baseline=5)


def estimate_trend_without_effect(trend, noise_sd, seed):
    """Analyse a gradual roll-out that has no effect. `trend` is a function of time from 0 to 1."""
    rng = np.random.default_rng(seed)
    treatment = GRADUAL_SCHEDULE.draw(300, rng)
    unit_count, period_count = treatment.shape
    unit_effects = rng.normal(size=(unit_count, 1))
    noise = noise_sd * rng.normal(size=treatment.shape)
    outcomes = trend(np.linspace(0, 1, period_count)) + unit_effects + noise
    return ko.rollout(ko.Panel.from_arrays(outcomes, treatment))


@pytest.mark.parametrize(("scale", "origin"), [(1e6, 0), (1e-6, 0), (-3, 1e5)])
@pytest.mark.slow
def test_auto_affine_outcome_transformation_scales_estimates(scale, origin):
    simulation = simulate_rollout(DYNAMIC_WORLDS["contagion"])
    expected = estimate_rows(simulation.outcomes, simulation.treatment)
    transformed = estimate_rows(origin + scale * simulation.outcomes, simulation.treatment)
    lower_limits = transformed.conf_low if scale > 0 else transformed.conf_high
    np.testing.assert_allclose(transformed.estimate / scale, expected.estimate, rtol=1e-5)
    np.testing.assert_allclose(lower_limits / scale, expected.conf_low, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("world_name", [name for name in DYNAMIC_WORLDS if name != "drift"])
def test_auto_world_with_effect_has_small_error_and_covers_truth(world_name):
    world = DYNAMIC_WORLDS[world_name]
    row = (
        ko.compare(world, DEFAULT_SCHEDULE, estimators=["auto"], reps=12, populations=3, rng=0).tidy().iloc[0]
    )
    assert row.rmse < 0.35 * row.truth
    assert row.coverage > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("schedule", [DEFAULT_SCHEDULE, GRADUAL_SCHEDULE], ids=["default", "gradual"])
def test_auto_drift_without_effect_has_few_false_positives(schedule):
    world = DYNAMIC_WORLDS["drift"]
    result = ko.compare(world, schedule, estimators=["auto"], size=500, reps=40, populations=2, rng=0)
    assert result.tidy().power[0] <= 0.1


@pytest.mark.parametrize(
    "trend", [np.square, np.exp, lambda time: np.sin(np.pi * time)], ids=["square", "exponential", "sine"]
)
@pytest.mark.slow
def test_auto_curved_trend_with_little_noise_is_not_significant(trend):
    for seed in range(3):
        assert estimate_trend_without_effect(trend, noise_sd=0.01, seed=seed).tidy().p_value.iloc[-1] > 0.05


def test_auto_noisy_trend_resembling_spillover_adds_warning():
    assert "could also be a trend" in estimate_trend_without_effect(np.square, noise_sd=0.4, seed=0).summary()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compute_effects", "trend_rise", "true_effect"),
    [
        pytest.param(lambda treatment: 0.5 * treatment, 1, 0.5, id="linear trend"),
        pytest.param(
            lambda treatment: 2 * treatment * np.exp(-treatment.cumsum(axis=1) / 3), 0, 0, id="novelty"
        ),
        pytest.param(lambda treatment: (treatment.cumsum(axis=1) > 3).astype(float), 0, 1, id="delay"),
        pytest.param(lambda treatment: treatment.mean(axis=0), 0, 1, id="spillover only"),
    ],
)
def test_auto_ambiguous_mean_path_covers_truth(compute_effects, trend_rise, true_effect):
    covered_count = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        treatment = Staggered([0.25, 0.5, 0.75, 1]).draw(2000, rng)
        trend = np.linspace(0, trend_rise, treatment.shape[1])
        row = estimate_last_row(
            compute_effects(treatment) + trend + rng.normal(size=treatment.shape), treatment
        )
        covered_count += row.conf_low <= true_effect <= row.conf_high
    assert covered_count >= 8


@pytest.mark.parametrize("seed", range(8))
def test_auto_noiseless_panel_recovers_effect(seed):
    rng = np.random.default_rng(seed)
    treatment = DEFAULT_SCHEDULE.draw(100, rng)
    outcomes = rng.normal(size=(100, 1)) + treatment
    assert estimate_last_row(outcomes, treatment).estimate == pytest.approx(1, abs=0.01)


def test_auto_late_entrants_with_higher_outcomes_do_not_bias_estimate():
    simulation = simulate_rollout(Independent(), unit_count=3000)
    is_late_entrant = np.arange(3000) % 2 == 1
    outcomes = simulation.outcomes.copy()
    outcomes[is_late_entrant] += 5
    outcomes[is_late_entrant, :21] = np.nan
    assert estimate_last_row(outcomes, simulation.treatment).estimate == pytest.approx(0.5 / 0.7, abs=0.15)


def test_auto_repeated_cross_sections_covers_direct_and_total_effect():
    rng = np.random.default_rng(0)
    periods = np.repeat(np.arange(8), 500)
    treatment = rng.random(len(periods)) < periods / 10
    outcomes = treatment + rng.normal(size=len(periods))
    table = pd.DataFrame(
        {"unit": range(len(periods)), "period": periods, "treatment": treatment, "outcome": outcomes}
    )
    row = ko.rollout(ko.read_panel(table)).tidy().iloc[-1]
    assert row.direct_low < 1 < row.direct_high
    assert row.conf_low < 1 < row.conf_high


def test_auto_switchback_recovers_total_effect():
    panel = simulate_rollout(DYNAMIC_WORLDS["linear"], Switchback()).panel
    assert ko.rollout(panel).tidy().estimate.iloc[-1] == pytest.approx(10, rel=0.05)


def test_auto_chicago_data_with_permuted_schedules_has_few_false_positives(data_directory):
    table = pd.read_csv(data_directory / "chicago_police_rollout/panel.csv.gz")
    wide_table = table.pivot(index="unit", columns="period")
    rng = np.random.default_rng(0)
    for outcome in ("complaints", "sustained", "force"):
        p_values = [
            estimate_last_row(wide_table[outcome], rng.permutation(wide_table.treatment)).p_value
            for _ in range(10)
        ]
        assert np.sum(np.less(p_values, 0.05)) <= 1


def test_auto_stepped_wedge_data_does_not_attribute_trend_to_treatment(data_directory):
    panel = ko.read_panel(data_directory / "contact_tracing_stepped_wedge/panel.csv", period="week")
    row = ko.rollout(panel).tidy().iloc[-1]
    published_estimate = -0.018  # weighted by cases
    mean_decline = -np.diff(panel.outcomes[0].mean).sum()
    assert row.period == "2022-01-31"
    assert row.direct_low < published_estimate < row.direct_high
    assert abs(row.estimate) < 0.1 < mean_decline
