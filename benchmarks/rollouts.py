"""The error and coverage of `auto`, in simulated worlds and on real panels.

python benchmarks/rollouts.py [DATA_DIRECTORY] [--seed S] [--reps R]
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from batches import estimate_by_batches
from scipy.stats import gmean

import knockon as ko
from knockon.designs import Rerandomized, Staggered, Switchback
from knockon.rollouts import METHODS, Effect
from knockon.rollouts.diagnostics import NetworkAccepted
from knockon.simulation.rollout_trials import simulate_global_effect
from knockon.worlds import DYNAMIC_WORLDS, Independent, LinearInMeans, PopulationSpec

DEFAULT_SCHEDULE = Staggered()
SHORT_SCHEDULE = Staggered([0.1, 0.2, 0.5], periods=6)
GRADUAL_SCHEDULE = Staggered(list(np.linspace(0.02, 1, 30)), periods=30, baseline=6)
NOISY_WORLD = LinearInMeans(persistence=0.5, noise=1, shocks=0.02)

# Each scenario is a world and a schedule.
STANDARD_SCENARIOS = {
    name: (world, DEFAULT_SCHEDULE) for name, world in DYNAMIC_WORLDS.items() if name != "drift"
}
STRESS_SCENARIOS = {
    "linear, 7 periods": (DYNAMIC_WORLDS["linear"], SHORT_SCHEDULE),
    "contagion, 7 periods": (DYNAMIC_WORLDS["contagion"], SHORT_SCHEDULE),
    "no interference, 7 periods": (DYNAMIC_WORLDS["no-interference"], SHORT_SCHEDULE),
    "market, 5 periods": (DYNAMIC_WORLDS["market"], Staggered([0.1, 0.5], periods=4)),
    "a slow own effect": (Independent(persistence=0.9, direct=0.1, shocks=0.02), DEFAULT_SCHEDULE),
    "spillover alone": (replace(NOISY_WORLD, direct=0), DEFAULT_SCHEDULE),
    "spillover alone, gradual to 100%": (replace(NOISY_WORLD, direct=0), GRADUAL_SCHEDULE),
    "a negative spillover": (replace(NOISY_WORLD, spillover=lambda share: -0.7 * share), DEFAULT_SCHEDULE),
    "linear, with drift": (replace(NOISY_WORLD, drift=0.3), DEFAULT_SCHEDULE),
    "linear, gradual to 100%": (replace(NOISY_WORLD, drift=0.1), GRADUAL_SCHEDULE),
    "no interference, a straight trend, to 100%": (Independent(trend=0.02), Staggered([0.25, 0.5, 0.75, 1])),
    "contagion, re-randomized": (DYNAMIC_WORLDS["contagion"], Rerandomized()),
    "season, switchback": (DYNAMIC_WORLDS["season"], Switchback()),
}
NULL_SCENARIOS = {
    "drift": (DYNAMIC_WORLDS["drift"], DEFAULT_SCHEDULE),
    "drift, 7 periods": (DYNAMIC_WORLDS["drift"], SHORT_SCHEDULE),
    "drift, gradual to 100%": (DYNAMIC_WORLDS["drift"], GRADUAL_SCHEDULE),
    "faint drift": (Independent(direct=0, drift=0.05), DEFAULT_SCHEDULE),
    "drift without noise": (LinearInMeans(direct=0, spillover=np.zeros_like, drift=1), DEFAULT_SCHEDULE),
}
RETAINED_EDGE_SHARES = (1, 0.7)


def compute_rmse(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


def compute_relative_rmse(rmse_table, reference_column):
    """Return each column's geometric mean ratio to `reference_column`."""
    return rmse_table.div(rmse_table[reference_column], axis=0).apply(gmean).round(2).to_dict()


def estimate_blend(series):
    """Average the estimates of `auto` and of the batch method."""
    auto_estimates = METHODS["auto"](series).total.estimate
    return Effect.from_estimates((auto_estimates + estimate_by_batches(series).total.estimate) / 2)


def benchmark_scenarios(scenarios, methods, replication_count, rng):
    """Print and return each method's RMSE, and the coverage and relative width of `auto`'s intervals."""
    row_by_scenario = {}
    relative_widths = []
    for name, (world, schedule) in scenarios.items():
        comparison = ko.compare(
            world,
            schedule,
            estimators=methods,
            reps=replication_count,
            populations=replication_count // 2,
            rng=rng,
        )
        runs = comparison.runs()
        errors_by_method = (runs.estimate - runs.truth).groupby(runs.estimator, sort=False)
        auto_runs = runs[runs.estimator == "auto"]
        widths = (auto_runs.conf_high - auto_runs.conf_low) / auto_runs.truth.abs()
        relative_widths.append(widths)
        row_by_scenario[name] = {
            "truth": auto_runs.truth.mean(),
            **errors_by_method.agg(compute_rmse),
            "coverage": auto_runs.truth.between(auto_runs.conf_low, auto_runs.conf_high).mean(),
            "width": widths.median(),
        }
    table = pd.DataFrame(row_by_scenario).T
    median_width = pd.concat(relative_widths).median()
    print(table.to_string(float_format="{:.3g}".format))
    print(f"Coverage {table.coverage.mean():.1%}; median width {median_width:.2f} effects.")
    return table


def benchmark_networks(replication_count, rng):
    """Print how often `auto` uses a complete or incomplete network, and its RMSE and coverage."""
    runs = []
    for name, retained_share, _ in product(
        STANDARD_SCENARIOS, RETAINED_EDGE_SHARES, range(replication_count)
    ):
        world, schedule = STANDARD_SCENARIOS[name]
        network = world.network_world.draw(PopulationSpec(), rng).network
        treatment = schedule.draw(len(network), rng)
        panel = ko.Panel.from_arrays(world.run(network, treatment, rng), treatment)
        edges = network.edges().sample(frac=retained_share, random_state=rng).astype(int) - 1
        truth = simulate_global_effect(world, schedule, network, rng)[-1]
        result = ko.rollout(panel, edges=edges)
        row = result.tidy().iloc[-1]
        diagnostics = result.effects["outcome", "auto"].diagnostics
        runs.append(
            {
                "world": name,
                "ties kept": retained_share,
                "is_used": any(isinstance(diagnostic, NetworkAccepted) for diagnostic in diagnostics),
                "error": row.estimate - truth,
                "is_covered": row.conf_low <= truth <= row.conf_high,
            }
        )
    groups = pd.DataFrame(runs).groupby(["world", "ties kept"], sort=False)
    table = groups.agg(
        used=("is_used", "mean"), rmse=("error", compute_rmse), coverage=("is_covered", "mean")
    )
    print(table.round(3))


def benchmark_published_panels(panel_directory):
    """Print the RMSE on the CausalMP panels, beside that of CausalMP's own estimates."""
    errors = []
    for case in pd.read_csv(panel_directory / "index.csv").itertuples():
        season = None if np.isnan(case.season_period) else int(case.season_period)
        panel = ko.read_panel(panel_directory / case.file)
        rows = ko.rollout(panel, method=["auto", estimate_by_batches, estimate_blend], season=season).tidy()
        estimates = rows.groupby("method").tail(case.window).groupby("method").estimate.mean()
        errors.append(pd.Series({**estimates, "CausalMP": case.causalmp}, name=case.env) - case.true)
    table = pd.DataFrame(errors).groupby(level=0).agg(compute_rmse)
    print(table.round(4))
    print(compute_relative_rmse(table, "CausalMP"))


def benchmark_permuted_schedules(panel_path, replication_count, rng):
    """Print the number of false positives on the Chicago panel, with its schedules permuted among units."""
    wide_table = pd.read_csv(panel_path).pivot(index="unit", columns="period")
    for outcome in ("complaints", "sustained", "force"):
        significant_count = 0
        for _ in range(replication_count):
            panel = ko.Panel.from_arrays(wide_table[outcome], rng.permutation(wide_table.treatment))
            significant_count += ko.rollout(panel).tidy().p_value.iloc[-1] < 0.05
        print(f"Chicago, {outcome}, shuffled: significant in {significant_count} of {replication_count}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--reps", type=int, default=100)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)

    methods = ["auto", "fo-cmp", "ho-cmp", estimate_by_batches, estimate_blend]
    table = benchmark_scenarios(STANDARD_SCENARIOS, methods, arguments.reps, rng)
    rmse_table = table.drop(columns=["truth", "coverage", "width"])
    print("RMSE over HO-CMP's:", compute_relative_rmse(rmse_table, "ho-cmp"))
    print(f"Worst RMSE: {(table.auto / table.truth).max():.2f} of the effect.")
    benchmark_scenarios(STRESS_SCENARIOS, ["auto", "fo-cmp"], arguments.reps, rng)
    benchmark_scenarios(NULL_SCENARIOS, ["auto"], arguments.reps, rng)
    benchmark_networks(arguments.reps // 5, rng)
    if arguments.data_directory:
        benchmark_published_panels(arguments.data_directory / "causalmp_panels")
        chicago_path = arguments.data_directory / "chicago_police_rollout/panel.csv.gz"
        benchmark_permuted_schedules(chicago_path, arguments.reps // 2, rng)


if __name__ == "__main__":
    main()
