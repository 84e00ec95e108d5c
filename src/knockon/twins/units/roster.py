"""Reading a roster: the user's own units, which a sample keeps in place of sampled ones."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from knockon.data import Experiment, Network
from knockon.data.columns import ORIGINAL, find_column, resolve_column
from knockon.data.values import as_binary, as_labels, as_numbers, as_values
from knockon.errors import InputError
from knockon.io.tables.ids import Ids, complete
from knockon.io.tables.missing_codes import codes_beyond
from knockon.io.tables.reader import Source, read_table
from knockon.numerics.arrays import Floats
from knockon.twins.encoding.codec import ColumnCodec
from knockon.twins.encoding.schema import Schema
from knockon.twins.units.model import UnitModel
from knockon.worlds.base import require_drawable


def read_roster(
    source: Source,
    schema: Schema,
    unit_model: UnitModel,
    requires_groups: bool,
    optional_columns: Collection[str],
    rng: np.random.Generator,
) -> tuple[Network, pd.DataFrame]:
    """Read a roster. If it has the outcome's column, blank cells there mark the units without an outcome.

    Args:
        source: The roster's file or table.
        schema: Names the required columns.
        unit_model: Gives the types of those columns.
        requires_groups: Whether the roster must have a column of groups.
        optional_columns: Further columns to keep, if the roster has them.
        rng: Samples the latent factor of the blocks.

    Returns:
        The units as a network without edges, under the twin's column names, and their model table.
    """
    required_columns = schema.all_columns
    roster = read_table(source, ["unit", "group", schema.unit_column, schema.group_column, *required_columns])
    if roster.empty:
        raise InputError("The roster has no rows.")
    require_drawable(len(roster))
    group_column = _find_group_column(roster, schema, requires_groups)
    unit_column = find_column(schema.unit_column, roster) or find_column("unit", roster)
    roster = Ids.of(roster, unit_column, group_column).arrange(roster)

    names = list(required_columns)
    for requested_name in optional_columns:
        name = find_column(requested_name, roster)
        if name and not find_column(name, [group_column or "", *required_columns]):
            names.append(name)
    group_labels = complete(as_labels(roster[group_column])) if group_column else "1"
    groups = pd.DataFrame({schema.group_column: group_labels}, index=roster.index)
    values_by_name = {name: _read_column(roster, name, group_column) for name in names}
    units = groups.join(pd.DataFrame(values_by_name, index=roster.index))
    network = Network.without_ties(units, schema.group_column)

    outcome = _build_placeholder_outcome(roster, schema.outcome.name, group_column)
    table = schema.build_model_table(Experiment(network, outcome=outcome), rng)
    for column in [*unit_model.group_codec.columns, *unit_model.unit_codec.columns]:
        table[column.name] = _convert_to_training_type(table[column.name], column)
    return network, table


def _find_group_column(roster: pd.DataFrame, schema: Schema, is_required: bool) -> str | None:
    if name := find_column(schema.group_column, roster):
        return name
    return resolve_column("group", roster) if is_required else find_column("group", roster)


def _read_column(roster: pd.DataFrame, name: str, group_column: str | None) -> pd.Series:
    """Return the values of the roster's column that the twin calls `name`.

    A covariate called "unit" or "group" got a prefix when the training data were read. The roster may have
    it without the prefix.
    """
    if not find_column(name, roster):
        unprefixed = name.removeprefix(ORIGINAL)
        is_reserved = find_column(unprefixed, ["unit", "group"])
        if is_reserved and find_column(unprefixed, roster) not in (None, group_column):
            name = unprefixed
    return as_values(roster[resolve_column(name, roster)], roster.attrs.get("decimal"))


def _build_placeholder_outcome(roster: pd.DataFrame, name: str, group_column: str | None) -> Floats | None:
    """Return zero where the roster has an outcome and NaN elsewhere, or None if it has no outcomes."""
    if not find_column(name, roster):
        return None
    is_measured = _read_column(roster, name, group_column).notna()
    return np.where(is_measured, 0.0, np.nan) if is_measured.any() else None


def _convert_to_training_type(values: pd.Series, column: ColumnCodec) -> pd.Series:
    """Return `values` with the type of `column`. A short column of digits or blanks can infer as another."""
    if column.dtype == "boolean":
        return pd.Series(as_binary(values)).astype("boolean")
    if column.dtype != "float64":
        return as_labels(values)
    numbers = as_numbers(values)
    training_values = pd.Series(column.marginal.values if column.marginal else column.levels, dtype=float)
    if missing_codes := codes_beyond(numbers, training_values.min(), training_values.max()):
        raise InputError(
            f"Column {column.name!r} of the roster has {missing_codes[0]}, which looks like a code for a "
            "missing value. Leave such cells blank."
        )
    return pd.Series(numbers)
