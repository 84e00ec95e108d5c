"""Gaussian diffusion for rows of numeric and categorical columns, conditional on a context.

A numeric value is an interval of its distribution function, and is redrawn within it for every batch, which
turns tied values, counts and point masses into continuous normal scores. The diffusion models their residuals
from a linear-Gaussian fit, with v-prediction (Salimans and Ho 2022). Categorical columns are one-hot vectors,
denoised by cross-entropy around their exact posterior under independence. An untrained model is therefore a
Gaussian copula regression with the correct marginal distributions.

A diffused row x_t holds the d numeric columns, and then an entry for every level of the categorical ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from knockon.diffusion.denoisers import Parameters, apply_mlp, embed_time, initialize_mlp, to_parameters
from knockon.diffusion.device import to_array, to_tensor
from knockon.diffusion.schedule import MIN_GAUSSIAN_TIME, compute_cosine_schedule, run_reverse_process
from knockon.diffusion.tabular.base import EncodedTable, RowModel, TrainingConfig
from knockon.diffusion.tabular.baseline import LinearGaussian, Scaler
from knockon.diffusion.tabular.categorical import (
    compute_grouped_log_softmax,
    decode_levels,
    find_excluded_rows,
    find_exclusive_level_pairs,
)
from knockon.diffusion.training import Checkpoint, train_network
from knockon.numerics.arrays import Bools, Floats, Ints

# Twin files depend on these two: the length of a one-hot vector, and the scores of `marginal_quantiles`.
ONE_HOT_SCALE = 2.0
MARGINAL_SCORE_GRID = np.linspace(-3.6, 3.6, 37)
MARGINAL_SAMPLE_SIZE = 20_000  # sampled to estimate `marginal_quantiles`

# The baseline is fitted to several stratified draws of each row's scores, about this many rows in all.
BASELINE_ROW_COUNT = 100_000
MIN_STRATUM_COUNT = 2
MAX_STRATUM_COUNT = 16

FOURIER_FREQUENCIES = (2.0, 4.0, 8.0, 16.0)
MAX_FOURIER_COLUMN_COUNT = 24
MIN_FOURIER_ROW_COUNT = 1000

# With fewer rows, held-out loss cannot distinguish learning from memorization, so only the baseline is used.
MIN_TRAINING_ROW_COUNT = 60
# This many rows cannot be memorized, so a rise in held-out loss of up to MAX_LOSS_TOLERANCE is noise.
LARGE_TABLE_ROW_COUNT = 7000
MAX_LOSS_TOLERANCE = 0.02
HELD_OUT_BATCH_SIZE = 4096  # in the held-out batch
# Training times are uniform draws to this power, which concentrates them near the data.
TIME_EXPONENT = 1.6
BATCH_SIZE = 384
BATCHES_PER_DRAW = 32  # noising many batches at once is faster

SAMPLING_CHUNK_SIZE = 2048
MAX_REDRAW_COUNT = 8


class _Batch(NamedTuple):
    x_t: Tensor
    t: Tensor
    context: Tensor
    velocity: Tensor
    one_hot: Tensor


@dataclass(frozen=True)
class _BatchSampler:
    """Draws noised training examples from a table."""

    data: EncodedTable
    one_hot: Floats
    scaled_context: Floats
    baseline: LinearGaussian
    rng: np.random.Generator

    def draw_batch(self, rows: Ints) -> _Batch:
        numeric_count = self.data.lower_probabilities.shape[1]
        context = self.scaled_context[rows]
        one_hot = self.one_hot[rows]
        scores = self.data.compute_normal_scores(self.rng.random((len(rows), numeric_count)), rows)
        x_0 = to_tensor(np.hstack([self.baseline.whiten(scores, context), ONE_HOT_SCALE * one_hot]))
        noise = to_tensor(self.rng.standard_normal(x_0.shape, dtype=np.float32))
        relative_times = self.rng.random((len(rows), 1)) ** TIME_EXPONENT
        t = to_tensor(MIN_GAUSSIAN_TIME + (1 - MIN_GAUSSIAN_TIME) * relative_times)
        alpha, sigma = compute_cosine_schedule(t)
        velocity = (alpha * noise - sigma * x_0)[:, :numeric_count]
        return _Batch(alpha * x_0 + sigma * noise, t, to_tensor(context), velocity, to_tensor(one_hot))

    def iter_batches(self, rows: Ints) -> Iterator[_Batch]:
        """Yield batches of `rows` drawn with replacement, without end."""
        while True:
            examples = self.draw_batch(self.rng.choice(rows, BATCHES_PER_DRAW * BATCH_SIZE))
            yield from map(_Batch, *(values.split(BATCH_SIZE) for values in examples), strict=True)


@dataclass(frozen=True)
class TableDiffusion(RowModel):
    """A fitted model. Every numeric column's scores must be standard normal over the training rows.

    Attributes:
        context_scaler: Standardizes the context.
        baseline: The regression of the scores on the scaled context.
        level_column_indices: The categorical column of each level, shape (levels,).
        level_log_prior: The log of each level's share, shape (levels,).
        exclusive_level_pairs: Pairs of levels that never occur together, shape (k, 2).
        denoiser: The network's weights, which are empty if only the baseline is used.
        sampling_step_count: The number of steps of the reverse process.
        marginal_quantiles: The quantiles of the model's uncorrected scores that correspond to
            `MARGINAL_SCORE_GRID`, shape (d, len(MARGINAL_SCORE_GRID)). Mapping them to `MARGINAL_SCORE_GRID`
            corrects each column's marginal distribution.
        fourier_frequencies: The frequencies of the Fourier features of the noisy scores. They let the
            network represent sharp boundaries, such as the maximum schooling at each age.
    """

    context_scaler: Scaler
    baseline: LinearGaussian
    level_column_indices: Ints
    level_log_prior: Floats
    exclusive_level_pairs: Ints
    denoiser: Checkpoint
    sampling_step_count: int
    marginal_quantiles: Floats | None = None
    fourier_frequencies: tuple[float, ...] = ()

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
        context_scaler = Scaler.fit(context)
        scaled_context = context_scaler(context)
        baseline = _fit_baseline(data, scaled_context, rng)
        one_hot = data.encode_one_hot()
        level_column_indices = np.repeat(np.arange(len(data.level_counts)), data.level_counts)
        model = cls(
            context_scaler=context_scaler,
            baseline=baseline,
            level_column_indices=level_column_indices,
            level_log_prior=np.log(one_hot.mean(axis=0) + 1e-9),
            exclusive_level_pairs=find_exclusive_level_pairs(one_hot, level_column_indices),
            denoiser=Checkpoint({}, 0),
            sampling_step_count=capacity.sampling_step_count,
        )
        has_both_splits = held_out.any() and not held_out.all()
        if len(context) >= MIN_TRAINING_ROW_COUNT and model.dimensions and has_both_splits:
            sampler = _BatchSampler(data, one_hot, scaled_context, baseline, rng)
            model = model._train_denoiser(sampler, held_out, capacity, label, rng)
        return model._calibrate_marginals(context, rng)

    def _train_denoiser(
        self,
        sampler: _BatchSampler,
        held_out: Bools,
        config: TrainingConfig,
        label: str,
        rng: np.random.Generator,
    ) -> Self:
        """Return the model with a trained denoiser, or without one if training does not improve it."""
        row_count = len(held_out)
        model = self
        if self._numeric_count <= MAX_FOURIER_COLUMN_COUNT and row_count >= MIN_FOURIER_ROW_COUNT:
            model = replace(self, fourier_frequencies=FOURIER_FREQUENCIES)
        loss_tolerance = MAX_LOSS_TOLERANCE * min(row_count / LARGE_TABLE_ROW_COUNT, 1) ** 2
        # With the full tolerance, a less precise held-out loss suffices.
        held_out_count = (
            HELD_OUT_BATCH_SIZE // 4 if row_count >= LARGE_TABLE_ROW_COUNT else HELD_OUT_BATCH_SIZE
        )
        held_out_batch = sampler.draw_batch(
            np.resize(rng.permutation(np.flatnonzero(held_out)), held_out_count)
        )
        input_count = model._build_inputs(held_out_batch.x_t, held_out_batch.t, held_out_batch.context).shape[
            1
        ]
        denoiser = train_network(
            initialize_mlp(input_count, model.dimensions, config.width, config.depth, rng),
            model._compute_loss,
            sampler.iter_batches(np.flatnonzero(~held_out)),
            held_out_batch,
            config.training_step_count,
            label,
            loss_tolerance,
        )
        return replace(model, denoiser=denoiser) if denoiser.step_count else model

    def _calibrate_marginals(self, context: Floats, rng: np.random.Generator) -> Self:
        """Return the model with `marginal_quantiles`, estimated from a Latin hypercube sample."""
        if not self._numeric_count:
            return self
        normal_quantiles = special.ndtri((np.arange(MARGINAL_SAMPLE_SIZE) + 0.5) / MARGINAL_SAMPLE_SIZE)
        rows = np.resize(rng.permutation(len(context)), MARGINAL_SAMPLE_SIZE)
        noise = rng.permuted(np.tile(normal_quantiles, (self.dimensions, 1)), axis=1).T
        scores, _ = self.transform(context[rows], noise)
        return replace(
            self, marginal_quantiles=np.quantile(scores, special.ndtr(MARGINAL_SCORE_GRID), axis=0).T
        )

    @property
    def dimensions(self) -> int:
        return self._numeric_count + len(self.level_log_prior)

    @property
    def step_count(self) -> int:
        return self.denoiser.step_count

    @property
    def _numeric_count(self) -> int:
        return len(self.baseline.intercept)

    def predict_baseline_scores(self, context: Floats) -> Floats:
        """Return the baseline's mean scores, shape (n, d), which approximate the model's."""
        return self.baseline.predict(self.context_scaler(context))

    def sample(self, context: Floats, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Draw scores and codes, and redraw the rows that contain an exclusive pair of levels."""
        scores, codes = super().sample(context, rng)
        for _ in range(MAX_REDRAW_COUNT):
            is_excluded = find_excluded_rows(codes, self.exclusive_level_pairs, self.level_column_indices)
            if not is_excluded.any():
                break
            scores[is_excluded], codes[is_excluded] = super().sample(context[is_excluded], rng)
        return scores, codes

    def transform(self, context: Floats, noise: Floats) -> tuple[Floats, Ints]:
        parameters = to_parameters(self.denoiser.weights)
        x_0 = np.empty(noise.shape)
        scores, level_values = np.hsplit(x_0, [self._numeric_count])  # views of x_0
        for start in range(0, len(noise), SAMPLING_CHUNK_SIZE):
            rows = slice(start, start + SAMPLING_CHUNK_SIZE)
            scaled_context = self.context_scaler(context[rows])
            x_0[rows] = to_array(
                self._solve_flow(parameters, to_tensor(noise[rows]), to_tensor(scaled_context))
            )
            scores[rows] = self.baseline.unwhiten(scores[rows], scaled_context)
        if self.marginal_quantiles is not None:
            for column, quantiles in zip(scores.T, self.marginal_quantiles, strict=True):
                column += np.interp(column, quantiles, MARGINAL_SCORE_GRID - quantiles)
        return scores, decode_levels(level_values, self.level_column_indices)

    def _build_inputs(self, x_t: Tensor, t: Tensor, context: Tensor) -> Tensor:
        inputs = [x_t, embed_time(t), context]
        if self.fourier_frequencies:
            alpha, sigma = compute_cosine_schedule(t)
            frequencies = to_tensor(np.array(self.fourier_frequencies))
            residuals = x_t[:, : self._numeric_count] @ to_tensor(self.baseline.cholesky_factor)
            noisy_scores = residuals + alpha * (context @ to_tensor(self.baseline.slopes))
            phases = noisy_scores[:, :, None] * frequencies
            # A low-pass filter attenuates the frequencies that the noise has made uninformative.
            amplitudes = 1.5 / (1 + (sigma * frequencies / 2) ** 4)[:, None]
            inputs += [(phases.sin() * amplitudes).flatten(1), (phases.cos() * amplitudes).flatten(1)]
        return torch.cat(inputs, dim=1)

    def _denoise(
        self, parameters: Parameters, x_t: Tensor, t: Tensor, context: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the numeric columns' velocity, shape (B, d), and the levels' log probabilities."""
        numeric_count = self._numeric_count
        output = (
            apply_mlp(parameters, self._build_inputs(x_t, t, context))
            if parameters
            else torch.zeros_like(x_t)
        )
        level_output = output[:, numeric_count:]
        if not len(self.level_log_prior):
            return output, level_output
        alpha, sigma = compute_cosine_schedule(t)
        log_likelihood = x_t[:, numeric_count:] * (ONE_HOT_SCALE * alpha / sigma**2)
        logits = level_output + to_tensor(self.level_log_prior) + log_likelihood
        return output[:, :numeric_count], compute_grouped_log_softmax(
            logits, to_tensor(self.level_column_indices)
        )

    def _compute_loss(self, parameters: Parameters, batch: _Batch) -> Tensor:
        velocity, log_probabilities = self._denoise(parameters, batch.x_t, batch.t, batch.context)
        squared_error = ((velocity - batch.velocity) ** 2).sum()
        log_likelihood = (batch.one_hot * log_probabilities).sum()
        return (squared_error - log_likelihood) / len(velocity)

    def _solve_flow(self, parameters: Parameters, noise: Tensor, context: Tensor) -> Tensor:
        """Integrate the probability-flow equation by the two-step Adams-Bashforth method, and return x_0."""
        if not parameters and not len(self.level_log_prior):
            return noise

        def compute_velocity(x_t: Tensor, t: Tensor) -> Tensor:
            alpha, sigma = compute_cosine_schedule(t)
            numeric_velocity, log_probabilities = self._denoise(
                parameters, x_t, t.expand(len(x_t), 1), context
            )
            level_velocity = (
                alpha * x_t[:, self._numeric_count :] - ONE_HOT_SCALE * log_probabilities.exp()
            ) / sigma
            return torch.cat([numeric_velocity, level_velocity], dim=1)

        def step(state: tuple[Tensor, Tensor | None], t: float, s: float) -> tuple[Tensor, Tensor | None]:
            x_t, previous_velocity = state
            velocity = compute_velocity(x_t, x_t.new_tensor(t))
            slope = velocity if previous_velocity is None else 1.5 * velocity - 0.5 * previous_velocity
            return x_t + (s - t) * math.pi / 2 * slope, velocity

        initial_state: tuple[Tensor, Tensor | None] = (noise, None)
        x_t, _ = run_reverse_process(step, initial_state, self.sampling_step_count, MIN_GAUSSIAN_TIME)
        end_time = noise.new_tensor(MIN_GAUSSIAN_TIME)
        alpha, sigma = compute_cosine_schedule(end_time)
        return alpha * x_t - sigma * compute_velocity(x_t, end_time)


def _fit_baseline(data: EncodedTable, scaled_context: Floats, rng: np.random.Generator) -> LinearGaussian:
    """Fit the baseline to stratified draws of each score within its interval."""
    stratum_count = max(MIN_STRATUM_COUNT, min(MAX_STRATUM_COUNT, BASELINE_ROW_COUNT // len(scaled_context)))
    strata = rng.permuted(
        np.tile(np.arange(stratum_count)[:, None, None], (1, *data.lower_probabilities.shape)), axis=0
    )
    return LinearGaussian.fit(
        scaled_context, data.compute_normal_scores((strata + rng.random(strata.shape)) / stratum_count)
    )
