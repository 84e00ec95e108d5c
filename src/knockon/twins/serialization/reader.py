"""Reading a twin file. The file is untrusted: every value is checked, and none is coerced or evaluated."""

import json
import reprlib
from dataclasses import fields
from functools import cache
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAliasType, Union, get_args, get_origin

import numpy as np
import safetensors
from numpy.typing import NDArray

from knockon.errors import InputError
from knockon.numerics.arrays import Floats, Ints
from knockon.twins.serialization.dimensions import Invariants
from knockon.twins.serialization.migrations import MIGRATIONS, Record, Tensors
from knockon.twins.serialization.schema import (
    COMPONENT_SCHEMAS,
    FORMAT_VERSION,
    HEADER_KEY,
    TAG_KEY,
    TWIN_SCHEMA,
    RecordSchema,
    compute_checksum,
)
from knockon.twins.serialization.validation import iter_component_invariants, iter_twin_invariants

if TYPE_CHECKING:
    from knockon.twins.twin import Twin

MAX_FILE_BYTES = 2**30
MAX_HEADER_BYTES = 2**23
MAX_AXIS_LENGTH = 50_000
MAX_TEXT_BYTES = 2000
MAX_MAGNITUDE = 1e30  # float32 holds it, and float64 holds a product of ten


class _InvalidFileError(Exception):
    """A check failed. The message says which."""


class _FileContent(NamedTuple):
    version: int
    model: Record
    tensors: Tensors


def read_twin(path: Path, twin_class: "type[Twin]") -> "Twin":
    """Read, migrate and validate a twin file of any released version.

    Args:
        path: The file.
        twin_class: The class of the root record. It imports this package, so the caller supplies it.

    Raises:
        InputError: If the file is absent, damaged or of a newer version.
    """
    if not path.is_file():
        raise InputError(f"There is no twin file at {path}.")
    try:
        content = _read_content(path)
        _migrate_content(content)
        twin: Twin = _decode_record(content.model, twin_class, TWIN_SCHEMA, "twin", content.tensors)
        _check_invariants(iter_twin_invariants(twin), "twin")
    except _InvalidFileError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    except InputError, PermissionError:
        raise
    except Exception as error:  # the safetensors and JSON parsers raise many types of exception
        raise InputError(f"{path} is damaged, or is not a knockon twin.") from error
    return twin


def _read_content(path: Path) -> _FileContent:
    with path.open("rb") as binary_file:
        header_byte_count = int.from_bytes(binary_file.read(8), "little")
    if header_byte_count > MAX_HEADER_BYTES or path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError("the file or its header exceeds the size limit")
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()[HEADER_KEY])
        version = _decode_scalar(header["version"], int, "version")
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, which needs a newer knockon.")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    if header["sha256"] != compute_checksum(header["model"], tensors):
        raise _InvalidFileError("its checksum does not match")
    # An empty array occupies no bytes, so the file size does not bound the length of its other axis.
    for tensor in tensors.values():
        if tensor.ndim > 2 or max(tensor.shape, default=0) > MAX_AXIS_LENGTH:
            raise _InvalidFileError(f"an array has the impossible shape {tensor.shape}")
    return _FileContent(version, json.loads(header["model"]), tensors)


def _migrate_content(content: _FileContent) -> None:
    try:
        for version in range(content.version, FORMAT_VERSION):
            MIGRATIONS[version](content.model, content.tensors)
    except AttributeError, LookupError, TypeError, ValueError:
        raise _InvalidFileError(f"it is not a knockon twin of format version {content.version}") from None


def _decode_value(value: Any, annotation: Any, key_path: str, tensors: Tensors) -> Any:
    """Convert parsed JSON to an instance of `annotation`.

    Args:
        value: The parsed JSON.
        annotation: The type annotation of the attribute that will hold the result.
        key_path: The stored keys from the root to `value`, for error messages.
        tensors: The tensors that no record has used yet. Those that `value` names are removed.
    """
    if annotation in (bool, int, float, str):
        return _decode_scalar(value, annotation, key_path)
    if annotation is Floats or annotation is Ints:
        return _decode_array(value, annotation, key_path, tensors)
    if annotation is Any:
        return _decode_label(value, key_path)
    if isinstance(annotation, TypeAliasType):
        return _decode_value(value, annotation.__value__, key_path, tensors)
    if annotation in COMPONENT_SCHEMAS:
        return _decode_component(value, [annotation], key_path, tensors)

    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Union:
        return _decode_union(value, arguments, key_path, tensors)
    if origin in (list, tuple):
        return _decode_sequence(value, annotation, key_path, tensors)
    if origin is dict:
        return _decode_mapping(value, arguments[1], key_path, tensors)
    if origin is Literal:
        if value not in arguments:
            raise _InvalidFileError(f"`{key_path}` must be one of {arguments}; got {reprlib.repr(value)}")
        return value
    raise NotImplementedError(f"The twin file cannot store the type {annotation}.")


def _decode_union(value: Any, members: tuple[Any, ...], key_path: str, tensors: Tensors) -> Any:
    if value is None and NoneType in members:
        return None
    candidates = [member for member in members if member is not NoneType]
    if len(candidates) == 1:
        return _decode_value(value, candidates[0], key_path, tensors)
    return _decode_component(value, candidates, key_path, tensors)


def _decode_component(value: Any, candidates: list[type], key_path: str, tensors: Tensors) -> Any:
    """Build and validate an instance of the class in `candidates` that the record's tag selects."""
    _check_type(value, dict, key_path)
    tag = value.get(TAG_KEY)
    for candidate in candidates:
        schema = COMPONENT_SCHEMAS[candidate]
        if schema.tag == tag:
            component: object = _decode_record(value, candidate, schema, key_path, tensors)
            _check_invariants(iter_component_invariants(component), key_path)
            return component
    expected = " or ".join(repr(COMPONENT_SCHEMAS[candidate].tag) for candidate in candidates)
    raise _InvalidFileError(f"`{key_path}.{TAG_KEY}` must be {expected}; got {reprlib.repr(tag)}")


def _decode_record(
    record: Any, record_class: type, schema: RecordSchema, key_path: str, tensors: Tensors
) -> Any:
    """Build an instance of `record_class`. Every key is required, so its defaults are never used."""
    _check_type(record, dict, key_path)
    tag = record.get(TAG_KEY)
    if tag != schema.tag:
        raise _InvalidFileError(f"`{key_path}.{TAG_KEY}` must be {schema.tag!r}; got {reprlib.repr(tag)}")
    if unknown_keys := record.keys() - {TAG_KEY, *schema.attribute_by_key}:
        raise _InvalidFileError(f"`{key_path}` has the unknown key {reprlib.repr(min(unknown_keys))}")
    annotations = _get_annotations(record_class)
    attributes = {}
    for key, attribute in schema.attribute_by_key.items():
        if key not in record:
            raise _InvalidFileError(f"`{key_path}` lacks the key {key!r}")
        attributes[attribute] = _decode_value(
            record[key], annotations[attribute], f"{key_path}.{key}", tensors
        )
    return record_class(**attributes)


@cache
def _get_annotations(record_class: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(record_class)}


def _decode_sequence(items: Any, annotation: Any, key_path: str, tensors: Tensors) -> Any:
    """Convert a JSON array to a `list[T]`, a `tuple[T, ...]` or a tuple of fixed length."""
    _check_type(items, list, key_path)
    sequence_class = get_origin(annotation)
    item_types = get_args(annotation)
    if sequence_class is list or Ellipsis in item_types:
        item_types = (item_types[0],) * len(items)
    if len(items) != len(item_types):
        raise _InvalidFileError(f"`{key_path}` must have {len(item_types)} items; got {len(items)}")
    return sequence_class(
        _decode_value(item, item_types[index], f"{key_path}.{index}", tensors)
        for index, item in enumerate(items)
    )


def _decode_mapping(mapping: Any, item_type: Any, key_path: str, tensors: Tensors) -> dict[str, Any]:
    _check_type(mapping, dict, key_path)
    decoded = {}
    for key, item in mapping.items():
        _decode_scalar(key, str, key_path)
        decoded[key] = _decode_value(item, item_type, f"{key_path}[{key!r}]", tensors)
    return decoded


def _decode_array(name: Any, annotation: Any, key_path: str, tensors: Tensors) -> NDArray[Any]:
    _check_type(name, str, key_path)
    # Each tensor is used once, so that a small file cannot expand to a large model.
    array = tensors.pop(name, None)
    if array is None:
        raise _InvalidFileError(f"`{key_path}` names the absent or reused tensor {reprlib.repr(name)}")
    dtypes = (np.int32, np.int64) if annotation is Ints else (np.float32, np.float64)
    if array.dtype not in dtypes:
        raise _InvalidFileError(f"`{key_path}` has the dtype {array.dtype}")
    _check_magnitude(float(abs(array).max(initial=0)), key_path)
    return array


def _decode_label(value: Any, key_path: str) -> Any:
    """Check a category's label: None, a bool, a number or a string."""
    if value is None:
        return None
    return _decode_scalar(value, type(value) if isinstance(value, int | float) else str, key_path)


def _decode_scalar(value: Any, scalar_type: type, key_path: str) -> Any:
    is_integral_float = scalar_type is float and type(value) is int
    if not is_integral_float:
        _check_type(value, scalar_type, key_path)
    if scalar_type is not str:
        _check_magnitude(value, key_path)
    elif len(value.encode()) > MAX_TEXT_BYTES:  # `encode` also rejects lone surrogates
        raise _InvalidFileError(f"`{key_path}` is too long: the limit is {MAX_TEXT_BYTES:,} bytes")
    return scalar_type(value)


def _check_type(value: Any, expected: type, key_path: str) -> None:
    if type(value) is not expected:
        raise _InvalidFileError(
            f"`{key_path}` must be of type {expected.__name__}; got {type(value).__name__}"
        )


def _check_magnitude(number: float, key_path: str) -> None:
    if not abs(number) <= MAX_MAGNITUDE:
        raise _InvalidFileError(f"`{key_path}` is not finite, or exceeds {MAX_MAGNITUDE:g} in magnitude")


def _check_invariants(invariants: Invariants, key_path: str) -> None:
    for key, is_valid in invariants:
        if not is_valid:
            raise _InvalidFileError(f"`{key_path}.{key}` has an invalid value or shape")
