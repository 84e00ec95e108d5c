"""The standard errors of `regress`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import knockon as ko
from knockon.designs import Cluster, Complete
from tests.support.estimator_data import (
    compute_coverage,
    draw_paired_group_trials,
    get_grouped_experiment,
    make_blocked_table,
    make_paired_groups,
)


def test_regress_clustered_by_group_matches_statsmodels():
    data = get_grouped_experiment()
    network = data.network
    table = network.units.assign(
        outcome=data.outcome,
        treatment=data.treatment.astype(float),
        treated_count=network.count_neighbours(data.treatment),
        degree=network.degree,
    )
    formulas = {
        "count": "outcome ~ treatment + treated_count + degree + age + C(group)",
        "balance": "age ~ treatment + treated_count + degree + C(group)",
    }
    rows = ko.regress(data, Complete(block="group"), adjust="degree").tidy().set_index(["model", "term"])
    for model, formula in formulas.items():
        fit = smf.ols(formula, table).fit(cov_type="cluster", cov_kwds={"groups": network.groups}, use_t=True)
        expected = pd.concat([fit.params, fit.bse, fit.pvalues], axis=1).loc[["treatment", "treated_count"]]
        actual = rows.loc[model].loc[["treatment", "per treated neighbour"]]
        np.testing.assert_allclose(actual[["estimate", "std_error", "p_value"]], expected, rtol=1e-5)


def test_regress_pairs_as_groups_gives_paired_error():
    table = make_blocked_table(np.random.default_rng(6), 30, 2, [1]).drop(columns="cluster")
    design = Complete(block="block")
    expected = ko.regress(ko.read_experiment(table), design).tidy()
    actual = ko.regress(ko.read_experiment(table, group="block"), design).tidy()
    assert actual.std_error[0] == pytest.approx(expected.std_error[0], rel=0.02)


@pytest.mark.slow
def test_regress_pair_effects_with_clusters_keeps_coverage():
    data = make_paired_groups(30)
    design = Cluster(0.5, block="pair")
    treatments, outcomes = draw_paired_group_trials(data, design.lottery(data.network), 150)
    tables = [
        ko.regress(replace(data, treatment=treatment, outcome=outcome), design).tidy()
        for treatment, outcome in zip(treatments, outcomes, strict=True)
    ]
    assert compute_coverage(pd.concat(tables), 0) > 0.9
