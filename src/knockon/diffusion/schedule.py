"""Noise schedules, and the loop of a reverse process."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch

from knockon.numerics.arrays import Floats

# Gaussian diffusion stops at this time, at which the denoiser's estimate of x_0 is accurate.
MIN_GAUSSIAN_TIME = 0.02


def compute_cosine_schedule(t: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return alpha_t and sigma_t of the forward process x_t = alpha_t x_0 + sigma_t noise."""
    return torch.cos(t * math.pi / 2), torch.sin(t * math.pi / 2)


def compute_retained_share[Time: (float, Floats)](t: Time) -> Time:
    """Return the share of edges that absorbing diffusion has not yet deleted at time `t`."""
    return 1 - t


def run_reverse_process[State](
    step: Callable[[State, float, float], State], initial_state: State, step_count: int, end_time: float = 0
) -> State:
    """Move `initial_state` from time 1 to `end_time` in equal steps, without tracking gradients.

    Args:
        step: `step(state, t, s)` moves a state from time t to the earlier time s.
        initial_state: The state at time 1.
        step_count: The number of steps.
        end_time: The time of the returned state.
    """
    state = initial_state
    with torch.no_grad():
        for t, s in pairwise(np.linspace(1, end_time, step_count + 1).tolist()):
            state = step(state, t, s)
    return state
