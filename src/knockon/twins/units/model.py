"""A hierarchical model of units: each group's size and attributes, and then its units given those."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from knockon.diffusion.graph.nodes import Nodes
from knockon.diffusion.tabular.base import TrainingConfig
from knockon.diffusion.tabular.model import FEWEST_ROWS, TableDiffusion
from knockon.diffusion.training import hold_out
from knockon.numerics.arrays import Floats, Ints, mean_by_code
from knockon.twins.encoding.codec import TableCodec
from knockon.twins.encoding.latent_factors import sample_latent_factors, shrink_to_observed
from knockon.twins.encoding.marginal import FEWEST, Marginal
from knockon.twins.generators.registry import Generator, Rows
from knockon.twins.units.quota_sampling import draw_to_mix, list_condition_columns

UNITS = TrainingConfig(width=96, depth=3, training_steps=2600, sampling_steps=16)
GROUP_TRAINING_CONFIG = TrainingConfig(width=32, depth=1, training_steps=600, sampling_steps=16)
MIN_MEDIAN_GROUP_SIZE = 20  # at which the real groups' factor scores may be stored


@dataclass(frozen=True)
class UnitFeatures:
    """A model table as input to the models of edges, treatment and outcomes.

    Attributes:
        nodes: The features of the units.
        group_context: Each group's log size and then its composition, shape (G, c).
    """

    nodes: Nodes
    group_context: Floats


@dataclass(frozen=True)
class UnitModel:
    """The distribution of the model table.

    Columns that are constant within groups are sampled once per group. So are k latent factors, which
    represent the differences in composition between groups.

    Attributes:
        group_size_marginal: The distribution of the group sizes.
        log_size_range: The minimum and maximum of the real groups' log sizes.
        group_codec: The encoding of the columns that are constant within groups.
        unit_codec: The encoding of the other columns.
        factor_loadings: The directions in the units' features along which groups differ most, shape (f, k).
        group_row_model: The group-level columns and the factor scores, given the log size.
        unit_row_model: The unit-level columns, given all of those.
        observed_group_factors: The real groups' log sizes and factor scores, shape (G, 1 + k), if the groups
            are too few to train a diffusion model.
    """

    group_size_marginal: Marginal
    log_size_range: tuple[float, float]
    group_codec: TableCodec
    unit_codec: TableCodec
    factor_loadings: Floats
    group_row_model: TableDiffusion
    unit_row_model: Rows
    observed_group_factors: Floats | None = None

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        groups: Ints,
        exact_columns: Collection[str],
        generator: Generator,
        rng: np.random.Generator,
        train_denoiser: bool = True,
    ) -> Self:
        """Fit the model.

        Args:
            table: The model table, of N rows.
            groups: Each row's group, numbered from zero, shape (N,).
            exact_columns: As in `TableCodec.fit`.
            generator: Selects the model of the unit-level columns.
            rng: The source of all randomness.
            train_denoiser: If False, the unit-level columns have only the linear baseline.
        """
        sizes = np.bincount(groups)
        log_sizes = np.log(sizes)[:, None]
        _, first_rows = np.unique(groups, return_index=True)
        group_table = table.iloc[first_rows]
        is_group_level = (table.groupby(groups).nunique(dropna=False) == 1).all()
        group_codec = TableCodec.fit(table.loc[:, is_group_level], exact_columns)
        unit_codec = TableCodec.fit(
            table.loc[:, ~is_group_level], exact_columns, generator.marginal, generator.refined
        )
        factors = sample_latent_factors(unit_codec.build_features(table), groups, rng)
        group_row_model = _fit_group_row_model(group_table, group_codec, log_sizes, factors.scores, rng)

        context = np.hstack([log_sizes, group_codec.build_features(group_table), factors.scores])[groups]
        encoded = unit_codec.encode(table, rng)
        # Units are held out and not groups, so that every group contributes to training. A model without
        # held-out rows is not trained.
        held_out = hold_out(len(table), rng) & train_denoiser
        row_model_class = generator.rows if unit_codec.columns else TableDiffusion
        unit_row_model = row_model_class.fit(encoded, context, held_out, UNITS, "units", rng)

        observed_group_factors = None
        if factors.scores.size and len(sizes) < FEWEST_ROWS and np.median(sizes) >= MIN_MEDIAN_GROUP_SIZE:
            observed_group_factors = np.hstack([log_sizes, factors.scores])[sizes >= FEWEST]
        return cls(
            group_size_marginal=Marginal.fit(sizes.astype(float), fewest=1),
            log_size_range=(float(log_sizes.min()), float(log_sizes.max())),
            group_codec=group_codec,
            unit_codec=unit_codec,
            factor_loadings=factors.loadings,
            group_row_model=group_row_model,
            unit_row_model=unit_row_model,
            observed_group_factors=observed_group_factors,
        )

    def sample_sizes(self, group_count: int, rng: np.random.Generator) -> Ints:
        """Return a stratified sample of group sizes, so that their total varies little."""
        probabilities = (rng.permutation(group_count) + rng.random(group_count)) / group_count
        return self.group_size_marginal.decode(special.ndtri(probabilities)).astype(int)

    def sample(self, groups: Ints, mix: Mapping[str, float], rng: np.random.Generator) -> pd.DataFrame:
        """Sample a model table.

        Args:
            groups: Each row's group, sorted and numbered from zero, shape (N,).
            mix: The target share for each condition. If a condition names only group-level columns, it is a
                share of the groups; otherwise it is a share of each group's units.
            rng: The source of all randomness.
        """
        group_mix = {condition: share for condition, share in mix.items() if self._is_group_level(condition)}
        unit_mix = {condition: share for condition, share in mix.items() if condition not in group_mix}
        group_table, context = self._sample_groups(np.bincount(groups), group_mix, rng)

        def join_group_columns(table: pd.DataFrame, row_groups: Ints) -> pd.DataFrame:
            group_rows = group_table.iloc[row_groups].reset_index(drop=True)
            return table[self.unit_codec.column_names].join(group_rows)

        def sample_rows(indices: Ints) -> pd.DataFrame:
            scores, codes = self.unit_row_model.sample(context[groups[indices]], rng)
            return join_group_columns(self.unit_codec.decode(scores, codes), groups[indices])

        # Quota sampling can move a row to another group, so the group-level columns are joined again.
        return join_group_columns(draw_to_mix(sample_rows, groups, unit_mix, rng), groups)

    def build_features(self, table: pd.DataFrame, groups: Ints) -> UnitFeatures:
        """Return the features of a real or sampled model table, whose rows are in `groups`."""
        log_sizes = np.log(np.bincount(groups))
        unit_level = self.unit_codec.build_features(table)
        group_level = self.group_codec.build_features(table)
        centred_log_sizes = np.clip(log_sizes, *self.log_size_range) - np.mean(self.log_size_range)
        nodes = Nodes(
            np.column_stack([unit_level, group_level, centred_log_sizes[groups]]),
            self.unit_codec.encode_numbers(table),
            self.unit_codec.encode_levels(table),
            groups,
        )
        composition_features = np.hstack([unit_level @ self.factor_loadings, group_level])
        composition = mean_by_code(groups, composition_features, len(log_sizes))
        return UnitFeatures(nodes, np.column_stack([log_sizes, composition]))

    def _is_group_level(self, condition: str) -> bool:
        if list_condition_columns(condition, self.unit_codec.column_names):
            return False
        return bool(list_condition_columns(condition, self.group_codec.column_names))

    def _sample_groups(
        self, sizes: Ints, mix: Mapping[str, float], rng: np.random.Generator
    ) -> tuple[pd.DataFrame, Floats]:
        """Return the group-level columns, and the context of `unit_row_model`, with one row per group."""
        log_sizes = np.log(sizes)[:, None]
        column_names = self.group_codec.column_names

        def sample_rows(indices: Ints) -> pd.DataFrame:
            scores, codes = self.group_row_model.sample(log_sizes[indices], rng)
            factor_start = scores.shape[1] - self.factor_loadings.shape[1]
            factor_table = pd.DataFrame(scores[:, factor_start:]).add_prefix(" factor ")
            return self.group_codec.decode(scores, codes).join(factor_table)

        table = draw_to_mix(sample_rows, np.zeros(len(sizes), dtype=int), mix, rng)
        factor_scores = table.drop(columns=column_names).to_numpy(float)
        if self.observed_group_factors is not None:
            points = shrink_to_observed(np.hstack([log_sizes, factor_scores]), self.observed_group_factors)
            factor_scores = points[:, 1:]  # the sizes are fixed
        context = np.hstack([log_sizes, self.group_codec.build_features(table), factor_scores])
        return table[column_names], context


def _fit_group_row_model(
    group_table: pd.DataFrame,
    codec: TableCodec,
    log_sizes: Floats,
    factor_scores: Floats,
    rng: np.random.Generator,
) -> TableDiffusion:
    """Fit the group-level columns, with the factor scores as further numeric columns."""
    encoded = codec.encode(group_table, rng)
    probabilities = special.ndtr(factor_scores)
    encoded = encoded._replace(
        low=np.hstack([encoded.low, probabilities]), high=np.hstack([encoded.high, probabilities])
    )
    held_out = hold_out(len(group_table), rng)
    return TableDiffusion.fit(encoded, log_sizes, held_out, GROUP_TRAINING_CONFIG, "groups", rng)
