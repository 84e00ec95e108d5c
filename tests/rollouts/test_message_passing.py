import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor

import knockon as ko
from knockon.designs import Rerandomized, Staggered
from knockon.rollouts import MessagePassing, higher_order
from knockon.worlds import DYNAMIC_WORLDS
from tests.support.rollout_panels import simulate_rollout

UNIDENTIFIED_CASES = [
    (Staggered([0.2, 0.5]), "ho-cmp"),
    (Rerandomized([0.2, 0.5]), "ho-cmp"),
    (Staggered([0.5]), "fo-cmp"),
]


@pytest.fixture(scope="module")
def simulation():
    return simulate_rollout(DYNAMIC_WORLDS["sin"])


def build_skewness_features(state):
    return [*higher_order(state), state.moments[2]]


def test_message_passing_three_moments_passes_third_central_moment_to_features(simulation):
    states = []

    def record_state(state):
        states.append(state)
        return build_skewness_features(state)

    ko.rollout(simulation.panel, method=MessagePassing(record_state, moments=3))
    np.testing.assert_allclose(states[0].moments[2], stats.moment(simulation.outcomes, 3)[:-1], atol=1e-12)


def test_message_passing_anchored_reproduces_observed_means(simulation):
    method = MessagePassing(build_skewness_features, moments=3, anchored=True)
    path = ko.rollout(simulation.panel, method=method).path(simulation.treatment.mean(axis=0))
    np.testing.assert_allclose(path, simulation.outcomes.mean(axis=0), atol=1e-6)


@pytest.mark.slow
def test_message_passing_random_forest_stays_within_observed_range(simulation):
    method = MessagePassing(regressor=RandomForestRegressor(5, random_state=0))
    rows = ko.rollout(simulation.panel, method=method).tidy()
    assert 0 < rows.estimate.iloc[-1] <= np.ptp(simulation.outcomes.mean(axis=0))


def test_message_passing_plain_regressor_is_copied_for_each_moment(simulation):
    class PlainRegressor:
        coefficients = None

        def fit(self, features, targets):
            self.coefficients = np.linalg.lstsq(np.insert(features, 0, 1, axis=1), targets)[0]

        def predict(self, features):
            return np.insert(features, 0, 1, axis=1) @ self.coefficients

    regressor = PlainRegressor()
    rows = ko.rollout(simulation.panel, method=MessagePassing(regressor=regressor)).tidy()
    expected = ko.rollout(simulation.panel, method="ho-cmp").tidy()
    np.testing.assert_allclose(rows.estimate, expected.estimate, rtol=1e-6)
    assert regressor.coefficients is None


@pytest.mark.parametrize(("schedule", "method"), UNIDENTIFIED_CASES)
def test_message_passing_too_few_shares_raises_where_auto_estimates(schedule, method):
    panel = simulate_rollout(DYNAMIC_WORLDS["linear"], schedule).panel
    with pytest.raises(ko.InputError, match=f"cannot identify.*The data have {len(schedule.shares)}"):
        ko.rollout(panel, method=method)
    assert ko.rollout(panel, method="auto").tidy().estimate.iloc[-1] == pytest.approx(10, rel=0.25)
