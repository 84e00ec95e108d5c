"""Network HAC: the variance of a sum of scores that may be correlated up to a distance (Leung 2022).

HAC stands for heteroskedasticity and autocorrelation consistent. The variance is s'Ks for scores s, where the
kernel K_ij is one for units within the bandwidth of each other, and otherwise zero.
"""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from knockon.data.path_lengths import compute_mean_path_length
from knockon.errors import InputError
from knockon.estimators.base import VARIANCES_WITH_BANDWIDTH, Analysis
from knockon.estimators.clustering import Clustering
from knockon.exposures.dependence.pairs import ChunkCache, OverlappingRows, PairLimitError, find_nonzero_rows
from knockon.numerics.arrays import Bools, Floats, Ints, iter_batches
from knockon.numerics.grouping import (
    build_indicator_matrix,
    factorize_keys,
    hash_integers,
    label_components,
    replace_sparse_data,
    sum_rows_by_code,
)

MAX_NEIGHBOURHOOD_ENTRIES = 200_000_000
MAX_CACHED_PAIR_BYTES = 40_000_000  # further pairs are cheap to list again

# Limits on the eigendecompositions: the largest connected component, and the sum of squared component sizes.
MAX_COMPONENT_SIZE = 5000
MAX_KERNEL_ELEMENTS = 100_000_000


def choose_bandwidth(analysis: Analysis) -> int:
    """Return the HAC bandwidth, in ties.

    Unless `bandwidth` is given, it is twice the radius of the exposure mapping. The HAC variance methods
    raise that to Leung's rule, which depends on the mean path length.
    """
    if analysis.bandwidth is not None:
        return analysis.bandwidth
    adjacency = analysis.network.undirected_adjacency
    min_bandwidth = 2 * max(analysis.mapping.hops, 1)
    if analysis.variance not in VARIANCES_WITH_BANDWIDTH or not adjacency.nnz:
        return min_bandwidth
    path_length = compute_mean_path_length(adjacency)
    unit_count = adjacency.shape[0]
    mean_degree = adjacency.nnz / unit_count
    has_exponential_growth = path_length * np.log(mean_degree) < 2 * np.log(unit_count)
    leung_bandwidth = path_length / 2 if has_exponential_growth else path_length ** (1 / 3)
    return max(min_bandwidth, round(leung_bandwidth))


class NetworkHAC:
    """The HAC variance for any subset of the analysis's included units.

    The kernel is stored as two sparse factors, `left` and `right`, whose rows are neighbourhoods of half the
    bandwidth. K_ij is one if row i of `left` and row j of `right` share a column. With clusters, the columns
    are the clusters that the neighbourhoods intersect.
    """

    def __init__(self, analysis: Analysis, clustering: Clustering) -> None:
        self._adjacency = analysis.network.undirected_adjacency
        self._bandwidth = analysis.once(choose_bandwidth)
        self._units = np.flatnonzero(analysis.included)
        self._row_indices = np.cumsum(analysis.included) - 1  # of each unit in the factors, shape (N,)

        half_bandwidth = self._bandwidth // 2
        left = self._build_neighbourhoods(self._bandwidth - half_bandwidth)
        if clustering.clusters is not None:
            left = (left @ build_indicator_matrix(clustering.clusters)).sorted_indices()
            # Units with equal rows share one, so that their scores are summed first.
            self._row_indices[self._units], distinct_rows = factorize_keys(_hash_row_patterns(left))
            left = left[distinct_rows]
            right = left
        elif self._bandwidth % 2:
            right = self._build_neighbourhoods(half_bandwidth)
        else:
            right = left
        self._left = left
        self._right = right

        overlaps = OverlappingRows(left, right)
        self._pair_chunks = ChunkCache(
            [partial(overlaps.list_pairs, *span) for span in overlaps.split_rows()], MAX_CACHED_PAIR_BYTES
        )

    def __call__(self, scores: Floats, units: Ints) -> Floats:
        """Return the variances, shape (...), of the sums of `scores`. They can be negative.

        Args:
            scores: Shape (..., n).
            units: The indices of the scores' units, all of them included in the analysis, shape (n,).
        """
        row_totals = sum_rows_by_code(
            self._row_indices[units], scores.reshape(-1, 1, len(units)).T, self._left.shape[0]
        )
        is_active = find_nonzero_rows(row_totals)
        pair_weights = np.ones((1, 1, 1))
        chunk_sums = [
            pairs.compute_quadratic_form(pair_weights, row_totals, is_active) for pairs in self._pair_chunks
        ]
        return np.reshape(np.sum(chunk_sums, axis=0), scores.shape[:-1])

    def compute_positive_variance(self, scores: Floats, units: Ints) -> tuple[Floats, Bools]:
        """Compute the variances, replacing those that are not positive by means of Leung's overlap kernel.

        That kernel, the normalised overlap of two units' neighbourhoods, is positive semidefinite.

        Returns:
            The variances, and where they were replaced.
        """
        variance = self(scores, units)
        is_nonpositive = variance <= 0
        if is_nonpositive.any():
            neighbourhoods = self._full_neighbourhoods[np.searchsorted(self._units, units)]
            sizes = np.diff(neighbourhoods.indptr)
            totals = (scores[is_nonpositive] / np.sqrt(sizes)) @ neighbourhoods
            variance[is_nonpositive] = np.square(totals).sum(axis=1)
        return variance, is_nonpositive

    def get_kernel_factors(self, units: Ints) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Return the rows of `left` and `right` for `units`."""
        row_indices = self._row_indices[units]
        return self._left[row_indices], self._right[row_indices]

    @cached_property
    def _full_neighbourhoods(self) -> sparse.csr_array:
        return self._build_neighbourhoods(self._bandwidth)

    def _build_neighbourhoods(self, radius: int) -> sparse.csr_array:
        """Return a boolean matrix with a row for each included unit: the units within `radius` ties of it."""
        unit_count = self._adjacency.shape[0]
        identity = sparse.eye_array(unit_count, dtype=bool, format="csr")
        one_hop = self._adjacency.astype(bool) + identity
        neighbourhoods = identity[self._units]
        for _ in range(radius):
            entry_bound = np.minimum(neighbourhoods @ np.diff(one_hop.indptr), unit_count).sum()
            if entry_bound > MAX_NEIGHBOURHOOD_ENTRIES:
                raise PairLimitError(
                    f"Too many units are within {self._bandwidth} ties of one another for network HAC. "
                    "Use a smaller `bandwidth`."
                )
            previous_entry_count = neighbourhoods.nnz
            neighbourhoods = neighbourhoods @ one_hop
            if neighbourhoods.nnz == previous_entry_count:
                break
        return neighbourhoods


class _KernelBlocks(NamedTuple):
    """B diagonal blocks of the kernel that have the same size s.

    Attributes:
        members: Each block's indices into the scores, shape (B, s).
        roots: Matrices L with LL' equal to the block without its negative eigenvalues, shape (B, s, s).
    """

    members: Ints
    roots: Floats


class PositiveSemidefiniteHAC:
    """The HAC variance for fixed units, without the kernel's negative eigenvalues (Gao and Ding 2025).

    The kernel is block diagonal, with a block for each connected component.

    Args:
        unit_bytes: The units' indices as bytes, which are hashable, so that contrasts with equal units share
            one decomposition through `Analysis.once`.
    """

    def __init__(self, analysis: Analysis, clustering: Clustering, unit_bytes: bytes) -> None:
        units = np.frombuffer(unit_bytes, dtype=np.intp)
        if analysis.bandwidth != 0:
            # The kernel's components contain those of the ties, so this fails before the kernel is built.
            adjacency = analysis.network.undirected_adjacency[units][:, units]
            _, tie_components = csgraph.connected_components(adjacency)
            _check_component_sizes(np.bincount(tie_components))

        left, right = analysis.once(NetworkHAC, clustering).get_kernel_factors(units)
        components = label_components(left)
        sizes = np.bincount(components)
        _check_component_sizes(sizes)

        order = np.argsort(components, kind="stable")
        starts = np.cumsum(sizes) - sizes
        self._blocks: list[_KernelBlocks] = []
        for size in np.unique(sizes):
            members = order[starts[sizes == size, None] + np.arange(size)]
            for block_slice in iter_batches(len(members), size**2):
                self._blocks.append(_decompose_blocks(left, right, members[block_slice]))

    def __call__(self, scores: Floats) -> Floats:
        """Return the variances, shape (...), of the sums of `scores`, shape (..., n)."""
        unit_scores = scores.reshape(-1, scores.shape[-1]).T
        block_sums = [
            np.square(blocks.roots.mT @ unit_scores[blocks.members]).sum(axis=(0, 1))
            for blocks in self._blocks
        ]
        return np.sum(block_sums, axis=0).reshape(scores.shape[:-1])


def _hash_row_patterns(matrix: sparse.csr_array) -> Ints:
    """Return a hash of each row's set of columns."""
    pattern = replace_sparse_data(matrix, np.ones(matrix.nnz, dtype=np.uint64))
    return pattern @ hash_integers(np.arange(matrix.shape[1]))


def _check_component_sizes(sizes: Ints) -> None:
    if sizes.max() > MAX_COMPONENT_SIZE or sizes @ sizes > MAX_KERNEL_ELEMENTS:
        raise InputError(
            f"`variance='hac-psd'` requires connected components of at most {MAX_COMPONENT_SIZE:,} units, "
            f"whose squared sizes sum to at most {MAX_KERNEL_ELEMENTS:,}. The largest has {sizes.max():,} "
            f"units, and the sum is {sizes @ sizes:,}. Use `variance='hac'`."
        )


def _decompose_blocks(left: sparse.csr_array, right: sparse.csr_array, members: Ints) -> _KernelBlocks:
    """Factor the kernel's blocks for the components in the rows of `members`, shape (B, s)."""
    block_count, size = members.shape
    indices = members.ravel()
    rows, columns = (left[indices] @ right[indices].T).nonzero()
    kernels = np.zeros((block_count, size, size))
    kernels[rows // size, rows % size, columns % size] = 1
    eigenvalues, roots = np.linalg.eigh(kernels)
    roots *= np.sqrt(np.maximum(eigenvalues, 0))[:, None]
    return _KernelBlocks(members, roots)
