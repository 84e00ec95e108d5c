"""The laptop lotteries of Beuermann et al. (2015) and the insurance villages of Cai et al. (2015)."""

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Complete
from tests.support.oracles import compute_scalar_measures


def read_directory(directory, **options):
    return ko.read_experiment(directory / "units.csv", directory / "edges.csv", **options)


def test_study_laptop_data_agrees_with_regression(data_directory):
    data = read_directory(data_directory / "peru_laptops", covariates=["age", "male"])
    assert (
        repr(data) == "5,129 units in 174 groups, 8,442 undirected ties; 735 treated; 3,073 with an outcome"
    )
    result = ko.study(data, Complete(block="group", eligible="eligible"), reps=1000, rng=0)

    estimates = result.estimates.tidy().set_index(["estimator", "contrast"]).loc["hajek"]
    rows = result.tidy().set_index(["estimator", "contrast"]).loc["horvitz-thompson"].drop("global")
    # A regression with class effects gives 13.8 minutes, with a clustered standard error of 5.6.
    assert estimates.estimate["average-direct"] == pytest.approx(13.8, abs=1)
    assert estimates.std_error["average-direct"] == pytest.approx(5.6, abs=1)
    assert (rows.bias.abs() < 3 * rows.bias_se).all()
    assert ((rows.truth - estimates.estimate) / estimates.std_error).abs().max() < 1
    assert result.fidelity.tidy().passed.mean() > 0.75


def test_fit_laptop_data_rejects_take_up_as_covariate(data_directory):
    with pytest.raises(ko.InputError, match="'received_laptop' looks caused"):
        ko.fit(read_directory(data_directory / "peru_laptops"))


def test_fit_observational_table_keeps_imbalanced_covariates(data_directory, minimal_training):
    twin = ko.fit(
        ko.read_experiment(data_directory / "splits/cps/train/units.csv", treatment="t", outcome="re78"),
        rng=0,
    )
    assert len(twin.schema.covariates) == 8


def test_fit_villages_succeeds_although_design_check_fails(data_directory, reduced_training):
    data = read_directory(data_directory / "splits/villages/test", covariates=["age", "male"])
    design = Complete(block="group")
    with pytest.raises(ko.DesignError, match="ties between a treated and an untreated unit"):
        ko.study(data, design)

    twin = ko.fit(data, rng=0)
    rows = (
        ko.compare(twin, design, reps=400, populations=4, rng=0)
        .tidy()
        .query("estimator == 'horvitz-thompson'")[:4]
    )
    assert (rows.bias.abs() < 3 * rows.bias_se).all()
    real = compute_scalar_measures(data, [])
    synthetic = compute_scalar_measures(ko.sample(twin, rng=0).experiment, [])
    for name in ("mean degree", "transitivity", "units within two ties", "mean outcome"):
        assert synthetic[name] == pytest.approx(real[name], rel=0.15)


def get_edge_set(edges):
    return set(map(tuple, edges[["source", "target"]].astype(str).to_numpy().tolist()))


def test_read_experiment_raw_laptop_files_match_tidy(data_directory):
    raw = data_directory / "peru_laptops/raw"
    data = ko.read_experiment(
        raw / "data_students.csv",
        raw / "edges_students.csv",
        join=raw / "listas_final.dta",
        join_on="codest",
        unit="student",
        group="classroom",
        treatment="won_lottery",
        outcome="computer_use",
        ties="out",
    )
    tidy = read_directory(data_directory / "peru_laptops", ties="out")
    tidy = tidy.subset(tidy.network.units.surveyed.to_numpy() == 1)
    assert get_edge_set(data.edges()) == get_edge_set(tidy.edges())
    np.testing.assert_array_equal(data.get_observations(), tidy.get_observations())
    assert data.network.units.received_laptop.equals(tidy.network.units.received_laptop)


def test_read_experiment_raw_insurance_files_match_tidy(data_directory):
    raw = data_directory / "cai_insurance/raw"
    data = ko.read_experiment(
        raw / "cai.main.tsv", raw / "cai.adjacency.RData", unit="id", outcome="takeup_survey", ties="out"
    )
    tidy = read_directory(data_directory / "cai_insurance", ties="out")
    assert get_edge_set(data.edges()) == get_edge_set(tidy.edges())
    np.testing.assert_array_equal(data.outcome, tidy.outcome)


def test_read_experiment_village_local_nominations_match_tidy(data_directory):
    directory = data_directory / "korea_family_planning"
    data = ko.read_experiment(
        directory / "nominations_wide.csv", nominations=["net*"], unit="id", group="village", ties="out"
    )
    edges = data.edges().map(lambda label: np.dot([*map(int, label.split("_"))], [1000, 1]))
    assert len(data.network) == 1047
    assert get_edge_set(edges) == get_edge_set(read_directory(directory, ties="out").edges())
