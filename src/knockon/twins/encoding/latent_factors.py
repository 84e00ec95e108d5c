"""Latent factors that represent the differences between clusters of units, such as groups or blocks."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.spatial.distance import cdist

from knockon.diffusion.tabular.baseline import Scaler
from knockon.numerics.arrays import Floats, Ints, mean_by_code, safe_divide

MAX_FACTOR_COUNT = 4
MIN_CLUSTER_COUNT = 4
MIN_MEAN_CLUSTER_SIZE = 1.5
MIN_VARIANCE_RATIO = 0.02  # of a factor's variance between clusters to its variance within them
SAMPLED_POINT_WEIGHT = 0.2  # in `shrink_to_observed`; the observed point has the remaining weight


class LatentFactors(NamedTuple):
    """The principal directions in which C clusters differ.

    Attributes:
        loadings: The directions in the space of the f features, shape (f, k).
        scores: Each cluster's standard normal score on each factor, shape (C, k).
    """

    loadings: Floats
    scores: Floats


def sample_latent_factors(features: Floats, clusters: Ints, rng: np.random.Generator) -> LatentFactors:
    """Estimate the loadings, and sample the scores from their posterior under a random-effects model.

    A cluster's mean is its score plus sampling noise, which a model of its units adds again. Using the means
    as scores would therefore overstate the variance between clusters.

    Args:
        features: Shape (n, f).
        clusters: Each unit's cluster, numbered from zero, shape (n,).
        rng: The source of the posterior sample.
    """
    sizes = np.bincount(clusters)
    cluster_count = len(sizes)
    unit_count = len(clusters)
    if cluster_count < MIN_CLUSTER_COUNT or unit_count < MIN_MEAN_CLUSTER_SIZE * cluster_count:
        return LatentFactors(np.empty((features.shape[1], 0)), np.empty((cluster_count, 0)))

    scaler = Scaler.fit(features.astype(float))
    standardized = scaler(features)
    feature_means = mean_by_code(clusters, standardized, cluster_count)
    decomposition = np.linalg.svd(feature_means * np.sqrt(sizes)[:, None], full_matrices=False)
    axes = decomposition.Vh[:MAX_FACTOR_COUNT].T
    means = feature_means @ axes

    within_squares = np.sum((standardized @ axes - means[clusters]) ** 2, axis=0)
    within_variance = within_squares / (unit_count - cluster_count)
    between_mean_square = sizes @ means**2 / (cluster_count - 1)
    between_variance = (between_mean_square - within_variance) / (unit_count / cluster_count)
    is_retained = between_variance > MIN_VARIANCE_RATIO * within_variance + 1e-9
    between_variance = between_variance[is_retained]

    reliability = between_variance / (between_variance + within_variance[is_retained] / sizes[:, None])
    scores = reliability * means[:, is_retained] / np.sqrt(between_variance)
    scores += np.sqrt(1 - reliability) * rng.standard_normal(scores.shape)
    ranks = scores.argsort(axis=0).argsort(axis=0)
    return LatentFactors(
        loadings=axes[:, is_retained] * safe_divide(1, scaler.standard_deviation)[:, None],
        scores=special.ndtri((ranks + 0.5) / cluster_count),
    )


def shrink_to_observed(sampled: Floats, observed: Floats) -> Floats:
    """Move each sampled point most of the way to a nearby observed point, using all of those equally often.

    This preserves multimodality that few clusters cannot train: a dozen schools that are each nearly of one
    race would otherwise give schools that are all mixed.

    Args:
        sampled: Shape (m, k).
        observed: Shape (C, k).
    """
    matches = []
    for batch in np.split(sampled, range(len(observed), len(sampled), len(observed))):
        _, observed_indices = optimize.linear_sum_assignment(cdist(batch, observed, "sqeuclidean"))
        matches.append(observed_indices)
    return SAMPLED_POINT_WEIGHT * sampled + (1 - SAMPLED_POINT_WEIGHT) * observed[np.concatenate(matches)]
