"""Data and enumeration checks that the tests of exposure probabilities share."""

from functools import cache

import numpy as np

from knockon.exposures import build_exposure_distribution, make_mapping
from knockon.exposures.probabilities.exact import ExactDistribution
from tests.support.oracles import build_experiment, draw_adjacency


@cache
def build_weighted_experiment():
    """Return 200 units, 60 of them treated, on a random network with fractional edge weights."""
    rng = np.random.default_rng(0)
    adjacency = draw_adjacency(200, 3, rng)
    treatment = rng.permutation(200) < 60
    outcome = treatment + (adjacency @ treatment) + rng.normal(size=200)
    weights = adjacency * rng.random((200, 200))
    return build_experiment(
        weights, "undirected", weighted=True, treatment=treatment, outcome=outcome, male=np.arange(200) % 2
    )


def assert_distribution_matches_enumeration(case, lottery, exposure):
    """Compare the exposures, and their marginal and joint probabilities, with sums over all assignments."""
    unit_count = len(case.weights)
    mapping = make_mapping(exposure, case.data.network, lottery.eligible)
    distribution = build_exposure_distribution(mapping, lottery)
    expected_exposures = case.compute_exposures(exposure, case.support)
    indicators = expected_exposures[:, :, None] == np.arange(len(distribution.labels))
    expected_marginals = np.tensordot(case.probabilities, indicators, 1)
    expected_joint = np.einsum("r,rik,rjl->ijkl", case.probabilities, indicators, indicators, optimize=True)

    assert isinstance(distribution, ExactDistribution)
    assert np.array_equal(distribution.compute_exposures(case.support), expected_exposures)
    # With no absolute tolerance, structural zeros have to be exact.
    np.testing.assert_allclose(distribution.probabilities, expected_marginals, rtol=1e-10, atol=0)
    first_units, second_units = np.divmod(np.arange(unit_count**2), unit_count)
    joint = distribution.compute_joint_probabilities(first_units, second_units)
    np.testing.assert_allclose(joint.reshape(expected_joint.shape), expected_joint, rtol=1e-9, atol=0)
