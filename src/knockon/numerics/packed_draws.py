"""Boolean draws packed into uint64 words.

R draws of N units are stored as an array of shape (N, W), where W = ceil(R / 64). Bit r % 64 of word r // 64
in row i is the value of unit i in draw r.
"""

import numba
import numpy as np

from knockon.numerics.arrays import Bools, Ints, SparseRows

WORD_BITS = 64


def count_words(draw_count: int) -> int:
    """Return the number of words that `draw_count` draws occupy."""
    return (draw_count + WORD_BITS - 1) // WORD_BITS


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def pack_draws(draws: Bools) -> Ints:
    """Pack draws of shape (R, N) into words of shape (N, W). The unused bits are zero."""
    draw_count, unit_count = draws.shape
    words = np.zeros(((draw_count + WORD_BITS - 1) // WORD_BITS, unit_count), dtype=np.uint64)
    for draw in range(draw_count):
        for unit in range(unit_count):
            words[draw // WORD_BITS, unit] |= np.uint64(draws[draw, unit]) << np.uint64(draw % WORD_BITS)
    return np.ascontiguousarray(words.T)


def unpack_draws(words: Ints, draw_count: int) -> Bools:
    """Unpack the first `draw_count` draws of `words`, shape (N, W), to shape (N, draw_count)."""
    packed_bytes = np.ascontiguousarray(words).view(np.uint8)
    return np.unpackbits(packed_bytes, axis=1, count=draw_count, bitorder="little").view(bool)


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def reduce_rows_by_or(pattern: SparseRows, words: Ints) -> Ints:
    """Compute the Boolean product of a sparse (M, N) pattern and packed draws of shape (N, W).

    Returns:
        Words of shape (M, W). Row m is the bitwise OR of the words of the units in row m of `pattern`.
    """
    indptr, indices = pattern
    reduced = np.zeros((len(indptr) - 1, words.shape[1]), dtype=np.uint64)
    for row in range(len(reduced)):
        for unit in indices[indptr[row] : indptr[row + 1]]:
            for word in range(words.shape[1]):
                reduced[row, word] |= words[unit, word]
    return reduced
