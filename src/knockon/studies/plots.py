"""Plots of a grid of scenarios and of a plan."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from knockon.reporting.plots import MAX_CONTRASTS_PER_ROW, MAX_TITLE_LINE_LENGTH, TEXT_COLOUR, create_figure

# The colour and marker of one series, as keyword arguments of matplotlib.
type Style = dict[str, Any]

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#22303c", "#8794a1")
MARKERS = "osD^vP*"
INVALID_STYLE: Style = {"color": TEXT_COLOUR, "marker": "o", "markerfacecolor": "white"}
TARGET_LINE_STYLE: Style = {"color": TEXT_COLOUR, "linewidth": 0.6, "linestyle": ":"}
INCHES_PER_CHARACTER = 0.07
INCHES_PER_ROW = 0.24
MAX_SCENARIO_COUNT = 120
MIN_RMSE_RATIO = 0.5
MAX_RMSE_RATIO = 8
POWER_AXIS_LIMITS = (0, 1.04)


def plot_scenarios(rows: pd.DataFrame, label_columns: Sequence[str]) -> Figure:
    """Plot each estimator's RMSE relative to the recommended one's, by scenario, with a panel per contrast.

    Args:
        rows: The rows of a `Comparison`.
        label_columns: The columns that distinguish the scenarios.
    """
    scenario_count = rows.scenario.nunique()
    rows = rows[rows.scenario < MAX_SCENARIO_COUNT]
    recommended_rmse = (
        rows.rmse.where(rows.recommended).groupby([rows.scenario, rows.contrast]).transform("max")
    )
    rows = rows.assign(rmse_ratio=(rows.rmse / recommended_rmse).clip(MIN_RMSE_RATIO, MAX_RMSE_RATIO))
    label_table = rows.groupby("scenario")[list(label_columns)].first()
    labels = label_table.fillna("-").astype(str).agg(" | ".join, axis=1)
    contrasts = rows.contrast.unique()
    styles = _assign_styles(rows.estimator)
    column_count = min(len(contrasts), MAX_CONTRASTS_PER_ROW)
    row_count = math.ceil(len(contrasts) / MAX_CONTRASTS_PER_ROW)
    width = 1 + INCHES_PER_CHARACTER * labels.str.len().max() + 2 * max(column_count, 2.5)
    height = 0.7 + row_count * (1 + INCHES_PER_ROW * len(labels))

    with create_figure(width, height) as figure:
        panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
        for panel, contrast in zip(panels.flat, contrasts, strict=False):
            _draw_rmse_ratios(panel, rows[rows.contrast == contrast], styles)
            panel.set_title(textwrap.fill(contrast, MAX_TITLE_LINE_LENGTH))
            panel.hlines(labels.index[1:] - 0.5, *panel.get_xlim(), color=TEXT_COLOUR, linewidth=0.15)
        for unused_panel in panels.flat[len(contrasts) :]:
            unused_panel.remove()
        for panel in panels[:, 0]:
            panel.set_yticks(labels.index, labels)
            panel.set(ylim=(len(labels) - 0.5, -0.5), ylabel=" | ".join(label_columns))
        title = None
        if scenario_count > len(labels):
            title = f"Only the first {len(labels)} of {scenario_count:,} scenarios are plotted."
        _draw_legend(figure, styles, title)
    return figure


def _draw_rmse_ratios(panel: Axes, rows: pd.DataFrame, styles: Mapping[str, Style]) -> None:
    for index, (estimator, style) in enumerate(styles.items()):
        estimator_rows = rows[rows.estimator == estimator]
        y = estimator_rows.scenario + 0.5 * (index / len(styles) - 0.5)
        _draw_points(panel, estimator_rows.rmse_ratio, y, estimator_rows.valid, style)
    panel.set(xscale="log", xlabel="RMSE / recommended RMSE")
    panel.set_xticks([MIN_RMSE_RATIO, 1, 2, 4, MAX_RMSE_RATIO], ["≤½", "1", "2", "4", f"≥{MAX_RMSE_RATIO}"])
    panel.set_xlim(0.8 * MIN_RMSE_RATIO, 1.2 * MAX_RMSE_RATIO)
    panel.xaxis.set_minor_locator(NullLocator())


def plot_plan(rows: pd.DataFrame, target_power: float) -> Figure:
    """Plot the power, RMSE and detectable effect in the `rows` of a `Plan`, by size if there are several."""
    measure_labels = {"power": "power", "rmse": "RMSE"}
    if rows.detectable.notna().any():
        measure_labels["detectable"] = "smallest detectable effect"
    if rows.units.nunique() == 1:
        return _plot_plan_by_design(rows, measure_labels, target_power)
    return _plot_plan_by_size(rows, measure_labels, target_power)


def _plot_plan_by_size(rows: pd.DataFrame, measure_labels: Mapping[str, str], target_power: float) -> Figure:
    """Draw a curve per design, in a column of panels per treated share and a row per measure."""
    shares = rows.p.unique()
    styles = _assign_styles(rows.design)
    # If the number of groups varies, each group size has its own curve.
    rows = rows.assign(curve=rows["size"].fillna(0) if rows.groups.nunique() > 1 else 0)
    with create_figure(max(1 + 2.6 * len(shares), 6.5), 2.4 * len(measure_labels)) as figure:
        panels = figure.subplots(len(measure_labels), len(shares), sharex=True, sharey="row", squeeze=False)
        for share_panels, share in zip(panels.T, shares, strict=True):
            curves = rows[rows.p.isin([share])].sort_values("units").groupby(["design", "curve"])
            for panel, measure in zip(share_panels, measure_labels, strict=True):
                for (design, _), curve in curves:
                    panel.plot(curve.units, curve[measure], color=styles[design]["color"], linewidth=1)
                    _draw_points(panel, curve.units, curve[measure], curve.valid, styles[design])
            power_panel, *_, bottom_panel = share_panels
            power_panel.axhline(target_power, **TARGET_LINE_STYLE)
            power_panel.set(title=f"{share:.0%} treated", ylim=POWER_AXIS_LIMITS)
            bottom_panel.set_xlabel("units")
            bottom_panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        for panel, label in zip(panels[:, 0], measure_labels.values(), strict=True):
            panel.set(ylabel=label, ylim=(0, None))
        _draw_legend(figure, styles)
    return figure


def _plot_plan_by_design(
    rows: pd.DataFrame, measure_labels: Mapping[str, str], target_power: float
) -> Figure:
    """Draw a point per design, in one panel per measure."""
    labels = rows.design
    if rows.p.nunique() > 1:
        labels = labels + rows.p.map(", {:.0%}".format)
    width = 6.5 + INCHES_PER_CHARACTER * labels.str.len().max()
    with create_figure(width, 1.2 + INCHES_PER_ROW * len(rows)) as figure:
        panels = figure.subplots(1, len(measure_labels), sharey=True)
        for panel, (measure, label) in zip(panels, measure_labels.items(), strict=True):
            _draw_points(panel, rows[measure], rows.index, rows.valid, {"color": COLOURS[0], "marker": "o"})
            upper_limit = 1.1 * np.nan_to_num(rows[measure].max())
            panel.set(xlabel=label, xlim=(0, upper_limit or 1))
        power_panel = panels[0]
        power_panel.axvline(target_power, **TARGET_LINE_STYLE)
        power_panel.set(xlim=POWER_AXIS_LIMITS, ylim=(len(rows) - 0.5, -0.5))
        power_panel.set_yticks(rows.index, labels)
        _draw_legend(figure, {})
    return figure


def _assign_styles(names: pd.Series) -> dict[str, Style]:
    return {
        name: {"color": colour, "marker": marker}
        for name, colour, marker in zip(names.unique(), cycle(COLOURS), cycle(MARKERS))
    }


def _draw_points(panel: Axes, x: Any, y: Any, is_valid: pd.Series, style: Style) -> None:
    """Draw filled markers for valid rows, and hollow ones for the others."""
    colour = style["color"]
    face_colours = np.where(is_valid, colour, "white")
    panel.scatter(x, y, s=18, marker=style["marker"], facecolors=face_colours, edgecolors=colour, zorder=3)


def _draw_legend(figure: Figure, styles: Mapping[str, Style], title: str | None = None) -> None:
    entries = {**styles, "hollow: intervals not valid": INVALID_STYLE}
    handles = [Line2D([], [], linestyle="", markersize=5, **style) for style in entries.values()]
    figure.legend(handles, list(entries), loc="outside upper center", ncols=3, title=title)
