"""Blocks or clusters for sampled units. Their real labels are often ids, which a twin must not store."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.data import Experiment, Network
from knockon.numerics.arrays import Bools, Floats, Ints, rank_within_code
from knockon.twins.encoding.latent_factors import sample_latent_factors
from knockon.twins.encoding.marginal import FEWEST

MAX_CATEGORICAL_BLOCK_COUNT = 30  # more blocks are modelled by a latent factor
TIE_BREAKING_JITTER = 1e-6
INELIGIBLE_SORT_OFFSET = 100  # exceeds any factor score, so that ineligible units sort last


@dataclass(frozen=True)
class Blocking:
    """The relation of the blocks to the groups, which determines how blocks are modelled.

    | `kind` | Blocks | Modelled as |
    |---|---|---|
    | strata | Recur across groups, like sex or region | Their labels |
    | sections | A few within each group | Their rank within the group |
    | districts | `block_size` whole groups each | A latent factor |
    | sets | `block_size` eligible units of one group, like matched pairs | A latent factor |

    Districts and sets are formed from the sampled groups or units that are adjacent in the latent factor.

    Attributes:
        column_name: The column of block labels.
        kind: See the table.
        has_numeric_labels: Whether the real labels are numbers.
        block_size: The mean number of groups in a district, or of eligible units in a section or a set.
    """

    column_name: str
    kind: Literal["strata", "sections", "districts", "sets"]
    has_numeric_labels: bool
    block_size: float = 0

    @classmethod
    def fit(cls, network: Network, name: str, eligible: Bools, is_covariate: bool) -> Self:
        """Classify the blocks in column `name`. Those that are a covariate keep their labels if possible."""
        column = network.units[name]
        has_numeric_labels = is_float_dtype(column)
        labels = column[eligible]
        groups = pd.Series(network.groups, column.index)[eligible]
        max_blocks_per_group = labels.groupby(groups).nunique().max()
        groups_per_block = groups.groupby(labels).nunique()
        spans_groups = groups_per_block.max() > 1

        is_categorical = (
            column.nunique() <= MAX_CATEGORICAL_BLOCK_COUNT and column.value_counts().min() >= FEWEST
        )
        # Labels that identify a few groups each, or a part of one group, are ids.
        if max_blocks_per_group == 1:
            is_recurring = groups_per_block.mean() >= FEWEST
        else:
            is_recurring = spans_groups or network.group_count == 1
        if is_categorical and (is_recurring or (is_covariate and spans_groups)):
            return cls(name, "strata", has_numeric_labels)
        if max_blocks_per_group == 1:
            return cls(name, "districts", has_numeric_labels, float(groups_per_block.mean()))
        block_size = len(labels) / len(groups_per_block)
        if max_blocks_per_group <= MAX_CATEGORICAL_BLOCK_COUNT and block_size >= FEWEST:
            return cls(name, "sections", has_numeric_labels, block_size)
        return cls(name, "sets", has_numeric_labels, block_size)

    @classmethod
    def fit_clusters(cls, network: Network, name: str, eligible: Bools) -> Self:
        """Classify clusters as districts or sets, since their labels would reveal treatment to the model."""
        blocking = cls.fit(network, name, eligible, is_covariate=False)
        if blocking.is_latent:
            return blocking
        labels = network.units[name][eligible]
        groups = network.groups[eligible]
        if labels.groupby(groups).nunique().max() == 1:
            groups_per_cluster = len(np.unique(groups)) / labels.nunique()
            return cls(name, "districts", blocking.has_numeric_labels, groups_per_cluster)
        units_per_cluster = float(labels.groupby([groups, labels]).size().mean())
        return cls(name, "sets", blocking.has_numeric_labels, units_per_cluster)

    @property
    def is_latent(self) -> bool:
        """Whether the blocks are modelled by a latent factor."""
        return self.kind in ("districts", "sets")

    def encode(self, data: Experiment, are_clusters: bool, rng: np.random.Generator) -> pd.Series | Floats:
        """Return the column that represents the blocks in the unit model, shape (N,).

        The latent factor summarizes what a block's units share: their outcomes, centred within each arm, and
        their treatment unless `are_clusters`.
        """
        labels = data.network.units[self.column_name].reset_index(drop=True)
        if self.kind == "strata":
            return labels
        if self.kind == "sections":
            return labels.groupby(data.network.groups).rank(method="dense")
        if self.kind == "districts":
            # Ineligible units may have no label, so they take their group's.
            labels = labels.groupby(data.network.groups).transform("first")
        blocks, _ = pd.factorize(labels, use_na_sentinel=False)

        treatment = np.zeros(len(labels)) if data.treatment is None else data.treatment.astype(float)
        outcome = pd.Series(0.0 if data.outcome is None else data.outcome, labels.index)
        centred_outcome = (outcome - outcome.groupby(treatment).transform("mean")).fillna(0)
        features = np.column_stack([centred_outcome] if are_clusters else [centred_outcome, treatment])
        scores = sample_latent_factors(features, blocks, rng).scores
        block_scores = scores[:, 0] if scores.size else rng.standard_normal(len(scores))
        return block_scores[blocks]

    def decode(
        self, encoded: pd.Series, groups: Ints, eligible: Bools, rng: np.random.Generator
    ) -> pd.Series:
        """Return the block labels of sampled units, given their `encoded` column and sorted `groups`."""
        # The column can be missing for real ineligible units, but every sampled unit needs a block.
        encoded = encoded.ffill().bfill()
        if self.kind == "strata":
            return encoded
        if self.kind == "districts":
            keys = [self._form_districts(encoded, groups, rng)]
        elif self.kind == "sets":
            keys = [groups, self._form_sets(encoded, groups, eligible, rng)]
        else:
            keys = [groups, encoded.to_numpy()]
        labels = encoded.groupby(keys).ngroup() + 1
        return labels.astype(float if self.has_numeric_labels else "str")

    def _form_districts(self, scores: pd.Series, groups: Ints, rng: np.random.Generator) -> Floats | Ints:
        """Return each unit's district: a run of `block_size` groups in the order of their scores."""
        group_scores = scores.groupby(groups).first() + TIE_BREAKING_JITTER * rng.random(groups[-1] + 1)
        return (group_scores.rank().to_numpy()[groups] - 1) // self.block_size

    def _form_sets(
        self, scores: pd.Series, groups: Ints, eligible: Bools, rng: np.random.Generator
    ) -> Floats | Ints:
        """Return each unit's set within its group: a run of eligible units in the order of their scores."""
        eligible_counts = np.maximum(np.bincount(groups, eligible), 1)[groups]
        set_counts = np.maximum(eligible_counts // self.block_size, 1)
        jitter = TIE_BREAKING_JITTER * rng.random(len(groups))
        ranks = rank_within_code(groups, scores.to_numpy() + jitter + INELIGIBLE_SORT_OFFSET * ~eligible)
        return ranks % eligible_counts * set_counts // eligible_counts
