import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import knockon as ko
from knockon.cli.app import app
from knockon.estimands import define_estimands
from knockon.estimators import Analysis
from tests.support.command_line import (
    DATA_ARGUMENTS,
    DESIGN_ARGUMENTS,
)

SLOW = pytest.mark.slow  # these commands import torch


def snapshot_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        (f"estimate {DATA_ARGUMENTS}", "Say how treatment is assigned"),
        (f"estimate {DATA_ARGUMENTS} --design bernoulli", "needs the probability"),
        (f"estimate {DATA_ARGUMENTS} --design lucky", "lucky"),
        (f"estimate {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --estimators best", "Unknown estimator 'best'"),
        (f"estimate units.csv {DESIGN_ARGUMENTS}", "no column 'treatment'"),
        (f"estimate absent.csv {DESIGN_ARGUMENTS}", "Cannot read absent.csv"),
        pytest.param(
            f"study {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --covariates agee -o out",
            "Did you mean 'age'",
            marks=SLOW,
        ),
        pytest.param(
            f"study {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --p 0.5 -o out",
            "could not produce this assignment",
            marks=SLOW,
        ),
        pytest.param(
            f"study {DATA_ARGUMENTS} --design bernoulli --p 0.5 --eligible entered -o out",
            "contradict the stated design",
            marks=SLOW,
        ),
        pytest.param(
            f"study {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --population group<9 -o out",
            "cannot use 'group'",
            marks=SLOW,
        ),
        pytest.param(f"study {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --reps 0 -o out", "at least 2", marks=SLOW),
        pytest.param(
            f"study {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} -o units.csv/out",
            "is a file, not a directory",
            marks=SLOW,
        ),
        pytest.param("fit units.csv --treatment age -o out", "must be binary", marks=SLOW),
        pytest.param(f"fit {DATA_ARGUMENTS} -o edges.csv", "is not a twin", marks=SLOW),
        pytest.param("sample units.csv -o out", "damaged", marks=SLOW),
        pytest.param("sample twin -o .", "was not written by knockon", marks=SLOW),
        pytest.param("sample twin -o out --groups 0", "at least 1", marks=SLOW),
        pytest.param("sample twin -o out --seed -1", "seed", marks=SLOW),
        pytest.param("sample twin -o out --block group", "Say how treatment is assigned", marks=SLOW),
        (f"compare {DESIGN_ARGUMENTS}", "--world dilated"),
        (f"compare twin --edges edges.csv {DESIGN_ARGUMENTS}", "its own units and ties"),
        ("compare --world dilated --design complete", "Give --p"),
        pytest.param("compare twin --design complete --block school", "no column 'school'", marks=SLOW),
        pytest.param("compare twin --design complete --jobs 0", "jobs", marks=SLOW),
    ],
)
def test_main_bad_input_prints_one_message_and_writes_nothing(run_command, command_line, message):
    before = snapshot_files()
    output = run_command(command_line, status=2)
    assert message in output.err
    assert output.err.count("knockon:") == 1
    assert not output.out
    assert snapshot_files() == before


def test_user_function_error_names_its_line(run_command):
    Path("own.py").write_text("def level(network, z):\n    return 1 / 0")
    assert (
        "own.py, line 2: ZeroDivisionError"
        in run_command(f"estimate {DATA_ARGUMENTS} {DESIGN_ARGUMENTS} --exposure own.py:level", 2).err
    )


@pytest.mark.slow
def test_main_help_and_estimate_skip_heavy_imports(run_command):
    script = "import sys; from knockon.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    for command_line, heavy_module in (
        ("--help", "pandas"),
        (f"estimate {DATA_ARGUMENTS} {DESIGN_ARGUMENTS}", "torch"),
    ):
        loaded = subprocess.run(
            [sys.executable, "-c", script, *command_line.split()], capture_output=True, text=True, check=True
        )
        assert "knockon.cli" in loaded.stdout.split()
        assert heavy_module not in loaded.stdout.split()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["demo", "study", "compare", "plan", "estimate", "regress", "randomization_test"]
)
def test_command_defaults_equal_library_defaults(name):
    """The command spells them out so that --help need not load the library."""

    def get_defaults(*functions):
        return {key: p.default for f in functions for key, p in inspect.signature(f).parameters.items()}

    command_defaults = get_defaults(app[name.replace("_", "-")].default_command)
    library_defaults = get_defaults(getattr(ko, name))
    if "analysis" in command_defaults:
        keywords = command_defaults["analysis"].to_keywords(command_defaults["data"])
        command_defaults |= keywords
        library_defaults |= get_defaults(Analysis.from_options, define_estimands)
        assert keywords.keys() <= library_defaults.keys()
    shared_keys = (command_defaults.keys() & library_defaults.keys()) - {"design", "world"}
    assert shared_keys
    for key in shared_keys:
        assert command_defaults[key] == library_defaults[key], key
