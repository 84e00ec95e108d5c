"""Coverage and width of the weighting estimators' intervals over a grid of networks, outcomes and designs.

    python benchmarks/interval_coverage.py [--seed S] [--reps R] [--variance NAME] [--csv FILE]

Width is the median interval's, over that of 1.96 true standard deviations either side. `bound` is the same
ratio for the root of the mean squared standard error: what the conservative variance alone costs.
"""

import argparse
from dataclasses import dataclass
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, GraphCluster, TwoStage

GRAPHS = ["random", "heavy-tailed", "geometric"]
OUTCOMES = ["normal", "skewed", "binary", "per-friend", "uneven"]
SIZES = [60, 300, 1500]  # the first has about 10 units in each of the rarer exposures
ESTIMATORS = ["horvitz-thompson", "hajek", "wls"]
POPULATION_COUNT = 10
MIN_INTERVALS = 200  # in a cell; a design may reach `global` in only a few populations
GROUP_SIZE = 10
SETTINGS = {  # each design, its exposure and its sizes
    "bernoulli": (Bernoulli(0.3), None, SIZES),
    "complete": (Complete(0.3), None, SIZES),
    "shares": (Complete(0.4), "share:0.4", SIZES[1:]),
    "cluster": (Cluster(0.5), "group", [100, 300, 1500]),
    "graph-cluster": (GraphCluster(0.5, size=8), None, SIZES[1:]),
    "two-stage": (TwoStage([0, 0.4]), "any,group", [400, 1500]),
}


@dataclass(frozen=True)
class GridWorld(ko.worlds.World):
    """Outcomes rise with degree and differ between groups, and effects vary between units."""

    graph: str
    outcome: str
    size: int
    grouped: bool  # whether ties stay within groups

    def describe(self):
        return f"{self.outcome} outcomes on {self.graph} graphs"

    def draw_graph(self, n, rng):
        seed = int(rng.integers(2**31))
        if self.graph == "random":
            return nx.fast_gnp_random_graph(n, 3 / n, seed)
        if self.graph == "geometric":
            return nx.random_geometric_graph(n, np.sqrt(3.3 / np.pi / n), seed=seed)
        degrees = 1 + rng.pareto(1.5, n)
        return nx.expected_degree_graph(3 * degrees / degrees.mean(), seed, selfloops=False)

    def draw(self, scale, rng):
        n = self.size
        groups = np.arange(self.size) // GROUP_SIZE
        graphs = (
            [self.draw_graph(GROUP_SIZE, rng) for _ in range(n // GROUP_SIZE)]
            if self.grouped
            else [self.draw_graph(n, rng)]
        )
        edges = nx.to_pandas_edgelist(nx.disjoint_union_all(graphs))
        data = ko.read_experiment(pd.DataFrame({"unit": range(n), "group": groups}), edges)
        network = data.network
        noise = 0.9 * rng.normal(size=n) + 0.45 * rng.normal(size=n // GROUP_SIZE)[groups]
        latent = 0.3 * np.log1p(network.degree) + noise
        effect_multiplier = rng.uniform(0.5, 1.5, n)

        def compute_outcomes(z):
            treated_count = network.count_neighbours(z)
            dose = np.log1p(treated_count) if self.outcome == "per-friend" else treated_count > 0
            score = latent + effect_multiplier * (0.4 * z + 0.25 * dose)
            score = score + 2 * noise * z * (self.outcome == "uneven")
            return {"skewed": np.exp(score), "binary": 1.0 * (score > 1.6)}.get(self.outcome, 2 + score)

        return ko.worlds.Population(data, compute_outcomes)


def measure_cell(setting, graph, outcome, size, reps, variance, seed):
    design, exposure, _ = SETTINGS[setting]
    world = GridWorld(graph, outcome, size, grouped=setting in ("cluster", "two-stage"))
    options = {"exposure": exposure, "estimators": ESTIMATORS, "variance": variance}
    runs = ko.compare(
        world, design, reps=reps, populations=POPULATION_COUNT, rng=seed, jobs=1, **options
    ).runs()
    runs = runs[runs.truth.notna()]
    if exposure:  # which need not be right, and so `global` is run without it
        options |= {"exposure": None, "contrasts": ["global"]}
        default = ko.compare(
            world, design, reps=reps, populations=POPULATION_COUNT, rng=seed, jobs=1, **options
        )
        runs = pd.concat([runs[runs.contrast != "global"], default.runs()], ignore_index=True)
    has_estimate = (
        runs[runs.estimator == "hajek"].set_index(["contrast", "population", "rep"]).estimate.notna()
    )
    runs = runs[
        has_estimate.reindex(pd.MultiIndex.from_frame(runs[["contrast", "population", "rep"]])).to_numpy()
    ]
    runs = runs[runs.estimate.notna()]  # wls cannot tell exposure from degree in a few tiny samples
    sd = runs.groupby(["contrast", "estimator", "population"]).estimate.transform("std")
    width = runs.conf_high - runs.conf_low
    summary = (
        runs.assign(
            coverage=(runs.conf_low <= runs.truth) & (runs.truth <= runs.conf_high),
            width=width / (3.92 * sd),
            bound=(runs.std_error / sd) ** 2,
            no_interval=~(width > 0),
        )
        .groupby(["contrast", "estimator"])
        .agg({"coverage": "mean", "width": "median", "bound": "mean", "no_interval": "sum", "rep": "size"})
    )
    return (
        summary.query("rep >= @MIN_INTERVALS")
        .reset_index()
        .assign(bound=lambda rows: rows.bound**0.5, setting=setting, graph=graph, outcome=outcome, size=size)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reps", type=int, default=2000)
    parser.add_argument("--variance", default="guarded")
    parser.add_argument("--csv")
    arguments = parser.parse_args()
    cells = [
        (setting, *rest) for setting in SETTINGS for rest in product(GRAPHS, OUTCOMES, SETTINGS[setting][2])
    ]
    jobs = (
        delayed(measure_cell)(*cell, arguments.reps, arguments.variance, [arguments.seed, k])
        for k, cell in enumerate(cells)
    )
    rows = pd.concat(Parallel(-1)(jobs), ignore_index=True)
    if arguments.csv:
        rows.to_csv(arguments.csv, index=False)
    measures = {
        "cells": ("coverage", "size"),
        "least coverage": ("coverage", "min"),
        "under 93%": ("coverage", lambda values: np.sum(values < 0.93)),
        "median width": ("width", "median"),
        "most width": ("width", "max"),
        "over 1.5": ("width", lambda values: np.sum(values > 1.5)),
        "most bound": ("bound", "max"),
        "no interval": ("no_interval", "sum"),
    }
    for keys in (["estimator"], ["setting", "size"], ["setting"], ["outcome"], [rows.contrast == "global"]):
        print(rows.groupby(keys, sort=False).agg(**measures).round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
