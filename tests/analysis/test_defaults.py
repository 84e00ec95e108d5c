"""The default intervals of `estimate` and `regress`, on small samples, rare outcomes and degenerate data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knockon as ko
from knockon.designs import Bernoulli, Complete, TwoStage
from tests.support.formula_experiments import FormulaWorld, make_saturation_table, simulate_experiment
from tests.support.oracles import build_experiment, draw_adjacency, estimate_rows

MIN_COVERAGE = 0.92


def test_ols_interval_has_bell_mccaffrey_degrees_of_freedom():
    rng = np.random.default_rng(8)
    covariates = list("abcdefgh")
    table = pd.DataFrame(rng.normal(size=(20, 8)), columns=covariates)
    table = table.assign(treatment=rng.permutation(20) < 10, outcome=rng.normal(size=20))
    design_matrix = np.column_stack([table.treatment, np.ones(20), table[covariates]])
    pseudoinverse = np.linalg.pinv(design_matrix)
    annihilator = np.eye(20) - design_matrix @ pseudoinverse
    hc2_factor = annihilator * pseudoinverse[0] / np.sqrt(np.diag(annihilator))
    eigenvalues = np.linalg.eigvalsh(hc2_factor.T @ hc2_factor)
    expected_quantile = stats.t.ppf(0.975, eigenvalues.sum() ** 2 / np.square(eigenvalues).sum())

    row = estimate_rows(ko.read_experiment(table, covariates=covariates), Complete()).loc[
        "ols", "average-direct"
    ]
    assert (row.conf_high - row.estimate) / row.std_error == pytest.approx(expected_quantile)


@pytest.mark.slow
def test_default_estimators_cover_with_a_one_percent_event_rate():
    def make_response(network, rng):
        outcome = 1.0 * (rng.random(len(network)) < 0.01)
        return lambda treatment: outcome + 0 * treatment

    world = FormulaWorld(
        lambda rng: build_experiment(draw_adjacency(1200, 4, rng), "undirected"), make_response
    )
    rows = ko.compare(world, Complete(0.2), reps=600, populations=6, rng=0).tidy()
    assert rows.coverage.min() > MIN_COVERAGE


def test_exposure_regression_averages_effects_that_vary_with_the_treatment_probability():
    rng = np.random.default_rng(12)
    is_first_half = np.arange(3000) < 1500
    adjacency = draw_adjacency(3000, 3, rng) & (is_first_half[:, None] == is_first_half)
    data = build_experiment(adjacency, "undirected", p=np.where(is_first_half, 0.5, 0.15))
    unit_effects = np.where(is_first_half, 0, 4)

    def compute_outcome(treatment):
        return unit_effects * (treatment + data.network.average_neighbours(treatment)) + rng.normal(size=3000)

    design = Bernoulli("p")
    rows = estimate_rows(simulate_experiment(data, design, compute_outcome, rng), design).loc[
        "exposure-regression"
    ]
    true_effects = {"average-direct": 2, "global": np.mean(unit_effects * (1 + (data.network.degree > 0)))}
    for contrast, true_effect in true_effects.items():
        assert rows.conf_low[contrast] < true_effect < rows.conf_high[contrast] < true_effect + 0.7


@pytest.mark.parametrize("variance", ["guarded", "aronow-samii", "hac"])
def test_estimate_with_outcomes_constant_within_clusters_has_no_zero_width_interval(variance):
    table = make_saturation_table(np.random.default_rng(15), (0.25, 0.75), group_count=8, group_size=4)
    data = ko.read_experiment(table.assign(outcome=table.group**2))
    rows = estimate_rows(data, TwoStage(arm="saturation"), variance=variance).dropna(subset="estimate")
    assert not (rows.conf_high - rows.conf_low < 1e-6).any()
    assert rows.note[rows.std_error.isna()].str.contains("standard error").all()


@pytest.fixture(scope="module")
def mediator_experiment():
    """Its covariate `y` is affected by treatment."""
    rng = np.random.default_rng(11)
    treatment = rng.permutation(400) < 200
    mediator = treatment + rng.normal(size=400)
    table = pd.DataFrame({"treatment": treatment, "y": mediator, "Y": mediator + rng.normal(size=400)})
    return ko.read_experiment(table, outcome="Y", covariates=["y"])


def test_regress_with_a_post_treatment_covariate_raises(mediator_experiment):
    with pytest.raises(ko.DesignError, match="'y'"):
        ko.regress(mediator_experiment, Complete())


def test_regress_unchecked_notes_a_post_treatment_covariate(mediator_experiment):
    assert ko.regress(mediator_experiment, Complete(), check=False).tidy().note.str.contains("'y'").all()


@pytest.mark.slow
def test_regress_covers_with_a_one_percent_event_rate():
    rng = np.random.default_rng(14)
    outcome = 1.0 * (np.arange(600) < 6)
    is_covered = []
    for _ in range(150):
        table = pd.DataFrame({"treatment": rng.permutation(600) < 120, "outcome": outcome})
        row = ko.regress(ko.read_experiment(table), Complete(), check=False).tidy().iloc[0]
        is_covered.append(row.conf_low <= 0 <= row.conf_high)
    assert np.mean(is_covered) > MIN_COVERAGE


def test_regress_with_an_exact_fit_has_no_standard_error():
    treatment = np.random.default_rng(14).permutation(600) < 120
    data = ko.read_experiment(pd.DataFrame({"treatment": treatment, "outcome": 2.0 * treatment}))
    row = ko.regress(data, Complete()).tidy().iloc[0]
    assert np.isnan(row.std_error)
    assert "no residual" in row.note
