"""`fit` as a whole: reproducibility, and the data that it accepts."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko


def test_fit_gives_identical_bytes_for_any_row_order(example_experiment, minimal_training):
    def fit_shuffled(shuffle_seed):
        units = example_experiment.units().sample(frac=1, random_state=shuffle_seed)
        edges = example_experiment.edges().sample(frac=1, random_state=shuffle_seed)
        return ko.fit(ko.read_experiment(units, edges, treatment="won", outcome="minutes"), rng=5)

    assert fit_shuffled(0).to_bytes() == fit_shuffled(1).to_bytes()


@pytest.mark.parametrize(
    "columns",
    [
        {"colour": list("abc") * 20},
        {"outcome": [3] * 60},
        {"treatment": [0, 1] * 30},
        {"colour": ["a", "b", None] * 20, "kind": ["x"] * 60, "outcome": ["no", "yes"] * 30},
    ],
)
def test_fit_of_minimal_table_reproduces_its_values(minimal_training, columns):
    table = pd.DataFrame(columns)
    units = ko.sample(ko.fit(ko.read_experiment(table), rng=0), rng=0).units()
    assert len(units) == 60
    for name, values in table.items():
        assert set(units[name].fillna("blank")) == set(values.fillna("blank"))


def test_fit_rejects_too_few_units():
    with pytest.raises(ko.InputError, match="at least 30 units"):
        ko.fit(ko.read_experiment(pd.DataFrame({"outcome": range(12)})))


def draw_table_with_ids(rng, unit_count=400):
    entered = rng.random(unit_count) < 0.6
    treatment = entered & (rng.random(unit_count) < 0.4)
    return pd.DataFrame(
        {
            "pupil": [f"name{index}" for index in range(unit_count)],
            "row": range(unit_count),
            "household_id": rng.integers(150, size=unit_count),
            "unit": range(unit_count),
            "best_friend": rng.integers(unit_count, size=unit_count),
            "group": np.arange(unit_count) // 20,
            "classroom": 301 + np.arange(unit_count) // 20,
            "age": rng.integers(8, 14, unit_count),
            "income": rng.lognormal(10, 1, unit_count).round(),
            "entered": entered,
            "treatment": treatment,
        }
    )


def test_fit_by_default_omits_ids_and_detects_eligibility(minimal_training):
    schema = ko.fit(ko.read_experiment(draw_table_with_ids(np.random.default_rng(0))), rng=0).schema
    assert schema.covariates == ["age", "income"]
    assert schema.eligibility_column == "entered"


@pytest.mark.parametrize(
    "draw_column",
    [
        lambda treatment, rng: treatment & (rng.random(len(treatment)) < 0.6),
        lambda treatment, rng: 5 * treatment + rng.normal(size=len(treatment)),
        lambda treatment, rng: np.where(treatment, 1, np.nan),
    ],
    ids=["compliance", "shifted mean", "missing if untreated"],
)
def test_fit_rejects_unnamed_post_treatment_column(draw_column):
    rng = np.random.default_rng(0)
    table = draw_table_with_ids(rng)
    table["later"] = draw_column(table.treatment, rng)
    with pytest.raises(ko.InputError, match="'later' looks caused by the treatment"):
        ko.fit(ko.read_experiment(table))
