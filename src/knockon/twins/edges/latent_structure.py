"""The latent structure of a network: group mean degree and transitivity, relative degree, and communities."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knockon.data import Network
from knockon.data.graph_statistics import triangles, wedges
from knockon.data.partitioning import communities
from knockon.diffusion.graph.nodes import Nodes, Structure, draw_partners
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.twins.edges.communities import CommunityModel
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.generators.conditional import ConditionalModel, GroupRate
from knockon.twins.units.model import UnitFeatures

DEGREE_NOISE_FACTOR = 0.3  # relative to the standard deviation of a Poisson count's logarithm


@dataclass(frozen=True, eq=False)
class ObservedStructure:
    """The latent structure of a real network.

    Training adds noise to the relative degrees, so that the graph model treats them as expected values.

    Attributes:
        exact: The structure without noise.
        noise_scales: The standard deviation of the noise in each unit's log relative degree, shape (N,).
    """

    exact: Structure
    noise_scales: Floats

    @classmethod
    def from_network(cls, network: Network, rng: np.random.Generator) -> Self:
        """Measure the structure. An isolated unit joins the community of a random member of its group."""
        adjacency = network.undirected_adjacency
        groups = network.groups
        edges = adjacency.tocoo()
        degrees = np.diff(adjacency.indptr)
        is_within_group = groups[edges.row] == groups[edges.col]
        degree_totals = np.bincount(groups[edges.row], is_within_group, network.group_count)
        mean_degrees = degree_totals / network.group_sizes
        transitivity = safe_divide(
            np.bincount(groups, triangles(adjacency)), np.bincount(groups, wedges(adjacency))
        )
        log_relative_degrees = np.log((degrees + 1) / (mean_degrees[groups] + 1))

        labels = communities(adjacency, groups)
        isolated = np.flatnonzero(degrees == 0)
        labels[isolated] = labels[draw_partners(isolated, groups, (degrees > 0) + 1e-6, rng)]
        _, labels = np.unique(labels, return_inverse=True)
        exact = Structure(mean_degrees, transitivity, log_relative_degrees, labels)
        return cls(exact, DEGREE_NOISE_FACTOR / np.sqrt(degrees + 1))

    def tile(self, rows: Ints, groups: Ints, copy_count: int) -> Self:
        """Return the structure of `copy_count` copies of some whole `groups`, whose units are `rows`."""
        subset = self.exact.take(rows, groups)
        label_offsets = (subset.communities.max() + 1) * np.arange(copy_count)
        tiled = Structure(
            np.tile(subset.degree, copy_count),
            np.tile(subset.closure, copy_count),
            np.tile(subset.sociability, copy_count),
            np.add.outer(label_offsets, subset.communities).ravel(),
        )
        return type(self)(tiled, np.tile(self.noise_scales[rows], copy_count))

    def add_noise(self, rng: np.random.Generator) -> Structure:
        """Return the structure with new noise in the log relative degrees."""
        return replace(self.exact, sociability=rng.normal(self.exact.sociability, self.noise_scales))


@dataclass(frozen=True)
class StructureModel:
    """The distribution of the latent structure. Each component is conditional on the preceding ones.

    Attributes:
        mean_degree: Each group's mean degree within the group.
        transitivity: Each group's transitivity. If None, it is zero.
        log_relative_degree: The log of a unit's degree relative to its group's mean. If None, it is zero.
        community_model: The partition into communities. If None, each group is one community.
    """

    mean_degree: GroupRate
    transitivity: GroupRate | None = None
    log_relative_degree: ConditionalModel | None = None
    community_model: CommunityModel | None = None

    @classmethod
    def fit(cls, units: UnitFeatures, observed: Structure, held_out: Bools, rng: np.random.Generator) -> Self:
        """Fit every component. `held_out` marks the validation units, shape (N,)."""
        nodes = units.nodes
        log_relative_degrees = observed.sociability
        group_context = _build_group_context(units, observed.degree)
        unit_context = _build_unit_context(nodes, observed.degree, observed.closure)

        mean_degree = GroupRate.fit(observed.degree, nodes.sizes, units.group_context, rng)
        transitivity = GroupRate.fit(observed.closure, nodes.sizes, group_context, rng)
        marginal = Marginal.fit(log_relative_degrees)
        log_relative_degree = ConditionalModel.fit(
            marginal, log_relative_degrees, unit_context, held_out, "sociability", rng
        )
        community_model = CommunityModel.fit(
            np.column_stack([nodes.features, log_relative_degrees]),
            nodes.groups,
            observed.communities,
            np.column_stack([group_context, observed.closure]),
            rng,
        )
        return cls(mean_degree, transitivity, log_relative_degree, community_model)

    def sample(self, units: UnitFeatures, rng: np.random.Generator) -> Structure:
        """Sample every component."""
        sizes = units.nodes.sizes
        mean_degrees = np.minimum(self.mean_degree.sample(sizes, units.group_context, rng), sizes - 1)
        if self.transitivity:
            transitivity = self.transitivity.sample(sizes, _build_group_context(units, mean_degrees), rng)
        else:
            transitivity = np.zeros_like(mean_degrees)
        return self.sample_within_groups(units, mean_degrees, transitivity, rng)

    def sample_within_groups(
        self, units: UnitFeatures, mean_degrees: Floats, transitivity: Floats, rng: np.random.Generator
    ) -> Structure:
        """Sample the unit-level components, given each group's mean degree and transitivity, shape (G,)."""
        nodes = units.nodes
        if not self.log_relative_degree or not self.community_model:
            return Structure(mean_degrees, transitivity, np.zeros(len(nodes)), nodes.groups)

        unit_context = _build_unit_context(nodes, mean_degrees, transitivity)
        log_relative_degrees = self.log_relative_degree.sample(unit_context, rng)
        group_means = np.bincount(nodes.groups, np.exp(log_relative_degrees)) / nodes.sizes
        log_relative_degrees -= np.log(group_means)[nodes.groups]

        features = np.column_stack([nodes.features, log_relative_degrees])
        group_context = np.column_stack([_build_group_context(units, mean_degrees), transitivity])
        labels = self.community_model.sample(features, nodes.groups, group_context, rng)
        return Structure(mean_degrees, transitivity, log_relative_degrees, labels)


def _build_group_context(units: UnitFeatures, mean_degrees: Floats) -> Floats:
    log_sizes = units.group_context[:, 0]
    return np.column_stack([log_sizes, np.log1p(mean_degrees)])


def _build_unit_context(nodes: Nodes, mean_degrees: Floats, transitivity: Floats) -> Floats:
    return np.column_stack([nodes.features, np.log1p(mean_degrees)[nodes.groups], transitivity[nodes.groups]])
