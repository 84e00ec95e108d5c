"""Experiments with known effects, whose tables also hold mediators or copies of the assignment."""

import numpy as np
import pandas as pd

from knockon.worlds import PopulationSpec

GROUP_SIZE = 20


def draw_two_stage_table(saturations, group_count=60, response=lambda treatment, share: share, noise_sd=0.5):
    """Draw groups that cycle through `saturations`. By default the outcome is the saturation plus noise."""
    rng = np.random.default_rng(0)
    group, rank = np.divmod(np.arange(GROUP_SIZE * group_count), GROUP_SIZE)
    share = np.resize(saturations, group_count)[group]
    treatment = rng.permuted((rank < GROUP_SIZE * share).reshape(-1, GROUP_SIZE), axis=1).ravel()
    outcome = response(treatment, share) + rng.normal(0, noise_sd, len(group))
    return pd.DataFrame({"group": group, "saturation": share, "treatment": treatment, "outcome": outcome})


def draw_mediated_table(effect, unit_count=800, seed=0):
    """Draw a completely randomized table in which `attendance` mediates the whole `effect`."""
    rng = np.random.default_rng(seed)
    treatment = rng.permutation(unit_count) < unit_count / 2
    age = rng.normal(size=unit_count)
    noise = rng.normal(size=unit_count)
    attendance = effect * treatment + noise - pd.Series(noise).groupby(treatment).transform("mean")
    outcome = attendance + 0.2 * age + rng.normal(0, 0.3, unit_count)
    return pd.DataFrame({"treatment": treatment, "outcome": outcome, "attendance": attendance, "age": age})


def draw_cluster_table(cluster_count, cluster_size):
    """Draw a table in which every other group is treated, and `attendance` mediates an effect of 1."""
    rng = np.random.default_rng(0)
    cluster = np.arange(cluster_count * cluster_size) // cluster_size
    treatment = cluster % 2 == 0
    attendance = treatment + 0.3 * rng.normal(size=cluster_count)[cluster] + rng.normal(size=len(cluster))
    outcome = attendance + 0.5 * rng.normal(size=len(cluster))
    return pd.DataFrame(
        {"group": cluster, "treatment": treatment, "attendance": attendance, "outcome": outcome}
    )


def compute_global_effect(twin):
    """Return the mean effect of treating all units rather than none, in one population of `twin`."""
    population = twin.draw(PopulationSpec(), np.random.default_rng(0))
    all_treated = np.ones(len(population.network), dtype=bool)
    return np.mean(population.compute_outcomes(all_treated) - population.compute_outcomes(~all_treated))
