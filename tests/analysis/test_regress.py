import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli

UNIT_COUNT = 750


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "group": np.arange(UNIT_COUNT) // 30,
            "treatment": rng.random(UNIT_COUNT) < 0.5,
            "outcome": rng.normal(size=UNIT_COUNT),
        }
    )


def test_regress_population_with_few_groups_does_not_cluster_by_group(table):
    experiment = ko.read_experiment(table.assign(pilot=table.group == 0))
    actual = ko.regress(experiment, Bernoulli(0.5), population="pilot == 1").tidy()
    expected = ko.regress(ko.read_experiment(table[table.group == 0]), Bernoulli(0.5)).tidy()
    assert actual.std_error.tolist() == pytest.approx(expected.std_error.tolist())


def test_regress_covariate_observed_in_one_cluster_has_no_balance_row(table):
    table["score"] = (table.index % 7).where(table.group == 0)
    rows = ko.regress(ko.read_experiment(table, covariates=["score"]), Bernoulli(0.5)).tidy()
    assert rows.model.tolist() == ["own"]


def test_regress_constant_outcome_with_covariates_raises(table):
    experiment = ko.read_experiment(table.assign(outcome=1, age=table.index % 7), covariates=["age"])
    with pytest.raises(ko.InputError, match="The outcome, and treatment or exposure, must vary"):
        ko.regress(experiment, Bernoulli(0.5))
