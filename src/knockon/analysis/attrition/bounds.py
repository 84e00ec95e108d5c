"""Select the contrasts with differential attrition, and compute their Lee bounds."""

from collections.abc import Collection, Hashable, Mapping
from functools import partial

import numpy as np

from knockon.analysis.attrition.missingness import (
    SIGNIFICANCE_LEVEL,
    compare_weighted_means,
    get_weighted_means_influence,
)
from knockon.analysis.lee_bounds import LeeBounds, LinearContrast, compute_lee_bounds
from knockon.estimands import Estimand
from knockon.estimators.base import Batch, Row
from knockon.estimators.exposure_comparison import is_difference
from knockon.estimators.regression import exposure_regression
from knockon.estimators.response import LinearResponse
from knockon.numerics.arrays import Floats


def build_linear_contrasts(
    missingness: Batch, names: Collection[str]
) -> dict[str, tuple[LinearContrast, float]]:
    """Express the named differences as linear estimators, and test each for equal attrition.

    The estimator compares weighted means or, if the design does not reach the contrast, is
    `exposure-regression`.

    Args:
        missingness: The batch that `make_missingness_batch` returns.

    Returns:
        The estimator and the p-value, by the contrast's name.
    """
    contrasts = {}
    for estimand in missingness.analysis.estimands:
        if estimand.name not in names or not is_difference(estimand):
            continue
        influence = _compute_influence(missingness, estimand)
        if influence is None:
            continue
        if len(estimand.units):
            row = missingness.once(compare_weighted_means, estimand)
        else:
            row = _estimate_for_outcomes(missingness, estimand, missingness.outcome)
        contrast = LinearContrast(influence, partial(_estimate_for_outcomes, missingness, estimand))
        contrasts[estimand.name] = (contrast, row.p_value[0])
    return contrasts


def compute_attrition_bounds[Key: Hashable](
    contrasts: Mapping[Key, tuple[LinearContrast, float]], outcome: Floats
) -> dict[Key, LeeBounds]:
    """Compute Lee's bounds for each contrast whose attrition differs significantly between its sides.

    If one difference is significant after Bonferroni's correction, all contrasts get bounds, because the
    tests of the others may only lack power.

    Args:
        contrasts: Each contrast with its p-value of equal attrition.
        outcome: Shape (N,), with NaN where it is missing.
    """
    is_jointly_significant = any(
        p_value < SIGNIFICANCE_LEVEL / len(contrasts) for _, p_value in contrasts.values()
    )
    return {
        key: compute_lee_bounds(contrast, outcome)
        for key, (contrast, p_value) in contrasts.items()
        if is_jointly_significant or p_value < SIGNIFICANCE_LEVEL
    }


def _compute_influence(missingness: Batch, estimand: Estimand) -> Floats | None:
    """Return the estimator's weights on all outcomes, shape (N,), or None if no estimator applies."""
    influence = np.zeros(len(missingness.analysis.network))
    if len(estimand.units):
        influence[estimand.units] = get_weighted_means_influence(missingness, estimand)
        return influence
    for model, fit in missingness.analysis.once(LinearResponse).fit(missingness):
        if estimand.name in model.names:
            influence[model.units] = fit.influence[0, model.names.index(estimand.name)]
            return influence
    return None


def _estimate_for_outcomes(missingness: Batch, estimand: Estimand, outcomes: Floats) -> Row:
    """Estimate the contrast for each row of `outcomes`, shape (R, N), under the observed assignment."""
    treatment = missingness.treatment.repeat(len(outcomes), axis=0)
    cluster_arms = missingness.cluster_arms
    if cluster_arms is not None:
        cluster_arms = cluster_arms.repeat(len(outcomes), axis=0)
    batch = Batch(missingness.analysis, treatment, outcomes, cluster_arms)
    if len(estimand.units):
        return compare_weighted_means(batch, estimand)
    return next(row for row in exposure_regression(batch) if row.contrast == estimand.name)
