"""Twins of tables without ties."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import knockon as ko
from knockon.designs import Complete
from knockon.twins.outcomes.arm_calibration import Imbalance
from tests.support.observational_tables import draw_observational_table, estimate_adjusted
from tests.support.training import use_minimal_training

MAX_PAY = 40


def fit_minimal_twin(table, **options):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_minimal_training(monkeypatch)
        return ko.fit(ko.read_experiment(table, **options), rng=0)


def summarize_arms(table, columns):
    return table.groupby("treatment")[columns].agg(["mean", "std"])


class TestModerateSelection:
    table, true_effects = draw_observational_table(np.random.default_rng(0), 4000)

    @pytest.fixture(scope="class")
    @classmethod
    def table_twin(cls):
        return fit_minimal_twin(cls.table)

    @pytest.fixture(scope="class")
    @classmethod
    def sample(cls, table_twin):
        return ko.sample(table_twin, rows=30_000, rng=0)

    def test_sample_keeps_true_effects(self, sample):
        effects = sample.tidy().set_index("contrast").truth.to_dict()
        assert effects == pytest.approx(self.true_effects, abs=0.2)

    def test_sample_keeps_moments_of_each_arm(self, sample):
        expected = summarize_arms(self.table, ["x", "outcome"])
        np.testing.assert_allclose(summarize_arms(sample.units(), ["x", "outcome"]), expected, atol=0.15)

    def test_compare_without_design_shows_selection_bias(self, table_twin):
        rows = ko.compare(table_twin, size=1000, reps=100, populations=4, rng=0).tidy()
        bias = rows.set_index(["estimator", "contrast"]).bias
        assert bias["difference-in-means"].min() > 2
        assert bias["aipw"].abs().max() < 0.2

    def test_compare_with_design_runs_design_based_and_propensity_estimators(self, table_twin):
        rows = ko.compare(table_twin, Complete(0.5), size=200, reps=20, populations=1, rng=0).tidy()
        assert {"hajek", "ipw", "aipw"} < set(rows.estimator)


class TestStrongSelection:
    table, true_effects = draw_observational_table(np.random.default_rng(0), 2000, selection_strength=4)

    @pytest.fixture(scope="class")
    @classmethod
    def table_twin(cls):
        return fit_minimal_twin(cls.table, covariates=["x", "flag"])

    def test_sample_effect_on_treated_matches_aipw(self, table_twin):
        effects = ko.sample(table_twin, rows=10_000, rng=0).tidy().set_index("contrast").truth
        expected = estimate_adjusted(self.table).loc["aipw", "on-treated"]
        assert list(effects.index) == list(self.true_effects)
        assert effects["on-treated"] == pytest.approx(expected.estimate, abs=3 * expected.std_error)

    def test_sample_with_extreme_propensities_keeps_treated_share(self, table_twin):
        model = table_twin.assignment_model
        steep_model = replace(model, calibration_slopes=model.calibration_slopes + 100)
        units = ko.sample(replace(table_twin, assignment_model=steep_model), rng=0).units()
        assert units.treatment.mean() == pytest.approx(self.table.treatment.mean(), abs=0.002)


class TestDerivedColumns:
    """`dropout` is a function of `years`, and `idle` of `pay`, which has a point mass at each bound."""

    @pytest.fixture(scope="class")
    @classmethod
    def table(cls):
        rng = np.random.default_rng(0)
        years = rng.integers(6, 18, 1500)
        pay = np.clip(rng.normal(20, 15, 1500), 0, MAX_PAY).round(2)
        idle = np.where(pay == 0, "yes", "no")
        return pd.DataFrame({"years": years, "dropout": years < 12, "pay": pay, "idle": idle})

    @pytest.fixture(scope="class")
    @classmethod
    def table_twin(cls, table):
        return fit_minimal_twin(table)

    @pytest.fixture(scope="class")
    @classmethod
    def units(cls, table_twin):
        return ko.sample(table_twin, rows=20_000, rng=0).units()

    def test_sample_keeps_functional_dependencies(self, units):
        assert (units.dropout == (units.years < 12)).all()
        assert ((units.idle == "yes") == (units.pay == 0)).mean() > 0.999

    @pytest.mark.parametrize("bound", [0, MAX_PAY])
    def test_sample_keeps_point_mass(self, table, units, bound):
        assert (units.pay == bound).mean() == pytest.approx((table.pay == bound).mean(), abs=0.015)

    def test_fit_stores_no_real_value_as_threshold(self, table, table_twin):
        _, _, pay_column, idle_column = table_twin.unit_model.unit_codec.columns
        thresholds = pay_column.marginal.decode(idle_column.derivation_rule.thresholds)
        smallest_values = table.pay[table.pay.between(0, 1, inclusive="neither")]
        assert not np.isin(smallest_values, thresholds).any()


def test_fit_randomized_table_keeps_mean_and_sd_of_each_arm():
    rng = np.random.default_rng(1)
    treatment = rng.random(400) < 0.4
    earnings = np.maximum(rng.lognormal(1 + 0.3 * treatment, 0.7 + 0.2 * treatment) - 1.5, 0)
    table = pd.DataFrame({"x": rng.normal(size=400), "treatment": treatment, "outcome": earnings})
    twin = fit_minimal_twin(table)
    units = ko.sample(twin, rows=60_000, rng=0).units()
    assert twin.assignment_model.is_random
    np.testing.assert_allclose(summarize_arms(units, "outcome"), summarize_arms(table, "outcome"), rtol=0.05)


@pytest.mark.parametrize("treated_count", [1, 3, 12])
def test_fit_tiny_arm_keeps_difference_in_means(treated_count):
    rng = np.random.default_rng(treated_count)
    treatment = np.arange(300) < treated_count
    x = rng.normal(size=300)
    outcome = rng.normal(50, 10, 300)
    twin = fit_minimal_twin(pd.DataFrame({"x": x, "treatment": treatment, "outcome": outcome}))
    effects = ko.sample(twin, rows=5000, rng=0).tidy().set_index("contrast").truth
    expected = outcome[treatment].mean() - outcome[~treatment].mean()
    assert effects["on-treated"] == pytest.approx(expected, abs=3)


@pytest.mark.filterwarnings("error")
def test_fit_more_columns_than_rows_raises_no_warning():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(50, 110))).add_prefix("x").assign(outcome=rng.normal(size=50))
    units = ko.sample(fit_minimal_twin(table), rng=0).units()
    assert set(table.columns) <= set(units.columns)


def simulate_imbalances(selection_strength, replication_count):
    """Return how often the imbalance is significant, and how often it is large enough to matter."""
    rng = np.random.default_rng(0)
    imbalances = []
    for _ in range(replication_count):
        covariates = rng.normal(size=(400, 3))
        treatment = rng.random(400) < special.expit(selection_strength * covariates[:, 0])
        outcome = 2 * covariates[:, 0] + rng.normal(size=400)
        imbalances.append(Imbalance.from_experiment(covariates, np.zeros(400, dtype=int), treatment, outcome))
    return np.mean(imbalances, axis=0)


def test_imbalance_under_randomization_is_often_material_but_rarely_significant():
    significant_share, material_share = simulate_imbalances(selection_strength=0, replication_count=300)
    assert significant_share < 0.03
    assert material_share > 0.5


def test_imbalance_under_selection_is_significant():
    significant_share, _ = simulate_imbalances(selection_strength=0.5, replication_count=20)
    assert significant_share > 0.85


def test_compare_network_twin_without_design_raises(twin):
    with pytest.raises(ko.InputError, match="needs a randomized `design`"):
        ko.compare(twin, groups=2, reps=2)
