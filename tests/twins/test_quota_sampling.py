"""Samples with a `mix`."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko


def test_sample_with_mix_meets_shares_in_every_group(twin):
    units = ko.sample(twin, groups=6, size=100, mix={"male": 0.3, "age >= 11": 0.5}, rng=0).units()
    assert units.groupby("group").male.mean().between(0.26, 0.34).all()
    assert (units.age >= 11).groupby(units.group).mean().between(0.46, 0.54).all()


def test_sample_with_share_of_one_gives_only_that_level(twin):
    units = ko.sample(twin, groups=2, mix={"Male:0": 1}, rng=0).units()
    assert set(units.male.dropna()) == {0}


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ({"male": 70}, "from 0 to 1"),
        ({1: 0.5}, "maps conditions to shares"),
        ({"age": 0.5}, "not yes/no"),
        ({"male:2": 0.5}, "no male of '2'"),
        ({"girl": 0.5}, "girl"),
        ({"male": 0.9, "male == 0": 0.9}, "No combination"),
        ({"age > 90": 0.5}, "No combination"),
    ],
)
def test_sample_rejects_invalid_or_infeasible_mix(twin, mix, message):
    with pytest.raises(ko.InputError, match=message):
        ko.sample(twin, groups=2, mix=mix, rng=0)


def test_sample_with_mix_applies_to_group_level_columns_and_strata(minimal_training):
    rng = np.random.default_rng(0)
    index = np.arange(800)
    table = pd.DataFrame(
        {
            "group": index // 20,
            "urban": index < 200,
            "sex": rng.choice(["F", "M"], 800),
            "treatment": index % 2,
        }
    )
    twin = ko.fit(ko.read_experiment(table), block="sex", rng=0)
    units = ko.sample(twin, groups=20, mix={"urban": 0.75, "sex:F": 0.8}, rng=0).units()
    assert units.groupby("group").urban.mean().value_counts().to_dict() == {1: 15, 0: 5}
    assert (units.sex == "F").mean() == 0.8
