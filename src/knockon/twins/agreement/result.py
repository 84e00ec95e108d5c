"""The result of comparing a twin's true effects with design-based estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from knockon.estimators.base import CONFIDENCE_LEVEL
from knockon.reporting.result import StoredResult, format_p_value
from knockon.twins.columns.diagnostics import EffectGap
from knockon.twins.columns.notes import format_effect_gap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REJECTION_LEVEL = 0.003  # family-wise, over the contrasts


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(StoredResult):
    """One row for each default contrast that the design identifies.

    Each row has the unadjusted estimate with its interval. `truth` and `truth_sd` are the mean and the
    standard deviation of the twin's true effect over its populations, and `p_value` tests that `truth` and
    `estimate` are equal.
    """

    @property
    def passed(self) -> bool:
        """Whether no contrast rejects equality, after a Bonferroni correction."""
        test_count = self._rows.p_value.round(9).nunique()  # two contrasts may be the same comparison
        return not (self._rows.p_value * test_count < REJECTION_LEVEL).any()

    @property
    def outside_count(self) -> int:
        """The number of true effects that lie outside the estimate's interval."""
        is_inside = self._rows.truth.between(self._rows.conf_low, self._rows.conf_high)
        return int((~is_inside).sum())

    @property
    def largest_gap(self) -> EffectGap:
        """The contrast with the smallest p-value."""
        row = self._rows.loc[self._rows.p_value.idxmin()]
        return EffectGap(**{name: row[name] for name in EffectGap._fields})

    def format_heading(self) -> Sequence[str]:
        contrast_count = len(self._rows)
        if not contrast_count:
            return ["There is no design-based estimate to compare the twin's true effects with."]
        return [
            f"The twin's true effects lie within the design-based {CONFIDENCE_LEVEL:.0%} intervals for "
            f"{contrast_count - self.outside_count} of {contrast_count} contrasts. At the largest gap, "
            f"{format_effect_gap(self.largest_gap)}."
        ]

    def format_cells(self) -> pd.DataFrame:
        return super().format_cells().assign(p_value=self._rows.p_value.map(format_p_value))

    def plot(self) -> "Figure":
        """Plot each contrast's estimate and interval, minus the twin's true effect."""
        from knockon.reporting.plots import IntervalMeasure, plot_intervals

        rows = self._rows
        gaps = rows.estimate - rows.truth
        lower_limits = rows.conf_low - rows.truth
        upper_limits = rows.conf_high - rows.truth
        column = IntervalMeasure("estimate minus the twin's truth", gaps, lower_limits, upper_limits, 0)
        return plot_intervals(rows, [column])
