"""Compiled loops over all pairs of units, for the Aronow-Samii variance with simulated probabilities.

An *event* (i, a) is unit i being in arm a. `events`, shape (n, m, words), has a bit for each draw, which is
set if the event occurs in that draw. `is_observed`, shape (n, m), marks the events that have a nonzero term
in any replication. Units are indexed by i and j, and arms by a and b.
"""

import numba
import numpy as np

from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.numerics.bits import popcount


@numba.njit(cache=True, nogil=True, inline="always")  # type: ignore[untyped-decorator]
def _are_exclusive(events: Ints, i: int, a: int, j: int, b: int) -> bool:
    """Return whether no draw contains both events."""
    for word in range(events.shape[2]):  # noqa: SIM110
        if events[i, a, word] & events[j, b, word]:
            return False
    return True


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def count_exclusive_events(events: Ints, is_observed: Bools) -> Floats:
    """Count, for each observed event, the events that no draw contains with it. The shape is (n, m)."""
    counts = np.zeros(is_observed.shape)
    for i, a in zip(*np.nonzero(is_observed)):  # noqa: B905
        for j in range(len(events)):
            for b in range(events.shape[1]):
                counts[i, a] += _are_exclusive(events, i, a, j, b)
    return counts


@numba.njit(cache=True, nogil=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def sum_over_pairs(
    events: Ints,
    is_observed: Bools,
    unit_terms: Floats,
    draw_count: int,
    pseudocount: int,
    min_expected_count: float,
) -> Floats:
    """Sum (1 - pi_i pi_j / pi_ij) u_i u_j over the pairs of observed events.

    Args:
        unit_terms: The terms u, shape (n, m, R).
        pseudocount: The number of draws to add to every count.
        min_expected_count: Two units get a weight of one if they have a pair of events that no draw contains,
            although independence predicts this many. Infinity disables that rule.

    Returns:
        The sums, shape (R,).
    """
    _, arm_count, word_count = events.shape
    event_counts = np.zeros(is_observed.shape)
    for i, a in np.ndindex(is_observed.shape):
        for word in range(word_count):
            event_counts[i, a] += popcount(events[i, a, word])

    checked_arm_count = arm_count if min_expected_count < np.inf else 0
    min_count_product = min_expected_count * draw_count
    units, arms = np.nonzero(is_observed)
    totals = np.zeros(unit_terms.shape[2])
    for first in range(len(units)):
        i = units[first]
        a = arms[first]
        for second in range(first, len(units)):
            j = units[second]
            b = arms[second]
            joint_count = pseudocount
            for word in range(word_count):
                joint_count += popcount(events[i, a, word] & events[j, b, word])

            has_impossible_arms = False
            for arm_i in range(checked_arm_count):
                for arm_j in range(arm_count):
                    is_decidable = event_counts[i, arm_i] * event_counts[j, arm_j] >= min_count_product or (
                        i == j and arm_i != arm_j
                    )
                    has_impossible_arms = has_impossible_arms or (
                        is_decidable and _are_exclusive(events, i, arm_i, j, arm_j)
                    )

            if has_impossible_arms:
                weight = 1.0
            elif joint_count:
                count_product = (event_counts[i, a] + pseudocount) * (event_counts[j, b] + pseudocount)
                weight = 1 - count_product / (draw_count + pseudocount) / joint_count
            else:
                continue
            if first != second:
                weight *= 2
            for replication in range(len(totals)):
                totals[replication] += weight * unit_terms[i, a, replication] * unit_terms[j, b, replication]
    return totals
