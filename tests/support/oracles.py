"""Slow, obvious versions of the mathematics, and small data to try them on."""

from fractions import Fraction
from itertools import product
from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, TwoStage


def build_experiment(adjacency, ties="out", covariates=None, weighted=False, **columns):
    source, target = np.nonzero(adjacency)
    units = pd.DataFrame({"unit": range(len(adjacency)), **columns})
    edges = pd.DataFrame({"source": source, "target": target})
    edges = edges.assign(weight=adjacency[source, target]) if weighted else edges
    return ko.read_experiment(units, edges, ties=ties, covariates=covariates)


def draw_adjacency(n, degree, rng):
    upper = np.triu(rng.random((n, n)) < degree / n, 1)
    return upper | upper.T


def compute_bernoulli_pmf(assignments, p):
    return np.where(assignments, p, 1 - p).prod(axis=1)


def compute_complete_pmf(assignments, blocks, counts):
    """Return the probability of each assignment if block b has `counts[b]` treated."""
    parts = [
        (assignments[:, blocks == b].sum(axis=1) == k) / comb(np.sum(blocks == b), k)
        for b, k in counts.items()
    ]
    return np.prod([np.ones(len(assignments)), *parts], axis=0)


def build_unit_level_design(kind, assignments, table):
    eligible = table.eligible.to_numpy()
    blocks = table.block.to_numpy()[table.eligible]
    if kind == "per-unit":
        return Bernoulli("probabilities", eligible="eligible"), compute_bernoulli_pmf(
            assignments, table.probabilities.to_numpy() * eligible
        )
    if kind == "bernoulli":
        p = np.array([0.3, 0.5, 0.8])
        design = Bernoulli(dict(enumerate(p)), block="block", eligible="eligible")
        return design, compute_bernoulli_pmf(assignments[:, eligible], p[blocks])
    counts = {b: int(0.4 * np.sum(blocks == b) + 0.5) for b in set(blocks)}
    return Complete(0.4, block="block", eligible="eligible"), compute_complete_pmf(
        assignments[:, eligible], blocks, counts
    )


def build_cluster_design(kind, assignments, table):
    eligible_units = table[table.eligible]
    representatives = eligible_units.drop_duplicates("group")
    representative = eligible_units.group.map(
        dict(zip(representatives.group, representatives.index, strict=True))
    )
    is_constant_in_clusters = (assignments[:, eligible_units.index] == assignments[:, representative]).all(
        axis=1
    )
    if kind == "cluster coins":
        return Cluster(0.4, coins=True, eligible="eligible"), is_constant_in_clusters * compute_bernoulli_pmf(
            assignments[:, representatives.index], 0.4
        )
    districts = representatives.district.to_numpy()
    counts = {b: int(0.5 * np.sum(districts == b) + 0.5) for b in set(districts)}
    design = Cluster(0.5, block="district", eligible="eligible")
    return design, is_constant_in_clusters * compute_complete_pmf(
        assignments[:, representatives.index], districts, counts
    )


def build_two_stage_design(kind, assignments, table):
    """Three or four clusters are split between two arms. The inner design is blocked, or has coins."""
    arms = [0, 0.5] if "zero" in kind else [0.25, 0.75]
    count = table.group.nunique()

    def compute_inner_pmf(group, p):
        units = table[table.eligible & (table.group == group)]
        if "coins" in kind:
            return compute_bernoulli_pmf(assignments[:, units.index], p)
        blocks = units.block.to_numpy()
        return compute_complete_pmf(
            assignments[:, units.index], blocks, {b: int(p * sum(blocks == b) + 0.5) for b in set(blocks)}
        )

    arm_assignments = np.array(list(product([0, 1], repeat=count)))
    arm_probabilities = compute_complete_pmf(arm_assignments, np.zeros(count), {0: count // 2})
    options = {"inner": Complete(block="block")}
    if "coins" in kind:
        arm_probabilities = compute_bernoulli_pmf(arm_assignments, 0.3)
        options = {"inner": Bernoulli(0.5), "coins": True, "shares": [0.7, 0.3]}
    conditional_probabilities = [
        np.prod([compute_inner_pmf(g, arms[a]) for g, a in enumerate(arms_by_cluster)], axis=0)
        for arms_by_cluster in arm_assignments
    ]
    return TwoStage(arms, eligible="eligible", **options), arm_probabilities @ conditional_probabilities


DESIGNS = {
    **dict.fromkeys(["bernoulli", "per-unit", "complete"], build_unit_level_design),
    **dict.fromkeys(["cluster", "cluster coins"], build_cluster_design),
    **dict.fromkeys(["two-stage", "two-stage zero", "two-stage coins"], build_two_stage_design),
}
EXPOSURES = [
    "any",
    "at-least:2",
    "at-least:1:3",
    "share:0:0.5",
    "all",
    "any,two-hop",
    "any,group",
    "group:0.4",
    "weight:3",
    "weighted-share:0.4",
]


class EnumeratedExperiment(NamedTuple):
    """Data and a design, with every assignment that the design can make and its probability."""

    data: ko.Experiment
    design: ko.designs.Design
    support: np.ndarray
    probabilities: np.ndarray
    weights: np.ndarray  # of the ties that each unit is exposed to

    @property
    def lottery(self):
        return self.design.lottery(self.data.network)

    def compute_exposures(self, terms, treatment):
        """Return the exposure codes under assignments (R, n), unit by unit from the definitions."""
        table = self.data.network.units
        adjacency = self.weights > 0
        eligible = table.eligible.to_numpy() == 1
        groups = table.group.to_numpy()
        codes = treatment.astype(int)
        for name, *cuts in (term.split(":") for term in terms.split(",") if term):
            cuts = [Fraction(cut) for cut in cuts] or [0]
            for i in range(len(adjacency)):
                counted = {
                    "two-hop": adjacency[adjacency[i]].any(axis=0) & (np.arange(len(adjacency)) != i),
                    "group": eligible & (groups == groups[i]),
                }.get(name, self.weights[i] if "weight" in name else adjacency[i]).astype(int)
                count = treatment @ counted
                if name == "all":
                    levels = [count > 0, (count > 0) & (count == counted @ eligible)]
                elif name in ("at-least", "weight"):
                    levels = [count >= int(cut) for cut in cuts]
                else:
                    levels = [count * cut.denominator > cut.numerator * counted.sum() for cut in cuts]
                codes[:, i] = codes[:, i] * (len(levels) + 1) + np.sum(levels, axis=0)
        return codes


@st.composite
def enumerated_experiments(draw, kinds=tuple(DESIGNS)):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    kind = draw(st.sampled_from(kinds))
    n = draw(st.integers(6, 10))
    group = np.arange(n) * draw(st.integers(3, 4)) // n
    nominations = (rng.random((n, n)) < draw(st.sampled_from([0.15, 0.3, 0.5]))) & ~np.eye(n, dtype=bool)
    nominations[0, 1] = True
    if kind.startswith("two-stage"):  # there is a closed form where ties stay within clusters
        nominations = (
            (nominations | (rng.random((n, n)) < 0.4)) & (group[:, None] == group) & ~np.eye(n, dtype=bool)
        )
    nominations = nominations * rng.integers(1, 4, (n, n))
    table = pd.DataFrame(
        {
            "group": group,
            "district": group // draw(st.sampled_from([2, 4])),
            "block": rng.integers(draw(st.integers(1, 3)), size=n),
            "eligible": (rng.random(n) < draw(st.sampled_from([0.7, 1]))) | (np.arange(n) % 4 == 0),
            "probabilities": rng.choice([0.2, 0.45, 0.7, 1], n),
        }
    )
    assignments = np.array(
        [
            assignments
            for assignments in product([False, True], repeat=n)
            if not (assignments & ~table.eligible.to_numpy()).any()
        ]
    )
    design, probabilities = DESIGNS[kind](kind, assignments, table)
    assert np.isclose(probabilities.sum(), 1)
    ties = draw(st.sampled_from(["undirected", "out", "in"]))
    data = build_experiment(nominations, ties, weighted=True, outcome=rng.normal(3, 1, n), **table)
    weights = {"undirected": np.maximum(nominations, nominations.T), "out": nominations, "in": nominations.T}[
        ties
    ]
    return EnumeratedExperiment(
        data, design, assignments[probabilities > 0], probabilities[probabilities > 0], weights
    )


def compute_default_exposures(adjacency, treatment):
    return 2 * treatment + (treatment.astype(int) @ adjacency.T > 0)


def compute_aronow_samii_variance(in_arms, probabilities, realised, y, signs=(1, -1), use_young_bound=True):
    """The variance of a Horvitz-Thompson mean, term by term. `in_arms` is (assignments, arms, n)."""
    marginal = np.einsum("r,rai->ai", probabilities, in_arms)
    joint = np.einsum("r,rai,rbj->aibj", probabilities, in_arms, in_arms)
    u = realised * np.outer(signs, y) / marginal
    variance = 0
    for (a, i), (b, j) in product(np.ndindex(marginal.shape), repeat=2):
        if not use_young_bound and not joint[:, i, :, j].all():
            variance += u[a, i] * u[b, j]
        elif joint[a, i, b, j] > 0:
            variance += (1 - marginal[a, i] * marginal[b, j] / joint[a, i, b, j]) * u[a, i] * u[b, j]
        else:
            variance += (marginal[a, i] * u[a, i] ** 2 + marginal[b, j] * u[b, j] ** 2) / 2
    return variance / len(y) ** 2


def estimate_rows(*arguments, **options):
    return ko.estimate(*arguments, **options).tidy().set_index(["estimator", "contrast"])


def draw_grouped_experiment(rng, groups=60, size=20, **columns):
    group = np.arange(groups * size) // size
    adjacency = draw_adjacency(groups * size, 3 * groups, rng) & (group[:, None] == group)
    return build_experiment(adjacency, "undirected", group=group, **columns)


def compute_scalar_measures(data, covariates):
    """The measures of `check` that are single numbers."""
    from knockon.checks.measures import build_measures  # imports torch, which the quick tier lacks
    from knockon.checks.unit_statistics import UnitStatistics

    statistics = UnitStatistics.from_experiment(data, covariates)
    values = {
        measure.label: measure.evaluate(np.ones(len(statistics)))
        for measure in build_measures(statistics, statistics)
    }
    return {name: value for name, value in values.items() if isinstance(value, float)}
