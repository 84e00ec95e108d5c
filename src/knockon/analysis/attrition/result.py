"""The table of missing outcomes that `Estimates.attrition` holds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from knockon.analysis.attrition.missingness import SIGNIFICANCE_LEVEL, ArmAttrition, iter_arm_attrition
from knockon.estimators.base import Batch
from knockon.reporting.result import StoredResult, format_p_value, format_percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_DISPLAYED_P_VALUE = 0.001  # `format_p_value` shows a smaller one as an inequality


class Attrition(StoredResult):
    """The missing outcomes, with a row for each arm of each contrast.

    `share` is weighted by inverse probability, so it differs between the arms only by chance unless exposure
    affects who has an outcome. `p_value` tests that.
    """

    def format_cells(self) -> pd.DataFrame:
        table = super().format_cells()
        return table.assign(
            share=self._rows.share.map(format_percent), p_value=self._rows.p_value.map(format_p_value)
        )

    def plot(self) -> "Figure":
        """Plot the share missing in each arm, and highlight the contrasts whose arms differ significantly."""
        from knockon.reporting.plots import ACCENT_COLOUR, REAL_DATA_COLOUR, create_figure

        rows = self._rows
        contrast_codes, _ = pd.factorize(rows.contrast)
        positions = rows.index + contrast_codes / 2  # half a bar separates contrasts
        colours = np.where(rows.p_value < SIGNIFICANCE_LEVEL, REAL_DATA_COLOUR, ACCENT_COLOUR)
        title = "" if len(rows) else "No outcome is missing"
        with create_figure(5.5, 1 + 0.25 * len(rows)) as figure:
            axes = figure.subplots()
            axes.barh(positions, 100 * rows.share, color=colours)
            axes.set_yticks(positions, [f"{row.contrast}: {row.exposure}" for row in rows.itertuples()])
            axes.set(xlabel="% without an outcome", xlim=0, title=title)
            axes.invert_yaxis()
        return figure

    def describe_contrasts(self) -> Sequence[str]:
        """Return a sentence for each contrast, with its arms' shares and its p-value."""
        sentences = []
        for contrast, rows in self._rows.groupby("contrast", sort=False):
            shares = " and ".join(
                f"{format_percent(row.share)} under {row.exposure}" for row in rows.itertuples()
            )
            sentences.append(f"Missing in {contrast}: {shares}{_format_test_suffix(rows.p_value.iloc[0])}.")
        return sentences


def tabulate_attrition(missingness: Batch | None) -> Attrition:
    """Build the table from the batch of `make_missingness_batch`, or an empty one from None."""
    records = [] if missingness is None else list(iter_arm_attrition(missingness))
    return Attrition(pd.DataFrame(records, columns=list(ArmAttrition._fields)))


def _format_test_suffix(p_value: float) -> str:
    if np.isnan(p_value):
        return ""
    if p_value < MIN_DISPLAYED_P_VALUE:
        return f" (p {format_p_value(p_value)})"
    return f" (p = {format_p_value(p_value)})"
