"""The true effects against which the estimators are measured."""

import numpy as np
import pytest
from hypothesis import given, settings

import knockon as ko
from knockon.designs import Bernoulli
from knockon.estimands import define_estimands
from knockon.worlds import Dilated, Population, PopulationSpec
from knockon.worlds.truth import compute_true_effects
from tests.support.oracles import (
    build_experiment,
    compute_default_exposures,
    draw_adjacency,
    enumerated_experiments,
)


@pytest.mark.slow
@settings(max_examples=20)
@given(enumerated_experiments())
def test_true_effects_equal_expected_outcomes_given_exposure(case):
    data, _, assignments, probabilities, edge_weights = case
    adjacency = edge_weights > 0

    def compute_outcomes(treatment):
        """Depend on the number of treated neighbours, which the binary exposure does not determine."""
        return data.outcome * (1 + 0.2 * treatment) + 0.3 * (treatment.astype(int) @ adjacency.T)

    is_measured = np.ones(len(adjacency), dtype=bool)
    estimands = define_estimands(data.network, case.lottery, is_measured, min_probability=0.05)
    truth = compute_true_effects(Population(data, compute_outcomes), estimands, np.random.default_rng(0))
    for estimand in estimands:
        if not len(estimand.units) or estimand.name == "global" or estimand.is_within_arm:
            continue
        exposures = (
            assignments if estimand.is_own_treatment else compute_default_exposures(adjacency, assignments)
        )
        weights = probabilities[:, None, None] * (exposures[:, None, estimand.units] == estimand.arms)
        outcomes = compute_outcomes(assignments)[:, None, estimand.units]
        arm_means = (weights * outcomes).sum(axis=0) / weights.sum(axis=0)
        assert truth[estimand.name] == pytest.approx(np.mean(arm_means[0] - arm_means[1]), abs=0.04)


@pytest.mark.parametrize("p", [0.001, 0.5, 0.999])
def test_true_effects_dilated_world_are_exact_for_rare_exposures(p):
    rng = np.random.default_rng(0)
    population = Dilated(build_experiment(draw_adjacency(200, 14, rng))).draw(PopulationSpec(), rng)
    network = population.network
    is_measured = np.ones(len(network), dtype=bool)
    estimands = define_estimands(network, Bernoulli(p).lottery(network), is_measured, min_probability=0)
    truth = compute_true_effects(population, estimands, rng)
    del truth["average-direct"]
    baseline = population.compute_outcomes(np.zeros(len(network), dtype=bool)).mean()
    expected = {"spillover": baseline / 4, "direct": baseline / 2, "both": baseline, "global": baseline}
    assert truth == pytest.approx(expected)


def test_true_effects_global_is_independent_of_design_unlike_spillover():
    def compute_truth(p):
        return ko.sample(Dilated(), Bernoulli(p), rng=0).tidy().set_index("contrast").truth

    low_share_truth = compute_truth(0.1)
    high_share_truth = compute_truth(0.6)
    assert low_share_truth["global"] == high_share_truth["global"]
    assert abs(low_share_truth["spillover"] - high_share_truth["spillover"]) > 0.01
