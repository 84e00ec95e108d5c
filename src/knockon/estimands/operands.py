"""The operands of a condition, and comparisons between numbers, columns and labels.

Every number and truth value is a float. NaN represents a missing number or an unknown truth value.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from knockon.data.columns import format_values, normalize_name
from knockon.data.values import (
    FALSE_LABELS,
    TRUE_LABELS,
    format_label,
    infer_column_values,
    is_binary,
    normalize_labels,
    parse_binary,
)
from knockon.errors import InputError
from knockon.numerics.arrays import Floats, Ints

type Operand = Column | Floats | float | str
type BinaryOperator = Callable[[Any, Any], Any]

MAX_LISTED_LABELS = 10
ISO_DATE_PREFIX = re.compile(r"\d{4}-\d\d")


class _Factorization(NamedTuple):
    """A column's distinct labels, and each cell's index into them, which is -1 for a missing cell."""

    codes: Ints
    labels: list[str]


@dataclass(frozen=True, eq=False)
class Column:
    """A column, interpreted as numbers or as labels depending on the other operand."""

    cells: pd.Series

    @cached_property
    def is_text(self) -> bool:
        return not is_numeric_dtype(self.cells)

    @cached_property
    def numbers(self) -> Floats | None:
        """The cells as numbers, or None if they are labels other than digits or yes (1) and no (0)."""
        values = infer_column_values(self.cells)
        if is_numeric_dtype(values):
            return values.to_numpy(float, na_value=np.nan)
        return parse_binary(values) if is_binary(values) else None

    @cached_property
    def _factorization(self) -> _Factorization:
        codes, labels = pd.factorize(normalize_labels(self.cells))
        return _Factorization(codes, list(labels))

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """The column's labels, grouped by their normalized form."""
        spellings = defaultdict(list)
        for label in self._factorization.labels:
            spellings[_normalize_label(label)].append(label)
        return dict(spellings)

    def map_labels(self, function: Callable[[str], object]) -> Floats:
        """Return `function` of each cell's label, shape (N,), with NaN for a missing cell."""
        codes, labels = self._factorization
        return np.array([*map(function, labels), np.nan], dtype=float)[codes]

    def match_literal(self, literal: str | float) -> Floats:
        """Return the truth value of `cell == literal` for each cell, shape (N,).

        Raises:
            InputError: If `literal` is a label that no cell has, or that matches several spellings.
        """
        text = literal.strip() if isinstance(literal, str) else format_label(literal)
        matching_label = self._find_label(text) if self.is_text else None
        if matching_label is not None:
            return self.map_labels(lambda label: label == matching_label)
        number = self._parse_literal(text)
        if self.numbers is not None and number is not None:
            matches = apply_to_numbers(np.equal, self.numbers, number)
            if not self.is_text or (matches == 1).any():
                return matches
        contents = "numbers"
        if self.is_text:
            contents = format_values(sorted(self._factorization.labels), MAX_LISTED_LABELS)
        raise InputError(f"Column {self.cells.name!r} has no label {text!r}, only {contents}.")

    def _find_label(self, text: str) -> str | None:
        """Return the label that equals `text` or else the only one with the same normalized form."""
        spellings = self._spellings.get(_normalize_label(text))
        if not spellings:
            return None
        if text in spellings:
            return text
        if len(spellings) > 1:
            raise InputError(f"In column {self.cells.name!r}, {text!r} could be {format_values(spellings)}.")
        return spellings[0]

    def _parse_literal(self, text: str) -> float | None:
        # A single letter is not interpreted as yes or no: `female == 'f'` would select the men.
        if len(text) > 1 and normalize_name(text) in TRUE_LABELS + FALSE_LABELS and is_binary(self.cells):
            return float(normalize_name(text) in TRUE_LABELS)
        return _parse_number(text)


def to_numbers(operand: Operand) -> Floats:
    """Convert an operand to an array of shape (N,), or of shape () for a literal.

    Raises:
        InputError: If the operand is a non-numeric label, or a column of them.
    """
    if isinstance(operand, Column):
        if operand.numbers is None:
            raise InputError(
                f"Column {operand.cells.name!r} holds labels. Use == or `in` with labels in quotes."
            )
        return operand.numbers
    if isinstance(operand, str) and _parse_number(operand) is None:
        raise InputError(f"The label {operand!r} can only be compared with a column of labels.")
    return np.asarray(operand, dtype=float)


def find_missing(operand: Operand) -> Floats:
    """Return one where the operand is missing, and zero elsewhere."""
    is_missing = operand.cells.isna() if isinstance(operand, Column) else np.isnan(to_numbers(operand))
    return np.asarray(is_missing, dtype=float)


def apply_to_numbers(operator: BinaryOperator, left: Floats | float, right: Floats | float) -> Floats:
    """Return `operator(left, right)`, with NaN where either operand is missing."""
    return np.where(np.isnan(left) | np.isnan(right), np.nan, operator(left, right))


def compare_equal(left: Operand, right: Operand) -> Floats:
    """Return the truth value of `left == right`. Labels are compared in normalized form."""
    if isinstance(left, Column) and isinstance(right, str | int | float):
        return left.match_literal(right)
    if isinstance(right, Column) and isinstance(left, str | int | float):
        return right.match_literal(left)
    if isinstance(left, Column) and isinstance(right, Column) and _needs_label_comparison(left, right):
        return _compare_label_columns(left, right)
    return apply_to_numbers(np.equal, to_numbers(left), to_numbers(right))


def compare_order(operator: BinaryOperator, left: Operand, right: Operand) -> Floats:
    """Return the truth value of an inequality. Non-numeric labels must be ISO dates, which sort as text."""
    if isinstance(left, Column) and isinstance(right, str) and _needs_label_comparison(left):
        return left.map_labels(
            lambda label: operator(_validate_date(label, left), _validate_date(right, left))
        )
    if isinstance(left, str) and isinstance(right, Column) and _needs_label_comparison(right):
        return compare_order(lambda first, second: operator(second, first), right, left)
    return apply_to_numbers(operator, to_numbers(left), to_numbers(right))


def _compare_label_columns(left: Column, right: Column) -> Floats:
    labels = [
        normalize_labels(column.cells).map(_normalize_label, na_action="ignore") for column in (left, right)
    ]
    codes, _ = pd.factorize(pd.concat(labels))
    left_codes, right_codes = np.split(np.where(codes < 0, np.nan, codes), 2)
    return apply_to_numbers(np.equal, left_codes, right_codes)


def _needs_label_comparison(*columns: Column) -> bool:
    return all(column.is_text for column in columns) and any(column.numbers is None for column in columns)


def _normalize_label(label: str) -> str:
    """Return the form in which the table reader merges the spellings of a label."""
    return normalize_name(label).rstrip(".")


def _parse_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return None if np.isnan(number) else number


def _validate_date(label: str, column: Column) -> str:
    """Return `label` without surrounding whitespace, if it is an ISO date."""
    date = label.strip()
    if not ISO_DATE_PREFIX.match(date):
        raise InputError(
            f"Column {column.cells.name!r} holds labels, which have no order unless all are dates such as "
            f"2020-01-31, unlike {label!r}. List them with `in`."
        )
    return date
