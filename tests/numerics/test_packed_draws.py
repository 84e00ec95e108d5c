"""Boolean draws packed into words."""

import numpy as np
import pytest

from knockon.numerics.packed_draws import count_words, pack_draws, unpack_draws


@pytest.mark.parametrize("draw_count", [1, 64, 65])
def test_pack_draws_round_trips_with_zero_padding(draw_count):
    draws = np.random.default_rng(0).random((draw_count, 5)) < 0.5
    words = pack_draws(draws)
    assert words.shape == (5, count_words(draw_count))
    assert np.bitwise_count(words).sum() == draws.sum()
    assert np.array_equal(unpack_draws(words, draw_count), draws.T)
