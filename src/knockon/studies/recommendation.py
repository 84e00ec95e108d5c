"""The recommendation of a comparison: one selected estimator for each contrast."""

from dataclasses import dataclass

import pandas as pd

from knockon.simulation.selection import EstimatorSelection
from knockon.studies.notes import format_recommendation, format_selection_reason, format_stability


@dataclass(frozen=True, repr=False)
class Recommendation:
    """It prints as one sentence. Index it by a contrast to get that contrast's `EstimatorSelection`."""

    selections: tuple[EstimatorSelection, ...]

    def __getitem__(self, contrast: str) -> EstimatorSelection:
        return {selection.contrast: selection for selection in self.selections}[contrast]

    def __repr__(self) -> str:
        return format_recommendation(self.selections)

    @property
    def stability(self) -> str:
        """Sentences on how often the selections hold on refits and scenarios, and which are tied or noisy."""
        return format_stability(self.selections)

    @property
    def reasons(self) -> dict[str, str]:
        """The explanation of each selection, by contrast."""
        return {selection.contrast: format_selection_reason(selection) for selection in self.selections}

    def is_recommended(self, rows: pd.DataFrame) -> pd.Series:
        """Return whether each row's `estimator` is the one selected for its `contrast`."""
        estimators = {selection.contrast: selection.estimator for selection in self.selections}
        return rows.estimator == rows.contrast.map(estimators.get)
