"""The design check under correct and misspecified designs."""

import numpy as np
import pytest

import knockon as ko
from knockon.analysis.design_check.check import check_design
from knockon.designs import Bernoulli, Complete
from tests.support.oracles import build_experiment, draw_adjacency


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit_count", "design"), [(15, Bernoulli(0.1)), (60, Complete(0.05)), (200, Complete(0.5))]
)
def test_check_design_with_correct_design_rarely_rejects(unit_count, design):
    rng = np.random.default_rng(1)
    adjacency = draw_adjacency(unit_count, 3, rng)
    network = build_experiment(adjacency, "undirected", group=np.arange(unit_count) % 5).network
    lottery = design.lottery(network)
    outcome = np.ones(unit_count)
    min_p_values = [
        check_design(ko.Experiment(network, treatment, outcome), design, lottery).tidy().p_value.min()
        for treatment in lottery.draw(150, rng)
    ]
    assert np.mean(np.less(min_p_values, 0.01)) < 0.1


@pytest.mark.parametrize("misspecification", ["share", "clusters", "degree"])
def test_estimate_with_misspecified_design_raises(misspecification):
    rng = np.random.default_rng(2)
    adjacency = draw_adjacency(600, 4, rng)
    group = np.arange(600) // 20
    treatment, design = {
        "share": (rng.random(600) < 0.3, Bernoulli(0.5)),
        "clusters": (group % 2, Complete()),
        "degree": (adjacency.sum(axis=1) + rng.normal(0, 3, 600) > 5, Complete()),
    }[misspecification]
    data = build_experiment(adjacency, group=group, treatment=treatment, outcome=rng.random(600))
    with pytest.raises(ko.DesignError, match="contradict the stated design"):
        ko.estimate(data, design)


def test_estimate_with_omitted_eligibility_column_names_it():
    rng = np.random.default_rng(0)
    entered = rng.random(400) < 0.5
    outcome = rng.random(400)
    treatment = entered & (rng.random(400) < 0.5)
    adjacency = draw_adjacency(400, 3, rng)
    data = build_experiment(
        adjacency, group=np.arange(400) // 20, treatment=treatment, outcome=outcome, entered=entered
    )
    with pytest.raises(ko.DesignError, match=r"eligible[ =']+entered"):
        ko.estimate(data, Complete(block="group"))


def test_estimate_with_constant_treatment_in_every_block_raises():
    rng = np.random.default_rng(0)
    group = np.arange(400) // 20
    data = build_experiment(
        draw_adjacency(400, 3, rng), group=group, treatment=group % 2, outcome=rng.random(400)
    )
    with pytest.raises(ko.DesignError, match="No block has both"):
        ko.estimate(data, Complete(block="group"))
