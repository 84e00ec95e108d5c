"""Contrasts between the exposures of the default mapping, through `estimate`."""

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Complete
from tests.support.exposure_checks import build_weighted_experiment
from tests.support.oracles import estimate_rows


def test_estimate_with_other_control_negates_estimate_and_keeps_std_error():
    data = build_weighted_experiment()
    spillover = estimate_rows(data, Complete()).xs("spillover", level="contrast")
    rows = estimate_rows(data, Complete(), control="d01")
    reversed_spillover = rows.xs("d00-d01", level="contrast")
    np.testing.assert_allclose(reversed_spillover.estimate, -spillover.estimate)
    np.testing.assert_allclose(reversed_spillover.std_error, spillover.std_error)
    assert list(rows.loc["hajek"].index) == ["average-direct", "d00-d01", "d10-d01", "d11-d01", "global"]


def test_estimate_by_subgroup_equals_estimate_for_that_population():
    data = build_weighted_experiment()
    subgroup_rows = estimate_rows(data, Complete(), by="male")
    population_rows = estimate_rows(data, Complete(), population="male == 1")
    for (estimator, contrast), expected in population_rows.iterrows():
        row = subgroup_rows.loc[estimator, f"{contrast}[male=1]"]
        assert (row.estimate, row.std_error, row.units) == pytest.approx(
            (expected.estimate, expected.std_error, expected.units), nan_ok=True
        )
    assert len(subgroup_rows) == 3 * len(population_rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contrasts": ["d12-d00"]}, "The exposures are d00, d01, d10, d11"),
        ({"contrasts": ["d11*d00"]}, "Cannot read"),
        ({"contrasts": ["d11/0"]}, "Cannot read"),
        ({"contrasts": ["__import__('os')"]}, "Cannot read"),
        ({"contrasts": ["d11-d11"]}, "cancel"),
        ({"control": "none"}, "not one of the exposures"),
        ({"by": "weight"}, "no column"),
        ({"bandwidth": 2}, "bandwidth.*variance.*hac"),
    ],
)
def test_estimate_with_invalid_option_raises(options, message):
    with pytest.raises(ko.InputError, match=message):
        ko.estimate(build_weighted_experiment(), Complete(), **options)
