"""Each step of the default interval, on inputs whose results are derived in the test."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from knockon.estimators import Row
from knockon.estimators.variance import guarded
from knockon.estimators.variance.guarded import GuardConfig


def make_single_arm_estimand(probabilities, sign=1.0):
    """Return the attributes that the steps read, for the mean of one arm over equally weighted units."""
    probabilities = np.array([probabilities])
    importance = np.full(probabilities.size, 1 / probabilities.size)
    return SimpleNamespace(
        probabilities=probabilities,
        population_weights=importance,
        weights=importance / probabilities,
        signs=np.array([sign]),
    )


def test_fall_back_to_pooled_replaces_only_zero_variance():
    variance, is_replaced = guarded.fall_back_to_pooled(
        np.array([0, 1e-13, 0.1, np.nan]), np.full(4, 2.0), 1e-12
    )
    assert_array_equal(variance, [2, 2, 0.1, np.nan])
    assert_array_equal(is_replaced, [True, True, False, False])


def test_floor_at_hac_raises_only_smaller_variances():
    variances = np.array([[1.0, 5.0], [-1.0, 2.0]])
    assert_array_equal(guarded.floor_at_hac(variances, np.array([3.0, -4.0])), [[3, 5], [3, 2]])


def test_floor_hac_at_hc2_raises_negative_and_small_variances():
    assert_array_equal(guarded.floor_hac_at_hc2(np.array([-1.0, 1.0, 3.0]), np.full(3, 2.0)), [2, 2, 3])


def test_fall_back_to_independent_uses_larger_of_hc2_and_sum_of_squares():
    variances = np.array([[-1.0, 0.0, 0.5]])
    hc2_variance = np.array([30.0, 2.0, 2.0])
    terms = np.broadcast_to([[3.0, 0.0], [0.0, -4.0]], (1, 3, 2, 2))
    replaced, is_replaced = guarded.fall_back_to_independent(variances, hc2_variance, terms)
    assert_array_equal(replaced, [[30, 3**2 + 4**2, 0.5]])
    assert_array_equal(is_replaced, [[True, True, False]])


def test_floor_at_hc2_share_default_is_half():
    assert_array_equal(guarded.floor_at_hc2_share(np.array([1.0, 3.0]), np.array([4.0, 4.0])), [2, 3])


def test_compute_weight_inflation_exceeds_one_only_if_large_weights_are_missed():
    estimand = make_single_arm_estimand([0.5, 0.1])  # weights 1 and 5, whose expected sum of squares is 3
    is_exposed = np.array([[True, False], [True, True], [False, False]])
    inflation = guarded.compute_weight_inflation(estimand, is_exposed[:, None] * estimand.weights)
    assert_allclose(inflation, [np.sqrt(3), 1, 1])


@pytest.mark.parametrize("draw_count", [200, 800])
def test_estimate_monte_carlo_variance_falls_with_root_of_draw_count(draw_count):
    terms = np.array([[[1.0, 0.0], [0.0, -2.0]]])
    probabilities = np.array([[0.5, 0.5], [0.25, 0.25]])
    expected = (1 / 0.5 + 4 / 0.25) * np.sqrt(2 / draw_count)
    assert_allclose(guarded.estimate_monte_carlo_variance(terms, probabilities, draw_count), [expected])


def test_estimate_group_variance_is_excess_of_clustered_variance():
    scores = np.array([[1.0, 1.0, -1.0, -1.0], [1.0, -1.0, 1.0, -1.0]])  # group totals are +-2, then zero
    excess = guarded.estimate_group_variance(np.array([[3.0, 3.0]]), scores, np.array([0, 0, 1, 1]), 2)
    assert_array_equal(excess, [[8 - 3, 0]])


def test_estimate_trend_variance_is_unobserved_variance_of_the_trend():
    probabilities = np.array([0.8, 0.4, 0.01])
    estimand = make_single_arm_estimand(probabilities, sign=2.0)
    is_exposed = np.array([[True, True, False], [True, True, True]])
    trend = 3 * (np.log(probabilities) - np.log(probabilities).mean())
    squared_terms = (2 * estimand.weights[0] * trend) ** 2
    unobserved_variance = probabilities @ squared_terms - is_exposed[0] @ squared_terms
    actual = guarded.estimate_trend_variance(estimand, is_exposed, is_exposed * trend)
    assert_allclose(actual, [unobserved_variance, 0])


def test_estimate_trend_variance_equal_probabilities_is_zero():
    estimand = make_single_arm_estimand([0.3, 0.3, 0.3])
    actual = guarded.estimate_trend_variance(
        estimand, np.array([[True, True, False]]), np.array([[1.0, -1, 0]])
    )
    assert_array_equal(actual, [0])


def test_compute_heavy_tail_strength_rises_from_zero_with_kurtosis():
    assert_allclose(guarded.compute_heavy_tail_strength(np.array([0.0, 2.0, 18.0])), [0, 0.5, 0.9])


@pytest.mark.parametrize(
    ("variance", "df", "excess_kurtosis", "strength", "expected"),
    [
        pytest.param(1, 30, 0, 1, 3, id="equal-df"),
        pytest.param(1, 90, 0, 1, 2, id="more-df"),
        pytest.param(1, 90, 4, 1, 3, id="kurtosis-reduces-df"),
        pytest.param(1, 30, 0, 0.5, 2, id="half-strength"),
        pytest.param(7, 30, 0, 1, 7, id="never-lowers"),
    ],
)
def test_shrink_toward_pooled_weights_by_degrees_of_freedom(
    variance, df, excess_kurtosis, strength, expected
):
    pooled_variance = 5
    actual = guarded.shrink_toward_pooled(variance, df, pooled_variance, excess_kurtosis, strength)
    assert actual == pytest.approx(expected)


def test_compute_skewness_inflation_is_symmetric_and_capped():
    inflation = guarded.compute_skewness_inflation(np.array([0, 0.1, -0.1, 5]))
    assert_allclose(np.sqrt(inflation), [1, 1.02, 1.02, 1.12])


def test_compute_skewness_inflation_scales_with_strength_and_config():
    config = GuardConfig(skewness_coefficient=10, max_skewness_widening=1)
    inflation = guarded.compute_skewness_inflation(np.array([0.1, 5]), strength=0.5, config=config)
    assert_allclose(np.sqrt(inflation), [1.05, 1.5])


@pytest.mark.parametrize(("unreached_share", "expected"), [(0.0, 0), (0.1, [0.4, 0.1])])
def test_compute_bias_bound_is_unreached_share_of_outcome_range(unreached_share, expected):
    estimand = SimpleNamespace(unreached_share=unreached_share, scope=np.array([True, True, False]))
    outcome = np.array([[1, 5, np.nan], [2, 1, 100]])
    assert_allclose(guarded.compute_bias_bound(estimand, outcome), expected)


def test_take_wider_interval_selects_in_each_replication():
    estimate = np.array([1.0, 1.0])
    unshrunk = Row.of("effect", estimate, np.array([1.0, 9.0]))
    shrunk = Row.of("effect", estimate, np.array([4.0, 4.0]))
    expected = Row.of("effect", estimate, np.array([4.0, 9.0]))
    actual = guarded.take_wider_interval(unshrunk, shrunk)
    assert_array_equal(actual.conf_low, expected.conf_low)
    assert_array_equal(actual.conf_high, expected.conf_high)
    assert_array_equal(actual.p_value, expected.p_value)
