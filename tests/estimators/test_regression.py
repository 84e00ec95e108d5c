from itertools import combinations, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from knockon.designs import Bernoulli, Cluster, Complete
from knockon.estimators import ESTIMATORS, Analysis, Batch
from tests.support.estimator_data import (
    build_analysis,
    compute_coverage,
    draw_paired_group_trials,
    get_dense_adjacency,
    get_network_experiment,
    make_paired_groups,
)
from tests.support.oracles import build_experiment, compute_default_exposures, draw_adjacency, estimate_rows


@pytest.fixture(scope="module")
def bernoulli_rows():
    return estimate_rows(get_network_experiment(), Bernoulli(0.3), min_probability=0)


def build_dense_controls(data):
    covariates = pd.get_dummies(data.network.units[["age", "kind"]], drop_first=True, dtype=float)
    return np.column_stack([get_dense_adjacency(data).sum(axis=1), covariates])


def compute_statsmodels_spillover(data, *, is_weighted):
    """Return the t test of d01 - d00 among the units with ties, under Bernoulli(0.3)."""
    adjacency = get_dense_adjacency(data)
    degree = adjacency.sum(axis=1)
    has_ties = degree > 0
    exposures = compute_default_exposures(adjacency, data.treatment)
    own_probabilities = np.where(exposures >= 2, 0.3, 0.7)
    neighbour_probabilities = np.where(exposures % 2, 1 - 0.7**degree, 0.7**degree)
    weights = 1 / (own_probabilities * neighbour_probabilities)[has_ties] if is_weighted else 1
    regressors = np.column_stack([exposures[:, None] == np.arange(4), build_dense_controls(data)])
    fit = sm.WLS(data.outcome[has_ties], regressors[has_ties], weights).fit(cov_type="HC2")
    return fit.t_test(np.r_[-1, 1, np.zeros(6)])


def test_ols_matches_statsmodels(network_experiment, bernoulli_rows):
    expected = compute_statsmodels_spillover(network_experiment, is_weighted=False)
    row = bernoulli_rows.loc["ols", "spillover"]
    assert row.estimate == pytest.approx(expected.effect.item())
    assert row.std_error == pytest.approx(expected.sd.item())


def test_wls_estimate_matches_statsmodels(network_experiment, bernoulli_rows):
    expected = compute_statsmodels_spillover(network_experiment, is_weighted=True)
    assert bernoulli_rows.estimate["wls", "spillover"] == pytest.approx(expected.effect.item())


@pytest.mark.slow
def test_ols_pair_effects_with_clusters_keeps_coverage():
    data = make_paired_groups(30)
    lottery = Cluster(0.5, block="pair").lottery(data.network)
    treatments, outcomes = draw_paired_group_trials(data, lottery, 150)
    analysis = Analysis.from_options(
        data.network, lottery, lottery.eligible, covariates=["pair"], contrasts=["cluster-total"]
    )
    (row,) = ESTIMATORS["ols"](Batch(analysis, treatments, outcomes))
    assert compute_coverage(row, 0) > 0.9


def test_exposure_regression_matches_dense_implementation(network_experiment, bernoulli_rows):
    data = network_experiment
    adjacency = get_dense_adjacency(data)
    degree = adjacency.sum(axis=1)
    has_ties = degree > 0
    share = adjacency @ data.treatment.astype(float) / np.maximum(degree, 1)
    treatment_regressors = np.column_stack([data.treatment, share, data.treatment * share])
    # These span the expectations of the treatment regressors.
    fixed_regressors = [np.ones(len(degree)), has_ties, build_dense_controls(data)]
    regressors = np.column_stack(
        [treatment_regressors, treatment_regressors * degree[:, None], *fixed_regressors]
    )
    fit = sm.OLS(data.outcome, regressors).fit()
    hc2_residuals = fit.resid / np.sqrt(1 - fit.get_influence().hat_matrix_diag)
    kernel = nx.floyd_warshall_numpy(nx.Graph(adjacency)) <= 2

    # For each contrast: the change in each treatment regressor between its arms, and its population.
    all_units = np.ones(len(degree), dtype=bool)
    share_if_exposed = 0.3 / (1 - 0.7 ** np.maximum(degree, 1))
    contrasts = {
        "average-direct": ([1, 0, 0.3 * has_ties], all_units),
        "spillover": ([0, share_if_exposed, 0], has_ties),
        "direct": ([1, 0, 0], all_units),
        "both": ([1, share_if_exposed, share_if_exposed], has_ties),
        "global": ([1, has_ties, has_ties], all_units),
    }
    rows = bernoulli_rows.loc["exposure-regression"]
    for name, (changes, population) in contrasts.items():
        contrast = np.zeros(regressors.shape[1])
        for index, (moderator, change) in enumerate(product([np.ones(len(degree)), degree], changes)):
            contrast[index] = np.mean((change * moderator)[population])
        scores = contrast @ np.linalg.pinv(regressors) * hc2_residuals
        assert rows.estimate[name] == pytest.approx(contrast @ fit.params)
        assert rows.std_error[name] ** 2 == pytest.approx(max(scores @ kernel @ scores, scores @ scores))


def test_exposure_regression_blocked_design_recovers_linear_response():
    adjacency = draw_adjacency(10, 3, np.random.default_rng(0))
    treated_sets = product(combinations(range(5), 2), combinations(range(5, 10), 2))
    treatments = np.array([np.isin(range(10), first + second) for first, second in treated_sets])
    share = treatments @ (adjacency / np.maximum(adjacency.sum(axis=1), 1)[:, None]).T
    outcomes = 2 * treatments + 3 * share - treatments * share
    data = build_experiment(adjacency, block=np.arange(10) // 5, treatment=treatments[0], outcome=outcomes[0])
    # Ten units cannot fit the interactions with degree.
    analysis = build_analysis(
        data, Complete(block="block"), contrasts=["spillover", "direct", "both", "d11-d10"], degree=False
    )
    batch = Batch(analysis, treatments, outcomes)
    # Horvitz-Thompson's mean over all assignments is the truth, which a correct model finds in each one.
    true_effects = [row.estimate.mean() for row in ESTIMATORS["horvitz-thompson"](batch)]
    estimates = [np.nanmedian(row.estimate) for row in ESTIMATORS["exposure-regression"](batch)]
    assert estimates == pytest.approx(true_effects)
