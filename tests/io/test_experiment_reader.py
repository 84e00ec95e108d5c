import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata

import knockon as ko
from tests.support import edge_tables
from tests.support.unit_tables import (
    REFERENCE_UNITS,
    SMALL_EDGES_CSV,
    SMALL_UNITS_CSV,
    assert_experiments_equal,
    list_rows,
    read_small_experiment,
    write_workbook,
)


def test_read_experiment_treats_ids_as_labels_and_blanks_as_missing(tmp_path):
    experiment = read_small_experiment(tmp_path)
    assert list(experiment.network.units.index) == ["7", "12", "007", "1001"]
    np.testing.assert_array_equal(experiment.outcome, [np.nan, 4, 2.5, 0])
    np.testing.assert_array_equal(experiment.network.units.age, [np.nan, 9, 10.5, 12])


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [1, 1, 1, 1]), ({"ties": "out"}, [0, 1, 1, 1]), ({"ties": "in"}, [1, 1, 0, 1])],
)
def test_read_experiment_ties_option_sets_direction(tmp_path, options, expected):
    assert list(read_small_experiment(tmp_path, **options).network.degree) == expected


@pytest.mark.parametrize("library", [pd, pl])
def test_read_experiment_from_frames_matches_csv(tmp_path, library):
    units = library.DataFrame(
        {
            "unit": ["007", "7", "1001", "12"],
            "group": list("aabb"),
            "age": [10.5, None, 12, 9],
            "town": ["Jaén", "Lima", None, "Lima"],
            "treatment": [1, 0, 0, 1],
            "outcome": [2.5, None, 0, 4],
        }
    )
    edges = library.DataFrame({"source": ["007", "1001", "12"], "target": [7.0, 12.0, 1001.0]})
    assert_experiments_equal(ko.read_experiment(units, edges), read_small_experiment(tmp_path))


def test_read_experiment_does_not_modify_input_frame():
    units = pd.DataFrame({"unit": [2, 1], "treatment": ["yes", "No"], "outcome": [1, 2]})
    original = units.copy()
    ko.read_experiment(units)
    pd.testing.assert_frame_equal(units, original)


def test_read_experiment_takes_ids_from_named_index():
    units = pd.DataFrame({"treatment": ["yes", "No"]}, pd.Index([2, 1], name="unit"))
    experiment = ko.read_experiment(units)
    assert list(experiment.treatment) == [False, True]
    assert list(experiment.units().treatment) == ["No", "yes"]


@pytest.mark.parametrize(
    "units", [SMALL_UNITS_CSV, SMALL_UNITS_CSV.replace("\n7,", "\n,,,,,\n\n7,") + ",,\n"]
)
def test_read_experiment_records_input_rows_without_empty_ones(tmp_path, units):
    assert list(read_small_experiment(tmp_path, units).network.rows) == [1, 3, 0, 2]


def test_read_experiment_without_unit_table_records_no_input_rows():
    assert ko.read_experiment(None, pd.DataFrame({"source": [2], "target": [1]})).network.rows is None


@pytest.mark.slow
def test_read_experiment_from_plain_csv_imports_no_other_parser(tmp_path):
    (tmp_path / "edges.csv").write_text(SMALL_EDGES_CSV)
    script = "import sys, knockon; knockon.read_experiment(None, sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path / "edges.csv"], text=True)
    assert not {"bs4", "clevercsv", "narwhals", "pyreadstat"} & set(modules.split())


@pytest.mark.slow
def test_read_experiment_from_every_format_gives_same_estimates(tmp_path):
    units = REFERENCE_UNITS
    coded_units = units.assign(treatment=2 - units.treatment, age=units.age.fillna(-9))
    labels = {"treatment": {1: "1. Laptop", 2: "2. Control"}, "age": {-9: "Don't know"}}
    pyreadstat.write_dta(coded_units, tmp_path / "a.dta", variable_value_labels=labels)
    pyreadstat.write_sav(coded_units, tmp_path / "a.sav", variable_value_labels=labels)
    write_workbook(tmp_path / "a.xlsx", Notes=[["Made in 2012"]], Pupils=[["Pupils"], [], *list_rows(units)])
    rdata.write_rda(tmp_path / "a.RData", {"seed": 1, "pupils": units.astype({"group": "category"})})
    rdata.write_rds(tmp_path / "a.rds", units.astype({"group": "category"}))
    units.set_index("unit").to_parquet(tmp_path / "a.parquet")
    units.assign(treatment=units.treatment == 1).to_csv(tmp_path / "a.csv")

    def format_estimates(source):
        experiment = ko.read_experiment(source, covariates=["age"])
        estimates = ko.estimate(experiment, ko.designs.Complete(block="group"), estimators=["ols"])
        # The notes differ, since they list the recoded values.
        return estimates.format_heading(), estimates.tidy().drop(columns="note").to_csv()

    expected = format_estimates(units)
    assert "Design: complete randomization" in str(expected)
    for source in [*tmp_path.iterdir(), pl.from_pandas(units).lazy()]:
        assert format_estimates(source) == expected, source


def test_read_experiment_with_shuffled_rows_gives_same_estimates():
    def compute_estimates(units, edges):
        return ko.estimate(ko.read_experiment(units, edges), ko.designs.Complete(block="group")).tidy()

    tables = (edge_tables.UNITS, edge_tables.EDGES)
    shuffled_tables = (table.sample(frac=1, random_state=0) for table in tables)
    pd.testing.assert_frame_equal(
        compute_estimates(*shuffled_tables), compute_estimates(*tables), check_exact=True
    )


def test_read_experiment_numeric_categories_give_same_estimates_as_text():
    codes = np.arange(24) % 3
    numeric = ko.read_experiment(REFERENCE_UNITS.assign(kind=codes), covariates=["kind"], categories=["kind"])
    text = ko.read_experiment(REFERENCE_UNITS.assign(kind=np.array(list("abc"))[codes]), covariates=["kind"])
    design = ko.designs.Complete()
    pd.testing.assert_frame_equal(ko.estimate(numeric, design).tidy(), ko.estimate(text, design).tidy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "outcom"}, "no column 'outcom'. Did you mean 'outcome'"),
        ({"covariates": ["AGEE"]}, "Did you mean 'age'"),
        ({"covariates": ["height"]}, "no column 'height'"),
        ({"covariates": ["outcome"]}, "cannot be a covariate"),
        ({"outcome": "age", "treatment": "age"}, "two roles"),
    ],
)
def test_read_experiment_with_invalid_option_raises(tmp_path, options, message):
    with pytest.raises(ko.InputError, match=message):
        read_small_experiment(tmp_path, **options)


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("12.0,b,9,Lima,1,4\n", "duplicate ids: '12'"),
        (",b,9,Lima,1,4\n", "no id in data row 5"),
        ("13,,9,Lima,1,4\n", "'group' is missing for units '13'"),
        ("13,b,9,Lima,2,4\n", "must be binary.*'2'"),
        ("13,b,9,Lima,,4\n", "'treatment' is missing for units '13'"),
        ("13,b,9,Lima,1,4 min\n", "plain numbers, but has '4 min'"),
        ('13,b,9,Lima,1,"1,2"\n', "plain numbers, but has '1,2'"),
        ("13,b,9,Lima,1,inf\n", "infinite"),
        ("13,b,9", "seems truncated"),
        ("13,b,9,Lima,Peru,1,4\n", "as a regular table.*line 6"),
    ],
)
def test_read_experiment_with_invalid_row_raises(tmp_path, last_row, message):
    with pytest.raises(ko.InputError, match=message):
        read_small_experiment(tmp_path, SMALL_UNITS_CSV + last_row)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"units": SMALL_UNITS_CSV.replace("town", "age")}, "Two columns are named 'age'"),
        ({"units": SMALL_UNITS_CSV.splitlines()[0]}, "no rows"),
        ({"units": ""}, "is empty"),
        ({"units": b"PK\3\4\0\0\0\0\x08"}, "not a text file"),
        ({"edges": "source,target\nx,y\ny,z\n007,7\n"}, "2 of 3 ties match no unit"),
        ({"edges": "wave,who,whom\n1,007,7\n"}, "need columns 'source' and 'target'"),
        ({"edges": "source,target,weight\n007,7,-1\n"}, "missing or negative"),
    ],
)
def test_read_experiment_with_invalid_file_raises(tmp_path, files, message):
    with pytest.raises(ko.InputError, match=message):
        read_small_experiment(tmp_path, **files)
