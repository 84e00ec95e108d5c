"""The paper's network model: a DDPM on the subgraphs induced by random sets of n units from one group.

A subgraph is one vector of C(n, 2) undirected edge weights and n x m attributes, so 20 units with three
attributes have 250 dimensions. Most real edges have an end outside the subgraph, and are lost.
"""

from dataclasses import dataclass, replace
from math import comb
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from knockon.data import Experiment, Network
from knockon.diffusion.tabular.ddpm import Ddpm, ExampleSampler
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints, rank_within_code
from knockon.twins.encoding.codec import TableCodec
from knockon.twins.encoding.marginal import Marginal

DEFAULT_NODE_COUNT = 20
MAX_NODE_COUNT = 100
LAYER_WIDTH = 256
BATCH_SIZE = 64
MAX_TRAINING_STEP_COUNT = 4000
CALIBRATION_PAIR_COUNT = (
    200_000  # the number of pairs from which edge moments and the threshold are estimated
)


@dataclass(frozen=True)
class SubgraphModel:
    """A joint model of the units and edges of a subgraph. An attribute is a normal score or a level code.

    Attributes:
        node_count: The number of units in a subgraph, n.
        codec: The encoding of the m attributes.
        mean: The mean edge weight and then the attributes' means, shape (1 + m,).
        standard_deviation: The same shape. It is zero for a constant attribute, which is not modelled, and
            for the edge weight, of which only the ranks are used.
        ddpm: The model of the standardized vector.
        edge_threshold: The output above which a pair has an edge, set so that samples have the real density.
        weight_marginal: The distribution of the edge weights; None for an unweighted network.
    """

    node_count: int
    codec: TableCodec
    mean: Floats
    standard_deviation: Floats
    ddpm: Ddpm
    edge_threshold: float
    weight_marginal: Marginal | None

    @classmethod
    def fit(
        cls,
        network: Network,
        table: pd.DataFrame,
        codec: TableCodec,
        node_count: int,
        held_out: Bools,
        rng: np.random.Generator,
    ) -> Self:
        """Fit the model to `network` and its model `table`. `held_out` marks the validation units."""
        attributes = np.hstack([codec.encode_numbers(table), codec.encode_levels(table).clip(0)])
        weight_matrix = network.nominations.maximum(network.nominations.T).tocsr()
        first_nodes, second_nodes = np.triu_indices(node_count, 1)

        def sample_subgraphs(candidates: Bools, count: int) -> tuple[Floats, Floats]:
            units = _sample_node_sets(network, candidates, node_count, count, rng)
            weights = weight_matrix[units[:, first_nodes].ravel(), units[:, second_nodes].ravel()]
            return weights.reshape(count, -1), attributes[units]

        calibration_count = CALIBRATION_PAIR_COUNT // len(first_nodes)
        real_weights, _ = sample_subgraphs(np.ones(len(network), dtype=bool), calibration_count)
        mean = np.r_[real_weights.mean(), attributes.mean(axis=0)]
        scale = np.r_[real_weights.std() + 1e-9, attributes.std(axis=0)]
        is_varying = np.ptp(attributes, axis=0) > 0
        is_modelled_attribute = np.r_[False, is_varying]

        def build_examples(candidates: Bools) -> ExampleSampler:
            def sample_batch(count: int) -> tuple[Floats, Floats]:
                weights, values = sample_subgraphs(candidates, count)
                weights = (weights - mean[0]) / scale[0]
                values = (values[..., is_varying] - mean[is_modelled_attribute]) / scale[
                    is_modelled_attribute
                ]
                return np.hstack([weights, values.reshape(count, -1)], dtype=np.float32), np.empty((count, 0))

            return sample_batch

        training = build_examples(~held_out)
        validation = build_examples(held_out)
        ddpm = Ddpm.fit(
            training, validation, LAYER_WIDTH, BATCH_SIZE, MAX_TRAINING_STEP_COUNT, "subsamples", rng
        )
        weight_marginal = Marginal.fit(network.nominations.data) if network.weighted else None
        model = cls(node_count, codec, mean, scale * is_modelled_attribute, ddpm, 0, weight_marginal)
        edge_outputs, _ = model._sample_outputs(calibration_count, rng)
        return replace(model, edge_threshold=float(np.quantile(edge_outputs, np.mean(real_weights == 0))))

    @property
    def dimension_count(self) -> int:
        """The length of a subgraph's vector."""
        return comb(self.node_count, 2) + self.node_count * int(np.count_nonzero(self.standard_deviation))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[pd.DataFrame, sparse.csr_array]:
        """Return the model table of `count` subgraphs, and their symmetric matrix of edge weights."""
        edge_outputs, attribute_outputs = self._sample_outputs(count, rng)
        return self._decode_attributes(attribute_outputs), self._decode_edges(edge_outputs)

    def subsample_experiment(self, data: Experiment, rng: np.random.Generator) -> Experiment:
        """Split real `data` at random into groups of `node_count` units, for comparison with samples.

        The edges between the new groups are dropped, as are the units that do not fill a group.
        """
        network = data.network
        ranks = rank_within_code(network.groups, rng.random(len(network)))
        is_kept = ranks < network.group_sizes[network.groups] // self.node_count * self.node_count
        if not is_kept.any():
            raise InputError(
                f"This twin draws groups of {self.node_count} units, but the largest group in the data has "
                f"{network.group_sizes.max()}."
            )
        subgraph_ids = (network.groups * len(network) + ranks // self.node_count)[is_kept]
        subset = data.subset(is_kept)
        edges = subset.network.nominations.tocoo()
        edges.data = np.where(subgraph_ids[edges.row] == subgraph_ids[edges.col], edges.data, 0)
        edges.eliminate_zeros()
        group_column = network.group or "group"
        units = subset.network.units.assign(**{group_column: subgraph_ids.astype(str)})
        split_network = replace(subset.network, units=units, nominations=edges.tocsr(), group=group_column)
        return replace(subset, network=split_network)

    def _sample_outputs(self, count: int, rng: np.random.Generator) -> list[Floats]:
        """Return the DDPM's outputs for the pairs and for the attributes, each with `count` rows."""
        vectors = self.ddpm.sample(rng.standard_normal((count, self.dimension_count)), np.empty((count, 0)))
        return np.hsplit(vectors, [comb(self.node_count, 2)])

    def _decode_attributes(self, outputs: Floats) -> pd.DataFrame:
        unit_count = len(outputs) * self.node_count
        # The first element of the moments is the edge weight's.
        attributes = np.tile(self.mean[1:], (unit_count, 1))
        scales = self.standard_deviation[1:]
        attributes[:, scales > 0] += scales[scales > 0] * outputs.reshape(unit_count, -1)
        level_counts = self.codec.level_counts
        scores, codes = np.hsplit(attributes, [attributes.shape[1] - len(level_counts)])
        return self.codec.decode(scores, codes.round().clip(0, np.subtract(level_counts, 1)).astype(int))

    def _decode_edges(self, outputs: Floats) -> sparse.csr_array:
        subgraphs, pairs = np.nonzero(outputs > self.edge_threshold)
        weights: Floats = np.ones(len(pairs))
        if self.weight_marginal:
            quantiles = (outputs[subgraphs, pairs].argsort().argsort() + 0.5) / max(len(pairs), 1)
            weights = self.weight_marginal.decode(special.ndtri(quantiles))
        first_nodes, second_nodes = np.triu_indices(self.node_count, 1)
        offsets = subgraphs * self.node_count
        unit_count = len(outputs) * self.node_count
        coordinates = (offsets + first_nodes[pairs], offsets + second_nodes[pairs])
        upper_triangle = sparse.csr_array((weights, coordinates), shape=(unit_count, unit_count))
        return sparse.csr_array(upper_triangle + upper_triangle.T)


def resolve_node_count(size: int | None, network: Network) -> int:
    """Return the number of units in a subgraph, given the argument `size` of `fit`."""
    node_count = DEFAULT_NODE_COUNT if size is None else size
    max_group_size = int(network.group_sizes.max())
    if not 2 <= node_count <= min(MAX_NODE_COUNT, max_group_size):
        raise InputError(
            f"`size` must be from 2 to {MAX_NODE_COUNT}, and cannot exceed every group's size; got "
            f"{node_count}, and the largest group has {max_group_size:,} units."
        )
    return node_count


def _sample_node_sets(
    network: Network, candidates: Bools, node_count: int, set_count: int, rng: np.random.Generator
) -> Ints:
    """Return sets of units from one group each, in random order, shape (set_count, node_count).

    The units are among `candidates`, unless no group has `node_count` of those.
    """
    if np.bincount(network.groups, candidates).max() < node_count:
        candidates = np.ones_like(candidates)
    units = np.flatnonzero(candidates)[np.argsort(network.groups[candidates], kind="stable")]
    sizes = np.bincount(network.groups[candidates])
    starts = np.cumsum(sizes) - sizes
    weights = np.where(sizes >= node_count, sizes, 0)
    groups = rng.choice(len(sizes), set_count, p=weights / weights.sum())
    return units[[starts[group] + rng.choice(sizes[group], node_count, replace=False) for group in groups]]
