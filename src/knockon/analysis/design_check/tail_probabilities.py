"""Randomization p-values that stay valid far beyond the reach of simulation."""

from typing import NamedTuple

import numba
import numpy as np
from scipy import special

from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide

NORMAL_RANGE = 2.5  # standard deviations within which the normal approximation is used
MAX_ITERATIONS = 50
MAX_RATE = 700.0  # exp(-MAX_RATE) is about the smallest double
PRIOR_PRECISIONS = np.array([0.01, 0.25, 1, 4, 16, 64, 256, 2048])  # of a level's log odds of treatment
MIN_SD = 0.5  # of a simulated count, so that one stray count is never significant


class StratifiedSample(NamedTuple):
    """M draws in S independent strata, each stratum a simple random sample or independent Bernoulli trials.

    Attributes:
        treated: (M,) the observed result.
        probabilities: (M,) strictly between 0 and 1.
        strata: (M,) numbered from zero.
        fixed_count: (S,) whether the stratum treats a fixed number.
    """

    treated: Bools
    probabilities: Floats
    strata: Ints
    fixed_count: Bools


def compute_sum_p_value(sample: StratifiedSample, weights: Floats) -> float:
    """The two-sided p-value of the treated draws' total weight; NaN if the design cannot vary it.

    The tail is a double saddlepoint approximation (Skovgaard 1987), which follows skewed and sparse weights.
    Its continuity correction takes the widest gap between weights as the lattice span, which is exact for
    ranks and indicators, and conservative for outliers.
    """
    centred, total, variance = _compute_moments(*sample, weights)
    if variance == 0:
        return np.nan
    if (z := abs(total) / np.sqrt(variance)) > NORMAL_RANGE:
        span = min(np.diff(np.sort(weights)).max(), np.ptp(centred))
        excess = abs(total) - span / 2
        if (z := excess / np.sqrt(variance)) > NORMAL_RANGE:
            z = _solve_saddlepoint(sample, np.sign(total) * centred / span, excess / span)
    return float(min(2 * special.ndtr(-z), 1))


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _compute_moments(
    treated: Bools, probabilities: Floats, strata: Ints, fixed_count: Bools, weights: Floats
) -> tuple[Floats, float, float]:
    """The weights centred within strata, their treated total less its mean, and that total's variance."""
    sums = np.zeros(len(fixed_count))
    variances = np.zeros(len(fixed_count))
    sizes = np.zeros(len(fixed_count))
    for i, p in enumerate(probabilities):
        sums[strata[i]] += p * (1 - p) * weights[i]
        variances[strata[i]] += p * (1 - p)
        sizes[strata[i]] += 1
    means = sums / variances
    inflation = np.where(fixed_count, sizes / np.maximum(sizes - 1, 1), 1.0)
    centred = np.empty(len(weights))
    total = 0.0
    variance = 0.0
    scale = 0.0
    for i, p in enumerate(probabilities):
        centred[i] = weights[i] - means[strata[i]]
        total += (treated[i] - p) * centred[i]
        variance += inflation[strata[i]] * p * (1 - p) * centred[i] ** 2
        scale += weights[i] ** 2
    return centred, total, variance if variance > 1e-18 * scale else 0.0


def _compute_stratum_means(strata: Ints, values: Floats, weights: Floats) -> Floats:
    return safe_divide(np.bincount(strata, weights * values), np.bincount(strata, weights))


def _solve_saddlepoint(sample: StratifiedSample, weights: Floats, excess: float) -> float:
    """Barndorff-Nielsen's r* for a total `excess` above its mean, on a lattice of span one.

    Newton's method tilts the draws' log odds by `slope * weights`, with an intercept in each stratum of fixed
    count. The factor `inflation`, n / (n - 1) there, makes the variance exact, and for pairs every cumulant.
    """
    _, p, strata, fixed_count = sample
    sizes = np.bincount(strata)
    inflation = np.where(fixed_count, safe_divide(sizes, sizes - 1), 1)[strata]
    log_odds = special.logit(p)
    tilt = np.zeros(len(p))
    slope = 0.0
    rate = 0.0

    def compute_rate(tilt: Floats, slope: float) -> float:
        cumulants = np.log1p(-p) + np.logaddexp(0, log_odds + tilt) - p * tilt
        return float(slope * excess - (cumulants / inflation).sum())

    for _ in range(MAX_ITERATIONS):
        tilted = special.expit(log_odds + tilt)
        variances = tilted * (1 - tilted)
        centred = weights - (fixed_count * _compute_stratum_means(strata, weights, variances))[strata]
        intercepts = fixed_count * safe_divide(
            np.bincount(strata, p - tilted), np.bincount(strata, variances)
        )
        information = (inflation * variances) @ centred**2
        slope_step = (excess - (tilted - p + variances * intercepts[strata]) @ weights) / information
        tilt_step = intercepts[strata] + slope_step * inflation * centred
        for length in 0.5 ** np.arange(30):
            if (gain := compute_rate(tilt + length * tilt_step, slope + length * slope_step) - rate) >= 0:
                tilt = tilt + length * tilt_step
                slope = slope + length * slope_step
                rate = rate + gain
                break
        if gain < 1e-4 or rate > MAX_RATE:
            break
    # In small strata the tilted model has more outcomes than the design. Its excess entropy is the error in
    # the rate at the most extreme total, and the error is quadratic below that.
    entropies = special.entr(p) + special.entr(1 - p)
    counts = np.bincount(strata, p)
    log_outcomes = -np.log1p(sizes) - special.betaln(counts + 1, sizes - counts + 1)
    by_stratum = np.bincount(strata, entropies / inflation)
    rate -= min(rate / by_stratum.sum(), 1) ** 2 * ((by_stratum - log_outcomes) @ fixed_count)
    r = np.sqrt(2 * rate)
    log_u = slope / 2 + np.log(-np.expm1(-slope)) + np.log(information) / 2
    return float(r + (log_u - np.log(r)) / r)


def compute_overdispersion_p_value(sample: StratifiedSample, levels: Ints) -> float:
    """The p-value for treated shares that differ between `levels`, (M,), by more than the design allows.

    The draws are revealed in order, and each is predicted from the earlier ones of its level. The
    likelihood ratio of those predictions to the design's has mean one, so its reciprocal is a p-value at any
    sample size (Markov's inequality). Levels that are more alike than chance are no evidence. The order
    must be independent of treatment.
    """
    log_ratios = _compute_log_ratios(*sample, levels, PRIOR_PRECISIONS)
    return float(np.exp(min(np.log(len(log_ratios)) - np.logaddexp.reduce(log_ratios), 0)))


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _compute_log_ratios(
    treated: Bools, probabilities: Floats, strata: Ints, fixed_count: Bools, levels: Ints, precisions: Floats
) -> Floats:
    """The log likelihood ratio under each prior precision."""
    remaining = np.zeros(len(fixed_count))
    remaining_treated = np.zeros(len(fixed_count))
    for i in range(len(strata)):
        remaining[strata[i]] += 1
        remaining_treated[strata[i]] += treated[i]
    scores = np.zeros(levels.max() + 1)
    information = np.zeros(levels.max() + 1)
    ratios = np.ones(len(precisions))
    log_ratios = np.zeros(len(precisions))
    for i in range(len(strata)):
        stratum = strata[i]
        level = levels[i]
        p = remaining_treated[stratum] / remaining[stratum] if fixed_count[stratum] else probabilities[i]
        residual = treated[i] - p
        low = -0.98 / max(1 - p, 1e-12)
        high = 0.98 / max(p, 1e-12)
        for k in range(len(precisions)):
            shift = scores[level] / (information[level] + precisions[k])
            # The prediction is p + p (1 - p) shift, kept inside (0, 1).
            ratios[k] *= 1 + residual * min(max(shift, low), high)
        if i % 32 == 0:  # before a product can overflow
            log_ratios += np.log(ratios)
            ratios[:] = 1
        scores[level] += residual
        information[level] += p * (1 - p)
        remaining[stratum] -= 1
        remaining_treated[stratum] -= treated[i]
    return log_ratios + np.log(ratios)


def extrapolate_p_values(null: Floats, observed: Floats) -> Floats:
    """Two-sided p-values of K counts from (R, K) draws: simulated within their range, extrapolated beyond."""
    simulated = np.minimum((null >= observed).mean(axis=0), (null <= observed).mean(axis=0))
    centred = null - null.mean(axis=0)
    gap = observed - null.mean(axis=0)
    sd = null.std(axis=0, ddof=1)
    z = np.maximum(abs(gap) - 0.5, 0) / np.maximum(sd, MIN_SD)
    # Small counts have a long tail on one side. There, use a gamma tail with the draws' skewness.
    skew = np.maximum(np.sign(gap) * safe_divide((centred**3).mean(axis=0), sd**3), 0.01)
    tail = np.maximum(
        special.gammaincc(4 / skew**2, 4 / skew**2 + 2 * z / skew), special.stdtr(len(null) - 1, -z)
    )
    return np.minimum(2 * np.where(simulated > 0, simulated, tail), 1)
