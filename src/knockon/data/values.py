"""Converting a column's cells to text, labels, numbers or binary indicators."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_bool_dtype, is_float_dtype, is_integer_dtype, is_numeric_dtype

from knockon.data.columns import format_values, normalize_name
from knockon.data.notes import record_note
from knockon.data.number_formats import (
    AMBIGUOUS_NUMBER_PATTERN,
    DECIMAL_COMMA_PATTERN,
    DECIMAL_POINT_PATTERN,
    PLAIN_NUMBER_PATTERN,
    DecimalMark,
    cast_with_arrow,
    parse_numbers,
    parse_plain_numbers,
)
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints

MISSING_LABELS = ["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
TRUE_LABELS = ["1", "true", "t", "yes", "y", "treated", "treatment"]
FALSE_LABELS = ["0", "false", "f", "no", "n", "untreated", "control"]
# These are missing values in a numeric column, but may be categories in a text column.
MISSING_NUMBER_PATTERN = (
    r"(?i:n\.?/?a\.?|nan|null|none|missing|\.[a-z]|#[a-z/0]+[!?]|\\N)|" + "[-?\u2013\u2014]+"
)
# An integer with a fractional part of zeros, such as 7.0. Group 1 is the integer.
ZERO_FRACTION_PATTERN = r"^(-?\d+)[.,]0+$"
# A round id as R writes it, such as 1e+05.
SCIENTIFIC_ID_PATTERN = r"\d(\.\d+)?([eE]\+0\d|e\+1[0-4])"
DATE_PATTERN = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"

# The number of leading cells that show whether a column has few distinct values.
CARDINALITY_SAMPLE_SIZE = 10_000
# A column with more distinct labels holds ids or free text.
MAX_CATEGORY_COUNT = 10_000
# Case may be significant in a label of up to this length.
MAX_CODE_LENGTH = 2
MAX_LISTED_CODE_COUNT = 6
# A text column is taken for corrupt numbers if this many of its levels, and over this share, are numeric.
MIN_NUMERIC_LEVEL_COUNT = 5
MIN_NUMERIC_LEVEL_SHARE = 0.7
MAX_DATE_CATEGORY_COUNT = 20
# Double precision represents every integer below this.
MAX_EXACT_INTEGER = 2**53


def convert_to_text(cells: pd.Series) -> pd.Series:
    """Return `cells` as stripped strings. Blank cells become missing."""
    # pandas formats numbers one at a time in Python. Arrow formats integers faster, and each distinct float
    # is formatted only once.
    if is_integer_dtype(cells) and not isinstance(cells.dtype, pd.SparseDtype):
        return cast_with_arrow(cells, pa.large_string()).astype("str")
    if is_float_dtype(cells):
        codes, levels = pd.factorize(cells.array)
        level_text = pd.Series(levels).astype("str").array
        return pd.Series(level_text.take(codes, allow_fill=True), cells.index, name=cells.name)
    text = cells.astype("str").str.strip()
    return _mask_text(text, text == "")


def _mask_text(text: pd.Series, is_missing: pd.Series) -> pd.Series:
    # `mask` copies all the text, even if it replaces nothing.
    return text.mask(is_missing) if is_missing.any() else text


def normalize_labels(cells: pd.Series) -> pd.Series:
    """Return ids or categories as text in which 1000, 1000.0 and 1e+03 are equal, and 007 keeps its zeros."""
    text = convert_to_text(cells)
    # Searching is much cheaper than replacing.
    if not text.str.contains(r"[.,]0|[eE]\+").any():
        return text
    is_scientific = text.str.fullmatch(SCIENTIFIC_ID_PATTERN)
    if is_scientific.any():
        text = text.mask(is_scientific, convert_to_text(parse_plain_numbers(text.where(is_scientific))))
    return text.str.replace(ZERO_FRACTION_PATTERN, r"\1", regex=True)


def format_label(value: object) -> str:
    """Return one value as a label, without the fractional part that a float adds to an integer.

    Example:
        >>> [format_label(value) for value in (7.0, "7.0", 7.5, "v1.0")]
        ['7', '7', '7.5', 'v1.0']
    """
    return re.sub(ZERO_FRACTION_PATTERN, r"\1", str(value))


def merge_label_variants(labels: pd.Series) -> pd.Series:
    """Replace variants such as "Lima", "lima" and "LIMA." by the most frequent one, and record a note."""
    counts = labels.value_counts()
    if len(counts) > MAX_CATEGORY_COUNT:
        return labels
    if counts.index.str.replace(r"\W", "", regex=True).str.lower().is_unique:
        return labels

    short_labels = counts.index[counts.index.str.len() <= MAX_CODE_LENGTH]
    case_variants = short_labels[short_labels.str.lower().duplicated(keep=False)]
    if len(case_variants):
        detail = f"Kept {format_values(case_variants, MAX_LISTED_CODE_COUNT)} apart."
        record_note("Short labels that differ only in case stay distinct", labels.name, detail)

    replacements = _find_label_replacements(counts)
    if not replacements:
        return labels
    detail = f"Read {format_values(replacements)} as {format_values(replacements.values())}."
    record_note("Merged labels that differ only in case or a final full stop", labels.name, detail)
    return labels.map(replacements).fillna(labels).astype("str")


def _find_label_replacements(counts: pd.Series) -> dict[str, str]:
    """Map each label that has a more frequent variant to that variant, given the labels' counts."""
    canonical_labels: dict[str, str] = {}
    replacements = {}
    for label, _ in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        word = label.rstrip(".")
        # A short or mixed-case label may be a code in which case is significant.
        has_regular_case = word in (word.lower(), word.upper(), word.title(), word.capitalize())
        if len(word) > MAX_CODE_LENGTH and has_regular_case:
            canonical_label = canonical_labels.setdefault(normalize_name(word), label)
            if canonical_label != label:
                replacements[label] = canonical_label
    return replacements


def infer_column_values(cells: pd.Series, decimal_mark: DecimalMark = None) -> pd.Series:
    """Infer a column's type: booleans if it holds those, floats if every cell is a number, or else text."""
    if is_bool_dtype(cells) or pd.api.types.infer_dtype(cells) == "boolean":
        return cells.astype("boolean")
    if is_numeric_dtype(cells):
        return cells.astype(float)
    sample_size = CARDINALITY_SAMPLE_SIZE
    if len(cells) > sample_size and cells.iloc[:sample_size].nunique() < sample_size / 2:
        # Parse each distinct value once.
        codes, levels = pd.factorize(cells)
        values = _parse_cells(pd.Series(levels), decimal_mark).array.take(codes, allow_fill=True)
        return pd.Series(values, cells.index, name=cells.name)
    # Filtering under an index of strings would make pandas hash them all.
    return _parse_cells(cells.reset_index(drop=True), decimal_mark).set_axis(cells.index)


def _parse_cells(cells: pd.Series, decimal_mark: DecimalMark) -> pd.Series:
    text = convert_to_text(cells)
    text = _mask_text(text, text.isin(MISSING_LABELS))
    numbers = parse_numbers(text, decimal_mark)
    if numbers is None:
        is_missing = text.str.fullmatch(MISSING_NUMBER_PATTERN)
        if is_missing.any() and text[~is_missing].notna().any():
            numbers = parse_numbers(text.mask(is_missing), decimal_mark)
    return text if numbers is None else numbers


def parse_finite_numbers(values: pd.Series) -> Floats:
    """Return a column as floats, with NaN for missing values.

    Raises:
        InputError: A value is infinite, is not a number, or has an ambiguous decimal mark.
    """
    if not is_numeric_dtype(values):
        _check_numeric_text(values.dropna())
    numbers: Floats = values.astype(float).to_numpy()
    if np.isinf(numbers).any():
        raise InputError(f"Column {values.name!r} holds an infinite value.")
    return numbers


def _check_numeric_text(text: pd.Series) -> None:
    is_ambiguous = text.str.fullmatch(AMBIGUOUS_NUMBER_PATTERN)
    if is_ambiguous.any() and (is_ambiguous | text.str.fullmatch(r"[+-]?\d{1,3}")).all():
        raise InputError(
            f"In column {text.name!r}, {text[is_ambiguous].iloc[0]!r} may be a decimal or in the thousands. "
            "Save the file with commas between cells, decimal points, and no thousands separator."
        )
    invalid = text[~text.str.fullmatch(PLAIN_NUMBER_PATTERN)]
    if not len(invalid):
        return
    # Report the values that are numbers in no notation, if there are any, since those are the cause.
    is_parsable = invalid.str.fullmatch(
        f"{DECIMAL_POINT_PATTERN}|{DECIMAL_COMMA_PATTERN}|{MISSING_NUMBER_PATTERN}"
    )
    if not is_parsable.all():
        invalid = invalid[~is_parsable]
    raise InputError(
        f"Column {text.name!r} should hold plain numbers, but has {format_values(invalid.unique())}. "
        "Leave missing cells blank, and write numbers in one notation and without units."
    )


def is_zero_or_one(array: Bools | Ints | Floats) -> bool:
    """Return whether every element is 0 or 1. NaN is neither."""
    return bool(array.dtype == bool or (array == (array == 1)).all())


def is_binary(values: pd.Series) -> bool:
    """Return whether every value is missing or a label for true or false, such as 1 or "no"."""
    return bool(
        normalize_labels(pd.Series(values.unique()))
        .dropna()
        .str.casefold()
        .isin(TRUE_LABELS + FALSE_LABELS)
        .all()
    )


def parse_binary(values: pd.Series) -> Floats:
    """Return a binary column as ones and zeros, with NaN for missing values.

    Raises:
        InputError: A value is not a label for true or false.
    """
    if values.dtype == float:
        numbers: Floats = values.to_numpy(copy=True)
        if is_zero_or_one(numbers):
            return numbers
    codes, levels = pd.factorize(values)
    labels = normalize_labels(pd.Series(levels))
    invalid = labels[~labels.str.casefold().isin(TRUE_LABELS + FALSE_LABELS)]
    if len(invalid):
        raise InputError(
            f"Column {values.name!r} must be binary (0/1, yes/no or true/false), but has "
            f"{format_values(invalid)}."
        )
    # A missing value has the code -1, which selects the appended NaN.
    return np.append(labels.str.casefold().isin(TRUE_LABELS).to_numpy(float), np.nan)[codes]


def parse_numeric_or_binary(values: pd.Series) -> Floats:
    """Return a column of numbers, or of labels for true and false, as floats."""
    if not is_float_dtype(values) and is_binary(values):
        return parse_binary(values)
    return parse_finite_numbers(values)


def check_covariate(values: pd.Series) -> None:
    """Reject infinite values, and numbers mixed with a few words, which would be taken for categories."""
    if is_numeric_dtype(values):
        parse_finite_numbers(values)
        return
    levels = pd.Series(values.unique()).dropna()
    is_numeric = levels.str.fullmatch(r"[+-]?[\d.,]+")
    if is_numeric.sum() >= MIN_NUMERIC_LEVEL_COUNT and is_numeric.mean() > MIN_NUMERIC_LEVEL_SHARE:
        parse_finite_numbers(values)


def check_not_dates(values: pd.Series) -> None:
    """Reject a column of many dates, which would be taken for unordered categories."""
    if is_numeric_dtype(values):
        return
    levels = pd.Series(values.unique()).dropna().astype("str")
    if len(levels) > MAX_DATE_CATEGORY_COUNT and levels.str.match(DATE_PATTERN).all():
        raise InputError(
            f"Column {values.name!r} holds dates. Convert them to numbers, such as days or years."
        )


def cast_integral_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Cast the float columns that hold only integers, so that they are written without a decimal point."""
    floats = table.select_dtypes(float)
    is_integral = ((floats % 1 == 0) & (floats.abs() < MAX_EXACT_INTEGER) | floats.isna()).all()
    return table.astype(dict.fromkeys(floats.columns[is_integral], "Int64"))
