"""Disclosure control: the rules that keep individual units' values out of reports and plots."""

import pandas as pd

# Every reported level, arm and histogram bar represents at least this many real units.
MIN_UNIT_COUNT = 5


def has_single_unit(estimates: pd.DataFrame) -> pd.Series:
    """Return whether each row has one unit in an arm. The estimate then discloses that unit's outcome."""
    return (estimates.exposed == 1) | (estimates.controls == 1)


def find_disclosive_contrasts(estimates: pd.DataFrame, by: str | None) -> list[str]:
    """Return the contrasts to withhold, because a single unit's outcome could be derived from them.

    These are the contrasts with one unit in an arm. If such a contrast belongs to a subgroup, the smallest
    other subgroup is withheld too (secondary suppression). Otherwise subtracting the other subgroups from
    the overall contrast would recover it.

    Args:
        estimates: The rows of `estimate`.
        by: The column that defines the subgroups, if any.
    """
    rows = estimates.drop_duplicates("contrast").set_index("contrast")
    is_single_unit = has_single_unit(rows)
    contrasts = list(rows.index[is_single_unit])
    if by is None:
        return contrasts

    name_parts = rows.index.to_series().str.partition(f"[{by}=")
    name_parts.columns = ["overall_contrast", "separator", "level"]
    is_subgroup = name_parts.separator != ""
    is_suppressible = is_subgroup & ~is_single_unit & (rows.exposed * rows.controls > 0)
    for overall_contrast in name_parts.overall_contrast[is_subgroup & is_single_unit].unique():
        other_subgroups = rows[is_suppressible & (name_parts.overall_contrast == overall_contrast)]
        contrasts.extend(other_subgroups.units.nsmallest(1).index)
    return contrasts
