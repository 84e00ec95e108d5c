"""One staggered roll-out of 60 units over 12 periods, as arrays and as a long table."""

import numpy as np
import pandas as pd

import knockon as ko

UNIT_COUNT = 60
PERIOD_COUNT = 12


def _simulate_arrays():
    rng = np.random.default_rng(0)
    treatment = ko.designs.Staggered([0.2, 0.4, 0.7], periods=PERIOD_COUNT - 1).draw(UNIT_COUNT, rng)
    unit_effects = rng.normal(size=(UNIT_COUNT, 1))
    noise = rng.normal(size=(UNIT_COUNT, PERIOD_COUNT))
    return (5 + treatment + unit_effects + noise).round(3), treatment


# The direct effect is 1, and there is no spillover.
OUTCOME, TREATMENT = _simulate_arrays()


def _build_long_table():
    units, periods = np.indices(OUTCOME.shape).reshape(2, -1)
    table = pd.DataFrame(
        {
            "unit": units,
            "period": periods,
            "treatment": TREATMENT.ravel().astype(int),
            "outcome": OUTCOME.ravel(),
        }
    )
    return table.sample(frac=1, random_state=0)


LONG_TABLE = _build_long_table()
REFERENCE_PANEL = ko.Panel.from_arrays(OUTCOME, TREATMENT)


def _compute_estimates(panel, method):
    return ko.rollout(panel, method=method, season=0).tidy().select_dtypes(float).to_numpy()


def assert_same_estimates(actual_panel, expected_panel, method="auto"):
    np.testing.assert_allclose(
        _compute_estimates(actual_panel, method),
        _compute_estimates(expected_panel, method),
        rtol=1e-6,
        atol=1e-9,
    )
