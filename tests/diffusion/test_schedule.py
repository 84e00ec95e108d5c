import numpy as np
import torch

from knockon.diffusion.schedule import compute_cosine_schedule


def test_compute_cosine_schedule_preserves_variance():
    alpha, sigma = compute_cosine_schedule(torch.linspace(0, 1, 9))
    np.testing.assert_allclose(alpha**2 + sigma**2, 1, atol=1e-6)


def test_compute_cosine_schedule_runs_from_data_to_noise():
    alpha, _ = compute_cosine_schedule(torch.tensor([0.0, 1.0]))
    np.testing.assert_allclose(alpha, [1, 0], atol=1e-6)
