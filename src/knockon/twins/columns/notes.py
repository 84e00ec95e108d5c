"""The sentences that report the diagnostics of column selection."""

from collections.abc import Iterable

from knockon.data.columns import format_values
from knockon.reporting.result import format_number
from knockon.twins.columns.diagnostics import (
    AssociatedColumns,
    ColumnDiagnostic,
    EffectGap,
    ExcludedColumns,
    ExclusionReason,
    InferredArms,
    InferredEligibility,
)

MAX_LISTED_COLUMN_COUNT = 12
EXCLUSION_CLAUSES = {
    ExclusionReason.ASSIGNMENT: "they restate the assignment",
    ExclusionReason.IDENTIFIER: "they look like ids",
    ExclusionReason.IMBALANCE: (
        "they vary with treatment or exposure more than the design allows a baseline column to"
    ),
}


def format_caveat(diagnostic: ColumnDiagnostic) -> str:
    """Return the caveat that a twin stores for `diagnostic`."""
    match diagnostic:
        case ExcludedColumns(columns, reason):
            return f"Left out of the twin, as {_format_exclusion_reason(reason)}: {format_columns(columns)}."
        case AssociatedColumns(columns):
            return (
                f"Treatment or exposure varies with {format_columns(columns)}. The twin assumes that its "
                "columns precede treatment, so it lacks any effect that they mediate."
            )
        case InferredEligibility(column):
            return f"No unit was treated unless {column!r} is yes, so the twin uses it as eligibility."
        case InferredArms(column):
            return (
                f"The twin assumes that groups were randomized to the values of {column!r}. "
                f"If they were not, fit with `block={column!r}`."
            )


def format_effect_gap(gap: EffectGap) -> str:
    """Return a clause that compares the twin's true effect with the estimate and its interval."""
    return (
        f"{gap.contrast} is {format_number(gap.truth)} in the twin, and {format_number(gap.estimate)} "
        f"({format_number(gap.conf_low)} to {format_number(gap.conf_high)}) by {gap.estimator} on the data"
    )


def format_columns(columns: Iterable[str]) -> str:
    """Return the quoted names of the first columns, and the number of the others."""
    return format_values(columns, MAX_LISTED_COLUMN_COUNT)


def _format_exclusion_reason(reason: ExclusionReason | EffectGap) -> str:
    if isinstance(reason, EffectGap):
        return f"a twin with them disagreed with the experiment ({format_effect_gap(reason)})"
    return EXCLUSION_CLAUSES[reason]
