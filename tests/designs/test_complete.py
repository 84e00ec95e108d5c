"""Complete randomization."""

import numpy as np
import pytest

from knockon.designs import Complete
from tests.support.oracles import build_experiment


@pytest.mark.parametrize(("treatment", "expected_count"), [(None, 4), (np.arange(7) < 3, 3)])
def test_lottery_with_fractional_count_rounds_to_observed_or_nearest(treatment, expected_count):
    network = build_experiment(np.zeros((7, 7))).network
    assert Complete(0.5).lottery(network, treatment).treated_counts.tolist() == [expected_count]
