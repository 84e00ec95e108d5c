"""The figure of a twin."""

import io

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.worlds import PopulationSpec
from tests.support.twin_files import load_twin


def test_plot_shows_arm_means_refits_and_histograms():
    twin = load_twin("v3")
    response_axes, *histogram_axes = twin.plot().axes
    assert [axes.get_xlabel() for axes in histogram_axes] == ["outcome", "degree"]
    # Two arms for the fit and for each refit, and the legend's entry for the refits.
    assert len(response_axes.lines) == 2 * (1 + twin.refit_count) + 1

    rng = np.random.default_rng(0)
    population = twin.draw(PopulationSpec(), rng)
    treatments = rng.random((100, len(population.network))) < 0.35
    outcomes = population.compute_outcomes(treatments)
    plotted_means = [np.interp(0.35, *line.get_data()) for line in response_axes.lines[:2]]
    assert plotted_means == pytest.approx(
        [outcomes[treatments].mean(), outcomes[~treatments].mean()], abs=0.05
    )


def test_plot_and_notebook_view_treat_labels_as_plain_text(minimal_training):
    label = r"<b>$\no$"  # invalid as mathtext
    table = pd.DataFrame(
        {label: [label, "=1+1"] * 20, f"{label} y": range(40), "treatment": [0, 0, 1, 1] * 10}
    )
    twin = ko.fit(ko.read_experiment(table, outcome=f"{label} y"), rng=0)
    figure = twin.plot()
    figure.savefig(io.BytesIO(), format="svg")
    assert {text.get_text() for text in figure.axes[2].get_xticklabels()} == {label, "=1+1"}
    assert "<b>" not in twin._repr_html_() + figure._repr_html_()
