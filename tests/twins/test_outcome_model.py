"""A twin reproduces the known effects of its data, invents none, and reports what is unidentified."""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Complete
from knockon.twins import fitting
from knockon.twins.outcomes import model as outcome_model
from knockon.worlds import PopulationSpec
from tests.support.oracles import build_experiment, compute_scalar_measures, draw_grouped_experiment

LINK_FUNCTIONS = {
    "continuous": lambda latent: latent,
    "binary": lambda latent: (latent > 1).astype(float),
    "count": lambda latent: np.floor(np.exp(latent / 2)),
    "zero-inflated": lambda latent: np.round(np.maximum(latent, 0) ** 1.5, 2),
}
SPILLOVER_FUNCTIONS = {
    "threshold": lambda network, treatment: 0.8 * (network.count_neighbours(treatment) >= 2),
    "per neighbour": lambda network, treatment: 0.3 * network.count_neighbours(treatment),
    "two hops": lambda network, treatment: network.average_neighbours(
        treatment + 1.5 * network.average_neighbours(treatment)
    ),
}


@pytest.fixture(scope="module")
def network_fit_cache():
    return {}


@pytest.fixture(autouse=True)
def fast_fitting(minimal_training, monkeypatch, network_fit_cache):
    """Skip the refits, and fit each network once. Neither changes the main fit of the outcomes."""
    fit_network = fitting.fit_network_models

    def fit_network_cached(data, schema, *arguments):
        network = data.network
        table = schema.build_model_table(data, np.random.default_rng(0))
        key = joblib.hash([repr(schema), table.to_numpy(str), network.groups, network.nominations.nonzero()])
        if key not in network_fit_cache:
            network_fit_cache[key] = fit_network(data, schema, *arguments)
        return network_fit_cache[key]

    monkeypatch.setattr(fitting, fit_network.__name__, fit_network_cached)
    monkeypatch.setattr(outcome_model, "REFIT_COUNT", 0)


def build_fixed_network(**columns):
    """Return sixty groups of twenty units, always with the same edges."""
    return draw_grouped_experiment(np.random.default_rng(0), **columns)


def build_cliques(size, unit_count=1600):
    groups = np.arange(unit_count) // size
    adjacency = (groups[:, None] == groups) & ~np.eye(unit_count, dtype=bool)
    return build_experiment(adjacency, "undirected", group=groups)


def get_true_effects(sample):
    return sample.tidy().set_index("contrast").truth


@pytest.mark.parametrize("spillover", [0, 0.8])
@pytest.mark.parametrize("link", LINK_FUNCTIONS)
def test_fit_recovers_effects_and_outcome_distribution(example_experiment, example_design, link, spillover):
    rng = np.random.default_rng(0)
    network = example_experiment.network
    treatment = example_experiment.treatment
    baseline = 0.15 * network.degree + rng.normal(size=len(network))

    def compute_outcome(own_treatment, has_treated_neighbour):
        return LINK_FUNCTIONS[link](baseline + 0.5 * own_treatment + spillover * has_treated_neighbour)

    outcome = compute_outcome(treatment, network.count_neighbours(treatment) > 0)
    data = replace(example_experiment, outcome=outcome)
    expected_effects = {
        "spillover": np.mean((compute_outcome(0, 1) - compute_outcome(0, 0))[network.degree > 0]),
        "direct": np.mean((compute_outcome(1, 0) - compute_outcome(0, 0))[network.units.entered == 1]),
    }
    estimates = ko.estimate(data, example_design, estimators=["hajek"]).tidy().set_index("contrast")
    sample = ko.sample(ko.fit(data, rng=0), example_design, groups=150, rng=0)
    effects = get_true_effects(sample)
    sampled_outcome = sample.experiment.outcome

    for contrast, expected in expected_effects.items():
        assert abs(effects[contrast] - expected) < 2 * estimates.std_error[contrast]
    assert sampled_outcome.std() == pytest.approx(outcome.std(), rel=0.1)
    assert np.mean(sampled_outcome == 0) == pytest.approx(np.mean(outcome == 0), abs=0.05)
    if link in ("binary", "count"):
        assert set(sampled_outcome) <= set(range(int(outcome.max()) + 1))


@pytest.mark.parametrize("share_slope", [0, 2])
def test_fit_recovers_slope_in_group_treated_share(share_slope):
    rng = np.random.default_rng(0)
    data = draw_grouped_experiment(rng, treatment=rng.random(1200) < np.repeat(rng.random(60), 20))
    shares = data.network.average_groups(data.treatment)
    outcome = data.treatment + share_slope * shares + rng.normal(size=1200)
    sample = ko.sample(ko.fit(replace(data, outcome=outcome), rng=0), Bernoulli(0.5), rng=0)
    assert get_true_effects(sample)["global"] == pytest.approx(1 + share_slope, abs=0.5)


def test_fit_infers_no_effect_from_nonrandom_group_shares(twin, example_design):
    """The example's true global effect is about 100, and its twin was fitted without the blocks."""
    assert twin.schema.block_column is None
    assert get_true_effects(ko.sample(twin, example_design, rng=0))["global"] == pytest.approx(100, abs=30)


@pytest.mark.parametrize("shape", SPILLOVER_FUNCTIONS)
def test_fit_extrapolates_spillover_shape_to_global_effect(example_experiment, shape):
    rng = np.random.default_rng(0)
    network = example_experiment.network
    compute_spillover = SPILLOVER_FUNCTIONS[shape]
    treatment = rng.random(len(network)) < 0.25
    outcome = 0.5 * treatment + compute_spillover(network, treatment) + rng.normal(0, 0.5, len(network))
    twin = ko.fit(replace(example_experiment, treatment=treatment, outcome=outcome), rng=0)
    sample = ko.sample(twin, Bernoulli(0.25), rng=0)
    sampled_network = sample.experiment.network
    expected = 0.5 + compute_spillover(sampled_network, np.ones(len(sampled_network), dtype=bool)).mean()
    assert get_true_effects(sample)["global"] == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("slope", [0, 1])
def test_fit_recovers_interaction_of_treatment_and_degree(slope):
    rng = np.random.default_rng(1)
    data = build_fixed_network(treatment=rng.random(1200) < 0.5)
    real_effects = 0.5 + slope * np.log1p(data.network.degree)
    twin = ko.fit(replace(data, outcome=data.treatment * real_effects + rng.normal(0, 0.7, 1200)), rng=0)
    population = twin.draw(PopulationSpec(), rng)
    treatments = rng.random((200, len(population.network))) < 0.5
    outcomes = population.compute_outcomes(treatments)
    effects = np.average(outcomes, 0, treatments) - np.average(outcomes, 0, ~treatments)
    fitted_slope, _ = np.polyfit(np.log1p(population.network.degree), effects, 1)
    assert fitted_slope == pytest.approx(slope, abs=0.2)


def draw_degree_dependent_experiment(rng):
    data = build_fixed_network(treatment=rng.random(1200) < 0.5)
    return replace(data, outcome=data.treatment + 0.2 * data.network.degree + rng.normal(size=1200))


def test_refits_vary_by_standard_error_of_difference_in_means(monkeypatch):
    refit_count = 40
    monkeypatch.setattr(outcome_model, "REFIT_COUNT", refit_count)
    rng = np.random.default_rng(1)
    population = ko.fit(draw_degree_dependent_experiment(rng), rng=0).draw(PopulationSpec(), rng)
    treatment = rng.random(len(population.network)) < 0.5
    outcomes = np.array([population.refit(index)(treatment) for index in range(refit_count)])
    differences = outcomes[:, treatment].mean(axis=1) - outcomes[:, ~treatment].mean(axis=1)
    assert np.std(differences) == pytest.approx(2 / 1200**0.5, rel=0.35)


def test_fit_recovers_slope_of_outcome_in_degree():
    rng = np.random.default_rng(1)
    data = draw_degree_dependent_experiment(rng)
    population = ko.fit(data, rng=0).draw(PopulationSpec(), rng)
    outcome = population.compute_outcomes(rng.random(len(population.network)) < 0.5)
    slope, _ = np.polyfit(population.network.degree, outcome, 1)
    expected, _ = np.polyfit(data.network.degree, data.outcome, 1)
    assert slope == pytest.approx(expected, abs=0.05)


def test_fit_with_whole_groups_treated_recovers_global_effect_with_caveat():
    rng = np.random.default_rng(1)
    treatment = np.arange(1200) // 20 % 2
    data = build_fixed_network(treatment=treatment, outcome=treatment + rng.normal(size=1200))
    sample = ko.sample(ko.fit(data, rng=0), Bernoulli(0.5), rng=0)
    assert get_true_effects(sample)["global"] == pytest.approx(1, abs=0.25)
    assert "is arbitrary" in sample.summary()


def test_fit_recovers_noise_correlation_of_neighbours_and_groups():
    rng = np.random.default_rng(1)
    data = build_fixed_network()
    unit_noise = rng.normal(size=1200)
    group_noise = np.repeat(rng.normal(0, 0.5, 60), 20)
    data = replace(data, outcome=unit_noise + 0.3 * data.network.count_neighbours(unit_noise) + group_noise)
    sample = ko.sample(ko.fit(data, rng=0), groups=400, rng=0).experiment

    def compute_correlations(data):
        return {
            "neighbours": compute_scalar_measures(data, [])["neighbours' outcome correlation"],
            "groups": data.network.average_groups(data.outcome).var() / data.outcome.var(),
        }

    assert compute_correlations(sample) == pytest.approx(compute_correlations(data), abs=0.07)


@pytest.mark.parametrize("size", [2, 4, 10])
def test_fit_on_cliques_recovers_direct_and_global_effects(size):
    rng = np.random.default_rng(0)
    data = build_cliques(size)
    treatment = rng.random(1600) < 0.4
    outcome = treatment + 2 * data.network.average_neighbours(treatment) + rng.normal(0, 0.5, 1600)
    twin = ko.fit(replace(data, treatment=treatment, outcome=outcome), rng=0)
    effects = get_true_effects(ko.sample(twin, Bernoulli(0.4), rng=0))
    assert effects["average-direct"] == pytest.approx(1, abs=0.1)
    assert effects["global"] == pytest.approx(3, abs=0.4)
    assert not twin.caveats


@pytest.fixture
def untreated_pairs():
    return replace(build_cliques(2, 400), outcome=np.random.default_rng(0).normal(size=400))


def test_fit_without_treatment_adds_caveat_to_comparison(untreated_pairs):
    comparison = ko.compare(ko.fit(untreated_pairs, rng=0), Bernoulli(0.5), reps=4, rng=0)
    assert "without a treatment" in comparison.summary()


def test_fit_with_one_treated_unit_per_pair_adds_collinearity_caveat(untreated_pairs):
    twin = ko.fit(replace(untreated_pairs, treatment=np.arange(400) % 2 == 0), block="group", rng=0)
    assert "is arbitrary" in ko.sample(twin, rng=0).summary()


def test_fit_rejects_nearly_constant_outcome(untreated_pairs):
    with pytest.raises(ko.InputError, match="too few to learn from"):
        ko.fit(replace(untreated_pairs, outcome=(np.arange(400) < 4).astype(float)))


@pytest.mark.parametrize("block", ["group", "district", "region"])
def test_fit_with_confounded_blocks_keeps_effect_and_confounding(block):
    rng = np.random.default_rng(0)
    index = np.arange(1200)
    is_rural = index >= 600
    data = draw_grouped_experiment(rng, district=index // 60, region=np.where(is_rural, "rural", "urban"))
    design = Complete(block=block)
    (treatment,) = design.lottery(data.network, index % 10 < np.where(is_rural, 6, 3)).draw(1, rng)
    outcome = treatment - 1.5 * is_rural + rng.normal(size=1200)
    twin = ko.fit(replace(data, treatment=treatment, outcome=outcome, covariates=()), block=block, rng=0)

    def estimate_without_blocks(treatment, outcome):
        difference = outcome[treatment].mean() - outcome[~treatment].mean()
        return dict.fromkeys(["average-direct", "global"], (difference, 1))

    comparison = ko.compare(twin, design, reps=100, estimators=[estimate_without_blocks], rng=0)
    rows = comparison.tidy().set_index("contrast")
    assert rows.truth["average-direct"] == pytest.approx(1, abs=0.15)
    assert rows.truth["global"] == pytest.approx(1, abs=0.4)
    assert rows.bias["average-direct"] < -0.25  # in the real data it is -0.45
    if block == "region":
        assert set(ko.sample(twin, rng=0).units().region) == {"rural", "urban"}


def test_fit_with_matched_pairs_keeps_their_precision():
    rng = np.random.default_rng(0)
    pairs = np.arange(1000) // 2
    treatment = np.arange(1000) % 2
    outcome = treatment + rng.normal(0, 3, 500)[pairs] + rng.normal(size=1000)
    table = pd.DataFrame({"pair": pairs, "treatment": treatment, "outcome": outcome})
    twin = ko.fit(ko.read_experiment(table), block="pair", rng=0)
    rows = ko.compare(twin, Complete(block="pair"), reps=400, estimators=["hajek"], rng=0).tidy()
    assert rows.sd.item() == pytest.approx(np.sqrt(2 / 500), rel=0.25)
