import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Complete, GraphCluster, Staggered
from knockon.worlds import Assumed, Dilated, LinearInMeans, PopulationSpec
from tests.support.oracles import build_experiment, draw_adjacency, draw_grouped_experiment

SMALL_SIMULATION = {"reps": 40, "populations": 2, "rng": 0, "estimators": ["hajek", "ols"]}
GRID_DESIGNS = [Bernoulli(0.3), GraphCluster(0.5, size=8)]


@pytest.fixture(scope="module")
def grid():
    alternatives = {"groups": [6, 9], "effect_scale": [0, 2], "missing_ties": [0, 0.3]}
    return ko.compare(Dilated(), GRID_DESIGNS, **alternatives, **SMALL_SIMULATION)


@pytest.mark.slow
def test_compare_grid_labels_varying_axes(grid):
    assert grid.axes == ("groups", "design", "p", "missing_ties", "effect_scale")
    assert "16 scenarios" in grid.recommendation.stability


@pytest.mark.slow
def test_compare_grid_recommends_one_estimator_per_scenario_and_contrast(grid):
    rows_by_contrast = grid.tidy().groupby(["scenario", "contrast"])
    assert rows_by_contrast.recommended.sum().eq(rows_by_contrast.rmse.count() > 0).all()


@pytest.mark.slow
def test_compare_grid_keeps_every_replication(grid):
    assert grid.runs().groupby(["scenario", "contrast"]).size().eq(2 * 40).all()


@pytest.mark.slow
def test_compare_grid_has_contrasts_of_every_design(grid):
    assert grid.tidy().groupby("design").contrast.nunique().tolist() == [5, 6]
    assert len(grid.plot().axes) == 6


@pytest.mark.slow
def test_compare_grid_scenario_equals_separate_comparison(grid):
    expected = ko.compare(
        Dilated(), GRID_DESIGNS[1], groups=9, effect_scale=2, missing_ties=0.3, **SMALL_SIMULATION
    )
    last_scenario_rows = grid.tidy().query("scenario == 15").reset_index(drop=True).assign(scenario=0)
    pd.testing.assert_frame_equal(last_scenario_rows[expected.tidy().columns], expected.tidy())
    assert grid.by_scenario[15] == expected.recommendation
    assert "scaled by 2. The analyst misses 30% of the ties." in expected.setting


@pytest.fixture(scope="module")
def rows_by_effect_scale():
    options = {"size": 400, "reps": 1000, "rng": 0, "estimators": ["ols"], "exposure": "any"}
    rows = ko.compare(Dilated(), Bernoulli(0.3), effect_scale=[0, 1, -2], **options).tidy()
    return rows.set_index(["effect_scale", "contrast"]).sort_index()


@pytest.mark.slow
def test_compare_effect_scale_multiplies_truth(rows_by_effect_scale):
    truth = rows_by_effect_scale.truth
    assert (truth.loc[0] == 0).all()
    assert truth.loc[-2].to_numpy() == pytest.approx(-2 * truth.loc[1])


@pytest.mark.slow
def test_compare_zero_effect_scale_gives_size_of_test(rows_by_effect_scale):
    null_rows = rows_by_effect_scale.loc[0]
    assert null_rows.power.to_numpy() == pytest.approx(1 - null_rows.coverage)
    assert null_rows.power["average-direct"] == pytest.approx(0.05, abs=0.02)


def test_compare_effect_scale_multiplies_rollout_effect():
    options = {"size": 200, "reps": 4, "populations": 1, "estimators": "fo-cmp", "rng": 0}
    rows = ko.compare(LinearInMeans(), Staggered(), effect_scale=[0.5, 1], **options).tidy()
    assert rows.truth.tolist() == pytest.approx([5, 10], rel=0.03)
    assert (rows.bias.abs() < 0.15 * rows.truth).all()


@pytest.mark.slow
def test_compare_missing_ties_attenuate_estimate_but_not_truth():
    """Each unit has one neighbour, so only the pairs that keep their tie show a spillover."""
    pair_indices = np.arange(600) // 2
    adjacency = (pair_indices[:, None] == pair_indices) & ~np.eye(600, dtype=bool)
    world = Assumed(build_experiment(adjacency), spillover=1, sd=0.1)
    options = {"reps": 200, "rng": 0, "contrasts": ["global"], "estimators": ["horvitz-thompson"]}
    rows = ko.compare(world, Bernoulli(0.5), missing_ties=[0, 0.4], **options).tidy()
    assert rows.truth.tolist() == pytest.approx([1, 1])
    assert rows.bias.tolist() == pytest.approx([0, -0.4], abs=0.04)


@pytest.mark.parametrize("ties", ["undirected", "out"])
def test_drop_random_ties_removes_both_directions(ties):
    rng = np.random.default_rng(0)
    weights = rng.random((80, 80)) * (rng.random((80, 80)) < 0.4) * ~np.eye(80, dtype=bool)
    full = build_experiment(weights, ties).network
    observed = full.drop_random_ties(0.3, rng)
    assert (observed.nominations != full.nominations.multiply(observed.undirected_adjacency)).nnz == 0
    assert observed.undirected_adjacency.nnz / full.undirected_adjacency.nnz == pytest.approx(0.7, abs=0.03)


@pytest.mark.slow
def test_compare_misspecified_exposure_biases_global_effect():
    world = Assumed(ko.worlds.RandomNetwork(2), spillover=1, sd=0.1)
    options = {"reps": 200, "rng": 0, "contrasts": ["global"], "estimators": ["hajek"]}
    rows = ko.compare(world, Bernoulli(0.6), exposures=["any", "all"], **options).tidy().set_index("exposure")
    assert rows.truth["any"] == rows.truth["all"]
    assert rows.bias["any"] < -0.15
    assert abs(rows.bias["all"]) < 0.05


@pytest.fixture(scope="module")
def twin_grid(twin, example_design):
    """Scenarios 0 and 1 use the twin, and scenarios 2 and 3 a formula world without refits."""
    mixes = [{"male": 0.2}, {"male": 0.8}]
    return ko.compare([twin, Dilated(twin)], example_design, groups=6, mix=mixes, **SMALL_SIMULATION)


@pytest.mark.slow
def test_compare_crosses_worlds_and_mixes(twin_grid):
    expected = [(world, mix) for world in (1, 2) for mix in ("male=0.2", "male=0.8")]
    assert twin_grid.tidy().groupby(["world", "mix"]).size().index.tolist() == expected


@pytest.mark.slow
def test_compare_reports_stability_only_for_twin(twin_grid):
    rows = twin_grid.tidy()
    assert rows.stability.notna().equals(rows.world == 1)


@pytest.mark.slow
def test_compare_twin_evaluates_one_refit_per_population(twin_grid):
    selections = [*twin_grid.by_scenario[0].selections, *twin_grid.by_scenario[1].selections]
    assert {selection.refit_agreement.total_count for selection in selections} == {2}


def test_fixed_network_draw_cycles_through_whole_groups():
    data = draw_grouped_experiment(np.random.default_rng(0), label=np.arange(1200))
    network = ko.worlds.FixedNetwork(data).draw(PopulationSpec(groups=90), np.random.default_rng(0)).network
    source_indices = network.units.label.to_numpy(int)
    assert set(np.bincount(source_indices)) == {1, 2}
    is_same_group = network.groups[:, None] == network.groups
    expected = data.network.nominations.toarray()[np.ix_(source_indices, source_indices)] * is_same_group
    assert (network.nominations.toarray() == expected).all()


def test_compare_fixed_network_without_groups_cannot_be_resized():
    world = Dilated(build_experiment(draw_adjacency(50, 3, np.random.default_rng(0))))
    with pytest.raises(ko.InputError, match="fit a twin"):
        ko.compare(world, Bernoulli(0.3), groups=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing_ties": 1}, "`missing_ties` must be at least 0 and below 1; got 1"),
        ({"effect_scale": [1, np.nan]}, "`effect_scale` must be a finite number"),
        ({"groups": [2.5]}, r"`groups` must be whole numbers; got 2\.5"),
        ({"groups": []}, "cannot be empty"),
        ({"groups": range(1, 100), "size": range(2, 100)}, "the limit is 2,000"),
        ({"groups": range(1, 100), "reps": 100_000}, "over all scenarios"),
        ({"exposure": "any", "exposures": ["all"]}, "either one"),
    ],
)
def test_compare_invalid_alternatives_raise(options, message):
    with pytest.raises(ko.InputError, match=message):
        ko.compare(Dilated(), Complete(0.3), **options)
