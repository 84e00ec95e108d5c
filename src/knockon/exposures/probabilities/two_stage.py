"""Exact exposure probabilities under a two-stage design with A arms, if exposures stay within clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from knockon.designs.base import INELIGIBLE
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.exposures.mapping import TermMapping
from knockon.exposures.probabilities.blockwise import BlockwiseDistribution
from knockon.exposures.probabilities.exact import (
    DependenceLevel,
    ExactDistribution,
    OverlapFactors,
    make_shared_column_overlap,
)
from knockon.numerics.arrays import Floats, Ints
from knockon.numerics.grouping import build_indicator_matrix, hash_integers


@dataclass(frozen=True, eq=False)
class TwoStageDistribution(ExactDistribution):
    """A mixture over the arms. Given their arms, the clusters are independent.

    Attributes:
        arm_distributions: For each arm, the distribution of the exposures if all clusters were in that arm.
    """

    lottery: TwoStageLottery
    arm_distributions: Sequence[BlockwiseDistribution]

    @classmethod
    def from_lottery(cls, mapping: TermMapping, lottery: TwoStageLottery) -> Self | None:
        """Return the distribution, or None if exposures cross clusters or an arm has no closed form."""
        if _crosses_clusters(mapping, lottery):
            return None
        arm_distributions = []
        for arm_lottery in lottery.arm_lotteries:
            distribution = BlockwiseDistribution.from_lottery(mapping, arm_lottery)
            if distribution is None:
                return None
            arm_distributions.append(distribution)
        return cls(mapping, lottery, arm_distributions)

    @cached_property
    def probabilities(self) -> Floats:
        arm_probabilities = self.lottery.arm_probabilities[self.lottery.clusters]
        return np.einsum("na,nak->nk", arm_probabilities, self._probabilities_by_arm)

    def compute_joint_probabilities(self, first_units: Ints, second_units: Ints) -> Floats:
        is_within = self.lottery.clusters[first_units] == self.lottery.clusters[second_units]
        is_between = ~is_within
        exposure_count = self._probabilities_by_arm.shape[2]
        joint = np.empty((len(first_units), exposure_count, exposure_count))
        joint[is_within] = self._compute_within_cluster_joint(first_units[is_within], second_units[is_within])
        joint[is_between] = self._compute_between_cluster_joint(
            first_units[is_between], second_units[is_between]
        )
        return joint

    @property
    def dependence_levels(self) -> list[DependenceLevel]:
        """The pairs with a common block of clusters, a common cluster, and a common randomization unit."""
        clusters = self.lottery.clusters
        arm_hashes = [distribution.hashes for distribution in self.arm_distributions]
        exposure_hashes = hash_integers(clusters, *(hashes.exposure for hashes in arm_hashes))
        block_count_hashes = hash_integers(clusters, *(hashes.block_counts for hashes in arm_hashes))
        cluster_level = DependenceLevel(
            node_hashes=block_count_hashes,
            distribution_hashes=block_count_hashes,
            build_overlap_factors=make_shared_column_overlap(build_indicator_matrix(clusters)),
            compute_joint=partial(self._compute_within_cluster_joint, assume_disjoint=True),
            estimate_microseconds=self._estimate_microseconds,
        )
        support_level = DependenceLevel(
            node_hashes=exposure_hashes,
            distribution_hashes=block_count_hashes,
            build_overlap_factors=self._build_overlap_factors,
            compute_joint=self._compute_within_cluster_joint,
            estimate_microseconds=self._estimate_microseconds,
        )
        if self.lottery.coins:
            return [cluster_level, support_level]
        return [self._build_block_level(), cluster_level, support_level]

    @cached_property
    def _probabilities_by_arm(self) -> Floats:
        """The probability of each exposure, conditional on each arm, shape (N, A, K)."""
        return np.stack([distribution.probabilities for distribution in self.arm_distributions], axis=1)

    def _iter_arm_joints(
        self, first_units: Ints, second_units: Ints, assume_disjoint: bool
    ) -> Iterator[Floats]:
        """Yield, for each arm, the joint probabilities of that arm and the exposures of the pairs."""
        arm_probabilities = self.lottery.arm_probabilities[self.lottery.clusters[first_units], :, None, None]
        for arm, distribution in enumerate(self.arm_distributions):
            yield arm_probabilities[:, arm] * distribution.compute_joint_probabilities(
                first_units, second_units, assume_disjoint
            )

    def _compute_within_cluster_joint(
        self, first_units: Ints, second_units: Ints, assume_disjoint: bool = False
    ) -> Floats:
        return sum(self._iter_arm_joints(first_units, second_units, assume_disjoint), np.zeros(1))

    def _compute_between_cluster_joint(self, first_units: Ints, second_units: Ints) -> Floats:
        """Compute the joint probabilities of units that are dependent only through their clusters' arms."""
        lottery = self.lottery
        first_blocks = lottery.cluster_blocks[lottery.clusters[first_units]]
        second_blocks = lottery.cluster_blocks[lottery.clusters[second_units]]
        arm_joint = lottery.compute_joint_arm_probabilities(first_blocks, second_blocks)
        by_arm = self._probabilities_by_arm
        return by_arm[first_units].mT @ arm_joint @ by_arm[second_units]

    def _build_block_level(self) -> DependenceLevel:
        """Return the dependence that the fixed number of clusters in each arm of a block causes."""
        lottery = self.lottery
        unit_blocks = lottery.cluster_blocks[lottery.clusters]
        # The global effect compares these two exposures, so the units of a node must agree in them.
        all_and_none_treated = np.stack([lottery.eligible, np.zeros_like(lottery.eligible)])
        extreme_exposures = self.compute_exposures(all_and_none_treated)
        probability_bits = self._probabilities_by_arm.reshape(len(unit_blocks), -1).view(np.uint64)
        distribution_hashes = hash_integers(
            *lottery.arm_counts[unit_blocks].T, *extreme_exposures, *probability_bits.T
        )
        return DependenceLevel(
            node_hashes=hash_integers(unit_blocks, distribution_hashes),
            distribution_hashes=distribution_hashes,
            build_overlap_factors=make_shared_column_overlap(build_indicator_matrix(unit_blocks)),
            compute_joint=self._compute_between_cluster_joint,
            estimate_microseconds=lambda first_units, _: len(first_units),
            is_weak=True,
        )

    def _build_overlap_factors(self, units: Ints) -> OverlapFactors:
        """Concatenate the factors of the arms, with a different hash salt for each arm."""
        salts = hash_integers(np.arange(len(self.arm_distributions)))
        left_factors = []
        right_factors = []
        for distribution, salt in zip(self.arm_distributions, salts, strict=True):
            left, right = distribution.build_overlap_factors(units)
            left_factors.append(left * salt)
            right_factors.append(right)
        return sparse.hstack(left_factors, format="csr"), sparse.hstack(right_factors, format="csr")

    def _estimate_microseconds(self, first_units: Ints, second_units: Ints) -> float:
        return len(first_units) + sum(
            distribution.estimate_microseconds(first_units, second_units)
            for distribution in self.arm_distributions
        )


def _crosses_clusters(mapping: TermMapping, lottery: TwoStageLottery) -> bool:
    """Return whether any unit's exposure depends on an eligible unit of another cluster."""
    eligible_clusters = np.where(lottery.eligible, lottery.clusters, INELIGIBLE)
    membership = build_indicator_matrix(eligible_clusters, len(lottery.cluster_blocks))
    for term in mapping.terms:
        units, counted_clusters = term.expand_to_units(term.matrix @ membership).tocoo().coords
        if (lottery.clusters[units] != counted_clusters).any():
            return True
    return False
