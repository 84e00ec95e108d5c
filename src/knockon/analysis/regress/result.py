"""The result of `regress`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from knockon.reporting.result import StoredResult, format_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Regressions(StoredResult):
    """One row per coefficient. In the rows of the model "balance", the dependent variable is a covariate."""

    data: str
    design: str
    notes: tuple[str, ...]

    def format_cells(self) -> pd.DataFrame:
        """Return a row for each regression and a column for each term."""
        rows = self._rows
        cells = rows.estimate.map(format_number) + " (" + rows.std_error.map(format_number) + ")"
        table = rows.assign(cell=cells).pivot_table(
            "cell", index=["model", "outcome", "mean", "units"], columns="term", aggfunc="first", sort=False
        )
        table = table.fillna("").reset_index().rename_axis(columns=None)
        return table.assign(mean=table["mean"].map(format_number), units=table.units.map("{:,}".format))

    def format_heading(self) -> Sequence[str]:
        return f"Data: {self.data}.", f"Design: {self.design}."

    def format_footnotes(self) -> Sequence[str]:
        return self.notes

    def plot(self) -> "Figure":
        """Plot each coefficient with its interval, in a panel for each dependent variable."""
        from knockon.reporting.plots import IntervalMeasure, plot_intervals

        rows = self._rows
        rows = rows.assign(contrast=rows.outcome, estimator=rows.model + ": " + rows.term)
        column = IntervalMeasure("coefficient", rows.estimate, rows.conf_low, rows.conf_high, 0)
        return plot_intervals(rows, [column])
