import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import knockon as ko


def test_plain_numbers_match_python_floats():
    cells = ["+1", "-.5", "5.", "1E+3", "0.1234567890123456789", " 2 "]
    experiment = ko.read_experiment(pd.DataFrame({"outcome": cells}))
    assert list(experiment.outcome) == [float(cell) for cell in cells]


@given(
    cents=st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=6),
    thousands_and_decimal_marks=st.sampled_from([",.", ".,", " ,", "'.", " ."]),
)
def test_numbers_with_any_separators_are_parsed_exactly(cents, thousands_and_decimal_marks):
    expected = [value / 100 for value in cents]
    translation = str.maketrans(",.", thousands_and_decimal_marks)
    cells = [f"{value:,.2f}".translate(translation) for value in expected]
    experiment = ko.read_experiment(pd.DataFrame({"outcome": cells}), missing=["none"])
    assert list(experiment.outcome) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;outcome\n0,5;1.234\n1;987", [1234, 987]),
        ("x;outcome\n0.5;1.234\n1;987", [1.234, 987]),
        ("x;outcome\n0;1,234\n1;987", [1.234, 987]),
        ('x,outcome\n0.5,"1,234"\n1,987', [1234, 987]),
    ],
)
def test_ambiguous_number_is_resolved_by_rest_of_file(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    assert list(ko.read_experiment(tmp_path / "a.csv").outcome) == expected


@pytest.mark.parametrize("text", ["x;outcome\n0;1.234\n1;987", 'x,outcome\n0,"1,234"\n1,987'])
def test_ambiguous_number_without_other_evidence_raises(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ko.InputError, match="a decimal or in the thousands"):
        ko.read_experiment(tmp_path / "a.csv")
