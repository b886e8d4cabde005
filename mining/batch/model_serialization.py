"""Serialization of fitted models.

`serialize_model` converts nested dataclasses to the tree in `Result.model`, under declared field names. `pack_model`
replaces that tree's sparse matrices and Arrow strings by the arrays that an archive stores.
"""

from collections.abc import Callable
from dataclasses import field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from ...state import HinstreamError
from ...state.compute.arrays import Array
from ...state.containers.strings import STRING, from_bytes, to_bytes
from .model_migrations import MODEL_VERSION, VERSION_KEY, migrate_model

# `Matrix` and `Strings` are both aliases of `Any`.
_RUNTIME_TYPES: dict[Any, Any] = {Array: np.ndarray, Any: csr_array | pa.Array | pa.ChunkedArray}


class InvalidModelError(HinstreamError):
    """A saved model does not have the fields that its algorithm declares."""

    def __init__(self, location: str, cause: str) -> None:
        super().__init__(f"the saved model is invalid: {location} {cause}; run `hinstream mine` again")


def stored_as(name: str) -> Any:
    """Declare the stored `name` of a dataclass field. A change of `name` needs a step in `model_migrations.py`."""
    return field(metadata={"stored_name": name})


def serialize_model(model: Any) -> dict[str, Any]:
    """Serialize the dataclass `model`. Unlike `dataclasses.asdict`, this copies no array."""
    return {VERSION_KEY: MODEL_VERSION, **_serialize(model)}


def deserialize_model[Model](model_class: type[Model], tree: dict[str, Any]) -> Model:
    """Return the `model_class` that `tree` describes.

    Raises `InvalidModelError` if a field is missing, unknown or mistyped.

    The classes come from the annotations of `model_class`, never from the file.
    """
    tree = dict(migrate_model(tree))
    if (version := tree.pop(VERSION_KEY)) != MODEL_VERSION:
        raise InvalidModelError(f"model.{VERSION_KEY}", f"is {version!r}, and this release reads {MODEL_VERSION}")
    return _deserialize(model_class, tree, "model")


def pack_model(tree: Any) -> Any:
    """Return `tree` with each CSR matrix and Arrow string array replaced by a tagged list of numpy arrays."""
    if isinstance(tree, csr_array):
        return {"$csr": [tree.data, tree.indices, tree.indptr, np.array(tree.shape)]}
    if isinstance(tree, pa.Array | pa.ChunkedArray):
        strings = tree.cast(STRING)
        return {"$strings": [*to_bytes(strings), np.asarray(strings.is_null())]}
    return _map_children(tree, pack_model)


def unpack_model(tree: Any) -> Any:
    """Return the model tree that `pack_model` converted to `tree`."""
    match tree:
        case {"$csr": [data, indices, offsets, shape]}:
            return csr_array((data, indices, offsets), tuple(shape.tolist()))
        case {"$strings": [offsets, data, is_null]}:
            strings = from_bytes(offsets, data)
            return strings.take(pa.array(np.arange(len(is_null)), mask=is_null)) if is_null.any() else strings
    return _map_children(tree, unpack_model)


def _map_children(tree: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: convert(item) for key, item in tree.items()}
    return [convert(item) for item in tree] if isinstance(tree, list) else tree


def _get_attribute_names(dataclass: Any) -> dict[str, str]:
    """Map each stored name of `dataclass` to its attribute's name."""
    names = {item.metadata.get("stored_name", ""): item.name for item in fields(dataclass)}
    if "" in names or len(names) < len(fields(dataclass)):
        raise TypeError(f"each field of {dataclass.__name__} needs a distinct name from `stored_as`")
    return names


def _serialize(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _serialize(getattr(value, item)) for name, item in _get_attribute_names(type(value)).items()}
    return _map_children(value, _serialize)


def _deserialize(hint: Any, value: Any, location: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType and arguments[1:] == (NoneType,):
        return None if value is None else _deserialize(arguments[0], value, location)
    if origin is Literal:
        if not isinstance(value, str) or value not in arguments:
            raise InvalidModelError(location, f"is not one of {', '.join(arguments)}")
        return value
    expected_type = dict if is_dataclass(hint) else _RUNTIME_TYPES.get(hint, origin or hint)
    if not isinstance(value, expected_type):
        raise InvalidModelError(location, f"has the unexpected type {type(value).__name__}")
    if is_dataclass(hint):
        return _deserialize_dataclass(hint, value, location)
    if origin is list:
        return [_deserialize(arguments[0], item, f"{location}[{index}]") for index, item in enumerate(value)]
    if origin is dict:
        return {key: _deserialize(arguments[1], item, f"{location}[{key!r}]") for key, item in value.items()}
    return value


def _deserialize_dataclass(dataclass: Any, tree: dict[str, Any], location: str) -> Any:
    names, hints = _get_attribute_names(dataclass), get_type_hints(dataclass)
    if missing := sorted(names.keys() - tree.keys()):
        raise InvalidModelError(location, f"lacks the field {missing[0]!r}")
    if unknown := sorted(tree.keys() - names.keys()):
        raise InvalidModelError(location, f"has the unknown field {unknown[0]!r}")
    return dataclass(
        **{item: _deserialize(hints[item], tree[name], f"{location}.{name}") for name, item in names.items()}
    )
