"""Objects that can be frozen into an immutable view, and serialized as a JSON tree with separate arrays."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from ..compute.arrays import Array

STORED_CLASSES: dict[str, type] = {}
"""Every imported class that an archive may contain, by its `STORED_NAME`."""


class SchemaError(ValueError):
    """A serialized object does not have the name or the fields that a class declares."""


def _register_class(cls: type) -> None:
    if (name := vars(cls).get("STORED_NAME")) and STORED_CLASSES.setdefault(name, cls) is not cls:
        raise TypeError(f"{cls.__name__} and {STORED_CLASSES[name].__name__} both declare STORED_NAME {name!r}")


class StoredValue(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable record, such as settings, that a `Stored` object may contain.

    It is stored under `STORED_NAME`, with msgspec's encoded field names.
    """

    STORED_NAME: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _register_class(cls)


class Stored:
    """Mutable state that is included in views and checkpoints.

    Public attributes are the state. They may be other `Stored` objects, `StoredValue`s, small arrays, JSON scalars,
    tuples of scalars, and lists or string-keyed dicts of all these. Attributes that start with `_` are omitted, so
    each needs a class-level default or a `cached_property`.

    `STORED_NAME` and `STORED_FIELDS` are the file format: a change to either needs a migration.
    """

    STORED_NAME: ClassVar[str]
    STORED_FIELDS: ClassVar[tuple[str | tuple[str, str], ...]] = ()
    """The fields that this class adds. A pair is (stored name, attribute name), where the two differ."""
    ATTRIBUTE_BY_FIELD: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls) -> None:
        declared = vars(cls).get("STORED_FIELDS", ())
        pairs = [(field, field) if isinstance(field, str) else field for field in declared]
        cls.ATTRIBUTE_BY_FIELD = cls.ATTRIBUTE_BY_FIELD | dict(pairs)
        _register_class(cls)

    def freeze(self) -> Self:
        """Return a read-only view that later writes do not affect. The cost is independent of the data's size."""
        view = object.__new__(type(self))
        view.__dict__ = {name: _freeze_value(value) for name, value in vars(self).items() if name[0] != "_"}
        return view

    def get_stored_attributes(self) -> dict[str, Any]:
        """Return the values to serialize, by attribute name."""
        return {name: value for name, value in vars(self).items() if name[0] != "_"}


def _freeze_value(value: Any) -> Any:
    if isinstance(value, Stored):
        return value.freeze()
    if isinstance(value, dict):
        return {key: _freeze_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_freeze_value(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def serialize_tree(value: Any, put_array: Callable[[Array], Any]) -> Any:
    """Return `value` as a JSON tree, in which each array is replaced by the descriptor that `put_array` returns.

    Raises `SchemaError` if the attributes of a `Stored` object differ from those that its class declares.
    """
    if isinstance(value, Stored):
        name, attributes = vars(type(value))["STORED_NAME"], value.get_stored_attributes()
        _check_fields(name, set(attributes), set(value.ATTRIBUTE_BY_FIELD.values()))
        fields = {field: serialize_tree(attributes[key], put_array) for field, key in value.ATTRIBUTE_BY_FIELD.items()}
        return {"object": name, "fields": fields}
    if isinstance(value, StoredValue):
        return {"value": vars(type(value))["STORED_NAME"], "fields": msgspec.to_builtins(value)}
    if isinstance(value, np.ndarray):
        return {"array": put_array(value)}
    if isinstance(value, dict):
        return {"dict": {key: serialize_tree(item, put_array) for key, item in value.items()}}
    if isinstance(value, list):
        return [serialize_tree(item, put_array) for item in value]
    if isinstance(value, tuple):
        return {"tuple": value}
    return value.item() if isinstance(value, np.generic) else value


def deserialize_tree(tree: Any, get_array: Callable[[Any], Array]) -> Any:
    """Invert `serialize_tree`, calling `get_array` for each descriptor. Only registered classes are instantiated.

    Raises `SchemaError` for an undeclared name, and for a missing or unknown field.
    """
    match tree:
        case {"object": name, "fields": fields}:
            cls = _find_class(name, Stored)
            _check_fields(name, set(fields), set(cls.ATTRIBUTE_BY_FIELD))
            stored = object.__new__(cls)
            for field, attribute in cls.ATTRIBUTE_BY_FIELD.items():
                setattr(stored, attribute, deserialize_tree(fields[field], get_array))
            return stored
        case {"value": name, "fields": fields}:
            try:
                return msgspec.convert(fields, _find_class(name, StoredValue))
            except msgspec.ValidationError as error:
                raise SchemaError(f"`{name}`: {error}") from None
        case {"array": descriptor}:
            return get_array(descriptor)
        case {"inline_array": values, "dtype": dtype}:
            return np.array(values, dtype)
        case {"dict": items}:
            return {key: deserialize_tree(item, get_array) for key, item in items.items()}
        case {"tuple": items}:
            return tuple(items)
        case list():
            return [deserialize_tree(item, get_array) for item in tree]
        case dict():
            raise SchemaError(f"an entry has the unknown keys {sorted(tree)}")
    return tree


def _find_class[Base](name: str, base: type[Base]) -> type[Base]:
    if not issubclass(cls := STORED_CLASSES.get(name, object), base):
        raise SchemaError(f"no class declares the stored name `{name}`")
    return cls


def _check_fields(name: str, actual: set[str], declared: set[str]) -> None:
    if missing := declared - actual:
        raise SchemaError(f"`{name}` lacks the field `{min(missing)}`")
    if unknown := actual - declared:
        raise SchemaError(f"`{name}` has the undeclared field `{min(unknown)}`")
