import numpy as np
import pytest
from scipy import special

from knockon.diffusion.device import to_tensor
from knockon.diffusion.tabular import ddpm
from knockon.diffusion.tabular.base import EncodedTable, TrainingConfig
from knockon.diffusion.tabular.baseline import LinearGaussian
from knockon.diffusion.tabular.model import TableDiffusion
from knockon.diffusion.training import Checkpoint


def fit_table_diffusion(scores, codes, level_counts, context, training_step_count):
    probabilities = special.ndtr(scores)
    data = EncodedTable(probabilities, probabilities, codes, level_counts)
    held_out = np.arange(len(scores)) % 5 == 0
    config = TrainingConfig(
        width=48, depth=2, training_step_count=training_step_count, sampling_step_count=16
    )
    return TableDiffusion.fit(data, context, held_out, config, "a test", np.random.default_rng(0))


def test_table_diffusion_untrained_equals_gaussian_regression_with_level_shares():
    rng = np.random.default_rng(0)
    level_shares = [0.7, 0.25, 0.05]
    covariance = [[0.64, 0.3], [0.3, 0.64]]
    context = rng.normal(size=(4000, 1))
    codes = rng.choice(3, (4000, 1), p=level_shares)
    scores = 0.6 * context + rng.multivariate_normal([0, 0], covariance, 4000)
    model = fit_table_diffusion(scores, codes, [3], context, training_step_count=0)

    sampled_scores, sampled_codes = model.transform(np.ones((20_000, 1)), rng.normal(size=(20_000, 5)))
    np.testing.assert_allclose(sampled_scores.mean(axis=0), 0.6, atol=0.04)
    np.testing.assert_allclose(np.cov(sampled_scores.T), covariance, atol=0.04)
    np.testing.assert_allclose(np.bincount(sampled_codes[:, 0]) / 20_000, level_shares, atol=0.02)


def test_table_diffusion_trained_learns_nonlinear_dependence_as_function_of_noise():
    rng = np.random.default_rng(0)
    context = rng.uniform(-1, 1, (3000, 1))
    # The context sets a score's magnitude, and the categorical column sets its sign.
    codes = rng.integers(2, size=(3000, 1))
    magnitudes = special.ndtri((1 + abs(context)) / 2)
    scores = (2 * codes - 1) * magnitudes + rng.normal(0, 0.1, (3000, 1))
    model = fit_table_diffusion(scores, codes, [2], context, training_step_count=1200)

    noise = rng.normal(size=(3000, 3))
    sampled_scores, sampled_codes = model.transform(context, noise)
    repeated_scores, _ = model.transform(context, noise)
    assert np.std(sampled_scores - (2 * sampled_codes - 1) * magnitudes) < 0.25
    np.testing.assert_array_equal(repeated_scores, sampled_scores)


def test_linear_gaussian_fit_shrinks_only_column_without_signal():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 10))
    x -= x.mean(axis=0)
    y = np.column_stack([2 * x[:, 0], np.zeros(400)]) + rng.normal(size=(400, 2))
    ridge_slopes = LinearGaussian.fit(x, y[None]).slopes
    least_squares_slopes = np.linalg.lstsq(x, y)[0]
    assert ridge_slopes[0, 0] == pytest.approx(least_squares_slopes[0, 0], rel=0.02)
    assert np.linalg.norm(ridge_slopes[:, 1]) < 0.6 * np.linalg.norm(least_squares_slopes[:, 1])


@pytest.fixture
def paired_ddpm_sample(monkeypatch):
    """A sample from the exact noise predictor of N(2, 0.5^2). Each two consecutive rows share their noise."""

    def predict_exact_noise(parameters, x_t, t, context):
        alpha_bar = to_tensor(ddpm.ALPHA_BAR)[t]
        return (1 - alpha_bar).sqrt() * (x_t - 2 * alpha_bar.sqrt()) / (0.25 * alpha_bar + 1 - alpha_bar)

    monkeypatch.setattr(ddpm, "predict_noise", predict_exact_noise)
    noise = np.repeat(np.random.default_rng(0).normal(size=(6000, 1)), 2, axis=0)
    return ddpm.Ddpm(Checkpoint({}, 0)).sample(noise, np.empty((len(noise), 0)))


def test_ddpm_sample_exact_predictor_recovers_gaussian(paired_ddpm_sample):
    """The paper's Algorithm 2, as printed, fails this."""
    assert paired_ddpm_sample.mean() == pytest.approx(2, abs=0.045)
    assert paired_ddpm_sample.std() == pytest.approx(0.5, abs=0.045)


def test_ddpm_sample_equal_noise_gives_equal_rows(paired_ddpm_sample):
    np.testing.assert_allclose(paired_ddpm_sample[::2], paired_ddpm_sample[1::2], atol=1e-5)
