"""A competitor for `auto`: message passing on subpopulations, tuned by counterfactual cross-validation.

The idea is from Shirani, Luo, Overman, Xiong and Bayati (2025). Each batch of units has its own treated
shares and mean outcomes, and the configuration that best predicts held-out blocks of periods is selected.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from knockon.rollouts import Effect

BATCH_COUNT = 100
BATCH_SHARES = (0.05, 0.2, 0.5)
RIDGE_PENALTIES = (1e-4, 1e-2, 1, 100)
FOLD_COUNT = 3
PENALTY_WEIGHTS = np.array([1e-9, 1, 1, 1, 1, 1])  # the intercept is almost unpenalized


class Paths(NamedTuple):
    """Mean outcomes and treated shares, with periods on the last axis."""

    means: np.ndarray
    shares: np.ndarray


class Configuration(NamedTuple):
    batches: Paths
    has_interaction: bool
    penalty: float


def estimate_by_batches(series):
    """Estimate the total effect with the configuration that has the least cross-validation error."""
    outcomes, treatment = (
        np.concatenate(blocks) for blocks in zip(*series.iter_unit_blocks("Batches"), strict=True)
    )
    rng = np.random.default_rng(0)
    order = np.argsort(treatment.sum(axis=1) + rng.random(len(treatment)))
    units = Paths((outcomes[order] - outcomes.mean()) / outcomes.std(), treatment[order].astype(float))
    population = Paths(units.means.mean(axis=0), units.shares.mean(axis=0))
    # The less treated and the more treated half of the units, for validation.
    halves = Paths._make(
        values[len(values) % 2 :].reshape(2, -1, len(series)).mean(axis=1) for values in units
    )

    batch_options = [draw_batches(units, share, rng) for share in BATCH_SHARES]
    configurations = map(Configuration._make, product(batch_options, (False, True), RIDGE_PENALTIES))
    best = min(configurations, key=lambda option: compute_validation_error(option, population, halves))
    slopes = fit_transition(best, population, np.arange(len(series) - 1))

    # Each state holds the mean outcome with every unit treated, and with none.
    states = [np.full(2, population.means[0])]
    for shares in series.counterfactual_shares.T[1:]:
        states.append(build_features(states[-1], shares, states[-1], shares, best.has_interaction) @ slopes)
    all_treated_means, none_treated_means = np.transpose(states)
    outcome_sd = np.sqrt(series.overall.variance.mean() + series.mean.var())
    return Effect.from_estimates((all_treated_means - none_treated_means) * outcome_sd)


def draw_batches(units, batch_share, rng):
    """Average over batches that mix consecutive `units`, in order of treatment, with as many random ones."""
    unit_count = len(units.means)
    half_size = max(int(batch_share * unit_count / 2), 1)
    starts = np.linspace(0, unit_count - half_size, BATCH_COUNT, dtype=int)
    consecutive_units = starts[:, None] + np.arange(half_size)
    random_units = rng.integers(unit_count, size=consecutive_units.shape)
    weights = np.zeros((BATCH_COUNT, unit_count))
    np.put_along_axis(weights, np.c_[consecutive_units, random_units], 1, axis=1)
    weights /= weights.sum(axis=1, keepdims=True)
    return Paths(weights @ units.means, weights @ units.shares)


def build_features(population_mean, population_share, batch_mean, batch_share, has_interaction):
    interaction = batch_mean * batch_share if has_interaction else 0
    columns = np.broadcast_arrays(1, population_mean, population_share, batch_mean, batch_share, interaction)
    return np.stack(columns, axis=-1)


def fit_transition(configuration, population, periods):
    """Fit a ridge regression of the batches' next mean outcomes on their states in `periods`."""
    batches = configuration.batches
    features = build_features(
        population.means[periods],
        population.shares[periods + 1],
        batches.means[:, periods],
        batches.shares[:, periods + 1],
        configuration.has_interaction,
    ).reshape(-1, len(PENALTY_WEIGHTS))
    targets = batches.means[:, periods + 1].ravel()
    penalized_gram = features.T @ features + configuration.penalty * np.diag(PENALTY_WEIGHTS)
    return np.linalg.solve(penalized_gram, features.T @ targets)


def compute_validation_error(configuration, population, halves):
    """Return the squared error of multi-step forecasts for `halves`, over held-out blocks of periods."""
    periods = np.arange(len(population.means) - 1)
    squared_error = 0
    for held_out_periods in np.array_split(periods, FOLD_COUNT):
        slopes = fit_transition(configuration, population, np.setdiff1d(periods, held_out_periods))
        means = halves.means[:, held_out_periods[0]]
        for next_period in held_out_periods + 1:
            features = build_features(
                means.mean(),
                population.shares[next_period],
                means,
                halves.shares[:, next_period],
                configuration.has_interaction,
            )
            means = features @ slopes
            squared_error += np.square(means - halves.means[:, next_period]).sum()
    return squared_error
