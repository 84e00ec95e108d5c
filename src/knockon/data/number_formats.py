"""Parsing numbers with either decimal mark and optional thousands separators."""

import re
from collections.abc import Iterable
from typing import Literal

import pandas as pd
import pyarrow as pa

# The decimal mark that a file's cells indicate, or None if they indicate neither. "probable comma" means
# that the only evidence is a semicolon as the delimiter.
type DecimalMark = Literal["point", "comma", "probable comma"] | None

UNICODE_MINUS = "\u2212"
# Thousands separators other than the point and the comma: spaces and apostrophes.
THOUSANDS_SEPARATORS = " '\u2019\u00a0\u202f"
# The number of leading cells that are checked for digits before a whole column is parsed.
PRECHECK_CELL_COUNT = 50


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    integer_part = rf"(\d+|[1-9]\d?\d?([{thousands_separator}{THOUSANDS_SEPARATORS}]\d\d\d)+)"
    mantissa = rf"({integer_part}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    return rf"[+{UNICODE_MINUS}-]?{mantissa}([eE][+-]?\d+)?"


# A decimal point and no thousands separator.
PLAIN_NUMBER_PATTERN = r"(?i:[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf))"
DECIMAL_POINT_PATTERN = _build_number_pattern(".", ",")
DECIMAL_COMMA_PATTERN = _build_number_pattern(",", ".")
# 1.234 or 1,234, in which the mark may be decimal or separate thousands.
AMBIGUOUS_NUMBER_PATTERN = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
# Conversion to float would lose a leading zero, or digits after the fifteenth.
NUMERIC_ID_PATTERN = r"0\d|\d{16,}$"
INFINITY_PATTERN = r"(?i:[+-]?inf)"


def infer_decimal_mark(cells: Iterable[str], delimiter: str) -> DecimalMark:
    """Return the decimal mark that a sample of a file's cells, or else its delimiter, indicates."""
    cells = [cell for cell in map(str.strip, set(cells)) if not re.fullmatch(AMBIGUOUS_NUMBER_PATTERN, cell)]
    has_point = any("." in cell and re.fullmatch(DECIMAL_POINT_PATTERN, cell) for cell in cells)
    has_comma = any("," in cell and re.fullmatch(DECIMAL_COMMA_PATTERN, cell) for cell in cells)
    if has_point != has_comma:
        return "point" if has_point else "comma"
    return "probable comma" if delimiter == ";" else None


def parse_numbers(text: pd.Series, decimal_mark: DecimalMark = None) -> pd.Series | None:
    """Return `text` as floats, or None if a value is not a number or the notation is ambiguous.

    Args:
        text: Stripped strings and missing values.
        decimal_mark: What the rest of the file indicates, which resolves values such as 1.234.
    """
    present = text.dropna()
    if not present[:PRECHECK_CELL_COUNT].str.contains(r"(?i)\d|inf").all():
        return None
    if present.str.match(NUMERIC_ID_PATTERN).any():
        return None
    if decimal_mark in ("point", None) and present.str.fullmatch(PLAIN_NUMBER_PATTERN).all():
        return parse_plain_numbers(text)
    column_mark = _infer_column_decimal_mark(present, decimal_mark)
    if column_mark is None:
        return None
    thousands_separator = "," if column_mark == "point" else "."
    ungrouped = text.str.replace(f"[{thousands_separator}{THOUSANDS_SEPARATORS}]", "", regex=True)
    return parse_plain_numbers(ungrouped.str.replace(",", ".").str.replace(UNICODE_MINUS, "-"))


def _infer_column_decimal_mark(text: pd.Series, file_mark: DecimalMark) -> Literal["point", "comma"] | None:
    """Return the decimal mark under which every value is a number, or None if that is undetermined."""
    fits_point = text.str.fullmatch(f"{DECIMAL_POINT_PATTERN}|{INFINITY_PATTERN}").all()
    fits_comma = text.str.fullmatch(f"{DECIMAL_COMMA_PATTERN}|{INFINITY_PATTERN}").all()
    if fits_point and fits_comma and text.str.contains("[.,]").any():
        if text.str.contains(",").any():
            fits_point = file_mark == "point"
            fits_comma = file_mark in ("comma", "probable comma")
        elif text.str.contains(".", regex=False).all():
            fits_point = file_mark != "comma"
            fits_comma = False
        else:
            # In a column that also has 987, the point in 1.234 may well separate thousands.
            fits_point = file_mark in ("point", None)
            fits_comma = file_mark == "comma"
    if fits_point:
        return "point"
    return "comma" if fits_comma else None


def parse_plain_numbers(text: pd.Series) -> pd.Series:
    """Return `text` as floats. Every value must be missing or match `PLAIN_NUMBER_PATTERN`."""
    return cast_with_arrow(text.str.removeprefix("+"), pa.float64())


def cast_with_arrow(values: pd.Series, arrow_type: pa.DataType) -> pd.Series:
    """Convert between text and numbers with Arrow, which is faster at it than pandas."""
    return pa.array(values).cast(arrow_type).to_pandas().set_axis(values.index).rename(values.name)
