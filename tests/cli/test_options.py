"""Each option is applied or rejected, and never ignored."""

import pandas as pd
import pytest

import knockon as ko
from knockon.cli.options.design import DesignOptions
from tests.support.command_line import DATA_ARGUMENTS


@pytest.mark.parametrize(
    ("command_line", "option"),
    [
        (f"estimate {DATA_ARGUMENTS} --design bernoulli --p 0.3 --block group", "--block"),
        (f"estimate {DATA_ARGUMENTS} --design cluster --coins --p 0.3 --block male", "--block"),
        (
            f"regress {DATA_ARGUMENTS} --design two-stage --saturations 0,0.5 --inner bernoulli --block male",
            "--block",
        ),
        (
            "assign units.csv --design two-stage --arm a --coins --cluster-block male -o out",
            "--cluster-block",
        ),
        ("assign units.csv --design complete --p 0.5 --covariates age -o out", "--covariates"),
        ("assign units.csv --design complete --p 0.5 --ties out -o out", "--ties"),
        ("assign units.csv --design complete --p 0.5 --join-on code -o out", "--join-on"),
        ("assign units.csv --design complete --layout paluck --unit id -o out", "--unit"),
        ("rollout panel.csv --method polyfit --season 4", "--season"),
        ("rollout panel.csv --season 1", "--season"),
        ("rollout panel.csv --ties in", "--ties"),
        ("rollout panel.csv --method polyfit --edges ties.csv", "--edges"),
        ("rollout panel.csv --edges ties.csv --weight w", "--weight"),
        ("rollout panel.csv --missing period=3", "--missing"),
        ("rollout panel.npz --period week", "--period"),
        ("compare --world linear --shares 0.1,0.5 --p 0.3", "--p"),
        ("compare --world linear --eligible entered", "--eligible"),
        ("compare --world linear --estimators polyfit --season 7", "--season"),
        ("compare --world linear --units units.csv --treatment won", "--treatment"),
        ("compare --world dilated --design bernoulli --p 0.3 --block group", "--block"),
        ("plan --units units.csv --direct 1 --outcome minutes", "--outcome"),
        ("check twin units.csv --show-real-networks", "--show-real-networks"),
    ],
)
def test_main_option_without_effect_is_rejected(run_command, command_line, option):
    assert option in run_command(command_line, status=2).err.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "message"), [("--ties in", "--ties out"), ("--covariates years,x", "'x'")]
)
def test_check_command_option_unknown_to_twin_is_rejected(run_command, option, message):
    run_command("sample twin -o sampled --groups 4 --seed 0")
    pd.read_csv("sampled/units.csv").assign(x=1).to_csv("units.csv", index=False)
    assert message in run_command(f"check twin units.csv --edges sampled/edges.csv {option}", status=2).err


def test_design_options_keep_block_where_effective():
    designs = DesignOptions(design="bernoulli,complete", p="0.3", block="male").build_designs()
    assert [design.block for design in designs] == [None, "male"]
    assert (
        DesignOptions(design="bernoulli", p="0.3", block="male").build_design(models_blocks=True).block
        == "male"
    )


@pytest.mark.parametrize("column", ["village", "village:2019", "localhost:8786"])
def test_split_scheduler_address_takes_only_value_with_scheme(column):
    options = DesignOptions(design="cluster", cluster=(column, "tcp://127.0.0.1:8786"))
    design_options, address = options.split_scheduler_address()
    assert address == "tcp://127.0.0.1:8786"
    assert design_options.build_design().cluster == column


def test_build_design_with_scheduler_address_is_rejected():
    with pytest.raises(ko.InputError, match="Only study, compare and plan"):
        DesignOptions(design="cluster", cluster=("tcp://127.0.0.1:8786",)).build_design()


def test_build_design_maps_group_to_renamed_user_column():
    design = DesignOptions(design="two-stage", arm="group").build_design(columns=["school", "original_group"])
    assert design.arm == "original_group"
    assert design.cluster == "group"
