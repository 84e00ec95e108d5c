"""The second stage of a two-stage design: the lottery of each arm, and its fit to an observed assignment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from knockon.data import Network
from knockon.designs.base import Design, Lottery
from knockon.designs.bernoulli import BernoulliLottery
from knockon.designs.cluster import Cluster, ClusterLottery, GraphCluster
from knockon.designs.complete import Complete, CompleteLottery
from knockon.designs.eligibility import get_eligibility_mask
from knockon.designs.two_stage_lottery import count_randomized_units
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Ints

# Takes the observed assignment, or None, as `Design.lottery` does.
type LotteryFactory = Callable[[Bools | None], Lottery]

# Temporary columns. The leading space prevents a collision, since the reader strips column names.
NESTED_BLOCK_COLUMN = " cell"
NESTED_CLUSTER_COLUMN = " inner cluster"

TREATED_COUNT_TOLERANCE = 1e-6


def make_arm_lottery_factory(
    arm: float | Design, network: Network, *, inner: Design, cluster: str, eligible: str | None
) -> LotteryFactory:
    """Return a function that builds the lottery of one arm, applied separately within every cluster.

    Args:
        arm: The arm's design, or its treated share.
        network: The units to assign.
        inner: The design that is used, with `p=arm`, if `arm` is a share.
        cluster: The column of first-stage clusters.
        eligible: The eligibility column, for a design that has none of its own.
    """
    design = arm if isinstance(arm, Design) else inner
    design = replace(design, eligible=design.eligible or eligible)
    if not isinstance(arm, Design):
        if arm in (0, 1):
            return lambda _: BernoulliLottery.from_probabilities(
                arm, get_eligibility_mask(network, design.eligible)
            )
        design = replace(design, p=arm)  # type: ignore[call-arg]
    if isinstance(design, Complete | Cluster | GraphCluster):
        return _nest_in_clusters(design, network, cluster)
    return partial(design.lottery, network)


def infer_cluster_arms(arm_lotteries: Sequence[Lottery], clusters: Ints, treatment: Bools) -> Ints | None:
    """Match each cluster to the arm whose treated count is closest to the observed one.

    Returns:
        The arm of each cluster, shape (C,). None if an arm's count is random, or the match is ambiguous.
    """
    count_errors = []
    for lottery in arm_lotteries:
        if not isinstance(lottery, CompleteLottery) and count_randomized_units(lottery):
            return None
        count_errors.append(abs(np.bincount(clusters, lottery.probabilities - treatment)))
    match_counts = (np.column_stack(count_errors) < TREATED_COUNT_TOLERANCE).sum(axis=1)
    eligible_counts = np.bincount(clusters, merge_eligibility(arm_lotteries))
    if (match_counts > 1).any() or (eligible_counts == 0).any():
        return None
    return np.argmin(count_errors, axis=0)


def merge_eligibility(arm_lotteries: Sequence[Lottery]) -> Bools:
    """Return whether each unit is eligible in any arm, shape (N,)."""
    return np.any([lottery.eligible for lottery in arm_lotteries], axis=0)


def condition_on_observed_counts(
    nominal: Lottery, rounded: Lottery, in_arm: Bools, treatment: Bools, *, rounding_only: bool
) -> Lottery:
    """Return an arm's lottery with the observed treated counts in the clusters of that arm.

    Args:
        nominal: The arm's lottery, built without the observed assignment.
        rounded: The same lottery, with fractional counts rounded to match the observed assignment.
        in_arm: Whether each unit was in this arm, shape (N,).
        treatment: The observed assignment, shape (N,).
        rounding_only: Take the counts of `rounded`, instead of any counts that `treatment` has.
    """
    if isinstance(nominal, ClusterLottery) and isinstance(rounded, ClusterLottery):
        cluster_lottery = condition_on_observed_counts(
            nominal.cluster_lottery,
            rounded.cluster_lottery,
            nominal.mark_clusters(in_arm),
            nominal.mark_clusters(treatment),
            rounding_only=rounding_only,
        )
        return replace(nominal, cluster_lottery=cluster_lottery)  # type: ignore[arg-type]
    if isinstance(nominal, CompleteLottery) and isinstance(rounded, CompleteLottery):
        observed_counts = rounded.treated_counts if rounding_only else nominal.count_by_block(treatment)
        is_block_in_arm = nominal.count_by_block(in_arm) > 0
        return replace(
            nominal, treated_counts=np.where(is_block_in_arm, observed_counts, nominal.treated_counts)
        )
    return nominal


def _nest_in_clusters(
    design: Complete | Cluster | GraphCluster, network: Network, cluster: str
) -> LotteryFactory:
    """Cross the blocks of `design`, and its clusters if it has any, with the first-stage clusters."""
    if design.p is None:
        raise InputError(f"The design of an arm needs its treated share, `p`; got {design}.")
    cluster_labels = network.get_column(cluster).astype("str")
    columns = {NESTED_BLOCK_COLUMN: cluster_labels}
    if design.block:
        blocks, block_labels = design.factorize_blocks(network)
        columns[NESTED_BLOCK_COLUMN] = cluster_labels + ", " + pd.Index(block_labels)[blocks]
    if isinstance(design, Cluster):
        # The labels of inner clusters often repeat, as when classes are numbered within their school.
        inner_labels = network.get_column(design.cluster).astype("str")
        columns[NESTED_CLUSTER_COLUMN] = cluster_labels + ", " + inner_labels
        design = replace(design, cluster=NESTED_CLUSTER_COLUMN)
    nested_network = replace(network, units=network.units.assign(**columns))
    return partial(replace(design, block=NESTED_BLOCK_COLUMN).lottery, nested_network)
