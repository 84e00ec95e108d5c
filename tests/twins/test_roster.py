"""Samples that keep the user's own units."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli


@pytest.fixture
def roster(example_experiment):
    """Ninety units with new ids, some missing cells, and values that the training data do not have."""
    units = example_experiment.units().head(90).drop(columns=["won", "minutes"])
    units["unit"] = "p" + units.unit
    units.loc[0, ["age", "male"]] = [45, 7]
    return units


def test_sample_with_roster_keeps_its_cells_and_ids(twin, roster):
    sample = ko.sample(twin, roster=roster, rng=0)
    pd.testing.assert_frame_equal(sample.units()[list(roster)], roster)
    assert set(sample.edges().source) <= set(roster.unit)


def test_sample_with_roster_keeps_extra_column_that_the_design_names(twin, roster):
    roster = roster.assign(ok=np.arange(90) < 9)
    sample = ko.sample(twin, Bernoulli(0.9, eligible="ok"), roster=roster, rng=0)
    assert 0 < sample.units().won.sum() <= 9


@pytest.mark.parametrize("name", ["age", "group"])
def test_sample_rejects_roster_without_required_column(twin, roster, name):
    with pytest.raises(ko.InputError, match=f"no column '{name}'"):
        ko.sample(twin, roster=roster.drop(columns=name))


def test_sample_rejects_roster_with_missing_value_code(twin, example_experiment):
    roster = example_experiment.units().fillna({"age": 999})
    with pytest.raises(ko.InputError, match="'age' of the roster has 999"):
        ko.sample(twin, roster=roster)
