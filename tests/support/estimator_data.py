"""Seeded experiments and helpers that the tests of estimators and variances share."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import knockon as ko
from knockon.designs import Complete
from knockon.estimators import ESTIMATORS, Analysis
from tests.support.oracles import build_experiment, draw_adjacency, draw_grouped_experiment

WEIGHTING_ESTIMATORS = ["horvitz-thompson", "hajek", "wls"]
NUMERIC_ROW_FIELDS = ["estimate", "std_error", "conf_low", "conf_high", "p_value"]


def build_analysis(data, design, **options):
    lottery = design.lottery(data.network, data.treatment)
    return Analysis.from_options(data.network, lottery, np.isfinite(data.outcome), **options)


def stack_rows(estimator_name, batch):
    """Run an estimator, and return each numeric field of its rows as an array of shape (contrasts, R)."""
    rows = list(ESTIMATORS[estimator_name](batch))
    return {field: np.array([getattr(row, field) for row in rows]) for field in NUMERIC_ROW_FIELDS}


def compute_coverage(rows, truth):
    """Return the share of the intervals that contain `truth`. `rows` is a `Row` or a table."""
    return np.mean((rows.conf_low <= truth) & (truth <= rows.conf_high))


def measure_peak_bytes(function):
    """Call `function`, and return its result and its peak allocation."""
    tracemalloc.start()
    try:
        result = function()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return result, peak_bytes


def get_dense_adjacency(data):
    return data.network.undirected_adjacency.toarray().astype(bool)


@cache
def get_network_experiment():
    """Return 300 units on a random graph, treated at rate 0.3, with two covariates and a block column."""
    rng = np.random.default_rng(3)
    unit_count = 300
    adjacency = draw_adjacency(unit_count, 3, rng)
    treatment = rng.random(unit_count) < 0.3
    age = rng.normal(40, 9, unit_count)
    kind = rng.choice(["a", "b", "c"], unit_count)
    outcome = adjacency.sum(axis=1) + treatment + age / 10 + rng.normal(size=unit_count)
    return build_experiment(
        adjacency,
        "undirected",
        covariates=["age", "kind"],
        treatment=treatment,
        outcome=outcome,
        age=age,
        kind=kind,
        block=np.arange(unit_count) % 4,
    )


@cache
def get_grouped_experiment():
    """Return 30 groups of 12 units, with ties and complete randomization within groups, and spillovers."""
    rng = np.random.default_rng(2)
    data = draw_grouped_experiment(rng, 30, 12, age=rng.normal(size=360), covariates=["age"])
    network = data.network
    (treatment,) = Complete(0.4, block="group").lottery(network).draw(1, rng)
    outcome = treatment + network.count_neighbours(treatment) + network.groups % 3 + rng.normal(size=360)
    return replace(data, treatment=treatment, outcome=outcome)


def make_blocked_table(rng, block_count, block_size, treated_counts, cluster_size=1):
    """Return a unit table in which blocks explain nearly all of the outcome. The treatment effect is 2.

    Args:
        block_size: The number of clusters in a block.
        treated_counts: The numbers of treated clusters, which are repeated over the blocks.
    """
    cluster = np.arange(block_count * block_size * cluster_size) // cluster_size
    block = cluster // block_size
    covariate = rng.normal(size=len(cluster))
    block_assignments = [
        rng.permutation(block_size) < count for count in np.resize(treated_counts, block_count)
    ]
    treatment = np.concatenate(block_assignments)[cluster]
    noise = rng.normal(size=cluster.max() + 1)[cluster] + 0.5 * rng.normal(size=len(cluster))
    outcome = 10 * rng.normal(size=block_count)[block] + 2 * treatment + covariate + noise
    return pd.DataFrame(
        {"block": block, "cluster": cluster, "x": covariate, "treatment": treatment, "outcome": outcome}
    )


def make_paired_groups(group_count, group_size=10):
    """Return units without ties or outcomes, whose groups are matched in the column `pair`."""
    groups = np.arange(group_count * group_size) // group_size
    return ko.read_experiment(pd.DataFrame({"group": groups, "pair": [f"p{group // 2}" for group in groups]}))


def draw_paired_group_trials(data, lottery, replication_count):
    """Return assignments and outcomes, shape (R, N), with random group effects and no treatment effect."""
    rng = np.random.default_rng(0)
    network = data.network
    treatments = lottery.draw(replication_count, rng)
    outcomes = [
        rng.normal(size=network.group_count)[network.groups] + rng.normal(size=len(network))
        for _ in treatments
    ]
    return treatments, np.array(outcomes)
