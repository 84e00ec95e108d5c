"""Comparing generators on the same tables, by their fidelity and by how they rank the estimators."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from knockon.checks.classifier import score_classifiers
from knockon.checks.fidelity import evaluate_fidelity
from knockon.checks.unit_statistics import UnitStatistics
from knockon.data import Experiment
from knockon.designs import Design
from knockon.errors import InputError
from knockon.numerics.arrays import Seed
from knockon.reporting.html import HtmlResult
from knockon.reporting.result import format_number
from knockon.runtime.parallel import parallel_map
from knockon.simulation.tasks import check_replication_count
from knockon.studies.compare import compare
from knockon.studies.notes import format_ranking_note
from knockon.studies.rankings import RmseWin, find_ranking_reversal
from knockon.twins import Twin
from knockon.twins.columns.selection import select_columns
from knockon.twins.fitting import fit_selected_columns
from knockon.twins.generators.registry import TABLE_GENERATORS, choose_generator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

FIDELITY_COLUMNS = ("auc", "marginal_gap", "correlation_error")
DEFAULT_REPLICATION_COUNT = 500


class _TwinEvaluation(NamedTuple):
    """The results of one generator's twin of one table."""

    rows: pd.DataFrame
    real_statistics: UnitStatistics
    synthetic_statistics: UnitStatistics
    rmse_wins: set[RmseWin]
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Rivals(HtmlResult):
    """The result of `rivals`, with one row per table, generator, contrast and estimator.

    Each row includes the generator's fidelity to the table. `save` writes rivals.json and rivals.html.

    Attributes:
        portraits: For each table, the statistics of the real data and then of each generator's sample.
        verdicts: For each table and contrast, whether the ranking depends on the generator. The notes on the
            tables, their twins and their comparisons follow.
    """

    package = "studies"
    stem = "rivals"
    portraits: dict[str, dict[str, UnitStatistics]]
    verdicts: tuple[str, ...]

    def format_heading(self) -> Sequence[str]:
        return self.verdicts

    def format_cells(self) -> pd.DataFrame:
        keys = ["data", "contrast", "generator"]
        rows = self._rows
        rows = rows.assign(cell=rows.rmse.map(format_number) + " (" + rows["rank"].astype(str) + ")")
        cells = rows.pivot_table(values="cell", index=keys, columns="estimator", aggfunc="first", sort=False)
        twin_measures = (
            rows.groupby(keys, sort=False)[[*FIDELITY_COLUMNS, "truth"]].first().map(format_number)
        )
        return twin_measures.reindex(cells.index).join(cells).reset_index().rename_axis(columns=None)

    def format_footnotes(self) -> Sequence[str]:
        return [
            "Cells give each estimator's RMSE and its rank. Fidelity is to the training data: a classifier's "
            "AUC, the columns' mean largest gap in distribution, and the mean error of the correlations."
        ]

    def plot_table(self, table_name: str) -> "dict[str, Figure]":
        """Plot one table's correlation matrices, marginals and conditional marginals, keyed by caption."""
        from knockon.checks.plots import plot_correlations, plot_marginals

        statistics = self.portraits[table_name]
        return {
            "Correlation matrices": plot_correlations(statistics),
            "Marginal distributions": plot_marginals(statistics),
            "Marginal distributions in each arm": plot_marginals(statistics, by_arm=True),
        }

    def plot(self) -> "Figure":
        """Plot the marginal distributions of the first table."""
        from knockon.checks.plots import plot_marginals

        return plot_marginals(next(iter(self.portraits.values())))


def rivals(
    tables: Experiment | Mapping[str, Experiment],
    design: Design | None = None,
    *,
    generators: Sequence[str] | None = None,
    reps: int = DEFAULT_REPLICATION_COUNT,
    rng: Seed = None,
    jobs: int | None = None,
) -> Rivals:
    """Fit each generator to each table, measure its fidelity, and compare the estimators on every twin.

    Args:
        tables: One data set, or several by name. Each has a treatment and an outcome, but no ties.
        design: The design to simulate. By default, each twin assigns treatment by its fitted propensities.
        generators: By default "diffusion", "ddpm", "wgan" and "trees".
        reps: The number of replications on each twin.
        rng: A seed or a NumPy generator.
        jobs: The number of twins to fit in parallel, or -1 for every core.

    Returns:
        Each generator's fidelity, and each estimator's performance and rank on its twin.
    """
    check_replication_count(reps)
    tables = {"data": tables} if isinstance(tables, Experiment) else tables
    generator_names = list(dict.fromkeys(TABLE_GENERATORS if generators is None else generators))
    _check_inputs(tables, generator_names)
    block = design.block if design else None
    eligible = design.eligible if design else None
    selections = {
        name: select_columns(table, block=block, eligible=eligible) for name, table in tables.items()
    }

    def fit_and_evaluate(table_name: str, generator: str, task_rng: np.random.Generator) -> _TwinEvaluation:
        log.info("Fitting %s to %s.", generator, table_name)
        twin = fit_selected_columns(tables[table_name], selections[table_name], task_rng, generator)
        return _evaluate_twin(twin, tables[table_name], design, reps, task_rng)

    keys = list(product(tables, generator_names))
    task_rngs = np.random.default_rng(rng).spawn(len(keys))
    tasks = [(*key, task_rng) for key, task_rng in zip(keys, task_rngs, strict=True)]
    return _combine_evaluations(dict(zip(keys, parallel_map(fit_and_evaluate, tasks, jobs), strict=True)))


def _check_inputs(tables: Mapping[str, Experiment], generator_names: Sequence[str]) -> None:
    """Raise InputError for any table or generator that would fail, before anything is fitted."""
    if not generator_names or not tables:
        raise InputError("Give at least one table, and at least one name in `generators`.")
    for table in tables.values():
        if table.network.nominations.nnz:
            raise InputError("Rivals are compared on tables. For a network, fit each one and check it.")
        # This raises if the table has no treatment or no outcome.
        table.get_observations()
    for name in generator_names:
        choose_generator(name, has_ties=False)


def _evaluate_twin(
    twin: Twin, table: Experiment, design: Design | None, replication_count: int, rng: np.random.Generator
) -> _TwinEvaluation:
    """Measure the twin's fidelity to its training `table`, and rank the estimators on it."""
    fidelity = evaluate_fidelity(twin, table, False, rng, 1)
    section_scores = fidelity.tidy().groupby("section").score.mean()
    auc = next(score_classifiers(fidelity, rng)).score
    comparison = compare(twin, design, reps=replication_count, refits=False, rng=rng, jobs=1)
    rows = comparison.tidy()
    rows = rows.assign(
        rank=rows.groupby("contrast").rmse.rank(method="min", na_option="bottom").astype(int),
        auc=auc,
        marginal_gap=section_scores["marginals"],
        correlation_error=section_scores["correlations"],
    )
    statistics = fidelity.unit_statistics
    return _TwinEvaluation(
        rows, statistics["real"], statistics["twin"], comparison.find_rmse_wins(), comparison.notes
    )


def _combine_evaluations(evaluations: Mapping[tuple[str, str], _TwinEvaluation]) -> Rivals:
    """Build the result from the evaluations, which are keyed by table name and generator."""
    key_columns = ["data", "generator"]
    rows = pd.concat({key: evaluation.rows for key, evaluation in evaluations.items()}, names=key_columns)
    rows = rows.reset_index(key_columns).reset_index(drop=True)

    statistics: dict[str, dict[str, UnitStatistics]] = {}
    rmse_wins: dict[str, dict[str, set[RmseWin]]] = {}
    twin_notes: list[str] = []
    for (table_name, generator), evaluation in evaluations.items():
        table_statistics = statistics.setdefault(table_name, {"real": evaluation.real_statistics})
        table_statistics[generator] = evaluation.synthetic_statistics
        rmse_wins.setdefault(table_name, {})[generator] = evaluation.rmse_wins
        twin_notes.extend(f"{table_name}: {note}" for note in evaluation.notes)
    ranking_notes = [
        format_ranking_note(table_name, contrast, find_ranking_reversal(contrast, rmse_wins[table_name]))
        for table_name, contrast in product(rmse_wins, rows.contrast.unique())
    ]
    return Rivals(rows, statistics, (*ranking_notes, *dict.fromkeys(twin_notes)))
