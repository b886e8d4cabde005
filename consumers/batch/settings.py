"""Converts command-line options and job keys to an algorithm's settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from ...mining.batch import Algorithm
from ...state import UsageError
from ...state.common.config import convert_settings
from ...stream.evaluation import read_truth


def list_algorithm_settings(algorithm: type[Algorithm]) -> list[tuple[inspect.Field, inspect.Type, str]]:
    """Return the field, value type and description of each setting of `algorithm`, with `seed` last."""
    settings = []
    for field in inspect.type_info(algorithm).fields:  # pyright: ignore[reportAttributeAccessIssue]
        value_type, description = field.type, ""
        while isinstance(value_type, inspect.Metadata | inspect.UnionType):
            if isinstance(value_type, inspect.Metadata):
                value_type, description = (
                    value_type.type,
                    description or (value_type.extra_json_schema or {}).get("description", ""),
                )
            else:
                value_type = value_type.types[0]
        settings.append((field, value_type, description))
    return sorted(settings, key=lambda setting: setting[0].name == "seed")


def configure_algorithm(
    algorithm: type[Algorithm], values: Mapping[str, Any], base_directory: Path = Path()
) -> Algorithm:
    """Return `algorithm` with the settings `values`. Raises `UsageError` if they are invalid.

    A scalar is accepted for a list, and labels by node may be files, relative to `base_directory`.
    """
    algorithm.require_extra()
    values = {name.lower().replace("-", "_"): value for name, value in values.items()}
    for field, value_type, _ in list_algorithm_settings(algorithm):
        value = values.get(field.name)
        items = value if isinstance(value, list | tuple) else [value]
        if value is None or isinstance(value, dict):
            continue
        if isinstance(value_type, inspect.CollectionType):
            values[field.name] = items
        elif isinstance(value_type, inspect.DictType):
            values[field.name] = {
                node: label for item in items for node, label in _parse_labels(str(item), base_directory).items()
            }
        elif isinstance(value_type, inspect.StrType):
            # TOML reads a year as a number, and a date as a date.
            values[field.name] = value if isinstance(value, list | tuple) else str(msgspec.to_builtins(value))
        elif isinstance(value_type, inspect.LiteralType) and isinstance(value, str):
            if (
                choice := next((option for option in value_type.values if str(option).lower() == value.lower()), None)
            ) is None:
                raise UsageError(f"{field.name}: {value!r} is not one of {', '.join(map(str, value_type.values))}")
            values[field.name] = choice
    return convert_settings(values, algorithm)


def _parse_labels(argument: str, base_directory: Path) -> dict[str, str]:
    node, separator, label = argument.rpartition("=")
    return (
        {node: label}
        if separator and not (base_directory / argument[:200]).is_file()
        else read_truth(base_directory / argument)
    )
