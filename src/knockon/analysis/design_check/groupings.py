"""Testing a design against the columns that are named like blocks, strata or clusters."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.analysis.design_check import column_names as names
from knockon.analysis.design_check.balance import MAX_INDICATORS, BalanceTests
from knockon.analysis.design_check.null_distributions import combine_p_values
from knockon.data import Network
from knockon.data.columns import find_column
from knockon.data.values import is_binary
from knockon.designs.base import Design
from knockon.numerics.arrays import Bools, Ints

MAX_MISSING_SHARE = 0.1  # a column with more, such as the session that the treated attended, is no block
MAX_CROSSED_COLUMNS = 5


def list_stated_columns(design: Design, network: Network) -> list[str]:
    """The columns that the design names."""
    known = [*network.units, *(["group"] if network.group else [])]
    return [network.resolve_column(name) for name in design.column_names if find_column(name, known)]


def cross_levels(first: Ints, second: Ints) -> Ints:
    """A level, from zero, for each combination of two arrays of levels."""
    return pd.factorize(first.astype(np.int64) * (second.max() + 1) + second)[0]


def find_groupings(network: Network, eligible: Bools, treatment: Bools) -> dict[str, Ints]:
    """The levels of the columns that may be blocks or clusters: design terms first, then the coarsest."""
    groupings = {}
    for name, values in network.units.items():
        is_named = names.is_group_name(name) or names.is_occasion_name(name) or names.is_id_name(name)
        if name != network.group and (not is_named or names.is_person_name(name)):
            continue
        if is_float_dtype(values) and not names.is_design_name(name) and (values % 1 > 0).any():
            continue
        levels = network.groups if name == network.group else pd.factorize(values)[0]
        if levels.max() == 1 and name != network.group and names.is_outcome_name(name) and is_binary(values):
            continue
        if (
            not names.is_design_name(name)
            and name != network.group
            and _is_one_arm(levels, eligible, treatment)
        ):
            continue
        missing = levels < 0
        if missing[eligible].mean() <= MAX_MISSING_SHARE and 0 < levels.max() < np.sum(~missing) - 1:
            groupings[name] = np.where(missing, levels.max() + missing.cumsum(), levels)
    return dict(
        sorted(groupings.items(), key=lambda item: (not names.is_design_name(item[0]), item[1].max()))
    )


def _is_one_arm(levels: Ints, eligible: Bools, treatment: Bools) -> bool:
    """Whether one of several levels is exactly the untreated, as with the id of a voucher or a trainer."""
    untreated = np.unique(levels[eligible & ~treatment])
    return bool(levels.max() > 1 and len(untreated) == 1 and untreated[0] not in levels[treatment])


def compute_grouping_p_values(
    tests: BalanceTests, groupings: dict[str, Ints]
) -> dict[tuple[str, ...], float]:
    """The p-value for unequal treated shares in each grouping, and in the cells of each two that cross.

    Equal shares never count against a design, so one that omits harmless blocks passes.
    """
    p_values = {columns: _test_shares(tests, levels) for columns, levels in _generate_partitions(groupings)}
    return {columns: p_value for columns, p_value in p_values.items() if not np.isnan(p_value)}


def _generate_partitions(groupings: dict[str, Ints]) -> Iterator[tuple[tuple[str, ...], Ints]]:
    yield from (((name,), levels) for name, levels in groupings.items())
    for first, second in combinations(list(groupings)[:MAX_CROSSED_COLUMNS], 2):
        cells = cross_levels(groupings[first], groupings[second])  # classes are often numbered within schools
        if max(groupings[first].max(), groupings[second].max()) < cells.max() < len(cells) - 1:
            yield (first, second), cells


def _test_shares(tests: BalanceTests, levels: Ints) -> float:
    level_count = levels.max() + 1
    p_values = []
    for null in (tests.treatment_null, *tests.arm_nulls):
        if level_count > 2:
            p_values.append(null.test_levels(levels))
        if level_count <= MAX_INDICATORS:
            indicators = (levels == level for level in range(level_count if level_count > 2 else 1))
            p_values.append(
                combine_p_values([null.test_sum(indicator - indicator.mean()) for indicator in indicators])
            )
    return combine_p_values(p_values)
