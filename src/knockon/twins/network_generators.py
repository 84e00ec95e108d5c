"""The two ways in which a twin generates units and edges, behind one protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.data import Network
from knockon.diffusion.graph.model import GraphDiffusion
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Ints
from knockon.twins.edges.model import EdgeModel
from knockon.twins.encoding.codec import TableCodec
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.encoding.schema import Schema
from knockon.twins.generators.registry import GeneratorSpec
from knockon.twins.generators.subgraph_ddpm import SubgraphModel, resolve_node_count
from knockon.twins.units.model import UnitFeatures, UnitModel
from knockon.twins.units.roster import read_roster
from knockon.worlds.base import PopulationSpec, check_population_size


class NetworkTrainingData(NamedTuple):
    """The input of `NetworkGenerator.fit_models`.

    Attributes:
        network: The real network.
        table: Its model table; see `Schema`.
        schema: The roles of the columns.
        held_out: The validation units, shape (N,).
    """

    network: Network
    table: pd.DataFrame
    schema: Schema
    held_out: Bools


class NetworkModels(NamedTuple):
    """The fitted models that a twin stores, and the features of the real units."""

    unit_model: UnitModel
    unit_features: UnitFeatures
    edge_model: EdgeModel | None = None
    subgraph_model: SubgraphModel | None = None


class SampledNetwork(NamedTuple):
    """A sampled network, with the model table and the features of its units."""

    network: Network
    table: pd.DataFrame
    unit_features: UnitFeatures


class NetworkGenerator(Protocol):
    """A generative model of units and edges. The models of treatment and outcomes take its samples."""

    @staticmethod
    def fit_models(
        data: NetworkTrainingData,
        generator: GeneratorSpec,
        size: int | None,
        unit_rng: np.random.Generator,
        edge_rng: np.random.Generator,
    ) -> NetworkModels:
        """Fit the generator's models. `generator` and `size` come from the arguments of `knockon.fit`."""

    @property
    def has_edges(self) -> bool:
        """Whether samples can have edges."""

    @property
    def step_counts(self) -> dict[str, int]:
        """The number of training steps of each neural network, by its label in `Twin.tidy`."""

    def sample(self, spec: PopulationSpec, rng: np.random.Generator) -> SampledNetwork:
        """Sample a network that meets `spec`, or raise `InputError` if this generator cannot."""

    def sample_groups(
        self, sizes: Ints, mix: Mapping[str, float] | None, rng: np.random.Generator
    ) -> SampledNetwork:
        """Sample a network whose groups have the given `sizes`, shape (G,)."""


@dataclass(frozen=True)
class SequentialGenerator:
    """Samples units, and then edges given the units.

    Attributes:
        schema: The roles of the columns.
        unit_count, group_count: The size of the training data.
        unit_model: The model of the units.
        edge_model: The model of the edges; None for a table.
    """

    schema: Schema
    unit_count: int
    group_count: int
    unit_model: UnitModel
    edge_model: EdgeModel | None

    @staticmethod
    def fit_models(
        data: NetworkTrainingData,
        generator: GeneratorSpec,
        size: int | None,
        unit_rng: np.random.Generator,
        edge_rng: np.random.Generator,
    ) -> NetworkModels:
        if size is not None:
            raise InputError(
                f"`size` belongs to the generator ddpm on data with ties; got {size} for another generator. "
                "Set the group size when sampling."
            )
        network = data.network
        unit_model = UnitModel.fit(data.table, network.groups, data.schema.exact_columns, generator, unit_rng)
        unit_features = unit_model.build_features(data.table, network.groups)
        if not network.nominations.nnz:
            return NetworkModels(unit_model, unit_features)
        use_block_model = generator.edge_model_kind == "blocks"
        edge_model = EdgeModel.fit(network, unit_features, use_block_model, data.held_out, edge_rng)
        return NetworkModels(unit_model, unit_features, edge_model=edge_model)

    @property
    def has_edges(self) -> bool:
        return self.edge_model is not None

    @property
    def step_counts(self) -> dict[str, int]:
        step_counts = {"units": self.unit_model.unit_row_model.step_count}
        if self.edge_model and isinstance(self.edge_model.graph_model, GraphDiffusion):
            step_counts["ties"] = self.edge_model.graph_model.denoiser.step_count
        return step_counts

    def sample(self, spec: PopulationSpec, rng: np.random.Generator) -> SampledNetwork:
        if spec.roster is None:
            return self.sample_groups(self._sample_sizes(spec, rng), spec.mix, rng)
        requires_groups = self.group_count > 1
        network, table = read_roster(
            spec.roster, self.schema, self.unit_model, requires_groups, spec.columns, rng
        )
        return self._sample_edges(network, table, rng)

    def sample_groups(
        self, sizes: Ints, mix: Mapping[str, float] | None, rng: np.random.Generator
    ) -> SampledNetwork:
        groups = _expand_group_sizes(sizes)
        table = self.unit_model.sample(groups, self.schema.translate_mix(mix or {}), rng)
        return self._sample_edges(self.schema.build_network(table, groups, rng), table, rng)

    def _sample_sizes(self, spec: PopulationSpec, rng: np.random.Generator) -> Ints:
        fixed_size = spec.size
        if not fixed_size and self.group_count == 1:
            fixed_size = spec.rows
        mean_size = fixed_size or self.unit_count / self.group_count
        group_count = spec.groups or self.group_count
        if spec.rows:
            group_count = int(2 * spec.rows / mean_size) + 10  # a surplus, which is truncated below
        check_population_size(spec.rows or round(group_count * mean_size))

        if fixed_size:
            sizes = np.full(group_count, fixed_size)
        else:
            sizes = self.unit_model.sample_sizes(group_count, rng)
        if not spec.rows:
            return sizes
        truncated_sizes = np.diff(np.minimum(sizes.cumsum(), spec.rows), prepend=0)
        return truncated_sizes[truncated_sizes > 0]

    def _sample_edges(
        self, network: Network, table: pd.DataFrame, rng: np.random.Generator
    ) -> SampledNetwork:
        unit_features = self.unit_model.build_features(table, network.groups)
        if self.edge_model:
            nominations = self.edge_model.sample(unit_features, rng)
            is_weighted = self.edge_model.weight_model is not None
            network = _attach_edges(network, nominations, self.schema, is_weighted)
        return SampledNetwork(network, table, unit_features)


@dataclass(frozen=True)
class SubgraphGenerator:
    """Samples units and edges jointly, in groups of one fixed size.

    Attributes:
        schema: The roles of the columns.
        unit_count: The size of the training data.
        unit_model: Only builds the features of the sampled units. It is never sampled.
        subgraph_model: The model of a group.
    """

    schema: Schema
    unit_count: int
    unit_model: UnitModel
    subgraph_model: SubgraphModel

    @staticmethod
    def fit_models(
        data: NetworkTrainingData,
        generator: GeneratorSpec,
        size: int | None,
        unit_rng: np.random.Generator,
        edge_rng: np.random.Generator,
    ) -> NetworkModels:
        network = data.network
        exact_columns = data.schema.exact_columns
        node_count = resolve_node_count(size, network)
        unit_model = UnitModel.fit(
            data.table, network.groups, exact_columns, generator, unit_rng, train_denoiser=False
        )
        codec = TableCodec.fit(data.table, exact_columns, Marginal.fit_linear, detect_rules=False)
        subgraph_model = SubgraphModel.fit(network, data.table, codec, node_count, data.held_out, edge_rng)
        unit_features = unit_model.build_features(data.table, network.groups)
        return NetworkModels(unit_model, unit_features, subgraph_model=subgraph_model)

    @property
    def has_edges(self) -> bool:
        return True

    @property
    def step_counts(self) -> dict[str, int]:
        return {"subsamples": self.subgraph_model.ddpm.noise_predictor.step_count}

    def sample(self, spec: PopulationSpec, rng: np.random.Generator) -> SampledNetwork:
        node_count = self.subgraph_model.node_count
        if spec.roster is not None or spec.mix or spec.size not in (None, node_count):
            raise InputError(
                f"This twin draws units and ties together, in groups of {node_count}. "
                "It takes no `roster`, no `mix` and no other `size`."
            )
        unit_count = spec.rows or self.unit_count
        group_count = spec.groups or (unit_count + node_count - 1) // node_count
        return self.sample_groups(np.full(group_count, node_count), None, rng)

    def sample_groups(
        self, sizes: Ints, mix: Mapping[str, float] | None, rng: np.random.Generator
    ) -> SampledNetwork:
        """Sample one subgraph per group. Every size must be the model's `node_count`; `mix` is ignored."""
        groups = _expand_group_sizes(sizes)
        table, nominations = self.subgraph_model.sample(len(sizes), rng)
        is_weighted = self.subgraph_model.weight_marginal is not None
        network = self.schema.build_network(table, groups, rng)
        network = _attach_edges(network, nominations, self.schema, is_weighted)
        return SampledNetwork(network, table, self.unit_model.build_features(table, network.groups))


# The keys are the values of `Generator.ties`.
NETWORK_GENERATORS: Mapping[str, type[NetworkGenerator]] = {
    "diffusion": SequentialGenerator,
    "blocks": SequentialGenerator,
    "subsamples": SubgraphGenerator,
}


def _expand_group_sizes(sizes: Ints) -> Ints:
    """Return each unit's group, after checking the total size against the limit."""
    check_population_size(int(sizes.sum()))
    return np.repeat(np.arange(len(sizes)), sizes)


def _attach_edges(
    network: Network, nominations: sparse.csr_array, schema: Schema, is_weighted: bool
) -> Network:
    return replace(network, nominations=nominations, ties=schema.edge_direction, weighted=is_weighted)
