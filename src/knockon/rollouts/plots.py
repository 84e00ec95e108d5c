"""The figure of a roll-out: observed and counterfactual mean outcomes, beside the total effect."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from knockon.reporting.plots import ACCENT_COLOUR, MUTED_COLOUR, REAL_DATA_COLOUR, TEXT_COLOUR, create_figure

METHOD_COLOURS = [ACCENT_COLOUR, REAL_DATA_COLOUR, "#2e8b57", "#8a4fbf", "#b59a00", MUTED_COLOUR, "#c23b6b"]


def plot_rollout(rows: pd.DataFrame) -> Figure:
    """Plot the rows of a `Rollout`, with two panels for each outcome."""
    period_labels = rows.period.unique().astype(str)
    outcome_count = rows.outcome.nunique()
    with create_figure(9, 3.2 * outcome_count) as figure:
        axes_grid = figure.subplots(outcome_count, 2, squeeze=False)
        outcome_groups = rows.groupby("outcome", sort=False)
        for (outcome, outcome_rows), (mean_axes, effect_axes) in zip(outcome_groups, axes_grid, strict=True):
            rows_by_method = dict(iter(outcome_rows.groupby("method", sort=False)))
            _plot_means(mean_axes, rows_by_method)
            mean_axes.set(title=f"Mean of {outcome}")
            _plot_effects(effect_axes, rows_by_method)
            for axes in (mean_axes, effect_axes):
                _label_periods(axes, period_labels)
                axes.legend()
    return figure


def _plot_means(axes: Axes, rows_by_method: dict[str, pd.DataFrame]) -> None:
    """Plot the observed mean, and the counterfactual means of the first method that has any."""
    observed_means = next(iter(rows_by_method.values())).observed
    periods = np.arange(len(observed_means))
    axes.plot(periods, observed_means, color=TEXT_COLOUR, label="observed")
    for method, rows in rows_by_method.items():
        if rows.all_treated.notna().any():
            axes.plot(
                periods, rows.all_treated, "--", color=ACCENT_COLOUR, label=f"everyone treated ({method})"
            )
            axes.plot(periods, rows.none_treated, "--", color=MUTED_COLOUR, label="nobody treated")
            return


def _plot_effects(axes: Axes, rows_by_method: dict[str, pd.DataFrame]) -> None:
    axes.axhline(0, color=TEXT_COLOUR, linewidth=0.6, linestyle=":")
    for index, (method, rows) in enumerate(rows_by_method.items()):
        periods = np.arange(len(rows))
        colour = METHOD_COLOURS[index % len(METHOD_COLOURS)]
        axes.plot(periods, rows.estimate, color=colour, label=method)
        axes.fill_between(periods, rows.conf_low, rows.conf_high, color=colour, alpha=0.15, linewidth=0)
    axes.set(title="Total effect, with 95% intervals")


def _label_periods(axes: Axes, period_labels: pd.Index) -> None:
    periods = np.arange(len(period_labels))
    candidate_ticks = MaxNLocator(4, integer=True).tick_values(0, periods[-1])
    ticks = [int(tick) for tick in candidate_ticks if tick in periods]
    axes.set_xticks(ticks, period_labels[ticks])
    axes.set(xlabel="period")
