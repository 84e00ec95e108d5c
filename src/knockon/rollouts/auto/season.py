"""Detection of a seasonal cycle in the mean outcome."""

import numpy as np

from knockon.numerics.arrays import Floats
from knockon.rollouts.auto.kernels import smooth_exponentially

MAX_CYCLE_LENGTH = 60
MIN_CYCLE_COUNT = 3  # complete cycles in the data
MIN_RESIDUAL_DF = 5
# A cycle must leave less than this share of the residual sum of squares.
MAX_UNEXPLAINED_SHARE = 0.5
# The level of the test, after a Bonferroni correction for the number of lengths.
SIGNIFICANCE_LEVEL = 0.01
RESPONSE_DECAYS = np.array([0, 0.65, 0.9])


def detect_season(means: Floats, shares: Floats) -> int | None:
    """Return the length of the cycle that best explains the changes in `means`, if an F test accepts it.

    Args:
        means: The mean outcome, shape (T,).
        shares: The treated shares, shape (T,).
    """
    changes = np.diff(means)
    periods = np.arange(1, len(means))
    # Stages of equal length resemble a cycle, so the regression controls for the response to them.
    responses = smooth_exponentially(np.array([shares, shares**2]), RESPONSE_DECAYS)
    controls = np.vstack([np.ones(len(periods)), periods, *np.diff(responses)])
    residual_df = len(periods) - len(controls) - 2
    if residual_df < MIN_RESIDUAL_DF:
        return None
    null_square_sum = _compute_residual_square_sum(controls, changes)
    if null_square_sum <= 1e-12 * changes @ changes:
        return None

    square_sum_by_length = {}
    for length in range(2, min(len(means) // MIN_CYCLE_COUNT, MAX_CYCLE_LENGTH) + 1):
        phases = 2 * np.pi * periods / length
        # Rounding makes the sine exactly zero for a cycle of two periods.
        regressors = np.vstack([controls, np.sin(phases).round(12), np.cos(phases)])
        square_sum_by_length[length] = _compute_residual_square_sum(regressors, changes)
    best_length = min(square_sum_by_length, key=square_sum_by_length.__getitem__)
    unexplained_share = square_sum_by_length[best_length] / null_square_sum
    if unexplained_share >= MAX_UNEXPLAINED_SHARE:
        return None
    p_value = unexplained_share ** (residual_df / 2)  # the F test with two numerator degrees of freedom
    return best_length if p_value * len(square_sum_by_length) < SIGNIFICANCE_LEVEL else None


def _compute_residual_square_sum(regressors: Floats, target: Floats) -> float:
    """Regress `target`, shape (n,), on `regressors`, shape (k, n)."""
    coefficients = np.linalg.lstsq(regressors.T, target)[0]
    return float(np.sum((target - regressors.T @ coefficients) ** 2))
