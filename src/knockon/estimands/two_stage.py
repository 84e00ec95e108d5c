"""The two-stage estimands of Hudgens and Halloran (2008), which need clusters but no ties.

Each is a mean over clusters of a mean over the cluster's eligible units. A unit contributes its expected
outcome given its cluster's arm and, except for `overall`, its own treatment. The arm that treats the fewest
units is the control arm. Clusters are assumed not to affect one another.

Notation: N units, C clusters, A arms and R assignments.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.estimands.contrasts import CLUSTER_TOTAL
from knockon.numerics.arrays import Bools, Floats, Ints, iter_batch_sizes, safe_divide
from knockon.numerics.grouping import build_indicator_matrix

# A cluster is part of a contrast only if it has the compared units with at least this probability.
MIN_EXISTENCE_PROBABILITY = 0.05
MIN_DRAW_COUNT = 64
MAX_DRAW_COUNT = 2048
MAX_SIMULATED_ELEMENTS = 20_000_000  # draws times units


class ClusterStatistic(IntEnum):
    """A statistic of one cluster's outcomes. The values index `simulate_unit_probabilities`."""

    TREATED_MEAN = 0
    UNTREATED_MEAN = 1
    OVERALL_MEAN = 2
    DIFFERENCE = 3  # the treated mean minus the untreated mean


class ArmMean(NamedTuple):
    """A term of a contrast: `sign` times the mean over clusters of `statistic` in the arm of index `arm`."""

    sign: int
    statistic: ClusterStatistic
    arm: int


@dataclass(frozen=True, eq=False)
class TwoStagePopulation:
    """The units that a set of two-stage contrasts is averaged over.

    Attributes:
        lottery: The assignment mechanism.
        scope: Mask of the selected, eligible units that have an outcome, shape (N,).
        existence_probabilities: The result of `simulate_unit_probabilities`, shape (4, A, C).
        subgroup: The label of the subgroup, or None for the whole population.
    """

    lottery: TwoStageLottery
    scope: Bools
    existence_probabilities: Floats
    subgroup: str | None = None


@dataclass(frozen=True, eq=False)
class TwoStageContrast:
    """A direct effect within one arm, or an indirect, total or overall effect against the control arm.

    Attributes:
        name: The label in the `contrast` column of results.
        meaning: A phrase that completes "the effect of ...".
        population: The units that the cluster statistics are computed from.
        terms: One term for a direct effect. Otherwise the arm's term, and then the control arm's.
        is_cluster_included: Mask of the clusters that the contrast is averaged over, shape (C,).
    """

    name: str
    meaning: str
    population: TwoStagePopulation
    terms: tuple[ArmMean, ...]
    is_cluster_included: Bools

    @property
    def is_within_arm(self) -> bool:
        return len(self.terms) == 1

    @property
    def unit_count(self) -> int:
        """The number of units in scope in the included clusters."""
        clusters = self.population.lottery.clusters
        return int(np.sum(self.population.scope & self.is_cluster_included[clusters]))


def define_two_stage_contrasts(population: TwoStagePopulation) -> list[TwoStageContrast]:
    """Define the direct effect in each mixed arm, and each other arm's effects against the control arm."""
    cluster_sizes = np.bincount(population.lottery.clusters, population.scope)
    contrasts = []
    for name, meaning, terms in _iter_definitions(population):
        # A small cluster may have no treated or no untreated unit, and all terms must average over the same
        # clusters. Treated counts can come from the data and must not select them, so size selects them.
        probabilities = [population.existence_probabilities[term.statistic, term.arm] for term in terms]
        is_too_small = np.min(probabilities, axis=0) < MIN_EXISTENCE_PROBABILITY
        is_included = ~np.isin(cluster_sizes, cluster_sizes[is_too_small])
        if population.subgroup:
            name += f"[{population.subgroup}]"
            meaning += f", for {population.subgroup}"
        contrasts.append(TwoStageContrast(name, meaning, population, terms, is_included))
    return contrasts


def _iter_definitions(population: TwoStagePopulation) -> Iterator[tuple[str, str, tuple[ArmMean, ...]]]:
    """Yield the name, meaning and terms of each contrast."""
    lottery = population.lottery
    treated_counts = [arm_lottery.probabilities.sum() for arm_lottery in lottery.arm_lotteries]
    control_arm, *other_arms = np.argsort(treated_counts, kind="stable").tolist()

    for arm in (control_arm, *other_arms):
        if arm not in lottery.randomizing_arms:
            continue
        label = lottery.arm_labels[arm]
        terms = (ArmMean(1, ClusterStatistic.DIFFERENCE, arm),)
        if lottery.arm_lotteries[arm].assigns_whole_clusters:
            yield (
                f"{CLUSTER_TOTAL}[{label}]",
                f"being treated with one's inner cluster, in arm {label}",
                terms,
            )
        else:
            yield f"direct[{label}]", f"being treated, in arm {label}", terms

    untreated_control = ArmMean(-1, ClusterStatistic.UNTREATED_MEAN, control_arm)
    overall_control = ArmMean(-1, ClusterStatistic.OVERALL_MEAN, control_arm)
    control_label = lottery.arm_labels[control_arm]
    for arm in other_arms:
        label = lottery.arm_labels[arm]
        suffix = f"[{label}]" if len(other_arms) > 1 else ""
        if (lottery.arm_lotteries[arm].probabilities[population.scope] < 1).any():
            yield (
                f"indirect{suffix}",
                f"being in arm {label} rather than arm {control_label}, when untreated",
                (ArmMean(1, ClusterStatistic.UNTREATED_MEAN, arm), untreated_control),
            )
        yield (
            f"total{suffix}",
            f"being treated in arm {label} rather than untreated in arm {control_label}",
            (ArmMean(1, ClusterStatistic.TREATED_MEAN, arm), untreated_control),
        )
        yield (
            f"overall{suffix}",
            f"being in arm {label} rather than arm {control_label}",
            (ArmMean(1, ClusterStatistic.OVERALL_MEAN, arm), overall_control),
        )


def simulate_unit_probabilities(lottery: TwoStageLottery, scope: Bools) -> Floats:
    """Simulate the probability that each cluster has the units that each `ClusterStatistic` needs.

    Args:
        lottery: The assignment mechanism.
        scope: Mask of the units that count, shape (N,).

    Returns:
        The probabilities by statistic, arm and cluster, shape (4, A, C). The seed is fixed.
    """
    cluster_count = len(lottery.cluster_blocks)
    membership = build_indicator_matrix(np.where(scope, lottery.clusters, -1), cluster_count).T
    cluster_sizes = membership.sum(axis=1)[:, None]
    draw_count = int(np.clip(MAX_SIMULATED_ELEMENTS // len(scope), MIN_DRAW_COUNT, MAX_DRAW_COUNT))
    rng = np.random.default_rng(0)
    counts = np.zeros((len(ClusterStatistic), len(lottery.arm_lotteries), cluster_count))
    for arm, arm_lottery in enumerate(lottery.arm_lotteries):
        for batch_size in iter_batch_sizes(draw_count, len(scope)):
            treated_counts = membership @ arm_lottery.draw(batch_size, rng).T
            has_treated = treated_counts > 0
            has_untreated = treated_counts < cluster_sizes
            counts[ClusterStatistic.TREATED_MEAN, arm] += has_treated.sum(axis=1)
            counts[ClusterStatistic.UNTREATED_MEAN, arm] += has_untreated.sum(axis=1)
            counts[ClusterStatistic.OVERALL_MEAN, arm] += (has_treated | has_untreated).sum(axis=1)
            counts[ClusterStatistic.DIFFERENCE, arm] += (has_treated & has_untreated).sum(axis=1)
    return counts / draw_count


def compute_unit_weights(
    population: TwoStagePopulation, treatment: Bools, cluster_arms: Ints
) -> dict[ClusterStatistic, Floats]:
    """Compute each unit's weight in its cluster's treated, untreated and overall mean.

    In the first two, the weight is the inverse probability of the unit's treatment given its cluster's arm.

    Args:
        population: The units to weight. All others get zero.
        treatment: Assignments, shape (..., N).
        cluster_arms: Each cluster's arm, shape (..., C).

    Returns:
        For each of the three means, unnormalized weights of shape (..., N).
    """
    lottery = population.lottery
    treatment_probabilities = np.choose(
        cluster_arms.take(lottery.clusters, axis=-1),
        [arm_lottery.probabilities for arm_lottery in lottery.arm_lotteries],
    )
    propensities = np.where(treatment, treatment_probabilities, 1 - treatment_probabilities)
    weights = population.scope * safe_divide(1, propensities)
    return {
        ClusterStatistic.TREATED_MEAN: weights * treatment,
        ClusterStatistic.UNTREATED_MEAN: weights * ~treatment,
        ClusterStatistic.OVERALL_MEAN: np.broadcast_to(1.0 * population.scope, treatment.shape),
    }
