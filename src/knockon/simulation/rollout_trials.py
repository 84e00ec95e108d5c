"""Roll-outs as trials for the replication loop: the design is a schedule, and the estimators are methods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from knockon.data import Network
from knockon.data.panel import Panel, Series
from knockon.designs.schedules import Schedule
from knockon.errors import InputError
from knockon.estimands.contrasts import GLOBAL
from knockon.estimators import Row
from knockon.numerics.arrays import Floats
from knockon.rollouts import Method
from knockon.simulation.replication import EstimatorFunctions, Setup, Trial, scale_effect
from knockon.simulation.runs import ROW_FIELDS
from knockon.simulation.worker_cache import WorkerCache
from knockon.worlds import Dynamics, Population

# The number of noise realizations over which the true effect is averaged.
TRUTH_SIMULATION_COUNT = 8
MAX_UNIT_PERIOD_COUNT = 20_000_000


@dataclass(frozen=True)
class RolloutBatch:
    """A batch of exactly one replication of a roll-out."""

    series: Series

    def __len__(self) -> int:
        return 1

    def split(self) -> Iterator[RolloutBatch]:
        yield self


@dataclass(frozen=True)
class RolloutTrial(Trial):
    """A roll-out on one network. Every replication draws its own assignment and noise."""

    dynamics: Dynamics
    schedule: Schedule
    network: Network
    truth: Mapping[str, float]

    def iter_batches(
        self, replication_count: int, effect_scales: Sequence[float], rng: np.random.Generator
    ) -> Iterator[Iterator[RolloutBatch]]:
        for _ in range(replication_count):
            treatment = self.schedule.draw(len(self.network), rng)
            if set(effect_scales) == {1}:
                outcome = self.dynamics.run(self.network, treatment, rng)
                # At scale 1 the untreated outcome is not used, so it is not simulated.
                untreated_outcome = outcome
            else:
                assignments = np.stack([treatment, np.zeros_like(treatment)])
                outcome, untreated_outcome = self.dynamics.run(self.network, assignments, rng)
            outcomes = (scale_effect(outcome, untreated_outcome, scale) for scale in effect_scales)
            yield (RolloutBatch(Panel.from_arrays(values, treatment).outcomes[0]) for values in outcomes)


@dataclass(frozen=True, eq=False)
class RolloutSetup(Setup):
    """A simulation whose estimand is the global effect in the schedule's last period."""

    design: Schedule
    dynamics: Dynamics
    relative_cost = 25

    def build_trials(
        self, population: Population, refit_index: int | None, rng: np.random.Generator, cache: WorkerCache
    ) -> list[Trial]:
        network = population.network
        period_count = len(self.design.probabilities)
        if len(network) * period_count > MAX_UNIT_PERIOD_COUNT:
            raise InputError(
                f"A simulated roll-out may have at most {MAX_UNIT_PERIOD_COUNT:,} units times periods; "
                f"got {len(network):,} units and {period_count:,} periods."
            )
        final_effects = [
            simulate_global_effect(self.dynamics, self.design, network, rng)[-1]
            for _ in range(TRUTH_SIMULATION_COUNT)
        ]
        return [RolloutTrial(self.dynamics, self.design, network, {GLOBAL: float(np.mean(final_effects))})]


def simulate_global_effect(
    dynamics: Dynamics, schedule: Schedule, network: Network, rng: np.random.Generator
) -> Floats:
    """Simulate the global effect in each period, shape (T,), for one realization of the noise.

    It is the difference in mean outcome between treating every unit from the schedule's first treated period
    and treating none.
    """
    has_started = np.maximum.accumulate(schedule.probabilities) > 0
    paths = np.stack([has_started, np.zeros_like(has_started)])
    assignments = np.broadcast_to(paths[:, None], (len(paths), len(network), len(has_started)))
    all_treated_mean, none_treated_mean = dynamics.run(network, assignments, rng).mean(axis=1)
    return all_treated_mean - none_treated_mean


def adapt_methods(methods: Mapping[str, Method]) -> EstimatorFunctions:
    """Wrap roll-out methods as estimators of the global effect in the last period."""
    return {name: partial(_estimate_last_period, method) for name, method in methods.items()}


def _estimate_last_period(method: Method, batch: RolloutBatch) -> list[Row]:
    try:
        total_effect = method(batch.series).total
    except InputError as error:
        # An InputError would abort the simulation, but only this method fails under this schedule.
        raise ValueError(error) from error
    return [Row(GLOBAL, **{name: getattr(total_effect, name)[-1:] for name in ROW_FIELDS})]
