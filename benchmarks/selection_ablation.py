"""Measure each rule of `SelectionPolicy` by leaving it out.

    python benchmarks/selection_ablation.py [--populations N] [--subsamples N] [--seed S]

Each scenario is simulated once, with many populations. That pool is the reference: it defines which
estimators are truly valid, and the best valid RMSE. Every variant of the policy then selects an estimator
from the same subsamples of the pool, for four kinds of selection:

    scenario   one scenario, with the default of `compare`: 2,000 replications on 10 populations
    small      one scenario, with 100 replications on 5 populations
    grid       one estimator for all outcome rules at one size, from the subsamples of `scenario`
    plan       the global effect at each size, with the default of `plan`: 500 replications

The columns are percentages. `changed` counts the selections whose estimator or stated validity differs from
the full policy's. `valid` counts those that are valid in the reference, and `near_best` those that are also
within 1.1 times the best valid RMSE. These two exclude the cases in which no estimator is truly valid.

Subsamples are part of the pool, so `valid` and `near_best` are slightly optimistic. The refits only perturb
the true spillover, so the benchmark shows what the refit rule costs, but not what it gains on a twin.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from planted import Planted

import knockon as ko
from knockon.estimands.contrasts import GLOBAL
from knockon.simulation.metrics import EstimatorPerformance
from knockon.simulation.policy import DEFAULT_POLICY, SelectionPolicy
from knockon.simulation.runner import Runner
from knockon.simulation.runs import Runs
from knockon.simulation.scenarios import build_scenarios
from knockon.simulation.selection import evaluate_scenario, select_across_scenarios
from knockon.simulation.tasks import Grid
from knockon.studies.power import select_plan_estimator

NULL_RULE = "none"
EFFECT_RULES = ("additive", "heavy-tailed", "threshold", "two-hop")
GROUP_COUNTS = (5, 12)
DESIGN = ko.designs.Bernoulli(0.3)
REPLICATIONS_PER_POPULATION = 200
REFIT_SPILLOVER_SHIFTS = (-0.4, -0.2, 0, 0.2, 0.4)
MAX_NEAR_BEST_RMSE_RATIO = 1.1


class WithoutCoverageErrorBound(SelectionPolicy):
    def compute_coverage_error(self, performance):
        return performance.coverage.std_error


class WithoutSignificantValidity(SelectionPolicy):
    def prefer_significant_validity(self, performance, is_candidate, selected_index):
        return selected_index


class WithoutPlausibleCounts(SelectionPolicy):
    def count_valid_scenarios(self, rows):
        return rows.groupby("estimator", sort=False).valid.sum()


class WithoutMeanCoverage(SelectionPolicy):
    def has_valid_mean_coverage(self, rows):
        return pd.Series(True, index=rows.estimator.unique())


class WithoutPooledCoverage(SelectionPolicy):
    def has_valid_pooled_coverage(self, performances):
        return np.zeros(len(performances[0].runs.estimators), dtype=bool)


class WithoutFalsePositiveControl(SelectionPolicy):
    def controls_false_positives(self, null_performance):
        return np.ones(len(null_performance.runs.estimators), dtype=bool)


FULL_POLICY = "(full policy)"
# Each variant is named after the rule that it lacks.
SCENARIO_VARIANTS = {
    FULL_POLICY: DEFAULT_POLICY,
    "min_coverage": SelectionPolicy(min_coverage=0),
    "has_few_failures": SelectionPolicy(max_failure_rate=1),
    "compute_coverage_error": WithoutCoverageErrorBound(),
    "is_stable_on_refits": SelectionPolicy(min_refit_share=0),
    "prefer_narrow_intervals": SelectionPolicy(max_tied_width_ratio=np.inf),
    "prefer_significant_validity": WithoutSignificantValidity(),
}
GRID_VARIANTS = {
    FULL_POLICY: DEFAULT_POLICY,
    "count_valid_scenarios": WithoutPlausibleCounts(),
    "has_valid_mean_coverage": WithoutMeanCoverage(),
}
PLAN_VARIANTS = {
    FULL_POLICY: DEFAULT_POLICY,
    "prefer_narrow_intervals": SCENARIO_VARIANTS["prefer_narrow_intervals"],
    "has_valid_pooled_coverage": WithoutPooledCoverage(),
    "controls_false_positives": WithoutFalsePositiveControl(),
}


@dataclass(frozen=True)
class PerturbedWorld(ko.worlds.World):
    """A formula world whose refits each add a multiple of the treated share of neighbours."""

    base: ko.worlds.World
    refit_count = len(REFIT_SPILLOVER_SHIFTS)

    def describe(self):
        return self.base.describe()

    def draw(self, spec, rng):
        population = self.base.draw(spec, rng)

        def build_refit(refit_index):
            def compute_outcomes(treatment):
                treated_share = population.network.average_neighbours(treatment)
                return population.response(treatment) + REFIT_SPILLOVER_SHIFTS[refit_index] * treated_share

            return compute_outcomes

        return replace(population, refit=build_refit)


class Case(NamedTuple):
    """One contrast in one scenario."""

    rule: str
    group_count: int
    contrast: str


class Reference(NamedTuple):
    """Each estimator's validity and RMSE in the whole pool, indexed by its name."""

    is_valid: pd.Series
    rmse: pd.Series

    def score_selection(self, estimator, stated_validity):
        """Return the selection, and whether it is truly valid and near the best (NaN if none is valid)."""
        scores = {"selection": (estimator, stated_validity), "valid": np.nan, "near_best": np.nan}
        if self.is_valid.any():
            is_near_best = self.is_valid & (
                self.rmse <= MAX_NEAR_BEST_RMSE_RATIO * self.rmse[self.is_valid].min()
            )
            scores["valid"] = float(self.is_valid.get(estimator, False))
            scores["near_best"] = float(is_near_best.get(estimator, False))
        return scores


def build_network(group_count, rng):
    """Return random networks in groups of 25 units, with one covariate."""
    sample = ko.sample(ko.worlds.RandomNetwork(), groups=group_count, rng=rng)
    units = sample.units()
    return ko.read_experiment(
        units.assign(age=rng.normal(size=len(units))), sample.edges(), covariates=["age"]
    )


def simulate_pools(population_count, rng):
    """Return the reference pool of runs for every `Case`."""
    networks = {group_count: build_network(group_count, rng) for group_count in GROUP_COUNTS}
    keys = list(product((NULL_RULE, *EFFECT_RULES), GROUP_COUNTS))
    worlds = [PerturbedWorld(Planted(networks[group_count], rule)) for rule, group_count in keys]
    scenarios = build_scenarios(worlds, [DESIGN], options={})
    replication_count = population_count * REPLICATIONS_PER_POPULATION
    grid = Grid(scenarios, replication_count, [population_count] * len(scenarios), use_refits=True)
    return {
        Case(rule, group_count, contrast): runs
        for (rule, group_count), result in zip(keys, Runner(jobs=1).run_grid(grid, rng), strict=True)
        for contrast, runs in result.runs.items()
    }


def build_reference(pool):
    performance = EstimatorPerformance(pool)
    return Reference(
        pd.Series(DEFAULT_POLICY.is_valid(performance), pool.estimators),
        pd.Series(performance.rmse.value, pool.estimators),
    )


def draw_subsample(pools, population_count, replication_count, rng):
    """Take the same random replications from every pool, as common random numbers would."""
    pool_population_count = len(next(iter(pools.values()))) // REPLICATIONS_PER_POPULATION
    count_per_population = replication_count // population_count
    indices = np.concatenate(
        [
            population * REPLICATIONS_PER_POPULATION
            + rng.choice(REPLICATIONS_PER_POPULATION, count_per_population, replace=False)
            for population in rng.choice(pool_population_count, population_count, replace=False)
        ]
    )
    population_indices = np.repeat(np.arange(population_count), count_per_population)
    return {
        case: Runs(pool.estimators, pool.values[..., indices], population_indices, pool.refit_changes)
        for case, pool in pools.items()
    }


def score_scenarios(kind, subsample, references):
    for (variant, policy), (case, runs) in product(SCENARIO_VARIANTS.items(), subsample.items()):
        selection = evaluate_scenario(case.contrast, runs, policy).selection
        scores = references[case].score_selection(selection.estimator, selection.is_valid)
        yield {"kind": kind, "without": variant, **scores}


def score_grids(subsample, references):
    """Score the selection for a grid in each of its scenarios."""
    grids = {}
    for case, runs in subsample.items():
        grids.setdefault((case.group_count, case.contrast), {})[case] = evaluate_scenario(case.contrast, runs)
    for (variant, policy), evaluations in product(GRID_VARIANTS.items(), grids.values()):
        selection = select_across_scenarios(list(evaluations.values()), policy)
        for case in evaluations:
            scores = references[case].score_selection(selection.estimator, selection.is_valid)
            yield {"kind": "grid", "without": variant, **scores}


def score_plans(subsample, references):
    """Score a plan's estimator at each size. It is truly valid only if it is so under the null too."""
    for (variant, policy), rule in product(PLAN_VARIANTS.items(), EFFECT_RULES):
        cases = [Case(rule, group_count, GLOBAL) for group_count in GROUP_COUNTS]
        evaluations = [
            evaluate_scenario(GLOBAL, replace(subsample[case], refit_changes=()), policy) for case in cases
        ]
        is_valid_pooled = policy.has_valid_pooled_coverage(
            [evaluation.performance for evaluation in evaluations]
        )
        for case, evaluation in zip(cases, evaluations, strict=True):
            null_case = case._replace(rule=NULL_RULE)
            null_performance = EstimatorPerformance(subsample[null_case])
            is_valid = policy.is_valid_for_plan(evaluation.performance, null_performance, is_valid_pooled)
            index = select_plan_estimator(evaluation, is_valid, policy)
            reference = Reference(
                references[case].is_valid & references[null_case].is_valid, references[case].rmse
            )
            scores = reference.score_selection(subsample[case].estimators[index], is_valid[index])
            yield {"kind": "plan", "without": variant, **scores}


def summarize_scores(scores):
    """Return one row per kind and variant. Every variant lists the same selections in the same order."""
    scores = scores.assign(selection_index=scores.groupby(["kind", "without"]).cumcount())
    keys = ["kind", "selection_index"]
    baseline = scores[scores.without == FULL_POLICY].set_index(keys).selection.rename("baseline")
    scores = scores.join(baseline, on=keys)
    groups = scores.assign(changed=scores.selection != scores.baseline).groupby(
        ["kind", "without"], sort=False
    )
    percentages = 100 * groups[["changed", "valid", "near_best"]].mean()
    return percentages.round(1).assign(selections=groups.size(), changes=groups.changed.sum())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--populations", type=int, default=30, help="in each pool; at least 25")
    parser.add_argument("--subsamples", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    pools = simulate_pools(arguments.populations, rng)
    references = {case: build_reference(pool) for case, pool in pools.items()}
    scores = []
    for _ in range(arguments.subsamples):
        subsample = draw_subsample(pools, 10, 2000, rng)
        scores.extend(score_scenarios("scenario", subsample, references))
        scores.extend(score_scenarios("small", draw_subsample(pools, 5, 100, rng), references))
        scores.extend(score_grids(subsample, references))
        scores.extend(score_plans(draw_subsample(pools, 25, 500, rng), references))
    valid_case_count = sum(reference.is_valid.any() for reference in references.values())
    print(f"{valid_case_count} of {len(references)} cases have a truly valid estimator.")
    print(summarize_scores(pd.DataFrame(scores)).to_string())


if __name__ == "__main__":
    main()
