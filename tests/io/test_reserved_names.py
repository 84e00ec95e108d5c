"""A user's column survives reading, designs and output even if its name is one that knockon uses."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.cli import main

RESERVED_NAMES = ["group", "Group", "unit", "treatment", "outcome", "degree", "arm", "cluster", "probability"]
LABELS = ["x", "y", "z"] * 40
TWO_STAGE_DESIGN = ko.designs.TwoStage([0, 0.5])


@pytest.fixture
def pupils():
    rows = np.arange(120)
    return pd.DataFrame(
        {
            "id": [f"p{row:03}" for row in rows],
            "school": [f"s{row // 10}" for row in rows],
            "won": rows // 2 % 2,
            "score": np.random.default_rng(0).normal(size=120),
        }
    )


def read_pupils(table, **options):
    roles = {"unit": "id", "group": "school", "treatment": "won", "outcome": "score"}
    return ko.read_experiment(table, **roles | options)


@pytest.mark.parametrize("name", RESERVED_NAMES)
def test_covariate_with_reserved_name_is_kept(pupils, name):
    experiment = read_pupils(pupils.assign(**{name: LABELS}), covariates=[name])
    is_renamed = name.lower() in ("unit", "group")
    column = f"original_{name}" if is_renamed else name
    assert experiment.covariates == (column,)
    assert experiment.network.find_input_column(name) == column
    assert any(column in note for note in experiment.notes) == is_renamed

    units = experiment.units()
    assert units[column].tolist() == LABELS
    assert units.unit.tolist() == pupils.id.tolist()
    assert units.group.tolist() == pupils.school.tolist()
    assert experiment.to_networkx().nodes["p001"][column] == "y"


@pytest.mark.parametrize("name", RESERVED_NAMES)
def test_covariate_with_reserved_name_does_not_change_assignment(pupils, name):
    experiment = read_pupils(pupils.assign(**{name: LABELS}), covariates=[name])
    reference = read_pupils(pupils)
    for design in (ko.designs.Complete(0.5, block="group"), ko.designs.Cluster(0.5), TWO_STAGE_DESIGN):
        actual = ko.assign(experiment, design, rng=0).tidy()
        pd.testing.assert_frame_equal(actual, ko.assign(reference, design, rng=0).tidy())


@pytest.mark.parametrize(("role", "column"), [("unit", "id"), ("treatment", "won"), ("outcome", "score")])
def test_other_role_in_column_called_group_does_not_replace_groups(pupils, role, column):
    experiment = read_pupils(pupils.rename(columns={column: "group"}), **{role: "group"})
    units = experiment.units()
    assert units.group.tolist() == experiment.network.get_column("group").tolist() == pupils.school.tolist()
    assert units["unit" if role == "unit" else "original_group"].tolist() == pupils[column].tolist()


def test_estimate_by_and_population_use_input_column_called_group(pupils):
    experiment = read_pupils(pupils.assign(group=LABELS))
    design = ko.designs.Complete()
    by_subgroup = (
        ko.estimate(experiment, design, estimators=["hajek"], by="group").tidy().set_index("contrast")
    )
    restricted = ko.estimate(experiment, design, estimators=["hajek"], population="group == 'x'").tidy()
    assert by_subgroup.estimate["average-direct[original_group=x]"] == restricted.estimate[0]


@pytest.mark.slow
def test_sample_with_roster_keeps_input_column_called_group(pupils, minimal_training):
    roster = pupils.assign(group=LABELS)
    twin = ko.fit(read_pupils(roster, covariates=["group"]), generator="trees", rng=0)
    assert ko.sample(twin, roster=roster, rng=0).units().original_group.tolist() == LABELS


def test_read_graph_keeps_attribute_called_unit(pupils):
    graph = read_pupils(pupils).to_networkx()
    for node, attributes in graph.nodes.items():
        attributes.update(id=node, unit="kg")
    assert set(ko.read_experiment(graph, unit="id").units().original_unit) == {"kg"}


def test_to_igraph_keeps_column_called_name(pupils):
    vertices = read_pupils(pupils.assign(name="n")).to_igraph().vs
    assert vertices["name"] == pupils.id.tolist()
    assert set(vertices["original_name"]) == {"n"}


def test_sample_overwrites_no_input_column(pupils):
    experiment = read_pupils(pupils.assign(outcome=7, arm="left", group="x"))
    units = ko.sample(ko.worlds.Dilated(experiment), TWO_STAGE_DESIGN, rng=0).units()
    input_values = units[["original_outcome", "arm", "original_group"]].drop_duplicates()
    assert input_values.to_numpy().tolist() == [[7, "left", "x"]]
    assert set(units.assigned_arm) == {"0", "0.5"}
    assert units.outcome.nunique() == 120


def test_saved_assignment_joins_without_overwriting_input_columns(pupils, tmp_path):
    roster = pupils[["id", "school"]].assign(arm="left", cluster="c", probability=0.9)
    assignment = ko.assign(ko.read_experiment(roster, unit="id", group="school"), TWO_STAGE_DESIGN, rng=0)
    assignment.save(tmp_path)
    joined = ko.read_experiment(roster, unit="id", group="school", join=tmp_path / "assignment.csv").units()
    for column in ("arm", "cluster", "probability"):
        assert joined[column].equals(roster[column])
        assert f"'assigned_{column}'" in assignment.summary()
    assert joined.assigned_arm.tolist() == assignment.tidy().arm.astype(float).tolist()


def test_saved_assignment_uses_arm_column_of_design(pupils, tmp_path):
    experiment = ko.read_experiment(pupils[["id", "school"]].assign(arm="left"), unit="id", group="school")
    ko.assign(experiment, ko.designs.TwoStage([0, 0.5], arm="saturation"), rng=0).save(tmp_path)
    assert "saturation" in pd.read_csv(tmp_path / "assignment.csv")


@pytest.mark.parametrize("name", ["village:2019", "village.id:19"])
def test_cluster_column_may_resemble_scheduler_address(pupils, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    pupils.rename(columns={"school": name}).to_csv("units.csv", index=False)
    assert main(f"assign units.csv --design cluster --cluster {name} --p 0.5 -o out".split()) == 0
    assert pd.read_csv("out/assignment.csv").cluster.nunique() == 12
