"""The steps of the default ("guarded") interval, in the order in which they apply.

Each step is a function of arrays that corrects one cause of undercoverage. `guarded_method` and `intervals`
compose them, and benchmarks/interval_ablation.py measures the effect of leaving each out. Callers write
`guarded.<step>`, so that the benchmark can replace a step in one place.

In array shapes, R counts replications, n the units of a contrast, m its arms and E its weighting estimators.
"""

from dataclasses import dataclass

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.base import Row
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.grouping import sum_by_code


@dataclass(frozen=True)
class GuardConfig:
    """The constants of the steps. The last three were tuned on the grid of benchmarks/coverage.py.

    Attributes:
        nonpositive_share: A design-based variance up to this share of the HC2 variance is not positive.
        min_hc2_share: The floor on an interval's variance, as a share of the HC2 variance.
        pooled_df: The degrees of freedom attributed to the pooled variance.
        skewness_coefficient: The relative widening of an interval per unit of squared skewness.
        max_skewness_widening: The cap on that relative widening.
    """

    nonpositive_share: float = 1e-9
    min_hc2_share: float = 0.5
    pooled_df: float = 30
    skewness_coefficient: float = 2
    max_skewness_widening: float = 0.12


DEFAULT_CONFIG = GuardConfig()


# Steps that change the standard error.


def fall_back_to_pooled(variance: Floats, pooled_variance: Floats, tolerance: float) -> tuple[Floats, Bools]:
    """Replace a variance of zero, as when a binary outcome is constant in each arm, by the pooled one.

    Args:
        tolerance: A variance up to this share of `pooled_variance` counts as zero.

    Returns:
        The variance, and where it was replaced.
    """
    is_zero = variance <= tolerance * pooled_variance
    return np.where(is_zero, pooled_variance, variance), is_zero


def floor_at_hac(variance: Floats, hac_variance: Floats) -> Floats:
    """Raise `variance` to the network HAC variance, which allows for spillovers that the exposure omits."""
    return np.maximum(variance, hac_variance)


def floor_hac_at_hc2(hac_variance: Floats, hc2_variance: Floats) -> Floats:
    """Raise a network HAC variance, which is noisy in small samples and can be negative, to the HC2 one."""
    return np.maximum(hac_variance, hc2_variance)


def fall_back_to_independent(
    variances: Floats, hc2_variance: Floats, terms: Floats, config: GuardConfig = DEFAULT_CONFIG
) -> tuple[Floats, Bools]:
    """Replace a design-based variance that is not positive by the variance under independent units.

    Args:
        variances: Design-based variances, shape (E, R).
        hc2_variance: The sandwich variance of the fit, shape (R,).
        terms: The estimators' summands, shape (E, R, m, n). Their sum of squares covers the outcome's level,
            on which Horvitz-Thompson's error depends and `hc2_variance` does not.

    Returns:
        The variances, and where they were replaced.
    """
    is_nonpositive = variances <= config.nonpositive_share * hc2_variance
    independent_variances = np.maximum(hc2_variance, np.vecdot(terms, terms).sum(axis=-1))
    return np.where(is_nonpositive, independent_variances, variances), is_nonpositive


# Steps that change only the variance behind the interval.


def floor_at_hc2_share(
    variance: Floats, hc2_variance: Floats, config: GuardConfig = DEFAULT_CONFIG
) -> Floats:
    """Treat a design-based variance far below the HC2 variance as sampling noise, and raise it."""
    return np.maximum(variance, config.min_hc2_share * hc2_variance)


def compute_weight_inflation(estimand: Estimand, weights: Floats) -> Floats:
    """Return a factor of at least 1 for an assignment that missed the units with the largest weights.

    It is the square root of the ratio of the expected sum of squared weights to the observed sum.

    Args:
        weights: The observed signed inverse-probability weights, shape (R, m, n).

    Returns:
        The factor on the variance, shape (R,).
    """
    expected_sum = np.vecdot(estimand.weights, estimand.population_weights) @ estimand.signs**2
    observed_sum = np.vecdot(weights, weights).sum(axis=1)
    return np.sqrt(np.maximum(safe_divide(expected_sum, observed_sum), 1))


def estimate_monte_carlo_variance(terms: Floats, probabilities: Floats, draw_count: int) -> Floats:
    """Return the Monte Carlo error of Horvitz-Thompson's variance under simulated probabilities.

    The number of draws in which a pair of units has a pair of exposures is taken to be Poisson.

    Args:
        terms: Horvitz-Thompson's summands, shape (R, m, n).
        probabilities: The simulated exposure probabilities, shape (m, n).

    Returns:
        The term to add to the variance, shape (R,).
    """
    return np.sqrt(2 / draw_count) * (terms**2 / probabilities).sum(axis=(1, 2))


def estimate_group_variance(variances: Floats, scores: Floats, groups: Ints, group_count: int) -> Floats:
    """Return the excess of the variance clustered by group over `variances`, shape (E, R).

    In data without ties, it allows for spillovers within groups.

    Args:
        scores: The fit's leverage-corrected scores, shape (R, n).
        groups: Each unit's group code, shape (n,).
    """
    group_totals = sum_by_code(groups, scores, group_count)
    return np.maximum(np.vecdot(group_totals, group_totals) - variances, 0)


def estimate_trend_variance(estimand: Estimand, is_exposed: Bools, residuals: Floats) -> Floats:
    """Return the unobserved variance that a linear trend of the residuals in log probability predicts.

    Only the mean of a single arm needs it. In a difference, Young's bound is conservative enough.

    Args:
        estimand: A contrast with one arm.
        is_exposed: Whether each unit is in that arm, shape (R, n).
        residuals: The fit's residuals, shape (R, n).

    Returns:
        The excess of the trend's expected variance over its observed variance, shape (R,).
    """
    log_probabilities = np.log(estimand.probabilities[0])
    weights = estimand.weights[0]
    exposed_means = safe_divide(is_exposed @ log_probabilities, is_exposed.sum(axis=1))
    centred = is_exposed * (log_probabilities - exposed_means[:, None])
    # Rounding gives a slope of zero where the probabilities are equal up to floating-point error.
    slopes = safe_divide(np.vecdot(centred, residuals), np.vecdot(centred, centred).round(12))
    weighted_squares = (log_probabilities - estimand.population_weights @ log_probabilities) ** 2 * weights
    expected_sum = weighted_squares @ estimand.population_weights
    observed_sum = is_exposed @ (weighted_squares * weights)
    return slopes**2 * np.maximum(expected_sum - observed_sum, 0) * estimand.signs**2


# Steps that build the interval.


def compute_heavy_tail_strength(excess_kurtosis: Floats) -> Floats:
    """Return the strength, from 0 to 1, of the next two steps for a regression.

    It is 0 for normal residuals, for which the t interval is already valid.
    """
    return excess_kurtosis / (2 + excess_kurtosis)


def shrink_toward_pooled(
    variance: Floats,
    df: Floats,
    pooled_variance: Floats,
    excess_kurtosis: Floats,
    strength: Floats | float = 1,
    config: GuardConfig = DEFAULT_CONFIG,
) -> Floats:
    """Move `variance` up toward `pooled_variance`, weighting each by its degrees of freedom.

    If a small arm misses the tail of a skewed outcome, its mean and its variance are both too low. The
    residuals of the other units do show that tail.
    """
    effective_df = df * 2 / (2 + excess_kurtosis)  # heavy tails make a sample variance noisier
    shortfall = np.maximum(pooled_variance - variance, 0)
    return variance + strength * shortfall * config.pooled_df / (config.pooled_df + effective_df)


def compute_skewness_inflation(
    skewness: Floats, strength: Floats | float = 1, config: GuardConfig = DEFAULT_CONFIG
) -> Floats:
    """Return the factor on the variance that widens the interval of an estimate with this `skewness`."""
    widening = np.minimum(config.skewness_coefficient * skewness**2, config.max_skewness_widening)
    return (1 + strength * widening) ** 2


def compute_bias_bound(estimand: Estimand, outcome: Floats) -> Floats | float:
    """Bound the bias from the units that the design cannot compare: their share times the outcome's range.

    Every variance method adds it to both ends of the interval.

    Args:
        outcome: The outcomes of all units, shape (R, N).

    Returns:
        The bound, shape (R,), or 0 if the design can compare every unit.
    """
    if not estimand.unreached_share:
        return 0
    return estimand.unreached_share * np.ptp(outcome.compress(estimand.scope, axis=1), axis=1)


def take_wider_interval(unshrunk: Row, shrunk: Row) -> Row:
    """Return `unshrunk` with the wider interval and the larger p-value of the two rows.

    Shrinkage adds degrees of freedom, and so could otherwise narrow the interval.
    """
    return unshrunk._replace(
        conf_low=np.minimum(unshrunk.conf_low, shrunk.conf_low),
        conf_high=np.maximum(unshrunk.conf_high, shrunk.conf_high),
        p_value=np.maximum(unshrunk.p_value, shrunk.p_value),
    )
