"""The figure of a twin, from one sampled population."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas.api.types import is_float_dtype

from knockon.data.values import as_labels
from knockon.designs.eligibility import get_eligibility_mask
from knockon.numerics.arrays import Floats
from knockon.reporting.histograms import draw_histogram
from knockon.reporting.panels import ACROSS, MOST_COLUMNS, grid
from knockon.reporting.plots import ACCENT, INK, MUTED
from knockon.worlds.base import Population, PopulationSpec, Response

if TYPE_CHECKING:
    from knockon.twins.twin import Twin

MAX_PLOTTED_UNIT_COUNT = 3000
MAX_PLOTTED_LEVEL_COUNT = 8
ASSIGNMENT_COUNT = 20  # at each treated share
PANEL_WIDTH = 2.6  # inches
PANEL_HEIGHT = 2.1
MAX_LABEL_WIDTH = 26  # characters


def plot_twin(twin: Twin, rng: np.random.Generator) -> Figure:
    """Plot the response to treatment, and then histograms of the outcome, the degree and the covariates."""
    row_count = MAX_PLOTTED_UNIT_COUNT if twin.unit_count > MAX_PLOTTED_UNIT_COUNT else None
    population = twin.draw(PopulationSpec(rows=row_count), rng)
    columns = _list_plotted_columns(twin, population)
    has_response = bool(twin.assignment_model and twin.outcome_model)
    first_histogram_index = 1 if has_response else 0

    with grid(first_histogram_index + len(columns), PANEL_WIDTH, PANEL_HEIGHT) as (figure, panels):
        if has_response:
            _plot_response(panels[0], twin, population, rng)
        for index, values in enumerate(columns, start=first_histogram_index):
            axes = panels[index]
            draw_histogram(axes, str(values.name), {"twin": _merge_rare_levels(values)}, ACCENT)
            has_axis_label = index == first_histogram_index or index % ACROSS == 0
            axes.set_ylabel("share of units" if has_axis_label else "")
        figure.suptitle(f"{len(population.network):,} units drawn from {twin.describe()}", size=10)
    return figure


def _list_plotted_columns(twin: Twin, population: Population) -> list[pd.Series]:
    data = population.observe(population.data.treatment)
    schema = twin.schema
    columns = []
    if data.outcome is not None:
        columns.append(schema.outcome.spell(data.outcome).rename(schema.outcome.name))
    if not twin.is_table:
        columns.append(pd.Series(data.network.degree, dtype=float, name="degree"))
    return columns + [data.network.units[name] for name in schema.columns[:MOST_COLUMNS]]


def _plot_response(axes: Axes, twin: Twin, population: Population, rng: np.random.Generator) -> None:
    """Plot the eligible units' mean outcome in each arm against the treated share, with faint refits."""
    eligible = get_eligibility_mask(population.network, twin.schema.eligibility_column)
    is_included = eligible & population.measured()
    if not is_included.any():
        axes.set_visible(False)
        return

    # At each share, every unit is treated in equally many assignments, so the arms have the same composition.
    treated_counts = np.arange(1, ASSIGNMENT_COUNT, 2)
    shares = treated_counts / ASSIGNMENT_COUNT
    ranks = rng.permuted(np.tile(np.arange(ASSIGNMENT_COUNT)[:, None], len(eligible)), axis=0)
    treatments = [(ranks < count) & eligible for count in treated_counts]

    def compute_arm_means(response: Response) -> tuple[Floats, Floats]:
        treated_means = []
        untreated_means = []
        for treatment in treatments:
            outcomes = response(treatment)
            treated_means.append(outcomes[is_included & treatment].mean())
            untreated_means.append(outcomes[is_included & ~treatment].mean())
        return np.array(treated_means), np.array(untreated_means)

    treated_means, untreated_means = compute_arm_means(population.outcomes)
    axes.plot(shares, treated_means, color=ACCENT, label="treated")
    axes.plot(shares, untreated_means, color=INK, label="untreated")
    if population.refit and twin.refits:
        for refit_index in range(twin.refits):
            treated_means, untreated_means = compute_arm_means(population.refit(refit_index))
            axes.plot(shares, treated_means, color=ACCENT, linewidth=0.6, alpha=0.3)
            axes.plot(shares, untreated_means, color=INK, linewidth=0.6, alpha=0.3)
        axes.plot([], [], color=MUTED, linewidth=0.6, label="refits")

    axes.set_xlabel("share of the eligible treated" if twin.schema.eligibility_column else "share treated")
    axes.set(xlim=(0, 1), ylabel=textwrap.fill(f"mean {twin.schema.outcome.name}", MAX_LABEL_WIDTH))
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 0.97), ncols=3, fontsize=7, columnspacing=0.8, handlelength=1
    )


def _merge_rare_levels(values: pd.Series) -> pd.Series:
    """Return a numeric column unchanged, and another as its most frequent levels and "(other)"."""
    if is_float_dtype(values):
        return values
    labels = as_labels(values)
    frequent_labels = labels.value_counts().index[:MAX_PLOTTED_LEVEL_COUNT]
    return labels.where(labels.isin(frequent_labels) | labels.isna(), "(other)").astype("category")
