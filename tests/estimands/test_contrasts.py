"""Contrasts of own treatment under clustered and two-stage designs."""

from dataclasses import replace

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Draws, GraphCluster, TwoStage
from knockon.estimators import ESTIMATORS, Analysis, Batch
from knockon.estimators.variance.aronow_samii import build_aronow_samii_variance as build_aronow_samii
from tests.support.formula_experiments import (
    enumerate_two_stage_assignments,
    make_grouped_table,
    make_saturation_table,
    simulate_experiment,
)
from tests.support.oracles import compute_aronow_samii_variance, draw_grouped_experiment, estimate_rows

SATURATION_DESIGN = TwoStage(arm="saturation")


@pytest.fixture(scope="module")
def saturation_table():
    return make_saturation_table(np.random.default_rng(2))


@pytest.fixture(scope="module")
def saturation_experiment(saturation_table):
    return ko.read_experiment(saturation_table)


@pytest.fixture(scope="module")
def saturation_rows(saturation_experiment):
    return estimate_rows(saturation_experiment, SATURATION_DESIGN)


@pytest.fixture(scope="module")
def within_arm_differences(saturation_table):
    """The treated mean minus the untreated mean, indexed by the positive saturations."""
    means = saturation_table.query("saturation > 0").groupby(["saturation", "treatment"]).outcome.mean()
    return means.xs(True, level="treatment") - means.xs(False, level="treatment")


def test_average_direct_under_two_stages_averages_the_within_arm_differences(
    saturation_rows, within_arm_differences
):
    estimates = saturation_rows.xs("average-direct", level="contrast").estimate
    np.testing.assert_allclose(estimates, within_arm_differences.mean())


def test_on_treated_under_two_stages_weights_the_arms_by_saturation(
    saturation_experiment, within_arm_differences
):
    rows = estimate_rows(saturation_experiment, SATURATION_DESIGN, contrasts=["on-treated"])
    expected = np.average(within_arm_differences, weights=within_arm_differences.index)
    assert rows.estimate["hajek", "on-treated"] == pytest.approx(expected)


def test_regress_under_two_stages_averages_the_within_arm_differences(
    saturation_experiment, within_arm_differences
):
    rows = ko.regress(saturation_experiment, SATURATION_DESIGN).tidy()
    assert rows.estimate[0] == pytest.approx(within_arm_differences.mean())


def test_global_under_two_stages_is_extrapolated_from_the_saturations(saturation_rows):
    row = saturation_rows.loc["exposure-regression", "global"]
    assert row.conf_low < 2 < row.conf_high < row.conf_low + 1.5


@pytest.fixture(scope="module")
def enumerated_batch():
    """Every assignment of a two-stage design with an arm effect of 5, and the true direct effect."""
    network = make_grouped_table(4, 3).network
    lottery = TwoStage([1 / 3, 2 / 3]).lottery(network)
    measured = np.ones(12, dtype=bool)
    analysis = Analysis.from_options(
        network, lottery, measured, contrasts=["average-direct"], variance="aronow-samii"
    )
    treatment, cluster_arms = enumerate_two_stage_assignments(group_size=3)
    baseline, unit_effects = np.random.default_rng(3).normal(size=(2, 12))
    outcome = baseline + unit_effects * treatment + 5 * cluster_arms[:, lottery.clusters]
    return Batch(analysis, treatment, outcome, cluster_arms), unit_effects.mean()


def test_within_arm_contrast_is_unbiased_over_every_assignment(enumerated_batch):
    batch, true_effect = enumerated_batch
    (row,) = ESTIMATORS["horvitz-thompson"](batch)
    assert row.estimate.mean() == pytest.approx(true_effect)


def test_within_arm_contrast_has_the_textbook_variance(enumerated_batch):
    batch, _ = enumerated_batch
    (estimand,) = batch.analysis.estimands
    is_in_arm = batch.view(estimand).arms
    assignment_probabilities = np.full(len(batch), 1 / len(batch))
    terms = is_in_arm[:1] * batch.outcome[0] * estimand.weights * estimand.signs[:, None]
    expected = compute_aronow_samii_variance(
        is_in_arm, assignment_probabilities, is_in_arm[0], batch.outcome[0], estimand.signs
    )
    compute_variance = build_aronow_samii(batch.analysis, estimand, is_textbook=True)
    assert compute_variance(terms)[0] == pytest.approx(expected)


def test_average_direct_with_unobserved_arms_has_no_estimate():
    rng = np.random.default_rng(4)
    design = TwoStage([0.3, 0.6], inner=Bernoulli(0.5), shares=[0.5, 0.5])
    data = simulate_experiment(make_grouped_table(40, 10), design, lambda _: rng.normal(size=400), rng)
    rows = estimate_rows(data, design).xs("average-direct", level="contrast")
    assert rows.estimate.isna().all()
    assert rows.note.str.contains("Give `arm`").all()


@pytest.mark.parametrize("saturations", [(0.4, 0.6), (0.2, 0.8)])
def test_average_direct_under_two_stages_given_as_draws_has_no_estimate(saturations):
    rng = np.random.default_rng(13)
    data = make_grouped_table(40, 20)
    design = Draws(TwoStage(saturations, inner=Bernoulli(0.5)).lottery(data.network).draw(2000, rng))
    data = simulate_experiment(data, design, lambda _: rng.normal(size=800), rng)
    rows = ko.estimate(data, design).tidy()
    assert set(rows.contrast) == {"average-direct", "global"}
    notes = rows.query("contrast == 'average-direct'").note
    assert notes.str.contains("`design=TwoStage(...)`", regex=False).all()


@pytest.mark.parametrize("design_name", ["cluster", "graph-cluster", "draws", "inner clusters", "pure arms"])
def test_difference_between_clusters_is_named_cluster_total_and_not_direct(design_name):
    rng = np.random.default_rng(5)
    data = draw_grouped_experiment(rng, 40, 10, half=np.arange(400) // 5)
    design = {
        "cluster": Cluster(0.5),
        "graph-cluster": GraphCluster(0.5, size=5),
        "draws": Draws(Cluster(0.5).lottery(data.network).draw(2000, rng)),
        "inner clusters": TwoStage([0, 0.5], inner=Cluster(cluster="half")),
        "pure arms": TwoStage([0, 1]),
    }[design_name]
    units = data.units().merge(ko.assign(data, design, rng=rng).tidy(), on="unit")
    units["outcome"] = units.treatment + rng.normal(size=400)
    data = ko.read_experiment(units, data.edges())
    if isinstance(design, TwoStage):
        design = replace(design, arm="arm")

    rows = ko.estimate(data, design).tidy()
    direct_rows = rows[rows.contrast.str.match("average-direct|direct")]
    assert direct_rows.estimate.isna().all()
    assert direct_rows.note.str.contains("cluster-total").all()
    assert rows.query("contrast == 'cluster-total'").estimate.between(0.5, 1.5).all()
    assert ko.regress(data, design).tidy().model[0] == "cluster-total"


def test_clusters_with_one_eligible_unit_keep_the_direct_effect():
    rng = np.random.default_rng(6)
    design = Cluster(0.5, eligible="head")
    data = make_grouped_table(100, 3, head=np.arange(300) % 3 == 0)
    data = simulate_experiment(data, design, lambda treatment: treatment + rng.normal(size=300), rng)
    rows = estimate_rows(data, design).loc["hajek"]
    assert list(rows.index) == ["average-direct", "global"]
    assert rows.estimate.notna().all()
