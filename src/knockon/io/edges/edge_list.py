"""The common form into which lists, nominations, matrices and graphs are read, before alignment."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from knockon.data.values import MISSING_LABELS, MISSING_NUMBER_PATTERN, normalize_labels
from knockon.io.tables.ids import are_ids_group_local
from knockon.numerics.arrays import Bools, Floats, Ints

# The codes that surveys use for an unused nomination: 0, negative numbers, and 99, 997, 88, 777 and the like.
NO_NOMINATION_PATTERN = r"0|-\d+|9{1,6}[789]|8{2,}|7{2,}"


@dataclass(frozen=True)
class EdgeList:
    """E ties between nodes, which are not yet matched to units.

    Attributes:
        nodes: One row per node, with its id in `unit`. An unlabelled matrix has no such column.
        sources: Each tie's source as a row of `nodes`, or -1 if it is blank; shape (E,).
        targets: Each tie's target, likewise.
        weights: Shape (E,), or None if the ties are unweighted.
        has_node_list: Whether the input listed its nodes, as a graph or a matrix does. Otherwise the nodes
            are the values that occur in ties, and some may be missing codes.
        is_undirected: Whether each tie stands for both directions.
    """

    nodes: pd.DataFrame
    sources: Ints
    targets: Ints
    weights: Floats | None = None
    has_node_list: bool = False
    is_undirected: bool = False

    @classmethod
    def from_endpoints(cls, source_ids: pd.Series, target_ids: pd.Series, groups: pd.Series | None) -> Self:
        """Build an unweighted edge list from the ids at each end.

        Args:
            source_ids: Shape (E,).
            target_ids: Shape (E,).
            groups: The groups of all sources and then of all targets, shape (2E,), if ids are unique only
                within a group. A node is then a pair of an id and a group.
        """
        if source_ids.dtype != target_ids.dtype:
            source_ids = normalize_labels(source_ids)
            target_ids = normalize_labels(target_ids)
        # Factorizing first means that only the distinct values are normalized.
        node_indices, ids = pd.factorize(pd.concat([source_ids, target_ids], ignore_index=True))
        normalized_indices, ids = pd.factorize(normalize_labels(pd.Series(ids)))
        node_indices = np.append(normalized_indices, -1).astype(np.int32)[node_indices]
        if groups is None:
            nodes = pd.DataFrame({"unit": ids})
        else:
            group_indices, group_labels = pd.factorize(normalize_labels(groups), use_na_sentinel=False)
            has_id = node_indices >= 0
            node_indices[has_id], pair_keys = pd.factorize((group_indices * len(ids) + node_indices)[has_id])
            nodes = pd.DataFrame(
                {"unit": ids[pair_keys % len(ids)], groups.name: group_labels[pair_keys // len(ids)]}
            )
        edge_count = len(source_ids)
        return cls(nodes, node_indices[:edge_count], node_indices[edge_count:])

    def find_missing_nodes(self, missing_codes: list[str]) -> Bools:
        """Return a mask of the nodes whose ids may be missing values or codes for an unused nomination."""
        if self.has_node_list:
            return np.zeros(len(self.nodes), dtype=bool)
        ids = self.nodes.unit
        is_missing = ids.isin([*MISSING_LABELS, *missing_codes]) | ids.str.fullmatch(MISSING_NUMBER_PATTERN)
        # Bin 0 counts the blank sources.
        is_source = np.bincount(self.sources + 1, minlength=len(ids) + 1)[1:] > 0
        return np.asarray(is_missing | (ids.str.fullmatch(NO_NOMINATION_PATTERN) & ~is_source))

    def build_unit_table(self, missing_codes: list[str]) -> pd.DataFrame:
        """Return the nodes that are units, for input that has no table of units."""
        is_missing = self.find_missing_nodes(missing_codes)
        if is_missing.any():
            is_declared = self.nodes.unit.isin(missing_codes).to_numpy()
            is_missing = is_missing & (is_declared | ~self._find_plausible_ids(is_missing))
        units = self.nodes[~is_missing]
        has_groups = not self.has_node_list and units.shape[1] > 1
        if has_groups:
            source_nodes = self.nodes.iloc[np.unique(self.sources[self.sources >= 0])]
            source_groups = source_nodes.iloc[:, 1]
            if not are_ids_group_local(source_nodes.unit, source_groups):
                # Sources come first, so each unit keeps the group of its own nominations.
                units = units.drop_duplicates("unit")
        return units.reset_index(drop=True)

    def _find_plausible_ids(self, is_suspected_code: Bools) -> Bools:
        """Return a mask of the numeric ids within one of the range of the ids that are certainly units.

        So 99 is a unit if the other ids reach 98. So is 0 if they start at 1, unless a source names it twice.
        """
        numbers = pd.to_numeric(self.nodes.unit, errors="coerce").to_numpy(float)
        min_id = np.fmin.reduce(numbers[~is_suspected_code], initial=np.nan)
        max_id = np.fmax.reduce(numbers[~is_suspected_code], initial=np.nan)
        is_plausible = (numbers >= max(min_id - 1, 1)) & (numbers <= max_id + 1)
        zero_nodes = np.flatnonzero(numbers == 0)
        if len(zero_nodes):
            counts_by_source = np.bincount(self.sources[self.targets == zero_nodes[0]] + 1)
            is_plausible[zero_nodes] = min_id <= 1 and counts_by_source.max(initial=0) < 2
        return is_plausible
