"""Baselines: the difference in means and Horvitz-Thompson ignore interference, and PolyFit ignores time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from knockon.data.panel import Moments, Series
from knockon.designs.schedules import Staggered
from knockon.errors import DesignError, InputError
from knockon.numerics.arrays import Floats, safe_divide
from knockon.rollouts.base import Effect, IdentificationError
from knockon.rollouts.diagnostics import Caveat

MAX_POLYNOMIAL_DEGREE = 4
# An observed treated share contradicts its probability if it is more standard errors away than this.
MAX_SHARE_Z_SCORE = 6


def estimate_difference_in_means(series: Series) -> Effect:
    """Subtract the untreated from the treated mean in each period, with unpooled variances."""
    arms = _get_arm_moments(series)
    control_means, treated_means = arms.mean
    has_both_arms = (arms.count > 0).all(axis=0)
    estimates = np.where(has_both_arms, treated_means - control_means, np.nan)
    variances = safe_divide(arms.variance, arms.count - 1, np.nan).sum(axis=0)
    df = np.maximum(arms.count.min(axis=0) - 1, 1)
    return _build_arm_comparison(estimates, variances, df)


@dataclass(frozen=True)
class HorvitzThompson:
    """The difference between the arms in each period, weighted by the inverse treatment probabilities.

    Attributes:
        shares: The probability of treatment in each period, or in each of several stages of equal length.
            With None the observed shares are used, which gives the difference in means.
    """

    shares: Sequence[float] | None = None

    def __call__(self, series: Series) -> Effect:
        if self.shares is None:
            effect = estimate_difference_in_means(series)
            return replace(effect, diagnostics=(*effect.diagnostics, Caveat.USES_OBSERVED_SHARES))
        arms = _get_arm_moments(series)
        unit_counts = series.overall.count
        probabilities = check_shares(series, self.shares)
        is_randomized = (probabilities > 0) & (probabilities < 1)
        signed_weights = safe_divide([[-1], [1]], [1 - probabilities, probabilities])
        weights = np.where(is_randomized, signed_weights, np.nan)
        estimates = np.sum(weights * arms.count * arms.mean, axis=0) / unit_counts
        mean_squares = np.sum(weights**2 * arms.count * (arms.variance + arms.mean**2), axis=0) / unit_counts
        variances = safe_divide(mean_squares - estimates**2, unit_counts - 1, np.nan)
        return _build_arm_comparison(estimates, variances, df=np.inf)


def estimate_polyfit(series: Series) -> Effect:
    """Fit a polynomial in the treated share to the mean outcome, and compare its values at 1 and 0.

    The estimate for a period uses that period and the last period of each earlier stage.
    """
    levels = series.denoised_shares
    stage_ends = np.flatnonzero(np.diff(levels))
    all_treated_shares, _ = series.counterfactual_shares
    estimates = np.where(all_treated_shares > 0, np.nan, 0)
    polynomial = None
    for period in range(len(series)):
        fit_periods = [*stage_ends[stage_ends < period], period]
        degree = min(len(set(levels[fit_periods])) - 1, MAX_POLYNOMIAL_DEGREE)
        if degree:
            polynomial = Polynomial.fit(series.share[fit_periods], series.mean[fit_periods], degree)
            estimates[period] = polynomial(1) - polynomial(0)
    if polynomial is None:
        raise IdentificationError("PolyFit needs at least two treated shares.")
    return Effect.from_estimates(
        estimates,
        path=polynomial,
        null_estimate_reason="There is no estimate until two treated shares have been observed.",
    )


def check_shares(series: Series, shares: Sequence[float]) -> Floats:
    """Check the observed treated shares against the stated treatment probabilities.

    Args:
        series: The data, with T periods.
        shares: A probability for each period, or for each of several equal stages after the baseline.

    Returns:
        The probability of treatment in each period, shape (T,).

    Raises:
        DesignError: If an observed share contradicts its probability.
    """
    baseline_length = 0 if len(shares) == len(series) else series.first_treated_period
    schedule = Staggered(shares, periods=len(series) - baseline_length, baseline=baseline_length)
    probabilities = schedule.probabilities
    std_errors = np.sqrt(probabilities * (1 - probabilities) / series.overall.count)
    is_contradicted = abs(series.share - probabilities) > MAX_SHARE_Z_SCORE * std_errors
    if is_contradicted.any():
        period = is_contradicted.argmax()
        raise DesignError(
            f"The data treat {series.share[period]:.1%} where `shares` gives {probabilities[period]:.1%}. "
            "Give a probability for each period, or for each of some equal stages after the baseline."
        )
    return probabilities


def _get_arm_moments(series: Series) -> Moments:
    if series.arms is None:
        raise InputError("Comparing the arms needs a summary for each period and treatment.")
    if not (series.arms.count > 0).all(axis=0).any():
        raise IdentificationError("No period has both treated and untreated units.")
    return series.arms


def _build_arm_comparison(estimates: Floats, variances: Floats, df: Floats | float) -> Effect:
    return Effect.from_estimates(
        estimates,
        variances,
        df,
        diagnostics=(Caveat.IGNORES_SPILLOVERS,),
        null_estimate_reason="A period without both treated and untreated units has no estimate.",
        null_interval_reason="A period with fewer than two units in an arm has no interval.",
    )
