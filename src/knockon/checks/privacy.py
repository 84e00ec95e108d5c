"""Empirical tests of whether a twin's samples disclose its training units. Passing is not a guarantee.

Rows are compared by Euclidean distance, in standard deviations of the real data. Each arm is tested
separately, because a small arm is easier to memorize and a pooled score would hide that.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import mannwhitneyu

from knockon.checks.keys import CHANCE_LEVEL, MeasureKey, MeasureKind
from knockon.checks.scores import Score
from knockon.checks.unit_statistics import UnitStatistics
from knockon.data import Experiment
from knockon.numerics.arrays import Floats, safe_divide
from knockon.twins import Twin
from knockon.worlds import PopulationSpec

MIN_ARM_SIZE = 10
MAX_QUERY_COUNT = 10_000  # rows of one arm
DISTANCE_TOLERANCE = 1e-6  # closer rows are equal
NEAR_COPY_QUANTILE = 0.05  # of the distances between distinct real rows
DENSITY_NEIGHBOUR_RANK = 4  # counting the row itself

# A limit exceeds its floor by the larger of a minimum margin and `CRITICAL_VALUE` standard errors.
MIN_MARGIN = 0.05
MIN_COPY_MARGIN = 0.02
MIN_RELATIVE_OVERLAP_MARGIN = 0.25
CRITICAL_VALUE = 2.33  # the 99% quantile of the standard normal


class NearestDistances(NamedTuple):
    """The distances from the rows of one arm to the nearest real row.

    Attributes:
        generated: From each generated row.
        real: From each real row, excluding the row itself.
    """

    generated: Floats
    real: Floats


def compute_nearest_distances(
    real: UnitStatistics, generated: UnitStatistics, rng: np.random.Generator
) -> dict[str, NearestDistances]:
    """Return the distances to the nearest real row, by arm."""
    distances = {}
    for arm, (real_rows, generated_rows) in _iter_standardized_arms([real, generated], rng):
        tree = KDTree(real_rows)
        distances[arm] = NearestDistances(
            generated=_query_distances(tree, generated_rows[:MAX_QUERY_COUNT], rank=1),
            real=_query_distances(tree, real_rows[:MAX_QUERY_COUNT], rank=2),
        )
    return distances


def score_copies(distances_by_arm: Mapping[str, NearestDistances]) -> Iterator[Score]:
    """Yield each arm's shares of generated rows that equal a real row, and that nearly equal one.

    Real rows also repeat if the columns are few or coarse, so the floor is the same share among real rows.
    """
    for arm, distances in distances_by_arm.items():
        yield _score_share_within(MeasureKey(MeasureKind.COPIES, arm=arm), distances, DISTANCE_TOLERANCE)

        is_distinct = distances.real >= DISTANCE_TOLERANCE
        distinct_distances = distances.real[is_distinct] if is_distinct.any() else distances.real
        radius = float(np.quantile(distinct_distances, NEAR_COPY_QUANTILE)) + DISTANCE_TOLERANCE
        score = _score_share_within(MeasureKey(MeasureKind.NEAR_COPIES, arm=arm), distances, radius)
        yield score._replace(
            real=float(np.median(distances.real)), twin=float(np.median(distances.generated))
        )


def _score_share_within(key: MeasureKey, distances: NearestDistances, radius: float) -> Score:
    """Score the share of generated rows that have a real row within `radius`."""
    real_count = len(distances.real)
    generated_count = len(distances.generated)
    share = float(np.mean(distances.generated < radius))
    floor = float(np.mean(distances.real < radius))
    # Twice the binomial variance, because real rows are near each other in pairs.
    variance = 2 * (floor + 1 / real_count) * (1 - floor) * (1 / real_count + 1 / generated_count)
    return Score(key, share, floor, limit=floor + max(MIN_COPY_MARGIN, CRITICAL_VALUE * np.sqrt(variance)))


def score_membership(
    members: UnitStatistics, non_members: UnitStatistics, generated: UnitStatistics, rng: np.random.Generator
) -> Iterator[Score]:
    """Yield each arm's scores under two membership inference attacks.

    Args:
        members: The twin's training units.
        non_members: Real units that were not in its training data.
        generated: Units that it generated.
    """
    arms = _iter_standardized_arms([members, non_members, generated], rng)
    for arm, (member_rows, non_member_rows, generated_rows) in arms:
        class_size = min(len(member_rows), len(non_member_rows), MAX_QUERY_COUNT)
        member_rows = member_rows[:class_size]
        non_member_rows = non_member_rows[:class_size]
        generated_rows = generated_rows[: 2 * MAX_QUERY_COUNT]
        yield _score_closer_share(arm, member_rows, non_member_rows, generated_rows)
        yield _score_membership_auc(arm, member_rows, non_member_rows, generated_rows)


def _score_closer_share(arm: str, members: Floats, non_members: Floats, generated: Floats) -> Score:
    """Score the share of generated rows that are nearer a member than a non-member. A tie counts as half."""
    member_distances, member_indices = KDTree(members).query(generated)
    non_member_distances, non_member_indices = KDTree(non_members).query(generated)
    is_tied = abs(member_distances - non_member_distances) < DISTANCE_TOLERANCE
    is_nearer_member = member_distances < non_member_distances
    share = np.where(is_tied, 0.5, is_nearer_member).mean()

    # Under the null hypothesis each real row is a member with probability 1/2, and it contributes the share
    # of generated rows that it is nearest to.
    nearest_indices = np.where(is_nearer_member, member_indices, len(members) + non_member_indices)
    contributions = np.bincount(nearest_indices[~is_tied]) / len(generated)
    std_error = float(np.linalg.norm(contributions)) / 2
    limit = CHANCE_LEVEL + max(MIN_MARGIN, CRITICAL_VALUE * std_error)
    return Score(MeasureKey(MeasureKind.CLOSER_TO_TRAINING, arm=arm), share, CHANCE_LEVEL, limit)


def _score_membership_auc(arm: str, members: Floats, non_members: Floats, generated: Floats) -> Score:
    """Score an attack that ranks real rows by the local density of generated rows over that of real rows."""
    class_size = len(members)
    candidates = np.vstack([members, non_members])
    real_distances = _query_distances(KDTree(candidates), candidates, rank=DENSITY_NEIGHBOUR_RANK)
    generated_distances = _query_distances(KDTree(generated), candidates, rank=1)
    distance_ratios = (real_distances + DISTANCE_TOLERANCE) / (generated_distances + DISTANCE_TOLERANCE)
    member_ratios, non_member_ratios = np.split(distance_ratios, 2)
    auc = mannwhitneyu(member_ratios, non_member_ratios, method="asymptotic").statistic / class_size**2
    limit = CHANCE_LEVEL + max(MIN_MARGIN, CRITICAL_VALUE / np.sqrt(6 * class_size))
    return Score(MeasureKey(MeasureKind.MEMBERSHIP_AUC, arm=arm), auc, CHANCE_LEVEL, limit)


def score_tie_overlap(
    twin: Twin, members: Experiment, non_members: Experiment, rng: np.random.Generator
) -> Score:
    """Score the share of the members' ties that the twin reproduces, given those units as a roster.

    The floor is the same share for `non_members`, whose ties it cannot have memorized.
    """
    overlap = _compute_tie_overlap(twin, members, rng)
    floor = _compute_tie_overlap(twin, non_members, rng)
    entry_count = min(members.network.undirected_adjacency.nnz, non_members.network.undirected_adjacency.nnz)
    # The difference of two Poisson rates, each over `entry_count / 2` ties.
    std_error = np.sqrt(4 * floor / max(entry_count, 1))
    margin = max(MIN_MARGIN, MIN_RELATIVE_OVERLAP_MARGIN * floor, CRITICAL_VALUE * std_error)
    return Score(MeasureKey(MeasureKind.TIE_OVERLAP), overlap, floor, limit=floor + margin)


def _compute_tie_overlap(twin: Twin, experiment: Experiment, rng: np.random.Generator) -> float:
    generated = twin.draw(PopulationSpec(roster=experiment.units()), rng).network.undirected_adjacency
    real = experiment.network.undirected_adjacency
    return float(safe_divide(real.multiply(generated).sum(), real.nnz, np.nan))


def _query_distances(tree: KDTree, rows: Floats, rank: int) -> Floats:
    """Return the distance from each of `rows` to its `rank`-th nearest point in `tree`, counting from 1."""
    distances, _ = tree.query(rows, [rank])
    return distances[:, 0]


def _iter_standardized_arms(
    data_sets: Sequence[UnitStatistics], rng: np.random.Generator
) -> Iterator[tuple[str, list[Floats]]]:
    """Yield each arm's name, and its shuffled rows in every data set, on the scale of the first data set.

    An arm with fewer than `MIN_ARM_SIZE` rows in any data set is skipped. Data without a treatment have one
    arm, "all".
    """
    reference = data_sets[0]
    if not reference.has_columns:
        return
    moments = reference.encode_numeric().agg(["mean", "std"])
    means = moments.loc["mean"]
    scales = moments.loc["std"].replace(0, 1)
    tables = [((data.encode_numeric() - means) / scales).fillna(0) for data in data_sets]
    for arm in reference.split_arms(reference) if reference.treatment_column else ["all"]:
        arm_rows = []
        for data, table in zip(data_sets, tables, strict=True):
            arm_table = table[data.split_arms(reference)[arm]] if reference.treatment_column else table
            arm_rows.append(rng.permutation(arm_table.to_numpy(float)))
        if min(map(len, arm_rows)) >= MIN_ARM_SIZE:
            yield arm, arm_rows
