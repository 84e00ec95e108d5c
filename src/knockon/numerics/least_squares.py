"""Least squares for a batch of replications.

In array shapes, R counts replications, n units, k regressors and m contrasts.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.grouping import sum_by_code
from knockon.numerics.regression_kernels import compute_cross_products, compute_fitted_statistics

RANK_TOLERANCE = 1e-11  # eigenvalues of the scaled Gram matrix below this share of the largest are zero
IDENTIFICATION_TOLERANCE = 1e-7  # the largest scaled distance of a contrast from the Gram matrix's row space


class HatFactors(NamedTuple):
    """The factors of the hat matrix, `regressors.T @ gram_inverse @ regressors @ diag(weights)`.

    Attributes:
        regressors: Shape (R, k, n).
        gram_inverse: Shape (R, k, k).
        weights: Shape (R, n).
    """

    regressors: Floats
    gram_inverse: Floats
    weights: Floats


@dataclass(frozen=True)
class Fit:
    """A fitted regression, with m linear contrasts of its coefficients.

    Attributes:
        estimates: The contrasts' values, shape (R, m). NaN where the data do not identify a contrast.
        influence: Each estimate's weights on the outcomes, shape (R, m, n).
        residuals: Shape (R, n).
        leverage: The diagonal of the hat matrix, shape (R, n).
        coefficients: Shape (R, k).
        hat_factors: The hat matrix in factored form. None for a fit of the arms' means in closed form.
        has_incomplete_block: Whether some block lacks an arm, shape (R,). None without block effects.
    """

    estimates: Floats
    influence: Floats
    residuals: Floats
    leverage: Floats
    coefficients: Floats
    hat_factors: HatFactors | None = None
    has_incomplete_block: Bools | None = None

    @property
    def has_block_effects(self) -> bool:
        """Whether block fixed effects were absorbed before the fit."""
        return self.has_incomplete_block is not None

    def select(self, contrast_indices: Sequence[int]) -> Self:
        """Return the fit with only the given contrasts, whose indices must be increasing."""
        if len(contrast_indices) == self.estimates.shape[1]:
            return self
        return replace(
            self, estimates=self.estimates[:, contrast_indices], influence=self.influence[:, contrast_indices]
        )

    def compute_mean_leverage(self, codes: Ints) -> Floats:
        """Return the leverage of each code's mean, shape (R, codes). Zero without `hat_factors`.

        Args:
            codes: Consecutive integers from zero, shape (n,).
        """
        sizes = np.bincount(codes)
        if self.hat_factors is None:
            return np.zeros((len(self.estimates), len(sizes)))
        if len(sizes) == len(codes):
            return sum_by_code(codes, self.leverage, len(sizes))
        regressors, gram_inverse, weights = self.hat_factors
        weighted_sums = sum_by_code(codes, regressors * weights[:, None], len(sizes))
        unweighted_sums = sum_by_code(codes, regressors, len(sizes))
        return np.einsum("rkg,rkg->rg", gram_inverse @ weighted_sums, unweighted_sums) / sizes

    def compute_cluster_leverage(self, clusters: Ints, absorbed_leverage: Floats | float = 0) -> Floats:
        """Return the leverage of each cluster's mean on each contrast, shape (R, m, clusters).

        It is scaled by the squared share of the cluster's influence that does not cancel within it, and so is
        zero for a contrast that compares units within clusters.

        Args:
            clusters: Consecutive codes from zero, shape (n,).
            absorbed_leverage: The leverage of fixed effects that were absorbed before the fit.
        """
        cluster_count = clusters.max() + 1
        net_influence = sum_by_code(clusters, self.influence, cluster_count)
        absolute_influence = sum_by_code(clusters, abs(self.influence), cluster_count)
        between_share = safe_divide(net_influence, absolute_influence)
        mean_leverage = np.clip(self.compute_mean_leverage(clusters) + absorbed_leverage, 0, 1)
        return mean_leverage[:, None] * between_share**2


def fit_least_squares(
    regressors: Floats,
    outcome: Floats,
    contrasts: Floats,
    weights: Floats | None = None,
    ridge: Floats | None = None,
) -> Fit:
    """Fit a weighted least-squares regression in each replication.

    Args:
        regressors: Shape (R, k, n). They may be collinear or zero.
        outcome: Shape (R, n).
        contrasts: The linear combinations of the coefficients to estimate, shape (m, k).
        weights: Broadcastable to (R, n). The default is equal weights.
        ridge: A penalty on each squared coefficient, shape (k,).
    """
    weights = np.ones(outcome.shape) if weights is None else np.broadcast_to(weights, outcome.shape)
    regressors = _as_kernel_input(regressors)
    outcome = _as_kernel_input(outcome)
    weights = _as_kernel_input(weights)
    gram, outcome_products = compute_cross_products(regressors, outcome, weights)
    if ridge is not None:
        gram += np.diag(ridge)
    gram_inverse, scale = compute_scaled_pseudoinverse(gram)

    row_space_distance = abs((contrasts @ gram_inverse @ gram - contrasts) * scale[:, None])
    is_identified = row_space_distance <= IDENTIFICATION_TOLERANCE
    is_identified &= (contrasts == 0) | (scale[:, None] > 0)

    coefficients = np.vecdot(gram_inverse, outcome_products[:, None])
    fitted, influence, leverage = compute_fitted_statistics(
        regressors, weights, coefficients, contrasts @ gram_inverse, gram_inverse
    )
    estimates = np.where(is_identified.all(axis=2), coefficients @ contrasts.T, np.nan)
    residuals = np.subtract(outcome, fitted, out=fitted)
    factors = HatFactors(regressors, gram_inverse, weights)
    return Fit(estimates, influence, residuals, leverage, coefficients, factors)


def compute_scaled_pseudoinverse(gram: Floats) -> tuple[Floats, Floats]:
    """Compute pseudo-inverses of Gram matrices whose rank does not depend on the regressors' scales.

    Args:
        gram: Shape (R, k, k).

    Returns:
        The pseudo-inverses, and each regressor's reciprocal norm, shape (R, k), which is 0 for a norm of 0.
    """
    scale = safe_divide(1, np.sqrt(np.diagonal(gram, axis1=1, axis2=2)))
    scale_products = scale[:, :, None] * scale[:, None]
    unit_inverse = np.linalg.pinv(gram * scale_products, rcond=RANK_TOLERANCE, hermitian=True)
    return unit_inverse * scale_products, scale


def stack_regressors(parts: Sequence[Floats | Bools], outcome_shape: tuple[int, ...]) -> Floats:
    """Concatenate regressors into shape (R, k, n).

    Args:
        parts: Arrays of shape (R, j, n), or (j, n) if they are the same in every replication.
        outcome_shape: (R, n).
    """
    replication_count, unit_count = outcome_shape
    broadcast_parts = [
        np.broadcast_to(part, (replication_count, part.shape[-2], unit_count)) for part in parts
    ]
    return np.concatenate(broadcast_parts, axis=1, dtype=float)


def _as_kernel_input(values: Floats) -> Floats:
    """Return a contiguous, writable float array, so that the numba kernels compile for one signature."""
    return np.require(values, float, ["C", "W"])
