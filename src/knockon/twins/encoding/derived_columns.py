"""Categorical columns that are functions of a numeric one, as "no degree" is of years of schooling.

A generative model would violate such a rule in some rows, so these columns are computed and not sampled.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from knockon.numerics.arrays import Floats, Ints
from knockon.twins.encoding.marginal import FEWEST

MIN_LOG_PERMUTATION_COUNT = 20  # with fewer orderings of the codes, a rule could hold by coincidence
SCREENING_ROW_COUNT = 100  # most candidates fail within these rows, which avoids sorting the column


@dataclass(frozen=True)
class DerivationRule:
    """A step function from the normal score of a numeric column to the code of a categorical one.

    Attributes:
        source_column: The name of the numeric column.
        thresholds: The increasing scores at which the code changes, shape (k - 1,).
        level_codes: The code in each interval, shape (k,).
    """

    source_column: str
    thresholds: Floats
    level_codes: Ints

    @classmethod
    def detect(cls, source_column: str, scores: Floats, codes: Ints) -> Self | None:
        """Return the rule if each of the `codes` occupies one contiguous range of `scores`, or else None."""
        level_sizes = np.bincount(codes)
        log_permutation_count = special.gammaln(len(codes) + 1) - special.gammaln(level_sizes + 1).sum()
        if log_permutation_count < MIN_LOG_PERMUTATION_COUNT:
            return None
        screened_codes = codes[np.argsort(scores[:SCREENING_ROW_COUNT])]
        if np.count_nonzero(np.diff(screened_codes)) >= len(level_sizes):
            return None

        order = np.lexsort((codes, scores))
        scores = scores[order]
        codes = codes[order]
        change_indices = np.flatnonzero(np.diff(codes)) + 1
        scores_below = scores[change_indices - 1]
        scores_above = scores[change_indices]
        if len(change_indices) != len(level_sizes) - 1 or np.any(scores_below == scores_above):
            return None

        # The midpoint of two values would disclose them, unless many units share each one.
        count_below = change_indices - scores.searchsorted(scores_below)
        count_above = scores.searchsorted(scores_above, "right") - change_indices
        thresholds = np.where(
            np.minimum(count_below, count_above) >= FEWEST,
            (scores_below + scores_above) / 2,
            special.ndtri(change_indices / len(codes)),
        )
        return cls(source_column, thresholds, codes[np.r_[0, change_indices]])

    def __call__(self, scores: Floats) -> Ints:
        return self.level_codes[np.searchsorted(self.thresholds, scores)]
