"""Randomization tests that columns are independent of the assignment, as every baseline column is.

A column is reduced to a few scores. Each statistic is linear in treatment given the scores, so its null
distribution follows from the design alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import sparse

from knockon.analysis.design_check.null_distributions import (
    Null,
    build_arm_nulls,
    build_treatment_null,
    combine_p_values,
)
from knockon.data import Network
from knockon.designs.base import Lottery
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide

OWN_TREATMENT = "own treatment"
NEIGHBOUR_SHARE = "the treated share of neighbours"
GROUP_SHARE = "the treated share of the group"
CLUSTER_SHARE = "the treated share of the cluster"

MAX_INDICATORS = 12  # the commonest levels are tested one by one, and all levels jointly
MAX_CODES = 100  # a column of no more distinct numbers may be the codes of categories


def compute_balance(
    network: Network, lottery: Lottery, treatment: Bools, columns: Sequence[str]
) -> pd.DataFrame:
    """Test each column's association with treatment and with exposure. The result is deterministic.

    Returns:
        A row for each `column` and `statistic` that the design lets vary. `p_value` is two-sided, adjusted
        for the column's several scores but not for the other rows, and conservative rather than exact.
    """
    tests = BalanceTests(network, lottery, treatment)
    rows = [
        (name, *result) for name in columns for result in tests.test_column(network.get_column(name)).items()
    ]
    return pd.DataFrame(rows, columns=["column", "statistic", "p_value"]).astype({"p_value": float})


@dataclass(frozen=True, eq=False)
class BalanceTests:
    """The tests of one assignment, which share their null distributions."""

    network: Network
    lottery: Lottery
    treatment: Bools

    @cached_property
    def treatment_null(self) -> Null:
        return build_treatment_null(self.lottery, self.treatment)

    @cached_property
    def arm_nulls(self) -> Sequence[Null]:
        return build_arm_nulls(self.lottery)

    def test_column(self, values: pd.Series, subset: Bools | None = None) -> dict[str, float]:
        """The p-value of each statistic, from the cells of all units or only of a `subset`."""
        rows = slice(None) if subset is None or subset.all() else subset
        levels = pd.factorize(values.iloc[rows], sort=True)[0] + 1
        is_ordered = is_numeric_dtype(values)
        p_values = defaultdict(list)
        centred = np.zeros(len(values))
        for scores in _generate_scores(levels, is_ordered):
            centred[rows] = scores - scores.mean()
            for statistic, p_value in self._test_scores(centred):
                p_values[statistic].append(p_value)
        if len(levels) == len(values) and 2 < levels.max() <= (MAX_CODES if is_ordered else len(levels)):
            p_values[OWN_TREATMENT].append(self.treatment_null.test_levels(levels))
            p_values[CLUSTER_SHARE] += [null.test_levels(levels) for null in self.arm_nulls]
        combined = {statistic: combine_p_values(family) for statistic, family in p_values.items()}
        return {statistic: p_value for statistic, p_value in combined.items() if not np.isnan(p_value)}

    def _test_scores(self, scores: Floats) -> Iterator[tuple[str, float]]:
        """The covariance of centred `scores` with each exposure, written as a weighted sum of treatments."""
        network = self.network
        null = self.treatment_null
        yield OWN_TREATMENT, null.test_sum(scores)
        if network.adjacency.nnz:
            centred = (scores - scores.mean(where=network.degree > 0)).astype(np.float32)
            yield NEIGHBOUR_SHARE, null.test_sum(self._transposed_shares @ centred)
        if network.group_count > 1 and self._groups_span_randomization_units:
            group_means = np.bincount(network.groups, scores) / network.group_sizes
            yield GROUP_SHARE, null.test_sum(group_means[network.groups])
        for arm_null in self.arm_nulls:
            yield CLUSTER_SHARE, arm_null.test_sum(scores)

    @cached_property
    def _transposed_shares(self) -> sparse.csc_array:
        """(N, N); entry j, i is the weight of unit j in the treated share of i's neighbours."""
        adjacency = self.network.adjacency
        degree = self.network.degree
        shares = safe_divide(1, degree).astype(np.float32).repeat(degree)
        return sparse.csr_array((shares, adjacency.indices, adjacency.indptr), shape=adjacency.shape).T

    @cached_property
    def _groups_span_randomization_units(self) -> bool:
        """Otherwise a group's treated share repeats own treatment."""
        draws = self.lottery.randomization_units[0][self.lottery.eligible]
        groups = self.network.groups[self.lottery.eligible]
        representatives = np.empty(self.network.group_count, dtype=np.intp)
        representatives[groups] = draws
        return bool((representatives[groups] != draws).any())


def _generate_scores(levels: Ints, is_ordered: bool) -> Iterator[Floats]:
    """Indicators of missingness (level zero) and of levels, and for numbers their ranks and spread."""
    counts = np.bincount(levels, minlength=1)
    level_count = len(counts) - 1
    is_present = np.arange(len(counts)) > 0
    if counts[0] and level_count:
        yield (levels == 0).astype(float)
    if level_count < 2:
        return
    tables = []
    if is_ordered or level_count == 2:
        tables.append(counts.cumsum() - counts / 2)
    if is_ordered and level_count > 2:
        tables.append(abs(tables[0] - (counts[0] + len(levels)) / 2))
    elif level_count > 2:
        commonest = 1 + np.argsort(-counts[1:], kind="stable")[:MAX_INDICATORS]
        tables += [np.arange(len(counts)) == level for level in commonest if counts[level] > 1]
    for table in tables:  # a missing cell takes the mean
        yield np.where(is_present, table - np.average(table, weights=counts * is_present), 0)[levels]
