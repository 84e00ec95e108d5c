"""Closed-form exposure probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from knockon.designs import Cluster, Complete, TwoStage
from tests.support.exposure_checks import assert_distribution_matches_enumeration
from tests.support.oracles import DESIGNS, EXPOSURES, build_experiment, enumerated_experiments, estimate_rows


@pytest.mark.slow
@pytest.mark.parametrize("design_name", DESIGNS)
@settings(max_examples=5)
@given(st.data())
def test_exact_distribution_matches_enumeration(design_name, data):
    case = data.draw(enumerated_experiments([design_name]))
    lottery = case.lottery
    for exposure in EXPOSURES:
        note(exposure)
        assert_distribution_matches_enumeration(case, lottery, exposure)


def test_estimate_with_fixed_group_share_equals_cluster_analysis():
    rng = np.random.default_rng(0)
    group = np.arange(200) // 10
    is_high_saturation = rng.permutation(20) < 10
    treated_counts = np.where(is_high_saturation, 6, 2)
    treatment = np.concatenate([rng.permutation(10) < count for count in treated_counts])
    outcome = rng.normal(size=20)[group] + rng.normal(size=200)
    data = build_experiment(np.eye(200, k=1), group=group, treatment=treatment, outcome=outcome)
    cluster_data = replace(data, treatment=is_high_saturation[group])
    options = {"exposure": "group:0.4", "ignore_own": True, "estimators": ["hajek"]}

    row = estimate_rows(data, TwoStage([0.2, 0.6]), **options).loc["hajek", "d1-d0"]
    expected = estimate_rows(cluster_data, Cluster(0.5), **options).loc["hajek", "d1-d0"]
    assert (row.estimate, row.std_error) == pytest.approx((expected.estimate, expected.std_error))
    # Blocking by group makes the only term constant, which must not raise.
    assert not estimate_rows(data, Complete(block="group"), **options).empty
