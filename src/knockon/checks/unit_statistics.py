"""Each unit's contribution to every statistic, so that a bootstrap sample is only a set of unit weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.data import Experiment, Network
from knockon.data.graph_statistics import count_triangles, count_two_hop_neighbours, count_wedges
from knockon.data.partitioning import compute_modularity_contributions, detect_communities
from knockon.data.values import normalize_labels, parse_finite_numbers
from knockon.estimators.covariates import build_covariate_matrix
from knockon.numerics.arrays import Ints, mean_by_code, safe_divide
from knockon.numerics.residuals import subtract_group_means
from knockon.reporting.disclosure import MIN_UNIT_COUNT

MIN_RESAMPLED_GROUP_COUNT = 10  # with fewer groups, communities are resampled instead
MAX_LEVEL_COUNT = 8  # the rarer levels of a category are pooled
POOLED_LEVEL = "(other)"


@dataclass(frozen=True)
class UnitStatistics:
    """Unit-level statistics of one data set. Every frame has one row per unit.

    A frame that does not apply, such as `network_statistics` for data without ties, has no columns.

    Attributes:
        table: The covariates, the treatment and the outcome, as floats or as categories.
        treatment_column: The treatment's name in `table`, if there is one.
        outcome_column: The outcome's name in `table`, if there is one.
        network_statistics: Each unit's degree, clustering coefficient and so on.
        neighbour_counts: For each column of `table`, the number of neighbours that have a value. It is zero
            for a unit that has none itself.
        neighbour_sums: For a numeric column, the sum of those neighbours' values. For a category, the number
            of them that have the unit's own level.
        residuals: `outcome`, `treatment` and, with ties, `neighbour_share`, after regression on the
            covariates, degree and group. They are zero for a unit without an outcome.
        clusters: The index of each unit's resampling cluster, shape (N,): its group or its community.
    """

    table: pd.DataFrame
    treatment_column: str | None
    outcome_column: str | None
    network_statistics: pd.DataFrame
    neighbour_counts: pd.DataFrame
    neighbour_sums: pd.DataFrame
    residuals: pd.DataFrame
    clusters: Ints

    def __len__(self) -> int:
        return len(self.table)

    @property
    def has_columns(self) -> bool:
        return len(self.table.columns) > 0

    @property
    def has_ties(self) -> bool:
        return len(self.network_statistics.columns) > 0

    @classmethod
    def from_experiment(
        cls, experiment: Experiment, covariates: Sequence[str], reference: UnitStatistics | None = None
    ) -> Self:
        """Compute the statistics of `experiment`.

        Args:
            covariates: The unit columns to include, besides the treatment and the outcome.
            reference: Statistics to be comparable with. They fix the columns' types and levels, and whether
                network statistics are computed.
        """
        network = experiment.network
        table = _build_table(experiment, covariates, reference)
        treatment_name = experiment.treatment_metadata.name
        outcome_name = experiment.outcome_metadata.name
        has_ties = reference.has_ties if reference else network.undirected_adjacency.nnz > 0

        network_statistics = neighbour_counts = neighbour_sums = residuals = table[[]]
        unit_communities: Ints = np.arange(len(network))
        if has_ties:
            unit_communities = detect_communities(network.undirected_adjacency, network.groups)
            network_statistics = _compute_network_statistics(network, unit_communities)
            neighbour_counts, neighbour_sums = _aggregate_neighbours(network, table)
        if treatment_name in table and outcome_name in table:
            residuals = _compute_residuals(experiment, covariates, has_ties)
        return cls(
            table=table,
            treatment_column=treatment_name if treatment_name in table else None,
            outcome_column=outcome_name if outcome_name in table else None,
            network_statistics=network_statistics,
            neighbour_counts=neighbour_counts,
            neighbour_sums=neighbour_sums,
            residuals=residuals,
            clusters=network.groups if network.group_count >= MIN_RESAMPLED_GROUP_COUNT else unit_communities,
        )

    @classmethod
    def from_samples(cls, samples: Sequence[Self]) -> Self:
        """Concatenate the statistics of several samples, keeping their clusters distinct."""
        frames = {
            name: pd.concat([getattr(sample, name) for sample in samples], ignore_index=True)
            for name in ("table", "network_statistics", "neighbour_counts", "neighbour_sums", "residuals")
        }
        clusters = [sample.clusters * len(samples) + index for index, sample in enumerate(samples)]
        return cls(
            treatment_column=samples[0].treatment_column,
            outcome_column=samples[0].outcome_column,
            clusters=np.concatenate(clusters),
            **frames,
        )

    def encode_numeric(self) -> pd.DataFrame:
        """Return `table` with an indicator column for each level of a category."""
        if self.table.empty:
            return self.table
        return pd.get_dummies(self.table, prefix_sep=": ", dtype=float)

    def split_arms(self, real: UnitStatistics) -> dict[str, pd.Series]:
        """Return a mask for each arm, by the arm's name. Each mask is named after the column that defines it.

        Without a treatment, the arms are the levels of the first column that is binary in `real`, if any.
        """
        if self.treatment_column:
            treatment = self.table[self.treatment_column]
            return {"treated": treatment == 1, "untreated": treatment == 0}
        for name, values in real.table.items():
            levels = values.dropna().drop_duplicates().sort_values()
            if len(levels) == 2 and values.value_counts().min() >= MIN_UNIT_COUNT:
                labels = normalize_labels(levels.astype(object))
                return {
                    f"{name} {label}": self.table[name] == level
                    for label, level in zip(labels, levels, strict=True)
                }
        return {}

    def list_reportable_columns(self, mask: pd.Series | None = None) -> list[str]:
        """Return the columns in which at least `MIN_UNIT_COUNT` units, within `mask`, have a value."""
        value_counts = (self.table if mask is None else self.table[mask]).count()
        return list(value_counts.index[value_counts >= MIN_UNIT_COUNT])

    def compute_neighbour_similarity(self) -> pd.DataFrame:
        """Return each unit's similarity to its neighbours, in each column.

        For a category it is the share of neighbours with the unit's level. For a number it is the absolute
        difference from the neighbours' mean.
        """
        if not self.has_columns:
            return self.table
        neighbour_means = self.neighbour_sums / self.neighbour_counts.where(self.neighbour_counts > 0)
        own_values = self.table.select_dtypes(float).reindex(columns=self.table.columns, fill_value=0)
        return (neighbour_means - own_values).abs()


def _build_table(
    experiment: Experiment, covariates: Sequence[str], reference: UnitStatistics | None
) -> pd.DataFrame:
    network = experiment.network
    columns = {name: network.get_column(name).reset_index(drop=True) for name in covariates}
    if experiment.treatment is not None:
        columns[experiment.treatment_metadata.name] = pd.Series(experiment.treatment, dtype=float)
    if experiment.outcome is not None:
        columns[experiment.outcome_metadata.name] = pd.Series(experiment.outcome, dtype=float)
    converted = {
        name: _convert_column(values.rename(name), reference.table[name] if reference else None)
        for name, values in columns.items()
    }
    return pd.DataFrame(converted, index=range(len(network)))


def _convert_column(values: pd.Series, reference: pd.Series | None) -> pd.Series:
    """Return `values` as floats or as a category, with the type and the levels of `reference` if given."""
    if is_float_dtype(values if reference is None else reference):
        return pd.Series(parse_finite_numbers(values))
    labels = normalize_labels(values)
    levels = _choose_levels(labels) if reference is None else reference.cat.categories
    replacement = POOLED_LEVEL if POOLED_LEVEL in levels else None
    return labels.where(labels.isin(levels) | labels.isna(), replacement).astype(pd.CategoricalDtype(levels))


def _choose_levels(labels: pd.Series) -> list[str]:
    """Return the most frequent levels that disclose no unit, and `POOLED_LEVEL` if there are others."""
    counts = labels.value_counts().sort_index()
    reportable_counts = counts[counts >= MIN_UNIT_COUNT].drop(POOLED_LEVEL, errors="ignore")
    levels = list(reportable_counts.nlargest(MAX_LEVEL_COUNT).index)
    if len(levels) < len(counts):
        levels.append(POOLED_LEVEL)
    return levels


def _compute_network_statistics(network: Network, unit_communities: Ints) -> pd.DataFrame:
    undirected = network.undirected_adjacency
    undirected_degrees = undirected.sum(axis=1)
    triangle_counts = count_triangles(undirected)
    wedge_counts = count_wedges(undirected)
    statistics = {
        "degree": network.degree,
        "clustering": safe_divide(triangle_counts, wedge_counts),
        "two_hop_reach": count_two_hop_neighbours(undirected),
        "neighbour_mean_degree": safe_divide(undirected @ undirected_degrees, undirected_degrees),
        "reciprocated_degree": network.adjacency.multiply(network.adjacency.T).sum(axis=1),
        "undirected_degree": undirected_degrees,
        "triangle_count": triangle_counts,
        "wedge_count": wedge_counts,
        "modularity": compute_modularity_contributions(undirected, network.groups, unit_communities),
    }
    return pd.DataFrame(statistics, dtype=float)


def _aggregate_neighbours(network: Network, table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the `neighbour_counts` and the `neighbour_sums` of `UnitStatistics`."""
    edges = network.undirected_adjacency.tocoo()
    counts = {}
    sums = {}
    for name, column in table.items():
        has_value = column.notna().to_numpy()
        is_complete = has_value[edges.row] & has_value[edges.col]
        units = edges.row[is_complete]
        neighbours = edges.col[is_complete]
        if is_float_dtype(column):
            contributions = column.to_numpy()[neighbours]
        else:
            codes = column.cat.codes.to_numpy()
            contributions = codes[units] == codes[neighbours]
        counts[name] = np.bincount(units, minlength=len(table))
        sums[name] = np.bincount(units, contributions, minlength=len(table))
    return pd.DataFrame(counts, table.index, dtype=float), pd.DataFrame(sums, table.index, dtype=float)


def _compute_residuals(experiment: Experiment, covariates: Sequence[str], has_ties: bool) -> pd.DataFrame:
    """Return the `residuals` of `UnitStatistics`."""
    network = experiment.network
    treatment, outcome = experiment.get_observations()
    variables = {"outcome": outcome, "treatment": treatment}
    if has_ties:
        variables["neighbour_share"] = network.average_neighbours(treatment)
    residuals = pd.DataFrame(0.0, range(len(network)), list(variables))
    units = np.flatnonzero(np.isfinite(outcome))
    if not len(units):
        return residuals

    groups = network.groups[units]
    treated_shares = mean_by_code(groups, treatment[units].astype(float), groups.max() + 1)
    if not (treated_shares % 1).any():
        # Whole groups were treated, so group effects would absorb the treatment.
        groups = np.zeros_like(groups)
    covariate_names = [network.resolve_column(name) for name in covariates]
    covariate_matrix = build_covariate_matrix(network, covariate_names, True, units)
    stacked = np.vstack([np.array(list(variables.values()))[:, units], covariate_matrix]).T
    responses, controls = np.hsplit(subtract_group_means(stacked, groups), [len(variables)])
    coefficients, *_ = np.linalg.lstsq(controls, responses, rcond=1e-8)
    residuals.iloc[units] = responses - controls @ coefficients
    return residuals
