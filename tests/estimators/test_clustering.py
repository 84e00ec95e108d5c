"""The clusters of dependent units that an analysis finds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Draws, TwoStage
from knockon.estimators import Analysis
from tests.support.estimator_data import make_paired_groups, measure_peak_bytes

GROUPS = np.arange(200) // 10
ALL_MEASURED = np.ones(200, dtype=bool)


@pytest.fixture(scope="module")
def ungrouped_network():
    """The units have a column named `group`, which the network does not treat as its groups."""
    return replace(make_paired_groups(20).network, group=None)


def test_clusters_implied_by_draws_are_detected(ungrouped_network):
    draws = TwoStage([0, 0.5]).lottery(ungrouped_network).draw(2000, np.random.default_rng(0))
    analysis = Analysis.from_options(ungrouped_network, Draws(draws).lottery(ungrouped_network), ALL_MEASURED)
    codes, _ = pd.factorize(analysis.clusters)
    np.testing.assert_array_equal(codes, GROUPS)


@pytest.mark.slow
def test_clusters_implied_by_exposure_function_are_detected(ungrouped_network):
    def compute_group_exposure(_, treatment):
        return np.bincount(GROUPS, treatment)[GROUPS] > 2

    lottery = Bernoulli(0.3).lottery(ungrouped_network)
    analysis = Analysis.from_options(
        ungrouped_network, lottery, ALL_MEASURED, exposure=compute_group_exposure
    )
    codes, _ = pd.factorize(analysis.clusters)
    np.testing.assert_array_equal(codes, GROUPS)


def test_clusters_of_independent_draws_are_none(ungrouped_network):
    draws = Bernoulli(0.3).lottery(ungrouped_network).draw(2000, np.random.default_rng(0))
    assert Draws(draws).lottery(ungrouped_network).clusters is None


def test_clusters_merges_groups_in_linear_memory():
    indices = np.arange(20_000)
    network = ko.read_experiment(pd.DataFrame({"group": indices // 2, "half": indices // 10_000})).network
    lottery = Cluster(0.5, cluster="half").lottery(network)
    analysis = Analysis.from_options(network, lottery, lottery.eligible, exposure="group")
    clusters, peak_bytes = measure_peak_bytes(lambda: analysis.clusters)
    assert pd.crosstab(clusters, network.units.half).to_numpy().tolist() == [[10_000, 0], [0, 10_000]]
    assert peak_bytes < 10_000_000
