"""The linear-Gaussian baseline, whose residuals the tabular diffusion models."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knockon.numerics.arrays import Floats, safe_divide

# Generalized cross-validation overfits small samples unless each degree of freedom counts for more
# (Kim and Gu 2004).
GCV_DF_MULTIPLIER = 1.4
RIDGE_PENALTIES_PER_ROW = np.logspace(-4, 3, 22)
COVARIANCE_JITTER = 1e-4
MIN_FEATURE_RANGE = 1e-9  # a feature with a smaller range is constant


@dataclass(frozen=True)
class Scaler:
    """Clips features to their training range, which prevents extrapolation, and standardizes them.

    Each attribute has a value for each feature. A constant feature maps to zero.
    """

    mean: Floats
    standard_deviation: Floats
    minimum: Floats
    maximum: Floats

    @classmethod
    def fit(cls, features: Floats) -> Self:
        is_varying = np.ptp(features, axis=0) > MIN_FEATURE_RANGE
        standard_deviation = np.where(is_varying, features.std(axis=0), 0)
        return cls(features.mean(axis=0), standard_deviation, features.min(axis=0), features.max(axis=0))

    def __call__(self, features: Floats) -> Floats:
        inverse_scales = safe_divide(1, self.standard_deviation)
        return (np.clip(features, self.minimum, self.maximum) - self.mean) * inverse_scales


@dataclass(frozen=True)
class LinearGaussian:
    """The model y = intercept + x @ slopes + noise @ cholesky_factor, with standard normal noise.

    Attributes:
        intercept: Shape (d,).
        slopes: On the c centred features x, shape (c, d).
        cholesky_factor: Of the residual covariance, upper triangular, shape (d, d).
    """

    intercept: Floats
    slopes: Floats
    cholesky_factor: Floats

    @classmethod
    def fit(cls, x: Floats, y_draws: Floats) -> Self:
        """Fit ridge regressions, with each column's penalty chosen by generalized cross-validation.

        Args:
            x: Centred features, shape (n, c).
            y_draws: K imputations of the targets, shape (K, n, d).
        """
        y = y_draws.mean(axis=0)
        intercept = y.mean(axis=0)
        slopes, residual_dfs = _fit_ridge(x, y - intercept)
        residuals = (y_draws - intercept - x @ slopes) / np.sqrt(len(y_draws) * np.maximum(residual_dfs, 1))
        covariance = np.tensordot(residuals, residuals, axes=([0, 1], [0, 1]))
        cholesky_factor = np.linalg.cholesky(covariance + COVARIANCE_JITTER * np.eye(len(covariance))).T
        return cls(intercept, slopes, cholesky_factor)

    def predict(self, x: Floats) -> Floats:
        return self.intercept + x @ self.slopes

    def whiten(self, y: Floats, x: Floats) -> Floats:
        """Return the noise that produces `y` at `x`."""
        return (y - self.predict(x)) @ np.linalg.inv(self.cholesky_factor)

    def unwhiten(self, noise: Floats, x: Floats) -> Floats:
        """Return the y that `noise` produces at `x`."""
        return self.predict(x) + noise @ self.cholesky_factor


def _fit_ridge(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the slopes, shape (c, d), and the residual degrees of freedom, (d,), for centred `x` and `y`."""
    row_count = len(x)
    left_vectors, singular_values, right_vectors = np.linalg.svd(x, full_matrices=False)
    projections = left_vectors.T @ y
    penalties = row_count * RIDGE_PENALTIES_PER_ROW
    shrinkage = singular_values**2 / (singular_values**2 + penalties[:, None])
    model_dfs = shrinkage.sum(axis=1)
    residual_dfs = np.maximum(row_count - 1 - model_dfs, 1e-9)
    residual_square_sums = np.sum(y**2, axis=0) - (shrinkage * (2 - shrinkage)) @ projections**2
    gcv_dfs = np.maximum(residual_dfs - (GCV_DF_MULTIPLIER - 1) * model_dfs, 1e-9)
    best_indices = np.argmin(residual_square_sums / gcv_dfs[:, None] ** 2, axis=0)
    ridge_factors = singular_values[:, None] / (singular_values[:, None] ** 2 + penalties[best_indices])
    return right_vectors.T @ (ridge_factors * projections), residual_dfs[best_indices]
