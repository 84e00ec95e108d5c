"""Splitting a grid of scenarios into tasks whose results do not depend on where or when they run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

import numpy as np

from knockon.errors import InputError, check_minimum
from knockon.numerics.arrays import Floats
from knockon.simulation.replication import PAIRED_REPLICATION_COUNT, EstimatorError, Setup, run_replications
from knockon.simulation.runs import compute_refit_change
from knockon.simulation.scenarios import Scenario
from knockon.simulation.worker_cache import WorkerCache
from knockon.worlds import Population

DEFAULT_POPULATION_COUNT = 10
MIN_REPLICATION_COUNT = 2
MAX_REPLICATION_COUNT = 200_000
MAX_TOTAL_REPLICATION_COUNT = 2_000_000
# Larger tasks amortize drawing the population better, but lose more work when they are interrupted.
MAX_SETUPS_PER_TASK = 16


class RandomStream(IntEnum):
    """The independent random streams of a task. The values are part of their seeds."""

    POPULATION = 0
    TRIAL = 1
    REPLICATIONS = 2


class Task(NamedTuple):
    """One population to draw, and the scenarios to run on it."""

    seed: int
    population_index: int
    scenario_indices: tuple[int, ...]

    def create_rng(self, stream: RandomStream) -> np.random.Generator:
        """Return a generator at the start of `stream`. It does not depend on the scenarios."""
        return np.random.default_rng([self.seed, self.population_index, stream.value])


class TaskResult(NamedTuple):
    """The results of one scenario on one population.

    Attributes:
        contrasts: The names of the C contrasts.
        inapplicable_estimators: By contrast, the estimators that are not meant for it.
        refit_index: The refit that was evaluated on this population, if any.
        unit_count: The size of the population.
        notes: The caveats of the population and the trial.
        errors: The last exception of each estimator that raised one.
        values: Shape (C, V, E, R).
        refit_changes: The result of `compute_refit_change`, shape (1, C, 2, E), or empty without a refit.
    """

    contrasts: list[str]
    inapplicable_estimators: dict[str, Sequence[str]]
    refit_index: int | None
    unit_count: int
    notes: Sequence[str]
    errors: dict[str, EstimatorError]
    values: Floats
    refit_changes: Floats


@dataclass(frozen=True)
class Grid:
    """The scenarios to simulate.

    All scenarios use common random numbers. Their differences are therefore more precise than their Monte
    Carlo errors suggest, and adding a scenario does not change the others.

    Attributes:
        scenarios: In the order of `build_scenarios`.
        replication_count: The number of replications of each scenario, divided among its populations.
        population_counts: The number of populations of each scenario.
        use_refits: Whether to evaluate the refits of a twin too.
    """

    scenarios: Sequence[Scenario]
    replication_count: int
    population_counts: Sequence[int]
    use_refits: bool

    def __post_init__(self) -> None:
        check_replication_count(self.replication_count, len(self.scenarios))
        check_minimum(1, populations=min(self.population_counts))

    @property
    def relative_cost(self) -> int:
        """The approximate run time, in replications of a one-period experiment."""
        return self.replication_count * sum(scenario.setup.relative_cost for scenario in self.scenarios)

    def build_tasks(self, seed: int) -> list[Task]:
        """Return the tasks in order of population, so that an error in any scenario is raised early."""
        scenario_groups = list(self._iter_scenario_groups())
        population_count = min(max(self.population_counts), self.replication_count)
        return [
            Task(seed, population_index, scenario_indices)
            for population_index in range(population_count)
            for scenario_indices in scenario_groups
            if population_index < self.population_counts[scenario_indices[0]]
        ]

    def run_task(self, task: Task, cache: WorkerCache | None = None) -> list[TaskResult]:
        """Draw the task's population, and return one result for each of its scenarios.

        Args:
            cache: The cache of a worker that runs several tasks on this grid object. By default the task
                has its own.
        """
        cache = cache or WorkerCache()
        scenarios = [self.scenarios[index] for index in task.scenario_indices]
        first_setup = scenarios[0].setup
        population = first_setup.world.draw(
            first_setup.population_spec, task.create_rng(RandomStream.POPULATION)
        )
        results: list[TaskResult] = []
        for setup, setup_scenarios in groupby(scenarios, lambda scenario: scenario.setup):
            effect_scales = [scenario.effect_scale for scenario in setup_scenarios]
            results.extend(self._run_setup(task, population, setup, effect_scales, cache))
        return results

    def _iter_scenario_groups(self) -> Iterator[tuple[int, ...]]:
        """Yield the indices of scenarios that share a population. A setup's scenarios stay together."""
        setups = [scenario.setup for scenario in self.scenarios]

        def get_population_key(index: int) -> object:
            return id(setups[index].world), setups[index].population_spec

        for _, scenario_indices in groupby(range(len(setups)), get_population_key):
            indices_by_setup = [list(indices) for _, indices in groupby(scenario_indices, setups.__getitem__)]
            task_count = math.ceil(len(indices_by_setup) / MAX_SETUPS_PER_TASK)
            for setup_indices in np.array_split(range(len(indices_by_setup)), task_count):
                yield tuple(index for setup_index in setup_indices for index in indices_by_setup[setup_index])

    def _run_setup(
        self,
        task: Task,
        population: Population,
        setup: Setup,
        effect_scales: Sequence[float],
        cache: WorkerCache,
    ) -> Iterator[TaskResult]:
        """Yield the result of `setup` on `population` at each effect scale."""
        population_count = self.population_counts[task.scenario_indices[0]]
        replication_count = len(range(task.population_index, self.replication_count, population_count))
        paired_count = min(replication_count, PAIRED_REPLICATION_COUNT)
        refit_index = (
            task.population_index % setup.refit_count if self.use_refits and setup.refit_count else None
        )
        trial, *refit_trials = setup.build_trials(
            population, refit_index, task.create_rng(RandomStream.TRIAL), cache
        )

        rng = task.create_rng(RandomStream.REPLICATIONS)
        results = run_replications(trial, setup.estimators, replication_count, effect_scales, rng)
        refit_results = []
        for refit_trial in refit_trials:
            # Restarting the stream gives the refit the same assignments.
            rng = task.create_rng(RandomStream.REPLICATIONS)
            refit_results.append(
                run_replications(refit_trial, setup.estimators, paired_count, effect_scales, rng)
            )

        for result, *paired_results in zip(results, *refit_results, strict=True):
            paired_values = result.values[..., :paired_count]
            refit_changes = [compute_refit_change(paired_values, paired.values) for paired in paired_results]
            yield TaskResult(
                contrasts=list(trial.truth),
                inapplicable_estimators=dict(trial.inapplicable_estimators),
                refit_index=refit_index,
                unit_count=len(population.network),
                notes=[*population.data.notes, *trial.notes],
                errors=result.errors,
                values=result.values,
                refit_changes=np.array(refit_changes),
            )


def check_replication_count(replication_count: int, scenario_count: int = 1) -> None:
    """Raise InputError if `replication_count` is out of range, for one scenario or in total."""
    check_minimum(MIN_REPLICATION_COUNT, reps=replication_count)
    total_count = replication_count * scenario_count
    if replication_count > MAX_REPLICATION_COUNT or total_count > MAX_TOTAL_REPLICATION_COUNT:
        raise InputError(
            f"The limit on `reps` is {MAX_REPLICATION_COUNT:,}, and {MAX_TOTAL_REPLICATION_COUNT:,} over all "
            f"scenarios; got {replication_count:,}, and {total_count:,} in total."
        )
