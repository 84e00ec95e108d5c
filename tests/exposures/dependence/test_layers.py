"""The Aronow-Samii variance over sparse layers of pairs, compared with sums over all assignments."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knockon.designs import TwoStage
from knockon.estimators import ESTIMATORS, Analysis, Batch
from knockon.estimators.variance.aronow_samii import ExactAronowSamii, build_dependence
from knockon.estimators.variance.aronow_samii import build_aronow_samii_variance as build_variance
from tests.support.exposure_checks import assert_distribution_matches_enumeration
from tests.support.oracles import (
    DESIGNS,
    EXPOSURES,
    EnumeratedExperiment,
    build_experiment,
    compute_aronow_samii_variance,
    compute_complete_pmf,
    enumerated_experiments,
)

pytestmark = pytest.mark.slow

MAX_CHECKED_ESTIMAND_COUNT = 5


def build_analysis(case, exposure, **options):
    is_measured = np.isfinite(case.data.outcome)
    return Analysis.from_options(
        case.data.network, case.lottery, is_measured, exposure=exposure, min_probability=0, **options
    )


def build_exact_variance(analysis, estimand, use_young_bound):
    is_textbook = analysis.variance == "aronow-samii"
    dependence = analysis.once(build_dependence, estimand.exposures, is_textbook=is_textbook)
    return ExactAronowSamii(dependence, estimand, use_young_bound)


@pytest.mark.parametrize("design_name", DESIGNS)
@settings(max_examples=12)
@given(st.data(), st.sampled_from(EXPOSURES), st.booleans(), st.booleans())
def test_horvitz_thompson_and_its_variance_match_enumeration(
    design_name, data, exposure, use_young_bound, overlap
):
    # The two checks share one case, because enumerating the assignments is the main cost.
    case = data.draw(enumerated_experiments([design_name]))
    assert_sparse_variance_equals_dense_sum(case, exposure, use_young_bound)
    assert_unbiased_and_conservative(case, overlap)


def assert_sparse_variance_equals_dense_sum(case, exposure, use_young_bound):
    outcome_with_missing_value = np.append(case.data.outcome[:-1], np.nan)
    case = case._replace(data=replace(case.data, outcome=outcome_with_missing_value))
    analysis = build_analysis(case, exposure)
    estimands = [estimand for estimand in analysis.estimable if not estimand.is_within_arm]
    for estimand in estimands[:MAX_CHECKED_ESTIMAND_COUNT]:
        exposures = case.compute_exposures("" if estimand.is_own_treatment else exposure, case.support)
        in_arms = exposures[:, None, estimand.units] == estimand.arms
        observed_arms = in_arms[len(exposures) // 2]
        outcome = case.data.outcome[estimand.units]
        scores = observed_arms * outcome * estimand.weights * estimand.signs[:, None]
        [variance] = build_exact_variance(analysis, estimand, use_young_bound)(scores[None])
        expected = compute_aronow_samii_variance(
            in_arms, case.probabilities, observed_arms, outcome, use_young_bound=use_young_bound
        )
        assert variance == pytest.approx(expected, rel=1e-9, abs=1e-9)


def assert_unbiased_and_conservative(case, overlap):
    unit_count = len(case.weights)
    potential_outcomes = np.random.default_rng(0).normal(2, 1, (4, unit_count))
    outcomes = potential_outcomes[case.compute_exposures("any", case.support), np.arange(unit_count)]
    contrasts = ["spillover", "both", "d11-d10", "d00", "(d01 + d11) / 2 - d00"]
    analysis = build_analysis(case, "any", contrasts=contrasts, overlap=overlap, variance="aronow-samii")
    batch = Batch(analysis, case.support, outcomes)
    for estimand, row in zip(analysis.estimable, ESTIMATORS["horvitz-thompson"](batch), strict=True):
        unit_weights = 1 / (1 / estimand.probabilities).sum(axis=0) if overlap else None
        unit_effects = estimand.signs @ potential_outcomes[estimand.arms, estimand.units]
        true_effect = np.average(unit_effects, weights=unit_weights)
        assert case.probabilities @ row.estimate == pytest.approx(true_effect, abs=1e-9)

        view = batch.view(estimand)
        scores = view.arms * view.outcome[:, None] * estimand.weights * estimand.signs[:, None]
        variance_estimates = build_exact_variance(analysis, estimand, use_young_bound=True)(scores)
        true_variance = case.probabilities @ (row.estimate - true_effect) ** 2
        assert case.probabilities @ variance_estimates >= true_variance - 1e-9


@pytest.fixture(scope="module")
def blocked_two_stage_case():
    """Return six clusters of two units, in districts of two and four clusters, with all assignments."""
    group = np.arange(12) // 2
    district = np.array([0, 0, 1, 1, 1, 1])
    assignments = np.array(list(product([False, True], repeat=12)))
    treated_counts = assignments.reshape(-1, 6, 2).sum(axis=2)
    first_stage = compute_complete_pmf(treated_counts == 1, district, {0: 1, 1: 2})
    # Each of the three treated clusters treats one of its two units.
    second_stage = np.where((treated_counts < 2).all(axis=1), 1 / 2**3, 0)
    probabilities = first_stage * second_stage
    is_possible = probabilities > 0
    outcome = np.random.default_rng(0).normal(3, 1, 12)
    adjacency = (group[:, None] == group) & ~np.eye(12, dtype=bool) & (np.arange(12) % 5 > 0)
    data = build_experiment(
        adjacency, group=group, district=district[group], eligible=group >= 0, outcome=outcome
    )
    design = TwoStage([0, 0.5], block="district")
    return EnumeratedExperiment(data, design, assignments[is_possible], probabilities[is_possible], adjacency)


def test_blocked_two_stage_distribution_matches_enumeration(blocked_two_stage_case):
    assert_distribution_matches_enumeration(blocked_two_stage_case, blocked_two_stage_case.lottery, "any")


@pytest.mark.parametrize("method", ["aronow-samii", "guarded"])
def test_blocked_two_stage_variance_matches_enumeration(blocked_two_stage_case, method):
    case = blocked_two_stage_case
    analysis = build_analysis(case, "any", contrasts=["spillover", "direct"], variance=method)
    for estimand in analysis.estimands:
        in_arms = case.compute_exposures("any", case.support)[:, None, estimand.units] == estimand.arms
        observed_arms = in_arms[0]
        outcome = case.data.outcome[estimand.units]
        scores = observed_arms * outcome * estimand.weights * [[1], [-1]]
        compute_variance = build_variance(analysis, estimand, is_textbook=method == "aronow-samii")
        [variance] = compute_variance(scores[None])
        expected = compute_aronow_samii_variance(
            in_arms, case.probabilities, observed_arms, outcome, use_young_bound=method != "guarded"
        )
        assert variance == pytest.approx(expected)
