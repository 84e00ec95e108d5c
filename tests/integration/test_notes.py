"""A note on the data appears in every form of every result."""

import shutil
import subprocess
from dataclasses import replace

import networkx as nx
import pandas as pd
import pytest

import knockon as ko
from knockon.checks import fidelity
from knockon.io.panels import partitions
from knockon.rollouts.registry import METHODS
from tests.support.command_line import make_panel_table

UNITS = pd.DataFrame({"unit": list("abcde"), "group": [1, 1, 2, 2, -9]})


def test_check_and_rivals_carry_table_notes(minimal_training, monkeypatch):
    monkeypatch.setattr(fidelity, "MAX_SAMPLE_COUNT", 2)
    table = make_panel_table()[:200].drop(columns="unit").assign(treatment=[0, 1] * 100)
    data = replace(ko.read_experiment(table, covariates=["period"]), notes=("Repaired.",))
    rivals = ko.rivals(data, generators=["trees"], reps=4, rng=0, jobs=1)
    assert "Repaired." in rivals.report()
    assert rivals.tidy().note.str.contains("Repaired.").all()

    twin = ko.fit(replace(data, outcome=None), generator="trees", rng=0)
    notes = ko.check(twin, data, rng=0, jobs=1).notes
    assert notes[-2:] == ("Repaired.", "Not compared, as the twin does not have them: the outcome.")
    with pytest.raises(ko.InputError, match="show_real_networks"):
        ko.check(twin, data, show_real_networks=True)


def test_sample_null_truth_has_note():
    sample = ko.sample(ko.worlds.Dilated(), ko.designs.Cluster(0.5), groups=6, size=10, rng=0)
    rows = sample.tidy()
    assert rows.truth.isna().any()
    assert rows.note.notna().equals(rows.truth.isna())
    assert all(note in sample.summary() for note in rows.note.dropna())


def test_compare_and_randomization_test_carry_reader_notes(example_experiment, example_design):
    data = replace(example_experiment, notes=("Repaired.",))
    comparison = ko.compare(
        ko.worlds.Dilated(data), example_design, estimators=["hajek"], reps=4, populations=1, rng=0
    )
    for result in (comparison, ko.randomization_test(data, example_design, reps=19, rng=0)):
        assert "Repaired." in result.summary()
        assert result.tidy().note.str.contains("Repaired.").all()


def test_assign_and_sample_carry_repair_notes():
    graph = nx.Graph([("a", "b", {"weight": 2}), ("b", "c"), ("d", "e")])
    data = ko.read_experiment(UNITS.assign(city=["Lima", "LIMA", "Lima", "Cusco", "Cusco"]), graph)
    design = ko.designs.Bernoulli(0.5)
    for result in (ko.assign(data, design, rng=0), ko.sample(ko.worlds.Dilated(data), design, rng=0)):
        for text in (result.summary(), result.to_latex()):
            assert "Gave weight 1 to the graph's ties that have none: 2." in text
            assert "Merged labels that differ only in case or a final full stop, in 'city'." in text


def test_read_panel_notes_do_not_depend_on_partitioning(tmp_path, monkeypatch):
    (path := tmp_path / "panel.csv").write_text(make_panel_table()[3:].to_csv(index=False) + "Total,,,99\n")
    expected = ko.read_panel(path).notes
    assert [note.split()[2] for note in expected] == ["rows", "3"]
    monkeypatch.setattr(partitions, "MAX_PARTITION_ROW_COUNT", 400)
    result = ko.rollout(ko.read_panel(path), method="polyfit")
    assert result.notes[-2:] == expected
    assert result.tidy().note.str.endswith(" ".join(expected)).all()


@pytest.mark.parametrize("method", METHODS)
def test_rollout_notes_match_null_cells(method):
    rows = ko.rollout(ko.read_panel(make_panel_table()), method=method).tidy()
    for is_null, pattern in (
        (rows.estimate.isna(), "no estimate"),
        (rows.estimate.notna() & rows.conf_low.isna(), "no interval"),
        (rows.std_error.notna() & rows.p_value.isna(), "no p-value"),
        (rows.all_treated.isna(), "counterfactual mean"),
        (rows.direct.isna(), "no separate direct effect"),
    ):
        assert rows.note.fillna("").str.contains(pattern).tolist() == is_null.tolist()


@pytest.fixture
def latex():
    note = "[50% of a_b] & <c> #1 {$x^2$} ~ \\end{tabular} --by\n\n" + "long " * 200
    data = replace(ko.read_experiment(UNITS), notes=(note,))
    return ko.assign(data, ko.designs.Bernoulli(0.5), rng=0).to_latex()


def test_to_latex_escapes_notes_outside_table(latex):
    table, notes = latex.split(r"\end{tabular}")
    assert "long" not in table
    assert "Design: Bernoulli randomization" in notes
    assert r"{[}50\% of a\_b] \& \textless{}c\textgreater{} \#1 \{\$x\textasciicircum{}2\$\}" in notes
    assert "-{}-by long" in notes


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_to_latex_compiles_with_booktabs_only(latex, tmp_path):
    body = rf"{latex}\begin{{table}}\centering {latex}\end{{table}}"
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, check=True
    )
    assert b"Overfull" not in process.stdout
