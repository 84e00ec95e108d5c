import numpy as np
import pytest

import knockon as ko
from knockon.rollouts.auto.network_dynamics import fit_network_dynamics
from knockon.rollouts.diagnostics import NetworkFitFailure, NetworkSizeUnsupported
from knockon.worlds import DYNAMIC_WORLDS
from tests.support.rollout_panels import simulate_rollout


@pytest.fixture(scope="module")
def simulation():
    return simulate_rollout(DYNAMIC_WORLDS["sin"], unit_count=2000)


@pytest.fixture(scope="module")
def edges(simulation):
    """The network's edges, with the panel's zero-based unit ids."""
    return simulation.network.edges().astype(int) - 1


def test_rollout_true_network_gives_narrow_interval_around_truth(simulation, edges):
    row = ko.rollout(simulation.panel, edges=edges).tidy().iloc[-1]
    assert row.conf_low < 5 < row.conf_high < 6
    assert "The network was used" in row.note


@pytest.mark.parametrize(
    "corrupt_edges",
    [
        pytest.param(lambda edges: edges.sample(frac=0.6, random_state=0), id="incomplete"),
        pytest.param(lambda edges: edges.assign(target=edges.target.to_numpy()[::-1]), id="rewired"),
    ],
)
def test_rollout_wrong_network_is_not_used(simulation, edges, corrupt_edges):
    result = ko.rollout(simulation.panel, edges=corrupt_edges(edges))
    assert "The network was not used" in result.summary()
    np.testing.assert_array_equal(result.tidy().estimate, ko.rollout(simulation.panel).tidy().estimate)


def test_fit_network_dynamics_missing_outcome_returns_failure(simulation):
    outcomes = simulation.outcomes.copy()
    outcomes[0, 0] = np.nan
    series = ko.Panel.from_arrays(outcomes, simulation.treatment).outcomes[0]
    assert fit_network_dynamics(series, simulation.network) is NetworkFitFailure.MISSING_OUTCOMES


def test_fit_network_dynamics_nine_periods_returns_size_limits(simulation):
    series = ko.Panel.from_arrays(simulation.outcomes[:, :9], simulation.treatment[:, :9]).outcomes[0]
    assert fit_network_dynamics(series, simulation.network) == NetworkSizeUnsupported(10, 100, 10_000_000)
