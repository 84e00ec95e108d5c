"""Unit-level dynamics on a known network, which need no extrapolation in the overall treated share.

    outcome = unit effect + period effect + a * previous outcome + b * neighbours' previous mean outcome
              + c * treatment + h(neighbours' treated share)

The period effects absorb the mean path, so it has no influence on a, b, c and the piecewise linear h.
Comparing the mean path that those imply with the observed one is therefore a check of the network.

Results have F + 1 rows: the fit to all units, and then one for each of F jackknife folds left out.
"""

from typing import NamedTuple

import numpy as np

from knockon.data import Network
from knockon.data.panel import Series
from knockon.numerics.arrays import Bools, Floats, safe_divide
from knockon.numerics.least_squares import compute_scaled_pseudoinverse
from knockon.rollouts.auto.direct_effect import has_period_with_both_arms
from knockon.rollouts.diagnostics import (
    NetworkFitFailure,
    NetworkMisfit,
    NetworkRejection,
    NetworkSizeUnsupported,
)

SHARE_KNOTS = np.linspace(0, 1, 7)
FOLD_COUNT = 10
MIN_PERIOD_COUNT = 10
MIN_UNIT_COUNT = 10 * FOLD_COUNT
MAX_ROW_COUNT = 10_000_000
MAX_MISFIT = 0.05
# Intervals allow for a relative error in the effect of this multiple of the misfit.
MISFIT_MULTIPLIER = 3.0

# The positions of the coefficients a, b, those of c and h together, and those of h.
OWN_LAG_COLUMN = slice(0, 1)
NEIGHBOUR_LAG_COLUMN = slice(1, 2)
TREATMENT_COLUMNS = slice(2, None)
SPLINE_COLUMNS = slice(3, None)


class UnitDynamics:
    """The fitted dynamics.

    Args:
        network: The N units' network.
        outcomes: Shape (T, N).
        treatment: Shape (T, N).
    """

    def __init__(self, network: Network, outcomes: Floats, treatment: Bools) -> None:
        self._network = network
        variables = np.array(
            [
                outcomes[:-1],
                network.average_neighbours(outcomes[:-1]),
                *self._build_treatment_features(treatment[1:]),
                outcomes[1:],
            ]
        )
        variables -= variables.mean(axis=2, keepdims=True)
        # Unit effects bias the lags' coefficients by O(1 / T), which the half-panel jackknife removes.
        midpoint = (len(outcomes) - 1) // 2
        full_panel_fit = _solve_penalized(_compute_jackknife_grams(variables))
        first_half_grams = _compute_jackknife_grams(variables[:, :midpoint])
        second_half_grams = _compute_jackknife_grams(variables[:, midpoint:])
        coefficients = 2 * full_panel_fit - _solve_penalized(first_half_grams + second_half_grams)
        self._own_lag_slopes = coefficients[:, OWN_LAG_COLUMN]
        self._neighbour_lag_slopes = coefficients[:, NEIGHBOUR_LAG_COLUMN]
        self._treatment_slopes = coefficients[:, TREATMENT_COLUMNS]

    @property
    def is_stable(self) -> bool:
        """Whether |a| + |b| < 1 in every fit."""
        return bool((abs(self._own_lag_slopes) + abs(self._neighbour_lag_slopes)).max() < 1)

    def simulate_assignment(self, treatment: Bools) -> Floats:
        """Return the mean effect of `treatment`, shape (T, N), against no treatment, shape (F + 1, T)."""
        unit_effects = np.zeros((FOLD_COUNT + 1, treatment.shape[1]))
        mean_effects = []
        for period_treatment in treatment:
            unit_effects = (
                self._own_lag_slopes * unit_effects
                + self._neighbour_lag_slopes * self._network.average_neighbours(unit_effects)
                + self._treatment_slopes @ self._build_treatment_features(period_treatment)
            )
            mean_effects.append(unit_effects.mean(axis=1))
        return np.transpose(mean_effects)

    def simulate_shares(self, shares: Floats) -> Floats:
        """Return the mean effect of treating the `shares` of units in a fixed random order, (F + 1, T)."""
        unit_count = len(self._network)
        unit_quantiles = (np.random.default_rng(0).permutation(unit_count) + 0.5) / unit_count
        return self.simulate_assignment(unit_quantiles < shares[:, None])

    def _build_treatment_features(self, treatment: Bools) -> list[Floats]:
        """Return own treatment, and the linear B-splines of the neighbours' treated share with h(0) = 0."""
        neighbour_shares = self._network.average_neighbours(treatment)
        knot_spacing = SHARE_KNOTS[1]
        splines = [np.maximum(1 - abs(neighbour_shares - knot) / knot_spacing, 0) for knot in SHARE_KNOTS[1:]]
        return [treatment.astype(float), *splines]


class NetworkFit(NamedTuple):
    """Dynamics that passed the check.

    Attributes:
        dynamics: The fitted model.
        misfit: The standard deviation of the implied mean path's error, relative to that of the path.
    """

    dynamics: UnitDynamics
    misfit: float

    def estimate_effect(self, shares: Floats) -> tuple[Floats, Floats]:
        """Return the mean effect of the treated `shares` against none, and its variance, each shape (T,).

        The variance is the jackknife's, plus an allowance for the misfit.
        """
        effects = self.dynamics.simulate_shares(shares)
        estimates = effects[0]
        jackknife_variances = effects[1:].var(axis=0) * (FOLD_COUNT - 1)
        return estimates, jackknife_variances + (MISFIT_MULTIPLIER * self.misfit * estimates) ** 2


def fit_network_dynamics(series: Series, network: Network) -> NetworkFit | NetworkRejection:
    """Fit and check the dynamics, or return why `network`, in the panel's unit order, cannot be used."""
    period_count = len(series)
    unit_count = len(network)
    if (
        period_count < MIN_PERIOD_COUNT
        or unit_count < MIN_UNIT_COUNT
        or period_count * unit_count > MAX_ROW_COUNT
    ):
        return NetworkSizeUnsupported(MIN_PERIOD_COUNT, MIN_UNIT_COUNT, MAX_ROW_COUNT)
    outcomes, treatment = (
        np.concatenate(blocks).T.copy() for blocks in zip(*series.iter_unit_blocks("A network"), strict=True)
    )
    if np.isnan(outcomes).any():
        return NetworkFitFailure.MISSING_OUTCOMES
    if not has_period_with_both_arms(series):
        return NetworkFitFailure.NO_PERIOD_WITH_BOTH_ARMS
    dynamics = UnitDynamics(network, outcomes, treatment)
    if not dynamics.is_stable:
        return NetworkFitFailure.UNSTABLE_DYNAMICS
    implied_path = dynamics.simulate_assignment(treatment)[0]
    misfit = float(safe_divide(np.std(series.mean - implied_path), implied_path.std(), np.inf))
    if misfit > MAX_MISFIT:
        return NetworkMisfit(misfit, MAX_MISFIT)
    return NetworkFit(dynamics, misfit)


def _compute_jackknife_grams(variables: Floats) -> Floats:
    """Return within-unit Gram matrices, shape (F + 1, V, V), of `variables`, shape (V, periods, N)."""
    demeaned = variables - variables.mean(axis=1, keepdims=True)
    folds = (demeaned[:, :, fold::FOLD_COUNT].reshape(len(variables), -1) for fold in range(FOLD_COUNT))
    fold_grams = np.array([fold @ fold.T for fold in folds])
    total_gram = fold_grams.sum(axis=0)
    return np.concatenate([[total_gram], total_gram - fold_grams])


def _solve_penalized(grams: Floats) -> Floats:
    """Regress the last variable of `grams` on the others, and return coefficients of shape (F + 1, V - 1).

    A small penalty on the curvature of h interpolates it across shares that few units have.
    """
    second_differences = np.diff(np.eye(len(SHARE_KNOTS)), 2, axis=0)[:, 1:]
    regressor_grams = grams[:, :-1, :-1].copy()
    regressor_grams[:, SPLINE_COLUMNS, SPLINE_COLUMNS] += second_differences.T @ second_differences
    inverses, _ = compute_scaled_pseudoinverse(regressor_grams)
    return np.vecdot(inverses, grams[:, None, -1, :-1])
