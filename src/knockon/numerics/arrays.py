"""Array types and array helpers that all packages share.

Unit-level arrays have shape (N,). A batch of R replications has shape (R, N).
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Bools = NDArray[np.bool_]
type SparseRows = tuple[Ints, Ints]  # `indptr` and `indices` of a CSR matrix
type Seed = int | np.random.Generator | None

# Replications x units. A batch of this size stays in the CPU cache.
MAX_BATCH_ELEMENTS = 250_000


def iter_batches(row_count: int, row_size: int, min_size: int = 1) -> Iterator[slice]:
    """Return slices that split `row_count` rows of `row_size` elements into batches.

    Every batch except the last has `MAX_BATCH_ELEMENTS // row_size` rows, or `min_size` if that is larger.
    """
    batch_size = max(min_size, MAX_BATCH_ELEMENTS // row_size)
    return (slice(start, min(start + batch_size, row_count)) for start in range(0, row_count, batch_size))


def iter_batch_sizes(replication_count: int, unit_count: int, min_size: int = 1) -> Iterator[int]:
    """Return the sizes of the batches of `iter_batches`, which sum to `replication_count`."""
    return (batch.stop - batch.start for batch in iter_batches(replication_count, unit_count, min_size))


def get_sparse_rows(matrix: Any) -> SparseRows:
    """Return `indptr` and `indices` of a CSR matrix as int32, so that numba compiles one signature."""
    return matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)


def safe_divide(numerator: Any, denominator: Any, fill: float = 0.0) -> Floats:
    """Return the broadcast quotient, with `fill` where `denominator` is zero."""
    quotient = np.full(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)), fill, dtype=float)
    np.divide(numerator, denominator, out=quotient, where=np.not_equal(denominator, 0))
    return quotient


def mean_by_code(codes: Ints, values: NDArray[Any], code_count: int) -> Floats:
    """Average the rows of `values`, shape (n, ...), by code.

    Returns:
        The means, shape (code_count, ...). A code with no rows has a mean of zero.
    """
    sums = np.zeros((code_count, *values.shape[1:]))
    np.add.at(sums, codes, values)
    return safe_divide(sums.T, np.bincount(codes, minlength=code_count)).T


def rank_within_code(codes: Ints, keys: NDArray[Any]) -> Ints:
    """Return the zero-based rank of each element, by `keys`, among the elements with the same code."""
    order = np.lexsort((keys, codes))
    sizes = np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    ranks = np.empty(len(codes), dtype=np.intp)
    ranks[order] = np.arange(len(codes)) - starts[codes[order]]
    return ranks
