"""The effect of exposure on missingness: the real experiment, with "has no outcome" as its outcome."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.arm_means import fit_arm_means
from knockon.estimators.base import Analysis, Batch, Row
from knockon.estimators.exposure_comparison import is_difference
from knockon.estimators.propensity import estimate_ipw, fit_propensity_means
from knockon.estimators.weighting import estimate_hajek
from knockon.numerics.arrays import Floats, safe_divide

SIGNIFICANCE_LEVEL = 0.05  # of the test of equal attrition


class ArmAttrition(NamedTuple):
    """The missing outcomes in one arm of one contrast. The fields are the columns of `Attrition`.

    Attributes:
        exposure: The arm's label.
        units: The number of units in the arm.
        missing: The number of those that have no outcome.
        share: The share that have none, weighted by inverse probability.
        p_value: That of equal shares in the contrast's arms. NaN unless the contrast is a difference.
    """

    contrast: str
    exposure: str
    units: int
    missing: int
    share: float
    p_value: float


def count_missing_outcomes(analysis: Analysis) -> int:
    """Return the number of selected units that have no outcome."""
    return int(np.sum(analysis.estimands[0].selected & ~analysis.included))


def include_unmeasured_units(analysis: Analysis) -> Analysis:
    """Return the same contrasts over all the selected units, with the default variance method."""
    is_measured = np.ones(len(analysis.network), dtype=bool)
    estimands = [replace(estimand, measured=is_measured) for estimand in analysis.estimands]
    return replace(analysis, estimands=estimands, variance="guarded", bandwidth=None)


def make_missingness_batch(batch: Batch) -> Batch:
    """Return the missingness batch: all the selected units, with outcome 1 where the real one is missing."""
    is_missing = np.isnan(batch.outcome)
    return replace(batch, analysis=include_unmeasured_units(batch.analysis), outcome=is_missing.astype(float))


def iter_arm_attrition(missingness: Batch) -> Iterator[ArmAttrition]:
    """Yield a record for each arm of each contrast, except those of subgroups."""
    for estimand in missingness.analysis.estimable:
        if estimand.subgroup:
            continue
        view = missingness.view(estimand)
        arms = view.arms[0]
        is_missing = view.outcome[0] == 1
        weights = arms * abs(get_weighted_means_influence(missingness, estimand))
        shares = safe_divide(weights @ is_missing, weights.sum(axis=1), np.nan)
        p_value = np.nan
        if is_difference(estimand):
            p_value = missingness.once(compare_weighted_means, estimand).p_value[0]
        for label, is_in_arm, share in zip(estimand.labels, arms, shares, strict=True):
            missing_count = (is_in_arm & is_missing).sum()
            yield ArmAttrition(estimand.name, label, is_in_arm.sum(), missing_count, share, p_value)


def compare_weighted_means(batch: Batch, estimand: Estimand) -> Row:
    """Compute the row of `hajek` or, if the design's probabilities are unknown, of `ipw`."""
    if batch.analysis.lottery.has_known_probabilities:
        return estimate_hajek(batch, estimand)
    return estimate_ipw(batch, estimand)


def get_weighted_means_influence(batch: Batch, estimand: Estimand) -> Floats:
    """Return the weights that `compare_weighted_means` gives the outcomes of a batch of one, shape (n,)."""
    fit_means = fit_arm_means if batch.analysis.lottery.has_known_probabilities else fit_propensity_means
    return batch.once(fit_means, estimand).influence[0, 0]
