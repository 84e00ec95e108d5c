"""Differential attrition is reported, and extends the default intervals over Lee's bounds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Complete, Observational, TwoStage
from tests.support.estimator_data import compute_coverage, get_grouped_experiment
from tests.support.oracles import build_experiment, draw_adjacency, estimate_rows

NORMAL_QUANTILE = 1.96


def make_attrition_table(rng, attrition_arm=False, unit_count=600, background_rate=0.05):
    """Return units with no treatment effect. Half of the low outcomes in `attrition_arm` are missing."""
    treatment = rng.permutation(unit_count) < 0.3 * unit_count
    outcome = rng.normal(size=unit_count)
    is_missing = (treatment == attrition_arm) & (outcome < -0.3) & (rng.random(unit_count) < 0.5)
    is_missing |= rng.random(unit_count) < background_rate
    return pd.DataFrame({"treatment": treatment, "outcome": np.where(is_missing, np.nan, outcome)})


def compute_textbook_bounds(table):
    """Return Lee's bounds, by sorting the arm with the higher response rate and trimming either end."""
    response_rates = table.outcome.notna().groupby(table.treatment).mean()
    trimmed_arm = response_rates.idxmax()
    trimmed_outcomes = np.sort(table.outcome[table.treatment == trimmed_arm].dropna())
    other_mean = table.outcome[table.treatment != trimmed_arm].mean()
    retained_count = round(len(trimmed_outcomes) * response_rates.min() / response_rates.max())
    trimmed_means = [trimmed_outcomes[:retained_count].mean(), trimmed_outcomes[-retained_count:].mean()]
    differences = np.array(trimmed_means) - other_mean
    return np.sort(differences if trimmed_arm else -differences)


@pytest.mark.parametrize("analyse", [ko.estimate, ko.regress])
@pytest.mark.parametrize("attrition_arm", [False, True])
def test_interval_differential_attrition_covers_textbook_bounds(analyse, attrition_arm):
    table = make_attrition_table(np.random.default_rng(0), attrition_arm)
    low, high = compute_textbook_bounds(table)
    result = analyse(ko.read_experiment(table), Complete())
    rows = result.tidy()
    reported_bounds = rows.note.str.extract(r"Lee's bounds, (\S+) to (\S+)\.").astype(float)
    excludes_zero = (rows.conf_low > 0) | (rows.conf_high < 0)
    np.testing.assert_allclose(reported_bounds, np.tile([low, high], (len(rows), 1)), atol=0.015)
    assert (rows.conf_low < low - 0.1).all()
    assert (rows.conf_high > high + 0.1).all()
    assert ((rows.p_value < 0.05) == excludes_zero).all()
    assert "Lee's bounds" in result.summary()


@pytest.mark.slow
def test_lee_bounds_margins_match_bootstrap():
    rng = np.random.default_rng(1)
    table = make_attrition_table(rng, unit_count=3000)
    bootstrap_bounds = [
        compute_textbook_bounds(table.sample(frac=1, replace=True, random_state=rng)) for _ in range(300)
    ]
    low, high = compute_textbook_bounds(table)
    row = estimate_rows(ko.read_experiment(table), Bernoulli(0.3)).loc["hajek", "average-direct"]
    margins = [low - row.conf_low, row.conf_high - high]
    np.testing.assert_allclose(margins, NORMAL_QUANTILE * np.std(bootstrap_bounds, axis=0), rtol=0.15)


@pytest.mark.slow
def test_interval_truth_at_bound_has_nominal_coverage():
    rng = np.random.default_rng(2)
    results = []
    for _ in range(60):
        treatment = rng.permutation(400) < 200
        outcome = rng.normal(size=400)
        outcome[~treatment & (outcome < -1)] = np.nan
        data = ko.read_experiment(pd.DataFrame({"treatment": treatment, "outcome": outcome}))
        results.append(estimate_rows(data, Complete(), estimators=["wls"]))
    assert compute_coverage(pd.concat(results), 0) > 0.92


def test_interval_equal_attrition_is_not_widened():
    table = make_attrition_table(np.random.default_rng(3))
    is_missing = table.groupby("treatment").cumcount() % 5 == 0
    table["outcome"] = table.outcome.fillna(0).mask(is_missing)
    row = estimate_rows(ko.read_experiment(table), Complete()).loc["hajek", "average-direct"]
    assert row.conf_high - row.estimate == pytest.approx(NORMAL_QUANTILE * row.std_error, rel=0.03)


def test_interval_textbook_variance_is_not_widened():
    data = ko.read_experiment(make_attrition_table(np.random.default_rng(3)))
    row = estimate_rows(data, Complete(), variance="aronow-samii").loc["hajek", "average-direct"]
    assert row.conf_high - row.estimate == pytest.approx(NORMAL_QUANTILE * row.std_error, rel=0.03)
    assert "does not allow for Lee's bounds" in row.note


@pytest.fixture(scope="module")
def neighbour_attrition_experiment():
    """Treatment has no effect, but low outcomes are missing for units with no treated neighbour."""
    rng = np.random.default_rng(4)
    adjacency = draw_adjacency(2400, 3, rng)
    treatment = rng.random(2400) < 0.25
    outcome = rng.normal(size=2400)
    outcome[(adjacency @ treatment == 0) & (outcome < -0.5)] = np.nan
    return build_experiment(adjacency, treatment=treatment, outcome=outcome, male=np.arange(2400) % 2)


def assert_biased_rows_are_widened(rows):
    assert (rows.estimate < -2 * rows.std_error).any()
    assert (rows.conf_high > 0).all()
    assert rows.note.str.contains("Lee's bounds").all()


@pytest.mark.slow
def test_estimate_attrition_by_exposure_widens_spillovers_and_subgroups(neighbour_attrition_experiment):
    rows = ko.estimate(neighbour_attrition_experiment, Bernoulli(0.25), by="male").tidy()
    rows = rows.dropna(subset="estimate")
    assert_biased_rows_are_widened(rows[rows.contrast.str.match("spillover|both|global")])


def test_regress_attrition_by_exposure_widens_neighbour_terms(neighbour_attrition_experiment):
    rows = ko.regress(neighbour_attrition_experiment, Bernoulli(0.25)).tidy()
    assert_biased_rows_are_widened(rows.query("term != 'treatment'"))


def test_hudgens_halloran_attrition_by_arm_widens_interval():
    groups = np.arange(1200) // 20
    saturation = (groups % 2) / 2
    treatment = (saturation > 0) & (np.arange(1200) % 2 == 0)
    outcome = np.random.default_rng(5).normal(size=1200)
    outcome[(saturation == 0) & (outcome < -0.5)] = np.nan
    table = pd.DataFrame({"group": groups, "arm": saturation, "treatment": treatment, "outcome": outcome})
    rows = estimate_rows(ko.read_experiment(table), TwoStage(arm="arm")).loc["hudgens-halloran"]
    rows = rows.loc[["indirect", "overall"]]
    assert (rows.estimate < -3 * rows.std_error).all()
    assert (rows.conf_high > 0).all()


def test_estimate_observational_attrition_explained_by_covariates_has_no_bounds():
    rng = np.random.default_rng(6)
    covariate = rng.normal(size=3000)
    treatment = rng.random(3000) < 1 / (1 + np.exp(-covariate))
    is_missing = (rng.random(3000) < 0.4) & (covariate > 0)
    outcome = np.where(is_missing, np.nan, treatment + 2 * covariate + rng.normal(size=3000))
    table = pd.DataFrame({"x": covariate, "treatment": treatment, "outcome": outcome})
    assert (
        "Lee's bounds"
        not in ko.estimate(ko.read_experiment(table, covariates=["x"]), Observational()).summary()
    )


@pytest.mark.parametrize(
    ("unexposed_rate", "exposed_rate", "is_differential"), [(0.2, 0.2, False), (0.05, 0.55, True)]
)
def test_attrition_counts_by_exposure_and_flags_only_differences(
    unexposed_rate, exposed_rate, is_differential
):
    data = get_grouped_experiment()
    is_exposed = data.network.count_neighbours(data.treatment) > 0
    is_missing = np.random.default_rng(0).random(360) < np.where(is_exposed, exposed_rate, unexposed_rate)
    data = replace(data, outcome=np.where(is_missing, np.nan, data.outcome))
    result = ko.estimate(data, Complete(block="group"), min_probability=0)

    missing_counts = result.attrition.tidy().set_index(["contrast", "exposure"]).missing
    # The contrast excludes the few units that cannot have both of its exposures.
    excluded_count = np.sum(is_missing & ~data.treatment & is_exposed) - missing_counts["spillover", "d01"]
    assert 0 <= excluded_count <= 3
    assert missing_counts["average-direct", "treatment"] == np.sum(is_missing & data.treatment)
    spillover_notes = result.tidy().query("contrast == 'spillover'").note
    assert set(spillover_notes.str.contains("Attrition differs")) == {is_differential}
    assert "assuming that exposure did not change who has an outcome" in result.summary()
