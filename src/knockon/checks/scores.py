"""The record that every check returns."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from knockon.checks.keys import MeasureKey


class Score(NamedTuple):
    """One comparison of a twin with real data.

    Attributes:
        key: The measure.
        score: The discrepancy, or the disclosure risk. Lower is better.
        floor: The score of real data against other real data.
        limit: The largest score that passes.
        real: The measure's value in the real data, if it is one number.
        twin: The measure's value in the twin's samples, if it is one number.
    """

    key: MeasureKey
    score: float
    floor: float
    limit: float
    real: float = np.nan
    twin: float = np.nan

    @property
    def passed(self) -> bool:
        return bool(self.score <= self.limit)


def drop_undefined_scores(scores: Iterable[Score]) -> tuple[Score, ...]:
    """Return the scores that can pass or fail: those whose `score` and `limit` are not NaN."""
    return tuple(score for score in scores if not np.isnan([score.score, score.limit]).any())
