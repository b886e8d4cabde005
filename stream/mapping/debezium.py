"""Debezium's substitutes for values that PostgreSQL does not log: TOAST placeholders, and zeros in deletes."""

import base64
import hashlib
import uuid
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ...state.compute.arrays import Array
from ...state.records.partial_versions import UNAVAILABLE
from .config import RecordMapping, normalize_column_name, to_tuple

type Record = dict[str, Any]

REPLICA_IDENTITY_ADVICE = "set REPLICA IDENTITY FULL on the table"

_PLACEHOLDER_BYTES = UNAVAILABLE.encode()
# `bytea` follows `binary.handling.mode`, and `uuid[]` has the name-based UUID of the placeholder.
_ENCODED_FORMS = (
    base64.b64encode(_PLACEHOLDER_BYTES).decode(),
    _PLACEHOLDER_BYTES.hex(),
    str(uuid.UUID(bytes=hashlib.md5(_PLACEHOLDER_BYTES, usedforsecurity=False).digest(), version=3)),
)
_TEXT_FORMS = {UNAVAILABLE, *_ENCODED_FORMS, f'{{"{UNAVAILABLE}":"{UNAVAILABLE}"}}'}
# A numeric array has one item for each byte of the placeholder.
_ARRAY_FORMS = (
    list(_PLACEHOLDER_BYTES),
    list(map(str, _PLACEHOLDER_BYTES)),
    [base64.b64encode(bytes([byte])).decode() for byte in _PLACEHOLDER_BYTES],
)
_PLACEHOLDER_SUBSTRINGS = (
    _PLACEHOLDER_BYTES,
    *(form.encode() for form in _ENCODED_FORMS),
    b"117,110,97",
    b"117, 110, 97",
    b"117.0,",
    b'"117",',
    b"Xw==",
)
_ZERO_VALUES = None, 0, "", [], {}, "AA==", "1970-01-01", "1970-01-01T00:00:00Z", "00:00:00", "0", str(uuid.UUID(int=0))
_MAX_PRIMARY_KEY_COLUMNS = 3


def may_contain_placeholder(text: bytes) -> bool:
    """Return whether the JSON `text` may contain a form of the placeholder. False positives are possible."""
    return any(substring in text for substring in _PLACEHOLDER_SUBSTRINGS)


def normalize_placeholders(row: Record, before: Any = None) -> None:
    """Replace each form of the TOAST placeholder in `row` by the value in `before`, or else by `UNAVAILABLE`."""
    for name, value in row.items():
        if _is_placeholder(value):
            old = before.get(name) if isinstance(before, dict) else None
            is_known = old not in _ZERO_VALUES and not _is_placeholder(old)
            row[name] = old if is_known else [UNAVAILABLE] if isinstance(value, list) else UNAVAILABLE


def _is_placeholder(value: Any) -> bool:
    if isinstance(value, list):
        return value in _ARRAY_FORMS or (len(value) == 1 and _is_placeholder(value[0]))
    return value in _TEXT_FORMS if isinstance(value, str) else value == {UNAVAILABLE: UNAVAILABLE}


def find_unresolvable_rows(mapping: RecordMapping, unavailable: dict[str, Array]) -> Iterator[tuple[Array, str]]:
    """Yield the rows whose unavailable value the previous version cannot supply, with the reason.

    `unavailable` has the rows with a placeholder, by normalized name of a column of `mapping`.
    """

    def get_rows(*columns: str) -> Array:
        return np.concatenate(
            [np.empty(0, int), *(unavailable.get(normalize_column_name(column), []) for column in columns)]
        ).astype(int)

    def describe_cause(column: str, cause: str) -> str:
        return f"`{column}` is Debezium's placeholder for an unchanged value, and {cause}; {REPLICA_IDENTITY_ADVICE}"

    for column in to_tuple(mapping.key):
        yield get_rows(column), describe_cause(column, "it is part of the `key`")
    if not mapping.key:
        # A node event replaces the name and all attributes together.
        columns = [
            column
            for node in mapping.nodes.values()
            if node.attrs
            for column in to_tuple(node.name) + to_tuple(node.attrs)
        ]
        for column in *columns, *(edge.weight for edge in mapping.edges if edge.weight):
            yield get_rows(column), describe_cause(column, "the mapping has no `key` to find the old value by")
        return
    # Stored events do not name their column, so columns that give the same kind of event must be unavailable together.
    groups: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    for edge in mapping.edges:
        source, target = (mapping.find_role(role) or role for role in (edge.src, edge.dst))
        edge_type = mapping.get_node_type(source), edge.rel.strip().lower(), mapping.get_node_type(target)
        groups[edge_type] += product(to_tuple(mapping.nodes[source].id), to_tuple(mapping.nodes[target].id))
    for role, node in mapping.nodes.items():
        if node.list_property_columns() and to_tuple(node.id) != to_tuple(mapping.key):
            groups[(mapping.get_node_type(role),)].append(to_tuple(node.id))
    for members in groups.values():
        for columns, other_columns in product(members, repeat=2):
            for column in columns:
                rows = np.setdiff1d(get_rows(column), get_rows(*other_columns))
                yield rows, describe_cause(column, "another column gives the same kind of nodes or edges")


def has_changed_key(before: Record, after: Record, key_columns: tuple[str, ...]) -> bool:
    """Return whether `before` and `after` differ in `key_columns`, which is possible unless they are a primary key."""
    keys = set(map(normalize_column_name, key_columns))
    pairs = [(old, after.get(name)) for name, old in before.items() if normalize_column_name(name) in keys]
    is_known = len(pairs) == len(keys) and all(old not in (None, "") and not _is_placeholder(old) for old, _ in pairs)
    return is_known and any(old != new for old, new in pairs)


def check_deleted_key(row: Record, key_columns: tuple[str, ...], optional_columns: set[str]) -> tuple[str, bool] | None:
    """Detect that the deleted `row` has only a primary key other than the mapping's `key_columns`.

    Under the default replica identity every other column is null, or zero unless it is in `optional_columns`. Return
    the reason for rejecting it, and whether that applies only if no record has the key; `None` if the key is reliable.
    """
    values = {normalize_column_name(name): value for name, value in row.items() if not name.startswith("__")}
    keys = {normalize_column_name(column): column for column in key_columns if "." not in column}
    zeros = [name for name in keys if values.get(name) in _ZERO_VALUES]
    if not zeros:
        return None
    others = {name: value for name, value in values.items() if name not in keys and value not in _ZERO_VALUES}
    has_empty_key = any(values.get(name) in (None, "") for name in zeros)
    is_full_row = len(others) > _MAX_PRIMARY_KEY_COLUMNS or any(
        name in optional_columns or isinstance(value, float | list | dict) for name, value in others.items()
    )
    if not has_empty_key and (is_full_row or list(keys) == ["id"] or (not others and len(zeros) == len(keys))):
        return None
    reason = (
        f"the delete has no value or a zero for the key `{keys[zeros[0]]}`, so it seems to carry only the primary key; "
        f"{REPLICA_IDENTITY_ADVICE}, or make the primary key the mapping's `key`"
    )
    return reason, not (others or has_empty_key)
