import numpy as np
import pandas as pd
import pyreadstat
import pytest

import knockon as ko
from tests.support.unit_tables import (
    SMALL_UNITS_CSV,
    assert_experiments_equal,
    read_small_experiment,
    write_small_units,
)


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".SAV"])
def test_read_statistical_matches_csv(tmp_path, suffix):
    expected = read_small_experiment(tmp_path)
    actual = ko.read_experiment(write_small_units(tmp_path, suffix), tmp_path / "edges.csv")
    assert_experiments_equal(actual, expected)


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_read_statistical_with_corrupt_file_raises(tmp_path, suffix):
    path = write_small_units(tmp_path, suffix)
    valid_content = path.read_bytes()
    for content in (b"", SMALL_UNITS_CSV.encode(), valid_content[: len(valid_content) // 2]):
        path.write_bytes(content)
        with pytest.raises(ko.InputError, match=r"Cannot read .* (Stata|SPSS) file"):
            ko.read_experiment(path)


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_read_statistical_with_absent_file_raises(tmp_path, suffix):
    with pytest.raises(ko.InputError, match="Cannot read"):
        ko.read_experiment(tmp_path / f"absent{suffix}")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({1: "Yes", 2: "No", 3: "Refused"}, [1, 0, np.nan]),
        ({1: "Disagree", 2: "Don't know", 3: "Agree"}, [1, 2, 3]),
        ({1: "M", 2: "F", 3: "missing"}, [1, 2, np.nan]),
        ({0: "Refused", 1: "Took one", 2: "Took both"}, [0, 1, 2]),
    ],
)
def test_value_labels_identify_nonresponse_and_binary_codes(tmp_path, labels, expected):
    table = pd.DataFrame({"unit": list("abc"), "outcome": list(labels)})
    pyreadstat.write_sav(table, tmp_path / "a.sav", variable_value_labels={"outcome": labels})
    np.testing.assert_array_equal(ko.read_experiment(tmp_path / "a.sav").outcome, expected)


def test_treatment_converted_by_value_labels_rejects_original_code(tmp_path):
    labels = {"treatment": {1: "1. Laptop", 2: "2. Control"}}
    pyreadstat.write_sav(
        pd.DataFrame({"treatment": [1, 2]}), tmp_path / "a.sav", variable_value_labels=labels
    )
    with pytest.raises(ko.InputError, match="has 'True', 'False'"):
        ko.read_experiment(tmp_path / "a.sav", treatment="treatment=1")
