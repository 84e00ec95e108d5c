"""Detecting identifier columns, which a twin must neither learn nor store."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.data import Network
from knockon.data.values import check_covariate, normalize_labels
from knockon.twins.encoding.codec import MAX_LEVEL_COUNT
from knockon.twins.encoding.marginal import MIN_STORED_ROW_COUNT

ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(u?id|code|key|name|email|phone)s?($|[\W_]))|[a-z]I[Dd]$|^[A-Z]+ID$"
)
# Text that consists of digits but is not a number: a leading zero, 16 or more digits, or a date.
DIGIT_CODE_PATTERN = r"0\d|\d{16}|\d+[-/.]\d+[-/.]"

MAX_CATEGORY_LEVEL_COUNT = 10  # with more levels, a column's name or its grouping can mark it as an id
MAX_SERIAL_STEP = 2  # the median difference between consecutive serial numbers
MIN_GROUP_ID_DIGITS = 5
MIN_UNIT_ID_DIGITS = 6
MIN_UNIT_REFERENCE_SHARE = 0.7  # of a column's distinct values


def is_identifier_column(values: pd.Series, network: Network) -> bool:
    """Return whether a column appears to identify units or groups, or to hold free text.

    Raises:
        InputError: If the column appears to be numeric apart from a few cells of text.
    """
    present = values.dropna()
    level_counts = present.value_counts()
    if len(level_counts) <= 2:
        return bool(level_counts.max() < MIN_STORED_ROW_COUNT)
    if is_float_dtype(values) and (present % 1 != 0).any():
        return False
    has_many_levels = len(level_counts) > MAX_CATEGORY_LEVEL_COUNT
    if has_many_levels and (ID_NAME_PATTERN.search(str(values.name)) or _refers_to_units(present, network)):
        return True

    is_group_level = network.group_count > 2 and (values.groupby(network.groups).nunique() <= 1).all()
    is_unique_per_group = is_group_level and len(level_counts) == network.group_count
    if not is_float_dtype(values):
        is_free_text = _is_free_text(level_counts)
        if is_free_text and not present.str.match(DIGIT_CODE_PATTERN).any():
            check_covariate(values)  # a numeric column with a stray word also resembles free text
        return bool(is_free_text or is_unique_per_group or (is_group_level and has_many_levels))

    levels = np.sort(level_counts.index)
    is_serial = np.median(np.diff(levels)) <= MAX_SERIAL_STEP
    digit_counts = np.log10(levels.clip(1)).astype(int) + 1
    has_fixed_width = np.ptp(digit_counts) == 0
    if is_group_level:
        is_long = digit_counts.min() >= MIN_GROUP_ID_DIGITS
        return bool(is_long or (is_unique_per_group and (is_serial or has_fixed_width)))
    is_unique_per_unit = len(level_counts) == len(present)
    is_long = digit_counts.min() >= MIN_UNIT_ID_DIGITS
    return bool(is_unique_per_unit and (is_serial or (has_fixed_width and is_long)))


def _is_free_text(level_counts: pd.Series) -> bool:
    """Return whether a text column has too many levels to encode, or most of its cells in rare levels."""
    rare_cell_count = level_counts[level_counts < MIN_STORED_ROW_COUNT].sum()
    return bool(len(level_counts) > MAX_LEVEL_COUNT or rare_cell_count > level_counts.sum() / 2)


def _refers_to_units(values: pd.Series, network: Network) -> bool:
    """Return whether the cells are ids of units throughout the table, as in a column of best friends.

    Small integers such as ages also match unit ids, but only in a narrow range of rows.
    """
    unit_indices = network.units.index.get_indexer(normalize_labels(values.drop_duplicates()))
    row_quantiles = unit_indices[unit_indices >= 0] / len(network)
    if len(row_quantiles) <= MIN_UNIT_REFERENCE_SHARE * len(unit_indices):
        return False
    spans_table = row_quantiles.min() < 0.15 and row_quantiles.max() > 0.85
    is_centred = 0.3 < np.median(row_quantiles) < 0.7
    return bool(spans_table and is_centred)
