"""Two-stage randomization: C clusters in B blocks are assigned to A arms, and each arm has a design."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

import numpy as np
from pandas.api.types import is_numeric_dtype

from knockon.data import Network
from knockon.designs.base import (
    INELIGIBLE,
    Design,
    DesignColumns,
    Lottery,
    collapse_to_clusters,
    factorize_column,
)
from knockon.designs.bernoulli import Bernoulli
from knockon.designs.cluster import Cluster, GraphCluster
from knockon.designs.complete import Complete
from knockon.designs.eligibility import get_eligibility_mask
from knockon.designs.errors import ImpossibleAssignmentError
from knockon.designs.two_stage_arms import (
    condition_on_observed_counts,
    infer_cluster_arms,
    make_arm_lottery_factory,
    merge_eligibility,
)
from knockon.designs.two_stage_lottery import UNKNOWN_ARMS_MESSAGE, TwoStageLottery
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide

MAX_ARM_COUNT = 12
# Accepts rounded shares, such as 0.33 for each of three arms.
SHARE_SUM_TOLERANCE = 0.02
# The values of the arm column are read as treated shares if they are this close to the observed shares.
SATURATION_TOLERANCE = 0.1
INFERRED_SATURATION_DECIMALS = 4
MEAN_SHARE_DECIMALS = 9


@dataclass(frozen=True)
class TwoStage(Design):
    """Assign clusters to arms, within `block` if given, and then assign units by their arm's design.

    Attributes:
        arms: For each arm, a treated share (saturation) from 0 to 1, or any design. By default the treated
            shares in the data.
        inner: The design of the arms that are given as shares, such as `Complete(block="sex")` or
            `Bernoulli(0.5)`. The arm's share replaces its `p`.
        cluster: The column of clusters. By default they are the groups.
        arm: The column that gives each cluster's arm. Without it, arms are inferred from the treated counts.
        shares: The share of the clusters in each arm. By default as in the data or, without data, equal.
        coins: Draw each cluster's arm independently, rather than fix the number of clusters in each arm.

    Example:
        >>> saturation = TwoStage(cluster="village", arm="saturation")
        >>> schools = TwoStage([0, Complete(0.5, block="grade")], block="district", eligible="shortlisted")
    """

    arms: Sequence[float | Design] | None = None
    _: KW_ONLY
    inner: Complete | Bernoulli | Cluster | GraphCluster = field(default_factory=Complete)
    cluster: str = "group"
    arm: str | None = None
    shares: Sequence[float] | None = None
    coins: bool = False
    assigns_individually = False

    def __post_init__(self) -> None:
        if self.arms is not None:
            _check_arms(self.arms)
        elif self.arm is None:
            raise InputError("A two-stage design needs its arms: give `arms`, or their column with `arm`.")
        if self.shares is not None:
            _check_cluster_shares(self.shares)
        elif self.coins:
            raise InputError("`coins=True` needs the probabilities of the arms. Give `shares`.")
        if self.arms is not None:
            self._check_share_count(len(self.arms))

    def __str__(self) -> str:
        arms = f" to arms of {', '.join(map(_format_arm, self.arms))}" if self.arms else ""
        return f"{self._format_description('two-stage', None)} by {self.cluster}{arms}"

    @property
    def treated_share(self) -> float | None:
        arm_shares = [arm.treated_share if isinstance(arm, Design) else arm for arm in self.arms or ()]
        if not arm_shares or None in arm_shares:
            return None
        return round(float(np.average(np.array(arm_shares), weights=self.shares)), MEAN_SHARE_DECIMALS)

    def get_required_columns(self, network: Network) -> DesignColumns:
        if network.resolve_column(self.cluster) != network.group:
            raise InputError(f"For a twin the clusters must be the groups. Give `group={self.cluster!r}`.")
        arm_designs = [arm for arm in self.arms or () if isinstance(arm, Design)]
        eligible = self.eligible
        other_columns = set[str]()
        for design in (self.inner, *arm_designs):
            columns = design.get_required_columns(network)
            eligible = eligible or columns.eligible
            other_columns.update(filter(None, (columns.block, columns.eligible, *columns.other_columns)))
        return DesignColumns(self.block, eligible, tuple(sorted(other_columns)))

    def resolve_parameters(self, network: Network, treatment: Bools) -> Self:
        lottery = self.lottery(network, treatment)
        shares = self.shares or tuple(np.bincount(lottery.get_observed_arms()) / len(lottery.cluster_blocks))
        # The saturations keep the six significant digits of their labels.
        arms = self.arms or tuple(map(float, lottery.arm_labels))
        return replace(self, arms=arms, arm=None, shares=shares)

    def lottery(self, network: Network, treatment: Bools | None = None) -> TwoStageLottery:
        all_units = np.ones(len(network), dtype=bool)
        clusters, _ = factorize_column(network, self.cluster, all_units)
        unit_blocks, _ = factorize_column(network, self.block, all_units)
        cluster_blocks = collapse_to_clusters(unit_blocks, clusters, "block", network.units.index)

        arm_ranks = None
        if treatment is not None and self.arm is not None:
            arm_ranks = self._rank_arm_column(network, clusters, treatment)
        arms = self.arms or self._infer_saturations(network, clusters, arm_ranks, treatment)
        self._check_share_count(len(arms))
        arm_lotteries, observed_arms = self._build_second_stage(network, arms, clusters, arm_ranks, treatment)
        if treatment is not None and observed_arms is None and self.shares is None:
            raise InputError(UNKNOWN_ARMS_MESSAGE)

        return TwoStageLottery(
            np.where(merge_eligibility(arm_lotteries), 0, INELIGIBLE),
            clusters,
            cluster_blocks,
            self._compute_arm_counts(cluster_blocks, len(arms), observed_arms),
            self.coins,
            arm_lotteries,
            _make_arm_labels(arms),
            observed_arms,
        )

    def _check_share_count(self, arm_count: int) -> None:
        if self.shares is not None and len(self.shares) != arm_count:
            raise InputError(f"There are {arm_count} arms, but `shares` has {len(self.shares)} values.")

    def _build_second_stage(
        self,
        network: Network,
        arms: Sequence[float | Design],
        clusters: Ints,
        arm_ranks: Ints | None,
        treatment: Bools | None,
    ) -> tuple[list[Lottery], Ints | None]:
        """Return the lottery of each arm, and the observed arm of each cluster, shape (C,), if known."""
        factories = [
            make_arm_lottery_factory(
                arm, network, inner=self.inner, cluster=self.cluster, eligible=self.eligible
            )
            for arm in arms
        ]
        nominal_lotteries = [build_lottery(None) for build_lottery in factories]
        if treatment is None:
            return nominal_lotteries, None
        rounded_lotteries = [build_lottery(treatment) for build_lottery in factories]
        if arm_ranks is None:
            observed_arms = infer_cluster_arms(rounded_lotteries, clusters, treatment)
        else:
            observed_arms = self._match_ranks_to_arms(arm_ranks, nominal_lotteries)
        if observed_arms is None:
            return nominal_lotteries, None
        unit_arms = observed_arms[clusters]
        arm_lotteries = [
            condition_on_observed_counts(
                nominal, rounded, unit_arms == arm, treatment, rounding_only=self.arms is not None
            )
            for arm, (nominal, rounded) in enumerate(zip(nominal_lotteries, rounded_lotteries, strict=True))
        ]
        return arm_lotteries, observed_arms

    def _compute_treated_shares(self, network: Network, codes: Ints, treatment: Bools) -> Floats:
        """Return the treated share of the eligible units with each code."""
        eligible = get_eligibility_mask(network, self.inner.eligible or self.eligible)
        return safe_divide(np.bincount(codes, treatment), np.bincount(codes, eligible))

    def _rank_arm_column(self, network: Network, clusters: Ints, treatment: Bools) -> Ints:
        """Rank the values of the `arm` column by treated share, and return each cluster's, shape (C,)."""
        codes, labels = factorize_column(network, self.arm, clusters >= 0)
        if not 2 <= len(labels) <= MAX_ARM_COUNT:
            raise InputError(f"Column {self.arm!r} must have 2 to {MAX_ARM_COUNT} arms, not {len(labels)}.")
        ranks = self._compute_treated_shares(network, codes, treatment).argsort().argsort()
        return collapse_to_clusters(ranks[codes], clusters, "arm", network.units.index)

    def _match_ranks_to_arms(self, arm_ranks: Ints, arm_lotteries: Sequence[Lottery]) -> Ints:
        """Map rank k to the arm with the k-th smallest expected number of treated units."""
        value_count = arm_ranks.max() + 1
        if value_count != len(arm_lotteries):
            raise InputError(f"Column {self.arm!r} has {value_count} values for {len(arm_lotteries)} arms.")
        expected_counts = [lottery.probabilities.sum() for lottery in arm_lotteries]
        return np.argsort(expected_counts, kind="stable")[arm_ranks]

    def _infer_saturations(
        self, network: Network, clusters: Ints, arm_ranks: Ints | None, treatment: Bools | None
    ) -> list[float]:
        """Return the values of the `arm` column if they match the observed treated shares, else those."""
        if arm_ranks is None or treatment is None or self.arm is None:
            raise InputError("There is no assignment to read the arms from. Give `arms`.")
        unit_ranks = arm_ranks[clusters]
        observed_shares = self._compute_treated_shares(network, unit_ranks, treatment)
        column = network.get_column(self.arm)
        if is_numeric_dtype(column):
            column_values = column.astype(float).groupby(unit_ranks).first().to_numpy()
            # The column may hold shares or percentages.
            for saturations in (column_values, column_values / 100):
                if _matches_observed_shares(saturations, observed_shares):
                    return saturations.tolist()
        if isinstance(self.inner, Bernoulli):
            raise InputError("Bernoulli assignment within the clusters needs its probabilities. Give `arms`.")
        return np.round(observed_shares, INFERRED_SATURATION_DECIMALS).tolist()

    def _compute_arm_counts(self, cluster_blocks: Ints, arm_count: int, observed_arms: Ints | None) -> Floats:
        """Return the number of clusters by block and arm, shape (B, A); with `coins`, its expectation."""
        if self.shares is None:
            shares = np.full(arm_count, 1 / arm_count)
        else:
            shares = np.divide(self.shares, sum(self.shares))
        target_counts: Floats = np.outer(np.bincount(cluster_blocks).astype(float), shares)
        if self.coins:
            return target_counts
        if observed_arms is None:
            # Rounding the cumulative counts preserves the size of each block.
            return np.diff(np.floor(target_counts.cumsum(axis=1) + 0.5), prepend=0)
        observed_counts = np.zeros(target_counts.shape)
        np.add.at(observed_counts, (cluster_blocks, observed_arms), 1)
        if self.shares is not None and (abs(observed_counts - target_counts) >= 1).any():
            raise ImpossibleAssignmentError("the arms have other shares of the clusters.", "Check `shares`.")
        return observed_counts


def paluck() -> TwoStage:
    """Return the design of the 56-school study, for the columns of `read_paluck`.

    The number of seed students in each block is read from the data.
    """
    inner = Complete(block="block")
    return TwoStage(cluster="school", arm="programme", block="school_block", eligible="eligible", inner=inner)


def _check_arms(arms: Sequence[float | Design]) -> None:
    if isinstance(arms, float | int):
        raise InputError(f"A two-stage design needs a list of arms, such as [0, 0.5]; got {arms}.")
    if not 2 <= len(arms) <= MAX_ARM_COUNT:
        raise InputError(f"A two-stage design needs 2 to {MAX_ARM_COUNT} arms; `arms` has {len(arms)}.")
    saturations = [arm for arm in arms if not isinstance(arm, Design)]
    if not all(0 <= share <= 1 for share in saturations) or len(set(saturations)) < len(saturations):
        raise InputError(
            "The treated shares in `arms` must differ, and lie from 0 to 1; "
            f"got {_format_shares(saturations)}."
        )


def _check_cluster_shares(shares: Sequence[float]) -> None:
    if not (min(shares) > 0 and abs(sum(shares) - 1) < SHARE_SUM_TOLERANCE):
        raise InputError(f"`shares` must be positive and add up to 1; got {_format_shares(shares)}.")


def _matches_observed_shares(saturations: Floats, observed_shares: Floats) -> bool:
    """Return whether `saturations` are close to the observed shares. Values of 0 and 1 must match exactly."""
    tolerances = np.where(saturations % 1 == 0, 0, SATURATION_TOLERANCE)
    return bool(saturations.max() <= 1 and (abs(saturations - observed_shares) <= tolerances).all())


def _format_shares(shares: Sequence[float]) -> str:
    return ", ".join(f"{share:g}" for share in shares)


def _format_arm(arm: float | Design) -> str:
    return str(arm) if isinstance(arm, Design) else f"{arm:g}"


def _make_arm_labels(arms: Sequence[float | Design]) -> list[str]:
    return [
        f"arm {number}" if isinstance(arm, Design) else _format_arm(arm)
        for number, arm in enumerate(arms, start=1)
    ]
