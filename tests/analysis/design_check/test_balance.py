import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from knockon.analysis.design_check.balance import (
    CLUSTER_SHARE,
    GROUP_SHARE,
    NEIGHBOUR_SHARE,
    OWN_TREATMENT,
    compute_balance,
)
from knockon.analysis.design_check.tail_probabilities import (
    StratifiedSample,
    compute_overdispersion_p_value,
    compute_sum_p_value,
)
from knockon.data import Network
from knockon.designs import Bernoulli, Cluster, Complete, Draws, GraphCluster, TwoStage
from tests.support.oracles import draw_adjacency


def make_sample(treated, probability, stratum_size, fixed_count=True):
    strata = np.arange(len(treated)) // stratum_size
    return StratifiedSample(
        treated, np.full(len(treated), probability), strata, np.full(strata.max() + 1, fixed_count)
    )


def make_network(rng, group_count=40, group_size=15):
    size = group_count * group_size
    groups = np.arange(size) // group_size
    units = pd.DataFrame(
        {
            "group": groups,
            "pair": np.arange(size) // 2,
            "skewed": np.where(rng.random(size) < 0.1, np.nan, rng.lognormal(0, 3, size)),
            "rare": rng.random(size) < 0.02,
            "by_group": rng.lognormal(0, 2, group_count)[groups],
            "category": rng.zipf(1.5, size).astype(str),
        }
    )
    return Network(units, sparse.csr_array(draw_adjacency(size, 2, rng)), "group")


def compute_p_values(network, design, treatment, values):
    network = Network(network.units.assign(tested=values), network.nominations, network.group)
    rows = compute_balance(network, design.lottery(network, treatment), treatment, ["tested"])
    return rows.set_index("statistic").p_value


@pytest.mark.parametrize(("size", "marked", "hits"), [(1000, 12, 9), (1000, 300, 100), (60, 20, 11)])
def test_sum_p_value_of_indicator_matches_hypergeometric(size, marked, hits):
    index = np.arange(size)
    treated = (index < hits) | (index >= size - size // 5 + hits)
    p_value = compute_sum_p_value(make_sample(treated, 0.2, size), (index < marked) * 1.0)
    assert p_value == pytest.approx(2 * stats.hypergeom.sf(hits - 1, size, marked, size // 5), rel=0.3)


def test_sum_p_value_under_bernoulli_matches_binomial():
    index = np.arange(400)
    treated = (index < 130) | (index >= 330)
    p_value = compute_sum_p_value(make_sample(treated, 0.5, 400, fixed_count=False), (index < 200) * 1.0)
    assert 1 <= p_value / (2 * stats.binom.sf(259, 400, 0.5)) < 1.5  # centring halves the lattice span


@pytest.mark.parametrize(("size", "stratum_count", "count"), [(20, 1, 10), (2, 18, 1), (4, 7, 2), (5, 8, 1)])
def test_sum_p_value_of_ranks_matches_enumeration(size, stratum_count, count):
    ranks = np.random.default_rng(0).permutation(size * stratum_count).astype(float)
    choices = np.eye(size, dtype=bool)[list(itertools.combinations(range(size), count))].any(axis=1)
    totals = np.zeros(())
    for stratum in ranks.reshape(stratum_count, size):
        totals = np.add.outer(totals, choices @ stratum)
    for index in np.argsort(-totals.ravel())[[3, 30, 300]]:
        treated = choices[list(np.unravel_index(index, totals.shape))].ravel()
        exact = 2 * np.mean(totals >= totals.flat[index])
        assert 0.6 < compute_sum_p_value(make_sample(treated, count / size, size), ranks) / exact < 1.5


@pytest.mark.slow
def test_overdispersion_p_value_is_valid_over_all_assignments():
    assignments = np.eye(14, dtype=bool)[list(itertools.combinations(range(14), 7))].any(axis=1)
    p_values = np.sort(
        [compute_overdispersion_p_value(make_sample(z, 0.5, 14), np.arange(14) // 7) for z in assignments]
    )
    assert p_values[0] < 0.05
    assert (p_values >= np.arange(1, len(p_values) + 1) / len(p_values)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [
        Bernoulli(0.1),
        Complete(0.5, block="pair"),
        Cluster(0.2),
        GraphCluster(0.5, size=5),
        TwoStage([0, 0.3, 0.6]),
    ],
    ids=str,
)
def test_compute_balance_baseline_columns_are_rarely_significant(design):
    rng = np.random.default_rng(0)
    network = make_network(rng)
    columns = ["skewed", "rare", "by_group", "category"]
    p_values = pd.concat(
        compute_balance(network, design.lottery(network, z), z, columns).p_value
        for z in design.lottery(network).draw(15, rng)
    )
    assert p_values.min() > 1e-4
    assert np.mean(p_values < 0.05) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    "design",
    [Bernoulli(0.4), Complete(0.4), TwoStage([0.2, 0.8]), Draws(lambda _, rng: rng.random(600) < 0.4)],
    ids=lambda design: design.kind,
)
def test_compute_balance_detects_each_kind_of_effect(design):
    rng = np.random.default_rng(1)
    network = make_network(rng)
    z = design.lottery(network).draw(1, rng)[0]
    noise = rng.normal(size=600)
    for values, statistic in [
        (np.exp(3 * (z + noise)), OWN_TREATMENT),
        (noise * (1 + 2 * z), OWN_TREATMENT),
        (np.where(rng.random(600) < 0.4 * z, np.nan, noise), OWN_TREATMENT),
        ((rng.integers(60, size=600) + 30 * z).astype(str), OWN_TREATMENT),
        (3 * network.average_neighbours(z) + noise, NEIGHBOUR_SHARE),
        (
            30 * network.average_groups(z) + noise,
            CLUSTER_SHARE if design.kind == "two-stage" else GROUP_SHARE,
        ),
    ]:
        assert compute_p_values(network, design, z, values)[statistic] < 1e-5
