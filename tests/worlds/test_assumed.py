import numpy as np
import pytest

import knockon as ko
from knockon.worlds import Assumed, PopulationSpec


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direct": np.nan}, "got direct=nan"),
        ({"sd": 0}, "got sd=0"),
        ({"icc": 1}, "got icc=1"),
    ],
)
def test_assumed_invalid_parameter_raises(options, message):
    with pytest.raises(ko.InputError, match=message):
        Assumed(**options)


def test_assumed_draw_with_icc_and_one_group_raises():
    with pytest.raises(ko.InputError, match="requires several groups"):
        Assumed(icc=0.2).draw(PopulationSpec(size=10), np.random.default_rng(0))
