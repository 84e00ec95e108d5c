"""The result of `rollout`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from knockon.errors import InputError
from knockon.reporting.html import SvgResult
from knockon.reporting.result import format_estimate, format_number, format_percent
from knockon.rollouts.base import Effect

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Rollout(SvgResult):
    """One row per outcome, method and period: the effect of treating every unit rather than none.

    A row's `note` explains each of its nulls, and includes the notes on its method and on the data.

    Attributes:
        data: A description of the panel.
        effects: The complete output of each method, by outcome name and method name.
        notes: The footnotes of the summary.
    """

    stem = "rollout"
    data: str
    effects: dict[tuple[str, str], Effect]
    notes: tuple[str, ...]

    def path(self, shares: Any, *, outcome: str | None = None, method: str | None = None) -> pd.Series:
        """Predict the mean outcome in each period under another treatment schedule.

        Args:
            shares: A treated share from 0 to 1 for each period.
            outcome: The outcome's name, if there are several.
            method: The method's name, if there are several.
        """
        predict_path = self._get_effect(outcome, method).path
        periods = self._rows.period.unique()
        shares = np.asarray(shares, dtype=float)
        if predict_path is None:
            raise InputError("That method has no model of the mean outcome.")
        if shares.shape != periods.shape or not ((shares >= 0) & (shares <= 1)).all():
            raise InputError(
                f"`shares` must hold a share from 0 to 1 for each of the {len(periods)} periods."
            )
        return pd.Series(predict_path(shares), pd.Index(periods, name="period"), name="mean")

    def by_exposure(self, outcome: str | None = None) -> pd.DataFrame:
        """Return an event study's effects by periods since treatment. Negative periods show pre-trends.

        Args:
            outcome: The outcome's name, if there are several.
        """
        if "event-study" not in self._rows.method.array:
            raise InputError("Effects by exposure require `method='event-study'`.")
        return pd.DataFrame(self._get_effect(outcome, "event-study").by_exposure).copy()

    def plot(self) -> "Figure":
        """Plot each outcome's observed and counterfactual means, beside the effect and its interval."""
        from knockon.rollouts.plots import plot_rollout

        return plot_rollout(self._rows)

    def format_cells(self) -> pd.DataFrame:
        rows = self._rows
        table = rows[["outcome", "method", "period"]].astype(str)
        if rows.outcome.nunique() == 1:
            table = table.drop(columns="outcome")
        table["treated"] = rows.treated_share.map(format_percent)
        table["observed"] = rows.observed.map(lambda value: format_number(value, 4))
        for column in ("estimate", "conf_low", "conf_high"):
            table[column] = list(map(format_estimate, rows[column], rows.std_error, strict=True))
        if rows.lift.notna().any():
            table["lift"] = rows.lift.map(format_percent)
        return table

    def format_heading(self) -> Sequence[str]:
        return (
            f"Data: {self.data}.",
            "Estimates are of treating everyone from the roll-out's start, against nobody.",
        )

    def format_footnotes(self) -> Sequence[str]:
        return self.notes

    def _get_effect(self, outcome: str | None, method: str | None) -> Effect:
        """Return the only effect with this `outcome` and `method`, where None matches any."""
        matches = [
            effect
            for (outcome_name, method_name), effect in self.effects.items()
            if outcome in (outcome_name, None) and method in (method_name, None)
        ]
        if len(matches) != 1:
            raise InputError(f"Name one `outcome` and `method` among {list(self.effects)}.")
        return matches[0]
