"""Bernoulli randomization."""

import numpy as np

from knockon.designs import Bernoulli
from tests.support.oracles import build_experiment


def test_lottery_with_text_block_ending_in_point_zero_keeps_blocks_distinct():
    network = build_experiment(np.zeros((4, 4)), release=["v1", "v1.0", "v1", "v1.0"]).network
    lottery = Bernoulli({"v1": 0.2, "v1.0": 0.7}, block="release").lottery(network)
    assert lottery.probabilities.tolist() == [0.2, 0.7, 0.2, 0.7]
