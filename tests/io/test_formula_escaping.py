"""Ids and labels that a spreadsheet would run as formulas are escaped on output, and restored on input."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import knockon as ko
from knockon.cli import main
from knockon.reporting.result import to_csv
from knockon.reporting.spreadsheets import FORMULA_PATTERN, escape_formulas, unescape_formulas

IDS = ["@ana", "=1+1", "-x", "+x", "'quoted", "'@ana", "''=x", "-5", "a,b", '"q"', "#1", "plain"]


@given(st.lists(st.text("'=@+-x1(\n", min_size=1), min_size=1))
def test_escape_formulas_is_reversible_and_leaves_no_formula(labels):
    escaped = escape_formulas(pd.Series(labels))
    assert not escaped.str.match(FORMULA_PATTERN).any()
    assert unescape_formulas(escaped).tolist() == labels


@pytest.fixture(params=[IDS, IDS[:5], ["@a", "@b", "@c", "@d"]])
def roster_ids(request):
    return request.param


@pytest.fixture
def assignment_table(tmp_path, monkeypatch, roster_ids):
    """Run `knockon assign` on roster.csv in the working directory, and return out/assignment.csv."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": roster_ids}).to_csv("roster.csv", index=False)
    command = "assign roster.csv --unit id --design complete --p 0.5 -o out --seed 0"
    assert main(command.split()) == 0
    return pd.read_csv("out/assignment.csv", dtype={"unit": str})


def test_escaped_assignment_joins_to_roster(assignment_table, roster_ids):
    assert not assignment_table.unit.str.match(r"[=@]|[+-]\D").any()
    for source in ("out/assignment.csv", assignment_table):
        experiment = ko.read_experiment("roster.csv", unit="id", join=source)
        # An unmatched row would add another note.
        assert all("apostrophes" in note for note in experiment.notes)
        assert sorted(experiment.units().unit) == sorted(roster_ids)
        assert experiment.treatment.tolist() == assignment_table.treatment.eq(1).tolist()


def test_escaped_ids_in_draws_match_roster(assignment_table):
    network = ko.read_experiment("roster.csv", unit="id").network
    treatment = assignment_table.treatment
    draws = pd.DataFrame({"unit": assignment_table.unit, "a": treatment, "b": treatment})
    for table in (draws, draws.set_index("unit").T.reset_index(drop=True)):
        table.to_csv("draws.csv", index=False)
        assert ko.designs.Draws("draws.csv").lottery(network).probabilities.tolist() == treatment.tolist()


def test_saved_sample_round_trips_ids_labels_and_column_names(tmp_path):
    units = pd.DataFrame({"unit": IDS, "group": ["@a", "-b"] * 6, "=kind": ["=x", "+y", "z"] * 4})
    experiment = ko.read_experiment(units, pd.DataFrame({"source": IDS[:-1], "target": IDS[1:]}))
    sample = ko.sample(ko.worlds.Dilated(experiment), ko.designs.Complete(0.5), rng=0)
    sample.save(tmp_path)
    restored = ko.read_experiment(tmp_path / "units.csv", tmp_path / "edges.csv", covariates=["=kind"])
    pd.testing.assert_frame_equal(restored.units(), sample.units())
    for edges in (restored.edges(), ko.read_experiment(units, tmp_path / "edges.csv").edges()):
        pd.testing.assert_frame_equal(edges, experiment.edges())
    assert len(experiment.edges()) == len(IDS) - 1


def test_to_csv_escapes_column_called_self():
    assert to_csv(pd.DataFrame({"self": ["=1"]})).decode().split() == ["self", "'=1"]


def test_read_experiment_notes_unescaped_labels():
    assert "apostrophes" in ko.read_experiment(pd.DataFrame({"unit": ["'@ana", "b"]})).notes[0]
