"""The columns, paths, figure and printed forms of a `Rollout`."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.cli import main
from knockon.designs import Staggered
from knockon.simulation.rollout_trials import simulate_global_effect
from knockon.worlds import DYNAMIC_WORLDS
from tests.support.rollout_panels import PANEL_CASE_DIRECTORIES, simulate_rollout

WORLD = DYNAMIC_WORLDS["contagion"]
BASELINE_LENGTH = 3
SCHEDULE = Staggered([0.1, 0.3, 0.5], periods=18, baseline=BASELINE_LENGTH)
MARKUP_NAME = "<b>$x^$"


@pytest.fixture(scope="module")
def simulation():
    return simulate_rollout(WORLD, SCHEDULE, unit_count=4000)


@pytest.fixture(scope="module")
def result(simulation):
    return ko.rollout(simulation.panel)


@pytest.fixture(scope="module")
def result_with_markup_labels():
    units, periods = np.indices((4, 3)).reshape(2, -1)
    labels = [f"$_$ {period}" for period in periods]
    table = pd.DataFrame({"unit": units, "period": labels, "treatment": units < periods, MARKUP_NAME: units})
    return ko.rollout(ko.read_panel(table, outcome=MARKUP_NAME), method="difference-in-means")


def test_tidy_baseline_periods_have_zero_effect(result):
    assert not result.tidy().estimate[:BASELINE_LENGTH].any()


def test_tidy_treated_periods_cover_truth(simulation, result):
    schedule = Staggered(periods=18, baseline=BASELINE_LENGTH)
    truth = simulate_global_effect(WORLD, schedule, simulation.network, np.random.default_rng(0))[
        BASELINE_LENGTH:
    ]
    rows = result.tidy()[BASELINE_LENGTH:]
    assert ((rows.conf_low < truth) & (truth < rows.conf_high)).all()


def test_tidy_lift_is_ratio_of_counterfactual_means_within_its_interval(result):
    rows = result.tidy()[BASELINE_LENGTH:]
    np.testing.assert_allclose(rows.lift, rows.all_treated / rows.none_treated - 1)
    assert ((rows.lift_low < rows.lift) & (rows.lift < rows.lift_high)).all()


def test_path_observed_shares_returns_observed_means(simulation, result):
    np.testing.assert_allclose(
        result.path(simulation.treatment.mean(axis=0)), simulation.outcomes.mean(axis=0)
    )


def test_summary_partial_rollout_warns_of_extrapolation(simulation, result):
    max_share = simulation.treatment.mean(axis=0).max()
    assert f"At most {max_share:.0%} of the units were treated" in result.summary()


def test_summary_user_method_shows_its_notes(simulation):
    def estimate_change(series: ko.rollouts.Series):
        return ko.rollouts.Effect.from_estimates(series.mean - series.mean[0], notes=("Ignores trends.",))

    result = ko.rollout(simulation.panel, method=estimate_change)
    assert "Ignores trends." in result.summary()
    assert result.tidy().note.str.contains("Ignores trends.", regex=False).all()


@pytest.mark.slow
def test_plot_labels_with_dollar_signs_are_not_parsed_as_formulae(result_with_markup_labels):
    figure = result_with_markup_labels.plot()
    figure.savefig(io.BytesIO(), format="svg")  # raises if a label is parsed as an invalid formula
    assert figure.axes[0].get_title() == f"Mean of {MARKUP_NAME}"


def test_repr_html_labels_with_tags_are_escaped(result_with_markup_labels):
    assert "<b>" not in result_with_markup_labels._repr_html_()


@pytest.mark.slow
def test_rollout_command_prints_library_rows_and_saves_figure(tmp_path, capsys):
    panel_path = PANEL_CASE_DIRECTORIES[0] / "panel.csv.gz"
    assert main(["rollout", str(panel_path), "--json", "-o", str(tmp_path / "out")]) == 0
    rows = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert list(rows.period) == list(range(41))
    assert rows.estimate.equals(ko.rollout(ko.read_panel(panel_path)).tidy().estimate)
    assert (tmp_path / "out/rollout.svg").read_text().count("<path") > 10
