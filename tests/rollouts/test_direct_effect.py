import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from knockon.designs import Rerandomized
from knockon.rollouts.auto import direct_effect
from knockon.worlds import Independent
from tests.support.rollout_panels import simulate_rollout


def test_fit_unit_level_unbalanced_panel_matches_two_way_regression(monkeypatch):
    monkeypatch.setattr(direct_effect, "MAX_AUTOCORRELATION", 0)
    # With eight periods, each lag window holds one lag.
    schedule = Rerandomized([0.3, 0.5], periods=8, baseline=0)
    simulation = simulate_rollout(Independent(), schedule, unit_count=150)
    outcomes = simulation.outcomes
    outcomes[np.random.default_rng(0).random(outcomes.shape) < 0.25] = np.nan

    units, periods = np.indices(outcomes.shape).reshape(2, -1)
    treatment = pd.DataFrame(simulation.treatment.astype(float))
    lags = {f"lag{lag}": treatment.shift(lag, axis=1, fill_value=0).to_numpy().ravel() for lag in range(8)}
    lag_names = list(lags)
    table = pd.DataFrame({"outcome": outcomes.ravel(), "unit": units, "period": periods} | lags).dropna()
    model = smf.ols(f"outcome ~ {' + '.join(lag_names)} + C(unit) + C(period)", table)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": table.unit})
    treated_lag_means = table.loc[table.lag0 == 1, lag_names].mean()
    expected_variance = (
        treated_lag_means @ expected.cov_params().loc[lag_names, lag_names] @ treated_lag_means
    )

    actual = direct_effect.fit_unit_level(simulation.panel.outcomes[0]).direct_effect
    np.testing.assert_allclose(actual.slopes, expected.params[lag_names])
    assert actual.variance == pytest.approx(expected_variance, rel=0.25)
