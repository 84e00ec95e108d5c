import io

import numpy as np
import pandas as pd
import pytest

from knockon.io.tables.reader import read_table
from tests.support.unit_tables import SMALL_UNITS_CSV, write_small_units


@pytest.fixture(params=[".csv", ".dta", ".sav", "frame"])
def source(request, tmp_path):
    if request.param == "frame":
        return pd.read_csv(io.StringIO(SMALL_UNITS_CSV))
    return write_small_units(tmp_path, request.param)


def test_read_table_only_expected_skips_other_columns(source):
    table = read_table(source, ["AGE", "Group", "height"], only_expected=True)
    assert list(table) == ["group", "age"]
    np.testing.assert_array_equal(table.age.astype(float), [10.5, np.nan, 12, 9])
    assert table.attrs["skipped_columns"] == ["unit", "town", "treatment", "outcome"]


def test_read_table_only_expected_without_match_has_no_columns(source):
    assert list(read_table(source, ["height"], only_expected=True)) == []
