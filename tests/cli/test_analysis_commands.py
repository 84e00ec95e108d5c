import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import knockon as ko
from tests.support.command_line import (
    DATA_ARGUMENTS,
    DESIGN_ARGUMENTS,
    ESTIMATE_KEYS,
)


def test_estimate_command_prints_library_rows(run_command, example_experiment, example_design):
    example_experiment = replace(example_experiment, notes=())  # the files lack the note on its origin
    output = run_command(
        f"estimate {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --covariates age,male,past_minutes --json"
    )
    rows = pd.DataFrame(json.loads(output.out))
    assert set(rows) >= ESTIMATE_KEYS
    pd.testing.assert_frame_equal(
        rows, ko.estimate(example_experiment, example_design).tidy(), check_exact=True
    )
    assert rows.contrast[0] == "average-direct"
    assert "complete randomization" in output.err
    assert (
        "Design: complete randomization" in run_command(f"estimate {DATA_ARGUMENTS} {DESIGN_ARGUMENTS}").out
    )


def test_estimate_command_reads_survey_export_like_clean_files(run_command, example_experiment):
    """A sheet of pupils with their friends, numbered within classes, and outcomes in another file."""
    units = example_experiment.units()
    edges = example_experiment.edges()
    local_ids = dict(zip(units.unit, units.groupby("group").cumcount() + 1, strict=True))
    slots = edges.assign(slot=edges.groupby("source").cumcount(), target=edges.target.map(local_ids))
    wide = slots.pivot(index="source", columns="slot", values="target").add_prefix("pal")
    units = units.join(wide, on="unit").assign(unit=units.unit.map(local_ids), won=2 - units.won)
    units.drop(columns="minutes").to_excel("pupils.xlsx", index=False, startrow=2)
    units[["group", "unit", "minutes"]].fillna(-99).to_stata("later.dta", write_index=False)

    survey = "pupils.xlsx --nominations pal* --join later.dta --treatment won=1 --outcome minutes"
    assert "--missing minutes=-99" in run_command(f"estimate {survey} {DESIGN_ARGUMENTS}", status=2).err
    options = f"{DESIGN_ARGUMENTS} --estimators hajek,wls --json"
    actual = pd.DataFrame(json.loads(run_command(f"estimate {survey} --missing -99,-98 {options}").out))
    expected = pd.DataFrame(json.loads(run_command(f"estimate {DATA_ARGUMENTS} {options}").out))
    assert actual.note.str.contains("Ids repeat across 'group'").any()
    pd.testing.assert_frame_equal(actual.drop(columns="note"), expected.drop(columns="note"))


def test_estimate_json_undefined_value_is_null(run_command):
    rows = json.loads(
        run_command(
            f"estimate {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --min-probability 0.49 --estimators hajek --json"
        ).out
    )
    assert rows[3]["estimate"] is None


def test_regress_and_randomization_test_commands_print_library_rows(
    run_command, example_experiment, example_design
):
    example_experiment = replace(example_experiment, notes=())
    command_line = f"{DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --covariates age,male,past_minutes --json"
    for output, result in (
        (run_command(f"regress {command_line}"), ko.regress(example_experiment, example_design)),
        (
            run_command(f"randomization-test {command_line} --reps 99 --seed 3"),
            ko.randomization_test(example_experiment, example_design, reps=99, rng=3),
        ),
    ):
        pd.testing.assert_frame_equal(pd.DataFrame(json.loads(output.out)), result.tidy())


def test_rollout_command_rows_carry_edge_notes(run_command):
    note = json.loads(run_command("rollout panel.csv --edges ties.csv --json").out)[-1]["note"]
    assert all(
        text in note for text in ("to itself: 1", "outside the table of units: 1", "network was not used")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [
        "cluster --p 0.5 --coins",
        "graph-cluster --p 0.4 --cluster-size 6",
        "two-stage --saturations 0,0.5 --eligible entered",
        "two-stage --saturations 0.2,0.6 --inner bernoulli --arm arm",
        "draws --draws own.py:draw",
    ],
)
def test_assign_output_supports_estimate_and_compare(run_command, design):
    Path("own.py").write_text(
        "def draw(network, rng):\n    return rng.random(len(network)) < 1 / (2 + network.degree)"
    )
    run_command(f"assign units.csv --edges edges.csv --design {design} -o assigned --seed 0")
    pd.read_csv("units.csv").merge(pd.read_csv("assigned/assignment.csv")).drop(columns="won").to_csv(
        "run.csv", index=False
    )
    contrast = "cluster-total" if "cluster" in design else "average-direct"
    command_line = f"--edges edges.csv --design {design} --estimators hajek --contrasts {contrast} --json"
    assert (
        json.loads(run_command(f"estimate run.csv --outcome minutes {command_line}").out)[0]["p_value"] > 0.01
    )
    row = json.loads(
        run_command(
            f"compare --world dilated --units units.csv --reps 100 --populations 2 --seed 0 {command_line}"
        ).out
    )[0]
    assert abs(row["bias"]) < 0.1 * row["truth"]


def test_exposure_function_from_file_keeps_labels(run_command):
    Path("own.py").write_text(
        "def level(network, z):\n    return ['many' if k > 1 else 'few' for k in network.count_neighbours(z)]"
    )
    rows = json.loads(
        run_command(
            f"estimate {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --exposure own.py:level --by male "
            "--estimators hajek --json"
        ).out
    )
    assert "many-few[male=1]" in [row["contrast"] for row in rows]
