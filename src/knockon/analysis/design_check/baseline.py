"""Testing the columns that an analysis assumes to precede treatment."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from knockon.analysis.design_check.balance import CLUSTER_SHARE
from knockon.analysis.design_check.evidence import Evidence
from knockon.analysis.design_check.null_distributions import combine_p_values
from knockon.designs.two_stage import TwoStage

BASELINE_LEVEL = 1e-3  # for all baseline columns together


class Balance(NamedTuple):
    """One column's test.

    Attributes:
        is_selector: Whether it selects units, in `population` or `by`, rather than only adjusts for them.
        statistic: What it is most strongly associated with.
    """

    column: str
    is_selector: bool
    statistic: str
    p_value: float
    threshold: float

    @property
    def has_failed(self) -> bool:
        return self.p_value < self.threshold


def compute_baseline_balance(evidence: Evidence, baseline_columns: Sequence[str]) -> list[Balance]:
    """Test each of `baseline_columns`, which lists a column once for each use of it."""
    covariates = evidence.experiment.covariates or ()
    selectors = Counter(baseline_columns) - Counter(covariates)
    # Under a contradicted design, uneven subsets of the units are no evidence of an effect on them.
    columns = list(covariates if evidence.is_contradiction else dict.fromkeys(baseline_columns))
    threshold = BASELINE_LEVEL / max(len(columns), 1)
    balances = []
    for column in columns:
        p_values = _test_column(evidence, column, column in selectors, threshold)
        statistic = min(p_values, key=p_values.__getitem__, default="")
        p_value = combine_p_values(p_values.values())
        balances.append(Balance(column, column in selectors, statistic, p_value, threshold))
    return balances


def _test_column(evidence: Evidence, column: str, is_selector: bool, threshold: float) -> dict[str, float]:
    design = evidence.design
    network = evidence.experiment.network
    values = network.get_column(column)
    measured = np.isfinite(evidence.experiment.get_observations()[1])
    if isinstance(design, TwoStage) and design.arm and network.resolve_column(design.arm) == column:
        return {CLUSTER_SHARE: 0.0}
    if evidence.is_contradiction:
        return evidence.tests.test_column(values, values.notna().to_numpy())
    p_values = evidence.tests.test_column(values)
    # A covariate that was collected with the outcome shares its attrition, which the intervals allow for.
    # Selecting units by it would instead hide that attrition.
    if combine_p_values(p_values.values()) < threshold and not is_selector and values[~measured].hasnans:
        return evidence.tests.test_column(values, measured)
    return p_values
