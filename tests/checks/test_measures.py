from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
from scipy import stats

from knockon.checks.keys import MeasureKey, MeasureKind
from knockon.checks.measures import build_measures
from knockon.checks.unit_statistics import UnitStatistics
from tests.support.check_tables import compute_unit_statistics, draw_table


def evaluate_measure(key, data, real):
    (measure,) = (measure for measure in build_measures(data, real) if measure.key == key)
    return measure.evaluate(np.ones(len(data)))


@pytest.fixture(scope="module")
def network(example_experiment):
    """The example network, with a categorical column `sex` and a numeric column `rank`."""
    units = example_experiment.network.units
    units = units.assign(sex=np.where(units.male == 1, "m", "f"), rank=np.arange(len(units)) % 50.0)
    return replace(example_experiment.network, units=units)


@pytest.fixture(scope="module")
def statistics(example_experiment, network):
    return UnitStatistics.from_experiment(replace(example_experiment, network=network), ["sex", "rank"])


@pytest.fixture(scope="module")
def graph(network):
    graph = nx.from_scipy_sparse_array(network.undirected_adjacency)
    for name in ("sex", "rank"):
        nx.set_node_attributes(graph, dict(enumerate(network.units[name])), name)
    return graph


@pytest.mark.parametrize(
    ("key", "compute_expected"),
    [
        (MeasureKey(MeasureKind.TRANSITIVITY), nx.transitivity),
        (
            MeasureKey(MeasureKind.HOMOPHILY, "sex"),
            lambda graph: nx.attribute_assortativity_coefficient(graph, "sex"),
        ),
        (
            MeasureKey(MeasureKind.HOMOPHILY, "rank"),
            lambda graph: nx.numeric_assortativity_coefficient(graph, "rank"),
        ),
        (
            MeasureKey(MeasureKind.TWO_HOP_REACH_MEAN),
            lambda graph: np.mean([len(nx.ego_graph(graph, node, 2)) - 1 for node in graph]),
        ),
    ],
    ids=["transitivity", "categorical homophily", "numeric homophily", "two-hop reach"],
)
def test_network_measure_matches_networkx(statistics, graph, key, compute_expected):
    assert evaluate_measure(key, statistics, statistics) == pytest.approx(compute_expected(graph))


def test_marginal_discrepancy_matches_kolmogorov_smirnov_statistic():
    rng = np.random.default_rng(0)
    real = compute_unit_statistics(draw_table(rng, 800))
    shifted = compute_unit_statistics(draw_table(rng, 3000, shift=0.3))
    key = MeasureKey(MeasureKind.MARGINAL, "a")
    discrepancy = abs(evaluate_measure(key, real, real) - evaluate_measure(key, shifted, real)).max()
    assert discrepancy == pytest.approx(stats.ks_2samp(real.table.a, shifted.table.a).statistic, abs=0.01)
