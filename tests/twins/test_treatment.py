"""The treated shares of a twin's default assignment."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from tests.support.oracles import draw_grouped_experiment


def test_sample_with_small_strata_keeps_treated_share(minimal_training):
    rng = np.random.default_rng(0)
    data = draw_grouped_experiment(
        rng, stratum=rng.integers(12, size=1200), treatment=rng.random(1200) < 0.15
    )
    units = ko.sample(ko.fit(data, block="stratum", rng=0), groups=200, rng=0).units()
    assert units.treatment.mean() == pytest.approx(data.treatment.mean(), abs=0.015)


def test_sample_does_not_give_large_groups_the_shares_of_tiny_groups(minimal_training):
    groups = np.repeat(np.arange(60), [1, 2, 3, 2, 50, 60] * 10)
    is_in_large_group = np.bincount(groups)[groups] > 3
    treatment = np.where(is_in_large_group, np.arange(len(groups)) % 10 < 3, groups % 4 == 0)
    twin = ko.fit(ko.read_experiment(pd.DataFrame({"group": groups, "treatment": treatment})), rng=0)
    treatment_by_group = ko.sample(twin, rng=0).units().groupby("group").treatment
    assert treatment_by_group.mean()[treatment_by_group.size() >= 30].between(0.27, 0.33).all()
