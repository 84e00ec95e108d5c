"""Resolving the column names that a user gives, whatever their case and whitespace."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from knockon.errors import InputError
from knockon.reporting.spreadsheets import FORMULA_PATTERN

FORMULA_ESCAPE_PATTERN = re.compile(f"^'+(?={FORMULA_PATTERN})")
# The prefix that is added to a user's column whose name is reserved.
RENAMED_COLUMN_PREFIX = "original_"
MAX_LISTED_NAME_COUNT = 20


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without extra whitespace or the apostrophes that escape a formula."""
    words = unicodedata.normalize("NFC", name).casefold().split()
    return FORMULA_ESCAPE_PATTERN.sub("", " ".join(words))


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Return the column that equals `name`, exactly or else after normalization, or None.

    Raises:
        InputError: No column matches exactly, and several match after normalization.
    """
    columns = list(columns)
    if name in columns:
        return name
    matches = {column for column in columns if normalize_name(column) == normalize_name(name)}
    if len(matches) > 1:
        raise InputError(f"{name!r} could be any of the columns {format_values(sorted(matches))}.")
    return next(iter(matches), None)


def find_first_column(names: Iterable[str], columns: Iterable[str]) -> str | None:
    """Return the column for the first of `names` that matches one, or None."""
    columns = list(columns)
    for name in names:
        if column := find_column(name, columns):
            return column
    return None


def resolve_column(name: str, columns: Iterable[str]) -> str:
    """Return the column that matches `name`, or raise an `InputError` with a suggestion."""
    columns = list(columns)
    column = find_column(name, columns)
    if column is None:
        raise InputError(f"There is no column {name!r}. {format_suggestion(name, columns)}")
    return column


def find_free_name(name: str, used_names: Iterable[str], prefix: str = RENAMED_COLUMN_PREFIX) -> str:
    """Return `name`, with `prefix` prepended as often as needed to match none of `used_names`.

    Example:
        >>> find_free_name("arm", ["Arm", "age"], "assigned_")
        'assigned_arm'
    """
    normalized_names = set(map(normalize_name, used_names))
    while normalize_name(name) in normalized_names:
        name = prefix + name
    return name


def format_suggestion(name: str, columns: Iterable[str]) -> str:
    """Return a sentence with the column most similar to `name` or, if none is similar, a list of all."""
    column_by_name = {normalize_name(column): column for column in columns}
    if similar_names := difflib.get_close_matches(normalize_name(name), column_by_name, n=1):
        return f"Did you mean {column_by_name[similar_names[0]]!r}?"
    return f"The columns are: {format_values(column_by_name.values(), MAX_LISTED_NAME_COUNT)}."


def expand_column_patterns(patterns: Iterable[str], columns: Iterable[str]) -> list[str]:
    """Return the distinct columns that match names, glob patterns and ranges.

    Example:
        >>> expand_column_patterns(["F*", "a1-a3"], ["id", "f1", "f2", "a1", "a2", "a3"])
        ['f1', 'f2', 'a1', 'a2', 'a3']
    """
    columns = list(columns)
    matches = (column for pattern in patterns for column in _expand_pattern(pattern, columns))
    return list(dict.fromkeys(matches))


def _expand_pattern(pattern: str, columns: list[str]) -> list[str]:
    """Interpret `pattern` as a column's name, or else as a glob, or else as a range."""
    endpoints = [find_column(name, columns) for name in re.split(r"\.\.|[-:]", pattern)]
    matches = [column for column in columns if fnmatchcase(normalize_name(column), normalize_name(pattern))]
    if not matches and len(endpoints) == 2 and endpoints[0] and endpoints[1]:
        first, last = sorted((columns.index(endpoints[0]), columns.index(endpoints[1])))
        matches = columns[first : last + 1]
    if matches and not find_column(pattern, columns):
        return matches
    return [resolve_column(pattern, columns)]


def are_placeholders(names: Iterable[Any]) -> bool:
    """Return whether `names` are generated ones, such as R's V1, V2, ... for unnamed columns."""
    return all(
        re.fullmatch(rf"(v|x|var|col|column ?){number}", normalize_name(str(name)))
        for number, name in enumerate(names, 1)
    )


def format_values(values: Iterable[Any], max_count: int = 3) -> str:
    """Return the first few values, quoted, and a count of the rest.

    Example:
        >>> format_values("abcde", 2)
        "'a', 'b' and 3 more"
    """
    quoted_values = [repr(str(value)) for value in values]
    text = ", ".join(quoted_values[:max_count])
    if len(quoted_values) > max_count:
        text += f" and {len(quoted_values) - max_count:,} more"
    return text
