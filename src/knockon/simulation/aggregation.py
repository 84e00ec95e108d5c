"""Combining the results of tasks into one result per scenario."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from knockon.estimators.registry import is_built_in
from knockon.numerics.arrays import Floats
from knockon.simulation.replication import EstimatorError, EstimatorFunctions
from knockon.simulation.runs import Runs
from knockon.simulation.scenarios import Scenario
from knockon.simulation.tasks import Task, TaskResult


class ScenarioResult(NamedTuple):
    """The results of one scenario over all its populations.

    Attributes:
        runs: By contrast.
        mean_unit_count: The mean size of the populations.
        notes: The distinct caveats of the populations and trials.
        errors: The last exception of each estimator that raised one.
        omitted_contrasts: For each estimator that reports only some contrasts, the others. Their `runs`
            do not include it.
    """

    scenario: Scenario
    runs: dict[str, Runs]
    mean_unit_count: float
    notes: list[str]
    errors: dict[str, EstimatorError]
    omitted_contrasts: dict[str, list[str]]


def aggregate_results(
    scenarios: Sequence[Scenario], completed_tasks: Iterable[tuple[Task, list[TaskResult]]]
) -> list[ScenarioResult]:
    """Return one result per scenario. `completed_tasks` must be in the order of `Grid.build_tasks`."""
    results_by_scenario = defaultdict[int, list[TaskResult]](list)
    for task, task_results in completed_tasks:
        for scenario_index, result in zip(task.scenario_indices, task_results, strict=True):
            results_by_scenario[scenario_index].append(result)
    # `pop` frees each scenario's arrays as soon as they are concatenated.
    return [
        _aggregate_scenario(scenario, results_by_scenario.pop(index))
        for index, scenario in enumerate(scenarios)
    ]


def _aggregate_scenario(scenario: Scenario, results: Sequence[TaskResult]) -> ScenarioResult:
    estimators = scenario.setup.estimators
    contrasts = dict.fromkeys(contrast for result in results for contrast in result.contrasts)
    runs = {contrast: _concatenate_runs(list(estimators), contrast, results) for contrast in contrasts}
    for result in results:
        for contrast, inapplicable_estimators in result.inapplicable_estimators.items():
            runs[contrast] = runs[contrast].drop_estimators(inapplicable_estimators)
    omitted_contrasts = _find_omitted_contrasts(estimators, runs)
    for estimator, omitted in omitted_contrasts.items():
        for contrast in omitted:
            runs[contrast] = runs[contrast].drop_estimators([estimator])
    return ScenarioResult(
        scenario,
        runs={
            contrast: contrast_runs for contrast, contrast_runs in runs.items() if contrast_runs.estimators
        },
        mean_unit_count=float(np.mean([result.unit_count for result in results])),
        notes=list(dict.fromkeys(note for result in results for note in result.notes)),
        errors={name: error for result in results for name, error in result.errors.items()},
        omitted_contrasts=omitted_contrasts,
    )


def _find_omitted_contrasts(estimators: EstimatorFunctions, runs: Mapping[str, Runs]) -> dict[str, list[str]]:
    """Return the contrasts that each user-defined estimator never reports, provided that it reports some.

    An estimator that reports no contrast at all has failed, and so has a built-in one that omits a contrast.
    """
    omitted_contrasts = {}
    for name, function in estimators.items():
        if is_built_in(function):
            continue
        applicable = [contrast for contrast in runs if name in runs[contrast].estimators]
        omitted = [contrast for contrast in applicable if not runs[contrast].has_estimates(name)]
        if 0 < len(omitted) < len(applicable):
            omitted_contrasts[name] = omitted
    return omitted_contrasts


def _concatenate_runs(estimators: list[str], contrast: str, results: Sequence[TaskResult]) -> Runs:
    """Join the populations that have `contrast`, averaging the changes of those that share a refit."""
    values = []
    population_indices = []
    changes_by_refit = defaultdict[int | None, list[Floats]](list)
    for population_index, result in enumerate(results):
        if contrast not in result.contrasts:
            continue
        contrast_index = result.contrasts.index(contrast)
        values.append(result.values[contrast_index])
        population_indices.append(np.full(result.values.shape[-1], population_index))
        changes_by_refit[result.refit_index].extend(change[contrast_index] for change in result.refit_changes)
    refit_changes = [np.mean(changes, axis=0) for changes in changes_by_refit.values() if changes]
    return Runs(
        estimators, np.concatenate(values, axis=-1), np.concatenate(population_indices), refit_changes
    )
