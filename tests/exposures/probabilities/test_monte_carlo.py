"""Monte Carlo exposure probabilities, compared with the closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import knockon as ko
from knockon.designs import Complete, Draws
from tests.support.exposure_checks import build_weighted_experiment
from tests.support.oracles import EXPOSURES, enumerated_experiments, estimate_rows

pytestmark = pytest.mark.slow


def label_contact(network, treatment):
    has_treated_neighbour = network.count_neighbours(treatment) > 0
    return np.where(treatment, "self-treated", np.where(has_treated_neighbour, "in contact", "baseline"))


@pytest.fixture(scope="module")
def callable_estimates():
    return ko.estimate(build_weighted_experiment(), Complete(), exposure=label_contact, min_probability=0)


@given(enumerated_experiments(["complete", "cluster"]), st.sampled_from(EXPOSURES))
def test_estimate_with_all_assignments_as_draws_matches_closed_form(case, exposure):
    assume(len(case.support) > 1 and (case.support.any(axis=0) == case.lottery.eligible).all())
    data = replace(case.data, treatment=case.support[len(case.support) // 2])
    options = {
        "exposure": exposure,
        "estimators": ["horvitz-thompson", "hajek"],
        "min_probability": 0,
        "variance": "aronow-samii",
        "check": False,
    }
    exact = estimate_rows(data, case.design, **options)
    simulated = estimate_rows(data, Draws(case.support), **options)
    if case.lottery.assigns_whole_clusters:
        # There are too few draws to detect the clusters.
        exact = exact.drop("average-direct", level=1).rename({"cluster-total": "average-direct"}, level=1)
    np.testing.assert_allclose(simulated.estimate, exact.estimate, atol=1e-9)
    np.testing.assert_allclose(simulated.std_error.fillna(0), exact.std_error.fillna(0), atol=1e-6)


def test_estimate_with_callable_exposure_names_contrasts_by_its_labels(callable_estimates):
    rows = callable_estimates.tidy().query("estimator == 'hajek'")
    assert list(rows.contrast) == [
        "average-direct",
        "in contact - baseline",
        "self-treated - baseline",
        "global",
    ]


def test_estimate_with_callable_exposure_matches_closed_form_within_monte_carlo_error(callable_estimates):
    rows = callable_estimates.tidy().set_index(["estimator", "contrast"])
    row = rows.loc["hajek", "in contact - baseline"]
    exact = estimate_rows(build_weighted_experiment(), Complete(), min_probability=0).loc[
        "hajek", "spillover"
    ]
    assert 0 < abs(row.estimate - exact.estimate) < 4 * row.monte_carlo_error < 0.1 * row.std_error
    assert row.std_error == pytest.approx(exact.std_error, rel=0.15)
    assert rows.std_error.notna().all()


def test_summary_with_callable_exposure_reports_draw_count(callable_estimates):
    assert "10,240 draws" in callable_estimates.summary()


def test_monte_carlo_error_matches_standard_deviation_over_sets_of_draws():
    data = build_weighted_experiment()
    rng = np.random.default_rng(0)
    lottery = Complete(0.3).lottery(data.network)
    options = {"estimators": ["hajek"], "contrasts": ["spillover"], "min_probability": 0, "check": False}
    rows = [ko.estimate(data, Draws(lottery.draw(1000, rng)), **options).tidy().iloc[0] for _ in range(60)]
    assert np.std([row.estimate for row in rows]) == pytest.approx(rows[0].monte_carlo_error, rel=0.3)
