"""Cluster randomization: the eligible units of a cluster are all treated, or none is."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from knockon.data import Network
from knockon.data.partitioning import find_capped_clusters
from knockon.designs.base import (
    INELIGIBLE,
    Design,
    DesignColumns,
    Lottery,
    check_share,
    collapse_to_clusters,
    factorize_column,
)
from knockon.designs.bernoulli import BernoulliLottery
from knockon.designs.complete import CompleteLottery
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints

INFERRED_SHARE_DECIMALS = 6

MIN_CLUSTER_SIZE = 2


@dataclass(frozen=True)
class _ClusterDesign(Design):
    """Complete or Bernoulli randomization of the clusters that a subclass defines."""

    p: float | None = None
    coins: bool = field(default=False, kw_only=True)
    assigns_individually = False

    def __post_init__(self) -> None:
        if self.p is not None:
            check_share(self.p)

    @abstractmethod
    def _find_clusters(self, network: Network, blocks: Ints) -> Ints:
        """Return the zero-based cluster of each unit, or `INELIGIBLE`, shape (N,)."""

    def lottery(self, network: Network, treatment: Bools | None = None) -> ClusterLottery:
        blocks, block_labels = self.factorize_blocks(network)
        clusters = self._find_clusters(network, blocks)
        cluster_blocks = collapse_to_clusters(blocks, clusters, "block", network.units.index)
        if self.coins:
            if self.p is None:
                raise InputError("`coins=True` needs the probability of treatment. Give `p`.")
            return ClusterLottery(
                blocks, clusters, BernoulliLottery.from_probabilities(self.p, cluster_blocks >= 0)
            )
        cluster_treatment = None if treatment is None else _mark_clusters(clusters, treatment)
        cluster_lottery = CompleteLottery.from_blocks(cluster_blocks, block_labels, self.p, cluster_treatment)
        return ClusterLottery(blocks, clusters, cluster_lottery)

    def resolve_parameters(self, network: Network, treatment: Bools) -> Self:
        if self.p is not None:
            return self
        treated_share = self.lottery(network, treatment).cluster_lottery.probabilities.mean()
        return replace(self, p=round(float(treated_share), INFERRED_SHARE_DECIMALS))


@dataclass(frozen=True, kw_only=True)
class Cluster(_ClusterDesign):
    """Treat a fixed number of clusters in each block.

    Attributes:
        p: The treated share of the clusters. By default the counts are those in the data.
        cluster: The column of clusters. By default they are the groups.
        coins: Treat each cluster independently with probability `p` instead.

    Example:
        >>> design = Cluster(0.5, cluster="village", block="district")
    """

    cluster: str = "group"

    def __str__(self) -> str:
        method_name = "Bernoulli cluster" if self.coins else "cluster"
        return f"{self._format_description(method_name, self.p)} by {self.cluster}"

    def _find_clusters(self, network: Network, blocks: Ints) -> Ints:
        clusters, _ = factorize_column(network, self.cluster, blocks != INELIGIBLE)
        return clusters

    def get_required_columns(self, network: Network) -> DesignColumns:
        if network.resolve_column(self.cluster) == network.group:
            return DesignColumns(self.block, self.eligible)
        if self.block and network.resolve_column(self.block) != network.group:
            raise InputError(
                "For a twin, either the clusters or their blocks must be the groups. "
                f"Set `group` to {self.cluster!r} or {self.block!r}."
            )
        return DesignColumns(self.cluster, self.eligible)


@dataclass(frozen=True, kw_only=True)
class GraphCluster(_ClusterDesign):
    """Cluster randomization over a partition of the network, so that neighbours tend to share a treatment.

    The partition is deterministic, and `assign` lists it.

    Attributes:
        p: As in `Cluster`.
        size: The maximum number of units in a cluster.
        coins: As in `Cluster`.
    """

    size: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size < MIN_CLUSTER_SIZE:
            raise InputError(
                f"`GraphCluster(size=...)` must be at least {MIN_CLUSTER_SIZE}, not {self.size}."
            )

    def __str__(self) -> str:
        return f"{self._format_description('graph-cluster', self.p)} in clusters of up to {self.size} units"

    def _find_clusters(self, network: Network, blocks: Ints) -> Ints:
        if not network.undirected_adjacency.nnz:
            raise InputError("Graph-cluster randomization finds its clusters from the ties. Give `edges`.")
        labels = pd.Series(find_capped_clusters(network.undirected_adjacency, blocks, self.size))
        clusters, _ = pd.factorize(labels.where(blocks != INELIGIBLE))
        return clusters


@dataclass(frozen=True, eq=False)
class ClusterLottery(Lottery):
    """Every eligible unit receives the treatment of its cluster.

    Attributes:
        membership: The cluster of each unit, or `INELIGIBLE`, shape (N,).
        cluster_lottery: The lottery whose units are the C clusters.
    """

    membership: Ints
    cluster_lottery: BernoulliLottery | CompleteLottery

    @property
    def method_name(self) -> str:
        return self.cluster_lottery.method_name

    @property
    def clusters(self) -> Ints:
        return self.membership

    @property
    def randomization_units(self) -> tuple[Ints, Lottery]:
        return self.membership, self.cluster_lottery

    @cached_property
    def probabilities(self) -> Floats:
        return self.cluster_lottery.probabilities[self.membership] * self.eligible

    @property
    def randomization_unit_probabilities(self) -> Floats:
        nonnegative_codes = self.membership - INELIGIBLE
        return self.probabilities / np.bincount(nonnegative_codes)[nonnegative_codes]

    def mark_clusters(self, unit_mask: Bools) -> Bools:
        """Return whether each cluster has a unit that `unit_mask` marks, shape (C,)."""
        return _mark_clusters(self.membership, unit_mask)

    def draw(self, reps: int, rng: np.random.Generator) -> Bools:
        return self._expand_to_units(self.cluster_lottery.draw(reps, rng))

    def draw_conditional(self, treatment: Bools, fixed: Bools, reps: int, rng: np.random.Generator) -> Bools:
        cluster_treatment = self.mark_clusters(treatment)
        fixed_clusters = self.mark_clusters(fixed)
        cluster_assignments = self.cluster_lottery.draw_conditional(
            cluster_treatment, fixed_clusters, reps, rng
        )
        return self._expand_to_units(cluster_assignments)

    def describe(self) -> str:
        eligible_count = self.block_sizes.sum()
        return f"{self.cluster_lottery.describe('clusters')}, which hold {eligible_count:,} eligible units"

    def check_assignment(self, treatment: Bools, ids: pd.Index) -> None:
        # Raises if the treatment varies within a cluster.
        collapse_to_clusters(treatment.astype(int), self.membership, "treatment", ids)
        if isinstance(self.cluster_lottery, CompleteLottery):
            self.cluster_lottery.check_assignment(self.mark_clusters(treatment), ids, "clusters")
        super().check_assignment(treatment, ids)

    def _expand_to_units(self, cluster_assignments: Bools) -> Bools:
        return cluster_assignments.take(self.membership, axis=1) & self.eligible


def _mark_clusters(clusters: Ints, unit_mask: Bools) -> Bools:
    # Bin 0 collects the ineligible units.
    return np.bincount(clusters - INELIGIBLE, unit_mask)[1:] > 0
