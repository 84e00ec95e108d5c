"""Roll-out methods in simulation studies."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.cli import main
from knockon.simulation.rollout_trials import simulate_global_effect
from knockon.worlds import DYNAMIC_WORLDS, PopulationSpec
from tests.support.rollout_panels import DEFAULT_SCHEDULE


def test_true_effect_linear_dynamics_equals_geometric_series():
    rng = np.random.default_rng(0)
    network = ko.worlds.GeometricNetwork(30).draw(PopulationSpec(size=300), rng).network
    truth = simulate_global_effect(replace(DYNAMIC_WORLDS["season"], noise=2), DEFAULT_SCHEDULE, network, rng)
    np.testing.assert_allclose(truth, 10 * (1 - 0.8 ** np.arange(41)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["staggered --shares 0.2,0.5", "bernoulli", "switchback"])
def test_compare_command_user_network_runs_every_method(example_experiment, tmp_path, capsys, design):
    edges_path = tmp_path / "edges.csv"
    example_experiment.edges().to_csv(edges_path, index=False)
    command = f"compare --world linear --design {design} --periods 20 --reps 4 --seed 0 --json"
    assert main([*command.split(), "--edges", str(edges_path)]) == 0
    rows = pd.DataFrame(json.loads(capsys.readouterr().out)).set_index("estimator")
    assert list(rows.index) == list(ko.rollouts.METHODS)
    assert rows.rmse["auto"] < 0.3 * rows.truth["auto"]


@pytest.mark.slow
def test_compare_dynamics_on_twin_networks_has_small_error(twin):
    world = replace(DYNAMIC_WORLDS["linear"], network=twin)
    row = ko.compare(world, DEFAULT_SCHEDULE, estimators="fo-cmp", groups=20, reps=2, rng=0).tidy().iloc[0]
    assert row.rmse < 0.2 * row.truth
