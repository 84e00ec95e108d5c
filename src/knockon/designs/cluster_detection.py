"""Detection of clusters from the correlations in packed draws of N units."""

from collections.abc import Sequence

import numba
import numpy as np
import pandas as pd

from knockon.numerics.arrays import Ints
from knockon.numerics.bits import popcount
from knockon.numerics.packed_draws import WORD_BITS, count_words, unpack_draws

# The pairwise test uses this many words of draws.
MAX_WORD_COUNT = 32
# Above this number of pairs, a unit is compared only with the next units in order of group.
MAX_PAIR_COUNT = 200_000_000
# Two independent units are linked with a probability below exp(-LINK_EXPONENT).
LINK_EXPONENT = 14.0
MIN_CLUSTERED_SHARE = 0.05
MAX_CLUSTER_SHARE = 0.5

MIN_GROUP_COUNT = 4
MAX_GROUP_TEST_DRAW_COUNT = 512
MIN_GROUP_Z_SCORE = 5


def find_correlated_clusters(event_bits: Sequence[Ints], draw_count: int, groups: Ints) -> Ints | None:
    """Cluster the units that are linked by significant positive correlation in any event.

    Args:
        event_bits: For each event, such as treatment, its packed indicators, shape (N, W).
        draw_count: The number of draws in each array.
        groups: The group of each unit, shape (N,).

    Returns:
        The cluster of each unit, shape (N,), or None if nearly all clusters are singletons. If one cluster
        has most of the units, the result is `groups`, or None if there are too few groups.
    """
    unit_count = len(groups)
    order = np.lexsort((event_bits[0][:, 0], groups))
    roots = np.arange(unit_count)
    tested_draw_count = min(draw_count, WORD_BITS * MAX_WORD_COUNT)
    for bits in event_bits:
        tested_bits = np.ascontiguousarray(bits[order, :MAX_WORD_COUNT])
        _link_correlated_units(tested_bits, tested_draw_count, MAX_PAIR_COUNT // unit_count, roots)
    _, sorted_clusters = np.unique(roots, return_inverse=True)
    clusters = np.empty_like(roots)
    clusters[order] = sorted_clusters
    sizes = np.bincount(clusters)
    if sizes[sizes > 1].sum() < MIN_CLUSTERED_SHARE * unit_count:
        return None
    if sizes.max() > MAX_CLUSTER_SHARE * unit_count:
        return groups if groups.max() + 1 >= MIN_GROUP_COUNT else None
    return clusters


def has_correlated_groups(bits: Ints, draw_count: int, groups: Ints) -> bool:
    """Test whether the packed treatments `bits`, shape (N, W), are positively correlated within groups.

    Pooling all pairs detects correlations that are too weak for `find_correlated_clusters`.
    """
    tested_draw_count = min(draw_count, MAX_GROUP_TEST_DRAW_COUNT)
    if groups.max() + 1 < MIN_GROUP_COUNT or tested_draw_count < 2:
        return False
    treatments = unpack_draws(bits[:, : count_words(tested_draw_count)], tested_draw_count)
    group_totals = pd.DataFrame(treatments).groupby(groups).sum().to_numpy(float)
    probabilities = treatments.mean(axis=1)
    # For each draw, the sum over pairs within a group of the product of their centred treatments.
    squared_deviations = np.square(group_totals - group_totals.mean(axis=1, keepdims=True)).sum(axis=0)
    cross_products = squared_deviations - probabilities @ (1 - probabilities)
    critical_value = MIN_GROUP_Z_SCORE * cross_products.std() / np.sqrt(tested_draw_count)
    return bool(cross_products.mean() > critical_value > 0)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _link_correlated_units(bits: Ints, draw_count: int, window: int, parents: Ints) -> None:
    """Merge each unit with the correlated ones among the next `window`, in the union-find forest `parents`.

    On return, `parents` holds the root of every unit.
    """

    def find_root(unit: int) -> int:
        while parents[unit] != unit:
            parents[unit] = parents[parents[unit]]
            unit = parents[unit]
        return unit

    counts = np.zeros(len(bits))
    for i, word in np.ndindex(bits.shape):
        counts[i] += popcount(bits[i, word])
    for i in range(len(bits)):
        for j in range(i + 1, min(i + 1 + window, len(bits))):
            joint_count = 0
            for word in range(bits.shape[1]):
                joint_count += popcount(bits[i, word] & bits[j, word])
            excess = joint_count - counts[i] * counts[j] / draw_count
            variance = (
                counts[i] * (draw_count - counts[i]) * counts[j] * (draw_count - counts[j]) / draw_count**3
            )
            # Bernstein's inequality.
            if excess > 0 and excess**2 > 2 * LINK_EXPONENT * (variance + excess / 3):
                parents[find_root(j)] = find_root(i)
    for i in range(len(bits)):
        parents[i] = find_root(i)
