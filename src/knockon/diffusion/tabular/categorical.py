"""Operations on the concatenated one-hot vectors of m categorical columns.

Throughout, `level_column_indices`, shape (levels,), gives the column of each level, in increasing order.
"""

import math

import numpy as np
import torch
from torch import Tensor

from knockon.numerics.arrays import Bools, Floats, Ints

# Two levels that never occur together are exclusive if independence predicts more rows than this.
MIN_EXPECTED_PAIR_COUNT = 15
# Smaller probabilities would become denormal numbers, on which arithmetic is slow.
MIN_SHIFTED_LOGIT = -30


def find_exclusive_level_pairs(one_hot: Floats, level_column_indices: Ints) -> Ints:
    """Return the pairs of levels, shape (k, 2), that the rows `one_hot` show never occur together."""
    level_shares = one_hot.mean(axis=0)
    is_expected = len(one_hot) * np.outer(level_shares, level_shares) > MIN_EXPECTED_PAIR_COUNT
    is_absent = one_hot.T @ one_hot == 0
    is_in_earlier_column = level_column_indices[:, None] < level_column_indices
    return np.argwhere(is_absent & is_expected & is_in_earlier_column)


def find_excluded_rows(codes: Ints, exclusive_level_pairs: Ints, level_column_indices: Ints) -> Bools:
    """Return a mask of the rows of `codes`, shape (n, m), that have both levels of an exclusive pair."""
    pair_columns = level_column_indices[exclusive_level_pairs]
    pair_codes = exclusive_level_pairs - np.searchsorted(level_column_indices, pair_columns)
    return (codes[:, pair_columns] == pair_codes).all(axis=2).any(axis=1)


def decode_levels(level_values: Floats, level_column_indices: Ints) -> Ints:
    """Return the code with the largest of `level_values`, shape (n, levels), in each column: (n, m)."""
    codes = [
        level_values[:, level_column_indices == column].argmax(axis=1)
        for column in np.unique(level_column_indices)
    ]
    return np.array(codes, dtype=int).reshape(len(codes), len(level_values)).T


def compute_grouped_log_softmax(logits: Tensor, level_column_indices: Tensor) -> Tensor:
    """Return the log softmax of `logits`, shape (B, levels), within each column."""
    membership = torch.nn.functional.one_hot(level_column_indices).to(logits.dtype)
    column_maxima = logits.new_full((len(logits), membership.shape[1]), -math.inf)
    column_maxima.scatter_reduce_(1, level_column_indices.expand_as(logits), logits.detach(), "amax")
    shifted = (logits - column_maxima @ membership.T).clamp(min=MIN_SHIFTED_LOGIT)
    return shifted - (shifted.exp() @ membership).log() @ membership.T
