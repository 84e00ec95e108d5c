"""The distribution of a numeric column, as a map between its values and normal scores."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from knockon.numerics.arrays import Floats, Ints

MIN_STORED_ROW_COUNT = 5  # for privacy, a twin stores no value, category or mean that represents fewer units
MAX_DECIMAL_COUNT = 6
MAX_LINEAR_SCORE = 3.0  # `fit_linear` maps the column's range to the scores within this distance of zero

MAX_DISCRETE_VALUE_COUNT = 20  # a column with more distinct values is treated as continuous
MIN_POINT_MASS_SHARE = 0.005  # of the rows of a continuous column
BIN_SIZE_FACTOR = 2  # a bin that is k rows from the nearer end has at least this times sqrt(k) rows
CANDIDATE_BIN_SCORES = np.linspace(-4.5, 4.5, 121)  # evenly spaced scores give the tails more bins
RANK_MARGIN = 1e-6  # keeps the knots of adjacent point masses distinct
MIN_TAIL_PROBABILITY = 1e-4
MIN_INTERVAL_PROBABILITY = 1e-6  # `encode` treats a narrower interval as a point


class _Knot(NamedTuple):
    rank: float
    value: float


@dataclass(frozen=True)
class Marginal:
    """A non-decreasing, piecewise linear map from normal scores to values. Point masses are its flat parts.

    Attributes:
        normal_scores: The scores of the knots, shape (k,).
        values: The values of the knots, shape (k,).
        decimals: The number of decimal places of the data; None if they appear unrounded.
    """

    normal_scores: Floats
    values: Floats
    decimals: int | None

    @classmethod
    def fit(cls, values: Floats, min_row_count: int = MIN_STORED_ROW_COUNT) -> Self:
        """Fit the map to a sample.

        Args:
            values: The sample, without missing values, shape (n,).
            min_row_count: The minimum number of rows per knot. A knot is a value that so many rows share, or
                the mean of so many rows.
        """
        sorted_values = np.sort(values)
        ranks, knot_values = np.array(sorted(_list_knots(sorted_values, min_row_count))).T
        knot_scores = special.ndtri(ranks / len(sorted_values))
        knot_scores, knot_values = _extend_tails(knot_scores, knot_values, sorted_values)
        return cls(knot_scores, knot_values, _count_decimals(sorted_values))

    @classmethod
    def fit_linear(cls, values: Floats) -> Self:
        """Fit a linear map with the same bounds as `fit`, for generators that model untransformed values."""
        fitted = cls.fit(values)
        return cls(np.array([-MAX_LINEAR_SCORE, MAX_LINEAR_SCORE]), fitted.values[[0, -1]], fitted.decimals)

    def decode(self, scores: Floats) -> Floats:
        """Return the values of normal `scores`, rounded like the data."""
        values = np.interp(scores, self.normal_scores, self.values)
        if self.decimals is None:
            return values
        return values.round(self.decimals) + 0.0  # the addition converts -0.0 to 0.0

    def compute_probability_interval(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper cumulative probabilities of the scores that decode to each value.

        A missing value has the interval from 0 to 1.
        """
        clipped = np.clip(values, self.values[0], self.values[-1])
        half_width = 1e-9 * np.maximum(abs(clipped), np.ptp(self.values) or 1)
        if self.decimals is not None:
            half_width = np.maximum(half_width, 0.5 * 10.0**-self.decimals)
        is_missing = np.isnan(values)
        lower = np.where(is_missing, 0.0, self._compute_cdf(clipped - half_width))
        upper = np.where(is_missing, 1.0, self._compute_cdf(clipped + half_width))
        return lower, upper

    def encode(self, values: Floats) -> Floats:
        """Return the expected normal score of each value, which is zero for a missing value."""
        lower, upper = self.compute_probability_interval(values)
        lower = np.clip(lower, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)
        upper = np.clip(upper, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)
        is_wide = upper - lower > MIN_INTERVAL_PROBABILITY
        density_difference = _compute_density_at_quantile(lower) - _compute_density_at_quantile(upper)
        truncated_mean = density_difference / np.where(is_wide, upper - lower, 1)
        return np.where(is_wide, truncated_mean, special.ndtri(lower))

    def _compute_cdf(self, values: Floats) -> Floats:
        return special.ndtr(np.interp(values, self.values, self.normal_scores, left=-np.inf, right=np.inf))


def _compute_density_at_quantile(probabilities: Floats) -> Floats:
    return np.exp(-(special.ndtri(probabilities) ** 2) / 2) / np.sqrt(2 * np.pi)


def _count_decimals(values: Floats) -> int | None:
    for decimal_count in range(MAX_DECIMAL_COUNT + 1):
        if np.allclose(values.round(decimal_count), values, rtol=1e-12, atol=0):
            return decimal_count
    return None


def _list_knots(sorted_values: Floats, min_row_count: int) -> list[_Knot]:
    """Return two knots for each point mass, and one for each bin of the rows between the point masses."""
    levels, counts = np.unique(sorted_values, return_counts=True)
    mass_indices = _find_point_masses(levels, counts, min_row_count)
    mass_stops = np.cumsum(counts)[mass_indices]
    mass_starts = mass_stops - counts[mass_indices]

    knots = []
    gaps = zip([0, *mass_stops], [*mass_starts, len(sorted_values)], strict=True)
    for gap_index, (start, stop) in enumerate(gaps):
        if stop - start >= min_row_count:
            knots += _list_bin_knots(sorted_values, start, stop, min_row_count)
        elif 0 < gap_index < len(mass_indices):
            # The next point mass absorbs these few rows, so that no value is interpolated between two codes.
            mass_starts[gap_index] = start
    for level, start, stop in zip(levels[mass_indices], mass_starts, mass_stops, strict=True):
        knots += [_Knot(start + RANK_MARGIN, level), _Knot(stop - RANK_MARGIN, level)]
    return knots


def _find_point_masses(levels: Floats, counts: Ints, min_row_count: int) -> Ints:
    """Return the indices of the sorted distinct `levels` whose `counts` make them point masses."""
    row_count = int(counts.sum())
    is_continuous = len(levels) > MAX_DISCRETE_VALUE_COUNT
    min_count: float = max(min_row_count, 2)
    if is_continuous:
        min_count = max(min_count, MIN_POINT_MASS_SHARE * row_count)
    thresholds = np.full(len(levels), min_count)
    if is_continuous and min_row_count > 1:
        # Among consecutive integers, a small excess of rows is sampling error.
        is_in_integer_run = levels[2:] - levels[:-2] == 2
        run_min_count = max(min_count, BIN_SIZE_FACTOR * np.sqrt(row_count))
        thresholds[1:-1] = np.where(is_in_integer_run, run_min_count, min_count)
    return np.flatnonzero(counts >= thresholds)


def _list_bin_knots(sorted_values: Floats, start: int, stop: int, min_row_count: int) -> list[_Knot]:
    """Divide the rows from `start` to `stop` into bins, and return each bin's middle rank and mean."""
    row_count = len(sorted_values)
    edges = [start]
    for edge in np.round(row_count * special.ndtr(CANDIDATE_BIN_SCORES)).astype(int):
        min_width: float = min_row_count
        if min_row_count > 1:
            min_width = max(min_width, BIN_SIZE_FACTOR * np.sqrt(min(edge, row_count - edge)))
        if edges[-1] + min_width <= edge <= stop - min_width:
            edges.append(edge)
    return [
        _Knot((bin_start + bin_stop) / 2, float(sorted_values[bin_start:bin_stop].mean()))
        for bin_start, bin_stop in pairwise([*edges, stop])
    ]


def _extend_tails(knot_scores: Floats, knot_values: Floats, sorted_values: Floats) -> tuple[Floats, Floats]:
    """Extrapolate each tail along its last segment, unless that would leave the range of the data."""
    if len(knot_scores) < 2:
        return knot_scores, knot_values
    row_count = len(sorted_values)
    tail_scores = special.ndtri(np.array([0.5, row_count - 0.5]) / row_count)
    tail_slopes = (np.diff(knot_values) / np.diff(knot_scores))[[0, -1]]
    tail_values = knot_values[[0, -1]] + tail_slopes * (tail_scores - knot_scores[[0, -1]])
    lower_value, upper_value = tail_values
    is_in_range = np.array(
        [sorted_values[0] < lower_value < knot_values[0], knot_values[-1] < upper_value < sorted_values[-1]]
    )
    indices = np.array([0, len(knot_scores)])[is_in_range]
    return (
        np.insert(knot_scores, indices, tail_scores[is_in_range]),
        np.insert(knot_values, indices, tail_values[is_in_range]),
    )
