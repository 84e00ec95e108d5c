import numpy as np
import pandas as pd
import polars as pl
import pytest

import knockon as ko
from tests.support.panel_tables import LONG_TABLE, OUTCOME, REFERENCE_PANEL, TREATMENT, assert_same_estimates


def test_read_panel_from_frames_and_files_matches_arrays(tmp_path):
    LONG_TABLE.to_parquet(tmp_path / "p.parquet")
    np.savez(tmp_path / "p.npz", outcome=OUTCOME, treatment=TREATMENT)
    labelled_table = LONG_TABLE.assign(treatment=LONG_TABLE.treatment.map({0: "No", 1: "Yes"}))
    text = labelled_table.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "p.csv").write_text(f"Export of 3 May\n\n{text};;;\n")
    for source in (LONG_TABLE, pl.from_pandas(LONG_TABLE), *tmp_path.iterdir()):
        assert_same_estimates(ko.read_panel(source), REFERENCE_PANEL)


def test_read_panel_with_several_outcomes_analyses_each_separately():
    table = LONG_TABLE.assign(spend=LONG_TABLE.outcome.where(LONG_TABLE.unit % 7 > 0) ** 2)
    rows = ko.rollout(ko.read_panel(table, outcome=["outcome", "spend"])).tidy()
    expected = ko.rollout(ko.read_panel(table, outcome="spend")).tidy()
    pd.testing.assert_frame_equal(rows[rows.outcome == "spend"].reset_index(drop=True), expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            pd.concat([LONG_TABLE, LONG_TABLE.query("unit == 3 and period == 4")]),
            "Unit '3' has 2 rows for period 4",
        ),
        (LONG_TABLE.query("period < 2"), "at least 3 periods"),
        (
            LONG_TABLE.assign(treatment=LONG_TABLE.treatment.mask(LONG_TABLE.unit == 5)),
            "'5' has an outcome but no treatment",
        ),
        (
            LONG_TABLE.assign(outcome=LONG_TABLE.outcome.mask(LONG_TABLE.period == 5)),
            "No unit has a value .* in period 5",
        ),
        (LONG_TABLE.assign(period=LONG_TABLE.period.mask(LONG_TABLE.unit == 5)), "'period' is blank"),
        (LONG_TABLE.assign(unit=LONG_TABLE.unit.mask(LONG_TABLE.unit == 5)), "'unit' is blank"),
        (LONG_TABLE.drop(columns="period"), "no column 'period'"),
    ],
)
def test_read_panel_with_invalid_table_raises(table, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_panel(table)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (LONG_TABLE.assign(treatment=0), "never varies: nobody"),
        (LONG_TABLE.assign(treatment=1), "never varies: everybody"),
        (LONG_TABLE.assign(treatment=LONG_TABLE.unit % 2), "treated share never varies"),
        (LONG_TABLE.assign(outcome=2), "'outcome' never varies"),
        (LONG_TABLE.query("period < 4"), "auto needs 5 periods"),
    ],
)
def test_rollout_with_uninformative_panel_raises(table, message):
    panel = ko.read_panel(table)
    with pytest.raises(ko.InputError, match=message):
        ko.rollout(panel)
