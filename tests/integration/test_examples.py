"""The real experiments of docs/examples.md, against the figures published with their data."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

import knockon as ko
from knockon.designs import Bernoulli, Complete, TwoStage
from tests.support.oracles import estimate_rows

SECOND_ROUND = "second_round == 1 and info_none == 1"


@pytest.fixture(scope="module")
def villages(data_directory):
    directory = data_directory / "cai_insurance"
    return ko.read_experiment(
        directory / "units.csv", directory / "edges.csv", ties="out", covariates=["age", "male"]
    )


def regress_villages(villages, population):
    options = {"cluster": "natural_village", "adjust": "none", "population": population}
    rows = ko.regress(villages, Complete(block="group"), **options).tidy()
    return rows[rows.outcome == "outcome"].set_index(["model", "term"])


def test_regress_insurance_spillover_matches_published(villages):
    rows = regress_villages(villages, f"{SECOND_ROUND} and age > 0 and male >= 0")
    share = rows.loc["share", "treated share"]
    per_neighbour = rows.loc["count", "per treated neighbour"]
    assert share.units == 1271
    assert (share.estimate, share.std_error) == pytest.approx((0.222, 0.067), abs=5e-4)
    five_friends = (5 * per_neighbour.estimate, 5 * per_neighbour.std_error)
    assert five_friends == pytest.approx((0.294, 0.088), abs=1e-3)


def test_regress_insurance_direct_effect_matches_published(villages):
    own = regress_villages(villages, "second_round == 0 and age > 0 and male >= 0").loc["own", "treatment"]
    assert own.units == 1982
    assert (own.estimate, own.std_error) == pytest.approx((0.160, 0.028), abs=5e-4)


def test_estimate_insurance_requires_check_disabled(villages):
    options = {
        "population": SECOND_ROUND,
        "ignore_own": True,
        "contrasts": ["d1-d0"],
        "estimators": ["hajek"],
    }
    with pytest.raises(ko.DesignError):
        ko.estimate(villages, Complete(block="group"), **options)
    result = ko.estimate(villages, Complete(block="group"), check=False, **options)
    assert "contradict the stated design" in result.notes[0]
    assert result.tidy().estimate[0] > 0


def test_estimate_laptop_hajek_means_match_published(data_directory):
    """Estrada's analysis keeps self-nominations and takes every class to have four winners."""
    pupils = pd.read_csv(data_directory / "peru_laptops/raw/data_students.csv", index_col="student")
    nominations = pd.read_csv(data_directory / "peru_laptops/raw/edges_students.csv").melt("student").dropna()
    nominations = nominations[["student", "value"]].astype("int64").drop_duplicates()
    nominations = nominations[nominations.isin(pupils.index).all(axis=1)]
    friends = nominations.value.map(pupils.won_lottery).groupby(nominations.student).agg(["size", "max"])
    friends = friends.reindex(pupils.index, fill_value=0)
    probability = hypergeom.sf(0, pupils.groupby("classroom").classroom.transform("size"), 4, friends["size"])
    computer_use = pupils.computer_use.where((pupils.computer_use > 0) & (pupils.won_lottery == 1))
    table = pd.DataFrame(
        {"treatment": friends["max"], "probability": probability, "outcome": np.log(computer_use)}
    )
    row = estimate_rows(ko.read_experiment(table), Bernoulli("probability"), check=False).loc[
        "hajek", "average-direct"
    ]
    assert (row.control_mean, row.exposed_mean, row.estimate) == pytest.approx((4.71, 4.81, 0.10), abs=0.005)


def test_estimate_laptop_actual_design_gives_similar_means(data_directory):
    units = pd.read_csv(data_directory / "peru_laptops/units.csv")
    units["outcome"] = np.log(units.outcome.where(units.outcome > 0))
    data = ko.read_experiment(units, data_directory / "peru_laptops/edges.csv", ties="out")
    rows = estimate_rows(data, Complete(block="group", eligible="eligible"), contrasts=["d11-d10"])
    row = rows.loc["hajek", "d11-d10"]
    assert (row.control_mean, row.exposed_mean) == pytest.approx((4.71, 4.81), abs=0.04)
    assert row.std_error == pytest.approx(0.09, abs=0.01)


def test_regress_laptop_finds_direct_effect_and_no_spillover(data_directory):
    data = ko.read_experiment(
        data_directory / "peru_laptops/units.csv", data_directory / "peru_laptops/edges.csv", ties="out"
    )
    design = Complete(block="group", eligible="eligible")
    own = ko.regress(data, design).tidy().iloc[0]
    assert (own.estimate, own.std_error) == pytest.approx((13.8, 5.6), abs=0.05)
    assert ko.randomization_test(data, design, rng=0).p_value > 0.1


def test_estimate_karnataka_two_stage_effects_match_published_means(data_directory):
    data = ko.read_experiment(data_directory / "india_rsby/units.csv")
    rows = estimate_rows(data, TwoStage(arm="saturation")).loc["hudgens-halloran"]
    (low_control, low_treated) = (4762.5, 6428.7)
    (high_control, high_treated) = (4973.2, 4751.4)
    expected = {
        "direct[0.4]": low_treated - low_control,
        "direct[0.8]": high_treated - high_control,
        "indirect": high_control - low_control,
        "total": high_treated - low_control,
    }
    assert rows.estimate[list(expected)].to_dict() == pytest.approx(expected, abs=0.1)
    assert (rows.exposed["indirect"], rows.controls["indirect"]) == (207, 211)
