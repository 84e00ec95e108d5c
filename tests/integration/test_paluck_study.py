"""The 56-school study through the command, on a made-up file whose effects are known."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from knockon.cli import main
from knockon.studies import study
from tests.support.paluck_file import simulate_paluck_table, write_paluck_file

PLANTED_EFFECTS = {"d001-d000": 0.05, "d011-d000": 0.15, "d101-d000": 0.30, "d111-d000": 0.40}


def run_paluck_command(capsys, *arguments):
    assert main([*map(str, arguments), "--layout", "paluck", "--json"]) == 0, capsys.readouterr().err
    return pd.DataFrame(json.loads(capsys.readouterr().out)).set_index(["estimator", "contrast"])


def test_estimate_paluck_layout_recovers_planted_effects(tmp_path, capsys):
    rows = run_paluck_command(
        capsys,
        "estimate",
        write_paluck_file(simulate_paluck_table(np.random.default_rng(0)), tmp_path / "data.tsv"),
    )
    hajek = rows.loc["hajek"].drop(["average-direct", "global"])
    assert list(hajek.index) == list(PLANTED_EFFECTS)
    assert ((hajek.estimate - pd.Series(PLANTED_EFFECTS)).abs() < 3 * hajek.std_error).all()
    assert hajek.std_error.max() < 0.05
    assert rows.exposed["hudgens-halloran", "indirect"] == 28


def test_study_paluck_layout_reruns_two_stage_design(tmp_path, capsys, minimal_training, monkeypatch):
    monkeypatch.setattr(study, "compare", partial(study.compare, populations=3, refits=False))
    path = write_paluck_file(
        simulate_paluck_table(np.random.default_rng(0), school_count=16, row_count=2400, column_count=70),
        tmp_path / "data.tsv",
    )
    options = "--estimators horvitz-thompson,hudgens-halloran --reps 200 --seed 0"
    rows = run_paluck_command(capsys, "study", path, "-o", tmp_path / "out", *options.split())
    unbiased = rows.loc["horvitz-thompson"].loc[list(PLANTED_EFFECTS)]
    assert (unbiased.bias.abs() < 4 * unbiased.bias_se).all()
    assert unbiased.truth["d111-d000"] == pytest.approx(0.4, abs=0.15)
    assert "hudgens-halloran" in (tmp_path / "out/report.html").read_text()
