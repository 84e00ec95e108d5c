"""The alternative generators, and the command that compares them."""

import json

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.cli import main
from tests.support.oracles import compute_scalar_measures

pytestmark = pytest.mark.slow


@pytest.fixture
def minimal_generator_training(minimal_training, monkeypatch):
    # These modules import torch, which the quick tier blocks during collection.
    from knockon.twins.generators import ddpm, subgraph_ddpm, wgan

    monkeypatch.setattr(ddpm, "TRAINING_STEPS", 300)
    monkeypatch.setattr(ddpm, "WIDTH", 32)
    monkeypatch.setattr(wgan, "TRAINING_STEPS", 150)
    monkeypatch.setattr(wgan, "WIDTH", 32)
    monkeypatch.setattr(wgan, "VALIDATION_ROW_COUNT", 300)
    monkeypatch.setattr(subgraph_ddpm, "MAX_TRAINING_STEP_COUNT", 60)
    monkeypatch.setattr(subgraph_ddpm, "LAYER_WIDTH", 32)
    monkeypatch.setattr(subgraph_ddpm, "CALIBRATION_PAIR_COUNT", 40_000)


@pytest.fixture(scope="module")
def table():
    """A randomized experiment without ties, with a constant effect of 2."""
    rng = np.random.default_rng(0)
    row_count = 1000
    x = rng.normal(50, 10, row_count).round()
    treatment = rng.random(row_count) < 0.5
    kind = np.where(x + rng.normal(0, 10, row_count) > 55, "a", "b")
    outcome = x / 10 + 2 * treatment + rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "kind": kind, "treatment": treatment, "outcome": outcome})


@pytest.mark.parametrize("generator", ["ddpm", "wgan", "trees"])
def test_fit_table_generator_reproduces_distribution_and_effect(
    minimal_generator_training, table, generator, tmp_path
):
    ko.fit(ko.read_experiment(table), generator=generator, rng=0).save(tmp_path / "twin")
    sample = ko.sample(ko.load(tmp_path / "twin"), rows=3000, rng=0)
    units = sample.units()
    assert set(units.kind) == {"a", "b"}
    assert [units.x.mean(), units.x.std()] == pytest.approx([50, 10], abs=2.5)
    assert units.x.corr(units.outcome) > 0.35
    x_means = units.groupby("kind").x.mean()
    assert x_means["a"] - x_means["b"] > 5

    true_effect = sample.tidy().truth[0]
    control_mean, treated_mean = units.groupby("treatment").outcome.mean()
    assert true_effect == pytest.approx(2, abs=0.5)
    assert treated_mean - control_mean == pytest.approx(true_effect, abs=0.2)


def test_fit_block_model_reproduces_degrees_and_modularity(minimal_generator_training, example_experiment):
    twin = ko.fit(example_experiment, generator="blocks", rng=0)
    real = compute_scalar_measures(example_experiment, [])
    synthetic = compute_scalar_measures(ko.sample(twin, groups=150, rng=0).experiment, [])
    for name in ("mean degree", "SD of degree", "modularity"):
        assert synthetic[name] == pytest.approx(real[name], rel=0.15)


def test_fit_subgraph_ddpm_generates_groups_of_fixed_size(minimal_generator_training, example_experiment):
    units = example_experiment.units()[["unit", "group", "age", "male", "past_minutes"]].dropna()
    data = ko.read_experiment(units, example_experiment.edges())
    twin = ko.fit(data, generator="ddpm", rng=0)
    real = twin.subgraph_model.subsample_experiment(data, np.random.default_rng(0)).network
    synthetic = ko.sample(twin, groups=60, rng=0).experiment.network
    assert twin.subgraph_model.dimension_count == 250
    assert set(synthetic.group_sizes) == set(real.group_sizes) == {20}
    assert synthetic.degree.mean() == pytest.approx(real.degree.mean(), rel=0.15)
    with pytest.raises(ko.InputError, match="groups of 20"):
        ko.sample(twin, size=30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generator": "wgan"}, "Choose from diffusion, ddpm, blocks"),
        ({"size": 20}, "belongs to the generator ddpm"),
        ({"generator": "ddpm", "size": 100}, "largest group has"),
    ],
)
def test_fit_network_with_unsuitable_generator_options_raises(example_experiment, options, message):
    with pytest.raises(ko.InputError, match=message):
        ko.fit(example_experiment, **options)


def test_fit_table_with_network_generator_raises(table):
    with pytest.raises(ko.InputError, match="Choose from diffusion, ddpm, wgan, trees"):
        ko.fit(ko.read_experiment(table), generator="blocks")


def test_rivals_command_ranks_estimators_and_writes_report(
    minimal_generator_training, table, tmp_path, capsys
):
    table.rename(columns={"x": "<b>x"}).to_csv(tmp_path / "jobs.csv", index=False)
    options = ["--generators", "diffusion,trees", "--reps", "20", "--seed", "0", "--json"]
    assert main(["rivals", str(tmp_path / "jobs.csv"), "-o", str(tmp_path / "out"), *options]) == 0

    rows = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert rows.groupby(["data", "generator", "contrast"])["rank"].agg(set).tolist() == [{1, 2, 3, 4}] * 4
    assert rows.auc.max() < 0.62
    page = (tmp_path / "out/rivals.html").read_text()
    assert page.count("<img") == 3
    assert "<b>x" not in page
