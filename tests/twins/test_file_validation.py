"""Loading a damaged or edited twin file gives an `InputError` that names the fault, or a usable twin."""

import json

import numpy as np
import pytest
import safetensors.numpy

import knockon as ko
from knockon.cli import main
from knockon.twins.serialization import schema, writer
from tests.support.twin_files import TwinFileEditor, get_twin_path, load_twin, parse_key_path

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[:-100],
    "flipped bit": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    "edited header": lambda content: content.replace(b"diffusion", b"confusion"),
    "other safetensors file": lambda content: safetensors.numpy.save({"a": np.ones(2)}),
    "text": lambda content: b"unit,outcome\n1,2\n",
}
JSON_MUTATIONS = [
    None,
    True,
    -1,
    0,
    1,
    10**18,
    1e29,
    -1e29,
    0.5,
    np.nan,
    "",
    "0",
    "group",
    [],
    {},
    [[1]],
    {"a": 1},
]
ARRAY_MUTATIONS = [
    lambda array: array[:0],
    lambda array: array[..., :1],
    lambda array: array[..., None],
    lambda array: array[::-1],
    lambda array: array.T,
    lambda array: np.concatenate([array, array]),
    lambda array: 0 * array,
    lambda array: -array,
    lambda array: array * 10**9,
    lambda array: array * 1e-300,
    lambda array: array + np.nan,
]


def mutate_twin_file(name, rng):
    """Return the fixture `name` with one random value or array changed."""
    editor = TwinFileEditor(name)
    key_paths = editor.list_key_paths()
    key_path = key_paths[rng.integers(len(key_paths))]
    mutations = JSON_MUTATIONS if editor.get_array(key_path) is None else ARRAY_MUTATIONS
    return editor.edit(key_path, mutations[rng.integers(len(mutations))])


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_load_rejects_corrupted_file(tmp_path, corruption):
    (tmp_path / "twin").write_bytes(CORRUPTIONS[corruption](get_twin_path("v4").read_bytes()))
    with pytest.raises(ko.InputError, match="damaged"):
        ko.load(tmp_path / "twin")


def test_load_of_newer_format_asks_for_newer_release(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
    load_twin("v4").save(tmp_path / "twin")
    with pytest.raises(ko.InputError, match="newer knockon"):
        ko.load(tmp_path / "twin")


@pytest.mark.parametrize(
    ("name", "key_path", "change", "message"),
    [
        ("v3", "unit_count", 10**12, "unit_count"),
        ("v3", "group_count", 0, "group_count"),
        ("v3", "pooled", "false", "must be of type bool; got str"),
        ("v3", "generator", "os.system", "generator"),
        ("v3", "units units", {"__class__": "os.system"}, "not a knockon twin"),
        ("v3", "units units sampling_steps", 10**9, "sampling_step_count"),
        ("v3", "units size values", lambda array: 1e9 * array, "group_size_marginal"),
        ("v3", "units axes", lambda array: np.empty((0, 10**9)), "impossible shape"),
        ("v3", "units group_codec columns 0 dtype", "V2000000000", "dtype"),
        ("v3", "schema outcome name", "y" * 10**5, "too long"),
        ("v3", "schema outcome name", "\ud800", "not a knockon twin"),
        ("v3", "ties graph crossing_degree", 1e9, "between_group_degree"),
        ("v3", "outcomes effects saturation", np.nan, "not finite"),
        ("v3", "outcomes effects dose", lambda array: array + np.inf, "not finite"),
        ("v3", "outcomes effects dose", lambda array: array.astype(bool), "type bool"),
        ("v3", "outcomes scaler mean", lambda array: array[:, None], "mean"),
        ("v3", "outcomes scaler sd", "143", "reused tensor"),  # the name of the means
        (
            "v2-trees",
            "outcomes conditional model numbers 0 children",
            lambda array: array[::-1],
            "child_indices",
        ),
        ("v2-subsamples", "subsamples size", 10**6, "node_count"),
        ("v3", "ties graph denoiser weights pair.weight", lambda array: array[1:], "graph_model.denoiser"),
        ("v3", "ties graph tilts", lambda array: array[:, 1:], "guidance_coefficients"),
        ("v3", "assignment tilt weights input.weight", lambda array: np.vstack([array, array]), "assignment"),
        (
            "v2-trees",
            "outcomes conditional model numbers 0 feature",
            lambda array: array + 1000,
            "outcome_model",
        ),
        ("v4", "unit_model unit_row_model type", "wgan", "unknown key"),
        ("v4", "unit_model unit_row_model type", "scaler", "type` must be"),
        ("v4", "outcome_model coefficients group_share_response knots", lambda array: array[::-1], "knots"),
        ("v1", "schema covariates", ["age"], "covariates"),
    ],
    ids=lambda value: ascii(value)[:30] if isinstance(value, str) else "",
)
def test_load_rejects_invalid_value_and_names_it(tmp_path, name, key_path, change, message):
    path = TwinFileEditor(name).edit(parse_key_path(key_path), change).save(tmp_path / "twin")
    with pytest.raises(ko.InputError, match=f"is damaged.*{message}"):
        ko.load(path)


@pytest.mark.parametrize(
    "header", [{"version": "3"}, {"version": -(10**18)}, {"model": "[" * 10**5}, {"note": " " * 2**23}]
)
def test_load_rejects_invalid_header(tmp_path, header):
    path = TwinFileEditor("v3").save(tmp_path / "twin", **header)
    with pytest.raises(ko.InputError, match="is damaged"):
        ko.load(path)


def test_load_rejects_missing_key_although_its_attribute_has_a_default(tmp_path):
    editor = TwinFileEditor("v4")
    del editor.model["caveats"]
    with pytest.raises(ko.InputError, match="lacks the key 'caveats'"):
        ko.load(editor.save(tmp_path / "twin"))


@pytest.mark.parametrize("change", [lambda array: array[1:], lambda array: 1e29 * np.sign(array)])
def test_commands_reject_invalid_weights_without_writing_output(tmp_path, capsys, change):
    key_path = parse_key_path("units units denoiser weights input.weight")
    path = TwinFileEditor("v2-table").edit(key_path, change).save(tmp_path / "twin")
    for command in (["sample", "-o", tmp_path / "out"], ["compare"], ["plan", "--design", "complete"]):
        assert main([str(argument) for argument in (*command, path)]) == 2
        assert "is damaged" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_sample_rejects_excessive_density_before_sampling_edges(tmp_path):
    key_path = parse_key_path("ties structure degree models 0 marginal values")
    path = TwinFileEditor("v3").edit(key_path, lambda array: array + 10**4).save(tmp_path / "twin")
    twin = ko.load(path)
    with pytest.raises(ko.InputError, match="ties, and the limit is 20,000,000"):
        ko.sample(twin, groups=1, size=7000)


def test_sample_does_not_evaluate_column_names_from_file(tmp_path):
    editor = TwinFileEditor("v2-table")
    marker_path = tmp_path / "evaluated"
    column_name = f"@pd.DataFrame().to_csv({str(marker_path)!r})"
    model_json = json.dumps(editor.model).replace('"years"', json.dumps(column_name))
    twin = ko.load(editor.save(tmp_path / "twin", model=model_json))
    sample = ko.sample(twin, rows=200, mix={"dropout": 0.5}, population="dropout == 1", rng=0)
    assert column_name in sample.units()
    assert not marker_path.exists()


@pytest.mark.parametrize(
    "name", ["v1", "v2-blocks", "v2-subsamples", "v2-table", "v2-trees", "v2-wgan", "v4"]
)
def test_load_of_mutated_file_fails_a_named_check_or_gives_valid_sample(tmp_path, name):
    rng = np.random.default_rng(0)
    for _ in range(8):
        try:
            twin = ko.load(mutate_twin_file(name, rng).save(tmp_path / "twin"))
        except ko.InputError as error:
            # An unexpected exception is chained to the generic message. A failed check is not.
            assert error.__cause__ is None
            assert "is damaged: " in str(error)
            continue
        sample = ko.sample(twin, rows=40, rng=0)
        assert len(sample.units()) == 40
        assert np.isfinite(sample.experiment.outcome).any()
        assert not np.isinf(sample.experiment.outcome).any()
        sample.save(tmp_path / "out")
