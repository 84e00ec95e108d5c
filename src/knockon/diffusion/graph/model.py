"""Absorbing diffusion for graphs (Austin et al. 2021).

The forward process deletes edges at random. Given the remaining edges, the denoiser predicts which
unconnected pairs are deleted edges, and their directions. Sampling starts from no edges and adds them in
steps. One network serves groups of every size.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from knockon.diffusion.convergence import report_nonconvergence
from knockon.diffusion.denoisers import initialize_pair_network, to_parameters
from knockon.diffusion.device import to_tensor
from knockon.diffusion.graph.denoiser import EdgeDenoiser, PairExamples
from knockon.diffusion.graph.features import PartialGraph
from knockon.diffusion.graph.guidance import FittedGuidance, GuidanceFitter, fit_reciprocity_offset
from knockon.diffusion.graph.nodes import Dyads, LatentStructure, Nodes
from knockon.diffusion.graph.sampler import EdgeSampler, compute_edge_targets
from knockon.diffusion.training import Checkpoint, train_network
from knockon.numerics.arrays import Bools, Floats, Ints

NETWORK_WIDTH = 48
TRAINING_STEP_COUNT = 1500
SAMPLING_STEP_COUNT = 32
BATCH_SIZE = 768
# A pool of examples mixes this many runs of the forward process, at stratified times.
CORRUPTION_COUNT = 16
MAX_PAIRS_PER_CORRUPTION = 32_000
MAX_HELD_OUT_PAIRS_PER_CORRUPTION = 1500
# Groups are sampled in batches whose degrees sum to about this, which bounds memory and suits the cache.
BATCH_DEGREE_SUM = 40_000
# The largest out-degree is taken to be a survey's limit if at least this share and number of nodes have it.
MIN_CAPPED_NODE_SHARE = 0.05
MIN_CAPPED_NODE_COUNT = 5


@dataclass(frozen=True)
class GraphDiffusion:
    """A fitted model of the edges, given the nodes and a latent structure.

    Attributes:
        dyad_log_prior: The log share of each dyad state, shape (3,). An unobserved state is never drawn.
        between_group_degree: The mean number of a node's neighbours in other groups.
        within_community_share: The share of a group's edges that lie within a community.
        max_out_degree: The maximum out-degree, if there is one.
        denoiser: The weights of the denoiser's network.
        guidance_coefficients: The tilt of each sampling step, shape (steps, k); see `guidance`. It has no
            rows until the guidance is fitted.
        reciprocity_offset: Added to the log odds that a sampled edge is mutual.
    """

    dyad_log_prior: Floats
    between_group_degree: float
    within_community_share: float
    max_out_degree: int | None
    denoiser: Checkpoint
    guidance_coefficients: Floats
    reciprocity_offset: float = 0

    @classmethod
    def fit(
        cls,
        nodes: Nodes,
        draw_structure: Callable[[], LatentStructure],
        dyads: Dyads,
        held_out: Bools,
        rng: np.random.Generator,
    ) -> Self:
        """Train the denoiser on one graph. The result has no fitted guidance.

        Args:
            nodes: The graph's nodes.
            draw_structure: Draws the graph's latent structure, given its edges.
            dyads: The graph's edges.
            held_out: The nodes for early stopping, shape (N,). A pair is held out if its first node is.
            rng: The source of randomness.
        """
        within_group_count = _count_dyads_within(nodes.groups, dyads)
        within_community_count = _count_dyads_within(draw_structure().communities, dyads)
        denoiser = EdgeDenoiser(
            dyad_log_prior=np.log(dyads.compute_state_shares() + 1e-30),
            between_group_degree=2 * (len(dyads.state) - within_group_count) / len(nodes),
            within_community_share=(within_community_count + 1) / (within_group_count + 2),
        )
        return cls(
            dyad_log_prior=denoiser.dyad_log_prior,
            between_group_degree=denoiser.between_group_degree,
            within_community_share=denoiser.within_community_share,
            max_out_degree=_detect_max_out_degree(dyads, len(nodes)),
            denoiser=_train_denoiser(denoiser, nodes, draw_structure, dyads, held_out, rng),
            guidance_coefficients=np.empty((0, 0)),
        )

    def fit_guidance(
        self,
        nodes: Nodes,
        real_structure: LatentStructure,
        real_dyads: Dyads,
        sampled_structure: LatentStructure,
        rng: np.random.Generator,
    ) -> Self:
        """Fit guidance under which edges sampled on `sampled_structure` match the real ones."""
        all_retained = np.ones(len(nodes.group_sizes))
        real_graph = PartialGraph(
            nodes, real_structure, real_dyads, all_retained, self.between_group_degree, rng
        )
        fitter = GuidanceFitter(real_graph, rng)
        sampled_dyads = self._build_sampler(SAMPLING_STEP_COUNT).sample(nodes, sampled_structure, fitter, rng)
        if not fitter.has_converged:
            report_nonconvergence(
                "Fitting the edge guidance", "the ties' clustering and degrees may differ from the data's"
            )
        return replace(
            self,
            guidance_coefficients=np.array(fitter.coefficients),
            reciprocity_offset=fit_reciprocity_offset(real_dyads, sampled_dyads),
        )

    def compute_expected_edge_count(self, nodes: Nodes, structure: LatentStructure) -> float:
        """Return the expected number of dyads that `sample` draws."""
        return float(compute_edge_targets(nodes, structure, self.between_group_degree).sum())

    def sample(self, nodes: Nodes, structure: LatentStructure, rng: np.random.Generator) -> Dyads:
        """Draw edges among `nodes` that give each group the mean degree in `structure`."""
        sampler = self._build_sampler(len(self.guidance_coefficients) or SAMPLING_STEP_COUNT)
        guidance = FittedGuidance(self.guidance_coefficients, self.reciprocity_offset)
        parts = []
        for rows in self._iter_node_batches(nodes, structure):
            group_indices, batch_groups = np.unique(nodes.groups[rows], return_inverse=True)
            dyads = sampler.sample(
                nodes.take(rows, batch_groups), structure.take(rows, group_indices), guidance, rng
            )
            parts.append(Dyads(rows[dyads.first], rows[dyads.second], dyads.state))
        return Dyads.concatenate(parts)

    def _build_sampler(self, step_count: int) -> EdgeSampler:
        denoiser = EdgeDenoiser(self.dyad_log_prior, self.between_group_degree, self.within_community_share)
        return EdgeSampler(denoiser, to_parameters(self.denoiser.weights), self.max_out_degree, step_count)

    def _iter_node_batches(self, nodes: Nodes, structure: LatentStructure) -> Iterator[Ints]:
        """Yield the node indices of sets of whole groups, between which there are no edges."""
        if self.between_group_degree:
            yield np.arange(len(nodes))
            return
        cumulative_degree_sums = np.cumsum(nodes.group_sizes * (structure.mean_degree + 1))
        batch_indices = (cumulative_degree_sums // BATCH_DEGREE_SUM)[nodes.groups]
        for batch_index in np.unique(batch_indices):
            yield np.flatnonzero(batch_indices == batch_index)


def _count_dyads_within(labels: Ints, dyads: Dyads) -> int:
    return int(np.sum(labels[dyads.first] == labels[dyads.second]))


def _detect_max_out_degree(dyads: Dyads, node_count: int) -> int | None:
    """Return the largest out-degree if so many nodes have it that it appears to be a survey's limit."""
    sources, _ = dyads.to_directed_edges()
    out_degree = np.bincount(sources, minlength=node_count)
    is_at_maximum = out_degree == out_degree.max()
    if is_at_maximum.mean() >= MIN_CAPPED_NODE_SHARE and is_at_maximum.sum() >= MIN_CAPPED_NODE_COUNT:
        return int(out_degree.max())
    return None


def _train_denoiser(
    denoiser: EdgeDenoiser,
    nodes: Nodes,
    draw_structure: Callable[[], LatentStructure],
    dyads: Dyads,
    held_out: Bools,
    rng: np.random.Generator,
) -> Checkpoint:
    def draw_pool(node_mask: Bools, max_count_per_corruption: int) -> PairExamples:
        parts = []
        for stratum in range(CORRUPTION_COUNT):
            structure = draw_structure()
            t = (stratum + rng.random()) / CORRUPTION_COUNT
            parts.append(
                denoiser.draw_examples(nodes, structure, dyads, node_mask, t, max_count_per_corruption, rng)
            )
        return PairExamples._make(torch.cat(tensors) for tensors in zip(*parts, strict=True))

    def iter_batches() -> Iterator[PairExamples]:
        max_count = min(MAX_PAIRS_PER_CORRUPTION, TRAINING_STEP_COUNT * BATCH_SIZE // CORRUPTION_COUNT)
        while True:
            pool = draw_pool(~held_out, max_count)
            for rows in to_tensor(rng.permutation(len(pool.labels))).split(BATCH_SIZE):
                yield PairExamples._make(values.index_select(0, rows) for values in pool)

    held_out_batch = draw_pool(held_out, MAX_HELD_OUT_PAIRS_PER_CORRUPTION)
    node_feature_count = held_out_batch.first_features.shape[1]
    pair_feature_count = held_out_batch.pair_features.shape[1]
    weights = initialize_pair_network(node_feature_count, pair_feature_count, NETWORK_WIDTH, rng)
    return train_network(
        weights,
        denoiser.compute_loss,
        iter_batches(),
        held_out_batch,
        TRAINING_STEP_COUNT,
        "ties",
        require_gain=True,
    )
