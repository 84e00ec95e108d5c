"""The training loop: Muon and AdamW with weight averaging, and early stopping on held-out loss."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
import torch

from knockon.diffusion.convergence import report_nonconvergence
from knockon.diffusion.denoisers import Parameters, Weights, to_parameters
from knockon.diffusion.device import to_array
from knockon.diffusion.optimizers import AdamW, Muon
from knockon.errors import InputError
from knockon.numerics.arrays import Bools
from knockon.runtime.progress import show_progress

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT_COUNT = 400

# Muon trains the inner layers' matrices, and AdamW the output layers and the biases.
MUON_LEARNING_RATE = 0.01
MUON_WEIGHT_DECAY = 0.03
ADAMW_LEARNING_RATE = 4e-3
ADAMW_WEIGHT_DECAY = 0.1
ADAMW_BETAS = (0.9, 0.99)
WARM_UP_STEP_COUNT = 30
FINAL_LEARNING_RATE_FACTOR = 0.02

# Step k has the weight max(MIN_AVERAGING_RATE, AVERAGING_OFFSET / (k + AVERAGING_OFFSET)) in the average.
MIN_AVERAGING_RATE = 0.005
AVERAGING_OFFSET = 9

EVALUATION_COUNT = 60  # of the held-out loss, in a run that does not stop early
MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 12
# Training diverged if every held-out loss exceeds this multiple of the initial one. Overfitting does not
# reach it by the first evaluation.
DIVERGENCE_LOSS_RATIO = 1.5


@dataclass(frozen=True)
class Checkpoint:
    """The weights with the best held-out loss.

    Attributes:
        weights: Arrays by name.
        step_count: The training step that produced them. Zero means the untrained baseline.
    """

    weights: Weights
    step_count: int

    @classmethod
    def from_parameters(cls, parameters: Parameters, step_count: int) -> Self:
        """Copy `parameters` from the device."""
        return cls({name: to_array(values).copy() for name, values in parameters.items()}, step_count)


def draw_held_out_mask(row_count: int, rng: np.random.Generator) -> Bools:
    """Return a random mask, shape (row_count,), of the rows that are held out for early stopping."""
    held_out_count = min(round(HELD_OUT_SHARE * row_count), MAX_HELD_OUT_COUNT)
    return rng.permutation(row_count) < held_out_count


def train_network[Batch](
    initial_weights: Weights,
    compute_loss: Callable[[Parameters, Batch], torch.Tensor],
    batches: Iterable[Batch],
    held_out_batch: Batch,
    max_step_count: int,
    label: str,
    loss_tolerance: float = 0,
    require_gain: bool = False,
) -> Checkpoint:
    """Minimize a loss, and return the averaged weights with the best held-out loss.

    Args:
        initial_weights: The untrained network.
        compute_loss: Returns a scalar for some parameters and a batch.
        batches: One training batch for each step.
        held_out_batch: The batch for early stopping.
        max_step_count: The limit is in steps rather than seconds, so that a seed reproduces the result.
        label: What the network models, for progress and error messages.
        loss_tolerance: Later weights are preferred unless their held-out loss exceeds the lowest by more
            than this share.
        require_gain: Whether to report non-convergence whenever no step improves on `initial_weights`,
            rather than only if the loss diverged. Set it if the baseline is not a full model of the data.

    Raises:
        InputError: If the held-out loss is not finite.
    """
    evaluation_interval = max(max_step_count // EVALUATION_COUNT, 1)

    def compute_held_out_loss(parameters: Parameters) -> float:
        return check_finite_loss(float(compute_loss(parameters, held_out_batch)), label)

    best_checkpoint = Checkpoint(initial_weights, 0)
    lowest_loss = compute_held_out_loss(to_parameters(initial_weights))
    losses = []
    averages = _iter_averaged_parameters(initial_weights, compute_loss, batches, max_step_count)
    with show_progress(f"Learning {label}", max_step_count) as advance_progress:
        for step, averaged_parameters in enumerate(averages, start=1):
            if step % evaluation_interval:
                continue
            advance_progress(evaluation_interval)
            loss = compute_held_out_loss(averaged_parameters)
            losses.append(loss)
            if loss < lowest_loss * (1 + loss_tolerance):
                best_checkpoint = Checkpoint.from_parameters(averaged_parameters, step)
                lowest_loss = min(loss, lowest_loss)
            elif (
                step - best_checkpoint.step_count >= MAX_EVALUATIONS_WITHOUT_IMPROVEMENT * evaluation_interval
            ):
                break
    has_diverged = min(losses, default=0) > DIVERGENCE_LOSS_RATIO * lowest_loss
    if not best_checkpoint.step_count and (require_gain or has_diverged):
        report_nonconvergence(f"Training the network for {label}", "that part is only its untrained baseline")
    return best_checkpoint


def check_finite_loss(loss: float, label: str) -> float:
    """Return `loss`, or raise an InputError that names `label` if it is not finite."""
    if not math.isfinite(loss):
        raise InputError(
            f"Learning {label} gave a loss that is not finite. Check the data for extreme values."
        )
    return loss


def _iter_averaged_parameters[Batch](
    initial_weights: Weights,
    compute_loss: Callable[[Parameters, Batch], torch.Tensor],
    batches: Iterable[Batch],
    max_step_count: int,
) -> Iterator[Parameters]:
    """Yield the moving average of the parameters after each step. Its tensors are updated in place."""
    parameters = {
        name: values.clone().requires_grad_() for name, values in to_parameters(initial_weights).items()
    }
    averages = {name: values.detach().clone() for name, values in parameters.items()}
    # The inner layers' matrices are those that are not initialized to zero.
    muon_names = [name for name, values in initial_weights.items() if values.ndim == 2 and values.any()]
    adamw_names = [name for name in parameters if name not in muon_names]
    muon = Muon((parameters[name] for name in muon_names), MUON_WEIGHT_DECAY)
    adamw = AdamW((parameters[name] for name in adamw_names), ADAMW_BETAS, ADAMW_WEIGHT_DECAY)
    for step, batch in enumerate(islice(batches, max_step_count), start=1):
        gradients = torch.autograd.grad(compute_loss(parameters, batch), list(parameters.values()))
        gradient_by_name = dict(zip(parameters, gradients, strict=True))
        rate_factor = _compute_learning_rate_factor(step, max_step_count)
        adamw.step((gradient_by_name[name] for name in adamw_names), ADAMW_LEARNING_RATE * rate_factor)
        muon.step((gradient_by_name[name] for name in muon_names), MUON_LEARNING_RATE * rate_factor)
        averaging_rate = max(MIN_AVERAGING_RATE, AVERAGING_OFFSET / (step + AVERAGING_OFFSET))
        with torch.no_grad():
            for name, average in averages.items():
                average.lerp_(parameters[name], averaging_rate)
        yield averages


def _compute_learning_rate_factor(step: int, max_step_count: int) -> float:
    """Return the schedule's value: a linear warm-up, a constant, and a linear decay in the second half."""
    warm_up_factor = step / WARM_UP_STEP_COUNT
    decay_factor = 2 * (1 - step / max_step_count) + FINAL_LEARNING_RATE_FACTOR
    return min(warm_up_factor, 1, decay_factor)
