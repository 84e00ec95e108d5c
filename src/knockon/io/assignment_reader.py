"""Reading a user's draws from their design, and aligning them with the units."""

import re
from typing import Any

import numpy as np
import pandas as pd

from knockon.data.columns import find_first_column, format_values
from knockon.data.network import Network
from knockon.data.values import is_zero_or_one, normalize_labels, parse_binary
from knockon.errors import InputError
from knockon.io.formats.base import InputFile
from knockon.io.formats.delimited import read_utf8
from knockon.io.tables.reader import BINARY_SUFFIXES, Source, read_table
from knockon.numerics.arrays import Bools, Ints

MIN_DRAW_COUNT = 2
# The number of ids that are searched for to locate the header.
HEADER_ID_COUNT = 20
DELIMITERS = b",;| \t"
# The fractional part in 1.0 or, as NumPy writes it, 1.000e+00.
ZERO_FRACTION_BYTES_PATTERN = re.compile(rb"\.0+(?:e\+0+)?\b")
LAYOUT_ADVICE = (
    "Draws need the units' ids in the header or in a column 'unit', or else no header and no row names."
)


def read_assignments(source: Source, network: Network) -> Bools:
    """Return R assignments of the N units, shape (R, N), in the order of `network.units`.

    Args:
        source: A table with the units' ids. Or an array or a text file with one draw per row, whose columns
            are in the row order of the user's table of units.
        network: The units to align the draws with.
    """
    file = InputFile.from_source(source)
    if file and (array := _read_unlabelled_file(file)) is not None:
        source = array
    if isinstance(source, np.ndarray | list | tuple):
        assignments = validate_assignments(source, network)
        if network.rows is not None and not (np.diff(network.rows) > 0).all():
            assignments = assignments.take(network.rows, axis=1)
    else:
        assignments = _read_labelled_table(source, network)
    if len(assignments) < MIN_DRAW_COUNT:
        raise InputError(
            f"A design needs at least {MIN_DRAW_COUNT} draws, and usually thousands; got {len(assignments)}."
        )
    return assignments


def validate_assignments(draws: Any, network: Network) -> Bools:
    """Validate that `draws` is an (R, N) array of zeros and ones, and return it as booleans."""
    array = np.asarray(draws)
    if array.ndim != 2 or array.shape[1] != len(network):
        raise InputError(
            f"Each draw must cover all {len(network):,} units, but the draws have shape {array.shape}."
        )
    if not is_zero_or_one(array):
        raise InputError("A draw may hold only zeros and ones.")
    return np.ascontiguousarray(array, dtype=bool)


def _read_unlabelled_file(file: InputFile) -> Ints | None:
    """Return the array in a `.npy` file or in lines of zeros and ones, or None for any other file."""
    if file.suffix == ".npy":
        with file.wrap_errors("an array", ValueError):
            return np.load(file.path)
    if file.suffix in BINARY_SUFFIXES:
        return None
    content = bytes(read_utf8(file))
    if b"." in content:
        content = ZERO_FRACTION_BYTES_PATTERN.sub(b"", content)
    lines = content.translate(None, DELIMITERS).split()
    if set(lines[0]) - set(b"01"):
        return None
    if len(set(map(len, lines))) > 1:
        raise InputError(f"The lines of {file} have different numbers of units.")
    return (np.frombuffer(b"".join(lines), np.uint8) - ord("0")).reshape(len(lines), -1)


def _read_labelled_table(source: Source, network: Network) -> Bools:
    """Read a table with the ids in its header, or in one column with a draw in each of the others."""
    unit_ids = network.units.index
    id_names = [unit_ids.name or "unit", "unit"]
    # The ids 0 and 1 would match every row of draws.
    header_ids = unit_ids[:HEADER_ID_COUNT].difference(["0", "1"])
    try:
        table = read_table(source, [*id_names, *header_ids])
    except InputError as error:
        raise InputError(f"Cannot find the header of the draws. {LAYOUT_ADVICE}") from error
    if id_column := find_first_column(id_names, table):
        table = table.set_index(id_column).T
    table_ids = pd.Index(normalize_labels(table.columns.to_series()))
    _check_same_ids(table_ids, unit_ids)
    values = parse_binary(
        pd.Series(table.to_numpy()[:, table_ids.get_indexer(unit_ids)].ravel(), name="draws")
    )
    return validate_assignments(values.reshape(len(table), len(unit_ids)), network)


def _check_same_ids(table_ids: pd.Index, unit_ids: pd.Index) -> None:
    if table_ids.has_duplicates:
        raise InputError(f"The draws list units {format_values(table_ids[table_ids.duplicated()])} twice.")
    if len(missing_ids := unit_ids.difference(table_ids)):
        raise InputError(
            f"The draws lack units {format_values(missing_ids)}. {LAYOUT_ADVICE} "
            "New units need a function instead."
        )
    if len(unknown_ids := table_ids.difference(unit_ids)):
        raise InputError(
            f"The draws have ids {format_values(unknown_ids)} that the table of units lacks. {LAYOUT_ADVICE}"
        )
