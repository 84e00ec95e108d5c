"""The lottery of a two-stage design: within each cluster, a mixture of the lotteries of the arms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from knockon.data.columns import format_values
from knockon.designs.base import Lottery
from knockon.designs.errors import ImpossibleAssignmentError
from knockon.errors import DesignError, InputError
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide

UNKNOWN_ARMS_MESSAGE = "The treated counts do not show each cluster's arm. Give its column with `arm`."


@dataclass(frozen=True, eq=False)
class TwoStageLottery(Lottery):
    """C clusters in B blocks are assigned to A arms, and then units are assigned by their arm's lottery.

    Attributes:
        membership: The cluster of each unit, shape (N,).
        cluster_blocks: The block of each cluster, shape (C,).
        arm_counts: The number of clusters of each block in each arm, shape (B, A). With `coins`, it is the
            expected number.
        coins: Whether the arms of the clusters are independent.
        arm_lotteries: For each arm, the lottery of the units if all clusters were in that arm.
        arm_labels: The names of the arms.
        observed_arms: The arm of each cluster in the data, shape (C,), or None if it is unknown.
    """

    membership: Ints
    cluster_blocks: Ints
    arm_counts: Floats
    coins: bool
    arm_lotteries: Sequence[Lottery]
    arm_labels: Sequence[str]
    observed_arms: Ints | None

    @property
    def method_name(self) -> str:
        """The kind of randomization in the first stage."""
        return "Bernoulli" if self.coins else "complete"

    @property
    def clusters(self) -> Ints:
        return self.membership

    @cached_property
    def arm_probabilities(self) -> Floats:
        """The probability of each arm for each cluster, shape (C, A)."""
        return (self.arm_counts / self.arm_counts.sum(axis=1, keepdims=True))[self.cluster_blocks]

    def compute_joint_arm_probabilities(self, first_blocks: Ints, second_blocks: Ints) -> Floats:
        """Compute the joint distribution of the arms of P pairs of distinct clusters.

        Args:
            first_blocks: The block of the first cluster of each pair, shape (P,).
            second_blocks: The block of the second cluster, shape (P,).

        Returns:
            The probability that the first cluster is in arm a and the second in arm b, shape (P, A, A).
        """
        first_counts = self.arm_counts[first_blocks]
        first_probabilities = safe_divide(first_counts, first_counts.sum(axis=1, keepdims=True))
        # Without replacement, the first cluster's arm has one slot fewer for the second cluster.
        is_dependent = (first_blocks == second_blocks) & (not self.coins)
        used_slots = is_dependent[:, None, None] * np.eye(len(self.arm_lotteries))
        free_slots = np.maximum(self.arm_counts[second_blocks, None] - used_slots, 0)
        second_probabilities = safe_divide(free_slots, free_slots.sum(axis=2, keepdims=True))
        return first_probabilities[:, :, None] * second_probabilities

    @cached_property
    def probabilities(self) -> Floats:
        probabilities_by_arm = np.column_stack([lottery.probabilities for lottery in self.arm_lotteries])
        return np.vecdot(self.arm_probabilities[self.membership], probabilities_by_arm)

    @property
    def randomization_unit_probabilities(self) -> Floats:
        probabilities_by_arm = [lottery.randomization_unit_probabilities for lottery in self.arm_lotteries]
        if self.observed_arms is None:
            return np.stack(probabilities_by_arm).min(axis=0)
        return np.choose(self.observed_arms[self.membership], probabilities_by_arm)

    @cached_property
    def randomizing_arms(self) -> Ints:
        """The indices of the arms that randomize within their clusters."""
        return np.flatnonzero([count_randomized_units(lottery) for lottery in self.arm_lotteries])

    @property
    def assigns_whole_clusters(self) -> bool:
        if not len(self.randomizing_arms):
            return super().assigns_whole_clusters
        return any(self.arm_lotteries[arm].assigns_whole_clusters for arm in self.randomizing_arms)

    def get_observed_arms(self) -> Ints:
        """Return `observed_arms`, or raise InputError if they are unknown."""
        if self.observed_arms is None:
            raise InputError(UNKNOWN_ARMS_MESSAGE)
        return self.observed_arms

    def draw(self, reps: int, rng: np.random.Generator) -> Bools:
        assignments, _ = self.draw_with_arms(reps, rng)
        return assignments

    def draw_with_arms(self, reps: int, rng: np.random.Generator) -> tuple[Bools, Ints]:
        cluster_arms = self.draw_arms(reps, rng)
        return self.draw_given_arms(cluster_arms, rng), cluster_arms

    def draw_arms(self, reps: int, rng: np.random.Generator) -> Ints:
        """Draw the first stage: the arm of each cluster, shape (reps, C)."""
        uniform_draws = rng.random((reps, len(self.cluster_blocks)))
        if self.coins:
            thresholds = self.arm_probabilities.cumsum(axis=1)[:, :-1]
            return (uniform_draws[..., None] > thresholds).sum(axis=2)
        _, arm_indices = np.indices(self.arm_counts.shape)
        arm_slots = np.repeat(arm_indices, self.arm_counts.ravel().astype(int))
        # The slots are ordered by block, and these ranks permute the clusters within each block.
        ranks = (self.cluster_blocks + uniform_draws).argsort(axis=1).argsort(axis=1)
        return arm_slots[ranks]

    def draw_given_arms(self, cluster_arms: Ints, rng: np.random.Generator) -> Bools:
        """Draw the second stage, shape (R, N), given the arms of the clusters, shape (R, C)."""
        assignments_by_arm = [lottery.draw(len(cluster_arms), rng) for lottery in self.arm_lotteries]
        return self._select_by_arm(cluster_arms, assignments_by_arm)

    def draw_conditional(self, treatment: Bools, fixed: Bools, reps: int, rng: np.random.Generator) -> Bools:
        """Draw the second stage, conditional on the observed arms and on `treatment` at the `fixed` units."""
        cluster_arms = self.get_observed_arms()
        assignments_by_arm = [
            lottery.draw_conditional(treatment, fixed, reps, rng) for lottery in self.arm_lotteries
        ]
        return self._select_by_arm(cluster_arms, assignments_by_arm)

    def describe(self) -> str:
        blocks = f" within {len(self.arm_counts):,} blocks" if len(self.arm_counts) > 1 else ""
        arms = ", ".join(
            f"{cluster_count:,.4g} to {label}"
            for cluster_count, label in zip(self.arm_counts.sum(axis=0), self.arm_labels, strict=True)
        )
        second_stage = max(self.arm_lotteries, key=count_randomized_units)
        return (
            f"{self.method_name} randomization of {len(self.cluster_blocks):,} clusters{blocks} ({arms}), "
            f"then {second_stage.method_name} randomization of their {self.block_sizes.sum():,} "
            "eligible units"
        )

    def check_assignment(self, treatment: Bools, ids: pd.Index) -> None:
        super().check_assignment(treatment, ids)
        if self.observed_arms is None:
            return
        unit_arms = self.observed_arms[self.membership]
        rng = np.random.default_rng(0)
        for arm, lottery in enumerate(self.arm_lotteries):
            # An arm's lottery covers all clusters, so those of the other arms need a valid assignment.
            completed_treatment = np.where(unit_arms == arm, treatment, lottery.draw(1, rng)[0])
            try:
                lottery.check_assignment(completed_treatment, ids)
            except DesignError as error:
                location = f"in arm {format_values([self.arm_labels[arm]])}"
                if isinstance(error, ImpossibleAssignmentError):
                    reason = f"{location}, {error.reason}"
                else:
                    reason = f"the treatment {location} is invalid. {error}"
                hint = "With `arm` and without `arms`, the counts are read from the data."
                raise ImpossibleAssignmentError(reason, hint) from error

    def _select_by_arm(self, cluster_arms: Ints, assignments_by_arm: list[Bools]) -> Bools:
        """Give every unit its treatment from the assignments of its cluster's arm."""
        unit_arms = cluster_arms.astype(np.int8).take(self.membership, axis=-1)
        return np.logical_or.reduce(
            [assignments & (unit_arms == arm) for arm, assignments in enumerate(assignments_by_arm)]
        )


def count_randomized_units(lottery: Lottery) -> int:
    """Count the units whose treatment probability is neither 0 nor 1."""
    return int(np.count_nonzero(lottery.probabilities % 1))
