"""Saved twins: loading the fixtures, and editing one without invalidating its checksum."""

import json
from functools import reduce
from operator import getitem

import numpy as np
import safetensors.numpy

import knockon as ko
from knockon.twins.serialization.schema import HEADER_KEY, compute_checksum
from tests.support.paths import TWIN_DIRECTORY


def get_twin_path(name):
    return TWIN_DIRECTORY / f"{name}.safetensors"


def load_twin(name):
    return ko.load(get_twin_path(name))


class TwinFileEditor:
    """The content of a saved twin. A key path is a sequence of keys and indices into its JSON model."""

    def __init__(self, name):
        path = get_twin_path(name)
        with safetensors.safe_open(path, "numpy") as file:
            self.header = json.loads(file.metadata()[HEADER_KEY])
        self.tensors = safetensors.numpy.load_file(path)
        self.model = json.loads(self.header["model"])

    def list_key_paths(self):
        return list(_iter_key_paths(self.model, ()))

    def get_array(self, key_path):
        """Return the array that the value at `key_path` names, or None if it names none."""
        value = reduce(getitem, key_path, self.model)
        return self.tensors.get(value) if isinstance(value, str) else None

    def edit(self, key_path, change):
        """Apply `change` to the array at `key_path` if it is callable; otherwise assign it there."""
        *parent_path, key = key_path
        parent = reduce(getitem, parent_path, self.model)
        if callable(change):
            self.tensors[parent[key]] = np.array(change(self.get_array(key_path)), order="C")
        else:
            parent[key] = change
        return self

    def save(self, path, **header_overrides):
        """Write the file with a matching checksum, and return `path`."""
        model_json = header_overrides.pop("model", None) or json.dumps(self.model)
        checksum = compute_checksum(model_json, self.tensors)
        header = self.header | {"model": model_json, "sha256": checksum} | header_overrides
        safetensors.numpy.save_file(self.tensors, path, {HEADER_KEY: json.dumps(header)})
        return path


def parse_key_path(text):
    """Return the key path whose keys and indices `text` separates by spaces."""
    return [int(key) if key.isdigit() else key for key in text.split()]


def _iter_key_paths(node, parent_path):
    items = node.items() if isinstance(node, dict) else enumerate(node)
    for key, value in items:
        yield (*parent_path, key)
        if isinstance(value, dict | list):
            yield from _iter_key_paths(value, (*parent_path, key))
