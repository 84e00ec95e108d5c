"""knockon beside R's interference, statspai and CausalMP, on the same data, timing calls in a warm process.

    python benchmarks/peers.py [--interference DIR]

Install the peers yourself. R needs the package `interference`, or its source in DIR. The others must be
importable. Give R a fast BLAS, such as OpenBLAS. A peer that is missing is skipped.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import knockon as ko

DRAW_COUNT = 10_000
ESTIMATORS = ["horvitz-thompson", "hajek"]
CONTRASTS = ["spillover", "direct", "both"]

R_PROGRAM = """
arguments <- commandArgs(TRUE)
if (length(arguments) > 1) {
  suppressMessages({library(data.table); library(stringi); library(combinat); library(memoise)})
  for (file in list.files(file.path(arguments[2], "R"), full.names = TRUE)) source(file)
} else library(interference)
setwd(arguments[1])
units <- read.csv("units.csv"); ties <- as.matrix(read.csv("edges.csv")); n <- nrow(units)
adjacency <- matrix(0, n, n); adjacency[rbind(ties, ties[, 2:1])] <- 1
draws <- matrix(as.integer(readBin("draws.bin", "raw", file.size("draws.bin"))), ncol = n, byrow = TRUE)
analyse <- function(draws) {
  probabilities <- make_exposure_prob(draws, adjacency, make_exposure_map_AS, list(hop = 1))
  exposure <- make_exposure_map_AS(adjacency, units$treatment, hop = 1)
  estimates(exposure, units$outcome, probabilities, control_condition = "no")
}
invisible(analyse(draws[1:20, ]))
seconds <- system.time(result <- analyse(draws))[["elapsed"]]
cat(seconds, result$tau_h[["ind1"]], "\\n")
"""


def simulate_experiment(size, share, seed):
    design = ko.designs.Complete(share)
    world = ko.worlds.Dilated(ko.worlds.RandomNetwork(mean_degree=8))
    return ko.sample(world, design, size=size, rng=seed).experiment, design


def measure_seconds(call, repeats):
    """The median after a first call, which compiles and imports."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.median(times[1:])


def measure_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def copy_experiment(data):
    """The same data, with nothing that an earlier call derived from them."""
    return data.subset(np.ones(len(data.network), dtype=bool))


def time_estimate(data, design, repeats, **options):
    copies = [copy_experiment(data) for _ in range(repeats + 1)]
    return measure_seconds(lambda: ko.estimate(copies.pop(), design, **options), repeats)


def compare_with_interference(source):
    data, design = simulate_experiment(2000, 0.1, 1)
    draws = design.lottery(data.network).draw(DRAW_COUNT, np.random.default_rng(2))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        units = pd.DataFrame({"treatment": data.treatment.astype(int), "outcome": data.outcome})
        units.to_csv(directory / "units.csv", index=False)
        data.edges()[["source", "target"]].to_csv(directory / "edges.csv", index=False)
        draws.tofile(directory / "draws.bin")
        (directory / "peer.R").write_text(R_PROGRAM)
        command = ["Rscript", directory / "peer.R", directory, *filter(None, [source])]
        peer_seconds, spillover = map(float, subprocess.check_output(command, text=True).split()[-2:])
    options = {"estimators": ESTIMATORS, "contrasts": CONTRASTS, "min_probability": 0}
    print(
        f"R interference, 2,000 units, {DRAW_COUNT:,} draws: {peer_seconds:.1f} s; "
        f"Hajek spillover {spillover:.4f}"
    )
    for label, analysed_design, variance in [
        ("exact", design, "guarded"),
        ("the same draws", ko.designs.Draws(draws), "guarded"),
        ("the same draws, textbook variance", ko.designs.Draws(draws), "aronow-samii"),
    ]:
        seconds = time_estimate(data, analysed_design, 9, variance=variance, **options)
        estimate = ko.estimate(data, analysed_design, variance=variance, **options).tidy().estimate[1]
        print(
            f"  knockon, {label}: {seconds:.4f} s, "
            f"{peer_seconds / seconds:,.0f} times as fast; {estimate:.4f}"
        )


def compare_with_statspai():
    import statspai

    data, design = simulate_experiment(20_000, 0.1, 3)
    options = {
        "estimators": ["hajek"],
        "contrasts": [*CONTRASTS, "d11-d10"],
        "variance": "hac",
        "bandwidth": 2,
    }

    def run_peer():
        return statspai.network_exposure(
            data.outcome,
            data.treatment.astype(int),
            data.network.adjacency,
            design="complete",
            variance="hac",
        )

    peer_seconds = measure_seconds(run_peer, 3)
    seconds = time_estimate(data, design, 9, **options)
    copy = copy_experiment(data)
    peer_megabytes = measure_megabytes(run_peer)
    megabytes = measure_megabytes(lambda: ko.estimate(copy, design, **options))
    print(f"statspai, plain HAC, 20,000 units: {peer_seconds:.2f} s, {peer_megabytes:,.0f} MB")
    print(f"  knockon: {seconds:.4f} s, {peer_seconds / seconds:,.0f} times as fast; {megabytes:,.0f} MB")


def compare_with_causalmp():
    from causalmp.estimator import CFEEstimator

    rng = np.random.default_rng(4)
    world = ko.worlds.DYNAMIC_WORLDS["linear"]
    schedule = ko.designs.Staggered()
    network = world.network_world.draw(ko.worlds.PopulationSpec(size=100_000), rng).network
    treatment = schedule.draw(len(network), rng)
    outcome = world.run(network, treatment, rng)
    integer_treatment = treatment.astype(int)
    all_treated = np.tile(1 * (schedule.probabilities > 0), (len(network), 1))
    lags = dict.fromkeys(["n_lags_Y", "n_lags_W"], 1) | {
        f"moment_order_{a}_{b}": 1 for a in "pu" for b in "YW"
    }
    # The middle of the ranges that its notebooks search.
    median_settings = {
        "interaction_term_p": None,
        "interaction_term_u": None,
        "n_batch": 500,
        "batch_size": 20_000,
    }
    settings = {
        "main_config": lags | median_settings | {"ridge_alpha": 1e-2},
        "detrending_config": {},
    }

    def run_peer():
        estimator = CFEEstimator(settings)
        return np.subtract(
            *(
                estimator.estimate(outcome, integer_treatment, counterfactual)
                for counterfactual in (all_treated, 0 * all_treated)
            )
        )

    peer_seconds = measure_seconds(run_peer, 1)
    seconds = measure_seconds(lambda: ko.rollout(ko.Panel.from_arrays(outcome, treatment)), 5)
    print(f"CausalMP, one configuration, 100,000 units and 40 periods: {peer_seconds:.1f} s")
    print(f"  knockon: {seconds:.3f} s, {peer_seconds / seconds:,.0f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interference")
    source = parser.parse_args().interference
    if shutil.which("Rscript"):
        compare_with_interference(source)
    if importlib.util.find_spec("statspai"):
        compare_with_statspai()
    if importlib.util.find_spec("causalmp"):
        compare_with_causalmp()
