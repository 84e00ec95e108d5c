"""Small experiments and worlds whose outcomes follow a known formula."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd

import knockon as ko


class FormulaWorld(ko.worlds.World):
    """A world whose experiment is `make_data(rng)`, with the response `make_response(network, rng)`."""

    def __init__(self, make_data, make_response):
        self.make_data = make_data
        self.make_response = make_response

    def describe(self):
        return "a formula"

    def draw(self, scale, rng):
        data = self.make_data(rng)
        return ko.worlds.Population(data, self.make_response(data.network, rng))


def make_linear_spillover_response(network, rng):
    """Return outcomes that rise by 1 with own treatment, and by 0.5 with each treated neighbour."""
    baseline = rng.normal(size=len(network)) + 0.2 * network.degree
    return lambda treatment: baseline + treatment + 0.5 * network.count_neighbours(treatment)


def make_grouped_table(group_count, group_size, **columns):
    """Return an experiment with equal groups, and no ties, treatment or outcome."""
    groups = np.arange(group_count * group_size) // group_size
    return ko.read_experiment(pd.DataFrame({"group": groups, **columns}))


def simulate_experiment(data, design, response, rng):
    """Return `data` with one assignment from `design`, and the outcome `response(treatment)`."""
    treatment = design.lottery(data.network).draw(1, rng)[0]
    return replace(data, treatment=treatment, outcome=response(treatment))


def make_saturation_table(rng, saturations=(0, 0.25, 0.75), group_count=60, group_size=16):
    """Return a two-stage experiment with no direct effect, and a slope of 2 on the others' treated share."""
    groups = np.arange(group_count * group_size) // group_size
    saturation = np.resize(saturations, group_count)[groups]
    ranks = np.concatenate([rng.permutation(group_size) for _ in range(group_count)])
    treatment = ranks < saturation * group_size
    treated_share = (saturation * group_size - treatment) / (group_size - 1)
    outcome = 2 * treated_share + 0.2 * rng.normal(size=group_count)[groups] + rng.normal(size=len(groups))
    return pd.DataFrame(
        {"group": groups, "saturation": saturation, "treatment": treatment, "outcome": outcome}
    )


def enumerate_two_stage_assignments(group_size):
    """Enumerate the equally likely assignments of four groups, two to each arm. Arm a treats 1 + a units.

    Returns:
        The treatments, shape (R, 4 * group_size), and the groups' arms, shape (R, 4).
    """
    members = range(group_size)
    treatments = []
    cluster_arms = []
    for high_groups in combinations(range(4), 2):
        arms = np.isin(range(4), high_groups).astype(int)
        for treated_sets in product(*(combinations(members, 1 + arm) for arm in arms)):
            treatments.append(np.concatenate([np.isin(members, treated) for treated in treated_sets]))
            cluster_arms.append(arms)
    return np.array(treatments), np.array(cluster_arms)
