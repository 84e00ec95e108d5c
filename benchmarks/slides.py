"""Reproduce the experiments of Bayati, Luo, Overman, Shirani and Xiong (2024) with a non-monotone spillover.

python benchmarks/slides.py [TWITCH_DIRECTORY] [-o FILE]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import knockon as ko
from knockon.designs import Staggered
from knockon.reporting.plots import TEXT_COLOUR, create_figure
from knockon.rollouts.plots import METHOD_COLOURS
from knockon.simulation.rollout_trials import simulate_global_effect
from knockon.worlds import DYNAMIC_WORLDS, PopulationSpec

METHODS = ["auto", "fo-cmp", "ho-cmp", "difference-in-means", "polyfit"]
REPLICATION_COUNT = 40


def simulate_estimates(world, period_count, rng):
    """Return estimates, shape (replications, methods, periods), and truths, (replications, periods)."""
    schedule = Staggered(periods=period_count)
    estimates = []
    truths = []
    for _ in range(REPLICATION_COUNT):
        network = world.network_world.draw(PopulationSpec(), rng).network
        treatment = schedule.draw(len(network), rng)
        panel = ko.Panel.from_arrays(world.run(network, treatment, rng), treatment)
        rows = ko.rollout(panel, method=METHODS).tidy()
        estimates.append(rows.estimate.to_numpy().reshape(len(METHODS), -1))
        truths.append(simulate_global_effect(world, schedule, network, rng))
    return np.array(estimates), np.array(truths)


def print_final_errors(title, estimates, truths):
    errors = estimates[:, :, -1] - truths[:, None, -1]
    rmse = np.sqrt(np.mean(errors**2, axis=0))
    rmse_by_method = dict(zip(METHODS, rmse.round(2).tolist(), strict=True))
    print(f"{title}: effect {truths[:, -1].mean():.2f}; RMSE", rmse_by_method)


def plot_estimates(axes, title, estimates, truths):
    """Plot the mean truth, and each method's median estimate between its 5th and 95th percentiles."""
    axes.plot(truths.mean(axis=0), color=TEXT_COLOUR, linewidth=2, label="truth")
    for index, method in enumerate(METHODS):
        low, median, high = np.percentile(estimates[:, index], [5, 50, 95], axis=0)
        colour = METHOD_COLOURS[index]
        axes.plot(median, color=colour, label=method)
        axes.fill_between(range(len(median)), low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set(title=title, xlabel="period", ylim=(-1, 13))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("twitch_directory", nargs="?", type=Path)
    parser.add_argument("-o", dest="output_path", default="slides.png")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)

    sine_world = DYNAMIC_WORLDS["sin"]
    scenarios = [
        (f"Geometric, stages of {period_count // 4}", sine_world, period_count)
        for period_count in (40, 12, 8)
    ]
    if directory := arguments.twitch_directory:
        twitch = ko.read_experiment(directory / "units.csv", directory / "edges.csv.gz")
        scenarios.insert(1, ("Twitch, stages of 10", replace(sine_world, network=twitch), 40))

    with create_figure(2.9 * len(scenarios), 3.2) as figure:
        axes_row = figure.subplots(1, len(scenarios), sharey=True)
        for axes, (title, world, period_count) in zip(axes_row, scenarios, strict=True):
            estimates, truths = simulate_estimates(world, period_count, rng)
            print_final_errors(title, estimates, truths)
            plot_estimates(axes, title, estimates, truths)
        axes_row[0].set(ylabel="total effect")
        figure.legend(*axes_row[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
        figure.savefig(arguments.output_path, dpi=110)


if __name__ == "__main__":
    main()
