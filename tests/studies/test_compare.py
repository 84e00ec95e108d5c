import pytest

import knockon as ko
from knockon.designs import Bernoulli, Complete
from knockon.worlds import Dilated

pytestmark = pytest.mark.slow

WEIGHTING_ESTIMATORS = ["horvitz-thompson", "hajek", "wls"]


@pytest.fixture(scope="module", params=[Bernoulli(0.3), Complete(0.1), Complete(0.2, block="group")], ids=str)
def dilated_rows(request):
    """A comparison in the dilated-effects world of Aronow and Samii (2017), under each design."""
    estimators = [*WEIGHTING_ESTIMATORS, "difference-in-means"]
    comparison = ko.compare(Dilated(), request.param, groups=40, estimators=estimators, exposure="any", rng=0)
    return comparison.tidy().set_index(["estimator", "contrast"])


def test_compare_dilated_world_horvitz_thompson_is_unbiased(dilated_rows):
    rows = dilated_rows.loc["horvitz-thompson"].drop("global")
    assert (rows.bias.abs() < 3 * rows.bias_se).all()


def test_compare_dilated_world_weighting_estimators_are_valid(dilated_rows):
    rows = dilated_rows.loc[WEIGHTING_ESTIMATORS]
    assert (rows.bias.abs() < 0.03 * rows.truth).all()
    assert (rows.coverage >= 0.93).all()


def test_compare_dilated_world_difference_in_means_is_confounded(dilated_rows):
    row = dilated_rows.loc["difference-in-means", "spillover"]
    assert row.bias > 0.5 * row.truth
    assert row.coverage < 0.5
    assert not row.recommended


def test_compare_recommends_one_estimator_per_contrast(dilated_rows):
    assert (dilated_rows.recommended.groupby("contrast").sum() == 1).all()


def test_compare_twin_horvitz_thompson_is_unbiased_and_valid(twin, example_design):
    options = {"reps": 4000, "populations": 4, "refits": False, "rng": 0}
    rows = ko.compare(twin, example_design, estimators=["horvitz-thompson"], **options).tidy()
    rows = rows[rows.contrast != "global"]
    assert len(rows) == 4
    assert (rows.bias.abs() < 3 * rows.bias_se).all()
    assert (rows.coverage >= 0.93).all()
