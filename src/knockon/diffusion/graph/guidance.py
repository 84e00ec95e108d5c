"""Moment-matching guidance, which keeps a sampled graph's statistics close to the real graph's.

The denoiser is trained on real graphs with edges deleted, but samples from its own output, so small errors
accumulate: without guidance it closes too few triangles. Three corrections are applied in each step:

1. Transitivity feedback (`compute_transitivity_correction`) moves each group toward its own transitivity.
2. Exponential tilting (`tilt_proposal`) gives the new edges the same mean statistics as the real edges that
   are deleted at that time. Summed over the steps, these are statistics of the complete graph: common
   neighbours add up to its triangles, and degrees to its two-edge paths.
3. A reciprocity offset (`fit_reciprocity_offset`) corrects the share of mutual edges.

One run of the sampler with a `GuidanceFitter` fits the tilts, and its result gives the reciprocity offset.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, special

from knockon.diffusion.graph.features import COMMON_NEIGHBOUR_FEATURE_COUNT, Pairs, PartialGraph
from knockon.diffusion.graph.nodes import MUTUAL, Dyads
from knockon.diffusion.graph.proposal import EdgeProposal
from knockon.numerics.arrays import Floats

# Transitivity feedback is the gain times a clipped log ratio of closed paths, smoothed by a pseudo-count.
TRANSITIVITY_GAIN = 4
MAX_TRANSITIVITY_LOG_RATIO = 0.3
CLOSED_PATH_PSEUDO_COUNT = 100

# The statistics before those of the similarity features, and the two whose totals are tracked.
GRAPH_STATISTIC_COUNT = 8
COMMON_NEIGHBOUR_STATISTIC = 0
ISOLATED_END_STATISTIC = 1
# Tracking a total changes a step's target by at most this share.
MAX_TARGET_ADJUSTMENT = 0.4

# The tilt is fitted in log odds per standard deviation of each statistic.
MIN_STATISTIC_SCALE = 0.2
MAX_TILT = 1.0
RIDGE_PENALTY = 0.02
# A step with fewer edges than this mostly keeps the previous step's tilt.
SMOOTHING_EDGE_COUNT = 60
MAX_EVALUATIONS = 12  # of the objective in one step, which starts from the previous step's tilt
STEP_GRADIENT_TOLERANCE = 3e-3
GRADIENT_TOLERANCE = 0.1  # for the mean over steps

# Pairs differ in their odds, so the share of mutual edges responds less than each pair's log odds.
RECIPROCITY_GAIN = 1.3
RECIPROCITY_PSEUDO_COUNT = 5


def compute_transitivity_correction(graph: PartialGraph, pairs: Pairs) -> Floats:
    """Return log odds, shape (P,), that favour closing triangles in the groups that have too few.

    A partial graph's expected transitivity is the complete graph's times its retained share of the edges.
    """
    groups = graph.nodes.groups
    path_counts = np.bincount(groups, graph.degree * (graph.degree - 1))
    expected_counts = graph.structure.transitivity * graph.group_retained_shares * path_counts
    observed_counts = np.bincount(groups, graph.closed_path_counts)
    log_ratios = np.log(
        (expected_counts + CLOSED_PATH_PSEUDO_COUNT) / (observed_counts + CLOSED_PATH_PSEUDO_COUNT)
    )
    log_ratios = log_ratios.clip(-MAX_TRANSITIVITY_LOG_RATIO, MAX_TRANSITIVITY_LOG_RATIO)
    return TRANSITIVITY_GAIN * log_ratios[groups[pairs.first]] * np.log1p(pairs.common_neighbour_counts)


def _correct_transitivity(proposal: EdgeProposal, graph: PartialGraph, pairs: Pairs) -> EdgeProposal:
    if not graph.structure.transitivity.any():
        return proposal
    return proposal.add_log_weights(compute_transitivity_correction(graph, pairs))


def compute_statistics(graph: PartialGraph, pairs: Pairs) -> Floats:
    """Return the statistics that tilting matches, shape (P, k): of triangles, degrees and similarity.

    Saved coefficients depend on the order of the columns.
    """
    first = pairs.first
    second = pairs.second
    common_counts = pairs.common_neighbour_counts
    is_isolated = (graph.degree == 0).astype(float)
    relative_degree = graph.compute_relative_degree()
    log_relative_degree = np.log(relative_degree)
    latent_log_degree = graph.structure.log_relative_degree
    latent_degree_sums = (latent_log_degree[first] + latent_log_degree[second]).astype(np.float32)
    group_transitivity = graph.structure.transitivity[graph.nodes.groups[first]]
    graph_statistics = [
        common_counts,
        is_isolated[first] + is_isolated[second],
        common_counts > 0,
        4 * np.log1p(common_counts) * (group_transitivity - 0.25),
        relative_degree[first] + relative_degree[second],
        log_relative_degree[first] + log_relative_degree[second],
        log_relative_degree[first] * log_relative_degree[second],
        latent_degree_sums * np.log1p(common_counts),
    ]
    similarities = pairs.similarity_features
    return np.concatenate(
        [np.transpose(graph_statistics), similarities, similarities * latent_degree_sums[:, None]],
        axis=1,
        dtype=np.float32,
    )


def count_statistics(pair_feature_count: int) -> int:
    """Return the width of `compute_statistics`."""
    return GRAPH_STATISTIC_COUNT + 2 * (pair_feature_count - COMMON_NEIGHBOUR_FEATURE_COUNT)


def tilt_proposal(proposal: EdgeProposal, statistics: Floats, coefficients: Floats) -> EdgeProposal:
    """Add `statistics`, shape (P, k), times `coefficients`, shape (k,), to the log weights."""
    return proposal.add_log_weights(statistics @ coefficients.astype(np.float32))


def fit_reciprocity_offset(real_dyads: Dyads, sampled_dyads: Dyads) -> float:
    """Return the log odds that correct the mutual share of `sampled_dyads` to that of `real_dyads`."""
    return float(
        RECIPROCITY_GAIN * (_compute_mutual_logit(real_dyads) - _compute_mutual_logit(sampled_dyads))
    )


def _compute_mutual_logit(dyads: Dyads) -> float:
    mutual_count = np.sum(dyads.state == MUTUAL) + RECIPROCITY_PSEUDO_COUNT
    return special.logit(mutual_count / (len(dyads.state) + 2 * RECIPROCITY_PSEUDO_COUNT))


@dataclass(frozen=True)
class FittedGuidance:
    """Guidance with stored coefficients.

    Attributes:
        coefficients: The tilt of each step, shape (steps, k). With no rows, proposals are not tilted.
        reciprocity_offset: Added to the log odds that a selected edge is mutual.
    """

    coefficients: Floats
    reciprocity_offset: float

    def adjust_proposal(
        self, proposal: EdgeProposal, graph: PartialGraph, pairs: Pairs, start_share: float, end_share: float
    ) -> EdgeProposal:
        proposal = _correct_transitivity(proposal, graph, pairs)
        if not len(self.coefficients):
            return proposal
        step_index = round(start_share * len(self.coefficients))
        return tilt_proposal(proposal, compute_statistics(graph, pairs), self.coefficients[step_index])


@dataclass
class GuidanceFitter:
    """Guidance that fits each step's tilt to a real graph as the sampler runs.

    Attributes:
        real_graph: The complete graph to match.
        rng: Deletes its edges.
        coefficients: The tilt of each step so far, each of shape (k,).
        gradient_norms: For each step, the largest entry of the projected gradient where its search ended.
        reciprocity_offset: Zero, because it is fitted to the result of this run.
    """

    real_graph: PartialGraph
    rng: np.random.Generator
    coefficients: list[Floats] = field(default_factory=list)
    gradient_norms: list[float] = field(default_factory=list)
    reciprocity_offset: float = field(default=0, init=False)

    @property
    def has_converged(self) -> bool:
        return bool(np.mean(self.gradient_norms) <= GRADIENT_TOLERANCE)

    def adjust_proposal(
        self, proposal: EdgeProposal, graph: PartialGraph, pairs: Pairs, start_share: float, end_share: float
    ) -> EdgeProposal:
        proposal = _correct_transitivity(proposal, graph, pairs)
        statistics = compute_statistics(graph, pairs)
        edge_count = max(float(proposal.quotas.sum()), 1)
        real_statistics = self._draw_deleted_edge_statistics(graph, start_share)
        targets = self._track_totals(real_statistics.mean(axis=0, dtype=float), graph, end_share, edge_count)
        scales = np.hypot(real_statistics.std(axis=0, dtype=float), MIN_STATISTIC_SCALE)
        coefficients, gradient_norm = self._fit_tilt(proposal, statistics, targets, scales, edge_count)
        self.coefficients.append(coefficients)
        self.gradient_norms.append(gradient_norm)
        return tilt_proposal(proposal, statistics, coefficients)

    def _draw_deleted_edge_statistics(self, graph: PartialGraph, retained_share: float) -> Floats:
        """Thin the real graph to `retained_share`, and return the deleted edges' statistics."""
        dyads = self.real_graph.dyads
        is_retained = self.rng.random(len(dyads.state)) < retained_share
        is_retained[self.rng.integers(len(is_retained))] = False  # at least one edge is deleted
        thinned_graph = self.real_graph.replace_edges(dyads.take(is_retained), graph.group_retained_shares)
        deleted = dyads.take(~is_retained)
        return compute_statistics(thinned_graph, thinned_graph.describe_pairs(deleted.first, deleted.second))

    def _track_totals(
        self, targets: Floats, graph: PartialGraph, end_share: float, edge_count: float
    ) -> Floats:
        """Adjust `targets` so that triangles and isolated nodes reach their expected totals at `end_share`.

        The edges of one step are drawn without conditioning on one another, so these totals would drift.
        """
        real_graph = self.real_graph
        # Each triangle has six closed paths.
        missing_triangle_count = (
            real_graph.closed_path_counts.sum() * end_share**3 - graph.closed_path_counts.sum()
        ) / 6
        excess_isolated_count = np.sum(graph.degree == 0) - np.sum((1 - end_share) ** real_graph.degree)
        totals = {
            COMMON_NEIGHBOUR_STATISTIC: missing_triangle_count,
            ISOLATED_END_STATISTIC: excess_isolated_count,
        }
        adjusted_targets = targets.copy()
        for index, total in totals.items():
            low = (1 - MAX_TARGET_ADJUSTMENT) * targets[index]
            high = (1 + MAX_TARGET_ADJUSTMENT) * targets[index]
            adjusted_targets[index] = np.clip(total / edge_count, low, high)
        return adjusted_targets

    def _fit_tilt(
        self, proposal: EdgeProposal, statistics: Floats, targets: Floats, scales: Floats, edge_count: float
    ) -> tuple[Floats, float]:
        """Return the coefficients that give the selected edges the mean statistics `targets`.

        They minimize the penalized dual of a maximum-entropy problem. The second result is the largest entry
        of the projected gradient.
        """
        previous_tilt = self.coefficients[-1] * scales if self.coefficients else np.zeros_like(scales)
        smoothing_penalty = SMOOTHING_EDGE_COUNT / edge_count

        def compute_objective(tilt: Floats) -> tuple[float, Floats]:
            coefficients = tilt / scales
            tilted_proposal = tilt_proposal(proposal, statistics, coefficients)
            probabilities = tilted_proposal.compute_probabilities()
            log_partition = tilted_proposal.compute_log_partition(probabilities)
            errors = probabilities.astype(np.float32) @ statistics / edge_count - targets
            change = tilt - previous_tilt
            penalty = (RIDGE_PENALTY * tilt @ tilt + smoothing_penalty * change @ change) / 2
            gradient = errors / scales + RIDGE_PENALTY * tilt + smoothing_penalty * change
            return float(log_partition / edge_count - targets @ coefficients + penalty), gradient

        solution = optimize.minimize(
            compute_objective,
            previous_tilt,
            jac=True,
            bounds=[(-MAX_TILT, MAX_TILT)] * len(scales),
            options={"maxfun": MAX_EVALUATIONS, "gtol": STEP_GRADIENT_TOLERANCE},
        )
        projected_gradient = np.clip(solution.x - solution.jac, -MAX_TILT, MAX_TILT) - solution.x
        return solution.x / scales, abs(projected_gradient).max()
