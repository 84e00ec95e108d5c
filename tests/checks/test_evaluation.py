"""`check`, from the command line for a table and from Python for a network."""

import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.checks import attacks, fidelity
from knockon.cli import main
from tests.support.check_tables import draw_table
from tests.support.training import use_minimal_training

MARKUP_LABEL = r"<i>$\no$"  # an HTML tag, and invalid as Matplotlib mathtext


@pytest.fixture(scope="module")
def table_directory(tmp_path_factory):
    """A directory with train.csv, test.csv and a twin that was fitted to train.csv."""
    directory = tmp_path_factory.mktemp("check")
    rng = np.random.default_rng(0)
    for name in ("train.csv", "test.csv"):
        table = draw_table(rng, 500).rename(columns={"outcome": "pay", "a": MARKUP_LABEL})
        table.replace("u", MARKUP_LABEL).to_csv(directory / name, index=False)
    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.chdir(directory):
        use_minimal_training(monkeypatch)
        assert main(["fit", "train.csv", "--outcome", "pay", "-o", "twin", "--seed", "0"]) == 0
    return directory


@pytest.fixture(scope="module")
def held_out_rows(table_directory):
    """The rows that the command prints for test.csv. It also writes its report to `out`."""
    arguments = ["check", "twin", "test.csv", "--train", "train.csv", "-o", "out", "--seed", "0", "--json"]
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        contextlib.chdir(table_directory),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
    ):
        monkeypatch.setattr(fidelity, "TARGET_UNIT_COUNT", 3000)
        assert main(arguments) == 0
    return pd.DataFrame(json.loads(stdout.getvalue()))


@pytest.fixture
def held_out_report(table_directory, held_out_rows):
    return (table_directory / "out/check.html").read_text()


@pytest.fixture(scope="module")
def training_data_check(example_experiment, twin):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_minimal_training(monkeypatch)
        monkeypatch.setattr(fidelity, "TARGET_UNIT_COUNT", 4000)
        monkeypatch.setattr(attacks, "MAX_GENERATED_ROW_COUNT", 2000)
        return ko.check(twin, example_experiment, rng=0)


def test_check_command_table_has_every_section_but_network(held_out_rows):
    expected = {"marginals", "conditional marginals", "correlations", "effects", "classifier", "privacy"}
    assert set(held_out_rows.section) == expected


def test_check_command_held_out_table_passes_most_measures(held_out_rows):
    assert held_out_rows.passed.mean() > 0.8


def test_check_command_held_out_table_passes_all_privacy_tests(held_out_rows):
    assert held_out_rows.passed[held_out_rows.section == "privacy"].tolist() == [True] * 8


def test_check_command_report_has_overview_and_five_section_figures(held_out_report):
    assert held_out_report.count("<img") == 6


def test_check_command_report_escapes_labels(held_out_report):
    assert "<i>" not in held_out_report
    assert r"&lt;i&gt;$\no$" in held_out_report


def test_check_command_swapped_train_and_test_fails(table_directory, monkeypatch, capsys):
    monkeypatch.chdir(table_directory)
    assert main(["check", "twin", "train.csv", "--train", "test.csv"]) == 2
    assert "Give those with --train" in capsys.readouterr().err


def test_check_command_subset_of_training_rows_fails(table_directory, monkeypatch, capsys):
    monkeypatch.chdir(table_directory)
    pd.read_csv("train.csv").iloc[1:].to_csv("subset.csv", index=False)
    assert main(["check", "twin", "subset.csv", "--train", "train.csv"]) == 2
    assert "also in --train" in capsys.readouterr().err


def test_check_network_passes_most_measures(training_data_check):
    assert training_data_check.tidy().passed.mean() > 0.85


def test_check_network_classifier_is_near_chance_level(training_data_check):
    scores = training_data_check.tidy().set_index("measure").score
    assert scores["AUC on network position"] < 0.57


def test_check_network_has_network_and_privacy_measures(training_data_check):
    expected = {"tie overlap", "membership AUC, treated", "homophily in male", "transitivity"}
    assert expected < set(training_data_check.tidy().measure)


def test_check_training_data_notes_provenance_and_second_twin(training_data_check):
    provenance_note, attack_note, *_ = training_data_check.notes
    assert "are the twin's training data" in provenance_note
    assert "second twin" in attack_note


def test_check_network_twin_against_table_raises(example_experiment, twin):
    table = ko.read_experiment(example_experiment.units(), treatment="won", outcome="minutes")
    with pytest.raises(ko.InputError, match="Give `edges`"):
        ko.check(twin, table)
