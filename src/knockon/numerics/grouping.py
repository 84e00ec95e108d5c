"""Grouping by integer codes: hashing and factorizing keys, grouped sums, and indicator matrices."""

from typing import Any

import numba
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from knockon.numerics.arrays import Floats, Ints

# The constants of SplitMix64. A round is a right shift and a multiplier.
SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
SPLITMIX_FINAL_SHIFT = 31

# Consecutive additions to one row depend on each other. Interleaving several rows hides that latency.
INTERLEAVED_ROW_COUNT = 4


def sum_rows_by_code(codes: Ints, values: Floats, code_count: int) -> Floats:
    """Sum `values`, shape (n, ...), by the code of each row. The result has shape (code_count, ...)."""
    rows = np.ascontiguousarray(values, dtype=float).reshape(len(values), -1)
    sums = _sum_first_axis(codes.astype(np.int32, copy=False), rows, code_count)
    return sums.reshape(code_count, *values.shape[1:])


def sum_by_code(codes: Ints, values: Floats, code_count: int) -> Floats:
    """Sum `values`, shape (..., n), by code along the last axis. The result has shape (..., code_count)."""
    rows = np.require(values, float, ["C", "W"]).reshape(-1, len(codes))
    sums = _sum_last_axis(codes.astype(np.uint32), rows, code_count)
    return sums.reshape(*values.shape[:-1], code_count)


def hash_integers(*keys: Any) -> Ints:
    """Hash broadcast integer arrays, elementwise, to odd uint64 values.

    A sum of hashes identifies a multiset of keys, with a collision probability of about 2**-60.
    """
    hashes: Ints = np.full(1, SPLITMIX_INCREMENT, dtype=np.uint64)
    for key in keys:
        hashes = _mix_bits(hashes + (np.asarray(key).astype(np.uint64, copy=False) << 1))
    return hashes


def factorize_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Number the distinct keys in order of first appearance.

    Returns:
        The code of each key, shape (n,), and for each code the index of one key that has it.
    """
    codes, unique_keys = pd.factorize(keys, size_hint=1024)
    representatives = np.empty(len(unique_keys), dtype=np.intp)
    representatives[codes] = np.arange(len(codes))
    return codes.astype(np.int32), representatives


def build_indicator_matrix(codes: Ints, code_count: int | None = None) -> sparse.csr_array:
    """Return the one-hot encoding of `codes`, shape (N, code_count). A negative code gives a zero row."""
    has_code = codes >= 0
    indptr = np.cumsum(np.r_[0, has_code], dtype=np.int32)
    ones = np.ones(indptr[-1], dtype=np.float32)
    shape = (len(codes), code_count or codes.max() + 1)
    return sparse.csr_array((ones, codes[has_code].astype(np.int32), indptr), shape=shape)


def label_components(matrix: sparse.sparray) -> Ints:
    """Return the connected component of each row, in the bipartite graph of rows and columns."""
    bipartite_adjacency = sparse.block_array([[None, matrix], [matrix.T, None]])
    _, components = csgraph.connected_components(bipartite_adjacency, directed=False)
    return components[: matrix.shape[0]]


def merge_partitions(first: Ints | None, second: Ints | None) -> Ints | None:
    """Return the finest partition that splits no set of `first` or `second`.

    Args:
        first: The code of each unit's set, shape (N,), or None. A negative code is a singleton.
        second: Another partition, in the same form.

    Returns:
        Codes of shape (N,), or None if both arguments are None.
    """
    partitions = [_number_singletons(codes) for codes in (first, second) if codes is not None]
    if not partitions:
        return None
    if len(partitions) == 1:
        codes, _ = factorize_keys(partitions[0])
        return codes
    first_codes, second_codes = partitions
    intersections = build_indicator_matrix(first_codes).T @ build_indicator_matrix(second_codes)
    return label_components(intersections)[first_codes]


def replace_sparse_data(matrix: sparse.csr_array, data: Any) -> sparse.csr_array:
    """Return a matrix that shares the index arrays of `matrix` and stores `data`."""
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def build_sparsity_pattern(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return a matrix with a one at every stored entry of `matrix`."""
    return replace_sparse_data(matrix, np.ones(matrix.nnz, dtype=np.float32))


def _number_singletons(codes: Ints) -> Ints:
    """Replace every negative code by a new, distinct code."""
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _mix_bits(words: Ints) -> Ints:
    """Apply the SplitMix64 finalizer in place."""
    for shift, multiplier in SPLITMIX_ROUNDS:
        words ^= words >> shift
        words *= multiplier
    words ^= words >> SPLITMIX_FINAL_SHIFT
    # Odd numbers are invertible modulo 2**64, so a product of hashes loses no bits.
    words |= 1
    return words


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _sum_first_axis(codes: Ints, values: Floats, code_count: int) -> Floats:
    sums = np.zeros((code_count, values.shape[1]))
    for row, code in enumerate(codes):
        for column in range(values.shape[1]):
            sums[code, column] += values[row, column]
    return sums


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _sum_last_axis(codes: Ints, values: Floats, code_count: int) -> Floats:
    sums = np.zeros((len(values), code_count))
    for start in range(0, len(values), INTERLEAVED_ROW_COUNT):
        for column, code in enumerate(codes):
            for row in range(start, min(start + INTERLEAVED_ROW_COUNT, len(values))):
                sums[row, code] += values[row, column]
    return sums
