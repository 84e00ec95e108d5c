"""The base class of results, which presents tidy rows as a data frame, text, JSON, LaTeX or HTML."""

import html
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knockon.reporting.latex import format_table
from knockon.reporting.spreadsheets import escape_formulas

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MISSING_VALUE_TEXT = "-"
DEFAULT_DIGIT_COUNT = 3
MAX_DIGIT_COUNT = 12
MIN_FIXED_POINT_MAGNITUDE = 1e-4
MAX_FIXED_POINT_MAGNITUDE = 1e12
MIN_DISPLAYED_P_VALUE = 0.001


class PlainText(str):
    """A string that an interactive prompt displays without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


def format_number(value: float, digits: int = DEFAULT_DIGIT_COUNT) -> str:
    """Format `value` with at least `digits` significant digits, in fixed point unless it is extreme."""
    if not np.isfinite(value):
        return MISSING_VALUE_TEXT
    if not MIN_FIXED_POINT_MAGNITUDE <= abs(value) < MAX_FIXED_POINT_MAGNITUDE:
        return f"{value:.{digits}g}"
    exponent = int(np.floor(np.log10(abs(value))))
    decimal_count = max(0, digits - 1 - exponent)
    return f"{value:,.{decimal_count}f}"


def format_estimate(value: float, std_error: float) -> str:
    """Format `value` with enough significant digits that rounding does not hide `std_error`."""
    if not (value and std_error > 0 and np.isfinite(value)):
        return format_number(value)
    digits = np.floor(np.log10(abs(value) / std_error)) + 2
    return format_number(value, int(np.clip(digits, DEFAULT_DIGIT_COUNT, MAX_DIGIT_COUNT)))


def format_percent(share: float) -> str:
    """Format a share as a percentage with one decimal."""
    return MISSING_VALUE_TEXT if np.isnan(share) else f"{share:.1%}"


def format_p_value(p_value: float) -> str:
    """Format a p-value with three decimals."""
    if np.isnan(p_value):
        return MISSING_VALUE_TEXT
    if p_value < MIN_DISPLAYED_P_VALUE:
        return f"<{MIN_DISPLAYED_P_VALUE}"
    return f"{p_value:.3f}"


def to_json(rows: pd.DataFrame) -> str:
    """Serialize `rows` as a JSON list of objects at full precision, with null for NaN and infinity."""
    rows = rows.replace([np.inf, -np.inf], np.nan)
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    return json.dumps(records, indent=1, default=str) + "\n"


def to_csv(table: pd.DataFrame) -> bytes:
    """Serialize `table` as CSV, escaping the labels and column names that a spreadsheet would evaluate."""
    label_columns = table.select_dtypes(["str", object, "category"])
    table = table.copy(deep=False)
    for name, labels in label_columns.items():
        table[name] = escape_formulas(labels.astype("str"))
    header = list(escape_formulas(table.columns.to_series()))
    return str(table.to_csv(index=False, header=header)).encode()


def to_polars(table: pd.DataFrame) -> Any:
    """Convert `table` to a polars data frame."""
    import polars

    return polars.from_pandas(table)


class Result(ABC):
    """A result made of tidy rows. Subclasses supply the rows, a plot, and the text around the table."""

    @abstractmethod
    def tidy(self) -> pd.DataFrame:
        """Return a copy of the rows, under stable column names."""

    @abstractmethod
    def plot(self) -> "Figure":
        """Return a matplotlib figure, which a notebook displays."""

    def to_polars(self) -> Any:
        """Return the rows as a polars data frame."""
        return to_polars(self.tidy())

    def format_cells(self) -> pd.DataFrame:
        """Return the table to display, with every cell formatted as text."""
        return self.tidy().map(lambda cell: format_number(cell) if isinstance(cell, float) else str(cell))

    def format_heading(self) -> Sequence[str]:
        """Return the lines above the table."""
        return ()

    def format_footnotes(self) -> Sequence[str]:
        """Return the lines below the table."""
        return ()

    def summary(self) -> PlainText:
        """Return the heading, the table and the footnotes as plain text."""
        cells = self.format_cells()
        table = cells.to_string(index=False) if len(cells) else ""
        sections = ["\n".join(self.format_heading()), table, "\n".join(self.format_footnotes())]
        return PlainText("\n\n".join(filter(None, sections)))

    def to_latex(self) -> str:
        """Return the table as a booktabs `tabular`, with the heading and the footnotes below it."""
        # A line that ends with a colon introduces the table, so it makes no sense below it.
        statements = [line for line in self.format_heading() if not line.endswith(":")]
        notes = [line for line in (*statements, *self.format_footnotes()) if line]
        return format_table(self.format_cells(), notes)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        heading = _format_html_paragraphs(self.format_heading())
        footnotes = _format_html_paragraphs(self.format_footnotes())
        table = self.format_cells().to_html(index=False, border=0)
        # These classes stop MathJax from reading dollar signs as formula delimiters.
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{table}{footnotes}</div>'


def _format_html_paragraphs(lines: Sequence[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines)


@dataclass(frozen=True, eq=False, repr=False)
class StoredResult(Result):
    """A result that stores its rows, rather than computing them on demand."""

    _rows: pd.DataFrame

    def tidy(self) -> pd.DataFrame:
        return self._rows.copy()
