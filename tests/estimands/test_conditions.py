"""The condition language of `population` and `mix`."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.estimands.conditions import evaluate_condition
from knockon.estimands.population import find_expression_columns, select_population


@pytest.fixture(scope="module")
def network():
    units = {
        "age": [9, 10, 11, None, 12, None],
        "sex": ["m", "f", None, "f", "m", None],
        "siblings": [2, 0, 1, 4, 2, 0],
        "male": [1, 0, None, 0, 1, 1],
        "city": ["Lima", " LIMA", "lima.", "Cusco", "R&D | lab", None],
        "code": ["a", "A", "b", "b", "b", "b"],
        "consent": ["Yes", "no", "yes", None, "no", "no"],
        "urban": [True, False, True, False, True, False],
        "class": [1, 1, 2, 2, 3, 3],
        "test score": [1, 2, 3, 4, 5, 6],
        "start": ["2019-01-05", "2019-03-01", "2020-01-01", None, "2018-12-31", "2019-02-01"],
        "OR": [0, 0, 0, 1, 1, 1],
        "badge": ["007", "007", "7", "8", "8", "8"],
        "group": ["7", "7", "8", "8", "10", "10"],
        "treatment": [0, 1] * 3,
    }
    edges = pd.DataFrame({"source": [0, 0], "target": [1, 2]})
    return ko.read_experiment(pd.DataFrame(units).assign(unit=range(6)), edges).network


@pytest.mark.parametrize(
    ("expression", "expected_indices"),
    [
        ("sex != 'm'", [1, 3]),
        ("not sex == 'm'", [1, 3]),
        ("~(sex == 'M')", [1, 3]),
        ("sex not in ['m']", [1, 3]),
        ("~sex.isin(['m'])", [1, 3]),
        ("sex not in []", [0, 1, 3, 4]),
        ("sex.isnull() or sex == ['f']", [1, 2, 3, 5]),
        ("age ** 0 == 1", [0, 1, 2, 4]),
        ("siblings and male", [0, 4]),
        ("age > 9 & male == 1 | siblings == 4", [3, 4]),
        ("9 < age <= 11", [1, 2]),
        ("age.between(9, 11)", [0, 1, 2]),
        ("age.between(9, 11, inclusive='left')", [0, 1]),
        ("-age in (-9, -12)", [0, 4]),
        ("(age + male).notna()", [0, 1, 4]),
        ("city == 'LIMA'", [0, 1, 2]),
        ("' lima. ' == city", [0, 1, 2]),
        ("city == 'R&D | lab'", [4]),
        ("code == 'A'", [1]),
        ("sex != code", [0, 1, 3, 4]),
        ("consent", [0, 2]),
        ("consent == 'YES'", [0, 2]),
        ("consent == False", [1, 4, 5]),
        ("urban == 'yes'", [0, 2, 4]),
        ("not urban", [1, 3, 5]),
        ("class == '2'", [2, 3]),
        ("`Test Score` % 2 == 0\n and degree == 0", [3, 5]),
        ("start >= '2019-02-01'", [1, 2, 5]),
        ("badge == '007'", [0, 1]),
        ("group in [7, 10]", [0, 1, 4, 5]),
        ("group < 9", [0, 1, 2, 3]),
        ("siblings < 9**9**9", [0, 1, 2, 3, 4, 5]),
    ],
)
def test_select_population_returns_the_matching_units(network, expression, expected_indices):
    assert np.flatnonzero(select_population(expression, network)).tolist() == expected_indices


def test_evaluate_condition_matches_sql_three_valued_logic():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice([0, 1, 2, np.nan], (200, 3)), columns=list("abc"))
    network = ko.read_experiment(table.assign(unit=table.index)).network

    def generate_condition(depth):
        if depth == 0:
            comparison = rng.choice(["== 1", "!= b", "< c + 1", "in (0, 2)", "not in (1, 2)", "* b >= 2"])
            return f"{rng.choice(list('abc'))} {comparison}"
        left = generate_condition(depth - 1)
        right = generate_condition(depth - 1)
        return rng.choice(
            [f"{left} and {right}", f"{left} or {right}", f"not ({left})", f"({left} or {right})"]
        )

    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("units", database)
        for _ in range(100):
            expression = str(generate_condition(3))
            query_result = database.execute(f"select {expression} from units").fetchall()
            expected = np.array(query_result, dtype=float).ravel()
            np.testing.assert_array_equal(evaluate_condition(expression, network, "condition"), expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("age.to_csv('written.csv') == 1", "may use only"),
        ("open('written.csv', 'w')", "may use only"),
        ("age.__class__ == 1", "may use only"),
        ("age.values[0] == 9", "may use only"),
        ("[x for x in age]", "may use only"),
        ("@age > 1", "may use only"),
        ("age = 10", "may use only"),
        ("age > 9 # and male", "may use only"),
        ("age < 1" + "0" * 400, "may use only"),
        ("'a' * 9**9 == sex", "can only be compared"),
        ("(" * 5000 + "male" + ")" * 5000, "may use only"),
        ("not " * 500 + "male", "nested more than"),
        ("male or " * 20_000 + "male", "longer than"),
        ("city == 'Lmia'", "no label 'Lmia', only 'Cusco', 'LIMA'"),
        ("city not in ['Cusco', 'Puno']", "no label 'Puno'"),
        ("group != 99", "no label '99'"),
        ("male == 'f'", "no label 'f', only numbers"),
        ("city == Lima", "Labels need quotes"),
        ("city > 1", "holds labels"),
        ("agee > 1", "Did you mean 'age'"),
        ("treatment == 1", "no baseline column 'treatment'"),
        ("age", "true or false for each unit"),
        ("1 < 2", "true or false for each unit"),
        ("age > 99", "selects no unit"),
    ],
    ids=lambda text: text[:30],
)
def test_select_population_with_an_invalid_expression_raises(
    network, expression, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ko.InputError, match=message):
        select_population(expression, network)
    assert not list(tmp_path.iterdir())


def test_select_population_prefers_a_column_named_group_to_the_group_role():
    units = pd.DataFrame({"school": [1, 1, 2, 2], "group": ["x", "y", "x", "y"]})
    network = ko.read_experiment(units, group="school").network
    assert select_population("group == 'y'", network).tolist() == [False, True, False, True]


def test_find_expression_columns_ignores_keywords_labels_and_methods(network):
    assert find_expression_columns("AGE.isna() or city == 'sex' or `test score` > 1", network) == {
        "AGE": "age",
        "city": "city",
        "test score": "test score",
    }


@pytest.mark.slow
@pytest.mark.parametrize("condition", ["sex != 'm'", "sex:F", "sex.isna()"])
def test_draw_with_quotas_applies_the_share_to_units_with_a_known_condition(condition):
    from knockon.twins.units.quota_sampling import draw_with_quotas  # imports torch

    rng = np.random.default_rng(0)

    def draw_rows(indices):
        return pd.DataFrame({"sex": pd.array(rng.choice(["m", "f", None], len(indices)), dtype="str")})

    sex = draw_with_quotas(draw_rows, np.zeros(1000, dtype=int), {condition: 0.8}, rng).sex
    share = sex.isna().mean() if "isna" in condition else (sex.dropna() == "f").mean()
    assert share == pytest.approx(0.8, abs=0.005)


@pytest.fixture(scope="module")
def dated_network():
    table = pd.DataFrame(
        {"grade": ["K", "9", "10"], "day": ["2019-12-31", "2020-01-02", None], "age": [5, 9, 12]}
    )
    return ko.read_experiment(table).network


def test_select_population_orders_iso_dates(dated_network):
    assert select_population("'2020-01-01' < day", dated_network).tolist() == [False, True, False]


def test_select_population_ordering_other_labels_raises(dated_network):
    with pytest.raises(ko.InputError, match="no order"):
        select_population("grade >= '9'", dated_network)


def test_select_population_evaluates_abs(dated_network):
    assert select_population("abs(age - 10) < 2", dated_network).tolist() == [False, True, False]
