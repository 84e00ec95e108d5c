"""Sparse lists of pairs of nodes, in chunks of bounded size. A node is a unit or a set of merged units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from knockon.errors import InputError
from knockon.exposures.dependence.kernels import (
    accumulate_weighted_sizes,
    compute_quadratic_form,
    list_overlapping_pairs,
)
from knockon.numerics.arrays import Bools, Floats, Ints, get_sparse_rows
from knockon.numerics.grouping import build_sparsity_pattern, factorize_keys, hash_integers
from knockon.runtime.parallel import raise_if_cancelled

# The target number of pairs in a chunk.
CHUNK_PAIR_COUNT = 500_000
MAX_PAIR_COUNT = 2_000_000_000
MAX_WALK_COUNT = 20_000_000_000


class SupportsNbytes(Protocol):
    @property
    def nbytes(self) -> int: ...


class PairLimitError(InputError):
    """A sum over pairs would take too long."""


class ChunkCache[Chunk: SupportsNbytes]:
    """An iterable of lazily built chunks. Those beyond `max_bytes` are rebuilt in every iteration."""

    def __init__(self, builders: list[Callable[[], Chunk]], max_bytes: int) -> None:
        self._cached_chunks = list[Chunk]()
        self._uncached_builders = builders
        self._free_bytes = max_bytes

    def __iter__(self) -> Iterator[Chunk]:
        yield from self._cached_chunks
        for build_chunk in self._uncached_builders:
            raise_if_cancelled()
            chunk = build_chunk()
            if self._free_bytes > 0:
                self._cached_chunks.append(chunk)
                self._free_bytes -= chunk.nbytes
                # Dropping the last builder frees the data that the builders refer to.
                self._uncached_builders = self._uncached_builders[1:]
            yield chunk


@dataclass(frozen=True)
class NodePairs:
    """P pairs of nodes (i, j) with i <= j, in CSR layout.

    Attributes:
        start_node: The node i of the first row.
        indptr: Node `start_node + r` is paired with the nodes `second[indptr[r]:indptr[r + 1]]`.
        second_nodes: The node j of each pair, shape (P,).
        classes: The zero-based class of each pair, shape (P,). It is empty if all pairs are in class 0.
    """

    start_node: int
    indptr: Ints
    second_nodes: Ints
    classes: Ints

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.second_nodes.nbytes + self.classes.nbytes

    def get_first_nodes(self, pair_indices: Ints) -> Ints:
        """Return the node i of the pairs at `pair_indices`."""
        return self.start_node + np.searchsorted(self.indptr, pair_indices, side="right") - 1

    def compute_quadratic_form(self, weights: Floats, values: Floats, is_nonzero: Bools) -> Floats:
        """Sum `values[i] @ weights[class] @ values[j]` over the pairs, counting those with i < j twice.

        Args:
            weights: A matrix for each of Q classes, shape (Q, m, m).
            values: A vector for each node and replication, shape (nodes, m, R).
            is_nonzero: False for nodes whose values are all zero, which are skipped; shape (nodes,).

        Returns:
            The quadratic form in each replication, shape (R,).
        """
        return compute_quadratic_form(
            self.start_node, self.indptr, self.second_nodes, self.classes, weights, values, is_nonzero
        )

    def accumulate_weighted_sizes(self, weights: Floats, node_sizes: Floats, totals: Floats) -> None:
        """Add to `totals[i, a]` the sum of `weights[class, a, b] * node_sizes[j]` over b and partners j.

        Args:
            weights: A matrix for each of Q classes, shape (Q, m, m). It is transposed for the second node.
            node_sizes: The number of units in each node, shape (nodes,).
            totals: The accumulator, shape (nodes, m).
        """
        has_weight = find_nonzero_rows(weights)
        if has_weight.any():
            accumulate_weighted_sizes(
                self.start_node,
                self.indptr,
                self.second_nodes,
                self.classes,
                has_weight,
                weights,
                node_sizes,
                totals,
            )


class OverlappingRows:
    """The pairs of rows i <= j for which `left[i]` and `right[j]` share a column.

    If `row_hashes` is given, the pairs are divided into classes. Two pairs are in one class if they agree in
    the hash of i, the hash of j, and the inner product of `left[i]` and `right[j]`.
    """

    def __init__(
        self, left: sparse.csr_array, right: sparse.csr_array, row_hashes: Ints | None = None
    ) -> None:
        right_transposed = right.T.tocsr()
        # A walk is a pair and one column that it shares.
        walk_counts = build_sparsity_pattern(left) @ np.diff(right_transposed.indptr).astype(np.float32)
        self._walk_count = walk_counts.sum(dtype=float) / 2
        # An upper bound on the number of ordered pairs, up to and including each row.
        self._cumulative_pair_bounds = np.cumsum(np.minimum(walk_counts, left.shape[0]), dtype=np.int64)
        self._left_pattern = get_sparse_rows(left)
        self._right_pattern = get_sparse_rows(right_transposed)
        if row_hashes is None:
            empty = np.zeros(0, dtype=np.uint64)
            self._hashes: tuple[Ints, Ints, Ints, Ints] = (empty, empty, empty, empty)
        else:
            first_hashes = hash_integers(row_hashes, 1)
            second_hashes = hash_integers(row_hashes, 2)
            self._hashes = (left.data, right_transposed.data, first_hashes, second_hashes)

    def split_rows(self, relative_pair_size: int = 1) -> list[tuple[int, int]]:
        """Split the rows into chunks, and return the start and stop of each.

        Args:
            relative_pair_size: The memory per pair, as a multiple of the default. It divides the chunk size.

        Raises:
            PairLimitError: If there are too many pairs or walks.
        """
        bounds = self._cumulative_pair_bounds
        if bounds[-1] / 2 > MAX_PAIR_COUNT or self._walk_count > MAX_WALK_COUNT:
            raise PairLimitError(
                f"The variance would sum over {self._walk_count:.1e} paths between dependent units, which "
                "exceeds the limit. Very large hubs cause this, as do two-hop exposures on dense networks "
                "and large blocks that cut across ties. Try `variance='hac'` with a small `bandwidth`."
            )
        row_chunks = bounds // (2 * CHUNK_PAIR_COUNT // relative_pair_size)
        starts = np.flatnonzero(np.diff(row_chunks, prepend=-1)).tolist()
        stops = [*starts[1:], len(bounds)]
        return list(zip(starts, stops, strict=True))

    def classify_pairs(self, start: int, stop: int) -> tuple[NodePairs, Ints]:
        """Return the pairs with `start <= i < stop`, and the index of one pair of each class."""
        bounds = self._cumulative_pair_bounds
        preceding_bound = bounds[start - 1] if start else 0
        capacity = bounds[stop - 1] - preceding_bound + 1
        indptr, second_nodes, pair_hashes = list_overlapping_pairs(
            self._left_pattern, self._right_pattern, self._hashes, start, stop, capacity
        )
        classes, representatives = factorize_keys(pair_hashes)
        if len(representatives) <= np.iinfo(np.uint16).max:
            classes = classes.astype(np.uint16)
        return NodePairs(start, indptr, second_nodes, classes), representatives

    def list_pairs(self, start: int, stop: int) -> NodePairs:
        """Return the pairs with `start <= i < stop`."""
        pairs, _ = self.classify_pairs(start, stop)
        return pairs


def find_nonzero_rows(values: Floats) -> Bools:
    """Return whether each matrix in a stack, shape (n, a, b), has a nonzero entry; shape (n,)."""
    return np.asarray(values.any(axis=(1, 2)))
