"""The sentences that report missing outcomes and Lee's bounds."""

import numpy as np

from knockon.analysis.attrition.missingness import count_missing_outcomes
from knockon.analysis.lee_bounds import LeeBounds
from knockon.estimators.base import Analysis
from knockon.reporting.result import format_number


def describe_missing_outcomes(analysis: Analysis) -> list[str]:
    """Return a list with one note if any selected unit has no outcome, and otherwise an empty list."""
    missing_count = count_missing_outcomes(analysis)
    if not missing_count:
        return []
    return [
        f"{missing_count:,} units have no outcome, but still expose others. "
        "The effects are about the rest, assuming that exposure did not change who has an outcome."
    ]


def describe_bounds(bounds: LeeBounds, is_widened: bool = True) -> str:
    """Return the note of a row with differential attrition.

    Args:
        is_widened: Whether the row's interval was extended over `bounds`.
    """
    warning = "Attrition differs by exposure, so the estimate may be biased"
    if np.isnan(bounds.low):
        return f"{warning}, and one side has no outcome to bound it with."
    verb = "covers" if is_widened else "does not allow for"
    limits = f"{format_number(bounds.low)} to {format_number(bounds.high)}"
    return f"{warning}. The interval {verb} Lee's bounds, {limits}."
