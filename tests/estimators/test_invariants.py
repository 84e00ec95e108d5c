"""Properties that every built-in estimator must have."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Complete
from knockon.estimators import ESTIMATORS, Batch
from tests.support.estimator_data import (
    NUMERIC_ROW_FIELDS,
    WEIGHTING_ESTIMATORS,
    build_analysis,
    get_dense_adjacency,
    stack_rows,
)
from tests.support.oracles import build_experiment, estimate_rows

NETWORK_ESTIMATORS = [*WEIGHTING_ESTIMATORS, "ols", "difference-in-means", "exposure-regression"]


def test_estimators_batch_matches_single_replications(network_experiment):
    analysis = build_analysis(network_experiment, Complete(block="block"), covariates=["age"])
    treatments = analysis.lottery.draw(3, np.random.default_rng(0))
    batch = Batch(analysis, treatments, network_experiment.outcome + treatments)
    for name in ESTIMATORS:
        batched = stack_rows(name, batch)
        singles = [stack_rows(name, single_batch) for single_batch in batch.split()]
        for field in NUMERIC_ROW_FIELDS:
            expected = np.hstack([single[field] for single in singles])
            np.testing.assert_allclose(batched[field], expected, rtol=1e-8)


def test_estimators_batch_matches_estimate_of_each_assignment(network_experiment):
    data = network_experiment
    design = Complete(block="block")
    analysis = build_analysis(data, design, covariates=data.covariates)
    treatments = analysis.lottery.draw(2, np.random.default_rng(0))
    batch = Batch(analysis, treatments, data.outcome + treatments)
    for index, treatment in enumerate(treatments):
        expected = estimate_rows(replace(data, treatment=treatment, outcome=data.outcome + treatment), design)
        for name in NETWORK_ESTIMATORS:
            actual = [(row.estimate[index], row.std_error[index]) for row in ESTIMATORS[name](batch)]
            np.testing.assert_allclose(
                actual, expected.loc[name, ["estimate", "std_error"]].dropna(), rtol=1e-8
            )


def test_estimate_relabelled_units_gives_same_rows(network_experiment):
    data = network_experiment
    new_ids = dict(zip(data.units().unit, np.random.default_rng(0).permutation(300), strict=True))
    units = data.units().assign(unit=lambda table: table.unit.map(new_ids))
    relabelled = ko.read_experiment(units, data.edges().map(new_ids.get), covariates=data.covariates)
    design = Complete(block="block")
    pd.testing.assert_frame_equal(estimate_rows(data, design), estimate_rows(relabelled, design))


def test_estimate_outcome_offset_moves_only_horvitz_thompson_interval(grouped_experiment):
    design = Complete(block="group")
    shifted = replace(grouped_experiment, outcome=grouped_experiment.outcome + 1e7)
    expected = estimate_rows(grouped_experiment, design).conf_low.drop("horvitz-thompson", level="estimator")
    actual = estimate_rows(shifted, design).conf_low.drop("horvitz-thompson", level="estimator")
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_estimate_missing_outcome_excludes_unit_but_keeps_its_ties(network_experiment):
    data = network_experiment
    is_missing = data.network.units.age.to_numpy() < 35
    actual = estimate_rows(replace(data, outcome=np.where(is_missing, np.nan, data.outcome)), Complete())
    expected = estimate_rows(data, Complete(), population="AGE >= 35")
    interval_columns = ["conf_low", "conf_high", "p_value"]
    other_columns = actual.columns.drop(["note", *interval_columns])
    is_unwidened = ~actual.note.str.contains("Lee's bounds")
    pd.testing.assert_frame_equal(actual[other_columns], expected[other_columns])
    pd.testing.assert_frame_equal(
        actual.loc[is_unwidened, interval_columns], expected.loc[is_unwidened, interval_columns]
    )
    without_units = estimate_rows(data.subset(~is_missing), Complete())
    assert not np.allclose(actual.estimate, without_units.estimate, equal_nan=True)


def test_estimate_min_probability_selects_units_by_design_alone(network_experiment):
    degree = get_dense_adjacency(network_experiment).sum(axis=1)
    unit_counts = estimate_rows(network_experiment, Bernoulli(0.3), min_probability=0.1).loc["hajek"].units
    assert unit_counts["spillover"] == np.sum((degree > 0) & (0.7 ** (degree + 1) >= 0.1))
    assert unit_counts["direct"] == np.sum(0.3 * 0.7**degree >= 0.1)
    assert unit_counts["global"] == len(degree)
    assert unit_counts["average-direct"] == len(degree)


def test_estimate_empty_exposure_gives_null_with_note():
    data = build_experiment(np.eye(8, k=1), treatment=[1, 0, 0, 1, 0, 0, 0, 0], outcome=np.arange(8) ** 2)
    result = ko.estimate(data, Complete(), estimators=["horvitz-thompson", "hajek", "ols"])
    assert result.tidy().query("contrast == 'both'").estimate.isna().tolist() == [True] * 3
    assert "both: 7 units; 0 exposed" in result.summary()


def test_estimate_without_ties_gives_neyman_estimate():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"treatment": np.arange(80) % 2, "outcome": rng.normal(size=80)})
    rows = estimate_rows(ko.read_experiment(table), Complete())
    arms = table.groupby("treatment").outcome
    neyman_error = np.sqrt(arms.var().sum() / 40)
    assert set(rows.index.get_level_values("contrast")) == {"average-direct"}
    np.testing.assert_allclose(rows.estimate, arms.mean()[1] - arms.mean()[0])
    assert rows.std_error["horvitz-thompson"].item() == pytest.approx(neyman_error, rel=0.02)


def test_estimate_constant_outcome_raises(network_experiment):
    with pytest.raises(ko.InputError, match="never varies"):
        ko.estimate(replace(network_experiment, outcome=np.full(300, 5.0)), Complete())
