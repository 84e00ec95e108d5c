"""Ridge-penalized logistic regression with an offset, for R replications with k regressors and n units."""

from typing import NamedTuple

import numpy as np
from scipy import special

from knockon.numerics.arrays import Bools, Floats

# Keeps the slopes finite under complete separation.
DEFAULT_RIDGE = 0.01
# Added to every penalty, the intercept's too, so that the information matrix is invertible.
DIAGONAL_JITTER = 1e-9
MIN_PROBABILITY = 1e-12

MAX_NEWTON_STEPS = 40
MAX_COEFFICIENT_STEP = 1.5
# The Newton decrement is the squared distance from the optimum, in standard errors.
STOPPING_DECREMENT = 1e-17
MAX_CONVERGED_DECREMENT = 1e-6


class LogisticFit(NamedTuple):
    """The fitted model of every replication.

    Attributes:
        coefficients: Shape (R, k).
        probabilities: Fitted probabilities, shape (R, n).
        information: Penalized Fisher information, shape (R, k, k).
        converged: Whether Newton's method converged, shape (R,).
    """

    coefficients: Floats
    probabilities: Floats
    information: Floats
    converged: Bools


def fit_logistic(x: Floats, y: Bools, offset: Floats | float = 0) -> LogisticFit:
    """Regress the responses `y`, shape (R, n), on the regressors `x`. See `fit_logistic_to_totals`."""
    return fit_logistic_to_totals(x, y @ x.T, offset, DEFAULT_RIDGE)


def fit_logistic_to_totals(x: Floats, totals: Floats, offset: Floats | float, ridge: float) -> LogisticFit:
    """Fit a logistic regression to its sufficient statistics by damped Newton steps.

    Args:
        x: Regressors, shape (k, n). The first row is the constant.
        totals: Sums of `x` over the units whose response is one, shape (R, k).
        offset: Added to the linear predictor; a scalar or shape (n,).
        ridge: The L2 penalty on every coefficient except the intercept.
    """
    is_slope = np.arange(len(x)) > 0
    penalty = np.where(is_slope, ridge, 0.0) + DIAGONAL_JITTER
    coefficients = np.zeros(totals.shape)
    smoothed_share = (totals[:, 0] + 0.5) / (x.shape[1] + 1)
    coefficients[:, 0] = special.logit(smoothed_share) - special.logit(np.mean(special.expit(offset)))
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = special.expit(offset + coefficients @ x).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        information = (x * (probabilities * (1 - probabilities))[:, None]) @ x.T + np.diag(penalty)
        score = totals - probabilities @ x.T - penalty * coefficients
        step = np.linalg.solve(information, score[..., None])[..., 0]
        decrement = np.vecdot(step, score)
        if decrement.max() < STOPPING_DECREMENT:
            break
        damping = np.maximum(1, abs(step).max(axis=1, keepdims=True) / MAX_COEFFICIENT_STEP)
        coefficients += step / damping
    return LogisticFit(coefficients, probabilities, information, decrement < MAX_CONVERGED_DECREMENT)
