"""The result of `check`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from knockon.checks.fidelity import Fidelity
from knockon.checks.keys import Section
from knockon.checks.notes import SCORE_EXPLANATION, format_check_heading
from knockon.checks.privacy import NearestDistances
from knockon.checks.rows import format_score_rows
from knockon.checks.scores import Score
from knockon.reporting.html import HtmlResult
from knockon.twins import Twin

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Check(HtmlResult):
    """One row per measure. A `score` should be near its `floor`, and passes up to its `limit`.

    Attributes:
        twin: The twin that was checked.
        fidelity: The part of the check that compares statistics, with the data that it used.
        distances: By arm, the distances from generated and real rows to the nearest real row.
        notes: Which data were compared, and what could not be tested.
        scores: The records from which the rows were built.
    """

    package = "checks"
    stem = "check"

    twin: Twin
    fidelity: Fidelity
    distances: dict[str, NearestDistances]
    notes: tuple[str, ...]
    scores: tuple[Score, ...]

    def format_cells(self) -> pd.DataFrame:
        return format_score_rows(self._rows)

    def format_heading(self) -> Sequence[str]:
        return [format_check_heading(self.twin.describe(), self.scores)]

    def format_footnotes(self) -> Sequence[str]:
        return (SCORE_EXPLANATION, *self.notes)

    def plots(self) -> "dict[str, Figure]":
        """Return the figures by section name. A section without rows has no figure."""
        from knockon.checks.plots import (
            plot_correlations,
            plot_marginals,
            plot_nearest_distances,
            plot_values,
        )

        statistics = self.fidelity.unit_statistics
        effect_scores = [score for score in self.scores if score.key.section is Section.EFFECTS]
        plotters: dict[Section, Callable[[], Figure]] = {
            Section.MARGINALS: partial(plot_marginals, statistics),
            Section.CONDITIONAL_MARGINALS: partial(plot_marginals, statistics, by_arm=True),
            Section.CORRELATIONS: partial(plot_correlations, statistics),
            Section.NETWORK: self.fidelity.plot,
            Section.EFFECTS: partial(plot_values, effect_scores),
        }
        if self.distances:
            plotters[Section.PRIVACY] = partial(plot_nearest_distances, self.distances)
        sections = {score.key.section for score in self.scores}
        return {section.value: plotter() for section, plotter in plotters.items() if section in sections}

    def plot(self) -> "Figure":
        """Plot each score with its floor and its limit."""
        from knockon.checks.plots import plot_scores

        return plot_scores(self.scores)
