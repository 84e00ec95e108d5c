"""Histograms of real data that disclose no single unit's value.

The axis spans round numbers and excludes the extremes, and counts are rounded to multiples of
`MIN_UNIT_COUNT`. Unlike suppressing small bars alone, rounding also protects against subtracting one arm's
histogram from the total.
"""

import textwrap
from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from pandas.api.types import is_float_dtype

from knockon.numerics.arrays import Floats
from knockon.reporting.disclosure import MIN_UNIT_COUNT
from knockon.reporting.plots import ACCENT_COLOUR, REAL_DATA_COLOUR, TEXT_COLOUR

LINE_COLOURS = (ACCENT_COLOUR, "#1b8a5a", "#8a3ffc", TEXT_COLOUR)
MAX_BIN_COUNT = 20
MIN_MEAN_BIN_SIZE = 3 * MIN_UNIT_COUNT
MAX_LABEL_LENGTH = 14
MAX_HORIZONTAL_LABEL_COUNT = 3
LOWER_TAIL_SHARE = 0.002
UPPER_TAIL_SHARE = 0.005


def draw_histogram(
    axes: Axes, name: str, columns: Mapping[str, pd.Series], bar_colour: str = REAL_DATA_COLOUR
) -> None:
    """Draw the first column as bars with rounded counts, and each other column as a line.

    The outermost bins include the tails.

    Args:
        axes: The panel to draw on.
        name: The label of the x axis.
        columns: Values by legend label. Only the first may be real data. They are all floats, or all of one
            categorical type.
        bar_colour: The colour of the first column.
    """
    real_label, *synthetic_labels = columns
    real, *synthetic = (values.dropna() for values in columns.values())
    if is_float_dtype(real):
        edges = _set_up_numeric_axis(axes, real, synthetic)
    else:
        edges = _set_up_categorical_axis(axes, real.cat.categories)

    def count_units(values: pd.Series) -> Floats:
        positions = values if is_float_dtype(real) else values.cat.codes
        counts, _ = np.histogram(positions.clip(edges[0], edges[-1]), edges)
        return counts.astype(float)

    real_shares = round_counts(count_units(real)) / max(len(real), 1)
    axes.stairs(real_shares, edges, label=real_label, color=bar_colour, fill=True, alpha=0.35)
    for label, values, colour in zip(synthetic_labels, synthetic, cycle(LINE_COLOURS)):
        shares = count_units(values) / max(len(values), 1)
        axes.stairs(shares, edges, label=label, color=colour, linewidth=1.3)
    axes.set_xlabel(textwrap.fill(name, width=34))


def _set_up_numeric_axis(axes: Axes, real: pd.Series, synthetic: list[pd.Series]) -> Floats:
    """Set the ticks and return the bin edges. With few real values, the synthetic ones fix the range."""
    if synthetic and len(real) < 2 * MIN_UNIT_COUNT:
        edges = choose_bin_edges(pd.concat(synthetic))
    else:
        edges = choose_bin_edges(real)
    is_integer = bool((edges % 1 == 0.5).all())
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=is_integer, min_n_ticks=1 if is_integer else 2))
    return edges


def _set_up_categorical_axis(axes: Axes, categories: pd.Index) -> Floats:
    """Set the ticks and return the edges of one bin per category."""
    labels = [_truncate_label(category) for category in categories]
    rotation = 30 if len(labels) > MAX_HORIZONTAL_LABEL_COUNT else 0
    axes.set_xticks(range(len(labels)), labels, rotation=rotation, size=7)
    return np.arange(max(len(labels), 1) + 1) - 0.5


def _truncate_label(label: str) -> str:
    return label if len(label) <= MAX_LABEL_LENGTH else f"{label[: MAX_LABEL_LENGTH - 1]}…"


def round_counts(counts: Floats) -> Floats:
    """Round to the nearest multiple of `MIN_UNIT_COUNT`. Counts below it become zero."""
    rounded_counts = np.round(counts / MIN_UNIT_COUNT) * MIN_UNIT_COUNT
    return np.where(counts >= MIN_UNIT_COUNT, rounded_counts, 0.0)


def choose_bin_edges(values: pd.Series) -> Floats:
    """Return round bin edges for a range with at least `MIN_UNIT_COUNT` values at or beyond each end."""
    sorted_values = np.sort(values) if len(values) else np.zeros(1)
    value_count = len(sorted_values)
    low = sorted_values[_count_trimmed_values(value_count, LOWER_TAIL_SHARE)]
    high = sorted_values[-1 - _count_trimmed_values(value_count, UPPER_TAIL_SHARE)]
    bin_count = int(np.clip(value_count // MIN_MEAN_BIN_SIZE, 2, MAX_BIN_COUNT))
    is_integer = bool((sorted_values % 1 == 0).all())
    if is_integer and high - low <= 2 * bin_count:
        return np.arange(low - 0.5, high + 1)
    locator = MaxNLocator(bin_count, steps=[1, 2, 5, 10], integer=is_integer)
    return np.asarray(locator.tick_values(*locator.nonsingular(low, high)), dtype=float)


def _count_trimmed_values(value_count: int, tail_share: float) -> int:
    """Return how many values to exclude from one end of the range, without passing the median."""
    trimmed_count = max(MIN_UNIT_COUNT - 1, int(tail_share * value_count))
    return min(trimmed_count, (value_count - 1) // 2)
