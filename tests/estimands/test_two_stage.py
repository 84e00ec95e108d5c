"""The two-stage contrasts: their true values, and `hudgens-halloran` as an estimator in `compare`."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.cli import main
from knockon.designs import Bernoulli, Complete, TwoStage
from knockon.estimators import ESTIMATOR_SPECS, Analysis, Batch
from knockon.worlds.truth import compute_two_stage_effects
from tests.support.formula_experiments import (
    FormulaWorld,
    enumerate_two_stage_assignments,
    make_grouped_table,
    make_saturation_table,
)
from tests.support.oracles import estimate_rows

NAME = "hudgens-halloran"
DESIGN = TwoStage([0.25, 0.75])
CONTRASTS = ["direct[0.25]", "direct[0.75]", "indirect", "total", "overall"]


def make_nonlinear_response(network, rng):
    """Return outcomes that vary by unit and group, and depend on which of the other members are treated."""
    baseline, direct_effects, influence = rng.normal(1, 0.5, size=(3, len(network)))
    baseline += rng.normal(size=network.group_count)[network.groups]

    def compute_outcome(treatment):
        dose = network.average_groups(influence * treatment)
        return baseline + direct_effects * treatment * (1 + dose) + 2 * dose**2

    return compute_outcome


def build_analysis(data, design, **options):
    measured = np.ones(len(data.network), dtype=bool)
    return Analysis.from_options(data.network, design.lottery(data.network), measured, **options)


def compute_exact_effects(outcome, treatment, unit_arms, probabilities, unit_weights):
    """Apply the definitions to an enumeration of the assignments, and return the five effects in order.

    Args:
        outcome, treatment, unit_arms: Shape (R, N).
        probabilities: Of each assignment, shape (R,).
        unit_weights: Each unit's weight in the mean over clusters of the mean over units, shape (N,).
    """

    def average(arm, mask):
        is_selected = (unit_arms == arm) & mask
        unit_means = probabilities @ (is_selected * outcome) / (probabilities @ is_selected)
        return np.average(unit_means, weights=unit_weights)

    return [
        average(0, treatment) - average(0, ~treatment),
        average(1, treatment) - average(1, ~treatment),
        average(1, ~treatment) - average(0, ~treatment),
        average(1, treatment) - average(0, ~treatment),
        average(1, True) - average(0, True),
    ]


@pytest.fixture(scope="module")
def enumerated_case():
    """A batch of all the assignments of four groups of three, its population and the exact effects."""
    data = make_grouped_table(4, 3)
    analysis = build_analysis(data, TwoStage([1 / 3, 2 / 3]), variance="aronow-samii")
    population = ko.worlds.Population(data, make_nonlinear_response(data.network, np.random.default_rng(0)))
    treatment, cluster_arms = enumerate_two_stage_assignments(group_size=3)
    batch = Batch(analysis, treatment, population.compute_outcomes(treatment), cluster_arms)
    unit_arms = cluster_arms[:, analysis.lottery.clusters]
    exact_effects = compute_exact_effects(
        batch.outcome, treatment, unit_arms, np.ones(len(batch)), np.ones(12)
    )
    return batch, population, exact_effects


def test_compute_two_stage_effects_matches_enumeration(enumerated_case):
    batch, population, exact_effects = enumerated_case
    contrasts = batch.analysis.two_stage_contrasts
    effects = compute_two_stage_effects(population, contrasts, np.random.default_rng(0), 50_000)
    np.testing.assert_allclose(list(effects.values()), exact_effects, atol=0.01)


def test_compute_two_stage_effects_weights_unequal_clusters_and_probabilities_as_defined():
    groups = np.repeat([0, 1], [3, 6])
    is_young = np.arange(9) % 3 == 0
    arm_probabilities = np.where(is_young, [[0.15], [0.85]], [[0.4], [0.5]])
    table = pd.DataFrame({"group": groups, "low": arm_probabilities[0], "high": arm_probabilities[1]})
    data = ko.read_experiment(table)
    analysis = build_analysis(data, TwoStage([Bernoulli("low"), Bernoulli("high")]))
    population = ko.worlds.Population(data, make_nonlinear_response(data.network, np.random.default_rng(1)))

    treatment = np.tile(list(product([False, True], repeat=9)), (2, 1))
    unit_arms = np.repeat([groups, 1 - groups], 2**9, axis=0)
    unit_probabilities = np.choose(unit_arms, arm_probabilities)
    probabilities = np.where(treatment, unit_probabilities, 1 - unit_probabilities).prod(axis=1)
    unit_weights = 1 / np.bincount(groups)[groups]
    expected = compute_exact_effects(
        population.compute_outcomes(treatment), treatment, unit_arms, probabilities, unit_weights
    )
    effects = compute_two_stage_effects(
        population, analysis.two_stage_contrasts, np.random.default_rng(0), 200_000
    )
    np.testing.assert_allclose(list(effects.values()), expected, atol=0.015)


def test_compute_two_stage_effects_of_a_subgroup_averages_over_its_units():
    is_male = np.arange(80) % 2
    data = make_grouped_table(10, 8, male=is_male)
    contrasts = build_analysis(data, DESIGN, by="male").two_stage_contrasts
    population = ko.worlds.Population(data, lambda treatment: treatment * (1.0 + 2 * is_male))
    effects = compute_two_stage_effects(population, contrasts, np.random.default_rng(0))
    assert effects["total[male=0]"] == pytest.approx(1)
    assert effects["total[male=1]"] == pytest.approx(3)


def test_compute_two_stage_effects_omits_the_clusters_too_small_for_a_contrast():
    groups = np.repeat(np.arange(8), [1, 4] * 4)
    is_singleton = np.bincount(groups)[groups] == 1
    data = ko.read_experiment(pd.DataFrame({"group": groups}))
    contrasts = build_analysis(data, TwoStage([0, 0.5], inner=Bernoulli(0.5))).two_stage_contrasts
    population = ko.worlds.Population(data, lambda treatment: treatment * np.where(is_singleton, 9.0, 1.0))
    effects = compute_two_stage_effects(population, contrasts, np.random.default_rng(0))
    # A singleton never has both a treated and an untreated unit.
    assert effects["direct[0.5]"] == pytest.approx(1)
    assert effects["total"] == pytest.approx(5)


@pytest.mark.slow
def test_hudgens_halloran_on_a_batch_of_every_assignment_is_unbiased(enumerated_case):
    batch, _, exact_effects = enumerated_case
    rows = ESTIMATOR_SPECS[NAME].function(batch)
    np.testing.assert_allclose([row.estimate.mean() for row in rows], exact_effects)


@pytest.fixture(scope="module")
def world():
    return FormulaWorld(lambda _: make_grouped_table(24, 8), make_nonlinear_response)


@pytest.mark.slow
def test_compare_hudgens_halloran_is_unbiased_and_covers(world):
    rows = ko.compare(world, DESIGN, estimators=[NAME], reps=300, populations=5, rng=0, jobs=1).tidy()
    assert list(rows.contrast) == CONTRASTS
    assert (rows.failures == 0).all()
    assert (rows.bias.abs() < 4 * rows.bias_se).all()
    assert rows.coverage.min() > 0.92


@pytest.mark.slow
@pytest.mark.parametrize(("cluster_count", "cluster_size"), [(200, 5), (16, 10)])
def test_compare_hudgens_halloran_with_bernoulli_inner_design_covers(cluster_count, cluster_size):
    def make_response(network, rng):
        baseline = rng.normal(size=len(network)) + rng.normal(0, 0.5, cluster_count)[network.groups]
        return lambda z: (
            baseline + z + 2 * (cluster_size * network.average_groups(z) - z) / (cluster_size - 1)
        )

    world = FormulaWorld(lambda _: make_grouped_table(cluster_count, cluster_size), make_response)
    design = TwoStage([0.3, 0.7], inner=ko.designs.Bernoulli(0.5))
    rows = ko.compare(world, design, estimators=[NAME], reps=300, populations=3, rng=0, jobs=1).tidy()
    np.testing.assert_allclose(rows.truth, [1, 1, 0.8, 1.8, 1.2], atol=0.08)
    assert (rows.bias.abs() < 0.25 * rows.sd).all()
    assert rows.coverage.min() > 0.92


def test_regress_with_bernoulli_inner_design_and_unknown_arms_raises():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"group": np.arange(200) // 5, "treatment": rng.random(200) < 0.5, "outcome": rng.random(200)}
    )
    with pytest.raises(ko.InputError, match="do not show each cluster's arm"):
        ko.regress(ko.read_experiment(table), TwoStage([0.3, 0.7], inner=ko.designs.Bernoulli(0.5)))


def test_compare_omits_hudgens_halloran_by_default(world):
    rows = ko.compare(world, DESIGN, reps=2, populations=1, rng=0, jobs=1).tidy()
    assert NAME not in set(rows.estimator)
    assert set(rows.contrast) == {"average-direct", "global"}


def test_compare_with_hudgens_halloran_leaves_other_rows_unchanged(world):
    options = {"contrasts": ["average-direct"], "reps": 4, "populations": 2, "rng": 0, "jobs": 1}
    expected = ko.compare(world, DESIGN, estimators=["hajek"], **options).runs()
    runs = ko.compare(world, DESIGN, estimators=["hajek", NAME], **options).runs()
    pd.testing.assert_frame_equal(runs.query("contrast == 'average-direct'"), expected)


def test_compare_pairs_each_contrast_with_the_estimators_of_its_family(world):
    estimators = ["hajek", NAME]
    result = ko.compare(world, DESIGN, estimators=estimators, reps=2, populations=1, rng=0, jobs=1)
    contrasts = result.tidy().groupby("estimator").contrast.agg(list).to_dict()
    assert contrasts == {"hajek": ["average-direct", "global"], NAME: CONTRASTS}


def test_compare_command_runs_hudgens_halloran(capsys):
    command = (
        "compare --world dilated --groups 8 --size 8 --design two-stage --saturations 0.25,0.75 "
        f"--estimators {NAME} --reps 4 --populations 2 --seed 0 --jobs 1 --json"
    )
    assert main(command.split()) == 0
    rows = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert list(rows.contrast) == CONTRASTS
    assert rows[["truth", "bias", "coverage"]].notna().all(axis=None)


def test_plan_with_hudgens_halloran_raises(world):
    with pytest.raises(ko.InputError, match="which hudgens-halloran does not estimate"):
        ko.plan(world, DESIGN, estimators=["hajek", NAME])


def test_compare_hudgens_halloran_under_another_design_raises(world):
    with pytest.raises(ko.InputError, match=r"hudgens-halloran needs `design=TwoStage\(...\)`"):
        ko.compare(world, Complete(0.5), estimators=[NAME])


@pytest.mark.slow
def test_hudgens_halloran_with_a_covariate_has_smaller_errors_and_still_covers():
    rng = np.random.default_rng(7)
    true_indirect_effect = 8 / 7

    def estimate_indirect_effect(table, covariates):
        data = ko.read_experiment(table, covariates=covariates)
        return estimate_rows(data, TwoStage(arm="saturation"), estimators=NAME).loc[NAME, "indirect"]

    is_covered = []
    std_error_ratios = []
    for _ in range(40):
        table = make_saturation_table(rng, (0, 0.5), group_count=16, group_size=8)
        table["baseline"] = 3 * rng.normal(size=16)[table.group]
        table["outcome"] += table.baseline
        unadjusted = estimate_indirect_effect(table, None)
        adjusted = estimate_indirect_effect(table, ["baseline"])
        is_covered.append(adjusted.conf_low < true_indirect_effect < adjusted.conf_high)
        std_error_ratios.append(adjusted.std_error / unadjusted.std_error)
    assert np.mean(is_covered) > 0.9
    assert np.median(std_error_ratios) < 0.25
