import pandas as pd
import pytest

import knockon as ko
from knockon.cli.flags import substitute_flags
from tests.support.unit_tables import REFERENCE_UNITS, assert_reference_units

CODED_UNITS = REFERENCE_UNITS.fillna({"age": 99, "outcome": -99_999})
CODED_PANEL = pd.DataFrame(
    {"unit": [1, 2] * 3, "period": [1, 1, 2, 2, 3, 3], "treatment": 0, "outcome": [1, 3, -99, 5, 2, 2]}
)


@pytest.mark.parametrize(
    ("options", "suggestion"),
    [({}, "outcome=-99999"), ({"covariates": ["age"], "missing": [-99_999]}, "age=99")],
)
def test_undeclared_code_raises_with_suggestion(options, suggestion):
    with pytest.raises(ko.InputError) as error:
        ko.read_experiment(CODED_UNITS, **options)
    assert f"`missing=['{suggestion}']`, or `missing='none'`" in str(error.value)
    assert f"--missing {suggestion}, or --missing none" in substitute_flags(str(error.value))


@pytest.mark.parametrize(
    "options",
    [
        {"covariates": ["age"], "missing": [-99_999, "AGE=99"]},
        {"missing": {"age": 99, "outcome": [-99_999, -9]}},
    ],
)
def test_declared_codes_become_missing(options):
    assert_reference_units(ko.read_experiment(CODED_UNITS, **options))


def test_missing_none_keeps_code_as_value():
    assert ko.read_experiment(CODED_UNITS, missing=["none"]).outcome.min() == -99_999


def test_common_code_near_other_values_is_kept():
    assert ko.read_experiment(pd.DataFrame({"outcome": [40, 99, 0]})).outcome.max() == 99


def test_undeclared_code_in_panel_raises():
    with pytest.raises(ko.InputError, match="code for a missing value"):
        ko.read_panel(CODED_PANEL)


def test_declared_code_in_panel_is_excluded_from_mean():
    assert list(ko.read_panel(CODED_PANEL, missing=[-99]).outcomes[0].mean) == [2, 5, 2]
