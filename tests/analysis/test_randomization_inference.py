"""The size and power of `randomization_test`, by simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Complete, Draws, GraphCluster, TwoStage
from tests.support.oracles import build_experiment, draw_grouped_experiment


def simulate_p_values(data, design, spillover, trial_count, rng):
    """Test outcomes with varying direct effects, and a skewed baseline that depends on degree and group."""
    network = data.network
    lottery = design.lottery(network)
    baseline = network.degree + rng.lognormal(size=len(network))
    baseline += rng.normal(size=network.group_count)[network.groups]
    direct_effects = rng.normal(2, 1, len(network))
    compute_treated_share = network.average_neighbours if network.adjacency.nnz else network.average_groups
    p_values = []
    for treatment in lottery.draw(trial_count, rng):
        outcome = baseline + direct_effects * treatment + spillover * compute_treated_share(treatment)
        trial = replace(data, treatment=treatment, outcome=outcome)
        p_values.append(ko.randomization_test(trial, design, reps=99, rng=rng).p_value)
    return np.array(p_values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "has_ties"),
    [
        (Bernoulli(0.4), True),
        (Complete(0.3, block="group"), True),
        (GraphCluster(0.5, size=3), True),
        (TwoStage([0.2, 0.6]), True),
        (TwoStage([0.2, 0.6]), False),
    ],
    ids=str,
)
def test_randomization_test_has_nominal_size_and_power(design, has_ties):
    rng = np.random.default_rng(1)
    if has_ties:
        data = draw_grouped_experiment(rng, 30, 10)
    else:
        data = ko.read_experiment(pd.DataFrame({"group": np.arange(300) // 10}))
    null_p_values = simulate_p_values(data, design, spillover=0, trial_count=200, rng=rng)
    alternative_p_values = simulate_p_values(data, design, spillover=8, trial_count=20, rng=rng)
    assert np.mean(null_p_values <= 0.1) < 0.15
    assert null_p_values.mean() == pytest.approx(0.5, abs=0.06)
    assert np.mean(alternative_p_values <= 0.1) > 0.7


def test_randomization_test_equal_statistics_count_as_extreme():
    """Only one unit's treatment varies, so each draw that treats it reproduces the observed statistic."""
    adjacency = np.zeros((6, 6))
    adjacency[[0, 2], [1, 3]] = 1
    is_eligible = np.arange(6) == 1
    data = build_experiment(adjacency, treatment=is_eligible, outcome=[9, 0, 1, 2, 0, 1], open=is_eligible)
    result = ko.randomization_test(data, Bernoulli(0.3, eligible="open"), rng=0)
    assert result.p_value == pytest.approx(0.3, abs=0.04)


def test_randomization_test_draws_design_raises(example_experiment):
    treatment = example_experiment.treatment
    with pytest.raises(ko.InputError, match="not given draws"):
        ko.randomization_test(example_experiment, Draws([treatment, treatment[::-1]] * 20))
