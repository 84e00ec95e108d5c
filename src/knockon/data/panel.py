"""Units observed over periods, stored in blocks of units so that no method needs all of them in memory.

Shapes use T for the number of periods, Q for the number of outcomes and n for the units in a block.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numba
import numpy as np
import pandas as pd

from knockon.data.values import is_zero_or_one
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, safe_divide

MIN_PERIOD_COUNT = 3
MAX_PERIOD_COUNT = 2000
# Blocks beyond this many outcome values are written to temporary files.
MAX_IN_MEMORY_CELL_COUNT = 15_000_000
# Treated shares within this many standard errors of one another count as one planned share.
MAX_SHARE_DEVIATION = 6
SHARE_TOLERANCE = 1e-9


class PanelBlock(NamedTuple):
    """The complete histories of n units.

    Attributes:
        outcomes: Shape (Q, n, T), with NaN where a unit is absent.
        treatment: Shape (n, T). An absent unit keeps its most recent treatment.
    """

    outcomes: Floats
    treatment: Bools


class PanelBlockStore:
    """Blocks that can be iterated repeatedly: the first few from memory, and the rest from disk."""

    def __init__(self, blocks: Iterable[PanelBlock]) -> None:
        self.unit_count = 0
        self._in_memory_blocks: list[PanelBlock] = []
        self._paths: list[Path] = []
        cell_count = 0
        for block in blocks:
            self.unit_count += len(block.treatment)
            cell_count += block.outcomes.size
            if cell_count <= MAX_IN_MEMORY_CELL_COUNT or not self._in_memory_blocks:
                self._in_memory_blocks.append(block)
            else:
                self._write_block(block)

    @cached_property
    def _directory(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="knockon-")

    def _write_block(self, block: PanelBlock) -> None:
        path = Path(self._directory.name, f"{len(self._paths)}.npy")
        self._paths.append(path)
        with path.open("wb") as file:
            np.save(file, block.outcomes)
            np.save(file, block.treatment)

    def __iter__(self) -> Iterator[PanelBlock]:
        yield from self._in_memory_blocks
        for path in self._paths:
            with path.open("rb") as file:
                yield PanelBlock(outcomes=np.load(file), treatment=np.load(file))


class Moments(NamedTuple):
    """Counts, means and variances (with the count as divisor), each of shape (..., T).

    The mean is zero where the count is zero.
    """

    count: Floats  # type: ignore[assignment]
    mean: Floats
    variance: Floats

    def pool_strata(self) -> Moments:
        """Return the moments of the union of the strata along the first axis."""
        shares = safe_divide(self.count, self.count.sum(axis=0))
        mean = np.sum(shares * self.mean, axis=0)
        variance = np.sum(shares * (self.variance + (self.mean - mean) ** 2), axis=0)
        return Moments(self.count.sum(axis=0), mean, variance)


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    """One outcome of a panel: the input of a roll-out method.

    Attributes:
        name: The outcome's name.
        share: The treated share of the units that have an outcome, shape (T,).
        overall: The moments of the outcome, shape (T,).
        arms: The moments of the untreated and the treated, shape (2, T). None if summaries pooled them.
        blocks: The unit-level data, or None if the input was summaries.
        position: This outcome's index in each block's `outcomes`.
    """

    name: str
    share: Floats
    overall: Moments
    arms: Moments | None
    blocks: PanelBlockStore | None = None
    position: int = 0

    @classmethod
    def from_arms(
        cls, name: str, arms: Moments, blocks: PanelBlockStore | None = None, position: int = 0
    ) -> Self:
        overall = arms.pool_strata()
        treated_share = safe_divide(arms.count[1], overall.count)
        return cls(name, treated_share, overall, arms, blocks, position)

    def __len__(self) -> int:
        return len(self.share)

    @property
    def mean(self) -> Floats:
        """The mean outcome, shape (T,)."""
        return self.overall.mean

    @property
    def first_treated_period(self) -> int:
        """The index of the first period in which any unit is treated."""
        return int(np.argmax(self.share > 0))

    @property
    def counterfactual_shares(self) -> Floats:
        """The shares that the total effect compares, shape (2, T): one from the first treatment, and zero."""
        return np.outer([1.0, 0.0], np.arange(len(self)) >= self.first_treated_period)

    @cached_property
    def denoised_shares(self) -> Floats:
        """The treated shares without the noise of re-randomization and of entry and exit, shape (T,).

        Shares that differ by no more than sampling error are replaced by their mean.
        """
        share = self.share
        changes = np.diff(share)
        if 2 * len(np.unique(share)) <= len(share) or (changes >= 0).all():
            return share
        order = np.argsort(share)
        std_errors = np.minimum(np.sqrt(share * (1 - share) / self.overall.count), np.median(abs(changes)))
        tolerances = MAX_SHARE_DEVIATION * std_errors[order] + SHARE_TOLERANCE
        sorted_share = share[order]
        denoised = np.empty(len(share))
        start = 0
        for stop in range(1, len(share) + 1):
            if stop == len(share) or sorted_share[stop] - sorted_share[start] > tolerances[start]:
                periods = order[start:stop]
                denoised[periods] = share[periods].mean()
                start = stop
        return denoised

    def iter_unit_blocks(self, purpose: str) -> Iterator[tuple[Floats, Bools]]:
        """Return an iterator over the blocks' outcomes and treatments, each of shape (n, T).

        Args:
            purpose: What needs unit-level data, as the subject of the error if there are only summaries.
        """
        if self.blocks is None:
            raise InputError(f"{purpose} needs a row for each unit and period, not summaries.")
        return ((block.outcomes[self.position], block.treatment) for block in self.blocks)

    def compute_moment(self, order: int) -> Floats:
        """Return the mean if `order` is 1, and otherwise the central moment of that order, shape (T,)."""
        if order == 1:
            return self.overall.mean
        if order == 2:
            return self.overall.variance
        block_sums = [
            np.nansum((outcome - self.mean) ** order, axis=0)
            for outcome, _ in self.iter_unit_blocks("A higher moment")
        ]
        return np.sum(block_sums, axis=0) / self.overall.count


@dataclass(frozen=True, eq=False, repr=False)
class Panel:
    """A roll-out's data. Build one with `read_panel` or `Panel.from_arrays`.

    Attributes:
        periods: The periods' labels, in chronological order.
        outcomes: One series for each outcome column.
        ids: The units' ids in the blocks' order. None for summaries, or a panel read in several partitions.
        season: The seasonal period that the dates suggest, such as 7 for daily data.
        notes: What the reader dropped, repaired or inferred.
    """

    periods: pd.Index
    outcomes: Sequence[Series]
    ids: pd.Index | None = None
    season: int | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for series in self.outcomes:
            is_empty = series.overall.count == 0
            if is_empty.any():
                period = self.periods[is_empty][0]
                raise InputError(f"No unit has a value of {series.name!r} in period {period}.")

    @classmethod
    def from_blocks(
        cls,
        blocks: Iterable[PanelBlock],
        outcome_names: Sequence[str],
        periods: pd.Index,
        ids: pd.Index | None = None,
    ) -> Self:
        """Store `blocks` and compute their moments, in one pass over them."""
        block_moments = []

        def record_moments(block: PanelBlock) -> PanelBlock:
            moments = [_compute_arm_moments(outcome, block.treatment) for outcome in block.outcomes]
            block_moments.append(moments)
            return block

        store = PanelBlockStore(map(record_moments, blocks))
        # From (block, outcome, moment, arm, period) to (outcome, moment, block, arm, period).
        outcome_moments = np.transpose(block_moments, (1, 2, 0, 3, 4))
        series = [
            Series.from_arms(outcome_names[index], Moments(*moments).pool_strata(), store, index)
            for index, moments in enumerate(outcome_moments)
        ]
        return cls(periods, series, ids)

    @classmethod
    def from_arrays(cls, outcome: Any, treatment: Any, periods: Any = None) -> Self:
        """Build a panel whose units have the ids 0, 1, ...

        Args:
            outcome: Shape (units, periods), with NaN for missing values.
            treatment: Zeros and ones of the same shape.
            periods: The periods' labels. Defaults to 0, 1, ...

        Example:
            >>> Panel.from_arrays([[1, 2, 3], [1, 1, 1]], [[0, 1, 1], [0, 0, 0]])
            2 units over 3 periods, 0 to 2
        """
        outcome = np.ascontiguousarray(outcome, dtype=float)
        treatment = np.asarray(treatment)
        if outcome.ndim != 2 or outcome.shape != treatment.shape or not len(outcome):
            raise InputError(
                "The outcome and the treatment must be two arrays of shape (units, periods), "
                f"not {outcome.shape} and {treatment.shape}."
            )
        if not is_zero_or_one(treatment) or np.isinf(outcome).any():
            raise InputError("Treatments must be 0 or 1, and outcomes finite or NaN.")
        unit_count, period_count = outcome.shape
        periods = pd.RangeIndex(period_count) if periods is None else pd.Index(periods)
        if len(periods) != period_count or not periods.is_unique:
            raise InputError(f"There are {periods.nunique()} different labels for {period_count} periods.")
        check_period_count(period_count)
        block = PanelBlock(outcome[None], np.ascontiguousarray(treatment, dtype=bool))
        return cls.from_blocks([block], ["outcome"], periods, ids=pd.RangeIndex(unit_count))

    def __repr__(self) -> str:
        blocks = self.outcomes[0].blocks
        subject = "Summaries" if blocks is None else f"{blocks.unit_count:,} units"
        return f"{subject} over {len(self.periods):,} periods, {self.periods[0]} to {self.periods[-1]}"


def check_period_count(period_count: int) -> None:
    """Raise an `InputError` if a roll-out would have too few or too many periods."""
    if period_count < MIN_PERIOD_COUNT:
        raise InputError(
            f"A roll-out needs at least {MIN_PERIOD_COUNT} periods, and the data have {period_count}."
        )
    if period_count > MAX_PERIOD_COUNT:
        raise InputError(
            f"The data have {period_count:,} periods; the limit is {MAX_PERIOD_COUNT:,}. "
            "Aggregate them, for example into days."
        )


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _compute_arm_moments(outcome: Floats, treatment: Bools) -> Floats:
    """Return the count, mean and variance by arm and period, shape (3, 2, T), from arrays of shape (n, T).

    Values are shifted by the first in their arm and period, which avoids catastrophic cancellation.
    """
    unit_count, period_count = outcome.shape
    moments = np.zeros((3, 2, period_count))
    shifts = np.zeros((2, period_count))
    for unit in range(unit_count):
        for period in range(period_count):
            value = outcome[unit, period]
            if np.isnan(value):
                continue
            arm = int(treatment[unit, period])
            if not moments[0, arm, period]:
                shifts[arm, period] = value
            deviation = value - shifts[arm, period]
            moments[0, arm, period] += 1
            moments[1, arm, period] += deviation
            moments[2, arm, period] += deviation**2
    divisors = np.maximum(moments[0], 1)
    mean_deviations = moments[1] / divisors
    moments[1] = mean_deviations + shifts
    moments[2] = np.maximum(moments[2] / divisors - mean_deviations**2, 0)
    return moments
