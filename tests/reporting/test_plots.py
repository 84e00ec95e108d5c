import pytest

import knockon as ko

pytestmark = pytest.mark.slow


def test_estimates_plot_has_panel_per_contrast_and_subgroup(example_experiment, example_design):
    figure = ko.estimate(example_experiment, example_design, estimators=["hajek"], by="male").plot()
    assert sum(panel.get_visible() for panel in figure.axes) == 15


def test_regressions_plot_has_four_panels(example_experiment, example_design):
    assert len(ko.regress(example_experiment, example_design).plot().axes) == 4


def test_randomization_test_plot_draws_null_distribution(example_experiment, example_design):
    assert ko.randomization_test(example_experiment, example_design, reps=99).plot().axes[0].patches
