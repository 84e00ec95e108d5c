from typing import get_args

import numpy as np
import pytest

from knockon.designs import Complete
from knockon.estimators import Batch, Variance
from knockon.estimators.base import VARIANCES_WITH_BANDWIDTH
from knockon.estimators.variance import VARIANCE_METHODS, get_variance_method
from knockon.estimators.variance.guarded import GuardConfig
from knockon.estimators.variance.guarded_method import GuardedMethod
from tests.support.estimator_data import build_analysis, stack_rows


def test_variance_methods_has_every_option_value():
    assert tuple(VARIANCE_METHODS) == get_args(Variance.__value__)


@pytest.mark.parametrize(
    ("name", "expected_properties"),
    [
        ("guarded", ["is_guarded"]),
        ("aronow-samii", []),
        ("hac", ["is_network_hac"]),
        ("hac-psd", ["is_network_hac"]),
    ],
)
def test_get_variance_method_declares_its_properties(network_experiment, name, expected_properties):
    method = get_variance_method(build_analysis(network_experiment, Complete(), variance=name))
    assert [key for key in ("is_guarded", "is_network_hac") if getattr(method, key)] == expected_properties
    assert method.is_network_hac == (name in VARIANCES_WITH_BANDWIDTH)


def test_guarded_method_config_changes_interval_but_not_standard_error(network_experiment, monkeypatch):
    data = network_experiment
    analysis = build_analysis(data, Complete(), contrasts=["spillover"])
    default = stack_rows("hajek", Batch(analysis, data.treatment[None], data.outcome[None]))
    monkeypatch.setitem(VARIANCE_METHODS, "guarded", GuardedMethod(GuardConfig(min_hc2_share=100)))
    configured = stack_rows("hajek", Batch(analysis, data.treatment[None], data.outcome[None]))
    np.testing.assert_array_equal(configured["std_error"], default["std_error"])
    assert configured["conf_high"] - configured["estimate"] > 3 * (default["conf_high"] - default["estimate"])
