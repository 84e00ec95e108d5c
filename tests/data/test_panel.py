import pickle

import numpy as np
import pytest

import knockon as ko
from tests.support.panel_tables import LONG_TABLE, OUTCOME, TREATMENT


def test_from_arrays_with_large_offset_keeps_variance_precision():
    series = ko.Panel.from_arrays(OUTCOME + 1e9, TREATMENT).outcomes[0]
    np.testing.assert_allclose(series.overall.variance, OUTCOME.var(axis=0), rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "ho-cmp"])
def test_rollout_result_after_pickling_gives_same_path(method):
    result = ko.rollout(ko.read_panel(LONG_TABLE), method=["auto", "ho-cmp"])
    restored = pickle.loads(pickle.dumps(result))
    shares = np.linspace(0, 0.5, 12)
    assert restored.path(shares, method=method).equals(result.path(shares, method=method))
