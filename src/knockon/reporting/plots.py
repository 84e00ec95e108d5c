"""The plot style, SVG export, and the interval chart that estimates and comparisons share."""

import base64
import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# The colours of text and reference lines, secondary marks, primary marks and real data.
TEXT_COLOUR = "#22303c"
MUTED_COLOUR = "#8794a1"
ACCENT_COLOUR = "#0b6bcb"
REAL_DATA_COLOUR = "#c2571a"

MAX_CONTRASTS_PER_ROW = 6
MAX_TITLE_LINE_LENGTH = 22

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": TEXT_COLOUR,
    # Dollar signs in users' labels are literal.
    "text.parse_math": False,
    "axes.edgecolor": MUTED_COLOUR,
    "axes.labelcolor": TEXT_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "xtick.color": TEXT_COLOUR,
    "ytick.color": TEXT_COLOUR,
    "legend.frameon": False,
    # A fixed salt makes the SVG output reproducible.
    "svg.hashsalt": "knockon",
}


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot."""

    def _repr_html_(self) -> str:
        return f'<img src="{to_data_uri(self)}">'


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of the given size in inches. `STYLE` applies only within the block."""
    with mpl.rc_context(STYLE):
        yield NotebookFigure(figsize=(width, height), layout="constrained")


def to_svg(figure: Figure) -> bytes:
    """Render `figure` as SVG, without metadata that varies between runs."""
    buffer = io.BytesIO()
    with mpl.rc_context(STYLE):
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def to_data_uri(figure: Figure) -> str:
    """Render `figure` as a URI for the `src` attribute of an HTML image."""
    return "data:image/svg+xml;base64," + base64.b64encode(to_svg(figure)).decode()


class IntervalMeasure(NamedTuple):
    """One measure to plot: a value and an interval for each row, and the position of a reference line."""

    label: str
    value: pd.Series
    low: pd.Series
    high: pd.Series
    reference: float


def plot_intervals(
    rows: pd.DataFrame, measures: Sequence[IntervalMeasure], highlight: pd.Series | None = None
) -> Figure:
    """Plot values and intervals by estimator, with a column of panels per contrast and a row per measure.

    More than `MAX_CONTRASTS_PER_ROW` contrasts wrap into further blocks of rows.

    Args:
        rows: A table with the columns `contrast` and `estimator`.
        measures: The values to plot, aligned with `rows`.
        highlight: Whether each row is drawn in the accent colour. By default all are.
    """
    contrasts = rows.contrast.unique()
    estimators = list(rows.estimator.unique())
    positions = rows.estimator.map(estimators.index)
    colours = pd.Series(
        ACCENT_COLOUR if highlight is None else np.where(highlight, ACCENT_COLOUR, MUTED_COLOUR), rows.index
    )
    column_count = min(len(contrasts), MAX_CONTRASTS_PER_ROW)
    block_count = math.ceil(len(contrasts) / column_count)
    width = max(1.6 + 1.75 * column_count, 5)
    height = block_count * (len(measures) * (0.65 + 0.2 * len(estimators)) + 0.3)

    with create_figure(width, height) as figure:
        panels = figure.subplots(block_count * len(measures), column_count, sharey=True, squeeze=False)
        for contrast_index, contrast in enumerate(contrasts):
            block_index, column_index = divmod(contrast_index, column_count)
            contrast_panels = panels[block_index * len(measures) :, column_index]
            for panel, measure in zip(contrast_panels, measures, strict=False):
                is_shown = (rows.contrast == contrast) & measure.value.notna()
                _draw_intervals(panel, measure, is_shown, positions, colours)
            contrast_panels[0].set_title(textwrap.fill(contrast.replace("[", " ["), MAX_TITLE_LINE_LENGTH))
        last_block_size = len(contrasts) - (block_count - 1) * column_count
        for unused_panel in panels[-len(measures) :, last_block_size:].flat:
            unused_panel.set_visible(False)
        panels[0, 0].set_yticks(range(len(estimators)), estimators)
        panels[0, 0].set_ylim(len(estimators) - 0.4, -0.6)
    return figure


def _draw_intervals(
    panel: Axes, measure: IntervalMeasure, is_shown: pd.Series, positions: pd.Series, colours: pd.Series
) -> None:
    shown_colours = list(colours[is_shown])
    panel.axvline(measure.reference, color=TEXT_COLOUR, linewidth=0.6, linestyle=":")
    panel.hlines(positions[is_shown], measure.low[is_shown], measure.high[is_shown], colors=shown_colours)
    panel.scatter(measure.value[is_shown], positions[is_shown], s=22, c=shown_colours, zorder=3)
    panel.set_xlabel(measure.label)
    panel.xaxis.set_major_locator(MaxNLocator(3))
    panel.margins(x=0.1)
    panel.tick_params(axis="y", length=0)
