import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knockon.simulation.policy import DEFAULT_POLICY
from knockon.simulation.selection import (
    AgreementCount,
    RejectionReason,
    evaluate_scenario,
    select_across_scenarios,
)
from knockon.studies.notes import format_recommendation, format_selection_reason, format_stability
from tests.support.simulation import (
    ExactEstimator,
    NormalEstimator,
    build_exact_performance,
    evaluate_estimators,
)

CALIBRATED = NormalEstimator(sd=1, std_error=1)
CONSERVATIVE = NormalEstimator(sd=1, std_error=1.1)
OVERCONFIDENT = NormalEstimator(sd=0.5, std_error=0.2)
BORDERLINE = NormalEstimator(sd=0.5, std_error=0.465)
PRECISE = NormalEstimator(sd=0.5, std_error=0.52)


def get_rejection_reasons(selection):
    return {summary.estimator: reason for summary, reason in selection.evidence.rejected}


def test_evaluate_scenario_prefers_coverage_to_rmse():
    imprecise = NormalEstimator(sd=2, std_error=2)
    selection = evaluate_estimators(
        overconfident=OVERCONFIDENT, first=CALIBRATED, second=CALIBRATED, imprecise=imprecise
    ).selection
    assert {selection.estimator, *selection.tied_estimators} == {"first", "second"}
    assert get_rejection_reasons(selection) == {"overconfident": RejectionReason.LOW_COVERAGE}
    assert "overconfident has a lower RMSE but covers only" in format_selection_reason(selection)
    assert "It is a tie for effect." in format_stability([selection])


@pytest.mark.parametrize(
    ("rejected", "expected_reason", "expected_phrase"),
    [
        (
            ExactEstimator(0.95, rmse=0.5, failure_rate=0.1),
            RejectionReason.TOO_MANY_FAILURES,
            "fails in 10.0% of runs",
        ),
        (ExactEstimator(0.999, rmse=0.99), RejectionReason.WIDER_INTERVALS, "wider intervals"),
    ],
)
def test_evaluate_scenario_records_why_lower_rmse_was_rejected(rejected, expected_reason, expected_phrase):
    runs = build_exact_performance(rejected=rejected, calibrated=ExactEstimator(0.95)).runs
    selection = evaluate_scenario("effect", runs).selection
    assert get_rejection_reasons(selection) == {"rejected": expected_reason}
    assert format_selection_reason(selection).endswith(f"rejected has a lower RMSE but {expected_phrase}.")


def test_evaluate_scenario_no_valid_estimator_selects_highest_coverage():
    selection = evaluate_estimators(overconfident=OVERCONFIDENT, biased=CALIBRATED._replace(bias=3)).selection
    assert selection.estimator == "overconfident"
    assert not selection.is_valid
    assert format_recommendation([selection]) == "No estimator gives reliable intervals for effect."


@given(
    st.lists(
        st.builds(NormalEstimator, sd=st.floats(0.2, 2), std_error=st.floats(0.2, 2), bias=st.floats(0, 1)),
        min_size=1,
        max_size=5,
    )
)
def test_evaluate_scenario_selects_valid_estimator_whenever_one_exists(estimators):
    refit_change = [np.linspace(0, 2, len(estimators)), np.ones(len(estimators))]
    estimators_by_name = {f"estimator_{index}": estimator for index, estimator in enumerate(estimators)}
    rows = evaluate_estimators(300, [refit_change], **estimators_by_name).rows
    is_valid = rows.coverage >= 0.93
    assert is_valid[rows.recommended].item() == is_valid.any()


@pytest.mark.parametrize(("replication_count", "is_noisy"), [(20, True), (2000, False)])
def test_evaluate_scenario_few_replications_are_noisy_despite_full_coverage(replication_count, is_noisy):
    evaluation = evaluate_estimators(replication_count, wide=NormalEstimator(sd=1, std_error=3))
    assert evaluation.rows.coverage.item() == 1
    assert evaluation.rows.noisy.item() == is_noisy
    assert ("too noisy" in format_stability([evaluation.selection])) == is_noisy


def test_evaluate_scenario_prefers_significant_coverage_within_rmse_ratio():
    evaluation = evaluate_estimators(borderline=BORDERLINE, valid=NormalEstimator(sd=0.56, std_error=0.6))
    assert evaluation.selection.estimator == "valid"


def test_evaluate_scenario_keeps_borderline_coverage_beyond_rmse_ratio():
    selection = evaluate_estimators(borderline=BORDERLINE, conservative=CONSERVATIVE).selection
    assert selection.estimator == "borderline"
    assert selection.is_valid
    assert selection.is_noisy


def select_with_biased_refits(biased_refit_count):
    """Return the selection if `biased_refit_count` of five refits add a bias to the precise estimator."""
    bias_shifts = [0.6 if index < biased_refit_count else 0 for index in range(5)]
    refit_changes = [[[bias_shift, 0], [1, 1]] for bias_shift in bias_shifts]
    return evaluate_estimators(
        refit_changes=refit_changes, precise=PRECISE, conservative=CONSERVATIVE
    ).selection


@pytest.mark.parametrize(("biased_refit_count", "is_stable"), [(0, True), (1, False)])
def test_evaluate_scenario_counts_acceptable_refits(biased_refit_count, is_stable):
    selection = select_with_biased_refits(biased_refit_count)
    assert selection.estimator == "precise"
    assert selection.refit_agreement == AgreementCount(5 - biased_refit_count, 5)
    assert selection.is_stable is is_stable


def test_evaluate_scenario_rejects_estimator_that_is_biased_on_most_refits():
    selection = select_with_biased_refits(4)
    assert selection.estimator == "conservative"
    assert get_rejection_reasons(selection) == {"precise": RejectionReason.UNSTABLE_ON_REFITS}
    assert "holds on only 1 of 5 refitted twins" in format_selection_reason(selection)


def test_evaluate_scenario_no_valid_estimator_still_counts_refits():
    neutral_change = [[0], [1]]
    selection = evaluate_estimators(refit_changes=[neutral_change] * 3, overconfident=OVERCONFIDENT).selection
    assert not selection.is_valid
    assert selection.refit_agreement == AgreementCount(0, 3)
    assert selection.is_stable is False


def evaluate_with_bias(bias):
    imprecise = NormalEstimator(sd=2, std_error=2.2)
    return evaluate_estimators(
        precise=PRECISE._replace(bias=bias), conservative=CONSERVATIVE, imprecise=imprecise
    )


def test_select_across_scenarios_all_valid_selects_lowest_rmse():
    assert select_across_scenarios([evaluate_with_bias(0)] * 2).estimator == "precise"


def test_select_across_scenarios_prefers_estimator_that_is_always_valid():
    selection = select_across_scenarios([evaluate_with_bias(bias) for bias in (0, 0, 0.8)])
    assert selection.estimator == "conservative"
    assert selection.is_valid
    assert selection.scenario_agreement == AgreementCount(1, 3)
    assert selection.is_stable is False
    assert format_recommendation([selection]) == "The choice for effect depends on the scenario."


def test_select_across_scenarios_reports_plausible_validity_as_inconclusive():
    valid = evaluate_estimators(40, only=NormalEstimator(sd=1, std_error=2))
    inconclusive = evaluate_estimators(40, only=NormalEstimator(sd=1, std_error=0.65))
    assert not DEFAULT_POLICY.is_valid(inconclusive.performance).item()
    assert DEFAULT_POLICY.is_plausibly_valid(inconclusive.performance).item()

    selection = select_across_scenarios([valid, valid, valid, inconclusive])
    assert "valid in 3 of 4 scenarios" in format_selection_reason(selection)
    assert format_stability([selection]).startswith(
        "The choice holds in 3 of 4 scenarios. Its coverage is inconclusive in 1 more for effect."
    )
