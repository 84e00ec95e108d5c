"""The propensity-score estimators `ipw` and `aipw`, and the observational design."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import knockon as ko
from knockon.designs import Bernoulli, Observational
from tests.support.observational_tables import draw_observational_table, estimate_adjusted


class NonlinearOutcomeWorld(ko.worlds.World):
    """The propensity is logistic in the covariate, but the outcome is not linear in it."""

    def describe(self):
        return "a table with a nonlinear outcome"

    def draw(self, scale, rng):
        x = rng.uniform(-1.5, 1.5, 1000)
        noise = rng.normal(size=1000)
        propensity = special.expit(x - 0.5)
        table = pd.DataFrame({"x": x, "treatment": rng.random(1000) < propensity})

        def compute_outcomes(treatment):
            return np.exp(x) + treatment * (2 + x) + noise

        experiment = ko.read_experiment(table, covariates=["x"])
        return ko.worlds.Population(experiment, compute_outcomes, propensity=propensity)


@pytest.fixture
def small_table():
    table, _ = draw_observational_table(np.random.default_rng(0), 100)
    return table


@pytest.fixture
def grouped_table():
    """Ten groups with different mean outcomes and no effect, and a treatment that is likelier in some."""
    rng = np.random.default_rng(0)
    group = np.arange(2000) // 200
    return pd.DataFrame(
        {
            "group": group,
            "x": rng.normal(size=2000),
            "flag": True,
            "outcome": group + rng.normal(size=2000),
            "treatment": rng.random(2000) < 0.1 + 0.08 * group,
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("contrast", ["average-direct", "on-treated"])
def test_ipw_and_aipw_match_reference_formulas(contrast):
    import statsmodels.api as sm

    table, _ = draw_observational_table(np.random.default_rng(0), 800)
    regressors = sm.add_constant(table[["x", "flag"]].astype(float))
    treatment = table.treatment
    outcome = table.outcome
    propensity = sm.Logit(treatment, regressors).fit(disp=0).predict()
    target_weights = propensity if contrast == "on-treated" else np.ones(len(table))
    weights = target_weights / np.where(treatment, propensity, 1 - propensity)

    def compute_arm_mean(mask):
        return np.average(outcome[mask], weights=weights[mask])

    def predict_arm_outcomes(mask):
        return sm.WLS(outcome[mask], regressors[mask], weights[mask]).fit().predict(regressors)

    treated_fit = predict_arm_outcomes(treatment)
    control_fit = predict_arm_outcomes(~treatment)
    signed_residuals = np.where(treatment, outcome - treated_fit, control_fit - outcome)
    augmented_effects = target_weights * (treated_fit - control_fit) + weights * signed_residuals
    expected_ipw = compute_arm_mean(treatment) - compute_arm_mean(~treatment)
    expected_aipw = augmented_effects.sum() / target_weights.sum()

    estimates = estimate_adjusted(table).estimate
    assert estimates["ipw", contrast] == pytest.approx(expected_ipw, abs=2e-3)
    assert estimates["aipw", contrast] == pytest.approx(expected_aipw, abs=2e-3)


@pytest.mark.slow
def test_ipw_and_aipw_under_selection_are_unbiased_with_nominal_coverage():
    rows = ko.compare(NonlinearOutcomeWorld(), reps=1000, rng=0).tidy().set_index(["estimator", "contrast"])
    weighted_rows = rows.loc[["ipw", "aipw"]]
    assert list(rows.loc["ipw"].truth) == pytest.approx([2, 2.4], abs=0.04)
    assert rows.bias["difference-in-means"].min() > 0.8
    assert (weighted_rows.bias.abs() < 0.015).all()
    assert weighted_rows.coverage.between(0.93, 0.985).all()
    assert (weighted_rows.mean_std_error / weighted_rows.sd).between(0.92, 1.25).all()


@pytest.mark.slow
def test_estimate_with_known_unequal_probabilities_recovers_both_effects():
    table, true_effects = draw_observational_table(np.random.default_rng(0), 20_000)
    table["p"] = special.expit(table.x + table.flag - 1)
    rows = estimate_adjusted(table, Bernoulli("p"), contrasts=list(true_effects), min_probability=0)
    for (_, contrast), row in rows.loc[["horvitz-thompson", "hajek", "wls", "ipw", "aipw"]].iterrows():
        assert row.estimate == pytest.approx(true_effects[contrast], abs=3 * row.std_error)


def test_estimate_observational_adjusts_for_groups(grouped_table):
    estimates = estimate_adjusted(grouped_table).estimate.sort_index()
    assert estimates.drop("difference-in-means").abs().max() < 0.15
    assert estimates["difference-in-means"].min() > 0.15


def test_estimate_observational_with_whole_groups_treated_raises(grouped_table):
    with pytest.raises(ko.InputError, match=r"design[ =][Cc]luster"):
        estimate_adjusted(grouped_table.assign(treatment=grouped_table.group % 2))


def test_estimate_observational_without_overlap_notes_extrapolation(grouped_table):
    experiment = ko.read_experiment(grouped_table.assign(treatment=grouped_table.x > 0), covariates=["x"])
    notes = ko.estimate(experiment, Observational()).notes
    assert sum("extrapolates" in note for note in notes) == 2


def test_estimate_observational_without_covariates_raises(small_table):
    with pytest.raises(ko.InputError, match=r"Name them with \W+covariates"):
        ko.estimate(ko.read_experiment(small_table), Observational())


@pytest.mark.parametrize(
    ("function_name", "options", "message"),
    [
        ("estimate", {"estimators": ["hajek"]}, "Unknown observational estimator"),
        ("estimate", {"contrasts": ["global"]}, "only effects"),
        ("regress", {}, "rests on randomization"),
        ("assign", {}, "cannot be drawn"),
    ],
)
def test_operation_that_needs_randomization_rejects_observational(
    small_table, function_name, options, message
):
    experiment = ko.read_experiment(small_table, covariates=["x"])
    with pytest.raises(ko.InputError, match=message):
        getattr(ko, function_name)(experiment, Observational(), **options)


def test_estimate_observational_with_ties_raises(example_experiment):
    experiment = ko.read_experiment(
        example_experiment.units(),
        example_experiment.edges(),
        treatment="won",
        outcome="minutes",
        covariates=["age"],
    )
    with pytest.raises(ko.InputError, match="is for tables"):
        ko.estimate(experiment, Observational())
