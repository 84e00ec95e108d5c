"""Properties that all designs and lotteries have."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy import stats

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, Draws, GraphCluster, TwoStage
from knockon.designs.errors import ImpossibleAssignmentError
from tests.support.oracles import (
    build_experiment,
    draw_grouped_experiment,
    enumerated_experiments,
    estimate_rows,
)


@pytest.mark.slow
@given(enumerated_experiments())
def test_draw_frequencies_match_enumerated_probabilities(case):
    draw_count = 20_000
    unit_count = len(case.weights)
    powers_of_two = 2 ** np.arange(unit_count)
    assignment_codes = case.lottery.draw(draw_count, np.random.default_rng(0)) @ powers_of_two
    counts = np.bincount(assignment_codes, minlength=2**unit_count)[case.support @ powers_of_two]
    assert counts.sum() == draw_count
    assert stats.binom.sf(counts - 1, draw_count, case.probabilities).min() > 1e-8


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (Complete(0.25), "treats 2 of the 8 eligible units, but the data treat 4"),
        (Complete(0.5, block="half"), "in block '0', but the data treat 4"),
        (Complete(eligible="odd"), "'0', '2' are treated but not eligible"),
        (Bernoulli(0.5, eligible="odd"), "treated but not eligible"),
    ],
)
def test_estimate_with_impossible_assignment_raises(design, message):
    units = np.arange(8)
    data = build_experiment(
        np.eye(8, k=1), treatment=units < 4, outcome=units, half=units // 4, odd=units % 2
    )
    with pytest.raises(ko.DesignError, match=message):
        ko.estimate(data, design)


def test_impossible_assignment_error_after_pickling_keeps_message():
    error = pickle.loads(pickle.dumps(ImpossibleAssignmentError("the reason.", "The hint.")))
    assert str(error) == "The design could not produce this assignment: the reason. The hint."


@pytest.mark.parametrize(
    ("design_class", "p", "message"),
    [
        (Bernoulli, 0, "between 0 and 1, not 0"),
        (Complete, 1.5, "between 0 and 1, not 1.5"),
        (Bernoulli, {"a": 0.5}, "`block` is required"),
    ],
)
def test_design_with_invalid_p_raises(design_class, p, message):
    with pytest.raises(ko.InputError, match=message):
        design_class(p)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (Cluster(0.5), "must have one treatment"),
        (TwoStage([0, 0.9]), "could not produce"),
        (TwoStage(arm="unit_number"), "2 to 12 arms"),
        (Draws(np.zeros((5, 7))), "all 300 units"),
        (Draws(np.full((5, 300), 2)), "zeros and ones"),
        (Draws(lambda network, rng: np.arange(300) < 5), "could not produce"),
        (Bernoulli("unit_number"), "not a probability"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_estimate_with_design_incompatible_with_data_raises(design, message):
    rng = np.random.default_rng(0)
    data = draw_grouped_experiment(
        rng, 30, 10, treatment=np.arange(300) % 2, outcome=rng.normal(size=300), unit_number=range(300)
    )
    with pytest.raises(ko.InputError, match=message):
        ko.estimate(data, design)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "contrast"),
    [
        (Cluster(0.5), "cluster-total"),
        (GraphCluster(0.5, size=5), "cluster-total"),
        (TwoStage([0, 0.3, 0.6]), "average-direct"),
        (TwoStage([0.2, 0.7], inner=Bernoulli(0.5), arm="arm"), "average-direct"),
        (TwoStage([0, GraphCluster(0.5, size=4)], arm="arm"), "cluster-total"),
    ],
    ids=str,
)
def test_estimate_of_drawn_assignment_is_invariant_to_row_order(design, contrast):
    rng = np.random.default_rng(0)
    data = draw_grouped_experiment(rng, 30, 10)
    assignment = ko.assign(data, design, rng=rng).tidy()
    units = data.units().merge(assignment).assign(outcome=rng.normal(size=300))
    shuffled_units = units.sample(frac=1, random_state=0)
    rows = estimate_rows(ko.read_experiment(units, data.edges()), design)
    shuffled_rows = estimate_rows(ko.read_experiment(shuffled_units, data.edges()), design)
    assert rows.std_error["hajek", contrast] > 0
    pd.testing.assert_frame_equal(rows, shuffled_rows)
