"""The global effect, a policy contrast: its population, its probabilities and when it has no estimate."""

import numpy as np
import pytest
from hypothesis import given, settings

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, GraphCluster
from knockon.estimands import ExposureContrast, PolicyContrast, define_estimands
from tests.support.formula_experiments import (
    FormulaWorld,
    make_grouped_table,
    make_linear_spillover_response,
    simulate_experiment,
)
from tests.support.oracles import (
    build_experiment,
    draw_adjacency,
    draw_grouped_experiment,
    enumerated_experiments,
    estimate_rows,
)

MIN_COVERAGE = 0.92


def test_define_estimands_trims_the_population_of_exposure_contrasts_only():
    network = draw_grouped_experiment(np.random.default_rng(0), 10, 12).network
    measured = np.ones(len(network), dtype=bool)
    spillover, global_effect = define_estimands(
        network, Bernoulli(0.5).lottery(network), measured, contrasts=["spillover", "global"]
    )
    assert isinstance(spillover, ExposureContrast)
    assert isinstance(global_effect, PolicyContrast)
    # The probability of d00 is 2 ** -(degree + 1), which must be at least 0.01.
    is_comparable = (network.degree >= 1) & (network.degree <= 5)
    np.testing.assert_array_equal(spillover.population, np.flatnonzero(is_comparable))
    assert len(global_effect.units) < len(global_effect.population) == len(network)


@pytest.mark.slow
@settings(max_examples=25)
@given(enumerated_experiments())
def test_global_contrast_has_the_probabilities_of_closed_neighbourhoods(case):
    (estimand,) = define_estimands(
        case.data.network, case.lottery, np.isfinite(case.data.outcome), contrasts=["global"]
    )
    closed_adjacency = (case.weights > 0) | np.eye(len(case.weights), dtype=bool)
    treated_counts = case.support @ closed_adjacency.T.astype(int)
    eligible_counts = closed_adjacency @ case.lottery.eligible.astype(int)
    all_treated_probability = case.probabilities @ (treated_counts == eligible_counts)
    none_treated_probability = case.probabilities @ (treated_counts == 0)
    expected = np.minimum(all_treated_probability, none_treated_probability)
    is_affected = eligible_counts > 0
    np.testing.assert_array_equal(estimand.population, np.flatnonzero(is_affected))
    np.testing.assert_allclose(estimand.min_arm_probabilities[is_affected], expected[is_affected], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("design", [Bernoulli(0.5), GraphCluster(0.5, size=6), Cluster(0.5)], ids=str)
def test_global_intervals_cover_a_response_linear_in_treated_neighbours(design):
    world = FormulaWorld(lambda rng: draw_grouped_experiment(rng, 40, 12), make_linear_spillover_response)
    estimators = ["horvitz-thompson", "hajek", "wls", "exposure-regression"]
    rows = ko.compare(
        world, design, contrasts=["global"], estimators=estimators, reps=600, populations=4, rng=0
    ).tidy()
    assert rows.coverage.min() > MIN_COVERAGE
    assert rows.failures.max() < 30


@pytest.mark.slow
def test_global_intervals_of_unweighted_estimators_cover_when_degree_predicts_the_effect():
    world = FormulaWorld(
        lambda rng: build_experiment(draw_adjacency(600, 3, rng), "undirected"),
        make_linear_spillover_response,
    )
    rows = ko.compare(world, Bernoulli(0.5), contrasts=["global"], reps=400, populations=4, rng=0).tidy()
    assert rows.coverage.min() > MIN_COVERAGE


@pytest.fixture(scope="module")
def low_saturation_experiment():
    """Few units have a fully treated neighbourhood under `Complete(0.2)`."""
    rng = np.random.default_rng(0)
    data = build_experiment(draw_adjacency(1200, 4, rng), "undirected")
    return simulate_experiment(data, Complete(0.2), make_linear_spillover_response(data.network, rng), rng)


@pytest.fixture(scope="module")
def unreached_global_rows(low_saturation_experiment):
    return estimate_rows(low_saturation_experiment, Complete(0.2)).xs("global", level="contrast")


def test_unreached_global_contrast_has_no_comparison_of_means(unreached_global_rows):
    rows = unreached_global_rows.drop("exposure-regression")
    assert rows.estimate.isna().all()
    assert rows.note.str.contains("does not reach").all()


def test_unreached_global_contrast_is_extrapolated_by_exposure_regression(
    low_saturation_experiment, unreached_global_rows
):
    row = unreached_global_rows.loc["exposure-regression"]
    assert row.conf_low < 1 + 0.5 * low_saturation_experiment.network.degree.mean() < row.conf_high
    assert "extrapolates" in row.note


def test_unreached_global_contrast_is_estimated_with_a_stated_mapping(low_saturation_experiment):
    assert estimate_rows(low_saturation_experiment, Complete(0.2), exposure="any").estimate.notna().all()


@pytest.fixture(scope="module")
def group_spillover_experiment():
    """Groups of three without ties, under `Bernoulli(0.5)`. The global effect is 4."""
    rng = np.random.default_rng(1)
    data = make_grouped_table(500, 3)

    def compute_outcome(treatment):
        return treatment + 3 * data.network.average_groups(treatment) ** 2 + rng.normal(size=1500)

    return simulate_experiment(data, Bernoulli(0.5), compute_outcome, rng)


def test_global_contrast_without_ties_compares_whole_groups(group_spillover_experiment):
    row = estimate_rows(group_spillover_experiment, Bernoulli(0.5), contrasts=["global"]).loc[
        "hajek", "global"
    ]
    assert row.conf_low < 4 < row.conf_high < row.conf_low + 1


def test_global_contrast_without_spillovers_equals_the_direct_effect(group_spillover_experiment):
    rows = estimate_rows(
        group_spillover_experiment, Bernoulli(0.5), contrasts=["global", "average-direct"], exposure="own"
    )
    estimates = rows.estimate["hajek"]
    assert estimates["global"] == pytest.approx(estimates["average-direct"])
