"""A twin's true effects agree with its experiment, whatever other columns the table holds."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, TwoStage
from knockon.studies import study
from knockon.twins.agreement import comparison, estimate_unadjusted, measure_agreement, revise_selection
from knockon.twins.columns import screening
from knockon.twins.columns.selection import select_columns
from knockon.twins.outcomes import model as outcome_model
from knockon.twins.outcomes.saturation import ShareBasis
from tests.support.agreement_tables import (
    compute_global_effect,
    draw_cluster_table,
    draw_mediated_table,
    draw_two_stage_table,
)
from tests.support.oracles import draw_grouped_experiment

TWO_STAGE = TwoStage(arm="saturation")


@pytest.fixture(autouse=True)
def minimal_study(minimal_training, monkeypatch):
    """No refits, no second twin, few populations, and the smallest comparison."""
    monkeypatch.setattr(outcome_model, "REFIT_COUNT", 0)
    monkeypatch.setattr(comparison, "MAX_POPULATION_COUNT", 3)
    monkeypatch.setattr(study, "MIN_GROUP_COUNT_TO_HOLD_OUT", np.inf)
    fidelity = SimpleNamespace(
        held_out=False, real=draw_grouped_experiment(np.random.default_rng(0)), format_heading=list
    )
    monkeypatch.setattr(study, "evaluate_fidelity", lambda *_, **__: fidelity)
    monkeypatch.setattr(study, "compare", partial(study.compare, populations=1))


def run_study(experiment, design, estimators=("hajek",), **options):
    return ko.study(experiment, design, estimators=estimators, reps=4, rng=0, jobs=1, **options)


@pytest.mark.parametrize(
    ("saturations", "group_count"), [([0.25, 0.75], 60), ([0, 0.5], 60), ([0.2, 0.8], 6)]
)
def test_study_two_stage_keeps_saturation_effect(saturations, group_count):
    table = draw_two_stage_table(saturations, group_count, noise_sd=0.3)
    # A copy of the arm, which a balance test on six groups cannot detect.
    table["label"] = "arm " + table.saturation.astype(str)
    result = run_study(ko.read_experiment(table), TWO_STAGE)
    assert result.twin.schema.columns == []
    assert "'saturation', 'label'" in result.summary()
    assert result.agreement.outside_count == 0
    assert compute_global_effect(result.twin) == pytest.approx(1, abs=0.2)
    units = ko.sample(result.twin, TwoStage(saturations), groups=60, rng=0).units()
    assert units.outcome.std() == pytest.approx(table.outcome.std(), rel=0.1)


def test_study_two_stage_keeps_concave_spillover_on_untreated():
    table = draw_two_stage_table(
        [0, 0.25, 0.75], response=lambda treatment, share: 2 * ~treatment * share**0.3
    )
    result = run_study(ko.read_experiment(table, covariates=["saturation"]), TWO_STAGE)
    effects = result.agreement.tidy().set_index("contrast").truth
    expected = {"indirect[0.25]": 1.32, "indirect[0.75]": 1.83, "direct[0.25]": -1.32, "direct[0.75]": -1.83}
    assert effects[list(expected)].to_dict() == pytest.approx(expected, abs=0.15)
    assert result.twin.schema.adjustment_covariates == []
    assert "although they were named: 'saturation'" in result.summary()


def test_study_two_stage_with_ties_keeps_both_spillovers():
    table = draw_two_stage_table([0.2, 0.7])
    experiment = draw_grouped_experiment(
        np.random.default_rng(0), saturation=table.saturation, treatment=table.treatment
    )
    network = experiment.network
    outcome = table.outcome + 0.5 * experiment.treatment + network.average_neighbours(experiment.treatment)
    result = run_study(replace(experiment, outcome=outcome.to_numpy()), TWO_STAGE)
    assert result.agreement.outside_count == 0
    assert compute_global_effect(result.twin) == pytest.approx(1.5 + np.mean(network.degree > 0), abs=0.3)


def test_study_shared_saturation_case_keeps_global_effect(data_directory):
    path = Path(data_directory).parent / "cases/defaults/saturation.csv"
    if not path.is_file():
        pytest.skip("the shared cases are not beside the checkout")
    twin = run_study(ko.read_experiment(path), TWO_STAGE).twin
    assert compute_global_effect(twin) == pytest.approx(1, abs=0.25)


def test_fit_two_stage_linear_response_gets_no_curvature():
    twin = ko.fit(ko.read_experiment(draw_two_stage_table([0, 0.25, 0.5, 0.75], noise_sd=1)), rng=0)
    slopes = np.diff(twin.outcome_model.coefficients.group_share_response.values) / 0.25
    assert slopes == pytest.approx(slopes.mean())
    assert compute_global_effect(twin) == pytest.approx(1, abs=0.3)


def test_share_basis_extrapolates_linear_response():
    arms = np.repeat([0, 1, 2], 10)
    treatment = np.arange(30) % 2 == 0
    share = np.array([0.2, 0.4, 0.7])[arms]
    basis = ShareBasis.from_units(arms, treatment, share)
    coefficients, *_ = np.linalg.lstsq(basis.regressors, treatment + share * (2 - treatment))
    response = basis.build_response(coefficients)
    assert response(np.array([False, True]), np.array([0.0, 1.0])) == pytest.approx([0, 2])


def test_share_basis_is_none_if_arms_determine_treatment():
    treatment = np.arange(30) % 2 == 0
    assert ShareBasis.from_units(treatment.astype(int), treatment, treatment.astype(float)) is None


@pytest.mark.parametrize(
    ("clusters_per_group", "cluster_column"),
    [(1, "group"), (4, "village"), (None, "village")],
    ids=["clusters are groups", "clusters within groups", "no groups"],
)
def test_study_cluster_design_excludes_clusters_and_treatment_copy(clusters_per_group, cluster_column):
    rng = np.random.default_rng(0)
    cluster = np.arange(960) // 40
    treatment = (rng.permutation(24) < 12)[cluster]
    outcome = treatment + rng.normal(0, 0.3, 24)[cluster] + rng.normal(0, 0.5, 960)
    villages = [f"v{index}" for index in cluster]
    table = pd.DataFrame({"village": villages, "treatment": treatment, "outcome": outcome})
    table["programme"] = np.where(treatment, "new", "old")
    if clusters_per_group:
        table["group"] = cluster // clusters_per_group

    result = run_study(ko.read_experiment(table), Cluster(cluster=cluster_column))
    difference_in_means = outcome[treatment].mean() - outcome[~treatment].mean()
    assert result.twin.schema.columns == []
    assert compute_global_effect(result.twin) == pytest.approx(difference_in_means, abs=0.15)
    assert "cannot tell a unit's own treatment from the others'" in result.summary()


def test_study_keeps_probability_column_without_confounding():
    rng = np.random.default_rng(0)
    probability = rng.choice([0.2, 0.7], 1500)
    treatment = rng.random(1500) < probability
    outcome = treatment + 4 * probability + rng.normal(0, 0.5, 1500)
    table = pd.DataFrame({"p": probability, "treatment": treatment, "outcome": outcome})
    twin = run_study(ko.read_experiment(table), Bernoulli("p")).twin
    assert twin.schema.columns == ["p"]
    assert twin.schema.adjustment_covariates == []
    assert compute_global_effect(twin) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("effect", "reason"),
    [(1, "more than the design allows"), (0.2, "a twin with them disagreed")],
    ids=["by the balance test", "by a refit"],
)
def test_study_excludes_mediator(effect, reason):
    result = run_study(ko.read_experiment(draw_mediated_table(effect)), Complete())
    assert result.twin.schema.columns == ["age"]
    assert compute_global_effect(result.twin) == pytest.approx(effect, abs=0.06)
    assert any(reason in caveat and "'attendance'" in caveat for caveat in result.twin.caveats)
    assert reason in result.summary()


def test_study_refit_excludes_mediator_that_passes_balance_test(monkeypatch):
    monkeypatch.setattr(screening, "compute_p_values", lambda _, __, columns: pd.Series(1.0, columns))
    twin = run_study(ko.read_experiment(draw_mediated_table(1)), Complete()).twin
    assert twin.schema.columns == ["age"]
    assert compute_global_effect(twin) == pytest.approx(1, abs=0.06)


def test_study_with_few_clusters_excludes_mediator():
    result = run_study(ko.read_experiment(draw_cluster_table(6, 60)), Cluster())
    assert "attendance" not in result.twin.schema.covariates
    assert result.agreement.outside_count == 0


def test_revise_selection_rejected_twin_with_only_named_columns_raises():
    experiment = ko.read_experiment(draw_mediated_table(1), covariates=["attendance"])
    selection = select_columns(experiment, Complete())
    estimates = estimate_unadjusted(experiment, Complete())
    twin = ko.fit(experiment, rng=0)
    agreement = measure_agreement(twin, Complete(), estimates, np.random.default_rng(0), 1)
    with pytest.raises(ko.InputError, match=r"does not keep the experiment's effects.*'attendance'"):
        revise_selection(experiment, selection, agreement)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"check": False}, "no option 'check'"),
        ({"by": "saturation"}, "'saturation'"),
    ],
)
def test_study_inapplicable_option_raises(options, message):
    experiment = ko.read_experiment(draw_two_stage_table([0.25, 0.75]))
    with pytest.raises(ko.InputError, match=message):
        run_study(experiment, TWO_STAGE, **options)


def test_study_passes_reader_notes_to_summary_and_twin():
    experiment = replace(ko.read_experiment(draw_mediated_table(1, 100)), notes=("Left out ties: 3.",))
    result = run_study(experiment, Complete())
    assert result.summary().count("Left out ties: 3.") == 1
    assert "Left out ties: 3." in result.twin.caveats
