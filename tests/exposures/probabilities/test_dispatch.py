"""The choice between closed-form and Monte Carlo probabilities."""

import numpy as np
import pytest

from knockon.designs import Bernoulli, Complete
from knockon.exposures import build_exposure_distribution, make_mapping
from knockon.exposures.probabilities import blockwise
from knockon.exposures.probabilities.exact import ExactDistribution
from knockon.exposures.probabilities.monte_carlo import MonteCarloDistribution
from tests.support.exposure_checks import build_weighted_experiment


def test_build_exposure_distribution_with_fractional_weights_uses_monte_carlo():
    network = build_weighted_experiment().network
    lottery = Bernoulli(0.3).lottery(network)
    mapping = make_mapping("weight:0.8", network, lottery.eligible, ignore_own=True)
    distribution = build_exposure_distribution(mapping, lottery)
    assignments = lottery.draw(20_000, np.random.default_rng(1))
    expected = (assignments @ network.weights >= 0.8).mean(axis=0)
    assert isinstance(distribution, MonteCarloDistribution)
    np.testing.assert_allclose(distribution.probabilities[:, 1], expected, atol=0.03)


@pytest.mark.parametrize(
    ("limit_name", "exposure"),
    [("MAX_PROBABILITY_TABLE_SIZE", "any"), ("MAX_TRANSITION_COUNT", "share"), ("MAX_STATE_COUNT", "share")],
)
def test_build_exposure_distribution_above_limit_uses_monte_carlo(monkeypatch, limit_name, exposure):
    network = build_weighted_experiment().network
    lottery = Complete(0.3, block="male").lottery(network)
    mapping = make_mapping(exposure, network, lottery.eligible)
    exact = build_exposure_distribution(mapping, lottery)
    monkeypatch.setattr(blockwise, limit_name, 3)
    simulated = build_exposure_distribution(mapping, lottery)
    assert isinstance(exact, ExactDistribution)
    assert isinstance(simulated, MonteCarloDistribution)
    np.testing.assert_allclose(simulated.probabilities, exact.probabilities, atol=0.025)
