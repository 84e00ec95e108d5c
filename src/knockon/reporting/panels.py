"""Figures made of a grid of equally sized panels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knockon.reporting.plots import create_figure

# The default number of panels in a row.
DEFAULT_PANELS_PER_ROW = 4
# The maximum number of data columns that a figure shows.
MAX_PLOTTED_COLUMN_COUNT = 24
MIN_FIGURE_WIDTH_INCHES = 4
MARGIN_INCHES = 0.4


@contextmanager
def create_panel_grid(
    panel_count: int,
    panel_width: float,
    panel_height: float,
    max_panels_per_row: int = DEFAULT_PANELS_PER_ROW,
    sharey: bool = False,
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a new figure and its panels, to be drawn within the block.

    Args:
        panel_count: The number of panels.
        panel_width: The width of one panel, in inches.
        panel_height: The height of one panel, in inches.
        max_panels_per_row: The maximum number of panels in a row.
        sharey: Whether the panels share their y axis.
    """
    column_count = max(min(panel_count, max_panels_per_row), 1)
    row_count = max(math.ceil(panel_count / column_count), 1)
    figure_width = max(panel_width * column_count, MIN_FIGURE_WIDTH_INCHES) + MARGIN_INCHES
    with create_figure(figure_width, panel_height * row_count + MARGIN_INCHES) as figure:
        panels = list(figure.subplots(row_count, column_count, sharey=sharey, squeeze=False).flat)
        for unused_panel in panels[panel_count:]:
            unused_panel.set_visible(False)
        yield figure, panels[:panel_count]
