"""The numerical solvers of the outcome model."""

import numpy as np
import pytest

from knockon.twins.encoding.marginal import Marginal
from knockon.twins.outcomes.calibration import match_moments
from knockon.twins.outcomes.noise import NoiseModel, SharedNoise
from tests.support.oracles import draw_grouped_experiment


def test_shared_noise_solve_inverts_covariance_of_sampled_noise():
    rng = np.random.default_rng(0)
    noise = NoiseModel(0.3, 0.4)
    network = draw_grouped_experiment(rng).network.subset(np.arange(1200) < 60)
    units = np.arange(0, 60, 2)
    covariance = np.cov([noise.sample(network, rng)[units] for _ in range(3000)], rowvar=False)
    precision = SharedNoise(network, units).solve(noise, np.eye(30))
    assert np.linalg.inv(precision) == pytest.approx(covariance, abs=0.09)


def test_match_moments_converges_from_scores_beyond_outcome_bounds():
    rng = np.random.default_rng(0)
    treatment = np.arange(400) % 2
    outcome = treatment + rng.normal(size=400)
    regressors = np.column_stack([np.ones(400), treatment])
    marginal = Marginal.fit(outcome)
    model_scores = rng.normal(size=(50, 400)) - 20 * treatment
    slopes = match_moments(marginal, model_scores, regressors, regressors, outcome)
    fitted = marginal.decode(model_scores + regressors @ slopes).mean(axis=0)
    assert regressors.T @ (fitted - outcome) / 400 == pytest.approx(0, abs=0.01)
