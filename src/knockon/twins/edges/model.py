"""The model of edges given units: the latent structure, then the directed edges, then their weights."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from knockon.data import Network
from knockon.data.network import build_tie_matrix
from knockon.diffusion.graph.model import GraphDiffusion
from knockon.diffusion.graph.nodes import Dyads, Nodes
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats
from knockon.twins.edges.latent_structure import ObservedStructure, StructureModel
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.generators.block_model import BlockModel
from knockon.twins.generators.conditional import ConditionalModel
from knockon.twins.units.model import UnitFeatures

MAX_SAMPLED_EDGE_COUNT = 20_000_000
STRUCTURAL_FEATURE_COUNT = 4  # the columns of `_build_edge_context` that do not come from covariates

# The size of the network on which the graph diffusion's guidance is fitted.
TARGET_GUIDANCE_EDGE_COUNT = 15_000
MAX_GUIDANCE_EDGE_COUNT = 60_000
MIN_GUIDANCE_GROUP_COUNT = 30
MOST_COPIES = 10  # of a small network


@dataclass(frozen=True)
class EdgeModel:
    """The distribution of the edges, given the units.

    Attributes:
        latent_structure: The model of degrees, transitivity and communities.
        graph_model: The model of the edges, given that structure.
        weight_model: The model of each edge's weight; None for an unweighted network.
    """

    latent_structure: StructureModel
    graph_model: GraphDiffusion | BlockModel
    weight_model: ConditionalModel | None

    @classmethod
    def fit(
        cls,
        network: Network,
        units: UnitFeatures,
        use_block_model: bool,
        held_out: Bools,
        rng: np.random.Generator,
    ) -> Self:
        """Fit the model.

        Args:
            network: The real network.
            units: The features of its units.
            use_block_model: Whether a stochastic block model replaces the graph diffusion.
            held_out: The validation units, shape (N,).
            rng: The source of all randomness.
        """
        dyads = Dyads.of(network.nominations)
        observed = ObservedStructure.from_network(network, rng)
        structure_model = StructureModel.fit(units, observed.add_noise(rng), held_out, rng)
        weight_model = _fit_weight_model(network, units.nodes, held_out, rng) if network.weighted else None
        if use_block_model:
            return cls(structure_model, BlockModel.fit(units.nodes, observed.exact, dyads), weight_model)

        diffusion = GraphDiffusion.fit(units.nodes, lambda: observed.add_noise(rng), dyads, held_out, rng)
        data = _build_guidance_data(network, units, observed, diffusion.between_group_degree > 0, rng)
        real = data.structure.add_noise(rng)
        sampled = structure_model.sample_within_groups(data.units, real.degree, real.closure, rng)
        guided = diffusion.steered(data.units.nodes, real, data.dyads, sampled, rng)
        return cls(structure_model, guided, weight_model)

    def sample(self, units: UnitFeatures, rng: np.random.Generator) -> sparse.csr_array:
        """Return the weights of the directed edges, shape (N, N)."""
        structure = self.latent_structure.sample(units, rng)
        expected_count = self.graph_model.expected_ties(units.nodes, structure)
        if expected_count > MAX_SAMPLED_EDGE_COUNT:
            raise InputError(
                f"The population would have about {expected_count:,.0f} ties, and the limit is "
                f"{MAX_SAMPLED_EDGE_COUNT:,}."
            )
        sources, targets = self.graph_model.sample(units.nodes, structure, rng).arcs()
        nominations = build_tie_matrix(sources, targets, len(units.nodes))
        if self.weight_model and nominations.nnz:
            nominations.data = self.weight_model.sample(_build_edge_context(nominations, units.nodes), rng)
        return nominations


class _GuidanceData(NamedTuple):
    units: UnitFeatures
    structure: ObservedStructure
    dyads: Dyads


def _build_guidance_data(
    network: Network,
    units: UnitFeatures,
    observed: ObservedStructure,
    has_between_group_edges: bool,
    rng: np.random.Generator,
) -> _GuidanceData:
    """Return the network on which to fit the guidance.

    A small network is repeated, to reduce the Monte Carlo error. Of a large one, a sample of the groups is
    used, unless that would cut edges.
    """
    edge_count = network.undirected_adjacency.nnz / 2
    copy_count = int(np.clip(round(TARGET_GUIDANCE_EDGE_COUNT / edge_count), 1, MOST_COPIES))
    sample_size = network.group_count
    if not has_between_group_edges:
        sampling_fraction = MAX_GUIDANCE_EDGE_COUNT / edge_count
        sample_size = max(MIN_GUIDANCE_GROUP_COUNT, int(sampling_fraction * network.group_count))
    selected_groups = np.sort(rng.permutation(network.group_count)[:sample_size])
    rows = np.flatnonzero(np.isin(network.groups, selected_groups))

    group_offsets = len(selected_groups) * np.arange(copy_count)
    tiled_groups = np.add.outer(group_offsets, np.searchsorted(selected_groups, network.groups[rows])).ravel()
    tiled_units = UnitFeatures(
        units.nodes.take(np.tile(rows, copy_count), tiled_groups),
        np.tile(units.group_context[selected_groups], (copy_count, 1)),
    )
    nominations = sparse.block_diag([network.nominations[rows][:, rows]] * copy_count, format="csr")
    return _GuidanceData(tiled_units, observed.tile(rows, selected_groups, copy_count), Dyads.of(nominations))


def _fit_weight_model(
    network: Network, nodes: Nodes, held_out: Bools, rng: np.random.Generator
) -> ConditionalModel:
    edges = network.nominations.tocoo()
    context = _build_edge_context(network.nominations, nodes)
    marginal = Marginal.fit(edges.data)
    return ConditionalModel.fit(marginal, edges.data, context, held_out[edges.row], "weights", rng)


def _build_edge_context(nominations: sparse.csr_array, nodes: Nodes) -> Floats:
    """Return the predictors of each edge's weight, with a row for each edge in storage order."""
    directed = (nominations != 0).astype(np.float32)
    undirected = directed.maximum(directed.T).tocsr()
    edges = nominations.tocoo()
    sources = edges.row
    targets = edges.col
    is_reciprocated = directed[targets, sources]
    common_neighbour_counts = (undirected @ undirected)[sources, targets]
    source_out_degrees = directed.sum(axis=1)[sources]
    target_in_degrees = directed.sum(axis=0)[targets]
    return np.column_stack(
        [
            is_reciprocated,
            np.log1p(common_neighbour_counts),
            np.log1p(source_out_degrees),
            np.log1p(target_in_degrees),
            abs(nodes.numbers[sources] - nodes.numbers[targets]),
            nodes.codes[sources] == nodes.codes[targets],
        ]
    )
