"""Compiled kernels of weighted least squares, for R replications with k regressors and n units.

The regressors `x` have shape (R, k, n); the response `y` and the `weights` have shape (R, n). Since k is
small, the products are bound by memory bandwidth, so the units are processed in tiles that fit in the cache.
"""

import numba
import numpy as np

from knockon.numerics.arrays import Floats

TILE_SIZE = 512


@numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"})  # type: ignore[untyped-decorator]
def compute_cross_products(x: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return x W x', shape (R, k, k), and x W y, shape (R, k), where W = diag(weights)."""
    replication_count, k, n = x.shape
    # Column k holds the products with y.
    products = np.zeros((replication_count, k, k + 1))
    weighted_left = np.empty(TILE_SIZE)
    for r in range(replication_count):
        for start in range(0, n, TILE_SIZE):
            stop = start + TILE_SIZE
            tile_weights = weights[r, start:stop]
            for row in range(k):
                left = x[r, row, start:stop]
                for i in range(len(tile_weights)):
                    weighted_left[i] = tile_weights[i] * left[i]
                for column in range(row, k + 1):
                    right = x[r, column, start:stop] if column < k else y[r, start:stop]
                    total = 0.0
                    for i in range(len(tile_weights)):
                        total += weighted_left[i] * right[i]
                    products[r, row, column] += total
                    if column < k:
                        products[r, column, row] = products[r, row, column]
    return products[:, :, :k], products[:, :, k]


@numba.njit(cache=True, nogil=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def compute_fitted_statistics(
    x: Floats, weights: Floats, coefficients: Floats, contrast_loadings: Floats, gram_inverse: Floats
) -> tuple[Floats, Floats, Floats]:
    """Compute the unit-level statistics of a fit in one pass over `x`.

    Args:
        x: Regressors, shape (R, k, n).
        weights: Shape (R, n).
        coefficients: Shape (R, k).
        contrast_loadings: The m contrasts times `gram_inverse`, shape (R, m, k).
        gram_inverse: The inverse of x W x', shape (R, k, k).

    Returns:
        The fitted values, shape (R, n); the weight of each unit's response in each contrast's estimate,
        shape (R, m, n); and the leverage, shape (R, n).
    """
    replication_count, k, n = x.shape
    contrast_count = contrast_loadings.shape[1]
    fitted = np.zeros((replication_count, n))
    leverage = np.zeros((replication_count, n))
    influence = np.zeros((replication_count, contrast_count, n))
    buffer = np.empty(TILE_SIZE)
    for r in range(replication_count):
        for start in range(0, n, TILE_SIZE):
            tile = slice(start, start + TILE_SIZE)
            tile_weights = weights[r, tile]
            tile_leverage = leverage[r, tile]
            for row in range(k):
                regressor = x[r, row, tile]
                _add_scaled(fitted[r, tile], coefficients[r, row], regressor)
                # The quadratic form uses the lower triangle, so the off-diagonal entries count twice.
                buffer[:] = 0
                for column in range(row + 1):
                    multiplicity = 1 if row == column else 2
                    _add_scaled(buffer, gram_inverse[r, row, column] * multiplicity, x[r, column, tile])
                for i in range(len(tile_weights)):
                    tile_leverage[i] += tile_weights[i] * regressor[i] * buffer[i]
                    buffer[i] = tile_weights[i] * regressor[i]
                weighted_regressor = buffer[: len(tile_weights)]
                for contrast in range(contrast_count):
                    loading = contrast_loadings[r, contrast, row]
                    _add_scaled(influence[r, contrast, tile], loading, weighted_regressor)
    return fitted, influence, leverage


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _add_scaled(total: Floats, factor: float, values: Floats) -> None:
    for i in range(len(values)):
        total[i] += factor * values[i]
