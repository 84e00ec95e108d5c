"""The graph denoiser, which gives the probability that an unconnected pair is a deleted edge of each state.

Its logits are those of a degree-corrected block model plus the output of a permutation-equivariant network.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from knockon.diffusion.denoisers import Parameters, embed_nodes, score_pairs
from knockon.diffusion.device import to_array, to_tensor
from knockon.diffusion.graph.features import Pairs, PartialGraph
from knockon.diffusion.graph.nodes import Dyads, LatentStructure, Nodes
from knockon.diffusion.schedule import compute_retained_share
from knockon.numerics.arrays import Bools, Floats

# The block model's density for pairs with a common neighbour, which does not depend on the group's size.
COMMON_NEIGHBOUR_DENSITY = 0.3
LOGIT_LIMITS = (-80, 30)  # keep the odds within the range of float32
PAIR_CHUNK_SIZE = 4096


class PairExamples(NamedTuple):
    """Labelled training pairs. Each attribute has a row for each pair.

    Attributes:
        first_features: The node features of the first node.
        second_features: The node features of the second node.
        pair_features: The features of the pair.
        offsets: Added to the logits.
        labels: Zero for no edge, and otherwise one more than the deleted dyad's state.
    """

    first_features: Tensor
    second_features: Tensor
    pair_features: Tensor
    offsets: Tensor
    labels: Tensor


@dataclass(frozen=True)
class EdgeDenoiser:
    """The denoiser as a function of the network's parameters. The attributes define its block model.

    Attributes:
        dyad_log_prior: The log share of each dyad state, shape (3,).
        between_group_degree: The mean number of a node's neighbours in other groups.
        within_community_share: The share of a group's edges that lie within a community.
    """

    dyad_log_prior: Floats
    between_group_degree: float
    within_community_share: float

    def predict_odds(self, parameters: Parameters, graph: PartialGraph, pairs: Pairs) -> Floats:
        """Return the odds of a deleted edge in each state against no edge, shape (P, 3)."""
        embeddings = embed_nodes(parameters, to_tensor(graph.compute_node_features()))
        inputs = (pairs.first, pairs.second, pairs.features, self._compute_block_log_odds(graph, pairs))
        chunks = zip(*(to_tensor(values).split(PAIR_CHUNK_SIZE) for values in inputs), strict=True)
        logits = torch.cat(
            [
                self._compute_logits(
                    parameters,
                    embeddings.index_select(0, first),
                    embeddings.index_select(0, second),
                    features,
                    offsets,
                )
                for first, second, features, offsets in chunks
            ]
        )
        return to_array(logits.clamp(*LOGIT_LIMITS).exp()).astype(float)

    def compute_loss(self, parameters: Parameters, examples: PairExamples) -> Tensor:
        """Return the mean cross-entropy over the four outcomes: no edge, and the three states."""
        pair_count = len(examples.labels)
        embeddings = embed_nodes(parameters, torch.cat([examples.first_features, examples.second_features]))
        edge_logits = self._compute_logits(
            parameters,
            embeddings[:pair_count],
            embeddings[pair_count:],
            examples.pair_features,
            examples.offsets,
        )
        logits = pad(edge_logits, (1, 0))  # "no edge" has the logit zero
        return cross_entropy(logits, examples.labels, reduction="sum") / max(pair_count, 1)

    def draw_examples(
        self,
        nodes: Nodes,
        structure: LatentStructure,
        dyads: Dyads,
        node_mask: Bools,
        t: float,
        max_count: int,
        rng: np.random.Generator,
    ) -> PairExamples:
        """Run the forward process, and label the deleted edges and a sample of the unconnected pairs.

        Args:
            nodes: The nodes of the training graph.
            structure: Its latent structure.
            dyads: Its edges.
            node_mask: Only pairs whose first node is selected are returned, shape (N,).
            t: The first group's time. The other groups' times are evenly spaced from it, modulo 1.
            max_count: The maximum number of examples.
            rng: The source of randomness.
        """
        time_offsets = np.linspace(0, 1, len(nodes.group_sizes), endpoint=False)
        retained_shares = compute_retained_share((t + time_offsets) % 1)
        is_retained = rng.random(len(dyads.state)) < retained_shares[nodes.groups[dyads.first]]
        deleted = dyads.take(~is_retained)
        graph = PartialGraph(
            nodes, structure, dyads.take(is_retained), retained_shares, self.between_group_degree, rng
        )

        negative_first, negative_second = graph.draw_candidates(excluded=deleted)
        first = np.r_[negative_first, deleted.first]
        second = np.r_[negative_second, deleted.second]
        labels = np.r_[np.zeros(len(negative_first), dtype=int), 1 + deleted.state]
        rows = rng.permutation(np.flatnonzero(node_mask[first]))[:max_count]
        pairs = graph.describe_pairs(first[rows], second[rows])
        node_features = graph.compute_node_features()
        # This is a case-control sample, of every deleted edge but only some unconnected pairs.
        offsets = self._compute_block_log_odds(graph, pairs) - np.log(pairs.inclusion_probabilities)
        return PairExamples(
            first_features=to_tensor(node_features[pairs.first]),
            second_features=to_tensor(node_features[pairs.second]),
            pair_features=to_tensor(pairs.features),
            offsets=to_tensor(offsets),
            labels=to_tensor(labels[rows]),
        )

    def _compute_logits(
        self,
        parameters: Parameters,
        first_embeddings: Tensor,
        second_embeddings: Tensor,
        pair_features: Tensor,
        offsets: Tensor,
    ) -> Tensor:
        scores = score_pairs(parameters, first_embeddings, second_embeddings, pair_features)
        return scores + to_tensor(self.dyad_log_prior) + offsets[:, None]

    def _compute_block_log_odds(self, graph: PartialGraph, pairs: Pairs) -> Floats:
        """Return the log odds of a deleted edge in the degree-corrected block model, shape (P,)."""
        first = pairs.first
        second = pairs.second
        groups = graph.nodes.groups
        communities = graph.structure.communities
        log_relative_degree = graph.structure.log_relative_degree
        partner_probabilities = np.where(
            communities[first] == communities[second],
            self.within_community_share / graph.community_sizes[first],
            (1 - self.within_community_share) / graph.nodes.group_sizes[groups[first]],
        )
        densities = np.where(
            groups[first] == groups[second],
            graph.final_mean_degree[first] * partner_probabilities,
            self.between_group_degree / len(groups),
        )
        # The small constants keep the logarithm finite.
        densities = np.where(pairs.common_neighbour_counts > 0, COMMON_NEIGHBOUR_DENSITY, densities + 1e-9)
        deleted_shares = 1.001 - graph.retained_shares[first]
        return np.log(deleted_shares * densities) + log_relative_degree[first] + log_relative_degree[second]
