"""Codes, such as -99, that stand for a missing value."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.data.columns import normalize_name, resolve_column
from knockon.data.number_formats import PLAIN_NUMBER_PATTERN, DecimalMark
from knockon.data.values import infer_column_values, normalize_labels
from knockon.errors import InputError
from knockon.numerics.arrays import Floats

# The forms that the parameter `missing` takes.
type MissingCodeSpec = Iterable[str | float] | Mapping[str, Any] | str | float | None

ALL_COLUMNS = ""
# 99, 98, 97, 999, 998, 997, ...
NINE_FILLED_CODES = [10**digit_count - offset for digit_count in range(2, 8) for offset in (1, 2, 3)]
COMMON_CODES = np.array([-9, -66, -77, -88, -888, -8888, *NINE_FILLED_CODES, *np.negative(NINE_FILLED_CODES)])
# A common code is an outlier if its magnitude is over this multiple of every valid value's of its sign.
MIN_OUTLIER_RATIO = 4


class MissingCode(NamedTuple):
    """A code, and the normalized name of the column that it applies to, or `ALL_COLUMNS`."""

    column: str
    code: str


@dataclass(frozen=True)
class MissingCodes:
    """The missing codes that the user declared.

    Attributes:
        entries: The codes, with their columns.
        is_exhaustive: Whether the user stated that there are no others, which disables the check for them.
    """

    entries: tuple[MissingCode, ...] = ()
    is_exhaustive: bool = False

    @classmethod
    def from_spec(cls, spec: MissingCodeSpec) -> Self:
        """Parse items such as -99 and "age=999", or a mapping from columns to codes.

        The item "none" sets `is_exhaustive`.
        """
        if isinstance(spec, Mapping):
            spec = [f"{name}={code}" for name, codes in spec.items() for code in np.atleast_1d(codes)]
        items = [spec] if isinstance(spec, str | int | float) else list(spec or ())
        entries = []
        is_exhaustive = False
        for item in map(str, items):
            if item.strip() == "none":
                is_exhaustive = True
            else:
                column, _, code = item.rpartition("=")
                entries.append(MissingCode(normalize_name(column), code.strip()))
        return cls(tuple(entries), is_exhaustive)

    @property
    def column_names(self) -> list[str]:
        """The normalized names of the columns that have codes of their own."""
        return list(dict.fromkeys(entry.column for entry in self.entries if entry.column != ALL_COLUMNS))

    def get_codes(self, column: str = ALL_COLUMNS) -> list[str]:
        """Return the codes that apply to `column`; by default, only those that apply to all columns."""
        names = (ALL_COLUMNS, normalize_name(column))
        return [entry.code for entry in self.entries if entry.column in names]

    def get_numeric_codes(self, column: str = ALL_COLUMNS) -> list[float]:
        return [float(code) for code in self.get_codes(column) if re.fullmatch(PLAIN_NUMBER_PATTERN, code)]

    def check_columns_exist(self, columns: Iterable[str]) -> None:
        for name in self.column_names:
            resolve_column(name, columns)

    def parse_values(self, cells: pd.Series, decimal_mark: DecimalMark = None) -> pd.Series:
        """Infer a column's type, with its codes replaced by missing values."""
        column = str(cells.name)
        codes = self.get_codes(column)
        if not codes:
            return infer_column_values(cells, decimal_mark)
        values = infer_column_values(cells.mask(normalize_labels(cells).isin(codes)), decimal_mark)
        if is_float_dtype(values):
            return values.mask(values.isin(self.get_numeric_codes(column)))
        return values

    def parse_labels(self, cells: pd.Series) -> pd.Series:
        """Return a column as labels. Only its own codes are missing, since any number is a valid label."""
        labels = normalize_labels(cells)
        column = normalize_name(str(cells.name))
        codes = [entry.code for entry in self.entries if entry.column == column]
        return labels.mask(labels.isin(codes)) if codes else labels

    def check_undeclared_codes(self, column: str, numbers: Floats) -> None:
        """Raise an `InputError` if a common code is an outlier in `numbers`, which it would bias."""
        if self.is_exhaustive or not np.isin(_compute_range_with_zero(numbers), COMMON_CODES).any():
            return
        low, high = _compute_range_with_zero(numbers[~np.isin(numbers, COMMON_CODES)])
        if low < high and (codes := find_outlying_codes(numbers, low, high)):
            suggestion = [f"{column}={code:.0f}" for code in codes]
            raise InputError(
                f"Column {column!r} has {codes[0]:.0f}, which looks like a code for a missing value: the "
                f"rest lie within {low:g} to {high:g}. Give `missing={suggestion!r}`, or `missing='none'` "
                "if it is real."
            )


def find_outlying_codes(numbers: Floats, low: float, high: float) -> list[float]:
    """Return the common missing codes in `numbers` that are far outside the valid range [low, high]."""
    codes = COMMON_CODES[np.isin(COMMON_CODES, numbers)]
    is_outlier = (codes < MIN_OUTLIER_RATIO * min(low, 0)) | (codes > MIN_OUTLIER_RATIO * max(high, 0))
    return list(codes[is_outlier])


def _compute_range_with_zero(numbers: Floats) -> tuple[float, float]:
    """Return the minimum and maximum of zero and `numbers`, ignoring NaN."""
    return np.fmin.reduce(numbers, initial=0), np.fmax.reduce(numbers, initial=0)
