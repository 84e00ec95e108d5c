"""Reading a roll-out: a row for each unit and period, summaries of each period, or arrays."""

from collections.abc import Sequence
from dataclasses import replace
from zipfile import BadZipFile

import numpy as np

from knockon.data.columns import find_column, resolve_column
from knockon.data.notes import collect_notes
from knockon.data.options import check_options_unset
from knockon.data.panel import Panel
from knockon.errors import InputError
from knockon.io.formats.base import InputFile
from knockon.io.panels.columns import PanelColumnParser
from knockon.io.panels.long_format import LongFormatReader
from knockon.io.panels.partitions import open_partitions
from knockon.io.panels.summaries import SUMMARY_COLUMNS, read_summaries
from knockon.io.tables.missing_codes import MissingCodeSpec
from knockon.io.tables.reader import Source


def read_panel(
    source: Source,
    *,
    unit: str | None = None,
    period: str | None = None,
    treatment: str | None = None,
    outcome: str | Sequence[str] | None = None,
    missing: MissingCodeSpec = None,
) -> Panel:
    """Read a roll-out's outcomes and treatments.

    Args:
        source: A file or frame with a row for each unit and period, or with per-period summaries. Or a
            `.npz` file with arrays of shape (units, periods).
        unit: The id column. This and the next three default to the column with the parameter's name.
        period: The column of periods: numbers, dates, or labels such as "week 3".
        treatment: The binary treatment column.
        outcome: One outcome column, or several.
        missing: Codes for a missing outcome, as in `read_experiment`.

    Example:
        >>> import pandas as pd
        >>> rows = {"unit": list("aaabbb"), "period": [1, 2, 3] * 2, "treatment": [0, 1, 1, 0, 0, 0]}
        >>> read_panel(pd.DataFrame(rows).assign(outcome=range(6)))
        2 units over 3 periods, 1 to 3
    """
    outcome_names = [outcome] if isinstance(outcome, str) else list(dict.fromkeys(outcome or ["outcome"]))
    unit_name = unit or "unit"
    period_name = period or "period"
    treatment_name = treatment or "treatment"

    file = InputFile.from_source(source)
    if file and file.suffix == ".npz":
        if len(outcome_names) > 1:
            raise InputError(f"A .npz file gives one outcome at a time; got `outcome={outcome_names!r}`.")
        check_options_unset("a .npz file, which has only arrays", unit=unit, period=period, missing=missing)
        return _read_arrays(file, outcome_names[0], treatment_name)

    role_names = [unit_name, period_name, treatment_name, *outcome_names]
    expected_columns = [*role_names, *SUMMARY_COLUMNS, "outcome"]
    with collect_notes(role_names) as notes, open_partitions(source, unit_name, expected_columns) as table:
        if unit is None and not find_column("unit", table.header) and find_column("mean", table.header):
            parser = PanelColumnParser.from_table(table, resolve_column(period_name, table.header), missing)
            panel = read_summaries(table, parser, treatment, outcome_names if outcome else None)
        else:
            columns = _resolve_distinct_columns(role_names, table.header)
            unit_column, period_column, treatment_column, *outcome_columns = columns
            parser = PanelColumnParser.from_table(table, period_column, missing)
            panel = LongFormatReader(parser, unit_column, treatment_column, outcome_columns).read(table)
    return replace(panel, season=parser.periods.season, notes=tuple(notes))


def _resolve_distinct_columns(names: list[str], header: list[str]) -> list[str]:
    columns = [resolve_column(name, header) for name in names]
    if len(set(columns)) < len(columns):
        raise InputError(f"One column cannot have two roles: {', '.join(columns)}.")
    return columns


def _read_arrays(file: InputFile, outcome_name: str, treatment_name: str) -> Panel:
    with file.wrap_errors("arrays", BadZipFile, TypeError, ValueError), np.load(file.path) as arrays:
        outcome = arrays[resolve_column(outcome_name, arrays)]
        treatment = arrays[resolve_column(treatment_name, arrays)]
        return Panel.from_arrays(outcome, treatment)
