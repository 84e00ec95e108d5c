"""The pairs of units with dependent exposures, and their exact joint probabilities, in nested layers.

If the number of treated units is fixed, even distant units are dependent, but only through a few attributes.
The outermost layer therefore aggregates the units by those attributes, as if no two supports intersected.
Each inner layer lists closer pairs, with the joint probabilities that the outer layer assumed for them, so
that their contribution can be replaced.
"""

from collections.abc import Collection
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from knockon.exposures.dependence.pairs import ChunkCache, NodePairs, OverlappingRows, PairLimitError
from knockon.exposures.probabilities.exact import DependenceLevel, ExactDistribution
from knockon.numerics.arrays import Floats, Ints
from knockon.numerics.grouping import factorize_keys

# The size limit of one layer's cache of chunks.
MAX_CACHE_BYTES = 500_000_000
# With its derived weights, a chunk holds about this many arrays of the size of its joint probabilities.
TABLES_PER_CHUNK = 4
# The number of passes over the pairs that the default estimators and contrasts make.
EXPECTED_PASS_COUNT = 10
# The number of chunks from which the run time of a layer is extrapolated.
SAMPLED_CHUNK_COUNT = 6
# The size of a pair's joint table under the default mapping, which has four exposures.
DEFAULT_TABLE_SIZE = 16
FLOAT_BYTES = 8
MICROSECONDS_PER_SECOND = 1e6


class JointChunk(NamedTuple):
    """A chunk of pairs, with the joint probabilities of each of its Q classes of equivalent pairs.

    Attributes:
        pairs: The pairs of nodes.
        first_units: The first unit of a representative pair of each class, shape (Q,).
        second_units: The second unit of that pair, shape (Q,).
        joint_probabilities: The joint exposure probabilities of each class, shape (Q, K, K).
        outer_joint_probabilities: The joint probabilities that the outer layer used for these pairs, or None
            without one.
        weight_cache: A cache for arrays that estimators derive from this chunk, which is freed with the
            chunk.
    """

    pairs: NodePairs
    first_units: Ints
    second_units: Ints
    joint_probabilities: Floats
    outer_joint_probabilities: Floats | None
    weight_cache: dict[int, Floats]

    @property
    def nbytes(self) -> int:
        return self.pairs.nbytes + TABLES_PER_CHUNK * self.joint_probabilities.nbytes


class _ClassifiedPairs(NamedTuple):
    """A chunk of pairs of nodes, and the two units of a representative pair of each class."""

    pairs: NodePairs
    first_units: Ints
    second_units: Ints


class DependenceLayer:
    """The pairs of one dependence level. Interchangeable units are merged into nodes.

    Attributes:
        unit_nodes: The node of each unit, shape (N,), or -1 for a unit that is not included.
        node_count: The number of nodes.
        chunks: The dependent pairs of nodes, with their joint probabilities.
    """

    def __init__(
        self,
        level: DependenceLevel,
        outer_level: DependenceLevel | None,
        units: Ints,
        exposure_count: int,
        max_seconds: float,
    ) -> None:
        """List the pairs among `units`, or raise PairLimitError if that would take over `max_seconds`."""
        # With the nodes sorted by distribution, a class of pairs occurs in few chunks, so its joint
        # probabilities are seldom computed twice.
        distribution_classes, _ = factorize_keys(level.distribution_hashes[units])
        units = units[np.argsort(distribution_classes, kind="stable")]
        unit_nodes, representative_indices = factorize_keys(level.node_hashes[units])
        node_units = units[representative_indices]
        self.unit_nodes = np.full(len(level.node_hashes), -1, dtype=np.int32)
        self.unit_nodes[units] = unit_nodes
        self.node_count = len(node_units)

        overlaps = OverlappingRows(
            *level.build_overlap_factors(node_units), level.distribution_hashes[node_units]
        )
        row_ranges = overlaps.split_rows(max(exposure_count**2 // DEFAULT_TABLE_SIZE, 1))

        def classify_pairs(row_range: tuple[int, int]) -> _ClassifiedPairs:
            pairs, representatives = overlaps.classify_pairs(*row_range)
            first_nodes = pairs.get_first_nodes(representatives)
            return _ClassifiedPairs(
                pairs, node_units[first_nodes], node_units[pairs.second_nodes[representatives]]
            )

        sampled_ranges = row_ranges[:: ceil(len(row_ranges) / SAMPLED_CHUNK_COUNT)]
        samples = {row_range: classify_pairs(row_range) for row_range in sampled_ranges}
        microseconds = _estimate_microseconds(
            level, outer_level, samples.values(), len(row_ranges), exposure_count
        )
        if microseconds > MICROSECONDS_PER_SECOND * max_seconds:
            raise PairLimitError(
                "The exact joint probabilities would take too long, because of hubs or of blocks that cut "
                "across ties. The default variance and `variance='hac'` do not require them."
            )

        def build_chunk(row_range: tuple[int, int]) -> JointChunk:
            classified = samples.pop(row_range) if row_range in samples else classify_pairs(row_range)
            pairs, first_units, second_units = classified
            outer_joint = outer_level.compute_joint(first_units, second_units) if outer_level else None
            joint = level.compute_joint(first_units, second_units)
            return JointChunk(pairs, first_units, second_units, joint, outer_joint, {})

        self.chunks = ChunkCache(
            [partial(build_chunk, row_range) for row_range in row_ranges], MAX_CACHE_BYTES
        )


class Dependence:
    """All dependent pairs among some units.

    Attributes:
        layers: A layer for each dependence level, from outer to inner.
        is_complete: False if a weak level was omitted because of its cost.
    """

    def __init__(
        self, distribution: ExactDistribution, units: Ints, max_seconds: float, may_omit_weak: bool
    ) -> None:
        """Build the layers.

        Args:
            distribution: The distribution of the exposures.
            units: The indices of the units to include.
            max_seconds: The limit on the estimated run time of each layer.
            may_omit_weak: Omit a weak level that exceeds a limit, instead of raising PairLimitError.
        """
        self.layers = list[DependenceLayer]()
        self.is_complete = True
        outer_level = None
        for level in distribution.dependence_levels:
            try:
                self.layers.append(
                    DependenceLayer(level, outer_level, units, len(distribution.labels), max_seconds)
                )
            except PairLimitError:
                if not (may_omit_weak and level.is_weak):
                    raise
                self.is_complete = False
            else:
                outer_level = level


def _estimate_microseconds(
    level: DependenceLevel,
    outer_level: DependenceLevel | None,
    samples: Collection[_ClassifiedPairs],
    chunk_count: int,
    exposure_count: int,
) -> float:
    """Extrapolate the time to compute the joint probabilities of `chunk_count` chunks from `samples`."""
    evaluated_levels = [level] if outer_level is None else [level, outer_level]
    microseconds = sum(
        evaluated_level.estimate_microseconds(sample.first_units, sample.second_units)
        for evaluated_level in evaluated_levels
        for sample in samples
    )
    scale = chunk_count / len(samples)
    if level.is_weak:
        # A weak level can have many classes, and chunks that are not cached are recomputed in every pass.
        class_count = scale * sum(len(sample.first_units) for sample in samples)
        required_bytes = class_count * TABLES_PER_CHUNK * FLOAT_BYTES * exposure_count**2
        uncached_share = max(1 - MAX_CACHE_BYTES / max(required_bytes, 1), 0)
        microseconds *= 1 + EXPECTED_PASS_COUNT * uncached_share
    return microseconds * scale
