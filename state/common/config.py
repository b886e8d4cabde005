"""Validation of user-supplied settings."""

from collections.abc import Mapping
from typing import Any

import msgspec

from .errors import UsageError, format_choices
from .unicode import replace_surrogates


def convert_settings[Target: msgspec.Struct](values: Mapping[str, Any], struct: type[Target]) -> Target:
    """Convert `values` to an instance of `struct`. Raises `UsageError`, which names the invalid setting."""
    try:
        normalized = _normalize_names(msgspec.to_builtins(values), msgspec.inspect.type_info(struct), "")
        return _convert_struct(normalized, struct, "")
    except TypeError as error:
        raise UsageError(f"a setting has a value of the wrong type: {error}") from None


def split_validation_error(error: msgspec.ValidationError) -> tuple[str, str]:
    """Return the key path of `error`, such as `.similar[0]` or the empty string, and its cause in lower case.

    msgspec exposes the path only in its message.
    """
    cause, _, key_path = str(error).partition(" - at `$")
    return key_path.rstrip("`"), cause[0].lower() + cause[1:]


def _convert_struct[Target: msgspec.Struct](value: Any, struct: type[Target], parent_path: str) -> Target:
    try:
        return msgspec.convert(value, struct, strict=False)
    except msgspec.ValidationError as error:
        key_path, cause = split_validation_error(error)
        raise UsageError(f"{(parent_path + key_path)[1:] or 'settings'}: {cause}") from None


def _normalize_names(value: Any, info: Any, key_path: str) -> Any:
    """Return `value` with its keys and literals as the type `info` declares them, ignoring letter case and hyphens."""
    types = msgspec.inspect
    if isinstance(value, str) and value != replace_surrogates(value):
        raise UsageError(f"{key_path[1:]}: {value!r} is not valid Unicode")
    if isinstance(info, types.Metadata | types.UnionType):
        for option in [info.type] if isinstance(info, types.Metadata) else info.types:
            value = _normalize_names(value, option, key_path)
    elif isinstance(info, types.CollectionType) and isinstance(value, list | tuple):
        return [_normalize_names(item, info.item_type, key_path) for item in value]
    elif isinstance(info, types.DictType) and isinstance(value, dict):
        entries = {key: _normalize_names(item, info.value_type, f"{key_path}.{key}") for key, item in value.items()}
        if isinstance(info.value_type, types.StructType):
            # msgspec omits dict keys from the path in its messages.
            for key, entry in entries.items():
                _convert_struct(entry, info.value_type.cls, f"{key_path}.{key}")
        return entries
    elif isinstance(info, types.LiteralType) and isinstance(value, str) and value not in info.values:
        if value.lower() not in info.values:
            raise UsageError(f"{key_path[1:]} cannot be {value!r}; {format_choices(value, map(str, info.values))}")
        return value.lower()
    elif isinstance(info, types.StructType) and isinstance(value, dict):
        fields, normalized = {field.encode_name: field.type for field in info.fields}, {}
        for key, item in value.items():
            if (name := key if key in fields else str(key).lower().replace("-", "_")) not in fields:
                location = key_path and f" in {key_path[1:]}"
                raise UsageError(f"there is no setting {key!r}{location}; {format_choices(name, fields)}")
            normalized[name] = _normalize_names(item, fields[name], f"{key_path}.{name}")
        return normalized
    return value
