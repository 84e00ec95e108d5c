"""Writing a twin file in the format that `schema` defines."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from knockon.errors import InputError
from knockon.runtime.output_files import check_parent_directory, write_file
from knockon.twins.serialization.migrations import Record, Tensors
from knockon.twins.serialization.schema import (
    COMPONENT_SCHEMAS,
    FORMAT_NAME,
    FORMAT_VERSION,
    HEADER_KEY,
    TAG_KEY,
    TWIN_SCHEMA,
    RecordSchema,
    compute_checksum,
)

SIGNATURE_BYTE_COUNT = 200  # `FORMAT_NAME` occurs within this many bytes of the start of a twin file


def write_twin(twin: object, path: Path) -> None:
    """Write `twin` to `path` atomically."""
    check_output_path(path)
    write_file(path, serialize_twin(twin))


def check_output_path(path: Path) -> None:
    """Raise `InputError` unless `path` is absent, empty or a twin file, which may be replaced."""
    check_parent_directory(path.parent)
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the twin a file name, such as twin.safetensors.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if FORMAT_NAME.encode() not in file.read(SIGNATURE_BYTE_COUNT):
                raise InputError(f"{path} exists and is not a twin. Move it, or choose another name.")


def serialize_twin(twin: object) -> bytes:
    """Return the content of the twin's file. Equal twins give equal bytes."""
    tensors: Tensors = {}
    model_json = json.dumps(_encode_record(twin, TWIN_SCHEMA, tensors), allow_nan=False)
    header = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "sha256": compute_checksum(model_json, tensors),
        "model": model_json,
    }
    # One metadata entry, because safetensors writes several in a random order.
    return safetensors.numpy.save(tensors, {HEADER_KEY: json.dumps(header)})


def _encode_record(instance: object, schema: RecordSchema, tensors: Tensors) -> Record:
    record: Record = {TAG_KEY: schema.tag}
    for key, attribute in schema.attribute_by_key.items():
        record[key] = _encode_value(getattr(instance, attribute), tensors)
    return record


def _encode_value(value: Any, tensors: Tensors) -> Any:
    """Return `value` as JSON data. Each array is added to `tensors` and replaced by its name there."""
    if schema := COMPONENT_SCHEMAS.get(type(value)):
        return _encode_record(value, schema, tensors)
    if isinstance(value, np.ndarray):
        name = str(len(tensors))
        tensors[name] = np.ascontiguousarray(value)
        return name
    if isinstance(value, list | tuple):
        return [_encode_value(item, tensors) for item in value]
    if isinstance(value, dict):
        return {key: _encode_value(item, tensors) for key, item in value.items()}
    return value
