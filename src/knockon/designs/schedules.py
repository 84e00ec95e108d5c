"""Roll-out designs over T periods: untreated baseline periods, followed by stages of equal length."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from knockon.data.panel import check_period_count
from knockon.errors import InputError, check_minimum
from knockon.numerics.arrays import Bools, Floats


@dataclass(frozen=True)
class Schedule(ABC):
    """Treatment probabilities by stage. A subclass must implement `draw`.

    Attributes:
        shares: The treatment probability in each stage.
        periods: The number of periods after the baseline.
        baseline: The number of initial periods, in which no unit is treated.
    """

    shares: Sequence[float] = (0.1, 0.2, 0.4, 0.5)
    _: KW_ONLY
    periods: int = 40
    baseline: int = 1

    def __post_init__(self) -> None:
        check_minimum(0, baseline=self.baseline)
        if self.periods < len(self.shares):
            raise InputError(
                f"The {len(self.shares)} stages need as many periods, but `periods` is {self.periods}. "
                "Increase it, or give fewer `shares`."
            )
        check_period_count(self.baseline + self.periods)
        if not all(0 <= share <= 1 for share in self.shares) or not any(self.shares):
            raise InputError(
                f"`shares` must lie from 0 to 1, and one must be positive; got {self._format_shares(', ')}."
            )

    def __str__(self) -> str:
        return f"a {self._name} schedule ({self._format_shares(', ')} over {self.periods} periods)"

    @property
    def kind(self) -> str:
        """A short name for tables, such as "staggered 0.1,0.5"."""
        return f"{self._name} {self._format_shares(',')}"

    @property
    def treated_share(self) -> float:
        """The maximum treated share in any period."""
        return max(self.shares)

    @property
    def probabilities(self) -> Floats:
        """The treatment probability in each period, shape (T,)."""
        return self._expand_to_periods(self.shares)

    @abstractmethod
    def draw(self, units: int, rng: np.random.Generator) -> Bools:
        """Draw one assignment of `units` units, shape (units, T)."""

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    def _format_shares(self, separator: str) -> str:
        return separator.join(f"{share:g}" for share in self.shares)

    def _expand_to_periods(self, stage_values: Sequence[float] | Bools) -> Floats:
        """Repeat the value of each stage over its periods, after zeros for the baseline; shape (T,)."""
        stages = np.arange(self.periods) * len(self.shares) // self.periods
        return np.r_[np.zeros(self.baseline), np.take(stage_values, stages)]


class Staggered(Schedule):
    """Each unit draws one uniform threshold, so a treated unit stays treated unless the share falls."""

    def draw(self, units: int, rng: np.random.Generator) -> Bools:
        return rng.random((units, 1)) < self.probabilities


class Rerandomized(Schedule):
    """Each unit is assigned independently in each period."""

    def draw(self, units: int, rng: np.random.Generator) -> Bools:
        return rng.random((units, len(self.probabilities))) < self.probabilities


@dataclass(frozen=True)
class Switchback(Schedule):
    """Each stage independently treats all units or none. The first stage is always treated."""

    shares: Sequence[float] = (0.5,) * 10

    @property
    def treated_share(self) -> float:
        return 1

    def draw(self, units: int, rng: np.random.Generator) -> Bools:
        is_stage_treated = np.r_[True, rng.random(len(self.shares) - 1) < self.shares[1:]]
        return np.tile(self._expand_to_periods(is_stage_treated) > 0, (units, 1))
