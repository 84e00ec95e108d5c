"""Worlds whose outcomes evolve over periods.

The noise does not depend on the assignment, so runs under two assignments are paired.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from knockon.data import Experiment, Network
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.worlds.base import World
from knockon.worlds.graphs import GeometricNetwork, ensure_world

BURN_IN_PERIOD_COUNT = 40
SEASON_LENGTH = 7
DRIFT_HARMONIC_COUNT = 3
DISTURBANCE_NAMES = ("noise", "shocks", "trend", "season", "drift")


class DynamicsState(NamedTuple):
    """The inputs of one transition. Each array has shape (..., N).

    Attributes:
        outcome: The outcomes in the previous period.
        treatment: The assignment in the new period.
        trait: A standard normal unit effect, which is constant over periods.
        shock: Standard normal noise, which is drawn independently for each period.
    """

    network: Network
    outcome: Floats
    treatment: Bools
    trait: Floats
    shock: Floats

    @property
    def neighbour_mean_outcome(self) -> Floats:
        return self.network.average_neighbours(self.outcome)

    @property
    def neighbour_treated_share(self) -> Floats:
        return self.network.average_neighbours(self.treatment)


@dataclass(frozen=True)
class Dynamics(ABC):
    """A transition rule from one period's outcomes to the next. To add one, implement `step`.

    Attributes:
        network: The user's data, or any world (including a twin) that supplies the networks.
        noise: The standard deviation of the measurement error in the outcomes.
        shocks: The standard deviation of a shock that is common to all units in a period, and propagates.
        trend: The standard deviation of the slope of a linear trend in the common shocks.
        season: The amplitude of a weekly cycle in the common shocks.
        drift: The standard deviation of a smooth curve that is added to all the measured outcomes.
    """

    network: Experiment | World = field(default_factory=GeometricNetwork)
    _: KW_ONLY
    noise: float = 0.0
    shocks: float = 0.0
    trend: float = 0.0
    season: float = 0.0
    drift: float = 0.0
    name: ClassVar[str] = "given"
    caveats: ClassVar[tuple[str, ...]] = ("A method without intervals counts as failing in every run.",)

    @abstractmethod
    def step(self, now: DynamicsState) -> Floats:
        """Return the outcomes in the new period, shape (..., N)."""

    @property
    def network_world(self) -> World:
        """The world that supplies the networks."""
        return ensure_world(self.network)

    def describe(self) -> str:
        """Return a phrase that completes "simulated on ..."."""
        description = f"{self.name} dynamics"
        if disturbances := [name for name in DISTURBANCE_NAMES if getattr(self, name)]:
            description += f" with {', '.join(disturbances)}"
        return f"{description} on {self.network_world.describe()}"

    def run(self, network: Network, treatment: Bools, rng: np.random.Generator) -> Floats:
        """Simulate the outcomes, after a burn-in with no unit treated.

        Args:
            treatment: Assignments, shape (..., N, T). All share one initial state and one draw of the noise.

        Returns:
            The measured outcomes, shape (..., N, T).
        """
        unit_count = len(network)
        period_count = treatment.shape[-1]
        periods = np.arange(-BURN_IN_PERIOD_COUNT, period_count)
        common_shocks = self._draw_common_shocks(periods, rng)
        trait = rng.normal(size=unit_count)
        outcomes = np.empty(treatment.shape)
        outcome: Floats = np.zeros(unit_count)
        for period, common_shock in zip(periods.tolist(), common_shocks, strict=True):
            assignment = treatment[..., period] if period >= 0 else np.zeros(unit_count, dtype=bool)
            shock = rng.normal(size=unit_count)
            outcome = self.step(DynamicsState(network, outcome, assignment, trait, shock)) + common_shock
            if period >= 0:
                outcomes[..., period] = outcome
        drift_curve = _draw_smooth_curve(period_count, rng)
        errors = self.noise * rng.normal(size=(unit_count, period_count)) if self.noise else 0
        return outcomes + errors + self.drift * drift_curve / drift_curve.std()

    def _draw_common_shocks(self, periods: Ints, rng: np.random.Generator) -> Floats:
        """Return each period's shock to all units: white noise, a linear trend and a seasonal cycle."""
        white_noise = self.shocks * rng.normal(size=len(periods))
        trend = self.trend * rng.normal() * periods
        season = self.season * np.sin(2 * np.pi * (periods / SEASON_LENGTH + rng.random()))
        return white_noise + trend + season


def _draw_smooth_curve(period_count: int, rng: np.random.Generator) -> Floats:
    """Return a sum of low-frequency sine waves with random amplitudes and phases, shape (T,)."""
    harmonics = np.arange(1, DRIFT_HARMONIC_COUNT + 1)[:, None]
    offsets = 2 * rng.random((DRIFT_HARMONIC_COUNT, 1))
    phases = np.pi * harmonics * (np.linspace(0, 1, period_count) + offsets)
    return rng.normal(size=DRIFT_HARMONIC_COUNT) @ (np.sin(phases) / harmonics)


@dataclass(frozen=True, kw_only=True)
class LinearInMeans(Dynamics):
    """Outcomes that are linear in the neighbours' previous mean outcome.

    Attributes:
        spillover: Maps the treated share of a unit's neighbours to its effect. The default is the identity.
        persistence: The coefficient of the neighbours' previous mean outcome.
        direct: The coefficient of own treatment.
    """

    spillover: Callable[[Floats], Floats] = np.positive
    persistence: float = 0.8
    direct: float = 1.0
    name = "linear-in-means"

    def describe(self) -> str:
        shape = getattr(self.spillover, "__name__", "").strip("_<>")
        if shape in ("positive", "lambda", ""):
            return super().describe()
        return f"{super().describe()}, with a {shape} spillover"

    def step(self, now: DynamicsState) -> Floats:
        effect = self.direct * now.treatment + self.spillover(now.neighbour_treated_share)
        return -1 + self.persistence * now.neighbour_mean_outcome + effect + 0.1 * now.shock


@dataclass(frozen=True, kw_only=True)
class Independent(Dynamics):
    """No interference: each unit's outcome is a first-order autoregression.

    Attributes:
        persistence: The coefficient of the unit's own previous outcome.
        direct: The coefficient of own treatment.
    """

    persistence: float = 0.3
    direct: float = 0.5
    name = "independent"

    def step(self, now: DynamicsState) -> Floats:
        return now.trait + self.persistence * now.outcome + self.direct * now.treatment + now.shock


class Contagion(Dynamics):
    """A binary outcome whose log-odds increase with the neighbours' previous mean outcome."""

    name = "contagion"

    def step(self, now: DynamicsState) -> Floats:
        log_odds = (
            -2.2
            + 0.5 * now.trait
            + 2.5 * now.neighbour_mean_outcome
            + 0.8 * now.outcome
            + 0.6 * now.treatment
        )
        return (special.ndtr(now.shock) < special.expit(log_odds)).astype(float)


class Market(Dynamics):
    """Treatment raises a unit's demand, and total demand congests a shared supply."""

    name = "market"

    def step(self, now: DynamicsState) -> Floats:
        demand = np.exp(0.5 * now.trait + 0.3 * now.shock) * (1 + 0.3 * now.treatment)
        load = 0.35 * demand.mean(axis=-1, keepdims=True) + 0.5 * now.outcome.mean(axis=-1, keepdims=True)
        return demand / (1 + load**3)


# Spillover functions are named after their shape, which `LinearInMeans.describe` prints.
def _sine(share: Floats) -> Floats:
    return np.sin(np.pi * share)


def _saturating(share: Floats) -> Floats:
    return 1 - np.exp(-4 * share)


def _threshold(share: Floats) -> Floats:
    return 2.0 * (share > 0.7)


DYNAMIC_WORLDS: dict[str, Dynamics] = {
    "linear": LinearInMeans(),
    "sin": LinearInMeans(spillover=_sine),
    "saturating": LinearInMeans(spillover=_saturating),
    "threshold": LinearInMeans(spillover=_threshold),
    "measurement-noise": LinearInMeans(noise=5),
    "season": LinearInMeans(season=0.3, trend=0.004, shocks=0.05),
    "no-interference": Independent(shocks=0.03),
    "contagion": Contagion(),
    "market": Market(),
    "drift": Independent(direct=0, drift=0.3),
}
