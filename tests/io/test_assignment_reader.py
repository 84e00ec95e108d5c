import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.io.assignment_reader import read_assignments

# The network sorts the units, so its order is a, b, c.
NETWORK = ko.read_experiment(pd.DataFrame({"unit": list("cab")})).network


@pytest.mark.parametrize(
    "text",
    ["100\n011\n", "1.0,0.0,0.0\n0.0,1.0,1.0\n", "b,c,a\n0,1,0\n1,0,1\n", "unit,x,y\na,0,1\nb,0,1\nc,1,0\n"],
)
def test_read_assignments_aligns_each_layout_with_units(tmp_path, text):
    (tmp_path / "draws.csv").write_text(text)
    np.testing.assert_array_equal(read_assignments(tmp_path / "draws.csv", NETWORK), [[0, 0, 1], [1, 1, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("100\n01\n", "different numbers of units"),
        ("100\n", "at least 2 draws"),
        ("a,b\n0,1\n1,0\n", "lack units 'c'"),
        ("a,b,c,d\n0,1,0,1\n1,0,1,0\n", "have ids 'd'"),
    ],
)
def test_read_assignments_with_invalid_file_raises(tmp_path, text, message):
    (tmp_path / "draws.csv").write_text(text)
    with pytest.raises(ko.InputError, match=message):
        read_assignments(tmp_path / "draws.csv", NETWORK)
