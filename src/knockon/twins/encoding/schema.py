"""The names and roles of the columns that a twin models."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from knockon.data import Experiment, Network, Ties
from knockon.data.experiment import ColumnMetadata
from knockon.data.network import build_sequential_ids
from knockon.designs.eligibility import get_eligibility_mask
from knockon.numerics.arrays import Ints
from knockon.twins.encoding.blocking import Blocking

# Internal columns of the model table. The user's column names are stripped, so these cannot collide.
MEASURED_COLUMN = " measured"  # whether a unit has an outcome
BLOCK_COLUMN = " block"  # the result of `Blocking.encode`


@dataclass(frozen=True)
class Schema:
    """The names, labels and roles of the training data's columns, which samples reproduce.

    The *model table* is the table that the unit model fits and samples. It has `columns`, `BLOCK_COLUMN` if
    there is a `blocking`, and `MEASURED_COLUMN`.

    Attributes:
        covariates: The modelled columns, other than eligibility and blocks.
        adjustment_covariates: The columns that the user named, which the regression estimators adjust for.
        unit_column: The column of unit ids.
        group_column: The column of group ids.
        eligibility_column: The binary column outside which no unit is treated, if there is one.
        block_column: The column within which treatment was randomized, if it is known.
        blocking: The model of the blocks or else of the clusters. None if they are absent or are the groups.
        edge_direction: Which nominations make two units neighbours.
        treatment: The name and labels of the treatment.
        outcome: The name and labels of the outcome.
    """

    covariates: list[str]
    adjustment_covariates: list[str]
    unit_column: str
    group_column: str
    eligibility_column: str | None
    block_column: str | None
    blocking: Blocking | None
    edge_direction: Ties
    treatment: ColumnMetadata
    outcome: ColumnMetadata

    @property
    def columns(self) -> list[str]:
        """The user's columns that the model table has unchanged."""
        return [*self.covariates, self.eligibility_column] if self.eligibility_column else self.covariates

    @property
    def all_columns(self) -> list[str]:
        """`columns` and the column of blocks or clusters. A sample has these, and a roster requires them."""
        return [*self.columns, self.blocking.column_name] if self.blocking else self.columns

    @property
    def cluster(self) -> str | None:
        """The column of the clusters that were treated whole, unless those are the groups."""
        if self.blocking and self.blocking.column_name != self.block_column:
            return self.blocking.column_name
        return None

    @property
    def column_by_role(self) -> dict[str, str]:
        """The column name for each role."""
        return {
            "unit": self.unit_column,
            "group": self.group_column,
            "treatment": self.treatment.name,
            "outcome": self.outcome.name,
        }

    @property
    def exact_columns(self) -> list[str]:
        """The columns of the model table that are categorical with every level, however rare."""
        names = [MEASURED_COLUMN]
        if self.eligibility_column:
            names.append(self.eligibility_column)
        if self.blocking and not self.blocking.is_latent:
            names.append(BLOCK_COLUMN)
        return names

    def translate_mix(self, mix: Mapping[str, float]) -> dict[str, float]:
        """Return `mix` with the user's name for the strata replaced by their name in the model table."""
        if not self.blocking or self.blocking.kind != "strata":
            return dict(mix)
        pattern = re.compile(rf"^\s*{re.escape(self.blocking.column_name)}\b", re.IGNORECASE)
        return {pattern.sub(BLOCK_COLUMN.strip(), condition): share for condition, share in mix.items()}

    def build_model_table(self, data: Experiment, rng: np.random.Generator) -> pd.DataFrame:
        """Return the model table of real units."""
        # The copy defragments the frame before columns are inserted.
        table = data.network.units[self.columns].reset_index(drop=True).copy()
        if self.blocking:
            table[BLOCK_COLUMN] = self.blocking.encode(data, bool(self.cluster), rng)
        table[MEASURED_COLUMN] = True if data.outcome is None else np.isfinite(data.outcome)
        return table.astype({MEASURED_COLUMN: "boolean"})

    def build_network(self, table: pd.DataFrame, groups: Ints, rng: np.random.Generator) -> Network:
        """Return a network without edges from a sampled model table, with new ids and block labels.

        Args:
            table: The model table, of N rows.
            groups: Each row's group, sorted and numbered from zero, shape (N,).
            rng: Breaks ties when blocks are formed.
        """
        units = table[self.columns].set_axis(build_sequential_ids(len(table)))
        units.insert(0, self.group_column, build_sequential_ids(groups[-1] + 1)[groups])
        if self.blocking:
            unblocked = Network.without_ties(units, self.group_column)
            eligible = get_eligibility_mask(unblocked, self.eligibility_column)
            labels = self.blocking.decode(table[BLOCK_COLUMN], groups, eligible, rng)
            units[self.blocking.column_name] = labels.array
        return Network.without_ties(units, self.group_column)
