"""Reference draws: a fixed sample of assignments, for probabilities that have no closed form."""

from collections.abc import Callable

import numpy as np

from knockon.numerics.arrays import Bools, Ints, iter_batch_sizes
from knockon.numerics.packed_draws import WORD_BITS, pack_draws

type AssignmentSampler = Callable[[int, np.random.Generator], Bools]

MIN_DRAW_COUNT = 2048
MAX_DRAW_COUNT = 10_240
# Draws x units.
MAX_STORED_BITS = 500_000_000
REFERENCE_SEED = 2017
# The size of one word of draws for one unit, in the elements that `iter_batch_sizes` budgets.
WORD_BATCH_COST = 16


def choose_reference_draw_count(unit_count: int) -> int:
    """Return the number of reference draws: a multiple of the word size that falls with `unit_count`."""
    word_count = MAX_STORED_BITS // unit_count // WORD_BITS
    return int(np.clip(word_count * WORD_BITS, MIN_DRAW_COUNT, MAX_DRAW_COUNT))


def sample_reference_bits(sample_assignments: AssignmentSampler, unit_count: int) -> Ints:
    """Draw the reference assignments with a fixed seed, and return them packed, shape (N, W)."""
    rng = np.random.default_rng(REFERENCE_SEED)
    word_count = choose_reference_draw_count(unit_count) // WORD_BITS
    batch_sizes = iter_batch_sizes(word_count, WORD_BATCH_COST * unit_count)
    return np.hstack([pack_draws(sample_assignments(WORD_BITS * size, rng)) for size in batch_sizes])
