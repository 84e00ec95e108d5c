import numpy as np

from knockon.designs import Bernoulli, Complete
from knockon.estimators import ESTIMATORS, Batch
from tests.support.estimator_data import build_analysis, get_dense_adjacency
from tests.support.oracles import build_experiment, draw_adjacency, estimate_rows


def test_horvitz_thompson_trimmed_population_is_unbiased(network_experiment):
    replication_count = 1000
    degree = get_dense_adjacency(network_experiment).sum(axis=1)
    analysis = build_analysis(
        network_experiment, Bernoulli(0.3), contrasts=["spillover"], min_probability=0.1
    )
    treatments = analysis.lottery.draw(replication_count, np.random.default_rng(0))
    outcomes = np.tile(degree.astype(float), (replication_count, 1))  # treatment has no effect
    (row,) = ESTIMATORS["horvitz-thompson"](Batch(analysis, treatments, outcomes))
    assert 0 < len(analysis.estimands[0].units) < 0.9 * len(degree)
    assert abs(row.estimate.mean()) < 3 * row.estimate.std() / np.sqrt(replication_count)


def test_wls_predictive_covariate_narrows_interval():
    rng = np.random.default_rng(0)
    treatment = rng.permutation(120) < 40
    covariate = rng.normal(size=120)
    outcome = 10 * covariate + rng.normal(size=120)
    adjacency = draw_adjacency(120, 2, rng)
    data = build_experiment(adjacency, covariates=["x"], treatment=treatment, outcome=outcome, x=covariate)
    rows = estimate_rows(data, Complete(), exposure="any")
    widths = rows.conf_high - rows.conf_low
    assert (widths["wls"] < widths["hajek"] / 5).all()
