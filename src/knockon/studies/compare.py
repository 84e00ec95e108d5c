"""Comparing estimators by simulation, on a world whose true effects are known."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from knockon.designs import Design, Schedule
from knockon.estimators import EstimatorChoice, Options
from knockon.estimators.base import CONFIDENCE_LEVEL
from knockon.exposures import Exposure
from knockon.numerics.arrays import Seed
from knockon.reporting.html import SvgResult
from knockon.reporting.result import format_number, format_percent
from knockon.rollouts.registry import MethodSelection
from knockon.simulation.aggregation import ScenarioResult
from knockon.simulation.metrics import EstimatorPerformance
from knockon.simulation.policy import DEFAULT_POLICY
from knockon.simulation.runner import Runner
from knockon.simulation.runs import Runs
from knockon.simulation.scenarios import OneOrMany, build_label_table, build_scenarios, ensure_list
from knockon.simulation.selection import ScenarioEvaluation, evaluate_scenario, select_across_scenarios
from knockon.simulation.tasks import DEFAULT_POPULATION_COUNT, Grid
from knockon.studies.notes import format_comparison_setting, format_estimator_labels, format_simulation_notes
from knockon.studies.rankings import RmseWin
from knockon.studies.recommendation import Recommendation
from knockon.worlds import Dynamics, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_REPLICATION_COUNT = 2000
MONTE_CARLO_INTERVAL_Z_SCORE = 1.96

# The evaluations of one scenario, by contrast.
type _Evaluations = Mapping[str, ScenarioEvaluation]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(SvgResult):
    """The result of `compare`, with one row per scenario, contrast and estimator.

    A column that ends in `_se` is a Monte Carlo standard error. The column `note` has the `notes` that apply
    to the row's scenario and estimator. `save` writes compare.json and compare.svg.

    Attributes:
        recommendation: The selection for all scenarios together.
        by_scenario: The selection for each scenario, indexed by the column `scenario`.
        axes: The columns in which the scenarios differ.
        setting: A description of what was simulated.
        notes: The worlds' caveats, and the exceptions that estimators raised.
    """

    stem = "compare"
    _runs: Sequence[Mapping[str, Runs]]
    recommendation: Recommendation
    by_scenario: tuple[Recommendation, ...]
    axes: tuple[str, ...]
    setting: str
    notes: tuple[str, ...]

    def runs(self) -> pd.DataFrame:
        """Return every replication's estimate and interval, with its population's true effect."""
        tables = {
            (scenario_index, contrast): runs.tidy()
            for scenario_index, runs_by_contrast in enumerate(self._runs)
            for contrast, runs in runs_by_contrast.items()
        }
        keys = ["scenario", "contrast"]
        return pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)

    def find_rmse_wins(self, scenario_index: int = 0) -> set[RmseWin]:
        """Return every pair of estimators whose RMSEs differ significantly in one scenario."""
        return {
            RmseWin(contrast, runs.estimators[winner_index], runs.estimators[loser_index])
            for contrast, runs in self._runs[scenario_index].items()
            for winner_index, loser_index in np.argwhere(
                DEFAULT_POLICY.find_rmse_wins(EstimatorPerformance(runs))
            )
        }

    def format_cells(self) -> pd.DataFrame:
        """Return every estimator's row or, for a grid, only the recommended ones."""
        rows = self._rows
        if self.axes:
            rows = rows[rows.recommended]
            estimator_labels = format_estimator_labels(rows)
        else:
            prefixes = rows.recommended.map({True: "* ", False: ""}).mask(rows.tied, "= ")
            estimator_labels = format_estimator_labels(rows, prefixes)
        keys = rows[[*self.axes, "contrast"]].fillna("-").astype(str)
        return keys.assign(
            estimator=estimator_labels,
            **{name: rows[name].map(format_number) for name in ("truth", "bias", "bias_se", "sd", "rmse")},
            mean_se=rows.mean_std_error.map(format_number),
            coverage=rows.coverage.map(format_percent),
            power=rows.power.map(format_percent),
            failures=rows.failures.astype(str),
        )

    def format_heading(self) -> Sequence[str]:
        lines = [str(self.recommendation), self.recommendation.stability, self.setting]
        return [line for line in lines if line]

    def format_footnotes(self) -> Sequence[str]:
        if self.axes:
            legend = (
                "Each scenario's own recommendation: ! not valid, ? too noisy to judge. "
                "The JSON output lists all estimators."
            )
        else:
            legend = "* recommended, = tied with it, ? too noisy to judge."
        reasons = [f"{contrast}: {reason}" for contrast, reason in self.recommendation.reasons.items()]
        return legend, *reasons, *self.notes

    def plot(self) -> "Figure":
        """Plot RMSE, bias and coverage with 95% Monte Carlo intervals or, for a grid, RMSE by scenario."""
        from knockon.reporting.plots import IntervalMeasure, plot_intervals
        from knockon.studies.plots import plot_scenarios

        rows = self._rows
        if self.axes:
            return plot_scenarios(rows, self.axes)

        def build_measure(name: str, label: str, reference: float) -> IntervalMeasure:
            margin = MONTE_CARLO_INTERVAL_Z_SCORE * rows[f"{name}_se"]
            return IntervalMeasure(label, rows[name], rows[name] - margin, rows[name] + margin, reference)

        measures = [
            build_measure("rmse", "RMSE", reference=0),
            build_measure("bias", "bias", reference=0),
            build_measure("coverage", "coverage", reference=CONFIDENCE_LEVEL),
        ]
        return plot_intervals(rows, measures, highlight=rows.recommended)


def compare(
    world: OneOrMany[World | Dynamics],
    design: OneOrMany[Design | Schedule | None] = None,
    *,
    groups: OneOrMany[int | None] = None,
    size: OneOrMany[int | None] = None,
    mix: OneOrMany[Mapping[str, float] | None] = None,
    effect_scale: OneOrMany[float] = 1,
    missing_ties: OneOrMany[float] = 0,
    exposures: Sequence[Exposure] | None = None,
    reps: int = DEFAULT_REPLICATION_COUNT,
    populations: int = DEFAULT_POPULATION_COUNT,
    refits: bool = True,
    estimators: EstimatorChoice | MethodSelection = None,
    covariates: Sequence[str] | None = None,
    season: int | None = None,
    rng: Seed = None,
    jobs: int | None = None,
    cluster: str | None = None,
    resume: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Simulate an experiment or a roll-out many times on a world, and recommend an estimator.

    Each argument from `world` to `exposures` may be a list. Every combination is then a scenario. `jobs`,
    `cluster` and `resume` never change the result.

    Args:
        world: A twin, a formula world, or a world with dynamics.
        design: The design. Without one, the twin of a table assigns treatment by its fitted propensities.
            For a world with dynamics it is a schedule. The estimators are then the methods of `rollout`,
            and the estimand is the global effect in the last period.
        groups: The number of groups. A twin's default is that of its training data.
        size: The number of units in each group, with the same default.
        mix: The groups' demographic composition, as in `sample`.
        effect_scale: Multiplies every effect. At zero, the column `power` is the size of the test.
        missing_ties: The share of ties that the analyst does not observe.
        exposures: Exposure mappings to compare, in place of one `exposure`.
        reps: The number of replications in each scenario.
        populations: The number of populations to draw from the world. They share the `reps` equally.
        refits: Whether to evaluate the recommendation on a twin's refits too.
        estimators: Names or functions, as in `estimate`.
        covariates: The columns that the regressions adjust for. By default, those named when the data
            were read.
        season: The length of the seasonal cycle, as in `rollout`.
        rng: A seed or a NumPy generator.
        jobs: The number of local workers, or -1 for every core.
        cluster: The address of a Dask scheduler, whose workers replace the local ones.
        resume: A directory for checkpoints. After an interruption, the same call resumes from them.
        **options: The estimand and variance options of `estimate`, such as `exposure` and `contrasts`.

    Returns:
        Each estimator's bias, RMSE, coverage and power, and the recommendation.
    """
    worlds: list[World | Dynamics] = ensure_list(world)
    scenarios = build_scenarios(
        worlds,
        ensure_list(design),
        groups=groups,
        size=size,
        mix=mix,
        exposures=exposures,
        missing_ties=missing_ties,
        effect_scale=effect_scale,
        estimators=estimators,
        covariates=covariates,
        season=season,
        options=options,
    )
    grid = Grid(scenarios, reps, [populations] * len(scenarios), use_refits=refits)
    results = Runner(jobs, cluster, resume).run_grid(grid, rng)
    evaluations = [
        {contrast: evaluate_scenario(contrast, runs) for contrast, runs in result.runs.items()}
        for result in results
    ]
    labels = build_label_table(scenarios)
    rows = _concatenate_rows(evaluations).join(labels, on="scenario")
    row_notes = [
        _format_row_note(results[scenario_index], estimator, worlds)
        for scenario_index, estimator in zip(rows.scenario, rows.estimator, strict=True)
    ]
    caveats = [caveat for source in worlds for caveat in source.caveats]
    return Comparison(
        rows.assign(note=pd.array(row_notes, "str")),
        [result.runs for result in results],
        recommendation=_recommend_across_scenarios(evaluations),
        by_scenario=tuple(map(_recommend_for_scenario, evaluations)),
        axes=tuple(labels.columns),
        setting=format_comparison_setting(results, worlds, reps, populations, list(labels.columns)),
        notes=tuple(dict.fromkeys([*caveats, *format_simulation_notes(results)])),
    )


def _concatenate_rows(evaluations_by_scenario: Sequence[_Evaluations]) -> pd.DataFrame:
    tables = [
        evaluation.rows.assign(scenario=scenario_index)
        for scenario_index, evaluations in enumerate(evaluations_by_scenario)
        for evaluation in evaluations.values()
    ]
    return pd.concat(tables, ignore_index=True)


def _recommend_for_scenario(evaluations: _Evaluations) -> Recommendation:
    return Recommendation(tuple(evaluation.selection for evaluation in evaluations.values()))


def _recommend_across_scenarios(evaluations_by_scenario: Sequence[_Evaluations]) -> Recommendation:
    """Select an estimator for each contrast, over the scenarios that have that contrast."""
    evaluations_by_contrast: dict[str, list[ScenarioEvaluation]] = {}
    for evaluations in evaluations_by_scenario:
        for contrast, evaluation in evaluations.items():
            evaluations_by_contrast.setdefault(contrast, []).append(evaluation)
    return Recommendation(tuple(map(select_across_scenarios, evaluations_by_contrast.values())))


def _format_row_note(
    result: ScenarioResult, estimator: str, worlds: Sequence[World | Dynamics]
) -> str | None:
    # The label `world` counts from one.
    world = worlds[result.scenario.labels["world"] - 1]
    notes = [*format_simulation_notes([result], estimator), *world.caveats]
    return " ".join(dict.fromkeys(notes)) or None
