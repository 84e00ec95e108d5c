"""Leave out each step of the default interval in turn, and measure the change in coverage and width.

    python benchmarks/interval_ablation.py [--seed S] [--reps R] [--populations P]

Every variant analyses the same assignments and outcomes. A *cell* is one contrast and estimator in one
setting and outcome type, pooled over the populations. An estimate without an interval does not cover.

    changed        the share of intervals that differ from the default's
    mean coverage  over the cells
    min coverage   that of the worst cell
    max loss       the largest fall in a cell's coverage from the default's
    median width   over the cells, of the median width relative to 1.96 true standard deviations either side
"""

import argparse
import contextlib
from dataclasses import dataclass, replace
from itertools import product
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, GraphCluster, TwoStage
from knockon.estimators import ESTIMATORS, Analysis, Batch
from knockon.estimators.variance import guarded
from knockon.worlds.truth import compute_true_effects

ESTIMATOR_FAMILIES = {"horvitz-thompson": "weighting", "hajek": "weighting", "wls": "weighting", "ols": "ols"}
OUTCOME_TYPES = ["skewed", "binary", "heteroskedastic"]
GROUP_SIZE = 10
MEAN_DEGREE = 3
MIN_INTERVAL_COUNT = 300  # in a cell
DEFAULT_VARIANT = "(none)"
CELL_KEYS = ["setting", "outcome_type", "estimator", "contrast"]


def return_first_argument(value, *_):
    return value


def skip_fallback(variance, *_):
    return variance, np.zeros(variance.shape, dtype=bool)


# For each step in `guarded`, a replacement that leaves it out.
ABLATIONS = {
    "fall_back_to_pooled": skip_fallback,
    "floor_at_hac": return_first_argument,
    "floor_hac_at_hc2": return_first_argument,
    "fall_back_to_independent": skip_fallback,
    "floor_at_hc2_share": return_first_argument,
    "compute_weight_inflation": lambda *_: 1,
    "estimate_monte_carlo_variance": lambda *_: 0,
    "estimate_group_variance": lambda *_: 0,
    "estimate_trend_variance": lambda *_: 0,
    "compute_heavy_tail_strength": lambda *_: 1,
    "shrink_toward_pooled": return_first_argument,
    "compute_skewness_inflation": lambda *_: 1,
    "compute_bias_bound": lambda *_: 0,
    "take_wider_interval": lambda unshrunk, shrunk: shrunk,
}


def compute_default_exposure(network, treatment):
    """Return the default exposure. As a function, it makes knockon simulate the probabilities."""
    return 2 * treatment + (network.count_neighbours(treatment) > 0)


@dataclass(frozen=True)
class Setting:
    """A design and analysis, on heavy-tailed graphs.

    Attributes:
        has_grouped_ties: Whether ties stay within groups.
        hides_ties: Whether the analysis sees only the groups, although spillovers follow the ties.
    """

    design: ko.designs.Design
    unit_count: int
    exposure: object = None
    contrasts: tuple[str, ...] | None = None
    has_grouped_ties: bool = False
    hides_ties: bool = False


SETTINGS = {
    "bernoulli": Setting(Bernoulli(0.3), 60),
    "complete": Setting(Complete(0.3), 60),
    "single means": Setting(Bernoulli(0.3), 100, contrasts=("d00", "d01", "d10")),
    "shares": Setting(Complete(0.4), 100, exposure="share:0.4", contrasts=("d01 - d00", "d10 - d00")),
    "simulated": Setting(Complete(0.2), 100, exposure=compute_default_exposure, contrasts=("1 - 0", "3 - 0")),
    "cluster": Setting(Cluster(0.5), 100, has_grouped_ties=True),
    "graph-cluster": Setting(GraphCluster(0.5, size=8), 150, contrasts=("global",)),
    "two-stage": Setting(TwoStage([0, 0.4]), 150, contrasts=("spillover", "both"), has_grouped_ties=True),
    "groups without ties": Setting(Complete(0.5), 100, has_grouped_ties=True, hides_ties=True),
}


def leave_out(step):
    if step == DEFAULT_VARIANT:
        return contextlib.nullcontext()
    return mock.patch.object(guarded, step, ABLATIONS[step])


def draw_heavy_tailed_graph(node_count, rng):
    degrees = 1 + rng.pareto(1.5, node_count)
    return nx.expected_degree_graph(MEAN_DEGREE * degrees / degrees.mean(), rng, selfloops=False)


def draw_population(setting, outcome_type, rng):
    """Draw units whose outcomes rise with degree and differ between groups, and whose effects vary."""
    unit_count = setting.unit_count
    groups = np.arange(unit_count) // GROUP_SIZE
    graph_sizes = np.bincount(groups) if setting.has_grouped_ties else [unit_count]
    graph = nx.disjoint_union_all(draw_heavy_tailed_graph(size, rng) for size in graph_sizes)
    units = pd.DataFrame({"unit": range(unit_count), "group": groups})
    data = ko.read_experiment(units, nx.to_pandas_edgelist(graph))
    noise = 0.9 * rng.normal(size=unit_count) + 0.45 * rng.normal(size=groups.max() + 1)[groups]
    baseline = 0.3 * np.log1p(data.network.degree) + noise
    effect_sizes = rng.uniform(0.5, 1.5, unit_count)

    def compute_outcome(treatment):
        is_exposed = data.network.count_neighbours(treatment) > 0
        latent = baseline + effect_sizes * (0.4 * treatment + 0.25 * is_exposed)
        if outcome_type == "skewed":
            return np.exp(latent)
        if outcome_type == "binary":
            return (latent > 1.6).astype(float)
        return 2 + latent + 2 * noise * treatment

    return ko.worlds.Population(data, compute_outcome)


def draw_batch(setting, outcome_type, replication_count, rng):
    """Draw a population and its assignments. Return them as a batch, with the true effects by contrast."""
    population = draw_population(setting, outcome_type, rng)
    network = population.network
    if setting.hides_ties:
        network = ko.read_experiment(pd.DataFrame({"group": network.groups})).network
    lottery = setting.design.lottery(network)
    analysis = Analysis.from_options(
        network, lottery, lottery.eligible, exposure=setting.exposure, contrasts=setting.contrasts
    )
    treatment, cluster_arms = lottery.draw_with_arms(replication_count, rng)
    batch = Batch(analysis, treatment, population.compute_outcomes(treatment), cluster_arms)
    return batch, compute_true_effects(population, analysis.estimands, rng)


def compute_rows(batch, step):
    """Return the rows without `step`, by estimator and contrast."""
    uncached_batch = replace(batch)
    with leave_out(step), np.errstate(invalid="ignore"):  # without a fallback, a variance can be negative
        return {
            (name, row.contrast): row
            for name in ESTIMATOR_FAMILIES
            for row in ESTIMATORS[name](uncached_batch)
        }


def iter_population_records(batch, truth):
    """Yield a record for each variant, estimator and contrast."""
    rows_by_step = {step: compute_rows(batch, step) for step in [DEFAULT_VARIANT, *ABLATIONS]}
    default_rows = rows_by_step[DEFAULT_VARIANT]
    for (estimator, contrast), default_row in default_rows.items():
        # Hajek's estimate is NaN if an arm is empty, where Horvitz-Thompson's is uninformative.
        is_estimated = np.isfinite(default_row.estimate + default_rows["hajek", contrast].estimate)
        if is_estimated.sum() < 2 or not np.isfinite(truth[contrast]):
            continue
        ideal_width = 2 * 1.96 * default_row.estimate[is_estimated].std()
        default_upper = default_row.conf_high[is_estimated]
        for step, rows in rows_by_step.items():
            lower = rows[estimator, contrast].conf_low[is_estimated]
            upper = rows[estimator, contrast].conf_high[is_estimated]
            yield {
                "step": step,
                "estimator": estimator,
                "contrast": contrast,
                "interval_count": is_estimated.sum(),
                "covered_count": np.sum((lower <= truth[contrast]) & (truth[contrast] <= upper)),
                "changed_count": np.sum(~np.isclose(upper, default_upper, rtol=1e-9, atol=0, equal_nan=True)),
                "width": pd.Series(upper - lower).median() / ideal_width,
            }


def aggregate_cells(records):
    """Pool the populations, and return a row for each cell and variant."""
    cells = records.groupby([*CELL_KEYS, "step"], sort=False, as_index=False).agg(
        {"interval_count": "sum", "covered_count": "sum", "changed_count": "sum", "width": "median"}
    )
    cells = cells[cells.interval_count >= MIN_INTERVAL_COUNT]
    cells["coverage"] = cells.covered_count / cells.interval_count
    default_cells = cells.loc[cells.step == DEFAULT_VARIANT, [*CELL_KEYS, "coverage"]]
    cells = cells.merge(default_cells, on=CELL_KEYS, suffixes=("", "_default"))
    return cells.assign(loss=cells.coverage_default - cells.coverage)


def summarise_steps(cells):
    """Return a row for each estimator family and left-out step."""
    groups = cells.groupby([cells.estimator.map(ESTIMATOR_FAMILIES), "step"], sort=False)
    return pd.DataFrame(
        {
            "cells": groups.size(),
            "changed": groups.changed_count.sum() / groups.interval_count.sum(),
            "mean coverage": groups.coverage.mean(),
            "min coverage": groups.coverage.min(),
            "max loss": groups.loss.max(),
            "median width": groups.width.median(),
        }
    ).rename_axis(["estimators", "step left out"])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reps", type=int, default=250, help="assignments for each population")
    parser.add_argument("--populations", type=int, default=4)
    arguments = parser.parse_args()

    threadpool_limits(1)
    records = []
    grid = product(SETTINGS, OUTCOME_TYPES, range(arguments.populations))
    for index, (setting_name, outcome_type, _) in enumerate(grid):
        rng = np.random.default_rng([arguments.seed, index])
        batch, truth = draw_batch(SETTINGS[setting_name], outcome_type, arguments.reps, rng)
        for record in iter_population_records(batch, truth):
            records.append(record | {"setting": setting_name, "outcome_type": outcome_type})
    cells = aggregate_cells(pd.DataFrame(records))
    print(summarise_steps(cells).round(4).to_string())
    worst_cells = cells[cells.step == DEFAULT_VARIANT].nsmallest(10, "coverage")
    print("\nThe cells with the lowest coverage when no step is left out:")
    print(worst_cells[[*CELL_KEYS, "interval_count", "coverage"]].round(3).to_string(index=False))


if __name__ == "__main__":
    main()
