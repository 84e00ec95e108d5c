"""Testing the data against the stated design.

Estimators are only as right as the design they are given. The analysis stops if rows repeat, if the
assignment is all but impossible under the design, or if a column that it takes for a baseline is not one.
The tests' levels add up to less than 0.4%, so a valid experiment is rarely stopped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from knockon.analysis.design_check.baseline import compute_baseline_balance
from knockon.analysis.design_check.evidence import Evidence
from knockon.analysis.design_check.messages import explain_contradiction, explain_imbalance, explain_repeats
from knockon.analysis.design_check.remedies import find_remedy
from knockon.analysis.design_check.repeated_rows import find_repeats
from knockon.analysis.design_check.tail_probabilities import MIN_SD
from knockon.data import Experiment
from knockon.designs.base import Design, Lottery
from knockon.errors import DesignError
from knockon.reporting.result import StoredResult, format_p_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMNS = ["statistic", "observed", "expected", "sd", "p_value", "threshold"]

CONTRADICTION_NOTE = "The data contradict the stated design, so these estimates may be biased."
BASELINE_TIES_NOTE = "Ties are assumed to precede treatment."


@dataclass(frozen=True, eq=False, repr=False)
class DesignCheck(StoredResult):
    """A row for each test, which fails if `p_value` is below `threshold`. Only counts have `observed`.

    Attributes:
        passed: Whether nothing was found that stops a strict check.
        notes: Sentences that qualify every estimate that rests on the design.
    """

    passed: bool
    notes: tuple[str, ...]

    def format_cells(self) -> pd.DataFrame:
        rows = self._rows
        observed = rows.observed.map("{:,.0f}".format, na_action="ignore").fillna("-")
        return super().format_cells().assign(observed=observed, p_value=rows.p_value.map(format_p_value))

    def format_footnotes(self) -> Sequence[str]:
        return self.notes

    def plot(self) -> "Figure":
        """Each test's distance from what the design expects. Those that contradict it stand out."""
        from knockon.reporting.plots import (
            ACCENT_COLOUR,
            MUTED_COLOUR,
            REAL_DATA_COLOUR,
            TEXT_COLOUR,
            create_figure,
        )

        rows = self._rows
        z_scores = (rows.observed - rows.expected) / rows.sd.clip(lower=MIN_SD)
        z_scores = z_scores.fillna(-special.ndtri(rows.p_value.clip(lower=1e-300) / 2))
        with create_figure(6.5, 1 + 0.22 * len(rows)) as figure:
            axes = figure.subplots()
            axes.axvspan(-2, 2, color=MUTED_COLOUR, alpha=0.15, linewidth=0)
            axes.axvline(0, color=TEXT_COLOUR, linewidth=0.6, linestyle=":")
            axes.scatter(
                z_scores,
                rows.index,
                s=22,
                c=np.where(rows.p_value < rows.threshold, REAL_DATA_COLOUR, ACCENT_COLOUR),
            )
            axes.set_yticks(rows.index, rows.statistic, parse_math=False)
            axes.set(xlabel="observed less expected, in standard deviations", ylim=(len(rows) - 0.4, -0.6))
        return figure


def check_design(
    experiment: Experiment,
    design: Design,
    lottery: Lottery,
    baseline_columns: Sequence[str] = (),
    *,
    strict: bool = True,
    allow_unexplained_counts: bool = False,
) -> DesignCheck:
    """Test the assignment, the rows and the baseline columns against the design.

    Args:
        baseline_columns: The columns assumed to precede treatment, once for each use of them.
        strict: Raise at a failed test. Otherwise record it in the result's notes.
        allow_unexplained_counts: Only note failed counts if no revision of the design explains them, for
            estimators that do not weight by it. Covariates and repeated rows still raise.

    Raises:
        DesignError: If the assignment is impossible under the lottery or, if `strict`, a test fails.
    """
    evidence = Evidence(experiment, design, lottery)
    notes: list[str] = []
    if repeats := find_repeats(experiment, design, lottery):
        if strict:
            raise DesignError(explain_repeats(repeats, lottery))
        notes.append(f"Rows repeat under {repeats.column!r}, so these intervals may be too narrow.")
    if not lottery.has_known_probabilities:
        return DesignCheck(_build_rows([]), not notes, tuple(notes))

    if evidence.is_contradiction:
        remedy = find_remedy(evidence) if strict else None
        if strict and (remedy or not allow_unexplained_counts or evidence.failed_counts.empty):
            raise DesignError(explain_contradiction(evidence, remedy))
        notes.insert(0, CONTRADICTION_NOTE)
    balances = compute_baseline_balance(evidence, baseline_columns)
    failures = [balance for balance in balances if balance.has_failed]
    if failures:
        failures.sort(key=lambda balance: balance.p_value)
        if strict:
            raise DesignError(explain_imbalance(evidence, failures))
        notes.append(f"Treatment may have affected {failures[0].column!r}, so these estimates may be biased.")

    tests = [
        (f"treated shares by {' and '.join(grouping)}", p, evidence.grouping_threshold)
        for grouping, p in evidence.grouping_p_values.items()
    ]
    tests += [(f"balance of {balance.column}", balance.p_value, balance.threshold) for balance in balances]
    rows = pd.concat([evidence.counts, _build_rows(tests)]).dropna(subset="p_value", ignore_index=True)
    assumptions = [BASELINE_TIES_NOTE] if experiment.network.nominations.nnz else []
    return DesignCheck(rows, not notes, (*notes, *assumptions))


def _build_rows(tests: list[tuple[str, float, float]]) -> pd.DataFrame:
    rows = pd.DataFrame(tests, columns=["statistic", "p_value", "threshold"]).reindex(columns=COLUMNS)
    return rows.astype(dict.fromkeys(COLUMNS, float) | {"statistic": "str"})
