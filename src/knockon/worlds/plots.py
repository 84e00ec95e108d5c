"""The plot of a synthetic sample."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knockon.numerics.arrays import Ints
from knockon.reporting.plots import ACCENT_COLOUR, TEXT_COLOUR, create_figure


def plot_sample(degrees: Ints, true_effects: pd.DataFrame) -> Figure:
    """Plot the degree distribution and, if there are any, the true effects.

    Args:
        degrees: Each unit's number of neighbours, shape (N,).
        true_effects: Rows with the columns `contrast` and `truth`.
    """
    height = max(2.6, 0.8 + 0.2 * len(true_effects))
    with create_figure(7, height) as figure:
        if true_effects.empty:
            _draw_degree_distribution(figure.subplots(), degrees)
        else:
            degree_axes, effect_axes = figure.subplots(1, 2)
            _draw_degree_distribution(degree_axes, degrees)
            _draw_true_effects(effect_axes, true_effects)
    return figure


def _draw_degree_distribution(axes: Axes, degrees: Ints) -> None:
    bin_edges = np.arange(degrees.max() + 2) - 0.5
    axes.stairs(np.bincount(degrees), bin_edges, fill=True, color=ACCENT_COLOUR)
    axes.set(xlabel="Neighbours", ylabel="Units")
    axes.locator_params(integer=True, min_n_ticks=1)


def _draw_true_effects(axes: Axes, rows: pd.DataFrame) -> None:
    axes.barh(rows.contrast, rows.truth, height=0.6, color=ACCENT_COLOUR)
    axes.axvline(0, color=TEXT_COLOUR, linewidth=0.6)
    axes.set(xlabel="True effect", ylim=(len(rows) - 0.5, -0.5))
