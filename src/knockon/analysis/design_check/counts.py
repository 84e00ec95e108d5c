"""Counts of units and ties by treatment, beside their distribution over draws from the design.

No count involves the outcome, so a real spillover cannot move one. Ties that formed after treatment can.
"""

import numba
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from knockon.analysis.design_check.tail_probabilities import extrapolate_p_values
from knockon.data import Network
from knockon.designs.base import Lottery
from knockon.numerics.arrays import Bools, Floats, Ints, SparseRows, get_sparse_rows, iter_batch_sizes
from knockon.numerics.bits import prefetch

# Each round's draws in all, and the p-value below which the next round follows.
ROUNDS = ((64, 0.02), (256, 0.003), (2048, 0.0))
MIN_DRAWS = 128
MAX_DRAW_ELEMENTS = 50_000_000  # draws x units

TREATED_UNITS = "treated units"
# Each statistic's significance level. Nominations get most of the budget: they best reveal later ties.
LEVELS = dict.fromkeys(
    [
        TREATED_UNITS,
        "untreated units with no treated neighbour",
        "untreated units with a treated neighbour",
        "treated units with no treated neighbour",
        "treated units with a treated neighbour",
        "ties between two treated units",
        "ties between a treated and an untreated unit",
        "ties of treated units",
    ],
    2e-5,
) | dict.fromkeys(
    [
        "nominations by treated units",
        "nominations of treated units",
        "nominations of treated by untreated units",
        "nominations of untreated by treated units",
    ],
    4e-4,
)


def compare_counts(network: Network, lottery: Lottery, treatment: Bools) -> pd.DataFrame:
    """A row for each statistic that the design does not fix at its observed value."""
    rng = np.random.default_rng(0)  # the verdict must not vary from run to run
    nominations = (
        network.nominations
        if _has_direction(network)
        else sparse.csr_array(network.undirected_adjacency.shape)
    )
    observed = _compute_statistics(network, nominations, treatment[None])[0]
    null = np.empty((0, len(LEVELS)))
    max_draws = max(MAX_DRAW_ELEMENTS // len(network), MIN_DRAWS)
    for draw_count, level in ROUNDS:
        sizes = iter_batch_sizes(min(draw_count, max_draws) - len(null), len(network), min_size=32)
        batches = (_compute_statistics(network, nominations, lottery.draw(size, rng)) for size in sizes)
        null = np.vstack([null, *batches])
        if (p_values := extrapolate_p_values(null, observed)).min() > level:
            break
    rows = {
        "statistic": list(LEVELS),
        "observed": observed,
        "expected": null.mean(axis=0),
        "sd": null.std(axis=0, ddof=1),
        "p_value": p_values,
        "threshold": list(LEVELS.values()),
    }
    table = pd.DataFrame(rows)[(null != observed).any(axis=0)]
    return table if network.nominations.nnz else table[table.statistic == TREATED_UNITS]


def _has_direction(network: Network) -> bool:
    """Whether nominations say who named whom. Undirected ties are often listed both ways, or in id order."""
    nominations = network.nominations
    end_count = network.undirected_adjacency.nnz
    if nominations.nnz == end_count:
        return False
    if network.ties != "undirected" or 2 * nominations.nnz > end_count:
        return True
    return bool(connected_components(nominations, connection="strong")[0] < len(network))  # any cycle


def _compute_statistics(network: Network, nominations: sparse.csr_array, treatment: Bools) -> Floats:
    """(R, K) the statistics of LEVELS for a batch of assignments."""
    columns = np.ascontiguousarray(treatment.T).view(np.uint8)
    treated = treatment.sum(axis=1)
    _, neighbour_ends, exposed, treated_exposed, inner_ends = _count_ties(
        columns, get_sparse_rows(network.undirected_adjacency)
    )
    if network.ties != "undirected":
        exposed, treated_exposed = _count_ties(columns, get_sparse_rows(network.adjacency))[2:4]
    sent, received, _, _, inner_nominations = _count_ties(columns, get_sparse_rows(nominations))
    statistics = [
        treated,
        len(network) - treated - exposed + treated_exposed,
        exposed - treated_exposed,
        treated - treated_exposed,
        treated_exposed,
        inner_ends // 2,
        neighbour_ends - inner_ends,
        neighbour_ends,
        sent,
        received,
        received - inner_nominations,
        sent - inner_nominations,
    ]
    return np.column_stack(statistics).astype(float)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _count_ties(treatment: Ints, ties: SparseRows) -> Ints:
    """(5, R) for (N, R) assignments: ties from and to treated units, units with a tie to a treated unit,
    those of them that are treated, and ties between treated units."""
    starts, targets = ties
    reps = treatment.shape[1]
    counts = np.zeros((5, reps), dtype=np.int64)
    treated_targets = np.zeros(reps, dtype=np.int32)
    for i, own in enumerate(treatment):
        degree = starts[i + 1] - starts[i]
        if degree == 0:
            continue
        treated_targets[:] = 0
        for index in range(starts[i], starts[i + 1]):
            prefetch(treatment, targets[min(index + 16, len(targets) - 1)])
            for r in range(reps):
                treated_targets[r] += treatment[targets[index], r]
        for r in range(reps):
            counts[0, r] += own[r] * degree
            counts[1, r] += treated_targets[r]
            counts[2, r] += treated_targets[r] > 0
            counts[3, r] += own[r] * (treated_targets[r] > 0)
            counts[4, r] += own[r] * treated_targets[r]
    return counts
