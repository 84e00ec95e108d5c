"""The eligibility column of a design."""

import numpy as np
from pandas.api.types import is_bool_dtype

from knockon.data import Network
from knockon.data.columns import format_values
from knockon.data.values import parse_binary
from knockon.errors import InputError
from knockon.numerics.arrays import Bools


def get_eligibility_mask(network: Network, column: str | None) -> Bools:
    """Return the binary `column` as a mask of shape (N,). With None, all units are eligible."""
    if column is None:
        return np.ones(len(network), dtype=bool)
    values = network.get_column(column)
    indicators = values.to_numpy(float, na_value=np.nan) if is_bool_dtype(values) else parse_binary(values)
    if (is_missing := np.isnan(indicators)).any():
        missing_ids = format_values(network.units.index[is_missing])
        raise InputError(f"Column {column!r} is missing for units {missing_ids}.")
    if not indicators.any():
        raise InputError(f"Column {column!r} makes no unit eligible.")
    return indicators == 1
