"""A network with its observed treatment and outcome."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.data import conversion
from knockon.data.columns import find_free_name, format_suggestion
from knockon.data.network import Network, build_sequential_ids, build_tie_matrix
from knockon.data.values import cast_integral_columns
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints, rank_within_code
from knockon.reporting.result import to_polars


@dataclass(frozen=True)
class ColumnMetadata:
    """How the user's table represents the treatment or the outcome.

    Attributes:
        name: The column's name.
        labels: The values that encode 0 and 1, such as "no" and "yes". Empty for a numeric column.
    """

    name: str
    labels: list[Any] = field(default_factory=list)

    def decode_values(self, values: Bools | Floats) -> pd.Series:
        """Return `values` in the user's encoding: as `labels` if there are any, and otherwise as floats."""
        numbers = pd.Series(values, dtype=float)
        return numbers.map(dict(enumerate(self.labels))) if self.labels else numbers


@dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """Observed data. Build one with `read_experiment`.

    Attributes:
        network: The units, their baseline columns and their ties.
        treatment: Shape (N,), or None if the data have no treatment.
        outcome: Shape (N,) with NaN for missing values, or None if the data have no outcome.
        covariates: The columns of `network.units` that the user named as covariates, or None.
        treatment_metadata: The treatment's name and encoding in the user's table.
        outcome_metadata: The same for the outcome.
        notes: What the reader dropped, repaired or inferred. They contain no unit's id or value.
    """

    network: Network
    treatment: Bools | None = None
    outcome: Floats | None = None
    covariates: tuple[str, ...] | None = None
    treatment_metadata: ColumnMetadata = field(default_factory=lambda: ColumnMetadata("treatment"))
    outcome_metadata: ColumnMetadata = field(default_factory=lambda: ColumnMetadata("outcome"))
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        clauses = [repr(self.network)]
        if self.treatment is not None:
            clauses.append(f"{self.treatment.sum():,} treated")
        if self.outcome is not None:
            clauses.append(f"{np.isfinite(self.outcome).sum():,} with an outcome")
        return "; ".join(clauses)

    def get_observations(self) -> tuple[Bools, Floats]:
        """Return the treatment and the outcome, or raise an `InputError` if either is absent."""
        if self.treatment is not None and self.outcome is not None:
            return self.treatment, self.outcome
        role = "treatment" if self.treatment is None else "outcome"
        message = f"There is no column {role!r}. Name it with `{role}`."
        if len(columns := self.network.units.columns):
            message += f" {format_suggestion(role, columns)}"
        raise InputError(message)

    def subset(self, keep: Bools) -> Self:
        """Return the units where the mask `keep`, shape (N,), is true, with the ties among them."""
        return self._select_observations(self.network.subset(keep), keep)

    def resample_groups(self, group_indices: Ints) -> Self:
        """Return a copy of each listed group, with new ids and only the ties within the group.

        Args:
            group_indices: Values of `network.groups`. They may repeat, as in a cluster bootstrap.
        """
        network = self.network
        copy_indices, unit_indices = network.members[group_indices].nonzero()
        units = network.units.iloc[unit_indices].set_axis(build_sequential_ids(len(unit_indices)))
        units[network.group] = build_sequential_ids(len(group_indices))[copy_indices]

        # Rows index the copied units, and columns the original ones.
        ties = network.nominations[unit_indices].tocoo()
        is_within_group = network.groups[unit_indices[ties.row]] == network.groups[ties.col]
        sources = ties.row[is_within_group]
        original_targets = ties.col[is_within_group]
        # Each copy is contiguous, so a target is at its rank from the start of its source's copy.
        ranks = rank_within_code(network.groups, np.arange(len(network)))
        targets = sources - ranks[unit_indices[sources]] + ranks[original_targets]
        nominations = build_tie_matrix(sources, targets, len(unit_indices), ties.data[is_within_group])

        network = replace(network, units=units, nominations=nominations, rows=None)
        return self._select_observations(network, unit_indices)

    def _select_observations(self, network: Network, selection: Bools | Ints) -> Self:
        treatment = None if self.treatment is None else self.treatment[selection]
        outcome = None if self.outcome is None else self.outcome[selection]
        return replace(self, network=network, treatment=treatment, outcome=outcome)

    def units(self) -> pd.DataFrame:
        """Return one row per unit, under the data's own names and labels, with ids in `unit` and `group`.

        If two columns have the same name, the ids keep it, or else the treatment or the outcome. The other
        column gets the prefix "original_".
        """
        network = self.network
        groups = network.units[network.group].to_numpy() if network.group else "1"
        ids = pd.DataFrame({"unit": network.units.index, "group": groups})
        baseline = network.units.drop(columns=network.group or []).reset_index(drop=True)
        observations = self._decode_observations()
        if not network.group and any(column.name == "group" for column in observations):
            del ids["group"]

        input_names = [*ids, *baseline, *(column.name for column in observations)]
        observations = [
            column.rename(find_free_name(column.name, input_names)) if column.name in ids else column
            for column in observations
        ]
        reserved_names = [*ids, *(column.name for column in observations)]
        new_names = {name: find_free_name(name, [*input_names, *reserved_names]) for name in reserved_names}
        baseline = baseline.rename(columns=new_names)
        # The copy consolidates the frame's blocks.
        return cast_integral_columns(pd.concat([ids, baseline, *observations], axis="columns").copy())

    def _decode_observations(self) -> list[pd.Series]:
        """Return the treatment and the outcome, where present, under the user's names and labels."""
        columns = [(self.treatment_metadata, self.treatment), (self.outcome_metadata, self.outcome)]
        return [
            metadata.decode_values(values).rename(metadata.name)
            for metadata, values in columns
            if values is not None
        ]

    def edges(self) -> pd.DataFrame:
        """Return one row per tie, with columns `source`, `target` and, if weighted, `weight`."""
        return cast_integral_columns(self.network.edges())

    def to_polars(self) -> tuple[Any, Any]:
        """Return `units()` and `edges()` as polars frames."""
        return to_polars(self.units()), to_polars(self.edges())

    def to_networkx(self) -> Any:
        """Return a graph with a node for each id, whose attributes are the unit's non-missing values."""
        return conversion.to_networkx(self.network, self.units())

    def to_igraph(self) -> Any:
        """Return a graph with the units' columns as vertex attributes, and their ids in `name`.

        A column called "name" becomes "original_name".
        """
        return conversion.to_igraph(self.network, self.units())

    def to_scipy(self) -> sparse.csr_array:
        """Return the (N, N) adjacency matrix, from source to target, in the row order of `units()`."""
        network = self.network
        matrix = network.weights if network.ties == "undirected" else network.nominations
        return matrix.copy()
