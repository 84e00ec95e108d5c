"""Bayesian model averaging over a `ModelSpace`. Given its noise variance, each model has a closed form."""

import numba
import numpy as np
from scipy import special

from knockon.data.panel import Series
from knockon.estimators.base import CONFIDENCE_LEVEL, Row
from knockon.numerics.arrays import Floats, Ints
from knockon.rollouts.auto.direct_effect import UnitLevelFit
from knockon.rollouts.auto.kernels import compute_lag_features
from knockon.rollouts.auto.priors import ModelSpace

# The prior probabilities of the options in `_build_autocorrelation_grid`.
AUTOCORRELATION_PRIOR = np.array([0.3, 0.3, 0.3, 0.1])
NOISE_GRID_SIZE = 24
# The posterior is approximated by a systematic sample of this many models.
MODEL_SAMPLE_SIZE = 500
# The search over noise variances stops this far below the best log evidence.
LOG_EVIDENCE_CUTOFF = 12.0
# By Cantelli's inequality, the 95% limits of any distribution are within twice this many standard
# deviations of its mean.
BISECTION_HALF_WIDTH = 3.2
BISECTION_STEP_COUNT = 12


class Posterior:
    """A mixture of M Gaussian distributions over the coefficients of `ModelSpace.regressors`."""

    def __init__(self, series: Series, unit_fit: UnitLevelFit, season: int | None) -> None:
        space = ModelSpace(series, unit_fit, season)
        prior_scales, prior_probabilities = space.build_priors()
        autocorrelations = _build_autocorrelation_grid(unit_fit, space.decays)
        grams = _compute_whitened_grams(space, autocorrelations, series.overall.count)
        noise_variances = _build_noise_grid(unit_fit, space.target)

        # The axes of the model grid are decay, autocorrelation, prior scales and noise variance.
        flat_grams = grams.reshape(-1, *grams.shape[2:])
        log_evidence = compute_log_evidence(flat_grams, prior_scales, noise_variances, len(series))
        log_evidence = log_evidence.reshape(*autocorrelations.shape, len(prior_scales), -1)
        whitening_jacobians = np.sqrt(1 - autocorrelations**2)
        log_autocorrelation_prior = np.log(AUTOCORRELATION_PRIOR * whitening_jacobians)
        log_prior = log_autocorrelation_prior[..., None, None] + np.log(prior_probabilities)[:, None]
        model_probabilities = special.softmax(log_evidence + log_prior)

        model_indices, weights = _sample_models(model_probabilities)
        decay_indices, autocorrelation_indices, scale_indices, noise_indices = model_indices
        self._space = space
        self._weights = weights
        self._decay_indices = decay_indices
        self._coefficient_means, self._coefficient_covariances = _compute_coefficient_posteriors(
            grams[decay_indices, autocorrelation_indices],
            prior_scales[scale_indices],
            noise_variances[noise_indices],
        )

    def estimate_mean_difference(self, shares: Floats, reference_shares: Floats) -> Floats:
        """Return the estimate of `estimate_contrast` without its interval, shape (T,)."""
        _, model_means = self._compute_model_differences(shares, reference_shares)
        return self._weights @ model_means

    def estimate_contrast(self, shares: Floats, reference_shares: Floats) -> Row:
        """Estimate the mean outcome under the treated `shares`, less that under `reference_shares`.

        Returns:
            The posterior mean, standard deviation and equal-tailed interval in each period, and twice the
            smaller tail probability at zero as the p-value.
        """
        weights = self._weights
        differences, model_means = self._compute_model_differences(shares, reference_shares)
        treatment_columns = slice(differences.shape[1])
        covariances = self._coefficient_covariances[:, treatment_columns, treatment_columns]
        model_variances = np.maximum(np.einsum("mjt,mjt->mt", covariances @ differences, differences), 0)
        model_sds = np.sqrt(model_variances) + 1e-300
        mean = weights @ model_means
        sd = np.sqrt(weights @ (model_variances + (model_means - mean) ** 2))

        tail_probabilities = np.array([[1 - CONFIDENCE_LEVEL], [1 + CONFIDENCE_LEVEL]]) / 2
        limits = mean + np.sign(tail_probabilities - 0.5) * BISECTION_HALF_WIDTH * sd
        step = BISECTION_HALF_WIDTH * sd
        for _ in range(BISECTION_STEP_COUNT):
            step = step / 2
            cumulative_probabilities = weights @ special.ndtr((limits[:, None] - model_means) / model_sds)
            limits = limits + step * np.sign(tail_probabilities - cumulative_probabilities)
        conf_low, conf_high = limits

        negative_probability = weights @ special.ndtr(-model_means / model_sds)
        p_value = 2 * np.minimum(negative_probability, 1 - negative_probability)
        return Row("global", mean, sd, conf_low, conf_high, p_value)

    def _compute_model_differences(self, shares: Floats, reference_shares: Floats) -> tuple[Floats, Floats]:
        """Return each model's difference in regressors, (M, regressors, T), and in means, (M, T)."""
        space = self._space
        by_decay = space.build_treatment_regressors(shares) - space.build_treatment_regressors(
            reference_shares
        )
        differences = by_decay[self._decay_indices]
        fitted_differences = (self._coefficient_means[:, None, : differences.shape[1]] @ differences)[:, 0]
        direct_response = space.direct_slopes @ compute_lag_features(shares - reference_shares)
        return differences, fitted_differences + direct_response


def _build_autocorrelation_grid(unit_fit: UnitLevelFit, decays: Floats) -> Floats:
    """Return the options for the noise's autocorrelation under each decay, shape (A, 4)."""
    like_unit_errors = unit_fit.autocorrelation
    short_lived = 0.1 + 0.5 * decays
    like_spillovers = np.maximum(decays, 0.5)
    near_random_walk = 0.97
    return np.column_stack(
        np.broadcast_arrays(like_unit_errors, short_lived, like_spillovers, near_random_walk)
    )


def _build_noise_grid(unit_fit: UnitLevelFit, target: Floats) -> Floats:
    """Return the options for the noise variance, from that of the units' own errors upward."""
    target_sd = max(target.std(), 1e-3 * unit_fit.adjusted_means.std())
    min_noise_sd = max(unit_fit.noise_sd, 1e-3 * target_sd)
    max_noise_sd = max(2 * target_sd, 6 * min_noise_sd)
    return np.geomspace(min_noise_sd, max_noise_sd, NOISE_GRID_SIZE) ** 2


def _compute_whitened_grams(space: ModelSpace, autocorrelations: Floats, unit_counts: Floats) -> Floats:
    """Return Gram matrices of the regressors and then the target, shape (A, 4, J + 1, J + 1).

    The series are whitened by the Prais-Winsten transformation, and periods are weighted by `unit_counts`.
    """
    target = np.broadcast_to(space.target, (len(space.decays), 1, len(space.target)))
    variables = np.concatenate([space.regressors, target], axis=1)[:, None]
    lagged = np.zeros_like(variables)
    lagged[..., 1:] = variables[..., :-1]
    whitened = variables - autocorrelations[..., None, None] * lagged
    whitened[..., 0] *= np.sqrt(1 - autocorrelations**2)[..., None]
    return (whitened * (unit_counts / unit_counts.mean())) @ whitened.mT


def _sample_models(probabilities: Floats) -> tuple[tuple[Ints, ...], Floats]:
    """Return the grid indices of the M distinct models in a systematic sample, and their weights."""
    quantiles = (np.arange(MODEL_SAMPLE_SIZE) + 0.5) / MODEL_SAMPLE_SIZE
    flat_indices, counts = np.unique(np.searchsorted(probabilities.cumsum(), quantiles), return_counts=True)
    return np.unravel_index(flat_indices, probabilities.shape), counts / MODEL_SAMPLE_SIZE


def _compute_coefficient_posteriors(
    grams: Floats, prior_scales: Floats, noise_variances: Floats
) -> tuple[Floats, Floats]:
    """Return each model's posterior mean, shape (M, J), and covariance, (M, J, J), of the coefficients."""
    noise_variances = noise_variances[:, None, None]
    regressor_grams = grams[:, :-1, :-1]
    target_products = grams[:, None, -1, :-1]
    scale_products = prior_scales[:, :, None] * prior_scales[:, None]
    penalty = noise_variances * np.eye(prior_scales.shape[1])
    inverse = np.linalg.inv(regressor_grams * scale_products + penalty) * scale_products
    return np.vecdot(inverse, target_products), inverse * noise_variances


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def compute_log_evidence(
    grams: Floats, prior_scales: Floats, noise_variances: Floats, period_count: int
) -> Floats:
    """Return the log marginal likelihood of each model, up to a constant.

    The noise variances are searched in both directions from the previous model's best one. A search stops
    once the evidence is falling and `LOG_EVIDENCE_CUTOFF` below the best so far; the rest stay at -inf.

    Args:
        grams: Gram matrices of the regressors and then the target, shape (G, J + 1, J + 1).
        prior_scales: The coefficients' prior standard deviations, shape (S, J).
        noise_variances: In increasing order, shape (V,).
        period_count: The number of observations.

    Returns:
        Shape (G, S, V).
    """
    log_evidence = np.full((len(grams), len(prior_scales), len(noise_variances)), -np.inf)
    best_value = -np.inf
    start = len(noise_variances) // 2
    workspace = np.empty(grams.shape[1:])
    for scale_index, scales in enumerate(prior_scales):
        active_columns = np.append(np.flatnonzero(scales), len(scales))
        active_scales = np.append(scales, 1.0)[active_columns]
        for gram_index, gram in enumerate(grams):
            values = log_evidence[gram_index, scale_index]
            for first, stop, step in ((start, len(values), 1), (start - 1, -1, -1)):
                for index in range(first, stop, step):
                    value = _compute_log_likelihood(
                        gram, active_columns, active_scales, noise_variances[index], period_count, workspace
                    )
                    values[index] = value
                    best_value = max(best_value, value)
                    if index != start and value < min(values[index - step], best_value - LOG_EVIDENCE_CUTOFF):
                        break
            start = values.argmax()
    return log_evidence


@numba.njit(cache=True, nogil=True, fastmath=True)  # type: ignore[untyped-decorator]
def _compute_log_likelihood(
    gram: Floats, columns: Ints, scales: Floats, noise_variance: float, period_count: int, factor: Floats
) -> float:
    """Return one log marginal likelihood by a Cholesky factorization, which overwrites `factor`.

    The diagonal of `factor` holds reciprocals. The target is the last of `columns`, so its pivot is the
    penalized residual sum of squares.
    """
    target_index = len(columns) - 1
    inverse_determinant = 1.0
    pivot = 0.0
    for i in range(target_index + 1):
        for j in range(i + 1):
            pivot = gram[columns[i], columns[j]] * scales[i] * scales[j] / noise_variance
            for k in range(j):
                pivot -= factor[i, k] * factor[j, k]
            factor[i, j] = pivot * factor[j, j] if j < i else 1 / np.sqrt(1 + max(pivot, 0))
        inverse_determinant *= factor[i, i] if i < target_index else 1
    return np.log(inverse_determinant) - (period_count * np.log(noise_variance) + max(pivot, 0)) / 2
