"""Which estimators and options `estimate` accepts, and the notes that it attaches to its rows."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.analysis.notes import DIAGNOSTIC_NOTES
from knockon.designs import Complete, Observational, TwoStage
from knockon.estimators import ESTIMATOR_SPECS, ESTIMATORS
from knockon.estimators.diagnostics import Diagnostic
from knockon.numerics import logistic
from tests.support.formula_experiments import simulate_experiment
from tests.support.oracles import build_experiment, draw_grouped_experiment, estimate_rows

DESIGN = TwoStage([0.2, 0.6])


@pytest.fixture(scope="module")
def two_stage_experiment():
    """It has a self-tie, which the reader notes, and a covariate that is missing for three units."""
    rng = np.random.default_rng(9)
    age = np.where(np.arange(200) < 3, np.nan, rng.normal(size=200))
    data = simulate_experiment(
        draw_grouped_experiment(rng, 20, 10, age=age), DESIGN, lambda _: rng.normal(size=200), rng
    )
    edges = pd.concat([data.edges(), pd.DataFrame({"source": ["1"], "target": ["1"]})])
    return ko.read_experiment(data.units(), edges, covariates=["age"])


@pytest.fixture(scope="module")
def all_estimates(two_stage_experiment):
    return ko.estimate(two_stage_experiment, DESIGN, estimators=list(ESTIMATOR_SPECS))


@pytest.mark.parametrize(
    ("options", "rejected_option"),
    [
        ({"estimators": ["hajek"], "interact": True}, "interact"),
        ({"estimators": ["difference-in-means"], "degree": False}, "degree"),
        ({"estimators": ["hudgens-halloran"], "variance": "hac"}, "variance"),
        ({"estimators": ["hudgens-halloran"], "contrasts": ["spillover"]}, "contrasts"),
        ({"estimators": ["hudgens-halloran"], "overlap": True}, "overlap"),
        ({"contrasts": ["global"], "overlap": True}, "overlap"),
        ({"contrasts": ["global"], "min_probability": 0.1}, "min_probability"),
        ({"overlap": True, "min_probability": 0.1}, "min_probability"),
        ({"exposure": "own", "ignore_own": True}, "ignore_own"),
    ],
)
def test_estimate_with_an_option_that_changes_nothing_raises(two_stage_experiment, options, rejected_option):
    with pytest.raises(ko.InputError, match=rejected_option):
        ko.estimate(two_stage_experiment, DESIGN, **options)


def test_estimate_does_not_apply_a_built_in_spec_to_a_function_of_the_same_name(two_stage_experiment):
    def hajek(batch):
        return ESTIMATORS["wls"](batch)

    rows = estimate_rows(
        two_stage_experiment, DESIGN, estimators=[hajek], contrasts=["spillover"], interact=True
    )
    assert np.isfinite(rows.estimate["hajek", "spillover"])
    assert "Not adjusted" not in rows.note["hajek", "spillover"]


def test_estimate_describes_every_contrast(all_estimates):
    assert set(all_estimates.meanings) == set(all_estimates.tidy().contrast)


def test_estimate_gives_a_reason_for_every_missing_estimate(all_estimates):
    rows = all_estimates.tidy()
    assert rows.note[rows.estimate.isna()].str.len().min() > 20


def test_notes_on_the_data_appear_in_every_row_and_format(two_stage_experiment, all_estimates):
    (self_tie_note,) = two_stage_experiment.notes
    estimated_rows = all_estimates.tidy().dropna(subset="estimate")
    regression_rows = ko.regress(two_stage_experiment, DESIGN).tidy()
    for note in (self_tie_note, "is missing for 3 units"):
        assert estimated_rows.note.str.contains(note, regex=False).all()
        assert regression_rows.note.str.contains(note, regex=False).all()
        assert note in all_estimates.summary()
        assert note in all_estimates.to_latex()


def test_estimate_notes_the_estimators_that_ignore_the_covariates(all_estimates):
    rows = all_estimates.tidy().dropna(subset="estimate")
    unadjusted_estimators = rows.estimator[rows.note.str.contains("Not adjusted")]
    assert set(unadjusted_estimators) == {"horvitz-thompson", "hajek", "difference-in-means"}


def test_every_diagnostic_has_a_note():
    assert set(DIAGNOSTIC_NOTES) == set(Diagnostic)


@pytest.mark.parametrize(("bandwidth", "is_negative"), [(1, True), (0, False)])
def test_estimate_notes_a_negative_hac_variance(bandwidth, is_negative):
    cycle_adjacency = np.roll(np.eye(40, dtype=bool), 1, axis=1)
    data = build_experiment(
        cycle_adjacency, "undirected", treatment=np.arange(40) < 20, outcome=np.arange(40) % 2
    )
    result = ko.estimate(
        data,
        Complete(),
        estimators=["hajek", "ols"],
        contrasts=["average-direct"],
        variance="hac",
        bandwidth=bandwidth,
        check=False,
    )
    assert set(result.tidy().note.str.contains("HAC variance was negative")) == {is_negative}
    assert ("HAC variance was negative" in result.summary()) == is_negative


def test_estimate_notes_a_propensity_model_that_does_not_converge(monkeypatch):
    rng = np.random.default_rng(10)
    covariate = rng.normal(size=200)
    treatment = covariate + rng.normal(size=200) > 0
    table = pd.DataFrame({"x": covariate, "treatment": treatment, "outcome": rng.normal(size=200)})
    data = ko.read_experiment(table, covariates=["x"])
    assert "did not converge" not in ko.estimate(data, Observational()).summary()
    monkeypatch.setattr(logistic, "MAX_NEWTON_STEPS", 2)
    assert estimate_rows(data, Observational()).note[["ipw", "aipw"]].str.contains("did not converge").all()
