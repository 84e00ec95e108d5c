"""No real unit's values can be recovered from a report or a figure."""

import base64
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.checks import fidelity
from knockon.checks.keys import MeasureKey, MeasureKind, Section
from knockon.checks.measures import build_measures
from knockon.checks.plots import plot_correlations, plot_marginals
from knockon.checks.result import Check
from knockon.checks.rows import build_score_rows
from knockon.checks.unit_statistics import UnitStatistics
from knockon.reporting.disclosure import MIN_UNIT_COUNT
from knockon.reporting.plots import to_svg
from knockon.studies.study import _withhold_single_units

SENTINEL_VALUE = 987_654.321
COVARIATES = ["income", "job", "flag"]


@pytest.fixture(scope="module")
def network_fidelity(example_experiment, twin):
    real = example_experiment.subset(example_experiment.network.groups < 4)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(fidelity, "MAX_SAMPLE_COUNT", 2)
        return fidelity.evaluate_fidelity(twin, real, True, np.random.default_rng(0), 1)


def draw_income_table(seed, row_count=80):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.lognormal(size=row_count),
            "job": rng.choice(["a", "b"], row_count),
            "flag": 0.0,
            "treatment": np.arange(row_count) % 2,
            "outcome": rng.normal(size=row_count),
        }
    )


def compute_statistics(real_table):
    """Return the statistics of `real_table`, and of an independent table in the role of a twin's sample."""
    real = UnitStatistics.from_experiment(ko.read_experiment(real_table), COVARIATES)
    generated = UnitStatistics.from_experiment(
        ko.read_experiment(draw_income_table(1, 400)), COVARIATES, real
    )
    return {"real": real, "twin": generated}


def test_plot_networks_by_default_does_not_depend_on_real_units(network_fidelity):
    real = network_fidelity.real
    altered_real = replace(
        real,
        network=real.network.drop_random_ties(0.5, np.random.default_rng(0)),
        treatment=~real.treatment,
        outcome=-real.outcome,
    )
    altered_figure = replace(network_fidelity, real=altered_real).plot_networks()
    assert to_svg(altered_figure) == to_svg(network_fidelity.plot_networks())


def test_plot_networks_on_request_draws_real_groups_above_generated_ones(network_fidelity):
    figure = replace(network_fidelity, show_real_networks=True).plot_networks()
    *panels, _colour_bar = figure.axes
    assert [axes.get_title().partition(":")[0] for axes in panels] == ["Real"] * 3 + ["Twin"] * 3


@pytest.mark.parametrize("show_real_networks", [False, True])
def test_report_draws_real_groups_only_on_request(network_fidelity, twin, show_real_networks):
    scores = tuple(score for score in network_fidelity.scores if score.key.section is Section.NETWORK)
    network_fidelity = replace(network_fidelity, show_real_networks=show_real_networks)
    report = Check(build_score_rows(scores), twin, network_fidelity, {}, (), scores).report()
    images = "".join(base64.b64decode(image).decode() for image in re.findall(r'base64,([^"]+)', report))
    assert "Twin: " in images
    assert ("Real: " in images) == show_real_networks
    assert ("Share it only as you would the data" in report) == show_real_networks


@pytest.mark.parametrize("by_arm", [False, True])
@pytest.mark.parametrize("row_count", [12, 80])
def test_marginal_histograms_hide_extreme_values_and_small_counts(by_arm, row_count):
    table = draw_income_table(0, row_count)
    table.loc[table.income.idxmax(), ["income", "job"]] = [SENTINEL_VALUE, "astronaut"]
    figure = plot_marginals(compute_statistics(table), by_arm)
    assert b"astronaut" not in to_svg(figure)

    panel_unit_count = row_count / 2 if by_arm else row_count
    for axes in figure.axes:
        if not axes.get_visible():
            continue
        histogram = axes.patches[0].get_data()
        counts = histogram.values * panel_unit_count
        assert np.allclose(counts, np.round(counts / MIN_UNIT_COUNT) * MIN_UNIT_COUNT)
        assert histogram.edges.max() < 100
        assert not np.isin(histogram.edges, table[["income", "outcome"]]).any()
        if row_count == 80:
            assert histogram.values.sum() > 0.7


def test_correlation_plot_omits_column_that_identifies_one_unit():
    table = draw_income_table(0)
    table.loc[3, ["flag", "job"]] = [1, "astronaut"]
    real_axes = plot_correlations(compute_statistics(table)).axes[0]
    labels = {label.get_text() for label in real_axes.get_yticklabels()}
    assert labels == {"income", "treatment", "outcome", "job: a", "job: b"}


def test_measures_omit_arm_with_one_unit():
    real = compute_statistics(draw_income_table(0).assign(treatment=np.arange(80) == 0))["real"]
    keys = {measure.key for measure in build_measures(real, real)}
    assert MeasureKey(MeasureKind.OUTCOME_MEAN) in keys
    assert MeasureKey(MeasureKind.CONDITIONAL_MARGINAL, "outcome", "untreated") in keys
    assert MeasureKey(MeasureKind.CONDITIONAL_MARGINAL, "outcome", "treated") not in keys
    assert MeasureKey(MeasureKind.DIFFERENCE_IN_MEANS) not in keys
    assert MeasureKey(MeasureKind.ADJUSTED_DIRECT_EFFECT) not in keys


def test_study_withholds_contrast_with_one_exposed_unit():
    table = draw_income_table(0).assign(rare=np.isin(np.arange(80), [0, 1, 2, 4]))
    table.loc[1, "outcome"] = SENTINEL_VALUE
    table["level"] = np.where(table.rare, "rare", np.where(np.arange(80) < 30, "small", "large"))
    estimates = ko.estimate(ko.read_experiment(table), ko.designs.Complete(), by="level")
    estimates = _withhold_single_units(estimates, "level")
    rows = estimates.tidy()
    assert set(rows.contrast[rows.exposed == 1]) == {"average-direct[level=rare]"}
    # The overall effect minus those of all other subgroups would disclose it, so one more is withheld.
    is_withheld = rows.contrast.str.contains("rare|small")
    assert rows.estimate.isna().equals(is_withheld)
    assert rows.note[is_withheld].str.contains("single unit").all()
    assert "987,65" not in estimates.summary()


def test_read_experiment_notes_quote_no_cell(tmp_path):
    units = pd.DataFrame({"unit": ["id1", "id2", "id3", "id4"], "who": ["Zelda", "ZELDA", "Q", "q"]})
    (tmp_path / "units.csv").write_text(units.to_csv(index=False) + "Source: Zelda's diary,\n")
    edges = pd.DataFrame({"source": ["id1", "id2", "id3"], "target": ["id2", "id3", "id9"]})
    notes = ko.read_experiment(tmp_path / "units.csv", edges).notes
    assert len(notes) == 4
    assert not re.search(rf"(?i)zelda|'q'|id\d|{tmp_path}", " ".join(notes))
