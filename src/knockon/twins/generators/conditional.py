"""Conditional distributions of one number, such as a group's density, a tie's weight or a unit's outcome."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from knockon.diffusion.tabular.base import EncodedTable, TrainingConfig
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.generators.registry import DEFAULT_GENERATOR, GeneratorSpec, StoredRowModel

TRAINING_CONFIG = TrainingConfig(width=48, depth=2, training_step_count=1200, sampling_step_count=6)
CANDIDATE_PERMUTATION_COUNT = 8
SIZE_BIN_RATIO = 3
MAX_SIZE_BIN = 5  # the last size bin starts at 3**5 = 243 units; beyond that, a rate's variance is constant


@dataclass(frozen=True)
class ConditionalModel:
    """The distribution of one number given a context vector.

    Attributes:
        marginal: The map between values and normal scores.
        row_model: The model of the normal score given the context.
    """

    marginal: Marginal
    row_model: StoredRowModel

    @classmethod
    def fit(
        cls,
        marginal: Marginal,
        values: Floats,
        context: Floats,
        held_out: Bools,
        label: str,
        rng: np.random.Generator,
        generator: GeneratorSpec = DEFAULT_GENERATOR,
        training_config: TrainingConfig | None = None,
    ) -> Self:
        """Fit the conditional distribution of `values`.

        Args:
            marginal: The fitted marginal distribution of `values`.
            values: Shape (n,).
            context: The conditioning features, shape (n, c).
            held_out: The validation rows for early stopping, shape (n,).
            label: The model's name in progress messages.
            generator: Supplies the class of the row model.
            training_config: Overrides the module's default configuration.
        """
        low, high = marginal.compute_probability_interval(values[:, None])
        no_categories = np.empty((len(values), 0), dtype=int)
        table = EncodedTable(low, high, no_categories, [])
        row_model = generator.row_model_class.fit(
            table, context, held_out, training_config or TRAINING_CONFIG, label, rng
        )
        return cls(marginal, row_model)

    def compute_normal_scores(self, context: Floats, noise: Floats) -> Floats:
        """Map standard normal `noise`, shape (n,), to normal scores given `context`, shape (n, c)."""
        normal_scores, _ = self.row_model.transform(context, noise[:, None])
        return normal_scores[:, 0]

    def sample(self, context: Floats, rng: np.random.Generator) -> Floats:
        """Draw one value for each row of `context`."""
        return self.marginal.decode(self.compute_normal_scores(context, rng.standard_normal(len(context))))


@dataclass(frozen=True)
class GroupRate:
    """The distribution of a group-level rate, such as mean degree, given the group's size and context.

    Groups are few, so the models are fitted without validation rows, which leaves the linear baseline. The
    variance of a rate depends strongly on group size, so each logarithmic size bin has its own model.

    Attributes:
        size_bins: The bins that the training data occupy, shape (B,). Other sizes use the nearest bin.
        models: One model for each of `size_bins`.
    """

    size_bins: Ints
    models: list[ConditionalModel]

    @classmethod
    def fit(cls, rates: Floats, sizes: Ints, context: Floats, rng: np.random.Generator) -> Self:
        """Fit to `rates` and `sizes`, shape (G,), and `context`, shape (G, c). Empty groups are ignored."""
        group_bins = np.minimum(np.floor(_compute_log_sizes(sizes)).astype(int), MAX_SIZE_BIN)
        is_nonempty = sizes > 0
        size_bins = np.unique(group_bins[is_nonempty])
        models = []
        for size_bin in size_bins:
            rows = np.flatnonzero((group_bins == size_bin) & is_nonempty)
            marginal = Marginal.fit(rates[rows], min_row_count=1)
            held_out = np.zeros(len(rows), dtype=bool)
            models.append(ConditionalModel.fit(marginal, rates[rows], context[rows], held_out, "", rng))
        return cls(size_bins, models)

    def sample(self, sizes: Ints, context: Floats, rng: np.random.Generator) -> Floats:
        """Draw a rate for each group, given `sizes`, shape (G,), and `context`, shape (G, c)."""
        distances_to_bin_centres = abs(_compute_log_sizes(sizes)[:, None] - self.size_bins - 0.5)
        model_indices = distances_to_bin_centres.argmin(axis=1)
        rates = np.empty(len(sizes))
        for model_index, model in enumerate(self.models):
            rows = model_indices == model_index
            noise = _draw_balanced_noise(sizes[rows], rng)
            rates[rows] = model.marginal.decode(model.compute_normal_scores(context[rows], noise))
        return rates


def _draw_balanced_noise(sizes: Ints, rng: np.random.Generator) -> Floats:
    """Draw stratified standard normal noise for groups, with a size-weighted mean near zero.

    With independent noise, the overall rate of a dozen groups would differ from the data's by about 10%.
    """
    group_count = len(sizes)
    noise = special.ndtri((np.arange(group_count) + rng.random(group_count)) / group_count)
    candidates = rng.permuted(np.tile(noise, (CANDIDATE_PERMUTATION_COUNT, 1)), axis=1)
    return candidates[abs(candidates @ sizes).argmin()]


def _compute_log_sizes(sizes: Ints) -> Floats:
    """Return the logarithms to base `SIZE_BIN_RATIO`, whose integer parts are the size bins."""
    return np.log(sizes + 0.5) / np.log(SIZE_BIN_RATIO)
