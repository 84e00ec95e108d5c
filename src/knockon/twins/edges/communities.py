"""Latent communities within groups, such as hamlets or circles of friends: number, sizes and membership."""

from dataclasses import dataclass
from typing import Self

import numba
import numpy as np
from scipy import linalg

from knockon.numerics.arrays import Floats, Ints, mean_by_code
from knockon.numerics.residuals import centre_within_groups
from knockon.twins.generators.conditional import GroupRate

MAX_AXIS_COUNT = 12
MIN_RELATIVE_SIZE_VARIANCE = 0.01
METROPOLIS_SWEEP_COUNT = 60

# The stochastic bisection for the homophily weights.
LOG_WEIGHT_BOUNDS = (-3.0, 5.0)
BISECTION_STEP_COUNT = 8
BISECTION_OVERLAP = 0.1  # the share of the bracket kept beyond its midpoint, since each evaluation is noisy


@dataclass(frozen=True)
class CommunityModel:
    """A random partition of each group into communities whose members are as similar as in the data.

    Attributes:
        communities_per_unit: A group's number of communities divided by its size.
        size_shape: The shape parameter of the gamma distribution of the community sizes.
        homophily_axes: The directions in the units' features along which communities differ, scaled to unit
            variance within groups, shape (f, k).
        homophily_weights: The strength of homophily along each axis, shape (k,).
    """

    communities_per_unit: GroupRate
    size_shape: float
    homophily_axes: Floats
    homophily_weights: Floats

    @classmethod
    def fit(
        cls, features: Floats, groups: Ints, communities: Ints, context: Floats, rng: np.random.Generator
    ) -> Self:
        """Fit the model to an observed partition.

        Args:
            features: Shape (N, f).
            groups: Each unit's group, numbered from zero, shape (N,).
            communities: Each unit's community, numbered from zero and nested in `groups`, shape (N,).
            context: The predictors of each group's number of communities, shape (G, c).
            rng: The source of all randomness.
        """
        group_sizes = np.bincount(groups)
        community_sizes = np.bincount(communities)
        _, first_members = np.unique(communities, return_index=True)
        community_groups = groups[first_members]
        community_counts = np.bincount(community_groups)
        between_df = max(len(community_sizes) - len(group_sizes), 1)
        relative_sizes = community_sizes / (group_sizes / community_counts)[community_groups]
        relative_size_variance = np.sum((relative_sizes - 1) ** 2) / between_df

        centred = centre_within_groups(features, groups)
        axes = _find_discriminant_axes(centred, communities, len(group_sizes))
        communities_per_unit = GroupRate.fit(community_counts / group_sizes, group_sizes, context, rng)
        weights = _fit_homophily_weights(centred @ axes, groups, communities, rng)
        size_shape = 1 / max(relative_size_variance, MIN_RELATIVE_SIZE_VARIANCE)
        return cls(communities_per_unit, size_shape, axes, weights)

    def sample(self, features: Floats, groups: Ints, context: Floats, rng: np.random.Generator) -> Ints:
        """Return each unit's community, numbered from zero. The arguments are as in `fit`."""
        group_sizes = np.bincount(groups)
        rates = self.communities_per_unit.sample(group_sizes, context, rng)
        community_counts = np.clip(np.round(rates * group_sizes), 1, group_sizes).astype(int)
        community_groups = np.repeat(np.arange(len(group_sizes)), community_counts)
        size_weights = rng.gamma(self.size_shape, size=community_counts.sum()) + 1e-9
        size_shares = size_weights / np.bincount(community_groups, size_weights)[community_groups]
        boundaries = np.cumsum(size_shares * group_sizes[community_groups])

        communities = np.empty(len(groups), dtype=np.intp)
        order = np.argsort(groups, kind="stable")
        communities[order] = np.searchsorted(boundaries, np.arange(len(groups)) + 0.5)
        _, communities = np.unique(communities, return_inverse=True)
        positions = centre_within_groups(features, groups) @ self.homophily_axes
        return _sample_membership(positions, groups, communities, self.homophily_weights, rng)


def _find_discriminant_axes(centred: Floats, communities: Ints, group_count: int) -> Floats:
    """Return the directions in which communities differ more than a random partition would, shape (f, k)."""
    unit_count, feature_count = centred.shape
    sizes = np.bincount(communities)
    weighted_means = mean_by_code(communities, centred, len(sizes)) * np.sqrt(sizes)[:, None]
    between_covariance = weighted_means.T @ weighted_means / max(len(sizes) - group_count, 1)
    total_covariance = centred.T @ centred / max(unit_count - group_count, 1) + 1e-6 * np.eye(feature_count)
    variance_ratios, axes = linalg.eigh(between_covariance, total_covariance)
    return axes[:, variance_ratios > 1][:, -MAX_AXIS_COUNT:]


def _fit_homophily_weights(
    positions: Floats, groups: Ints, communities: Ints, rng: np.random.Generator
) -> Floats:
    """Return the weights at which resampled membership has the observed between-community sum of squares."""
    target = _compute_between_squares(positions, communities)
    lower, upper = (np.full(positions.shape[1], bound) for bound in LOG_WEIGHT_BOUNDS)
    for _ in range(BISECTION_STEP_COUNT):
        midpoint = (lower + upper) / 2
        overlap = BISECTION_OVERLAP * (upper - lower)
        resampled = _sample_membership(positions, groups, communities, np.exp(midpoint), rng)
        is_too_weak = _compute_between_squares(positions, resampled) < target
        lower = np.where(is_too_weak, midpoint - overlap, lower)
        upper = np.where(is_too_weak, upper, midpoint + overlap)
    return np.exp((lower + upper) / 2)


def _compute_between_squares(positions: Floats, communities: Ints) -> Floats:
    """Return the between-community sum of squares along each axis, shape (k,)."""
    sizes = np.bincount(communities)
    return sizes @ mean_by_code(communities, positions, len(sizes)) ** 2


def _sample_membership(
    positions: Floats, groups: Ints, communities: Ints, weights: Floats, rng: np.random.Generator
) -> Ints:
    """Permute `communities` within groups.

    Up to a constant, the log probability of the result is `weights @ _compute_between_squares(...) / 2`.
    """
    order = np.argsort(groups, kind="stable")
    permuted = np.empty_like(communities)
    permuted[np.lexsort((rng.random(len(groups)), groups))] = communities[order]
    scaled_positions = positions[order] * np.sqrt(weights / 2)
    permuted[order] = _run_metropolis_swaps(scaled_positions, np.bincount(groups), permuted[order], rng)
    return permuted


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _run_metropolis_swaps(
    positions: Floats, group_sizes: Ints, communities: Ints, rng: np.random.Generator
) -> Ints:
    """Swap the communities of pairs of units within a group, in place. Units must be sorted by group."""
    axis_count = positions.shape[1]
    sizes = np.bincount(communities)
    sums = np.zeros((len(sizes), axis_count))
    for unit in range(len(positions)):
        sums[communities[unit]] += positions[unit]

    group_start = 0
    for group_size in group_sizes:
        for step in range(METROPOLIS_SWEEP_COUNT * group_size):
            unit = group_start + step % group_size
            partner = group_start + int(rng.random() * group_size)
            source = communities[unit]
            target = communities[partner]
            if source == target:
                continue
            log_ratio = 0.0
            for axis in range(axis_count):
                change = positions[partner, axis] - positions[unit, axis]
                source_term = (2 * sums[source, axis] + change) / sizes[source]
                target_term = (2 * sums[target, axis] - change) / sizes[target]
                log_ratio += change * (source_term - target_term)
            if log_ratio > -rng.standard_exponential():
                communities[unit] = target
                communities[partner] = source
                for axis in range(axis_count):
                    change = positions[partner, axis] - positions[unit, axis]
                    sums[source, axis] += change
                    sums[target, axis] -= change
        group_start += group_size
    return communities
