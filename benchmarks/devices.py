"""Time the twins on one device after a warm-up, with a summary of each result to compare across devices.

Usage: python benchmarks/devices.py for the CPU, and again with KNOCKON_DEVICE=cuda or KNOCKON_DEVICE=mps
"""

import time
from functools import partial

import numpy as np
import pandas as pd

import knockon as ko
from knockon.diffusion.device import get_device

DESIGN = ko.designs.Complete(block="group", eligible="entered")
LATENT_FACTOR_COUNT = 4


def get_step_counts(twin):
    return twin.tidy().steps.tolist()


def get_true_effects(sample):
    return sample.tidy().truth.round(2).tolist()


def compute_mean_rmse(comparison):
    return comparison.tidy().rmse.mean()


def time_task(label, run_task, summarize_result=get_step_counts):
    """Run a task, print a Markdown table row with its seconds and summary, and return its result."""
    start_time = time.perf_counter()
    result = run_task()
    print(f"| {label} | {time.perf_counter() - start_time:.1f} | {summarize_result(result)} |", flush=True)
    return result


def fit_synthetic_table(row_count, column_count, **options):
    """Fit a twin to a table whose columns are noisy nonlinear functions of a few latent factors."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(row_count, LATENT_FACTOR_COUNT))
    loadings = rng.normal(size=(LATENT_FACTOR_COUNT, column_count))
    signals = np.tanh(factors @ loadings)
    treatment = rng.integers(2, size=row_count)
    covariates = pd.DataFrame(signals + rng.normal(0, 0.1, signals.shape)).add_prefix("x")
    table = covariates.assign(treatment=treatment, outcome=covariates.x0 * covariates.x1 + treatment)
    return ko.fit(ko.read_experiment(table), rng=0, **options)


def main():
    print(f"Device: {get_device()}")
    experiment = ko.read_example()
    # Compile the kernels and initialize the device before timing.
    ko.compare(ko.fit(experiment, rng=1), DESIGN, reps=50, populations=2, rng=0)

    twin = time_task("Fit 1,061 units", lambda: ko.fit(experiment, rng=0))
    sample = time_task("Sample 20,000 units", lambda: ko.sample(twin, rows=20_000, rng=0), get_true_effects)
    time_task("Fit 20,000 units", lambda: ko.fit(sample.experiment, rng=0))
    time_task("Compare", lambda: ko.compare(twin, DESIGN, rng=0), compute_mean_rmse)
    table_twin = time_task("Fit a table of 20,000 by 100", lambda: fit_synthetic_table(20_000, 100))
    time_task(
        "Sample 200,000 rows of it", lambda: ko.sample(table_twin, rows=200_000, rng=0), get_true_effects
    )
    for generator in ("ddpm", "wgan"):
        time_task(
            f"Fit {generator} to 5,000 by 10", partial(fit_synthetic_table, 5000, 10, generator=generator)
        )


if __name__ == "__main__":
    main()
