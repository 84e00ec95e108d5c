"""Running a grid in threads, in processes or on a cluster, with optional checkpoints."""

import logging
import os
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from knockon.designs import Draws
from knockon.errors import InputError
from knockon.numerics.arrays import Seed
from knockon.runtime.parallel import (
    CompletedTasks,
    resolve_worker_count,
    run_in_processes,
    run_in_threads,
    run_on_cluster,
    serialize_function,
)
from knockon.runtime.progress import show_progress
from knockon.simulation.aggregation import ScenarioResult, aggregate_results
from knockon.simulation.checkpoints import CheckpointStore
from knockon.simulation.tasks import Grid, Task, TaskResult
from knockon.simulation.worker_cache import WorkerCache

log = logging.getLogger(__name__)

# Processes take seconds to start, so a grid with a lower `relative_cost` runs in threads.
MIN_COST_FOR_PROCESSES = 5000


@dataclass(frozen=True)
class Runner:
    """The execution options of `compare` and `plan`, none of which affects the results.

    Attributes:
        jobs: The number of local workers.
        cluster: The address of a Dask scheduler, whose workers replace the local ones.
        resume: The directory that holds checkpoints until the grid is complete.
    """

    jobs: int | None = None
    cluster: str | None = None
    resume: str | os.PathLike[str] | None = None

    def run_grid(self, grid: Grid, rng: Seed) -> list[ScenarioResult]:
        """Return one result per scenario. If `rng` is None, a resumed grid keeps its earlier seed."""
        serialized_grid = self._serialize_grid(grid)
        store = None
        if serialized_grid and self.resume is not None:
            store = CheckpointStore.from_grid(Path(self.resume), serialized_grid, _list_input_files(grid))
        tasks = grid.build_tasks(_choose_seed(rng, store))
        results = store.read_results(tasks) if store else {}
        if results:
            log.info("Resuming, with %d of %d tasks already done.", len(results), len(tasks))

        pending_tasks = [task for task in tasks if task not in results]
        with (
            show_progress("Rerunning the experiment", len(pending_tasks)) as advance,
            closing(self._start_tasks(grid, serialized_grid, pending_tasks)) as completed_tasks,
        ):
            for task, task_results in completed_tasks:
                results[task] = task_results
                if store:
                    store.write_results(task, task_results)
                advance(1)
        scenario_results = aggregate_results(grid.scenarios, ((task, results.pop(task)) for task in tasks))
        if store:
            store.delete_checkpoints()
        return scenario_results

    def _prefers_processes(self, grid: Grid) -> bool:
        return resolve_worker_count(self.jobs) > 1 and grid.relative_cost >= MIN_COST_FOR_PROCESSES

    def _serialize_grid(self, grid: Grid) -> bytes | None:
        """Pickle `grid.run_task`. Return None if the grid will run in threads without checkpoints."""
        is_required = bool(self.cluster) or self.resume is not None
        if not (is_required or self._prefers_processes(grid)):
            return None
        serialized_grid = serialize_function(grid.run_task)
        if is_required and serialized_grid is None:
            raise InputError(
                "To run on a cluster, or to resume, your own functions and worlds must be picklable."
            )
        return serialized_grid

    def _start_tasks(
        self, grid: Grid, serialized_grid: bytes | None, tasks: list[Task]
    ) -> CompletedTasks[Task, list[TaskResult]]:
        if serialized_grid and self.cluster:
            return run_on_cluster(serialized_grid, tasks, self.cluster)
        if serialized_grid and self._prefers_processes(grid):
            return run_in_processes(serialized_grid, tasks, self.jobs)
        return run_in_threads(partial(grid.run_task, cache=WorkerCache()), tasks, self.jobs)


def _choose_seed(rng: Seed, store: CheckpointStore | None) -> int:
    if rng is None and store and (earlier_seed := store.find_latest_seed()):
        return earlier_seed
    return int(np.random.default_rng(rng).integers(1, 2**63))


def _list_input_files(grid: Grid) -> set[Path]:
    """Return the files of assignments that the grid's tasks will read."""
    designs = (scenario.setup.design for scenario in grid.scenarios)
    sources = (design.source for design in designs if isinstance(design, Draws))
    return {Path(source) for source in sources if isinstance(source, str | os.PathLike)}
