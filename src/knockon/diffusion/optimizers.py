"""AdamW and Muon. Both update tensors in place, from gradients that the caller computes."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_STEP_COUNT = 4
# The coefficients (a, b, c) of the iteration X <- a X + X (b G + c G G), where G = X'X.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


class AdamW:
    """AdamW through PyTorch's functional interface.

    `torch.optim.AdamW` imports PyTorch's compiler, which takes seconds and warns at exit.
    """

    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float], weight_decay: float = 0
    ) -> None:
        self.weights = list(weights)
        self._betas = betas
        self._weight_decay = weight_decay
        self._first_moments = [torch.zeros_like(weight) for weight in self.weights]
        self._second_moments = [torch.zeros_like(weight) for weight in self.weights]
        self._step_counts = [weight.new_zeros(()) for weight in self.weights]

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor], learning_rate: float) -> None:
        """Update `weights` from `gradients`, which are in the same order."""
        beta1, beta2 = self._betas
        adamw(
            params=self.weights,
            grads=[gradient.contiguous() for gradient in gradients],
            exp_avgs=self._first_moments,
            exp_avg_sqs=self._second_moments,
            max_exp_avg_sqs=[],
            state_steps=self._step_counts,
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )


class Muon:
    """Nesterov momentum for weight matrices, with each update orthogonalized (Jordan et al. 2024).

    `torch.optim.Muon` computes in bfloat16, which is slow on processors without support for it.
    """

    def __init__(self, weights: Iterable[Tensor], weight_decay: float = 0) -> None:
        self.weights = list(weights)
        self._weight_decay = weight_decay
        self._momenta = [torch.zeros_like(weight) for weight in self.weights]

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor], learning_rate: float) -> None:
        """Update `weights` from `gradients`, which are in the same order."""
        for weight, gradient, momentum in zip(self.weights, gradients, self._momenta, strict=True):
            momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
            update = _orthogonalize(gradient.lerp(momentum, MUON_MOMENTUM))
            weight.mul_(1 - learning_rate * self._weight_decay)
            weight.add_(update, alpha=-learning_rate)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Move the singular values of `matrix` toward 1 by Newton-Schulz iteration. This overwrites `matrix`."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix /= matrix.norm() + 1e-12
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix.T @ matrix
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        matrix = torch.addmm(matrix, matrix, polynomial, beta=a)
    return matrix
