"""Tables of units for the readers' tests, and functions that write them to files."""

import io

import numpy as np
import pandas as pd
import pyreadstat
import xlsxwriter

import knockon as ko

# Four units, with a leading zero in an id, a non-ASCII label and a blank in three columns.
SMALL_UNITS_CSV = """unit,group,age,town,treatment,outcome
007,a,10.5,Jaén,1,2.5
7,a,,Lima,0,
1001,b,12,,0,0
12,b,9,Lima,1,4
"""
SMALL_EDGES_CSV = "source,target\n007,7\n1001,12\n12,1001\n"


def read_small_experiment(
    directory, units=SMALL_UNITS_CSV, edges=SMALL_EDGES_CSV, units_name="units.csv", **options
):
    """Write `units` and `edges`, each text or bytes, to files in `directory`, and read them."""
    units_path = directory / units_name
    edges_path = directory / "edges.csv"
    for path, content in ((units_path, units), (edges_path, edges)):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ko.read_experiment(units_path, edges_path, **options)


def write_small_units(directory, suffix):
    """Write the four units as CSV, Stata or SPSS, and return the path.

    In Stata and SPSS, the treatment has value labels and the missing age is a declared missing code.
    """
    units = pd.read_csv(io.StringIO(SMALL_UNITS_CSV), dtype={"unit": "str"})
    path = directory / f"saved{suffix}"
    labels = {"treatment": {0: "waiting list", 1: "programme"}}
    if suffix == ".csv":
        units.to_csv(path, index=False)
    elif suffix == ".dta":
        units["age"] = units.age.astype(object).fillna("a")
        pyreadstat.write_dta(units, path, missing_user_values={"age": ["a"]}, variable_value_labels=labels)
    else:
        units = units.fillna({"age": -99})
        pyreadstat.write_sav(units, path, missing_ranges={"age": [-99]}, variable_value_labels=labels)
    return path


def assert_experiments_equal(actual, expected):
    """Compare the units and the ties, ignoring the case of `actual`'s column names."""
    pd.testing.assert_frame_equal(actual.units().rename(columns=str.lower), expected.units())
    pd.testing.assert_frame_equal(actual.edges(), expected.edges())


def _build_reference_units():
    rng = np.random.default_rng(0)
    rows = np.arange(24)
    return pd.DataFrame(
        {
            "unit": 99_990 + rows,
            "group": np.repeat(["Jaén", "Lima Sur", "Ica"], 8),
            "age": np.where(rows % 7 == 3, np.nan, rng.integers(8, 13, 24)),
            "treatment": np.tile([1, 0, 0, 0], 6),
            "outcome": np.where(rows % 5 == 1, np.nan, rng.normal(1500, 900, 24).round(2)),
        }
    )


# 24 units. The ids include 100000, and the outcomes have thousands, decimals, negatives and missing values.
REFERENCE_UNITS = _build_reference_units()
REFERENCE_EXPERIMENT = ko.read_experiment(REFERENCE_UNITS)


def assert_reference_units(experiment):
    pd.testing.assert_frame_equal(experiment.units().rename(columns=str.lower), REFERENCE_EXPERIMENT.units())


def format_csv(table=REFERENCE_UNITS, **options):
    return table.to_csv(index=False, **options)


def list_rows(table):
    """Return the header and the rows of `table` as lists."""
    return [list(table), *table.to_numpy().tolist()]


def write_workbook(path, **rows_by_sheet):
    """Write a sheet for each keyword, with an empty first column, and return `path`."""
    with xlsxwriter.Workbook(path) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, [None if pd.isna(cell) else cell for cell in row])
    return path
