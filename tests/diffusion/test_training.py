from itertools import repeat

import numpy as np
import pytest

import knockon as ko
from knockon.diffusion.convergence import collect_nonconvergence
from knockon.diffusion.training import train_network


def train_scalar(training_target, held_out_target, max_step_count, **options):
    """Train one weight from zero, with its squared distance from a target as the loss."""

    def compute_loss(parameters, target):
        return 1e-6 + ((parameters["weight"] - target) ** 2).sum()

    initial_weights = {"weight": np.zeros(1, dtype=np.float32)}
    batches = repeat(training_target)
    return train_network(
        initial_weights, compute_loss, batches, held_out_target, max_step_count, "a test", **options
    )


def test_train_returns_weights_with_best_held_out_loss():
    checkpoint = train_scalar(training_target=5.0, held_out_target=0.5, max_step_count=3000)
    assert checkpoint.weights["weight"] == pytest.approx(0.5, abs=0.15)
    assert 0 < checkpoint.step_count < 1000


def test_train_infinite_loss_raises_input_error():
    with pytest.raises(ko.InputError, match="not finite"):
        train_scalar(training_target=np.inf, held_out_target=0.5, max_step_count=100)


@pytest.mark.parametrize(
    ("training_target", "require_gain", "expected_message_count"),
    [(0.0, False, 0), (0.0, True, 1), (50.0, False, 1)],
)
def test_train_without_improvement_reports_only_divergence_or_required_gain(
    training_target, require_gain, expected_message_count
):
    with collect_nonconvergence() as messages:
        checkpoint = train_scalar(training_target, 0.0, max_step_count=600, require_gain=require_gain)
    assert checkpoint.step_count == 0
    assert len(messages) == expected_message_count
