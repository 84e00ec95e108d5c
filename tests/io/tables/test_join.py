import pandas as pd
import pytest

import knockon as ko
from tests.support.unit_tables import REFERENCE_UNITS, assert_reference_units


def test_join_of_several_tables_restores_all_columns(tmp_path):
    units = REFERENCE_UNITS
    survey = units[["unit", "age", "outcome"]].dropna(subset=["age", "outcome"], how="all")
    survey = pd.concat([survey, pd.DataFrame({"unit": [5], "age": 10, "outcome": 0})])
    survey = survey.sample(frac=1, random_state=0).rename(columns={"unit": "Code"})
    survey.to_csv(tmp_path / "survey.csv", sep=";", decimal=",", index=False)
    roster = units[["unit", "group"]].assign(age=units.age.where(units.unit % 2 == 0))
    assignment = units[["treatment"]].assign(code=units.unit.astype(float))

    experiment = ko.read_experiment(roster, join=[tmp_path / "survey.csv", assignment], join_on="code")
    assert_reference_units(experiment)
    assert experiment.notes[0] == "Left out joined rows that match no unit: 1."


def test_join_with_conflict_in_unused_column_keeps_first_table():
    experiment = ko.read_experiment(REFERENCE_UNITS, join=REFERENCE_UNITS[["unit"]].assign(age=1))
    assert_reference_units(experiment)
    assert experiment.notes == ("Kept the first table's 'age', where the joined table differs.",)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (REFERENCE_UNITS.rename(columns={"unit": "code"}), "`join_on`"),
        (REFERENCE_UNITS.assign(unit=range(24)), "match no unit"),
        (pd.concat([REFERENCE_UNITS, REFERENCE_UNITS.head(1)]), "'99990' twice"),
        (REFERENCE_UNITS.assign(treatment=0), "differ in column 'treatment'"),
    ],
)
def test_join_with_inconsistent_table_raises(table, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_experiment(REFERENCE_UNITS, join=table)
