"""Inputs and expected keys for the tests of the command."""

import numpy as np
import pandas as pd

import knockon as ko

ESTIMATE_KEYS = {"estimator", "contrast", "estimate", "std_error", "conf_low", "conf_high", "p_value"}
COMPARE_KEYS = {
    "estimator",
    "contrast",
    "truth",
    "bias",
    "bias_se",
    "sd",
    "rmse",
    "coverage",
    "power",
    "failures",
    "recommended",
}
DATA_ARGUMENTS = "units.csv --edges edges.csv --treatment won --outcome minutes"
DESIGN_ARGUMENTS = "--design complete --block group --eligible entered"


def make_panel_table():
    rng = np.random.default_rng(0)
    treatment = ko.designs.Staggered([0.1, 0.3, 0.6, 1], periods=12).draw(60, rng)
    unit, period = np.indices(treatment.shape).reshape(2, -1)
    outcome = 5 + treatment.ravel() + rng.normal(size=treatment.size)
    return pd.DataFrame(
        {"unit": unit, "period": period, "treatment": treatment.ravel() * 1, "outcome": outcome}
    )
