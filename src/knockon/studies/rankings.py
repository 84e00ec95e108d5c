"""Pairwise rankings of estimators by RMSE, and their reversals between generators."""

from collections.abc import Mapping
from itertools import permutations
from typing import NamedTuple


class RmseWin(NamedTuple):
    """For `contrast`, the estimator `winner` has a significantly lower RMSE than `loser`."""

    contrast: str
    winner: str
    loser: str


class RankingReversal(NamedTuple):
    """A `win` under `generator` whose opposite holds under `reversing_generator`."""

    win: RmseWin
    generator: str
    reversing_generator: str


def find_ranking_reversal(
    contrast: str, wins_by_generator: Mapping[str, set[RmseWin]]
) -> RankingReversal | None:
    """Return the first pair of estimators that two generators rank in opposite orders, both significantly."""
    for generator, other_generator in permutations(wins_by_generator, 2):
        for win in sorted(wins_by_generator[generator]):
            opposite_win = RmseWin(contrast, winner=win.loser, loser=win.winner)
            if win.contrast == contrast and opposite_win in wins_by_generator[other_generator]:
                return RankingReversal(win, generator, other_generator)
    return None
