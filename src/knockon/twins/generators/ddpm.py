"""A denoising diffusion probabilistic model (DDPM) of rows, each encoded as one standardized vector."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from knockon.diffusion.tabular.base import EncodedTable, RowModel, TrainingConfig
from knockon.diffusion.tabular.baseline import Scaler
from knockon.diffusion.tabular.ddpm import Ddpm, ExampleSampler
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.twins.encoding.marginal import MAX_LINEAR_SCORE

WIDTH = 128
BATCH_SIZE = 256
TRAINING_STEPS = 6000
MIN_STANDARD_DEVIATION = 1e-6


@dataclass(frozen=True)
class VectorLayout:
    """The encoding of a row as one vector: d standardized numbers, followed by one-hot categories.

    Attributes:
        mean: The mean of each numeric column, shape (d,).
        standard_deviation: The standard deviation of each numeric column, shape (d,).
        level_counts: The number of levels of each categorical column.
        context_scaler: Standardizes the conditioning features.
    """

    mean: Floats
    standard_deviation: Floats
    level_counts: list[int]
    context_scaler: Scaler

    @classmethod
    def fit(cls, data: EncodedTable, context: Floats, rng: np.random.Generator) -> tuple[Self, Floats]:
        """Return the layout of `data`, and its rows as vectors, shape (n, width)."""
        numbers = (
            special.ndtri([data.lower_probabilities, data.upper_probabilities])
            .clip(-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE)
            .mean(axis=0)
        )
        _impute_in_place(numbers, data.upper_probabilities - data.lower_probabilities == 1, rng)
        mean = numbers.mean(axis=0)
        standard_deviation = numbers.std(axis=0) + MIN_STANDARD_DEVIATION
        vectors = np.hstack([(numbers - mean) / standard_deviation, data.encode_one_hot()], dtype=np.float32)
        return cls(mean, standard_deviation, data.level_counts, Scaler.fit(context)), vectors

    @property
    def numeric_count(self) -> int:
        """The number of numeric columns, d."""
        return len(self.mean)

    @property
    def width(self) -> int:
        """The length of one row's vector."""
        return self.numeric_count + sum(self.level_counts)

    def decode_vectors(self, vectors: Floats) -> tuple[Floats, Ints]:
        """Return the normal scores (n, d) and category codes (n, m) of `vectors`, shape (n, width)."""
        boundaries = np.cumsum([self.numeric_count, *self.level_counts])[:-1]
        numbers, *category_blocks = np.split(vectors, boundaries, axis=1)
        codes = np.empty((len(category_blocks), len(vectors)), dtype=int)
        for index, block in enumerate(category_blocks):
            codes[index] = block.argmax(axis=1)
        return self.mean + self.standard_deviation * numbers, codes.T


def _impute_in_place(numbers: Floats, is_missing: Bools, rng: np.random.Generator) -> None:
    """Replace each missing cell by a random observed cell of its column.

    A separate categorical column records which cells are missing, so the imputed values are never shown.
    """
    for column, column_is_missing in zip(numbers.T, is_missing.T, strict=True):
        if column_is_missing.all():
            column[:] = 0
        else:
            column[column_is_missing] = rng.choice(column[~column_is_missing], column_is_missing.sum())


@dataclass(frozen=True)
class DdpmRows(RowModel):
    """A row model that applies Gaussian diffusion to numbers and one-hot categories alike."""

    layout: VectorLayout
    ddpm: Ddpm

    @classmethod
    def fit(
        cls,
        data: EncodedTable,
        context: Floats,
        held_out: Bools,
        capacity: TrainingConfig,
        label: str,
        rng: np.random.Generator,
    ) -> Self:
        """Fit as `RowModel.fit` specifies. The module's constants take the place of `capacity`."""
        layout, vectors = VectorLayout.fit(data, context, rng)
        # Rescale the indicators to -1 and 1, the scale of the standardized numbers.
        vectors[:, layout.numeric_count :] = 2 * vectors[:, layout.numeric_count :] - 1
        scaled_context = layout.context_scaler(context)

        def build_batch_sampler(mask: Bools) -> ExampleSampler:
            rows = np.flatnonzero(mask) if mask.any() else np.arange(len(mask))

            def draw_batch(batch_size: int) -> tuple[Floats, Floats]:
                batch_rows = rng.choice(rows, batch_size)
                return vectors[batch_rows], scaled_context[batch_rows]

            return draw_batch

        training_sampler = build_batch_sampler(~held_out)
        validation_sampler = build_batch_sampler(held_out)
        ddpm = Ddpm.fit(training_sampler, validation_sampler, WIDTH, BATCH_SIZE, TRAINING_STEPS, label, rng)
        return cls(layout, ddpm)

    @property
    def dimensions(self) -> int:
        return self.layout.width

    @property
    def step_count(self) -> int:
        return self.ddpm.noise_predictor.step_count

    def transform(self, context: Floats, noise: Floats) -> tuple[Floats, Ints]:
        return self.layout.decode_vectors(self.ddpm.sample(noise, self.layout.context_scaler(context)))
