"""The models of the mean outcome that `auto` averages over, and their priors.

    mean = direct response + smoothed g(treated share) + transient + trend + season + intercept + AR(1) noise

All models are linear in one set of J regressors. A model fixes the decay with which spillovers accumulate,
the autocorrelation of the noise, and the prior scales of the spillover, its nonlinearity and the trend.
Every scale is proportional to one in the data, so the results do not depend on the outcome's origin or unit.
The constants were chosen on the worlds of benchmarks/rollouts.py.

Shapes use A for the number of decays, K for that of lag features, and T for that of periods.
"""

from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from knockon.data.panel import Series
from knockon.numerics.arrays import Floats
from knockon.rollouts.auto.direct_effect import DirectEffect, UnitLevelFit
from knockon.rollouts.auto.kernels import WINDOW_COUNT, compute_lag_features, smooth_exponentially


class TrendScales(NamedTuple):
    """Prior standard deviations of the trend's terms, in standard deviations of the mean outcome."""

    linear: float
    nonlinear: float


# Each of these three maps a value to its prior probability.
# The spillover's scale, as a multiple of the direct effect.
SPILLOVER_RATIO_PRIOR = {0: 0.25, 0.6: 0.25, 2: 0.25, 7: 0.2}
# The scales of the spillover's terms of degree 2, 3 and 4, relative to its linear term.
NONLINEARITY_PRIOR = {(0.02, 0.005, 0.002): 0.45, (0.4, 0.03, 0.01): 0.275, (0.2, 0.08, 0.02): 0.275}
TREND_PRIOR = {
    TrendScales(0, 0): 0.45,
    TrendScales(1.5, 0): 0.13,
    TrendScales(0.3, 0.25): 0.17,
    TrendScales(1.5, 1.5): 0.25,
}
# The probability of a spillover as large as the series allows, whatever the direct effect.
UNRESTRICTED_SPILLOVER_PROBABILITY = 0.05

# The scale of the share of the direct effect that other units lose immediately.
DISPLACEMENT_SCALE = 0.5
# The direct effect's expected profile over the lag windows is a power law. Relative to the effect's size,
# the prior has one scale for its total and one for departures from that profile.
LAG_PROFILE_EXPONENT = -1.3
DIRECT_TOTAL_SCALE = 3
LAG_DEPARTURE_SCALE = 0.7
# Which units were treated adds noise: these multiples of the spillover over the square root of the unit
# count, and of the direct effect's standard error.
ASSIGNMENT_SPILLOVER_SCALE = 2.5
ASSIGNMENT_DIRECT_SCALE = 1.5
# The intercept's prior standard deviation, in standard deviations of the mean outcome.
INTERCEPT_SCALE = 30

DECAY_COUNT = 10
TREND_COSINE_COUNT = 5
BRIDGE_TERM_COUNT = 4
MAX_HARMONIC_COUNT = 6
# The number of principal components of the direct response's error that become regressors.
DIRECT_ERROR_COMPONENT_COUNT = 3


class ModelSpace:
    """The regressors under each of A decays, and S sets of prior standard deviations for them.

    Attributes:
        decays: The decays with which spillovers accumulate, shape (A,).
        direct_slopes: The slopes on the lag features, shrunk toward an immediate response, shape (K,).
        target: The centred mean outcome less that direct response, shape (T,).
    """

    def __init__(self, series: Series, unit_fit: UnitLevelFit, season: int | None) -> None:
        self._series = series
        self._unit_fit = unit_fit
        self._season = season
        self._time_constants = np.geomspace(1, max(len(series) / 3, 6), DECAY_COUNT)
        self.decays = 1 - 1 / self._time_constants

        means = unit_fit.adjusted_means
        self._range_per_share = np.ptp(means) / series.share.max()
        if direct := unit_fit.direct_effect:
            self._direct_size = np.sqrt(direct.estimate**2 + direct.variance)
            self._min_direct_size = np.sqrt(max(direct.estimate**2 - 2 * direct.variance, 0))
            self.direct_slopes, slope_covariance = _shrink_direct_slopes(direct, self._direct_size)
        else:
            # A delayed direct response cannot then be distinguished from a spillover, which represents both.
            self._direct_size = self._range_per_share
            self._min_direct_size = self._range_per_share
            self.direct_slopes = np.zeros(WINDOW_COUNT)
            slope_covariance = np.zeros((WINDOW_COUNT, WINDOW_COUNT))
            slope_covariance[0, 0] = self._direct_size**2 / 4
        self._direct_basis = np.vstack([_compute_error_components(slope_covariance), self.direct_slopes])
        self.target = means - means.mean() - self.direct_slopes @ unit_fit.lag_features

    def build_treatment_regressors(self, shares: Floats, lag_features: Floats | None = None) -> Floats:
        """Return the leading regressors, which depend on the treatment, shape (A, regressors, T).

        Args:
            shares: The treated shares, shape (T,).
            lag_features: Shape (K, T). By default, those that `shares` implies.
        """
        if lag_features is None:
            lag_features = compute_lag_features(shares)
        direct_terms = self._direct_basis @ lag_features
        spillover_terms = smooth_exponentially(_build_share_basis(shares), self.decays)
        # Two derivatives of the linear term in the decay interpolate between the decays on the grid.
        first_derivative = self._differentiate_in_decay(spillover_terms[:, :1])
        second_derivative = self._differentiate_in_decay(first_derivative)
        repeated_direct_terms = np.broadcast_to(direct_terms, (DECAY_COUNT, *direct_terms.shape))
        return np.concatenate(
            [repeated_direct_terms, first_derivative, second_derivative, spillover_terms], axis=1
        )

    def _differentiate_in_decay(self, terms: Floats) -> Floats:
        """Return `terms`, shape (A, 1, T), each less its moving average at its own decay."""
        diagonal = range(DECAY_COUNT)
        return terms - smooth_exponentially(terms, self.decays)[diagonal, diagonal]

    @cached_property
    def regressors(self) -> Floats:
        """The observed treatment regressors, the transient and the calendar terms, shape (A, J, T)."""
        unit_fit = self._unit_fit
        period_count = len(self._series)
        outcome_scale = max(float(unit_fit.adjusted_means.std()), unit_fit.noise_sd)
        transient = self.decays[:, None, None] ** np.arange(period_count)
        calendar_terms = _build_calendar_terms(period_count, self._season)
        return np.concatenate(
            [
                self.build_treatment_regressors(self._series.share, unit_fit.lag_features),
                outcome_scale * transient,
                outcome_scale * np.broadcast_to(calendar_terms, (DECAY_COUNT, *calendar_terms.shape)),
            ],
            axis=1,
        )

    def build_priors(self) -> tuple[Floats, Floats]:
        """Return the coefficients' standard deviations, shape (S, J), and each set's probability, (S,)."""
        scale_sets = []
        probabilities = []
        for spillover_option, nonlinearity_option, trend_option in product(
            self._list_spillover_scales(), NONLINEARITY_PRIOR.items(), TREND_PRIOR.items()
        ):
            spillover_scale, probability = spillover_option
            nonlinearity, nonlinearity_probability = nonlinearity_option
            trend, trend_probability = trend_option
            if spillover_scale:
                probability *= nonlinearity_probability
            elif nonlinearity != min(NONLINEARITY_PRIOR):
                continue  # without a spillover, all nonlinearities give the same model
            scale_sets.append(self._build_coefficient_scales(spillover_scale, nonlinearity, trend))
            probabilities.append(probability * trend_probability)
        return np.array(scale_sets), np.array(probabilities)

    def _list_spillover_scales(self) -> list[tuple[float, float]]:
        """Return each prior scale of the spillover, with its probability."""
        # An uncertain direct effect allows spillovers as large as its error, but not many times larger.
        options = [
            (min(ratio, 1) * self._direct_size + max(ratio - 1, 0) * self._min_direct_size, probability)
            for ratio, probability in SPILLOVER_RATIO_PRIOR.items()
        ]
        options.append((max(self._range_per_share, self._direct_size), UNRESTRICTED_SPILLOVER_PROBABILITY))
        return options

    def _build_coefficient_scales(
        self, spillover_scale: float, nonlinearity: tuple[float, ...], trend: TrendScales
    ) -> Floats:
        """Return a prior standard deviation for each of `regressors`, shape (J,)."""
        direct = self._unit_fit.direct_effect
        direct_std_error = np.sqrt(direct.variance if direct else 0)
        assignment_scale = np.hypot(
            ASSIGNMENT_SPILLOVER_SCALE * spillover_scale / np.sqrt(self._series.overall.count.mean()),
            ASSIGNMENT_DIRECT_SCALE * direct_std_error,
        )
        half_grid_step = np.log(self._time_constants[1]) / 2
        leading_scales = np.r_[
            np.ones(DIRECT_ERROR_COMPONENT_COUNT),
            DISPLACEMENT_SCALE if spillover_scale else 0,
            spillover_scale * np.r_[half_grid_step, half_grid_step**2, 1, nonlinearity],
            np.full(BRIDGE_TERM_COUNT, assignment_scale),
            trend.nonlinear,  # the transient
            trend.linear,
            np.full(1 + TREND_COSINE_COUNT, trend.nonlinear),
        ]
        # The intercept and the seasonal terms are scaled in the regressors themselves.
        return np.r_[leading_scales, np.ones(self.regressors.shape[1] - len(leading_scales))]


def _shrink_direct_slopes(direct: DirectEffect, effect_size: float) -> tuple[Floats, Floats]:
    """Return the posterior mean, shape (K,), and covariance, (K, K), of the slopes on the lag features."""
    profile = np.arange(1, WINDOW_COUNT + 1) ** LAG_PROFILE_EXPONENT
    profile /= profile.sum()
    common_covariance = (DIRECT_TOTAL_SCALE**2 - LAG_DEPARTURE_SCALE**2) * np.outer(profile, profile)
    prior_covariance = effect_size**2 * (common_covariance + LAG_DEPARTURE_SCALE**2 * np.diag(profile))
    covariance = np.linalg.inv(np.linalg.inv(prior_covariance) + direct.precision)
    return covariance @ direct.precision @ direct.slopes, covariance


def _compute_error_components(slope_covariance: Floats) -> Floats:
    """Return the errors in the slopes that most affect their cumulative sums, shape (components, K)."""
    cumulate = np.tri(WINDOW_COUNT)
    eigenvalues, eigenvectors = np.linalg.eigh(cumulate @ slope_covariance @ cumulate.T)
    components = np.linalg.solve(cumulate, eigenvectors * np.sqrt(abs(eigenvalues))).T
    return components[-DIRECT_ERROR_COMPONENT_COUNT:]


def _build_share_basis(shares: Floats) -> Floats:
    """Return the basis of the spillover function g at `shares`, shape (terms, T).

    Every term but the first vanishes at 0 and 1. They are polynomials of degree 2 to 4, scaled to a maximum
    of about 1, and the sine series of a Brownian bridge, which models the noise from the assignment.
    """
    parabola = shares * (1 - shares)
    polynomials = [4 * parabola, 10.4 * parabola * (1 - 2 * shares), 16 * parabola * (1 - 5 * parabola)]
    frequencies = np.pi * np.arange(1, BRIDGE_TERM_COUNT + 1)[:, None]
    bridge_terms = np.sqrt(2) * np.sin(frequencies * shares) / frequencies
    return np.vstack([shares, *polynomials, bridge_terms])


def _build_calendar_terms(period_count: int, season: int | None) -> Floats:
    """Return the trend's terms, the intercept and the seasonal harmonics, shape (terms, T)."""
    periods = np.arange(period_count)
    time = (periods + 0.5) / period_count
    linear = 2 * time - 1
    # The cosines are flat at both ends, so without this term a spillover would absorb a curved trend.
    quadratic = 6 * time * (time - 1) + 1
    orders = np.arange(1, TREND_COSINE_COUNT + 1)[:, None]
    cosines = np.cos(np.pi * (orders + 1) * time) / orders**2
    harmonics = np.arange(1, min((season or 0) // 2, MAX_HARMONIC_COUNT) + 1)[:, None]
    seasonal = np.exp(2j * np.pi * harmonics * periods / (season or 1)) / harmonics
    intercept = np.full(period_count, INTERCEPT_SCALE)
    return np.vstack([linear, quadratic, cosines, intercept, seasonal.real, seasonal.imag])
