"""Complete randomization: a fixed number of the eligible units in each block is treated."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numba
import numpy as np
import pandas as pd

from knockon.data import Network
from knockon.designs.base import INELIGIBLE, Design, Lottery, check_share
from knockon.designs.errors import ImpossibleAssignmentError
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints

# Rounding `p` times a block's size to this many decimals removes floating-point error.
TARGET_COUNT_DECIMALS = 9


@dataclass(frozen=True)
class Complete(Design):
    """Treat a fixed number of the eligible units in each block, chosen uniformly at random.

    Attributes:
        p: The treated share of each block. A fractional count is rounded up or down to match the data, and
            otherwise to the nearest integer. Without `p`, the counts are those in the data.

    Example:
        >>> design = Complete(block="class", eligible="entered")
    """

    p: float | None = None

    def __post_init__(self) -> None:
        if self.p is not None:
            check_share(self.p)

    def __str__(self) -> str:
        return self._format_description("complete", self.p)

    @property
    def kind(self) -> str:
        return "blocked" if self.block else "complete"

    def lottery(self, network: Network, treatment: Bools | None = None) -> Lottery:
        blocks, block_labels = self.factorize_blocks(network)
        return CompleteLottery.from_blocks(blocks, block_labels, self.p, treatment)


@dataclass(frozen=True, eq=False)
class CompleteLottery(Lottery):
    """Sampling without replacement within each block.

    Attributes:
        treated_counts: The number of treated units in each block, shape (B,).
        block_labels: The name of each block, for messages.
    """

    treated_counts: Ints
    block_labels: list[str]

    @classmethod
    def from_blocks(
        cls, blocks: Ints, block_labels: list[str], p: float | None, treatment: Bools | None
    ) -> Self:
        """Build the lottery from the treated share `p`, the observed `treatment`, or both. See `Complete`."""
        eligible = blocks != INELIGIBLE
        observed_counts = None
        if treatment is not None:
            observed_counts = np.bincount(blocks[eligible & treatment], minlength=len(block_labels))
        if p is None:
            if observed_counts is None:
                raise InputError("A new assignment needs the treated share. Give `p`.")
            return cls(blocks, observed_counts, block_labels)
        target_counts = np.round(p * np.bincount(blocks[eligible]), TARGET_COUNT_DECIMALS)
        counts = np.floor(target_counts + 0.5).astype(int)
        if observed_counts is not None:
            counts = np.where(abs(observed_counts - target_counts) < 1, observed_counts, counts)
        return cls(blocks, counts, block_labels)

    @property
    def method_name(self) -> str:
        return "complete"

    @cached_property
    def block_sizes(self) -> Ints:
        return self.count_by_block(self.eligible)

    def count_by_block(self, mask: Bools) -> Ints:
        """Count the eligible units that `mask` marks in each block, shape (B,)."""
        return np.bincount(self.blocks[self.eligible & mask], minlength=len(self.treated_counts))

    def chances(self, most: int) -> Floats:
        """Apply the chain rule to t treated and then u untreated units, of n units with k treated."""
        n = self.block_sizes[:, None, None]
        k = self.treated_counts[:, None, None]
        t = np.arange(3)[:, None]
        u = np.arange(most + 1)
        treated_factors = np.where(t == 0, 1, np.maximum(k - t + 1, 0) / np.maximum(n - t + 1, 1))
        untreated_factors = np.where(u == 0, 1, np.maximum(n - k - u + 1, 0) / np.maximum(n - t - u + 1, 1))
        return np.cumprod(treated_factors, axis=1, dtype=float) * np.cumprod(untreated_factors, axis=2)

    def draw(self, reps: int, rng: np.random.Generator) -> Bools:
        assignments = np.zeros((reps, len(self.blocks)), dtype=bool)
        _sample_without_replacement(
            assignments, self.units_by_block, self.block_sizes, self.treated_counts, rng
        )
        return assignments

    def draw_conditional(self, treatment: Bools, fixed: Bools, reps: int, rng: np.random.Generator) -> Bools:
        free_blocks = np.where(fixed, INELIGIBLE, self.blocks)
        free_counts = self.count_by_block(treatment & ~fixed)
        free_lottery = CompleteLottery(free_blocks, free_counts, self.block_labels)
        return free_lottery.draw(reps, rng) | (treatment & fixed)

    def describe(self, noun: str = "eligible units") -> str:
        counts = f"{self.treated_counts.sum():,} of {self.block_sizes.sum():,} {noun}"
        blocks = f", within {len(self.block_sizes):,} blocks" if len(self.block_sizes) > 1 else ""
        return f"{self.method_name} randomization of {counts}{blocks}"

    def check_assignment(self, treatment: Bools, ids: pd.Index, noun: str = "eligible units") -> None:
        observed_counts = self.count_by_block(treatment)
        if (differs := observed_counts != self.treated_counts).any():
            block = differs.argmax()
            location = f" in block {self.block_labels[block]!r}" if len(self.block_sizes) > 1 else ""
            raise ImpossibleAssignmentError(
                f"it treats {self.treated_counts[block]:,} of the {self.block_sizes[block]:,} "
                f"{noun}{location}, but the data treat {observed_counts[block]:,}.",
                "Without `p`, the counts are read from the data.",
            )
        super().check_assignment(treatment, ids)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _sample_without_replacement(
    assignments: Bools, units_by_block: Ints, sizes: Ints, counts: Ints, rng: np.random.Generator
) -> None:
    """Fill `assignments`, shape (R, N), by Floyd's algorithm: one random number per treated unit."""
    for treatment in assignments:
        block_start = 0
        for block in range(len(sizes)):
            for max_index in range(sizes[block] - counts[block], sizes[block]):
                unit = units_by_block[block_start + int(rng.random() * (max_index + 1))]
                if treatment[unit]:
                    unit = units_by_block[block_start + max_index]
                treatment[unit] = True
            block_start += sizes[block]
