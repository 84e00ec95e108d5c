import numpy as np
from scipy import stats

from knockon.rollouts.auto.posterior import compute_log_evidence


def test_compute_log_evidence_matches_gaussian_density():
    period_count = 9
    variables = np.random.default_rng(0).normal(size=(5, period_count))
    prior_scales = np.array([[0.5, 0, 2, 1]])
    noise_variances = np.array([0.7, 1.5])
    scaled_regressors = variables[:-1] * prior_scales.T
    target = variables[-1]
    signal_covariance = scaled_regressors.T @ scaled_regressors
    expected = [
        stats.multivariate_normal.logpdf(target, cov=signal_covariance + variance * np.eye(period_count))
        for variance in noise_variances
    ]

    gram = variables @ variables.T
    log_evidence = compute_log_evidence(gram[None], prior_scales, noise_variances, period_count)[0, 0]
    np.testing.assert_allclose(log_evidence - period_count / 2 * np.log(2 * np.pi), expected)
