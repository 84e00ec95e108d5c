import sys

import numpy as np
import pytest

from knockon.diffusion.device import to_array, to_tensor
from knockon.diffusion.optimizers import AdamW, Muon


def test_adamw_step_matches_formula_without_importing_compiler():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(3, 2))
    weight = to_tensor(expected).requires_grad_()
    optimizer = AdamW([weight], (0.9, 0.99), weight_decay=0.1)
    first_moment = 0
    second_moment = 0
    for step, transposed_gradient in enumerate(rng.normal(size=(5, 2, 3)), start=1):
        learning_rate = 0.1 / step
        optimizer.step([to_tensor(transposed_gradient).T], learning_rate)  # a tensor that is not contiguous
        gradient = transposed_gradient.T
        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.99 * second_moment + 0.01 * gradient**2
        direction = first_moment / (1 - 0.9**step) / np.sqrt(second_moment / (1 - 0.99**step))
        expected = expected * (1 - 0.1 * learning_rate) - learning_rate * direction
    assert to_array(weight) == pytest.approx(expected, abs=1e-5)
    assert "torch._dynamo" not in sys.modules


def test_muon_step_keeps_singular_vectors_and_equalizes_singular_values():
    gradient = np.random.default_rng(0).normal(size=(6, 3)) * [10, 3, 1]
    weight = to_tensor(np.zeros((6, 3)))
    Muon([weight]).step([to_tensor(gradient)], learning_rate=1)
    left_vectors, _, right_vectors = np.linalg.svd(gradient, full_matrices=False)
    rotated_update = -left_vectors.T @ to_array(weight) @ right_vectors.T
    singular_values = np.diag(rotated_update)
    np.testing.assert_allclose(rotated_update, np.diag(singular_values), atol=1e-4)
    np.testing.assert_allclose(singular_values, 1, atol=0.35)
