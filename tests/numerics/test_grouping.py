"""Grouped sums and partitions."""

import numpy as np
import pytest

from knockon.numerics.grouping import merge_partitions, sum_by_code, sum_rows_by_code

CODES = np.array([2, 0, 2, 2, 0])
VALUES = np.arange(30.0).reshape(5, 6)
EXPECTED_SUMS = np.stack([VALUES[code == CODES].sum(axis=0) for code in range(4)])


def test_sum_rows_by_code_matches_masked_sums():
    assert np.array_equal(sum_rows_by_code(CODES, VALUES, 4), EXPECTED_SUMS)


def test_sum_by_code_matches_masked_sums():
    assert np.array_equal(sum_by_code(CODES, VALUES.T, 4), EXPECTED_SUMS.T)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.array([0, 0, 1, 1, 2]), np.array([-1, 0, 0, -1, -1]), [0, 0, 0, 0, 1]),
        (None, np.array([3, -1, 3, -1]), [0, 1, 0, 2]),
    ],
)
def test_merge_partitions_joins_intersecting_sets_and_keeps_singletons(first, second, expected):
    assert merge_partitions(first, second).tolist() == expected
