"""The replication loop. It does not depend on networks, so experiments and roll-outs share it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from knockon.designs import Design, Schedule
from knockon.errors import FunctionError, InputError
from knockon.estimators import Row
from knockon.numerics.arrays import Floats
from knockon.runtime.parallel import raise_if_cancelled
from knockon.simulation.runs import ROW_FIELDS, VALUE_NAMES
from knockon.simulation.worker_cache import WorkerCache
from knockon.worlds import Population, PopulationSpec, World

# The number of replications that are repeated on a refit. A trial must draw these first, so that their
# assignments do not depend on how many replications follow.
PAIRED_REPLICATION_COUNT = 12

type EstimatorFunctions = Mapping[str, Callable[[Any], Iterable[Row]]]


class ReplicationBatch(Protocol):
    """The observed data of one or more replications, which is the argument of an estimator."""

    def __len__(self) -> int: ...

    def split(self) -> Iterable[Self]:
        """Return one batch for each replication."""


class Trial(ABC):
    """One population under one design, from which any number of replications can be drawn.

    Attributes:
        truth: The true effect, by contrast.
        notes: Caveats to report with the results.
        inapplicable_estimators: By contrast, the estimators that are not meant for it. They get no row for
            it, rather than a row of failures.
    """

    truth: Mapping[str, float]
    notes: Sequence[str] = ()
    inapplicable_estimators: Mapping[str, Sequence[str]] = MappingProxyType({})

    @abstractmethod
    def iter_batches(
        self, replication_count: int, effect_scales: Sequence[float], rng: np.random.Generator, /
    ) -> Iterator[Iterable[ReplicationBatch]]:
        """Yield each batch once per effect scale, with the same assignments and noise at every scale."""


@dataclass(frozen=True, eq=False)
class Setup(ABC):
    """The specification of a simulation: how to draw populations, and how to turn one into a trial.

    Attributes:
        world: The world from which populations are drawn.
        population_spec: Their size and composition.
        estimators: The estimators to run, by name.
        design: The assignment mechanism.
        relative_cost: The approximate time of one replication, relative to that of a one-period experiment.
    """

    world: World
    population_spec: PopulationSpec
    estimators: EstimatorFunctions
    design: Design | Schedule
    relative_cost: ClassVar[int] = 1

    @property
    def refit_count(self) -> int:
        """The number of refits of the world on which a selection can be evaluated."""
        return 0

    @abstractmethod
    def build_trials(
        self, population: Population, refit_index: int | None, rng: np.random.Generator, cache: WorkerCache, /
    ) -> list[Trial]:
        """Return the population's trial, followed by its trial under `refit_index` if that is not None."""


class EstimatorError(NamedTuple):
    """An exception that an estimator raised. `type_name` is None if `message` already includes the type."""

    type_name: str | None
    message: str


class ReplicationResult(NamedTuple):
    """The results of one trial at one effect scale.

    Attributes:
        values: Shape (C, V, E, R), with NaN where an estimator gave no value.
        errors: The last exception of each estimator that raised one.
    """

    values: Floats
    errors: dict[str, EstimatorError]


def scale_effect(outcome: Floats, untreated_outcome: Floats, effect_scale: float) -> Floats:
    """Return `outcome` with its difference from `untreated_outcome` multiplied by `effect_scale`."""
    if effect_scale == 1:
        return outcome
    return untreated_outcome + effect_scale * (outcome - untreated_outcome)


def run_replications(
    trial: Trial,
    estimators: EstimatorFunctions,
    replication_count: int,
    effect_scales: Sequence[float],
    rng: np.random.Generator,
) -> list[ReplicationResult]:
    """Run every estimator on replications of `trial`, and return one result per effect scale.

    An exception in an estimator counts as a failure of the replication that raised it, and does not affect
    other estimators. An InputError about the analysis itself and a MemoryError propagate.
    """
    recorders = [_Recorder(trial.truth, estimators, replication_count, scale) for scale in effect_scales]
    start = 0
    for batches_by_scale in trial.iter_batches(replication_count, effect_scales, rng):
        for recorder, batch in zip(recorders, batches_by_scale, strict=True):
            raise_if_cancelled()
            for name in estimators:
                recorder.record_batch(name, batch, start)
        start += len(batch)
    return [ReplicationResult(recorder.values, recorder.errors) for recorder in recorders]


class _Recorder:
    """Collects the estimators' rows and exceptions at one effect scale."""

    def __init__(
        self,
        truth: Mapping[str, float],
        estimators: EstimatorFunctions,
        replication_count: int,
        effect_scale: float,
    ) -> None:
        self.estimators = estimators
        self.estimator_indices = {name: index for index, name in enumerate(estimators)}
        self.contrast_indices = {contrast: index for index, contrast in enumerate(truth)}
        self.errors: dict[str, EstimatorError] = {}
        self.values = np.full((len(truth), len(VALUE_NAMES), len(estimators), replication_count), np.nan)
        # Adding 0.0 turns -0.0 into 0.0.
        scaled_truth = effect_scale * np.reshape(list(truth.values()), (-1, 1, 1)) + 0.0
        self.values[:, VALUE_NAMES.index("truth")] = scaled_truth

    def record_batch(self, estimator: str, batch: ReplicationBatch, start: int) -> None:
        """Run `estimator` on `batch`, whose first replication has index `start`.

        If it raises, it is run again on each replication separately, so that only the affected ones fail.
        """
        try:
            for row in list(self.estimators[estimator](batch)):
                self._record_row(estimator, row, slice(start, start + len(batch)))
            return
        except FunctionError as error:
            self.errors[estimator] = EstimatorError(None, str(error))
        except InputError, MemoryError:
            raise
        except Exception as error:  # A user's estimator may raise anything.
            self.errors[estimator] = EstimatorError(type(error).__name__, str(error))
        if len(batch) > 1:
            for offset, replication in enumerate(batch.split()):
                self.record_batch(estimator, replication, start + offset)

    def _record_row(self, estimator: str, row: Row, replications: slice) -> None:
        contrast_values = self.values[self.contrast_indices[row.contrast]]
        row_values = np.vstack([getattr(row, name) for name in ROW_FIELDS])
        contrast_values[: len(ROW_FIELDS), self.estimator_indices[estimator], replications] = row_values
