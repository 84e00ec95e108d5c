"""Plots of assignments, design checks and attrition."""

import io

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Observational, TwoStage

pytestmark = pytest.mark.slow

INVALID_MATHTEXT = r"$\unclosed{$"


def label_with_markup(network, treatment):
    return np.where(treatment, INVALID_MATHTEXT, "<b>=1+1")


@pytest.fixture(scope="module")
def estimates(example_experiment, example_design):
    return ko.estimate(example_experiment, example_design, exposure=label_with_markup, estimators=["hajek"])


def test_design_check_plot_has_one_tick_per_row(estimates):
    assert len(estimates.design_check.plot().axes[0].get_yticks()) == len(estimates.design_check.tidy())


def test_attrition_plot_with_dollar_signs_in_label_renders_plain_text(estimates):
    figure = estimates.attrition.plot()
    # Rendering raises if the label is parsed as mathtext.
    figure.savefig(io.BytesIO())
    assert any(label.get_text().endswith(INVALID_MATHTEXT) for label in figure.axes[0].get_yticklabels())


@pytest.mark.parametrize("design", [Bernoulli(0.3, eligible="entered"), TwoStage([0, 0.5])], ids=str)
def test_assignment_plot_bars_sum_to_unit_count(example_experiment, design):
    bars = ko.assign(example_experiment, design, rng=0).plot().axes[0].patches
    assert len(bars) == 4
    assert sum(bar.get_width() for bar in bars) == len(example_experiment.network)


def test_plot_of_result_without_rows_returns_figure():
    table = pd.DataFrame({"treatment": np.arange(20) % 2, "outcome": range(20), "x": np.arange(20) % 3})
    result = ko.estimate(ko.read_experiment(table, covariates=["x"]), Observational())
    assert "<img" in result.design_check.plot()._repr_html_()
    assert result.attrition.plot().axes[0].get_title() == "No outcome is missing"
