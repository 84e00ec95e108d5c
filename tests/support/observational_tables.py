"""Tables in which the covariates determine the probability of treatment."""

import pandas as pd
from scipy import special

import knockon as ko


def draw_observational_table(rng, row_count, selection_strength=1.0):
    """Return a table and its true effects by contrast.

    The unit-level effect is 2 + x, and units with a large x are treated more often, so the effect on the
    treated exceeds the average effect.
    """
    x = rng.normal(size=row_count)
    flag = rng.random(row_count) < 0.4
    propensity = special.expit(selection_strength * (x + flag) - 1)
    treatment = rng.random(row_count) < propensity
    outcome = 3 * x + flag + treatment * (2 + x) + rng.normal(size=row_count) * (1 + treatment)
    table = pd.DataFrame({"x": x, "flag": flag, "treatment": treatment, "outcome": outcome})
    return table, {"average-direct": 2 + x.mean(), "on-treated": 2 + propensity @ x / propensity.sum()}


def estimate_adjusted(table, design=None, **options):
    """Return the rows of `estimate`, adjusted for `x` and `flag`, by estimator and contrast."""
    experiment = ko.read_experiment(table, covariates=["x", "flag"])
    rows = ko.estimate(experiment, design or ko.designs.Observational(), **options).tidy()
    return rows.set_index(["estimator", "contrast"])
