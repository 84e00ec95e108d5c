"""How well a twin that is fitted to one experiment predicts the estimators' errors.

    python benchmarks/validation.py SPLITS_DIRECTORY [--half test] [--experiments 2] [--rules A B] [-o FILE]

Each rule of planted.py is run on real networks. Three methods see one experiment each, and say what every
estimator's RMSE and coverage are. The rule itself, averaged over many populations, is the reference.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from planted import FURTHER, RULES, Planted

import knockon as ko
from knockon.designs import Bernoulli, Complete
from knockon.estimators import ESTIMATORS, Analysis, Batch
from knockon.estimators.covariates import build_covariate_matrix
from knockon.estimators.registry import DEFAULT_NETWORK_ESTIMATORS
from knockon.twins.columns.selection import select_columns
from knockon.twins.fitting import choose_held_out_units, fit_experiment_models, fit_network_models

NETWORKS = {  # the covariates, the maximum number of groups, and the design
    "classes": (["age", "male"], 100, Bernoulli(0.3)),
    "villages": (["age", "male"], 100, Complete(0.2)),
    "grades": (["female"], 25, Complete(0.25, block="group")),
}
REFERENCE_REPS = 4000
REFERENCE_POPULATIONS = 40
RESAMPLE_COUNT = 200
CELL_KEYS = ["contrast", "estimator"]
RUN_KEYS = ["network", "rule", "experiment", "method", "contrast"]


@dataclass(frozen=True)
class ParametricWorld(ko.worlds.World):
    """Least squares on own treatment, the neighbours' share, degree and covariates, with normal errors."""

    data: ko.Experiment

    def describe(self):
        return "a linear model"

    def draw(self, scale, rng):
        network = self.data.network
        (treatment, outcome) = self.data.get_observations()
        baseline_regressors = np.vstack(
            [
                1 + 0 * outcome,
                build_covariate_matrix(network, self.data.covariates, True, np.arange(len(outcome))),
            ]
        )
        regressors = np.vstack([treatment, network.average_neighbours(treatment), baseline_regressors]).T
        slopes = np.linalg.lstsq(regressors, outcome)[0]
        baseline = slopes[2:] @ baseline_regressors + rng.normal(
            0, np.std(outcome - regressors @ slopes, ddof=len(slopes)), len(outcome)
        )
        return ko.worlds.Population(
            self.data,
            lambda treatment: (
                baseline + slopes[0] * treatment + slopes[1] * network.average_neighbours(treatment)
            ),
        )


def compute_estimates(data, design):
    """(cells, 3) the estimates and their intervals, as `estimate` gives them but without its checks."""
    lottery = (replace(design, p=None) if isinstance(design, Complete) else design).lottery(
        data.network, data.treatment
    )
    analysis = Analysis.from_options(
        data.network, lottery, np.isfinite(data.outcome), covariates=data.covariates
    )
    batch = Batch(analysis, data.treatment[None], data.outcome[None])
    rows = {
        (row.contrast, name): (row.estimate[0], row.conf_low[0], row.conf_high[0])
        for name in DEFAULT_NETWORK_ESTIMATORS
        for row in ESTIMATORS[name](batch)
    }
    return pd.DataFrame(
        rows.values(), pd.MultiIndex.from_tuples(rows, names=CELL_KEYS), ["estimate", "low", "high"]
    )


def evaluate_by_bootstrap(data, design, observed, rng):
    """Groups are resampled, and each estimator is compared with its own estimate."""
    count = data.network.group_count
    resampled = [
        compute_estimates(data.resample_groups(rng.integers(count, size=count)), design)
        for _ in range(RESAMPLE_COUNT)
    ]
    estimate, low, high = np.transpose([subset.reindex(observed.index) for subset in resampled], (2, 0, 1))
    truth = observed.estimate.to_numpy()
    rmse = np.sqrt(np.nanmean((estimate - truth) ** 2, axis=0))
    coverage = (low <= truth) & (truth <= high)
    rows = pd.DataFrame({"rmse": rmse, "coverage": coverage.mean(axis=0)}, observed.index).reset_index()
    rows["valid"] = rows.coverage >= 0.93
    best = rows.sort_values(["valid", "rmse"], ascending=[False, True]).groupby("contrast").head(1)
    return rows.assign(recommended=rows.index.isin(best.index))


def fit_network_twin(directory, name, seed):
    """Units and ties do not depend on the rule, so `fit`'s first half is run once for each network."""
    covariates, max_group_count, design = NETWORKS[name]
    data = ko.read_experiment(directory / "units.csv", directory / "edges.csv", covariates=covariates)
    data = data.subset(data.network.groups < max_group_count)
    rng = np.random.default_rng(seed)
    example = ko.sample(Planted(data, "none"), design, rng=rng).experiment
    held_out = choose_held_out_units(data.network, rng)
    schema = select_columns(example, block=design.block).schema
    return data, held_out, *fit_network_models(example, schema, held_out, "diffusion", None, *rng.spawn(2))


def evaluate_rule(name, rule, experiments, seed, data, held_out, partial_twin, unit_features):
    world = Planted(data, rule)
    design = NETWORKS[name][2]
    tables = []
    rng = np.random.default_rng([seed, list(NETWORKS).index(name), list(RULES | FURTHER).index(rule)])
    reference = ko.compare(
        world, design, reps=REFERENCE_REPS, populations=REFERENCE_POPULATIONS, rng=rng, jobs=1
    ).tidy()
    for index in range(experiments):
        sample = ko.sample(world, design, rng=rng)
        experiment = sample.experiment
        truth = sample.tidy().set_index("contrast").truth
        observed = compute_estimates(experiment, design)
        sample_truths = truth[observed.index.get_level_values("contrast")].to_numpy()
        twin = fit_experiment_models(partial_twin, unit_features, experiment, held_out, *rng.spawn(2))
        methods = {"twin": ko.compare(twin, design, rng=rng, jobs=1).tidy()}
        if index == 0:
            methods["parametric"] = ko.compare(
                ParametricWorld(experiment), design, reps=1000, rng=rng, jobs=1
            ).tidy()
            methods["bootstrap"] = evaluate_by_bootstrap(experiment, design, observed, rng)
        observed["covers"] = (observed.low <= sample_truths) & (sample_truths <= observed.high)
        tables += [
            rows.join(observed, CELL_KEYS).assign(method=method, experiment=index)
            for method, rows in methods.items()
        ]
    print(name, rule, flush=True)
    return (
        pd.concat(tables)
        .merge(reference, on=CELL_KEYS, suffixes=("", "_true"))
        .assign(network=name, rule=rule)
    )


def compute_scores(cells):
    best = cells.rmse_true.where(cells.valid_true).groupby([cells[key] for key in RUN_KEYS]).transform("min")
    selections = cells.assign(best=best)[cells.recommended]
    rmse = (cells.rmse / cells.rmse_true - 1).abs() <= 0.2
    coverage = (cells.coverage - cells.coverage_true).abs() <= 0.04
    return pd.Series(
        {
            "cells": len(cells),
            "RMSE": rmse.mean(),
            "coverage": coverage.mean(),
            "both": (rmse & coverage).mean(),
            "pick": (selections.rmse_true <= 1.1 * selections.best)[selections.best.notna()].mean(),
            "pick is valid": selections.valid_true[selections.best.notna()].mean(),
            "pipeline": selections.covers[selections.valid].mean(),
            "its expectation": selections.coverage_true[selections.valid].mean(),
            "with the unreliable": selections.covers.mean(),
        }
    )


def print_report(cells):
    cells = cells.dropna(subset="rmse_true")  # where the design does not reach `global`
    twin = cells[cells.method == "twin"]
    cells = cells.assign(rules=np.where(cells.rule.isin(RULES), "eight", "further"))
    twin = twin.assign(part=np.where(twin.contrast == "global", "global", "the other four"))
    bands = pd.cut(twin.coverage_true, [-1, 0.05, 0.9, 1])
    for rows, by in (
        (cells, "method"),
        (cells, ["rules", "method"]),
        (twin, "part"),
        (twin, "rule"),
        (twin, bands),
    ):
        print(
            rows.groupby(by, sort=False)
            .apply(lambda subset, rows=rows: compute_scores(rows.loc[subset.index]))
            .round(3)
            .to_string(),
            end="\n\n",
        )
    sample_truths = twin[twin.estimator == np.where(twin.contrast == "global", "exposure-regression", "wls")]
    truth_errors = (sample_truths.truth - sample_truths.truth_true) / sample_truths.sd_true
    print(
        "The twin's truth less the rule's, in standard deviations of wls, or exposure-regression for global:"
    )
    print(truth_errors.groupby(sample_truths.contrast, sort=False).agg(["mean", "median", "std"]).round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("--half", default="test")
    parser.add_argument("--experiments", type=int, default=2)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--rules", nargs="+", default=list(RULES | FURTHER))
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    pool = joblib.Parallel(-1)
    twins = pool(
        joblib.delayed(fit_network_twin)(options.directory / name / options.half, name, options.seed)
        for name in NETWORKS
    )
    tasks = product(zip(NETWORKS, twins, strict=True), options.rules)
    cells = pd.concat(
        pool(
            joblib.delayed(evaluate_rule)(name, rule, options.experiments, options.seed, *parts)
            for (name, parts), rule in tasks
        ),
        ignore_index=True,
    )
    if options.output:
        cells.to_csv(options.output, index=False)
    print_report(cells)
