"""The library applies each argument or rejects it."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import knockon as ko
from tests.support.command_line import make_panel_table

UNITS = pd.DataFrame({"unit": list("abcde"), "group": [1, 1, 2, 2, -9]})
TRUE_EFFECT_OPTIONS = {"population": "degree > 1", "by": "group", "overlap": True, "min_probability": 0}


def test_rollout_any_method_checks_shares():
    panel = ko.read_panel(make_panel_table())
    assert "agree with `shares`" in ko.rollout(panel, method="polyfit", shares=[0.1, 0.3, 0.6, 1]).summary()
    with pytest.raises(ko.DesignError, match="`shares` gives"):
        ko.rollout(panel, method="polyfit", shares=[0.1, 0.2])


@pytest.mark.parametrize(
    "ties",
    [
        np.eye(5, k=1),
        pd.DataFrame(np.eye(5, k=1), UNITS.unit.array, UNITS.unit.array),
        nx.path_graph("abcde"),
    ],
)
@pytest.mark.parametrize("option", ["weight", "source", "nominations"])
def test_read_experiment_edge_columns_without_edge_table_are_rejected(ties, option):
    with pytest.raises(ko.InputError, match=f"`{option}`|no column 'x'"):
        ko.read_experiment(UNITS, ties, **{option: "x"})


def test_read_experiment_missing_code_applies_to_group_only_if_named():
    assert ko.read_experiment(UNITS, missing=-9).network.group_count == 3
    with pytest.raises(ko.InputError, match="'group' is missing for units 'e'"):
        ko.read_experiment(UNITS, missing="group=-9")


@pytest.mark.parametrize("option", TRUE_EFFECT_OPTIONS)
def test_sample_without_outcomes_rejects_contrast_options(option):
    with pytest.raises(ko.InputError, match=f"`{option}`"):
        ko.sample(ko.worlds.RandomNetwork(), size=20, rng=0, **{option: TRUE_EFFECT_OPTIONS[option]})


def test_read_panel_summaries_apply_column_options():
    summaries = pd.DataFrame({"period": [1, 2, 3], "units": 9, "mean": 1.0, "treated_share": [0, 0.2, 0.5]})
    assert ko.read_panel(summaries, outcome="sales").outcomes[0].name == "sales"
    for options in ({"treatment": "arm"}, {"outcome": ["a", "b"]}):
        with pytest.raises(ko.InputError, match="no column"):
            ko.read_panel(summaries, **options)
