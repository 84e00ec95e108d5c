"""The power and detectable effect of a plan, against closed forms and direct simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knockon as ko
from knockon.designs import Bernoulli
from knockon.worlds import Assumed, Dilated
from tests.support.oracles import draw_grouped_experiment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two_sample_plan():
    """A plan without ties, for an effect of 0.5 and an outcome SD of 2."""
    table = ko.read_experiment(pd.DataFrame({"group": np.arange(800) // 20}))
    options = {"estimators": ["difference-in-means"], "reps": 1500, "populations": 10, "rng": 0, "jobs": 1}
    return ko.plan(Assumed(table, direct=0.5, sd=2), "complete", p=0.5, groups=[20, 40, 80], **options)


def test_plan_without_ties_matches_two_sample_power_analysis(two_sample_plan):
    rows = two_sample_plan.tidy()
    std_error = 2 * np.sqrt(4 / rows.units)
    assert rows.rmse.to_numpy() == pytest.approx(std_error, rel=0.06)
    assert rows.power.to_numpy() == pytest.approx(stats.norm.cdf(0.5 / std_error - 1.96), abs=0.04)
    assert rows.detectable.to_numpy() == pytest.approx(2.8 * std_error, rel=0.06)
    assert rows.false_positives.to_numpy() == pytest.approx(0.05, abs=0.02)


def test_plan_recommends_smallest_size_with_target_power(two_sample_plan):
    rows = two_sample_plan.tidy()
    assert rows.units[rows.recommended].tolist() == [800]
    assert "complete with 50% treated and 800 units in 40 groups" in two_sample_plan.recommendation


def test_plan_cluster_design_rmse_matches_design_effect():
    world = Assumed(draw_grouped_experiment(np.random.default_rng(0)), direct=0.2, icc=0.2)
    rows = ko.plan(world, "cluster", p=0.5, groups=100, estimators=["hajek"], reps=400, rng=0).tidy()
    design_effect = 1 + (20 - 1) * 0.2
    assert rows.rmse.item() == pytest.approx(np.sqrt(4 / 2000 * design_effect), rel=0.12)


@pytest.mark.parametrize("factors", [(1, 1.02, 1.03, 1.05), (1, 0.9, 0.8, 0.7), (1, 1.5, 2, 3)])
def test_plan_detectable_effect_has_target_power_when_simulated(factors):
    world = Dilated(factors=factors)
    options = {"size": 400, "estimators": ["wls"], "exposure": "any", "reps": 600, "populations": 6}
    row = ko.plan(world, Bernoulli(0.3), power=0.7, rng=0, **options).tidy().iloc[0]
    scale = row.detectable / abs(row.truth)
    comparison = ko.compare(world, Bernoulli(0.3), effect_scale=scale, contrasts=["global"], rng=1, **options)
    assert comparison.tidy().power.item() == pytest.approx(0.7, abs=0.08)


@pytest.mark.parametrize("seed", range(2))
def test_plan_few_clusters_matches_power_of_t_test(seed):
    options = {"p": 0.5, "groups": 8, "size": 40, "estimators": ["horvitz-thompson", "ols"], "rng": seed}
    row = ko.plan(Assumed(direct=0.4), "cluster", exposure="any", **options).tidy().iloc[0]
    # The two estimators have the same RMSE, but the intervals of OLS are much narrower.
    assert row.estimator == "ols"
    df = 8 - 2
    noncentrality = 0.4 / np.sqrt(4 / 320)
    assert row.power == pytest.approx(stats.nct.sf(stats.t.ppf(0.975, df), df, noncentrality), abs=0.13)


def test_plan_rejections_due_to_bias_give_no_detectable_effect():
    options = {"p": 0.5, "groups": 16, "estimators": ["hajek"], "reps": 200, "populations": 4, "rng": 0}
    plan = ko.plan(Assumed(direct=0.2, spillover=-0.2), "bernoulli", **options)
    assert plan.tidy().detectable.isna().all()
    assert "roughly" not in plan.recommendation
