"""Bernoulli randomization: every eligible unit is treated independently."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from knockon.data import Network
from knockon.data.columns import format_values
from knockon.data.values import format_label, parse_finite_numbers
from knockon.designs.base import INELIGIBLE, Design, DesignColumns, Lottery, check_share
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats


@dataclass(frozen=True)
class Bernoulli(Design):
    """Treat each eligible unit independently.

    Attributes:
        p: The treatment probability: a number, a mapping from the values of `block` to numbers, or the name
            of a column of unit-level probabilities.

    Example:
        >>> constant = Bernoulli(0.3)
        >>> by_sex = Bernoulli({"F": 0.5, "M": 0.2}, block="sex", eligible="consented")
        >>> by_unit = Bernoulli("propensity")
    """

    p: float | str | Mapping[object, float]

    def __post_init__(self) -> None:
        if isinstance(self.p, Mapping) and self.block is None:
            raise InputError("`block` is required when `p` has a probability for each block.")
        values = self.p.values() if isinstance(self.p, Mapping) else [self.p]
        for value in values:
            if not isinstance(value, str):
                check_share(value)

    def __str__(self) -> str:
        return self._format_description("Bernoulli", self.p)

    def get_required_columns(self, network: Network) -> DesignColumns:
        probability_columns = (self.p,) if isinstance(self.p, str) else ()
        return DesignColumns(self.block, self.eligible, probability_columns)

    def lottery(self, network: Network, treatment: Bools | None = None) -> Lottery:
        blocks, block_labels = self.factorize_blocks(network)
        eligible = blocks != INELIGIBLE
        if isinstance(self.p, str):
            probabilities = _read_probability_column(network, self.p, eligible)
            return BernoulliLottery.from_probabilities(probabilities, eligible & (probabilities > 0))
        if isinstance(self.p, Mapping):
            return BernoulliLottery.from_probabilities(
                _get_block_probabilities(self.p, block_labels)[blocks], eligible
            )
        return BernoulliLottery.from_probabilities(self.p, eligible)


@dataclass(frozen=True, eq=False)
class BernoulliLottery(Lottery):
    """Independent treatments.

    Attributes:
        p: The treatment probability in each block, shape (B,).
    """

    p: Floats
    is_dependent_within_blocks = False

    @classmethod
    def from_probabilities(cls, p: Floats | float, eligible: Bools) -> Self:
        """Build the lottery from a scalar or (N,) probability `p`. Units with equal `p` form a block."""
        if not eligible.any():
            raise InputError("No unit has a positive probability of treatment.")
        eligible_probabilities = np.broadcast_to(p, eligible.shape)[eligible]
        block_probabilities, eligible_blocks = np.unique(eligible_probabilities, return_inverse=True)
        blocks = np.full(len(eligible), INELIGIBLE)
        blocks[eligible] = eligible_blocks
        return cls(blocks, block_probabilities.astype(float))

    @property
    def method_name(self) -> str:
        return "Bernoulli"

    def chances(self, most: int) -> Floats:
        p = self.p[:, None, None]
        treated_counts = np.arange(3)[:, None]
        untreated_counts = np.arange(most + 1)
        return p**treated_counts * (1 - p) ** untreated_counts

    def draw(self, reps: int, rng: np.random.Generator) -> Bools:
        return rng.random((reps, len(self.blocks))) < self.probabilities

    def draw_conditional(self, treatment: Bools, fixed: Bools, reps: int, rng: np.random.Generator) -> Bools:
        return np.where(fixed, treatment, self.draw(reps, rng))

    def describe(self, noun: str = "eligible units") -> str:
        min_p = self.p.min()
        max_p = self.p.max()
        p_range = f"{min_p:g}" if min_p == max_p else f"{min_p:g} to {max_p:g}"
        eligible_count = self.block_sizes.sum()
        return f"{self.method_name} randomization of {eligible_count:,} {noun} with probability {p_range}"


def _read_probability_column(network: Network, column: str, eligible: Bools) -> Floats:
    probabilities = parse_finite_numbers(network.get_column(column))
    is_valid = (probabilities >= 0) & (probabilities <= 1)
    if (is_invalid := eligible & ~is_valid).any():
        invalid_ids = format_values(network.units.index[is_invalid])
        raise InputError(f"Column {column!r} is not a probability from 0 to 1 for units {invalid_ids}.")
    return probabilities


def _get_block_probabilities(p: Mapping[object, float], block_labels: list[str]) -> Floats:
    probability_by_label = {format_label(block): probability for block, probability in p.items()}
    if missing_labels := [label for label in block_labels if label not in probability_by_label]:
        raise InputError(f"`p` gives no probability for blocks {format_values(missing_labels)}.")
    return np.array([probability_by_label[label] for label in block_labels])
