"""Coverage of the default intervals, for the planted rules under each kind of design, with and without ties.

    python benchmarks/defaults.py [--seed S] [--reps R] [--sizes N ...] [--csv FILE]

Only the design is stated. A cell is one combination of rule, design, network, contrast and estimator. Its
coverage is over the runs that give an interval. A rule is *local* if its spillovers stay within one tie or,
without ties, within the group. Without ties, the rules treat the other members of a group as neighbours.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from planted import FURTHER, RULES, Units

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, GraphCluster, TwoStage

GROUP_SIZE = 20
MEAN_NOMINATION_COUNT = 1.6
BETWEEN_GROUP_TIE_SHARE = 0.1
POPULATION_COUNT = 20
MIN_INTERVAL_COUNT = 200  # for a cell to be summarized
NORMAL_INTERVAL_WIDTH = 3.92  # of a 95% interval, in standard errors
CELL_COLUMNS = ["network", "size", "design", "rule", "contrast", "estimator"]

DESIGN_BASED_ESTIMATORS = ["horvitz-thompson", "hajek", "wls", "hudgens-halloran"]
DESIGNS = {
    "bernoulli": Bernoulli(0.5),
    "blocked": Complete(0.3, block="group"),
    "paired": Complete(0.5, block="pair"),
    "cluster": Cluster(0.5),
    "paired clusters": Cluster(0.5, block="group_pair"),
    "graph-cluster": GraphCluster(0.5, size=10),
    "two-stage": TwoStage([0.25, 0.75]),
}
# Both are keyed by the kind of network.
CONTRASTS = {"ties": None, "no ties": ["average-direct", "cluster-total", "global"]}
NONLOCAL_RULES = {"ties": {"two-hop", "saturation", "contagion"}, "no ties": set()}


def compute_rare_outcome(units, treatment):
    """A binary outcome that is one only in the upper tail of a latent score."""
    return 1.0 * (units.baseline + 0.2 * treatment + 0.2 * units.share(treatment) > 4.7)


ALL_RULES = RULES | FURTHER | {"rare": compute_rare_outcome}


def make_experiment(size, rng):
    """Generate `size` units in equal groups. Units with a low index in their group receive more ties."""
    groups = np.arange(size) // GROUP_SIZE
    trait = rng.normal(size=size)
    source = np.repeat(np.arange(size), rng.poisson(MEAN_NOMINATION_COUNT, size))
    is_between_groups = rng.random(len(source)) < BETWEEN_GROUP_TIE_SHARE
    target_groups = np.where(is_between_groups, rng.choice(groups, len(source)), groups[source])
    target = GROUP_SIZE * target_groups + (GROUP_SIZE * rng.random(len(source)) ** 1.5).astype(int)
    # Units are matched on the trait, within their group.
    pairs = np.lexsort((trait, groups)).argsort() // 2
    units = pd.DataFrame(
        {"unit": range(size), "group": groups, "group_pair": groups // 2, "pair": pairs, "trait": trait}
    )
    return ko.read_experiment(units, pd.DataFrame({"source": source, "target": target}), covariates=["trait"])


@dataclass(frozen=True)
class DefaultsWorld(ko.worlds.World):
    """Populations from `make_experiment`, whose outcomes follow one of `ALL_RULES`."""

    rule: str
    size: int
    has_ties: bool

    def describe(self):
        return f"the rule {self.rule}"

    def draw(self, scale, rng):
        data = make_experiment(self.size, rng)
        network = data.network
        units = Units(network, "trait", rng)
        if not self.has_ties:
            units.count = lambda values: GROUP_SIZE * network.average_groups(values) - values
            units.share = lambda values: units.count(values) / (GROUP_SIZE - 1)
            units.average_two_hop = units.share
            data = replace(data, network=ko.Network.without_ties(network.units, network.group))
        return ko.worlds.Population(data, lambda treatment: ALL_RULES[self.rule](units, treatment))


def simulate_runs(world, design, contrasts, reps, seed):
    """Return the runs of the default estimators and, under a two-stage design, of hudgens-halloran."""
    options = {"reps": reps, "populations": POPULATION_COUNT, "rng": seed, "jobs": 1}
    comparisons = [ko.compare(world, design, contrasts=contrasts, **options)]
    if isinstance(design, TwoStage):
        comparisons.append(ko.compare(world, design, estimators=["hudgens-halloran"], **options))
    return pd.concat(comparison.runs() for comparison in comparisons)


def measure_cells(network_kind, size, design_name, rule, reps, seed):
    """Return each contrast's and estimator's coverage, and its interval width relative to the RMSE."""
    world = DefaultsWorld(rule, size, has_ties=network_kind == "ties")
    runs = simulate_runs(world, DESIGNS[design_name], CONTRASTS[network_kind], reps, seed)
    runs = runs[runs.conf_low.notna() & runs.truth.notna()]
    runs = runs.assign(
        covered=(runs.conf_low <= runs.truth) & (runs.truth <= runs.conf_high),
        squared_error=(runs.estimate - runs.truth) ** 2,
        width=runs.conf_high - runs.conf_low,
    )
    cells = runs.groupby(["contrast", "estimator"], sort=False).agg(
        intervals=("covered", "size"),
        coverage=("covered", "mean"),
        mse=("squared_error", "mean"),
        width=("width", "median"),
    )
    cells["width"] /= NORMAL_INTERVAL_WIDTH * np.sqrt(cells.pop("mse"))
    return cells.reset_index().assign(network=network_kind, size=size, design=design_name, rule=rule)


def print_coverage(cells, keys):
    summary = cells.groupby(keys).agg(
        **{
            "cells": ("coverage", "size"),
            "mean": ("coverage", "mean"),
            "least": ("coverage", "min"),
            "under 92%": ("coverage", lambda coverage: np.sum(coverage < 0.92)),
            "median width": ("width", "median"),
        }
    )
    print(summary.round(3).to_string(), end="\n\n")


def print_summary(cells):
    cells = cells[cells.intervals >= MIN_INTERVAL_COUNT]
    is_local = [
        rule not in NONLOCAL_RULES[network_kind]
        for network_kind, rule in zip(cells.network, cells.rule, strict=True)
    ]
    cells = cells.assign(local=is_local, is_global=cells.contrast == "global")
    # Only these cells meet the assumptions under which the intervals should cover.
    valid_cells = cells[cells.local & cells.estimator.isin(DESIGN_BASED_ESTIMATORS)]
    print_coverage(valid_cells, ["network", "design"])
    print_coverage(cells, ["local", "estimator", "is_global"])
    worst_cells = valid_cells.nsmallest(10, "coverage")
    print(worst_cells[[*CELL_COLUMNS, "intervals", "coverage"]].to_string(index=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reps", type=int, default=2000)
    parser.add_argument("--sizes", type=int, nargs="+", default=[400, 1200])
    parser.add_argument("--rules", nargs="+", default=list(ALL_RULES))
    parser.add_argument("--designs", nargs="+", default=list(DESIGNS))
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--csv")
    args = parser.parse_args()
    settings = [
        (network_kind, size, design_name, rule)
        for network_kind, size, design_name, rule in product(CONTRASTS, args.sizes, args.designs, args.rules)
        if network_kind == "ties" or design_name != "graph-cluster"
    ]
    tasks = (
        delayed(measure_cells)(*setting, args.reps, [args.seed, index])
        for index, setting in enumerate(settings)
    )
    cells = pd.concat(Parallel(args.jobs)(tasks), ignore_index=True)
    if args.csv:
        cells.to_csv(args.csv, index=False)
    print_summary(cells)


if __name__ == "__main__":
    main()
