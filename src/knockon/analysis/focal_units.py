"""Choosing the focal units of a conditional randomization test: those whose treatment is held fixed."""

import numpy as np
from scipy import sparse

from knockon.data import Network
from knockon.designs import Lottery
from knockon.designs.bernoulli import BernoulliLottery
from knockon.designs.complete import CompleteLottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, rank_within_code, safe_divide
from knockon.numerics.grouping import build_indicator_matrix

SEARCH_ITERATIONS = 40
UPDATE_PROBABILITY = 0.25  # updating every randomization unit at once would oscillate


def select_focal_units_by_ties(network: Network, lottery: Lottery, population: Bools) -> Bools:
    """Select units that have many ties to eligible units that are not focal, by local search for a large cut.

    The selection depends on neither treatments nor outcomes, and takes whole randomization units.

    Args:
        population: The units whose outcomes may be used, shape (N,).

    Returns:
        A subset of `population`, shape (N,).
    """
    lotteries = lottery.arm_lotteries if isinstance(lottery, TwoStageLottery) else [lottery]
    coarsest_lottery = max(lotteries, key=lambda candidate: candidate.clusters is not None)
    membership = build_indicator_matrix(coarsest_lottery.randomization_units[0])
    inverse_degrees = sparse.diags_array(safe_divide(population, network.degree))
    neighbour_shares = inverse_degrees @ network.adjacency @ membership
    outgoing_weights = membership.T @ neighbour_shares
    outgoing_weights -= sparse.diags_array(outgoing_weights.diagonal())
    incoming_weights = outgoing_weights.T
    ineligible_weights = ~lottery.eligible @ neighbour_shares

    rng = np.random.default_rng(0)
    is_focal = np.zeros(membership.shape[1], dtype=bool)
    for _ in range(SEARCH_ITERATIONS):
        is_better_focal = outgoing_weights @ ~is_focal > incoming_weights @ is_focal + ineligible_weights
        is_updated = rng.random(len(is_focal)) < UPDATE_PROBABILITY
        is_focal = np.where(is_updated, is_better_focal, is_focal)
    return population & ((membership @ is_focal > 0) | ~lottery.eligible)


def select_focal_units_by_cluster(
    lottery: TwoStageLottery, treatment: Bools, rng: np.random.Generator
) -> Bools:
    """Sample untreated units so that the sample is independent of the arms (Basse, Feller and Toulis 2019).

    Every unit is selected with its probability of being untreated in the most treated arm.

    Returns:
        The focal units, shape (N,).
    """
    untreated_probabilities = 1 - np.array([arm.probabilities for arm in lottery.arm_lotteries])
    selection_probabilities = untreated_probabilities.min(axis=0)
    random_lotteries = [arm for arm in lottery.arm_lotteries if (arm.probabilities % 1).any()]
    if all(isinstance(arm, BernoulliLottery) for arm in random_lotteries):
        unit_arms = lottery.get_observed_arms()[lottery.clusters]
        scaled_draws = rng.random(len(treatment)) * np.choose(unit_arms, untreated_probabilities)
        return ~treatment & (scaled_draws < selection_probabilities)

    block_codes = [arm.blocks for arm in random_lotteries if isinstance(arm, CompleteLottery)]
    if len(block_codes) < len(random_lotteries) or np.ptp(block_codes, axis=0).any():
        raise InputError(
            "Without ties, the test needs the same Bernoulli or complete design within every arm."
        )
    cells = block_codes[0] + 1
    ranks = rank_within_code(cells, rng.random(len(cells)) + treatment)  # the untreated rank first
    focal_counts = np.round(np.bincount(cells, selection_probabilities))
    return ~treatment & (ranks < focal_counts[cells])
