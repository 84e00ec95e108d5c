"""Solvers that do not converge become caveats of the fitted twin."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.diffusion.graph import guidance
from knockon.numerics import logistic
from knockon.twins.outcomes import arm_calibration, calibration, noise
from knockon.twins.outcomes import model as outcome_model
from tests.support.oracles import draw_grouped_experiment


@pytest.fixture(scope="module")
def confounded_experiment():
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=600)
    treatment = covariate + rng.normal(size=600) > 0
    outcome = covariate + 2 * treatment + rng.normal(size=600)
    table = pd.DataFrame({"x": covariate, "treatment": treatment, "outcome": outcome})
    return ko.read_experiment(table, covariates=["x"])


def test_fit_network_with_unconverged_solvers_saves_caveats(minimal_training, monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    treatment = rng.random(1200) < 0.5
    outcome = treatment + np.sin(np.arange(1200) // 20) + rng.normal(size=1200)
    monkeypatch.setattr(outcome_model, "REFIT_COUNT", 0)
    monkeypatch.setattr(calibration, "MAX_NEWTON_STEPS", 0)
    monkeypatch.setattr(noise, "MAX_ITERATIONS", 1)
    monkeypatch.setattr(guidance, "GRADIENT_TOLERANCE", 0)
    monkeypatch.setattr(noise.SharedNoise, "fit", lambda *_: noise.NoiseModel(0.2, 0.3))
    ko.fit(draw_grouped_experiment(rng, treatment=treatment, outcome=outcome), rng=0).save(tmp_path / "twin")
    summary = ko.sample(ko.load(tmp_path / "twin"), groups=2, rng=0).summary()
    for solver in ("Calibrating the effects", "Weighting by the shared noise", "Fitting the edge guidance"):
        assert f"{solver} did not converge" in summary


def test_fit_table_with_default_solvers_has_no_convergence_caveat(minimal_training, confounded_experiment):
    assert "converge" not in ko.fit(confounded_experiment, rng=0).summary()


def test_fit_table_with_unconverged_solvers_has_caveats(minimal_training, monkeypatch, confounded_experiment):
    monkeypatch.setattr(
        outcome_model.EffectCalibration, "fit", lambda *_: outcome_model.OutcomeCoefficients.build_zero()
    )
    monkeypatch.setattr(arm_calibration, "MAX_EVALUATIONS", 1)
    monkeypatch.setattr(logistic, "MAX_NEWTON_STEPS", 1)
    summary = ko.fit(confounded_experiment, rng=0).summary()
    for solver in ("Calibrating the arms", "Balancing the propensities"):
        assert f"{solver} did not converge" in summary
