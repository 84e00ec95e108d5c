"""Saving and loading twins, and the compatibility of released format versions.

Never regenerate the files in tests/fixtures/twins or their expected values: they represent users' twins.
"""

import json
from dataclasses import fields, is_dataclass
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import knockon as ko
from knockon.diffusion.tabular.model import MARGINAL_SCORE_GRID, ONE_HOT_SCALE
from knockon.twins.encoding.schema import BLOCK_COLUMN, MEASURED_COLUMN
from knockon.twins.serialization import schema
from knockon.worlds import PopulationSpec
from tests.support.oracles import compute_scalar_measures
from tests.support.paths import TWIN_DIRECTORY
from tests.support.twin_files import load_twin

SCHEMA_BY_CLASS = {ko.Twin: schema.TWIN_SCHEMA, **schema.COMPONENT_SCHEMAS}
RELEASED_TWIN_NAMES = sorted(path.stem for path in TWIN_DIRECTORY.glob("v[123]*.safetensors"))


def read_expected(name):
    return json.loads((TWIN_DIRECTORY / f"{name}.json").read_text())


def convert_to_json_data(value):
    """Return a loaded value as JSON data under its version 4 keys, with a digest for each array."""
    if is_dataclass(value):
        record_schema = SCHEMA_BY_CLASS[type(value)]
        record = {"type": record_schema.tag}
        for key, attribute in record_schema.attribute_by_key.items():
            record[key] = convert_to_json_data(getattr(value, attribute))
        return record
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)} {sha256(value.tobytes()).hexdigest()[:16]}"
    if isinstance(value, list | tuple):
        return [convert_to_json_data(item) for item in value]
    if isinstance(value, dict):
        return {key: convert_to_json_data(item) for key, item in value.items()}
    return value


def format_lines(data):
    """Return JSON text, which unlike Python's equality distinguishes 1, 1.0 and True."""
    return json.dumps(data, indent=1, sort_keys=True).splitlines()


def test_load_of_saved_twin_gives_identical_samples(twin, twin_file):
    original = ko.sample(twin, groups=5, rng=0)
    loaded = ko.sample(ko.load(twin_file), groups=5, rng=0)
    assert original.units().equals(loaded.units())
    assert original.edges().equals(loaded.edges())
    assert original.tidy().equals(loaded.tidy())


def test_load_version_1_reproduces_statistics_of_every_component():
    sample = ko.sample(load_twin("v1"), groups=400, rng=0)
    units = sample.units()
    measures = compute_scalar_measures(sample.experiment, [])
    measure_names = ("mean degree", "transitivity", "share treated", "share with an outcome")
    treated_scores = units[units.won == "yes"].groupby("urban").score.mean()
    statistics = {
        **{name: measures[name] for name in measure_names},
        **units.groupby("stratum").income.median().to_dict(),
        **{f"treated, urban {urban}": score for urban, score in treated_scores.items()},
        "weight": sample.edges().weight.mean(),
        "spillover": sample.tidy().truth[1],
    }
    assert statistics == pytest.approx(read_expected("v1"), rel=0.08)


@pytest.mark.parametrize("name", ["network", "blocks", "subsamples", "table", "ddpm", "wgan", "trees"])
def test_load_version_2_reproduces_statistics_of_every_generator(name):
    sample = ko.sample(load_twin(f"v2-{name}"), rows=3000, rng=0)
    units = sample.units()
    measures = compute_scalar_measures(sample.experiment, [])
    keys = ["mean outcome", "SD of outcome", "share treated", "mean degree", "transitivity", "modularity"]
    statistics = {
        **{key: measures[key] for key in keys if key in measures},
        "treated years": units.years[units.treatment == 1].mean(),
        "dropouts": units.dropout.mean(),
        "effect": sample.tidy().truth[0],
    }
    assert statistics == pytest.approx(read_expected("v2")[name], rel=0.12)


@pytest.mark.parametrize("name", ["v3", "v4"])
def test_load_versions_3_and_4_reproduces_effects_of_every_refit(name):
    """The v3 twin has threshold, two-hop and group-share effects. The v4 twin has a two-stage response."""
    twin = load_twin(name)
    population = twin.draw(PopulationSpec(groups=100), np.random.default_rng(0))
    # No unit, a third of the units, and every unit.
    treatments = np.arange(len(population.network)) % 3 < np.array([[0], [1], [3]])
    means = [population.refit(index)(treatments).mean(axis=1) for index in (None, *range(twin.refit_count))]
    assert np.diff(means).ravel().tolist() == pytest.approx(read_expected(name), rel=0.04)


@pytest.mark.parametrize("name", RELEASED_TWIN_NAMES)
def test_load_and_save_preserve_every_released_value(tmp_path, name):
    """Release 0.5.0 recorded the expected values."""
    expected = read_expected(f"values/{name}")
    twin = load_twin(name)
    twin.save(tmp_path / "twin")
    for loaded in (twin, ko.load(tmp_path / "twin")):
        assert format_lines(convert_to_json_data(loaded)) == format_lines(expected)


@pytest.mark.parametrize("name", ["v1", "v2-network", "v2-table", "v3", "v3-network"])
def test_sample_with_seed_matches_released_draw(name):
    """Pin the layer names and the order of feature columns, against draws by release 0.5.0."""
    outcome = ko.sample(load_twin(name), rows=60, rng=0).experiment.outcome
    assert outcome == pytest.approx(read_expected("draws")[name], rel=1e-3, abs=1e-3, nan_ok=True)


def test_to_bytes_contains_no_id_rare_label_or_individual_value(minimal_training):
    rng = np.random.default_rng(0)
    unit_count = 400
    units = pd.DataFrame(
        {
            "unit": [f"person{index}" for index in range(unit_count)],
            "group": [f"place{index // 20}" for index in range(unit_count)],
            "job": ["astronaut", *rng.choice(["farmer", "smith"], unit_count - 1)],
            "income": rng.lognormal(8, 1, unit_count),
            "outcome": rng.normal(size=unit_count),
        }
    )
    content = ko.fit(ko.read_experiment(units), rng=0).to_bytes()
    stored_values = np.concatenate([tensor.ravel() for tensor in safetensors.numpy.load(content).values()])
    assert b"farmer" in content
    assert not any(label in content for label in (b"person", b"place", b"astronaut"))
    assert not np.isin(units[["income", "outcome"]], stored_values).any()


@pytest.mark.parametrize("record_class", SCHEMA_BY_CLASS)
def test_schema_maps_every_field_once(record_class):
    attributes = SCHEMA_BY_CLASS[record_class].attribute_by_key.values()
    assert sorted(attributes) == sorted(field.name for field in fields(record_class))


def test_schema_has_the_keys_of_its_format_version():
    """If this fails, add a format version and its list of keys. Never edit an existing list."""
    expected = (TWIN_DIRECTORY / f"v{schema.FORMAT_VERSION}-keys.txt").read_text().split()
    keys = [f"{record.tag}.{key}" for record in SCHEMA_BY_CLASS.values() for key in record.attribute_by_key]
    assert sorted(keys) == expected


def test_constants_on_which_files_depend_are_unchanged():
    assert MEASURED_COLUMN == " measured"
    assert BLOCK_COLUMN == " block"
    assert ONE_HOT_SCALE == 2
    assert np.array_equal(MARGINAL_SCORE_GRID, np.linspace(-3.6, 3.6, 37))
