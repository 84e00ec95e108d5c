"""One test for each rule of `SelectionPolicy`, on estimators whose coverage and RMSE are known exactly."""

import numpy as np
import pandas as pd
import pytest

from knockon.simulation.policy import SelectionPolicy
from tests.support.simulation import ExactEstimator, build_exact_performance

POLICY = SelectionPolicy()
BOTH_CANDIDATES = np.array([True, True])

# With 2,000 replications, 1.645 Monte Carlo errors of the coverage are about 0.01.
SIGNIFICANTLY_VALID = 0.95
BARELY_VALID = 0.934
BARELY_INVALID = 0.926
SIGNIFICANTLY_INVALID = 0.91


@pytest.fixture(scope="module")
def four_validity_levels():
    return build_exact_performance(
        significantly_valid=ExactEstimator(SIGNIFICANTLY_VALID),
        barely_valid=ExactEstimator(BARELY_VALID),
        barely_invalid=ExactEstimator(BARELY_INVALID),
        significantly_invalid=ExactEstimator(SIGNIFICANTLY_INVALID),
    )


def test_is_significantly_valid_requires_coverage_above_margin(four_validity_levels):
    assert POLICY.is_significantly_valid(four_validity_levels).tolist() == [True, False, False, False]


def test_is_valid_requires_min_coverage(four_validity_levels):
    assert POLICY.is_valid(four_validity_levels).tolist() == [True, True, False, False]


def test_is_plausibly_valid_allows_shortfall_within_margin(four_validity_levels):
    assert POLICY.is_plausibly_valid(four_validity_levels).tolist() == [True, True, True, False]


def test_is_valid_uses_min_coverage_of_policy(four_validity_levels):
    assert SelectionPolicy(min_coverage=0.9).is_valid(four_validity_levels).all()


def test_has_few_failures_above_max_failure_rate_makes_estimator_invalid():
    performance = build_exact_performance(
        rarely_failing=ExactEstimator(0.99, failure_rate=0.04),
        often_failing=ExactEstimator(0.99, failure_rate=0.06),
    )
    assert POLICY.has_few_failures(performance).tolist() == [True, False]
    assert POLICY.is_plausibly_valid(performance).tolist() == [True, False]


def test_compute_coverage_error_all_covered_gives_binomial_error():
    performance = build_exact_performance(20, conservative=ExactEstimator(0.999))
    assert performance.coverage.std_error == 0
    assert POLICY.compute_coverage_error(performance) == pytest.approx(np.sqrt(0.93 * 0.07 / 20))


def test_is_noisy_marks_inconclusive_coverage(four_validity_levels):
    assert POLICY.is_noisy(four_validity_levels).tolist() == [False, True, True, False]


@pytest.mark.parametrize(("replication_count", "expected"), [(30, True), (100, False)])
def test_is_noisy_marks_imprecise_rmse(replication_count, expected):
    performance = build_exact_performance(replication_count, invalid=ExactEstimator(0.3))
    assert POLICY.is_noisy(performance).item() == expected


def test_find_rmse_wins_ignores_differences_within_tied_ratio():
    performance = build_exact_performance(
        best=ExactEstimator(0.95),
        tied=ExactEstimator(0.95, rmse=1.015),
        worse=ExactEstimator(0.95, rmse=1.03),
    )
    assert np.argwhere(POLICY.find_rmse_wins(performance)).tolist() == [[0, 2]]


def test_is_acceptable_compares_rmse_with_significantly_valid_estimators_only():
    performance = build_exact_performance(
        invalid=ExactEstimator(SIGNIFICANTLY_INVALID, rmse=0.5),
        barely_valid=ExactEstimator(BARELY_VALID, rmse=0.5),
        best=ExactEstimator(SIGNIFICANTLY_VALID),
        within_ratio=ExactEstimator(BARELY_INVALID, rmse=1.09),
        beyond_ratio=ExactEstimator(SIGNIFICANTLY_VALID, rmse=1.11),
    )
    assert POLICY.is_acceptable(performance).tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("acceptable_count", "refit_count", "expected"), [(2, 5, False), (3, 5, True), (2, 4, True), (0, 0, True)]
)
def test_is_stable_on_refits_requires_half(acceptable_count, refit_count, expected):
    assert POLICY.is_stable_on_refits(np.array([acceptable_count]), refit_count).item() == expected


def test_prefer_narrow_intervals_drops_candidates_beyond_width_ratio():
    performance = build_exact_performance(
        excluded=ExactEstimator(0.5),
        narrowest=ExactEstimator(0.95),
        similar=ExactEstimator(0.965),
        wide=ExactEstimator(0.975),
    )
    is_candidate = np.array([False, True, True, True])
    assert POLICY.prefer_narrow_intervals(performance, is_candidate).tolist() == [False, True, True, False]


@pytest.mark.parametrize(("narrow_rmse", "expected_index"), [(1.01, 1), (1.03, 0)])
def test_select_lowest_rmse_prefers_narrow_intervals_only_in_tie(narrow_rmse, expected_index):
    performance = build_exact_performance(
        wide=ExactEstimator(0.999), narrow=ExactEstimator(0.95, narrow_rmse)
    )
    assert POLICY.select_lowest_rmse(performance, BOTH_CANDIDATES) == expected_index


@pytest.mark.parametrize(
    ("alternative", "expected_index"),
    [
        pytest.param(ExactEstimator(SIGNIFICANTLY_VALID, rmse=1.19), 1, id="within-limits"),
        pytest.param(ExactEstimator(SIGNIFICANTLY_VALID, rmse=1.21), 0, id="rmse-too-high"),
        pytest.param(ExactEstimator(0.999, rmse=1.05), 0, id="intervals-too-wide"),
        pytest.param(ExactEstimator(BARELY_VALID, rmse=1.05), 0, id="not-significantly-valid"),
    ],
)
def test_prefer_significant_validity_switches_only_within_limits(alternative, expected_index):
    performance = build_exact_performance(selected=ExactEstimator(BARELY_VALID), alternative=alternative)
    assert POLICY.prefer_significant_validity(performance, BOTH_CANDIDATES, 0) == expected_index


@pytest.fixture
def grid_rows():
    return pd.DataFrame(
        [
            ("borderline", 0.925, True),
            ("borderline", 0.928, True),
            ("uneven", 0.94, True),
            ("uneven", 0.5, False),
            ("invalid", 0.5, False),
            ("invalid", 0.5, False),
        ],
        columns=["estimator", "coverage", "is_plausibly_valid"],
    )


def test_count_valid_scenarios_counts_plausible_validity(grid_rows):
    assert POLICY.count_valid_scenarios(grid_rows).to_dict() == {"borderline": 2, "uneven": 1, "invalid": 0}


def test_has_valid_mean_coverage_averages_plausibly_valid_scenarios(grid_rows):
    expected = {"borderline": False, "uneven": True, "invalid": False}
    assert POLICY.has_valid_mean_coverage(grid_rows).to_dict() == expected


def test_has_valid_pooled_coverage_averages_sizes():
    small = build_exact_performance(valid=ExactEstimator(0.92), invalid=ExactEstimator(0.92))
    large = build_exact_performance(valid=ExactEstimator(0.95), invalid=ExactEstimator(0.935))
    assert POLICY.has_valid_pooled_coverage([small, large]).tolist() == [True, False]


def test_controls_false_positives_requires_plausible_validity(four_validity_levels):
    assert POLICY.controls_false_positives(four_validity_levels).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("coverage", "null_coverage", "has_valid_pooled_coverage", "expected"),
    [
        (BARELY_VALID, SIGNIFICANTLY_VALID, False, True),
        (BARELY_INVALID, SIGNIFICANTLY_VALID, False, False),
        (BARELY_INVALID, SIGNIFICANTLY_VALID, True, True),
        (SIGNIFICANTLY_INVALID, SIGNIFICANTLY_VALID, True, False),
        (SIGNIFICANTLY_VALID, SIGNIFICANTLY_INVALID, True, False),
    ],
)
def test_is_valid_for_plan_combines_own_pooled_and_null_coverage(
    coverage, null_coverage, has_valid_pooled_coverage, expected
):
    performance = build_exact_performance(estimator=ExactEstimator(coverage))
    null_performance = build_exact_performance(estimator=ExactEstimator(null_coverage))
    is_valid = POLICY.is_valid_for_plan(performance, null_performance, np.array([has_valid_pooled_coverage]))
    assert is_valid.item() == expected
