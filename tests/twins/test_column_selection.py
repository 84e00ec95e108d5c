"""Which columns a twin learns, and in what role: `select_columns`, directly and through `fit`."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Complete
from knockon.twins.columns.diagnostics import AssociatedColumns, InferredArms
from knockon.twins.columns.selection import select_columns
from knockon.twins.outcomes import model as outcome_model
from tests.support.agreement_tables import (
    compute_global_effect,
    draw_cluster_table,
    draw_mediated_table,
    draw_two_stage_table,
)
from tests.support.oracles import draw_grouped_experiment


@pytest.fixture(autouse=True)
def minimal_training_without_refits(minimal_training, monkeypatch):
    monkeypatch.setattr(outcome_model, "REFIT_COUNT", 0)


@pytest.fixture
def cluster_table():
    """Twenty clusters of 30 units, half of them treated, with an effect of 1."""
    cluster = np.arange(600) // 30
    treatment = cluster >= 10
    outcome = treatment + np.random.default_rng(0).normal(0, 0.5, 600)
    return pd.DataFrame({"cluster": cluster, "treatment": treatment, "outcome": outcome})


@pytest.fixture(params=[[0.25, 0.75], [0, 0.5]], ids=["no pure control", "pure control"])
def ambiguous_arm_experiment(request):
    """A two-stage experiment whose binary column `programme` could be the arm or a block."""
    table = draw_two_stage_table(request.param)
    return ko.read_experiment(table.assign(programme=table.saturation > 0.3).drop(columns="saturation"))


@pytest.fixture(scope="module")
def spillover_mediator_experiment():
    """A network in which `advice` mediates the whole spillover."""
    rng = np.random.default_rng(1)
    treatment = rng.permutation(1200) < 500
    network = draw_grouped_experiment(np.random.default_rng(0)).network
    advice = 2 * network.average_neighbours(treatment) + rng.normal(size=1200)
    age = rng.normal(size=1200)
    outcome = advice + rng.normal(size=1200)
    return draw_grouped_experiment(
        np.random.default_rng(0), treatment=treatment, advice=advice, age=age, outcome=outcome
    )


@pytest.mark.parametrize(
    ("name", "encode_saturation"),
    [("percent", lambda saturation: 100 * saturation), ("arm", "a{}".format)],
    ids=["percentages", "labels"],
)
def test_fit_uses_saturation_column_as_arm(name, encode_saturation):
    table = draw_two_stage_table([0, 0.6])
    table[name] = table.pop("saturation").map(encode_saturation)
    twin = ko.fit(ko.read_experiment(table), rng=0)
    assert twin.schema.columns == []
    assert compute_global_effect(twin) == pytest.approx(1, abs=0.2)


def test_select_columns_inferred_arm_column_has_caveat():
    selection = select_columns(ko.read_experiment(draw_two_stage_table([0, 0.6])))
    assert selection.diagnostics[0] == InferredArms("saturation")
    assert "`block='saturation'`" in selection.caveats[0]


def test_fit_column_that_could_be_arm_or_block_raises(ambiguous_arm_experiment):
    with pytest.raises(ko.InputError, match=r"'programme'.*`block`"):
        ko.fit(ambiguous_arm_experiment)


def test_select_columns_accepts_ambiguous_column_as_stated_block(ambiguous_arm_experiment):
    assert select_columns(ambiguous_arm_experiment, block="programme").schema.block_column == "programme"


def test_fit_uses_column_named_cluster_as_clusters(cluster_table):
    twin = ko.fit(ko.read_experiment(cluster_table), rng=0)
    assert compute_global_effect(twin) == pytest.approx(1, abs=0.15)
    assert (ko.sample(twin, rng=0).units().groupby("cluster").treatment.nunique() == 1).all()


def test_fit_clusters_stated_as_blocks_raises(cluster_table):
    with pytest.raises(ko.DesignError, match="name the column with `group`"):
        ko.fit(ko.read_experiment(cluster_table), block="cluster")


def test_select_columns_uses_column_named_block_as_clusters_if_treated_whole(cluster_table):
    experiment = ko.read_experiment(cluster_table.rename(columns={"cluster": "block"}))
    assert select_columns(experiment).schema.cluster == "block"


def test_select_columns_uses_villages_as_clusters_if_treated_whole():
    table = draw_cluster_table(40, 25).drop(columns="attendance").rename(columns={"group": "village"})
    table["rainfall"] = np.random.default_rng(1).normal(size=40)[table.village]
    schema = select_columns(ko.read_experiment(table)).schema
    assert schema.covariates == ["rainfall"]
    assert schema.blocking.column_name == "village"


def test_select_columns_copy_of_assignment_among_few_groups_raises():
    table = draw_cluster_table(12, 40).drop(columns="attendance")
    table["condition"] = np.where(table.treatment, "programme", "control")
    with pytest.raises(ko.InputError, match="'condition' looks caused"):
        select_columns(ko.read_experiment(table))


def test_select_columns_with_design_excludes_spillover_mediator(spillover_mediator_experiment):
    assert select_columns(spillover_mediator_experiment, Complete()).schema.covariates == ["age"]


def test_fit_spillover_mediator_raises(spillover_mediator_experiment):
    with pytest.raises(ko.InputError, match=r"'advice' looks caused.*`covariates`"):
        ko.fit(spillover_mediator_experiment)


def test_fit_unnamed_mediator_raises():
    with pytest.raises(ko.InputError, match="'attendance' looks caused"):
        ko.fit(ko.read_experiment(draw_mediated_table(0.6)))


def test_select_columns_named_mediator_has_caveat():
    experiment = ko.read_experiment(draw_mediated_table(0.6), covariates=["attendance", "age"])
    (caveat,) = select_columns(experiment).caveats
    assert "varies with 'attendance'." in caveat


def test_select_columns_reports_mediator_that_balance_test_misses_in_six_clusters():
    rng = np.random.default_rng(0)
    group = np.arange(300) // 50
    treatment = group < 3
    norms = treatment + rng.normal(0, 0.5, 300)
    outcome = norms + rng.normal(0, 0.3, 300)
    table = pd.DataFrame({"group": group, "treatment": treatment, "norms": norms, "outcome": outcome})
    assert select_columns(ko.read_experiment(table)).diagnostics == (AssociatedColumns(["norms"]),)


def test_select_columns_rarely_excludes_baseline_columns():
    covariate_counts = []
    for seed in range(40):
        independent_column = np.random.default_rng(seed + 99).random(200)
        experiment = ko.read_experiment(
            draw_mediated_table(0, 200, seed).assign(attendance=independent_column)
        )
        for design in (Complete(), None):
            covariate_counts.append(len(select_columns(experiment, design).schema.covariates))
    assert np.mean(np.equal(covariate_counts, 2)) > 0.95
