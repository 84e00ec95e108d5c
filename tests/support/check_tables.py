"""Tables for the tests of `knockon.checks`."""

import pandas as pd

import knockon as ko
from knockon.checks.unit_statistics import UnitStatistics


def draw_table(rng, row_count, shift=0.0):
    """Draw two correlated numbers, a category, a rare treatment and an outcome. `shift` is added to `a`."""
    shared, prognostic, noise = rng.normal(size=(3, row_count))
    treatment = rng.random(row_count) < 0.15
    return pd.DataFrame(
        {
            "a": shared + shift,
            "b": shared + prognostic,
            "job": rng.choice(list("uvw"), row_count),
            "treatment": treatment,
            "outcome": prognostic + noise + treatment,
        }
    )


def compute_unit_statistics(table, reference=None):
    """Return the unit statistics of a table from `draw_table`."""
    return UnitStatistics.from_experiment(ko.read_experiment(table), ["a", "b", "job"], reference)
