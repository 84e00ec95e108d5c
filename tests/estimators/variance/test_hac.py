import numpy as np
import pytest

import knockon as ko
from knockon.designs import Complete
from knockon.estimators.variance import hac
from tests.support.oracles import build_experiment, estimate_rows


def test_hac_negative_variance_falls_back_to_overlap_kernel():
    cycle = np.roll(np.eye(40, dtype=bool), 1, axis=1)
    data = build_experiment(cycle, "undirected", treatment=np.arange(40) < 20, outcome=np.arange(40) % 2)
    rows = estimate_rows(
        data,
        Complete(),
        estimators=["hajek", "ols"],
        contrasts=["average-direct"],
        variance="hac",
        bandwidth=1,
        check=False,
    )
    assert (rows.std_error > 0).all()
    assert rows.note.str.contains("overlap kernel").all()


def test_hac_too_many_neighbourhood_entries_raises(network_experiment, monkeypatch):
    monkeypatch.setattr(hac, "MAX_NEIGHBOURHOOD_ENTRIES", 100)
    with pytest.raises(ko.InputError, match=r"within 3 ties.*smaller `bandwidth`"):
        ko.estimate(network_experiment, Complete(), variance="hac", bandwidth=3)


@pytest.mark.parametrize("limit_name", ["MAX_COMPONENT_SIZE", "MAX_KERNEL_ELEMENTS"])
def test_hac_psd_large_component_raises_before_building_kernel(network_experiment, monkeypatch, limit_name):
    monkeypatch.setattr(hac, limit_name, 100)
    monkeypatch.setattr(hac, "NetworkHAC", None)
    with pytest.raises(ko.InputError, match="requires connected components"):
        ko.estimate(network_experiment, Complete(), variance="hac-psd")
