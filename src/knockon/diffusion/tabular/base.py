"""The interface of a conditional generative model for the rows of a table.

Shapes use n for rows, d for numeric columns, m for categorical columns and c for context features.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from knockon.numerics.arrays import Bools, Floats, Ints

MIN_TAIL_PROBABILITY = 1e-5  # keeps normal scores finite


class EncodedTable(NamedTuple):
    """Rows in the form that a model is trained on.

    Attributes:
        lower_probabilities: Each numeric column's distribution function just below the row's value, shape (n,
            d).
        upper_probabilities: The same function at the value, shape (n, d). Tied values share a wide interval.
        codes: The level of each categorical column, shape (n, m).
        level_counts: The number of levels of each categorical column.
    """

    lower_probabilities: Floats
    upper_probabilities: Floats
    codes: Ints
    level_counts: list[int]

    def compute_normal_scores(self, positions: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return the normal scores of `rows` at `positions`, from 0 to 1, within their intervals."""
        probabilities = self.lower_probabilities[rows] + positions * (
            self.upper_probabilities[rows] - self.lower_probabilities[rows]
        )
        return special.ndtri(np.clip(probabilities, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY))

    def encode_one_hot(self) -> Floats:
        """Return an indicator for every level of every categorical column, shape (n, levels)."""
        indicators = np.zeros((len(self.codes), sum(self.level_counts)), dtype=np.float32)
        column_offsets = np.cumsum([0, *self.level_counts])[:-1]
        np.put_along_axis(indicators, self.codes + column_offsets, 1, axis=1)
        return indicators


@dataclass(frozen=True)
class TrainingConfig:
    """The size of a network, and the effort spent on it.

    Attributes:
        width: The number of units in a hidden layer.
        depth: The number of hidden layers.
        training_step_count: The maximum number of optimizer steps.
        sampling_step_count: The number of steps of the reverse process.
    """

    width: int
    depth: int
    training_step_count: int
    sampling_step_count: int


class RowModel(ABC):
    """Maps noise to rows deterministically, so that for fixed noise a row is a function of its context."""

    @classmethod
    @abstractmethod
    def fit(
        cls,
        data: EncodedTable,
        context: Floats,
        held_out: Bools,
        capacity: TrainingConfig,
        label: str,
        rng: np.random.Generator,
    ) -> Self:
        """Learn the distribution of the rows given their context.

        Args:
            data: The n rows.
            context: The features to condition on, shape (n, c).
            held_out: The rows for early stopping, shape (n,).
            capacity: The network's size and step counts.
            label: What the rows represent, for progress and error messages.
            rng: The source of all randomness.
        """

    @property
    @abstractmethod
    def dimensions(self) -> int:
        """The length of one row's noise vector."""

    @abstractmethod
    def transform(self, context: Floats, noise: Floats) -> tuple[Floats, Ints]:
        """Map standard normal `noise`, shape (n, dimensions), to normal scores (n, d) and codes (n, m)."""

    @property
    def step_count(self) -> int:
        """The number of training steps that produced the model."""
        return 0

    def sample(self, context: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Draw normal scores, shape (n, d), and codes, (n, m), given `context`, shape (n, c)."""
        return self.transform(context, rng.standard_normal((len(context), self.dimensions)))
