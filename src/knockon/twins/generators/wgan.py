"""The conditional Wasserstein GAN with a gradient penalty, after Athey, Imbens, Metzger and Munro.

As in their model, both networks have three hidden layers of width 128, numbers are clamped to their bounds,
categories are softmax probabilities, and the penalty is one-sided. To converge in seconds rather than hours,
this one uses smaller batches, fewer critic steps and a moving average of the generator's weights.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from knockon.diffusion.denoisers import Parameters, apply_mlp, initialize_mlp, to_parameters
from knockon.diffusion.device import to_array, to_tensor
from knockon.diffusion.optimizers import AdamW
from knockon.diffusion.tabular.base import EncodedTable, RowModel, TrainingConfig
from knockon.diffusion.training import Checkpoint, check_finite_loss
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.runtime.progress import show_progress
from knockon.twins.encoding.marginal import MAX_LINEAR_SCORE
from knockon.twins.generators.ddpm import VectorLayout

WIDTH = 128
DEPTH = 2  # hidden layers after the first
BATCH_SIZE = 256
TRAINING_STEPS = 1000
CRITIC_STEP_COUNT = 4  # for each step of the generator
CRITIC_LEARNING_RATE = 2e-3
GENERATOR_LEARNING_RATE = 1e-3  # decays linearly during training
ADAM_BETAS = (0.5, 0.9)
GRADIENT_PENALTY_WEIGHT = 5
MOVING_AVERAGE_RATE = 0.03
VALIDATION_COUNT = 15
VALIDATION_ROW_COUNT = 1500  # rows in each validation
SAMPLING_BATCH_SIZE = 8192
MAX_LOGIT = 15


@dataclass(frozen=True)
class Wgan(RowModel):
    """A row model that maps noise and context to a row's vector with one multilayer perceptron."""

    layout: VectorLayout
    generator: Checkpoint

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
        """Train, and keep the checkpoint with the least energy distance to the `held_out` rows.

        The module's constants take the place of `capacity`. If no row or every row is held out, all rows
        are used for both training and validation.
        """
        layout, vectors = VectorLayout.fit(data, context, rng)
        trainer = _WganTrainer(layout, vectors, layout.context_scaler(context), rng)
        training_rows = np.flatnonzero(~held_out | held_out.all())
        held_out_rows = np.flatnonzero(held_out | ~held_out.any())
        validation_rows = to_tensor(np.resize(rng.permutation(held_out_rows), VALIDATION_ROW_COUNT))
        validation_interval = max(TRAINING_STEPS // VALIDATION_COUNT, 1)

        best_checkpoint = Checkpoint({}, 0)
        best_distance = np.inf
        with show_progress(f"Learning {label}", TRAINING_STEPS) as advance:
            for step in range(1, TRAINING_STEPS + 1):
                batches = to_tensor(rng.choice(training_rows, (CRITIC_STEP_COUNT + 1, BATCH_SIZE)))
                *critic_batches, generator_batch = batches
                for batch in critic_batches:
                    trainer.update_critic(batch)
                learning_rate = GENERATOR_LEARNING_RATE * (1.02 - step / TRAINING_STEPS)
                trainer.update_generator(generator_batch, learning_rate)
                advance(1)
                if step % validation_interval == 0:
                    distance = check_finite_loss(trainer.compute_energy_distance(validation_rows), label)
                    if distance < best_distance:
                        best_checkpoint = Checkpoint.from_parameters(trainer.averaged_generator, step)
                        best_distance = distance
        return cls(layout, best_checkpoint)

    @property
    def dimensions(self) -> int:
        """The length of the generator's noise, plus one value per level to sample the categories."""
        return self.layout.width + sum(self.layout.level_counts)

    @property
    def step_count(self) -> int:
        return self.generator.step_count

    def transform(self, context: Floats, noise: Floats) -> tuple[Floats, Ints]:
        layout = self.layout
        parameters = to_parameters(self.generator.weights)
        generator_noise, category_noise = np.hsplit(noise, [layout.width])
        noise_batches = to_tensor(generator_noise).split(SAMPLING_BATCH_SIZE)
        context_batches = to_tensor(layout.context_scaler(context)).split(SAMPLING_BATCH_SIZE)
        vectors = np.vstack(
            [
                to_array(_apply_generator(parameters, layout, noise_batch, context_batch))
                for noise_batch, context_batch in zip(noise_batches, context_batches, strict=True)
            ]
        )
        # The argmax of probabilities over independent exponential variables is a categorical draw.
        vectors[:, layout.numeric_count :] /= -special.log_ndtr(category_noise)
        return layout.decode_vectors(vectors)


class _WganTrainer:
    """The networks and optimizers during training. In every method, `rows` indexes the training table."""

    def __init__(
        self, layout: VectorLayout, vectors: Floats, context: Floats, rng: np.random.Generator
    ) -> None:
        self._layout = layout
        self._vectors = to_tensor(vectors)
        self._context = to_tensor(context)
        self._rng = rng
        input_width = layout.width + context.shape[1]
        self._generator = _initialize_parameters(input_width, layout.width, rng)
        self._critic = _initialize_parameters(input_width, 1, rng)
        self._generator_optimizer = AdamW(self._generator.values(), betas=ADAM_BETAS)
        self._critic_optimizer = AdamW(self._critic.values(), betas=ADAM_BETAS)
        self.averaged_generator = {name: value.detach().clone() for name, value in self._generator.items()}

    def update_critic(self, rows: Tensor) -> None:
        """Take one gradient step on the Wasserstein loss with a one-sided gradient penalty."""
        real = self._vectors[rows]
        with torch.no_grad():
            generated = self._generate_vectors(self._generator, rows)
        mixing_weights = to_tensor(self._rng.random((len(rows), 1)))
        interpolated = torch.lerp(real, generated, mixing_weights).requires_grad_()
        interpolated_score = self._apply_critic(interpolated, rows).sum()
        (gradients,) = torch.autograd.grad(interpolated_score, interpolated, create_graph=True)
        gradient_norms = gradients.norm(dim=1)
        critic_scores = self._apply_critic(torch.cat([generated, real]), rows.repeat(2))
        generated_scores, real_scores = critic_scores.split(len(rows))
        wasserstein_loss = generated_scores.mean() - real_scores.mean()
        penalty = GRADIENT_PENALTY_WEIGHT * (gradient_norms - 1).relu().mean()
        _take_gradient_step(self._critic_optimizer, wasserstein_loss + penalty, CRITIC_LEARNING_RATE)

    def update_generator(self, rows: Tensor, learning_rate: float) -> None:
        """Take one gradient step on the critic's score, and update the moving average of the weights."""
        loss = -self._apply_critic(self._generate_vectors(self._generator, rows), rows).mean()
        _take_gradient_step(self._generator_optimizer, loss, learning_rate)
        with torch.no_grad():
            for name, average in self.averaged_generator.items():
                average.lerp_(self._generator[name], MOVING_AVERAGE_RATE)

    @torch.no_grad()
    def compute_energy_distance(self, rows: Tensor) -> float:
        """Return the energy distance from the averaged generator's rows to real ones, up to a constant."""
        context = self._context[rows]
        real = torch.cat([self._vectors[rows], context], dim=1)
        generated = torch.cat([self._generate_vectors(self.averaged_generator, rows), context], dim=1)
        return float(2 * torch.cdist(real, generated).mean() - torch.cdist(generated, generated).mean())

    def _generate_vectors(self, parameters: Parameters, rows: Tensor) -> Tensor:
        noise = to_tensor(self._rng.standard_normal((len(rows), self._layout.width), np.float32))
        return _apply_generator(parameters, self._layout, noise, self._context[rows])

    def _apply_critic(self, vectors: Tensor, rows: Tensor) -> Tensor:
        return apply_mlp(self._critic, torch.cat([vectors, self._context[rows]], dim=1))


def _initialize_parameters(input_width: int, output_width: int, rng: np.random.Generator) -> Parameters:
    """Return trainable weights. Unlike a denoiser's, the output layer must not start at zero."""
    output_weight = rng.uniform(-1, 1, (WIDTH, output_width)).astype(np.float32) / WIDTH**0.5
    weights = initialize_mlp(input_width, output_width, WIDTH, DEPTH, rng) | {"output.weight": output_weight}
    return {name: value.requires_grad_() for name, value in to_parameters(weights).items()}


def _apply_generator(parameters: Parameters, layout: VectorLayout, noise: Tensor, context: Tensor) -> Tensor:
    """Return vectors of clamped numbers and category probabilities, shape (n, layout.width)."""
    output = apply_mlp(parameters, torch.cat([noise, context], dim=1))
    numbers, *logit_blocks = output.split([layout.numeric_count, *layout.level_counts], dim=1)
    lower_bounds = to_tensor((-MAX_LINEAR_SCORE - layout.mean) / layout.standard_deviation)
    upper_bounds = to_tensor((MAX_LINEAR_SCORE - layout.mean) / layout.standard_deviation)
    clamped_numbers = numbers.clamp(lower_bounds, upper_bounds)
    probabilities = [logits.clamp(-MAX_LOGIT, MAX_LOGIT).softmax(dim=1) for logits in logit_blocks]
    return torch.cat([clamped_numbers, *probabilities], dim=1)


def _take_gradient_step(optimizer: AdamW, loss: Tensor, learning_rate: float) -> None:
    optimizer.step(torch.autograd.grad(loss, optimizer.weights), learning_rate)
