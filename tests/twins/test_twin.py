"""Samples from the twin of the example experiment."""

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Bernoulli
from knockon.worlds import PopulationSpec
from tests.support.oracles import compute_scalar_measures

# Over six seeds, the other measures of a 200-group sample are within 10% of the real ones. The
# effects, the outcomes' correlation and the share of zeros have larger Monte Carlo errors, and are tested
# with known values in test_outcome_model.py.
EXCLUDED_MEASURE_PREFIXES = (
    "neighbours' outcome correlation",
    "share of outcomes that are zero",
    "difference",
    "adjusted",
)
# The standard deviation of the treated count over 200 sampled groups has the mean 1.18 and the Monte Carlo
# error 0.055 (24 seeds), so this limit is five errors above the mean. In the real groups it is 0.70.
MAX_TREATED_COUNT_SD = 1.45


@pytest.fixture(scope="module")
def large_sample(twin):
    return ko.sample(twin, groups=200, rng=0).experiment


def test_sample_matches_measures_of_training_data(example_experiment, large_sample):
    real = compute_scalar_measures(example_experiment, ["male"])
    synthetic = compute_scalar_measures(large_sample, ["male"])
    expected = {name: value for name, value in real.items() if not name.startswith(EXCLUDED_MEASURE_PREFIXES)}
    assert {name: synthetic[name] for name in expected} == pytest.approx(expected, rel=0.15)


def test_sample_matches_variation_between_groups(example_experiment, large_sample):
    def compute_group_mean_sds(data):
        units = data.network.units.assign(degree=data.network.degree)
        return units.groupby(data.network.groups)[["age", "degree"]].mean().std().tolist()

    expected = compute_group_mean_sds(example_experiment)
    assert compute_group_mean_sds(large_sample) == pytest.approx(expected, rel=0.25)


def test_sample_keeps_treated_counts_nearly_constant_across_groups(large_sample):
    totals = large_sample.units().groupby("group")[["won", "entered"]].sum().astype(float)
    assert totals.won.std() < MAX_TREATED_COUNT_SD
    # The limit has power: it rejects treated shares that are independent of the number of eligible units.
    independent_counts = np.outer(totals.won / totals.entered, totals.entered)
    assert independent_counts.std() > MAX_TREATED_COUNT_SD


def test_sample_has_columns_of_training_data(large_sample):
    expected = ["unit", "group", "age", "male", "past_minutes", "entered", "won", "minutes"]
    assert list(large_sample.units()) == expected


def test_sample_gives_ineligible_units_no_treatment_and_no_outcome(large_sample):
    ineligible = large_sample.units().query("entered == 0")
    assert not ineligible.won.any()
    assert ineligible.minutes.isna().all()


def test_sample_has_no_edges_between_groups_and_no_self_loops(large_sample):
    groups = large_sample.units().set_index("unit").group
    edges = large_sample.edges()
    assert (groups[edges.source].to_numpy() == groups[edges.target].to_numpy()).all()
    assert not (edges.source == edges.target).any()


@pytest.fixture(scope="module")
def population(twin):
    return twin.draw(PopulationSpec(groups=10), np.random.default_rng(0))


@pytest.fixture(scope="module")
def treatments(population):
    return Bernoulli(0.4).lottery(population.network).draw(5, np.random.default_rng(1))


def test_outcomes_are_a_deterministic_function_of_treatment(population, treatments):
    outcomes = population.compute_outcomes(treatments)
    np.testing.assert_array_equal(outcomes[3], population.compute_outcomes(treatments[3]))
    assert (np.isnan(outcomes) == ~population.compute_outcome_mask()).all()


def test_outcomes_do_not_depend_on_treatment_in_other_groups(population, treatments):
    is_in_first_group = population.network.groups == 0
    outcomes = population.compute_outcomes(treatments[0])
    flipped_outcomes = population.compute_outcomes(treatments[0] ^ ~is_in_first_group)
    np.testing.assert_array_equal(flipped_outcomes[is_in_first_group], outcomes[is_in_first_group])


@pytest.mark.parametrize(("seed", "is_reproducible"), [(1, True), (None, False)])
def test_sample_is_reproducible_only_with_a_seed(twin_file, seed, is_reproducible):
    first = ko.sample(ko.load(twin_file), groups=3, rng=seed).units()
    second = ko.sample(ko.load(twin_file), groups=3, rng=seed).units()
    assert first.equals(second) == is_reproducible


def test_sample_with_size_gives_equal_groups(twin):
    assert list(ko.sample(twin, groups=3, size=150, rng=0).experiment.network.group_sizes) == [150] * 3


def test_sample_with_rows_gives_exact_unit_count(twin):
    assert len(ko.sample(twin, rows=101, rng=0).units()) == 101


def test_sample_of_singleton_groups_has_no_edges(twin):
    assert len(ko.sample(twin, groups=2, size=1, rng=0).edges()) == 0


def test_sample_rejects_population_above_limit(twin):
    with pytest.raises(ko.InputError, match="limit"):
        ko.sample(twin, groups=10**9)
