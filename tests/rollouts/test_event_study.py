import numpy as np
import pytest
from scipy import stats

import knockon as ko
from knockon.designs import Rerandomized, Staggered
from knockon.worlds import Independent
from tests.support.rollout_panels import simulate_rollout

START_PERIOD = 4


@pytest.fixture(scope="module")
def one_cohort():
    return simulate_rollout(Independent(), Staggered([0.4], periods=3, baseline=START_PERIOD), unit_count=200)


@pytest.fixture(scope="module")
def one_cohort_result(one_cohort):
    return ko.rollout(one_cohort.panel, method="event-study")


@pytest.mark.parametrize("period", [0, 2, 4, 6])
def test_event_study_one_cohort_equals_difference_in_differences(one_cohort, one_cohort_result, period):
    changes = one_cohort.outcomes[:, period] - one_cohort.outcomes[:, START_PERIOD - 1]
    is_treated = one_cohort.treatment[:, -1]
    treated_changes = changes[is_treated]
    control_changes = changes[~is_treated]
    row = one_cohort_result.by_exposure().set_index("since_treatment").loc[period - START_PERIOD]
    assert row.estimate == pytest.approx(treated_changes.mean() - control_changes.mean())
    assert row.std_error == pytest.approx(np.hypot(stats.sem(treated_changes), stats.sem(control_changes)))


def test_event_study_four_baseline_periods_tests_three_leads(one_cohort_result):
    assert "Pre-trends: a joint test of 3" in one_cohort_result.summary()


def test_event_study_treatment_reversal_raises():
    panel = simulate_rollout(Independent(), Rerandomized(), unit_count=50).panel
    with pytest.raises(ko.InputError, match="some stop"):
        ko.rollout(panel, method="event-study")


def test_event_study_chicago_data_matches_published_average(data_directory):
    panel = ko.read_panel(data_directory / "chicago_police_rollout/panel.csv.gz", outcome="complaints")
    rows = ko.rollout(panel, method="event-study").tidy()
    assert rows.direct[0] == pytest.approx(-0.005176818, abs=1e-9)
