"""The weighted means of a contrast's arms, as a regression fit."""

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.base import Batch
from knockon.numerics.arrays import safe_divide
from knockon.numerics.least_squares import Fit


def fit_arm_means(batch: Batch, estimand: Estimand) -> Fit:
    """Fit Hajek's estimator, the inverse-probability-weighted regression on the arms, in closed form."""
    view = batch.view(estimand)
    weights = view.arms * estimand.weights
    weight_totals = weights.sum(axis=2)
    weight_shares = weights * safe_divide(1, weight_totals)[..., None]
    means = np.vecdot(weight_shares, view.outcome[:, None])
    fitted = np.einsum("ra,ran->rn", means, view.arms)
    estimates = np.where((weight_totals > 0).all(axis=1), means @ estimand.signs, np.nan)
    influence = np.einsum("a,ran->rn", estimand.signs, weight_shares)
    # A unit outside the arms is treated as if it had its own mean: no residual, and a leverage of one.
    is_outside = ~view.arms.any(axis=1)
    residuals = np.where(is_outside, 0, view.outcome - fitted)
    leverage = weight_shares.sum(axis=1) + is_outside
    return Fit(estimates[:, None], influence[:, None], residuals, leverage, means)
