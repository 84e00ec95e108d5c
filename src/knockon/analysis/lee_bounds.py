"""Lee's (2009) bounds on a linear contrast whose two sides have different shares of missing outcomes.

Assume that exposure changes every unit's probability of having an outcome in the same direction. The side
with the higher response rate then contains units that would be missing on the other side. At worst they have
its highest or its lowest outcomes, so trimming either tail bounds the effect on the units that would have an
outcome on both sides.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from knockon.estimators.base import CONFIDENCE_LEVEL, Row
from knockon.numerics.arrays import Bools, Floats, safe_divide


class LinearContrast(NamedTuple):
    """A linear estimator over all the selected units, as if every outcome were observed.

    Attributes:
        influence: The estimate's weights on the outcomes, shape (N,). They sum to zero.
        estimate: Computes the estimator's row for other outcomes, shape (R, N).
    """

    influence: Floats
    estimate: Callable[[Floats], Row]


class LeeBounds(NamedTuple):
    """The lower and upper bound, a 95% interval that covers both, and the p-value of no effect."""

    low: float
    high: float
    conf_low: float
    conf_high: float
    p_value: float


UNDEFINED_BOUNDS = LeeBounds(low=np.nan, high=np.nan, conf_low=np.nan, conf_high=np.nan, p_value=np.nan)


def compute_lee_bounds(contrast: LinearContrast, outcome: Floats) -> LeeBounds:
    """Compute the bounds on `contrast`, or `UNDEFINED_BOUNDS` if one of its sides has no outcome.

    Args:
        outcome: Shape (N,), with NaN where it is missing.
    """
    is_measured = np.isfinite(outcome)
    side_total = abs(contrast.influence).sum() / 2
    side_weights = safe_divide(np.maximum([contrast.influence, -contrast.influence], 0), side_total)
    response_rates = side_weights @ is_measured
    if not response_rates.min() > 0:
        return UNDEFINED_BOUNDS

    trimmed_side, other_side = np.argsort(-response_rates, kind="stable")
    sample = _TrimmingSample(
        outcome=np.where(is_measured, outcome, 0),
        is_measured=is_measured,
        trimmed_weights=side_weights[trimmed_side],
        other_weights=side_weights[other_side],
        response_rate=response_rates[other_side],
    )
    retained_share = response_rates[other_side] / response_rates[trimmed_side]
    lower_difference, lower_scores = _compute_trimmed_difference(sample, retained_share, np.minimum)
    upper_difference, upper_scores = _compute_trimmed_difference(sample, 1 - retained_share, np.maximum)
    sign = 1 if trimmed_side == 0 else -1
    bounds = side_total * np.array([lower_difference, upper_difference]) * sign
    margins = _compute_margins(contrast, np.stack([lower_scores, upper_scores]))

    order = np.argsort(bounds)
    low, high = bounds[order]
    low_margin, high_margin = margins[order]
    margins_from_zero = safe_divide([low, -high], [low_margin, high_margin]).max(initial=0)
    p_value = 2 * special.ndtr(-margins_from_zero * special.ndtri((1 + CONFIDENCE_LEVEL) / 2))
    return LeeBounds(low, high, low - low_margin, high + high_margin, p_value)


def widen_row(row: Row, bounds: LeeBounds) -> Row:
    """Extend the interval of `row` over that of `bounds`. Undefined bounds leave it without an interval."""
    return row._replace(
        conf_low=np.minimum(row.conf_low, bounds.conf_low),
        conf_high=np.maximum(row.conf_high, bounds.conf_high),
        p_value=np.maximum(row.p_value, bounds.p_value),
    )


class _TrimmingSample(NamedTuple):
    """The two sides of a contrast. Every array has shape (N,).

    Attributes:
        outcome: With zero where it is missing.
        trimmed_weights: The weights of the side with the higher response rate. They sum to one.
        other_weights: The weights of the other side. They sum to one.
        response_rate: The weighted share of the other side that has an outcome.
    """

    outcome: Floats
    is_measured: Bools
    trimmed_weights: Floats
    other_weights: Floats
    response_rate: float


def _compute_trimmed_difference(
    sample: _TrimmingSample, quantile: float, clip: np.ufunc
) -> tuple[float, Floats]:
    """Compute the mean of one tail of the trimmed side, minus the mean of the other side.

    Args:
        quantile: The level of the trimmed side's quantile at which to cut.
        clip: `np.minimum` to retain the outcomes below the cutoff, or `np.maximum` for those above it.

    Returns:
        The difference, and its linearisation, shape (N,). The contrast of the linearisation has the sampling
        error of the difference, including that of the cutoff and of both response rates.
    """
    cutoff = np.quantile(
        sample.outcome, quantile, method="inverted_cdf", weights=sample.trimmed_weights * sample.is_measured
    )
    # Both means are measured from the cutoff, so that the trimmed outcomes contribute zero.
    deviations = sample.outcome - cutoff
    tail_terms = sample.is_measured * clip(deviations, 0) / sample.response_rate
    other_mean = sample.other_weights @ (sample.is_measured * deviations) / sample.response_rate
    difference = float(sample.trimmed_weights @ tail_terms - other_mean)
    other_scores = sample.is_measured * (deviations + difference) / sample.response_rate
    return difference, np.where(sample.trimmed_weights > 0, tail_terms, other_scores)


def _compute_margins(contrast: LinearContrast, scores: Floats) -> Floats:
    """Return the interval's half-width for each row of `scores`, shape (2, N); zero for a constant row."""
    row = contrast.estimate(scores)
    return np.where(np.ptp(scores, axis=1) > 0, (row.conf_high - row.conf_low) / 2, 0)
