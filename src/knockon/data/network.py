"""Units, their ties and their groups."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.data.columns import RENAMED_COLUMN_PREFIX, find_column, resolve_column
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide

type Ties = Literal["undirected", "out", "in"]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """N units and their ties, aligned by position. A plain table is a network without ties.

    Attributes:
        units: One row per unit, indexed by id. It has only baseline columns: no treatment or outcome.
        nominations: Shape (N, N). Entry (i, j) is the weight of the tie from source i to target j.
        group: The column of `units` that holds the groups, or None if all units form one group.
        ties: Which end of a tie is exposed to the other: both, the source ("out") or the target ("in").
        weighted: Whether the input had weights. If not, every weight is one.
        rows: Each unit's zero-based row in the user's table, shape (N,). None means the present order.
    """

    units: pd.DataFrame
    nominations: sparse.csr_array
    group: str | None = None
    ties: Ties = "undirected"
    weighted: bool = False
    rows: Ints | None = None

    @classmethod
    def without_ties(cls, units: pd.DataFrame, group: str | None) -> Self:
        return cls(units, sparse.csr_array((len(units), len(units))), group)

    def __getstate__(self) -> dict[str, object]:
        """Pickle the fields without the cached properties."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.units)

    def __repr__(self) -> str:
        text = f"{len(self):,} units"
        if self.group_count > 1:
            text += f" in {self.group_count:,} groups"
        if self.ties == "undirected":
            tie_count = self.adjacency.nnz // 2
            direction = "undirected"
        else:
            tie_count = self.adjacency.nnz
            direction = "directed"
        return f"{text}, {tie_count:,} {direction} ties" if tie_count else f"{text}, no ties"

    @cached_property
    def groups(self) -> Ints:
        """Each unit's zero-based group index, shape (N,)."""
        if self.group is None:
            return np.zeros(len(self), dtype=np.intp)
        return pd.factorize(self.units[self.group])[0]

    @cached_property
    def group_sizes(self) -> Ints:
        return np.bincount(self.groups)

    @property
    def group_count(self) -> int:
        return len(self.group_sizes)

    @cached_property
    def members(self) -> sparse.csr_array:
        """The indicator matrix of group membership, shape (G, N)."""
        return sparse.csr_array((np.ones(len(self)), (self.groups, np.arange(len(self)))))

    @cached_property
    def undirected_adjacency(self) -> sparse.csr_array:
        """The symmetric binary matrix of the pairs with a tie in either direction, shape (N, N)."""
        is_nominated = self.nominations.astype(bool)
        return _binarize_matrix(is_nominated + is_nominated.T)

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The binary matrix whose entry (i, j) is one if i is exposed to j's treatment, shape (N, N)."""
        if self.ties == "undirected":
            return self.undirected_adjacency
        return _binarize_matrix(self.nominations if self.ties == "out" else self.nominations.T)

    @cached_property
    def weights(self) -> sparse.csr_array:
        """`adjacency` with each tie's weight. An undirected tie has the larger of its two nominations."""
        nominations = self.nominations.astype(float, copy=False)
        if self.ties == "undirected":
            return _to_canonical_csr(nominations.maximum(nominations.T))
        return _to_canonical_csr(nominations if self.ties == "out" else nominations.T)

    @cached_property
    def degree(self) -> Ints:
        """The number of neighbours that each unit is exposed to, shape (N,)."""
        return np.diff(self.adjacency.indptr)

    def count_neighbours(self, values: Bools | Floats) -> Floats:
        """Return the sum of `values`, shape (N,) or (R, N), over each unit's neighbours."""
        return np.ascontiguousarray((self.adjacency @ values.T).T)

    def average_neighbours(self, values: Bools | Floats) -> Floats:
        """Return the mean of `values`, shape (N,) or (R, N), over each unit's neighbours; 0 for isolates."""
        return self.count_neighbours(values) * safe_divide(1, self.degree)

    def average_groups(self, values: Bools | Floats) -> Floats:
        """Return the mean of `values`, shape (N,) or (R, N), over each unit's group."""
        return np.asarray((self.members @ values.T).T / self.group_sizes).take(self.groups, axis=-1)

    def resolve_column(self, column: str) -> str:
        """Return the name in `units` that matches `column`. "group" matches the groups under any name.

        Raises:
            InputError: There is no such baseline column.
        """
        if not isinstance(column, str):
            raise InputError(f"Expected the name of one column, not {type(column).__name__}.")
        if name := find_column(column, self.units):
            return name
        if self.group and find_column(column, ["group"]):
            return self.group
        if find_column(column, ["unit"]) and (name := self.find_input_column(column)):
            return name
        if find_column(column, [self.units.index.name or "unit", "treatment", "outcome"]):
            raise InputError(
                f"Column {column!r} cannot be used here, since it is not a baseline column of the units."
            )
        return resolve_column(column, self.units)

    def find_input_column(self, column: str) -> str | None:
        """Return the name in `units` of the input's `column`, which the reader may have renamed, or None."""
        if name := find_column(column, self.units):
            return name
        if find_column(column, ["unit", "group"]):
            return find_column(RENAMED_COLUMN_PREFIX + column, self.units)
        return None

    def resolve_input_column(self, column: str) -> str:
        """Like `resolve_column`, except that an input column called "group" is preferred to the groups."""
        if isinstance(column, str) and (name := self.find_input_column(column)):
            return name
        return self.resolve_column(column)

    def get_column(self, name: str) -> pd.Series:
        return self.units[self.resolve_column(name)]

    def subset(self, keep: Bools) -> Self:
        """Return the units where the mask `keep`, shape (N,), is true, with the ties among them."""
        rows = None if self.rows is None else self.rows[keep].argsort().argsort()
        return replace(self, units=self.units[keep], nominations=self.nominations[keep][:, keep], rows=rows)

    def drop_random_ties(self, share: float, rng: np.random.Generator) -> Self:
        """Return a copy in which each tied pair is independently removed with probability `share`."""
        is_kept = sparse.triu(self.undirected_adjacency, format="csr")
        is_kept.data = rng.random(is_kept.nnz) >= share
        return replace(self, nominations=_to_canonical_csr(self.nominations.multiply(is_kept + is_kept.T)))

    def get_distinct_ties(self) -> sparse.coo_array:
        """Return the nominations in row order or, if ties are undirected, their upper triangle."""
        ties = self.nominations
        if self.ties == "undirected":
            ties = sparse.triu(ties.maximum(ties.T))
        return ties.tocsr().tocoo()

    def edges(self) -> pd.DataFrame:
        """Return the ties as `source`, `target` and, if weighted, `weight`. Undirected ties appear once."""
        ties = self.get_distinct_ties()
        edges = pd.DataFrame({"source": self.units.index[ties.row], "target": self.units.index[ties.col]})
        return edges.assign(weight=ties.data) if self.weighted else edges


def build_tie_matrix(
    source: Ints, target: Ints, unit_count: int, weight: Floats | None = None
) -> sparse.csr_array:
    """Return the (N, N) nomination matrix of an edge list. The weights of duplicate ties are summed.

    Args:
        source: Each tie's source index, shape (E,).
        target: Each tie's target index, shape (E,).
        unit_count: N.
        weight: Each tie's weight, shape (E,). Defaults to ones.
    """
    weight = np.ones(len(source)) if weight is None else weight
    coordinates = (source.astype(np.int32, copy=False), target.astype(np.int32, copy=False))
    return sparse.csr_array((weight, coordinates), shape=(unit_count, unit_count))


def build_sequential_ids(count: int) -> pd.Index:
    """Return the ids "1", "2", ... up to `count`."""
    return pd.RangeIndex(1, count + 1).astype("str")


def _binarize_matrix(matrix: sparse.sparray) -> sparse.csr_array:
    # Single precision counts exactly up to 16 million neighbours, and halves the memory traffic.
    pattern = _to_canonical_csr(matrix.astype(bool, copy=False))
    ones = np.ones(pattern.nnz, np.float32)
    return sparse.csr_array((ones, pattern.indices, pattern.indptr), shape=pattern.shape)


def _to_canonical_csr(matrix: sparse.sparray) -> sparse.csr_array:
    """Return a copy with sorted 32-bit indices, no duplicates and no stored zeros."""
    canonical = matrix.tocsr(copy=True)
    canonical.sum_duplicates()
    canonical.eliminate_zeros()
    canonical.indices, canonical.indptr = sparse.safely_cast_index_arrays(canonical, np.int32)
    return sparse.csr_array(canonical)
