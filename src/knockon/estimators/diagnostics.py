"""Fallbacks and caveats that estimators attach to a row. `analysis.notes` has the text of each."""

from enum import Enum, auto

import numpy as np

from knockon.estimators.base import Row
from knockon.numerics.arrays import Bools
from knockon.numerics.least_squares import Fit


class Diagnostic(Enum):
    NEGATIVE_HAC = auto()
    NEGATIVE_VARIANCE = auto()
    NEGATIVE_TEXTBOOK_VARIANCE = auto()
    POOLED_VARIANCE = auto()
    NO_RESIDUAL_DF = auto()
    EXACT_FIT = auto()
    UNWEIGHTED = auto()
    EXTRAPOLATED = auto()
    INCOMPLETE_BLOCKS = auto()
    NOT_CONVERGED = auto()
    HAC_SUBSTITUTE = auto()
    WEAK_DEPENDENCE_OMITTED = auto()


# Whether each diagnostic applies: one value per replication, shape (R,), or one for all.
type Flags = dict[Diagnostic, Bools | bool]


class DiagnosedRow(Row):
    """A row with the diagnostics that apply to at least one of its replications."""

    diagnostics: tuple[Diagnostic, ...] = ()


def get_fit_flags(fit: Fit) -> Flags:
    if fit.has_incomplete_block is None:
        return {}
    return {Diagnostic.INCOMPLETE_BLOCKS: fit.has_incomplete_block}


def attach_diagnostics(row: Row, flags: Flags) -> Row:
    """Return a copy of `row` that also has each diagnostic whose flag is set in any replication."""
    new_diagnostics = [diagnostic for diagnostic, flag in flags.items() if np.any(flag)]
    diagnosed_row = DiagnosedRow(*row)
    diagnosed_row.diagnostics = (*get_diagnostics(row), *new_diagnostics)
    return diagnosed_row


def get_diagnostics(row: Row) -> tuple[Diagnostic, ...]:
    return row.diagnostics if isinstance(row, DiagnosedRow) else ()
