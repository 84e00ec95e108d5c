"""The denoising diffusion probabilistic model of Ho, Jain and Abbeel (2020), for vectors of length d.

The forward process is x_t = sqrt(alpha_bar_t) x_0 + sqrt(1 - alpha_bar_t) epsilon, and a network predicts
epsilon under squared loss. The paper's linear schedule is rescaled from 1,000 time steps to TIME_STEP_COUNT.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from knockon.diffusion.denoisers import (
    TIME_FEATURE_COUNT,
    Parameters,
    apply_mlp,
    embed_time,
    initialize_mlp,
    to_parameters,
)
from knockon.diffusion.device import to_array, to_tensor
from knockon.diffusion.training import Checkpoint, train_network
from knockon.numerics.arrays import Floats
from knockon.runtime.parallel import raise_if_cancelled

TIME_STEP_COUNT = 100
BETA = np.linspace(1e-4, 0.02, TIME_STEP_COUNT) * 1000 / TIME_STEP_COUNT
ALPHA_BAR = np.cumprod(1 - BETA)
POSTERIOR_VARIANCE = BETA * (1 - np.r_[1, ALPHA_BAR[:-1]]) / (1 - ALPHA_BAR)  # zero at t = 0
HIDDEN_LAYER_COUNT = 3
# The held-out batch and each chunk of samples have about this many elements, within limits on their rows.
TARGET_ELEMENT_COUNT = 300_000
HELD_OUT_ROW_LIMITS = (256, 8192)
CHUNK_ROW_PAIR_LIMITS = (32, 2048)

# Draws n standardized vectors, shape (n, d), and their contexts, shape (n, c).
type ExampleSampler = Callable[[int], tuple[Floats, Floats]]


class _Batch(NamedTuple):
    x_t: Tensor
    t: Tensor
    context: Tensor
    epsilon: Tensor


@dataclass(frozen=True)
class Ddpm:
    """A trained model. `noise_predictor` holds the weights for `predict_noise`."""

    noise_predictor: Checkpoint

    @classmethod
    def fit(
        cls,
        draw_training_examples: ExampleSampler,
        draw_held_out_examples: ExampleSampler,
        width: int,
        batch_size: int,
        max_step_count: int,
        label: str,
        rng: np.random.Generator,
    ) -> Self:
        """Train by the paper's Algorithm 1, until the held-out loss stops falling."""

        def iter_batches() -> Iterator[_Batch]:
            while True:
                yield _add_noise(*draw_training_examples(batch_size), rng)

        x_0, context = draw_training_examples(1)
        dimension_count = x_0.shape[1]
        held_out_count = int(np.clip(TARGET_ELEMENT_COUNT // dimension_count, *HELD_OUT_ROW_LIMITS))
        held_out_batch = _add_noise(*draw_held_out_examples(held_out_count), rng)
        input_count = dimension_count + context.shape[1] + TIME_FEATURE_COUNT
        weights = initialize_mlp(input_count, dimension_count, width, HIDDEN_LAYER_COUNT, rng)
        return cls(
            train_network(
                weights,
                _compute_loss,
                iter_batches(),
                held_out_batch,
                max_step_count,
                label,
                require_gain=True,
            )
        )

    def sample(self, noise: Floats, context: Floats) -> Floats:
        """Run the paper's Algorithm 2 from `noise`, shape (n, d), and return x_0.

        Rows of a chunk that start from the same noise also share the noise of the later steps. Chunks have
        an even length, so that they do not separate a pair of such rows.
        """
        parameters = to_parameters(self.noise_predictor.weights)
        chunk_size = 2 * int(np.clip(TARGET_ELEMENT_COUNT // noise.shape[1], *CHUNK_ROW_PAIR_LIMITS))
        x_0 = np.empty(noise.shape)
        for start in range(0, len(noise), chunk_size):
            raise_if_cancelled()
            rows = slice(start, start + chunk_size)
            x_0[rows] = _sample_chunk(parameters, noise[rows], to_tensor(context[rows]))
        return x_0


def predict_noise(parameters: Parameters, x_t: Tensor, t: Tensor, context: Tensor) -> Tensor:
    """Predict epsilon, shape (n, d), at the integer time steps `t`, shape (n, 1).

    The network corrects the exact prediction for standard normal data, so it may be narrower than d.
    """
    alpha_bar = to_tensor(ALPHA_BAR)[t]
    inputs = torch.cat([x_t, embed_time(((t + 1) / TIME_STEP_COUNT).sqrt()), context], dim=1)
    return (1 - alpha_bar).sqrt() * x_t + alpha_bar.sqrt() * apply_mlp(parameters, inputs)


def _add_noise(x_0: Floats, context: Floats, rng: np.random.Generator) -> _Batch:
    t = rng.integers(TIME_STEP_COUNT, size=(len(x_0), 1))
    epsilon = rng.standard_normal(x_0.shape, np.float32)
    x_t = np.sqrt(ALPHA_BAR[t]) * x_0 + np.sqrt(1 - ALPHA_BAR[t]) * epsilon
    return _Batch(to_tensor(x_t), to_tensor(t), to_tensor(context), to_tensor(epsilon))


def _compute_loss(parameters: Parameters, batch: _Batch) -> Tensor:
    errors = predict_noise(parameters, batch.x_t, batch.t, batch.context) - batch.epsilon
    return errors.square().sum() / len(errors)


def _sample_chunk(parameters: Parameters, noise: Floats, context: Tensor) -> Floats:
    # The later noise is seeded from the initial noise, so the result is a function of the arguments.
    distinct_values, noise_indices = np.unique(noise[:, 0], return_inverse=True)
    rng = np.random.default_rng(distinct_values[:4].view(np.uint32))
    x_t = to_tensor(noise)
    for t in reversed(range(TIME_STEP_COUNT)):
        epsilon = predict_noise(parameters, x_t, to_tensor(np.full((len(x_t), 1), t)), context)
        step_noise = rng.standard_normal((len(distinct_values), x_t.shape[1]), np.float32)
        x_t = (x_t - BETA[t] / np.sqrt(1 - ALPHA_BAR[t]) * epsilon) / np.sqrt(1 - BETA[t])
        x_t += np.sqrt(POSTERIOR_VARIANCE[t]) * to_tensor(step_noise[noise_indices])
    return to_array(x_t)
