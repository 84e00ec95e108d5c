"""Simulated roll-outs for the tests of `knockon.rollouts`."""

from typing import NamedTuple

import numpy as np

import knockon as ko
from knockon.designs import Staggered
from knockon.worlds import PopulationSpec
from tests.support.paths import CASE_DIRECTORY

PANEL_CASE_DIRECTORIES = sorted(CASE_DIRECTORY.glob("panel_*"))
DEFAULT_SCHEDULE = Staggered()


class SimulatedRollout(NamedTuple):
    """Outcomes and treatments of shape (units, periods), and the network that generated them."""

    outcomes: np.ndarray
    treatment: np.ndarray
    network: ko.Network

    @property
    def panel(self):
        return ko.Panel.from_arrays(self.outcomes, self.treatment)


def simulate_rollout(world, schedule=DEFAULT_SCHEDULE, unit_count=1000):
    rng = np.random.default_rng(0)
    network = world.network_world.draw(PopulationSpec(size=unit_count), rng).network
    treatment = schedule.draw(unit_count, rng)
    return SimulatedRollout(world.run(network, treatment, rng), treatment, network)


def estimate_rows(outcomes, treatment, **options):
    """Return the tidy result of `rollout` for arrays of shape (units, periods)."""
    return ko.rollout(ko.Panel.from_arrays(outcomes, treatment), **options).tidy()


def estimate_last_row(outcomes, treatment, **options):
    return estimate_rows(outcomes, treatment, **options).iloc[-1]
