"""The interface of closed-form exposure distributions, and their nested levels of pairwise dependence."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from knockon.exposures.mapping import TermMapping
from knockon.exposures.probabilities.base import ExposureDistribution
from knockon.numerics.arrays import Floats, Ints
from knockon.numerics.grouping import replace_sparse_data

# Matrices (left, right) with a row for each unit. The pattern of left @ right.T marks the dependent pairs,
# and each entry is a hash of the way in which that pair overlaps.
type OverlapFactors = tuple[sparse.csr_array, sparse.csr_array]


class DependenceLevel(NamedTuple):
    """The pairs of units that are dependent for one reason, such as a common block or randomization unit.

    Attributes:
        node_hashes: Shape (N,). Units with equal hashes are interchangeable at this level, so their values
            are summed into one node before pairs are formed.
        distribution_hashes: Shape (N,). Pairs with equal hashes and equal overlap have equal joint
            probabilities.
        build_overlap_factors: Maps unit indices to their `OverlapFactors`.
        compute_joint: Maps the first and second units of P pairs to their joint probabilities, shape
            (P, K, K), ignoring the dependence at inner levels.
        estimate_microseconds: Maps the same arguments to the approximate run time of `compute_joint`.
        is_weak: Whether this is only the negative dependence that a fixed number of treated units causes.
    """

    node_hashes: Ints
    distribution_hashes: Ints
    build_overlap_factors: Callable[[Ints], OverlapFactors]
    compute_joint: Callable[[Ints, Ints], Floats]
    estimate_microseconds: Callable[[Ints, Ints], float]
    is_weak: bool = False


@dataclass(frozen=True, eq=False)
class ExactDistribution(ExposureDistribution):
    """An exposure distribution whose joint probabilities have a closed form."""

    mapping: TermMapping

    @property
    @abstractmethod
    def dependence_levels(self) -> list[DependenceLevel]:
        """The levels from outer to inner. The first has all dependent pairs, and each contains the next."""


def make_shared_column_overlap(matrix: sparse.csr_array) -> Callable[[Ints], OverlapFactors]:
    """Return a `build_overlap_factors` for units that are dependent if their rows share any column."""
    # The entries are zero, so that all overlaps have the same hash.
    pattern = replace_sparse_data(matrix, np.zeros(matrix.nnz, dtype=np.uint64))

    def build_overlap_factors(units: Ints) -> OverlapFactors:
        rows = pattern[units]
        return rows, rows

    return build_overlap_factors
