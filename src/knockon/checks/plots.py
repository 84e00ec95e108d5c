"""Plots that compare real data with the samples of one or more generators.

The parameter `statistics` maps a legend label to the statistics of a data set. Its first entry is real.
"""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from knockon.checks.privacy import NearestDistances
from knockon.checks.scores import Score
from knockon.checks.unit_statistics import UnitStatistics
from knockon.checks.weighted_statistics import compute_correlation_matrix, impute_means
from knockon.reporting.disclosure import MIN_UNIT_COUNT
from knockon.reporting.histograms import draw_histogram
from knockon.reporting.panels import MAX_PLOTTED_COLUMN_COUNT, create_panel_grid
from knockon.reporting.plots import ACCENT_COLOUR, MUTED_COLOUR, REAL_DATA_COLOUR, TEXT_COLOUR, create_figure

ROUNDING_NOTE = f"Real counts are rounded to multiples of {MIN_UNIT_COUNT}, and smaller ones to zero."
# By column of `UnitStatistics.network_statistics`.
NETWORK_STATISTIC_LABELS = {"degree": "degree", "clustering": "clustering", "two_hop_reach": "two-hop reach"}
MIN_QUANTILE_STEP = 0.01
MAX_RELATIVE_SCORE = 3


def plot_marginals(statistics: Mapping[str, UnitStatistics], by_arm: bool = False) -> Figure:
    """Plot a histogram of each column or, if `by_arm`, of each column within each arm."""
    real = _get_real_statistics(statistics)
    names = real.table.columns[-MAX_PLOTTED_COLUMN_COUNT:]  # the treatment and the outcome are last
    if not by_arm:
        return _plot_histograms({name: _collect_column(statistics, name) for name in names})

    masks = {label: data.split_arms(real) for label, data in statistics.items()}
    real_masks = real.split_arms(real)
    histograms = {}
    for name in names:
        columns = _collect_column(statistics, name)
        for arm, real_mask in real_masks.items():
            if name != real_mask.name:
                arm_columns = {label: values[masks[label][arm]] for label, values in columns.items()}
                histograms[f"{name} | {arm}"] = arm_columns
    return _plot_histograms(histograms)


def plot_distributions(statistics: Mapping[str, UnitStatistics]) -> Figure:
    """Plot histograms of the network statistics and of the outcome."""
    real = _get_real_statistics(statistics)
    histograms = {}
    if real.has_ties:
        for name, title in NETWORK_STATISTIC_LABELS.items():
            histograms[title] = {label: data.network_statistics[name] for label, data in statistics.items()}
    if outcome := real.outcome_column:
        title = f"{outcome} (outcome)" if outcome in histograms else outcome
        histograms[title] = _collect_column(statistics, outcome)
    return _plot_histograms(histograms)


def plot_correlations(statistics: Mapping[str, UnitStatistics]) -> Figure:
    """Plot the correlation matrices. A generator's title gives its mean absolute error."""
    names = _list_varying_columns(_get_real_statistics(statistics))[-MAX_PLOTTED_COLUMN_COUNT:]
    if len(names) < 2:
        with create_figure(4, 0.6) as figure:
            figure.text(0.5, 0.5, "Fewer than two columns vary enough to show.", ha="center")
        return figure

    matrices = {
        label: compute_correlation_matrix(impute_means(data.encode_numeric()[names]), np.ones(len(data)))
        for label, data in statistics.items()
    }
    real_matrix = next(iter(matrices.values()))
    upper_triangle = np.triu_indices(len(names), 1)
    panel_size = 2.2 + 0.1 * len(names)
    with create_panel_grid(
        len(matrices), panel_size + 0.2, panel_size, max_panels_per_row=3, sharey=True
    ) as (figure, panels):
        for (label, matrix), axes in zip(matrices.items(), panels, strict=True):
            image = axes.imshow(matrix, cmap="RdBu", vmin=-1, vmax=1)
            mean_error = abs(matrix - real_matrix)[upper_triangle].mean()
            axes.set_title(label if matrix is real_matrix else f"{label}: mean error {mean_error:.3f}")
            axes.set_xticks(range(len(names)), names, rotation=90)
            axes.set_yticks(range(len(names)), names)
            axes.tick_params(length=0, labelsize=7)
            axes.spines[:].set_visible(False)
        figure.colorbar(image, ax=panels, shrink=0.6, aspect=30)
    return figure


def plot_values(scores: Sequence[Score]) -> Figure:
    """Plot each scalar measure's real value, with the range that passes, and the twin's value."""
    with create_panel_grid(len(scores), 2.6, 1.15, sharey=True) as (figure, panels):
        for score, axes in zip(scores, panels, strict=True):
            axes.errorbar(score.real, 1, xerr=score.limit, fmt="o", color=REAL_DATA_COLOUR)
            axes.plot(score.twin, 0, "o", color=ACCENT_COLOUR)
            axes.set(ylim=(-0.7, 1.7), yticks=[0, 1], yticklabels=["twin", "real"])
            axes.set_title(textwrap.fill(score.key.label, 30), size=9)
            axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def plot_nearest_distances(distances_by_arm: Mapping[str, NearestDistances]) -> Figure:
    """Plot the distribution of the distance to the nearest real row. Copying moves the twin's curve left."""
    with create_panel_grid(len(distances_by_arm), 4, 2.6) as (figure, panels):
        for (arm, distances), axes in zip(distances_by_arm.items(), panels, strict=True):
            # Each step covers several real rows, so that no point discloses one.
            step = max(MIN_UNIT_COUNT / len(distances.real), MIN_QUANTILE_STEP)
            shares = np.arange(step, 1 - step + 1e-9, step)
            real_quantiles = np.quantile(distances.real, shares)
            generated_quantiles = np.quantile(distances.generated, shares)
            axes.plot(real_quantiles, shares, ".-", ms=2, color=REAL_DATA_COLOUR, label="real rows")
            axes.plot(generated_quantiles, shares, ".-", ms=2, color=ACCENT_COLOUR, label="the twin's rows")
            axes.set(title=arm, xlabel="distance to the nearest real row", ylabel="share within it")
        panels[-1].legend(loc="lower right")
    return figure


def plot_scores(scores: Sequence[Score]) -> Figure:
    """Plot each score and its floor, on a scale where the ideal score is 0 and the limit is 1."""
    ideal_scores = np.array([score.key.ideal_score for score in scores])
    scales = (np.array([score.limit for score in scores]) - ideal_scores).clip(1e-12)
    relative_floors = (np.array([score.floor for score in scores]) - ideal_scores) / scales
    relative_scores = (np.array([score.score for score in scores]) - ideal_scores) / scales
    colours = [ACCENT_COLOUR if score.passed else REAL_DATA_COLOUR for score in scores]
    labels = [f"{score.key.section}: {score.key.label}" for score in scores]
    positions = np.arange(len(scores))
    with create_figure(8, 0.9 + 0.17 * len(scores)) as figure:
        axes = figure.subplots()
        axes.axvline(1, color=TEXT_COLOUR, linewidth=0.6, linestyle=":")
        axes.scatter(relative_floors.clip(0), positions, marker="|", color=MUTED_COLOUR, label="floor")
        axes.scatter(relative_scores.clip(0, MAX_RELATIVE_SCORE), positions, s=16, c=colours, label="twin")
        axes.set(
            ylim=(len(scores), -1),
            xlim=(-0.05, MAX_RELATIVE_SCORE + 0.05),
            xlabel=f"score over its limit, shown up to {MAX_RELATIVE_SCORE}",
        )
        axes.set_yticks(positions, labels, size=8)
        figure.legend(loc="outside upper right", ncols=2)
    return figure


def _get_real_statistics(statistics: Mapping[str, UnitStatistics]) -> UnitStatistics:
    return next(iter(statistics.values()))


def _collect_column(statistics: Mapping[str, UnitStatistics], name: str) -> dict[str, pd.Series]:
    return {label: data.table[name] for label, data in statistics.items()}


def _list_varying_columns(real: UnitStatistics) -> list[str]:
    """Return the numeric columns in which at least `MIN_UNIT_COUNT` units differ from the mode.

    The correlations of any other column would disclose the values of the few units that differ.
    """
    names = []
    for name, values in real.encode_numeric().items():
        non_modal_count = values.count() - values.value_counts().max()
        if non_modal_count >= MIN_UNIT_COUNT:
            names.append(name)
    return names


def _plot_histograms(histograms: Mapping[str, Mapping[str, pd.Series]]) -> Figure:
    """Plot one panel per entry, with bars for the real data and a line for each generator.

    Args:
        histograms: For each panel's title, the values by legend label.
    """
    with create_panel_grid(len(histograms), 2.6, 1.9) as (figure, panels):
        for (title, columns), axes in zip(histograms.items(), panels, strict=True):
            draw_histogram(axes, title, columns)
        if panels:
            figure.supylabel("share of units", size=9)
            figure.supxlabel(ROUNDING_NOTE, size=8, color=MUTED_COLOUR)
            figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=5)
    return figure
