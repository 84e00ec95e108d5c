import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.checks.privacy import (
    compute_nearest_distances,
    score_copies,
    score_membership,
    score_tie_overlap,
)
from tests.support.check_tables import compute_unit_statistics, draw_table


class MemorizingTwin:
    """Returns the real ties for the roster of `members`, and otherwise delegates to `twin`."""

    def __init__(self, twin, members):
        self.twin = twin
        self.members = members

    def draw(self, scale, rng):
        if len(scale.roster) == len(self.members.network):
            return ko.worlds.Population(self.members)
        return self.twin.draw(scale, rng)


@pytest.fixture(scope="module")
def members(example_experiment):
    return example_experiment.subset(example_experiment.network.groups < 10)


@pytest.fixture(scope="module")
def non_members(example_experiment):
    return example_experiment.subset(example_experiment.network.groups >= 20)


def test_row_attacks_memorized_small_arm_fail_in_that_arm_only():
    rng = np.random.default_rng(0)
    training = draw_table(rng, 1500)
    independent = draw_table(rng, 6000)
    copies = training[training.treatment].sample(900, replace=True, random_state=0)
    jitter = rng.normal(0, 0.02, 900) * (np.arange(900) % 2)  # half of the copies stay exact
    leaked = pd.concat([independent[~independent.treatment], copies.assign(a=copies.a + jitter)])
    members = compute_unit_statistics(training)
    non_members = compute_unit_statistics(draw_table(rng, 1500), members)
    generated = compute_unit_statistics(leaked, members)

    scores = [
        *score_copies(compute_nearest_distances(members, generated, rng)),
        *score_membership(members, non_members, generated, rng),
    ]
    assert [score.passed for score in scores if score.key.arm == "treated"] == [False] * 4
    assert [score.passed for score in scores if score.key.arm != "treated"] == [True] * 4


def test_score_tie_overlap_fitted_twin_passes(twin, members, non_members):
    score = score_tie_overlap(twin, members, non_members, np.random.default_rng(0))
    assert score.score < score.limit


def test_score_tie_overlap_memorized_ties_fails(twin, members, non_members):
    score = score_tie_overlap(MemorizingTwin(twin, members), members, non_members, np.random.default_rng(0))
    assert score.score == 1
    assert score.limit < 1
