"""A mapping as the input log stores it, and as a file position's fingerprint hashes it.

The names, their order and the omission of unset values are part of the stored format: a different fingerprint makes
every mapped file be read again.
"""

from typing import Any

import msgspec

from .config import EdgeColumns, NodeColumns, RecordMapping, check_mappings

# Each stored name, with the attribute that it stores.
_NODE_FIELDS = {"id": "id", "type": "type", "name": "name", "text": "text", "label": "label", "attrs": "attrs"}
_EDGE_FIELDS = {"src": "src", "rel": "rel", "dst": "dst", "weight": "weight"}
_MAPPING_FIELDS = {
    "nodes": "nodes",
    "edges": "edges",
    "key": "key",
    "time": "time",
    "time_format": "time_format",
    "deleted": "deleted",
    "split": "split",
    "missing": "missing",
    "files": "files",
    "sheet": "sheet",
    "topic": "topic",
}


def serialize_mapping(mapping: RecordMapping) -> dict[str, Any]:
    """Return `mapping` as JSON with the stored names, without its unset values."""
    stored = _serialize_fields(mapping, _MAPPING_FIELDS)
    stored["nodes"] = {role: _serialize_fields(node, _NODE_FIELDS) for role, node in mapping.nodes.items()}
    if mapping.edges:
        stored["edges"] = [_serialize_fields(edge, _EDGE_FIELDS) for edge in mapping.edges]
    return stored


def deserialize_mapping(name: str, stored: Any) -> RecordMapping:
    """Return the mapping that `serialize_mapping` stored. Raise `ValueError` if `stored` is not a valid one."""
    values = _deserialize_fields(stored, _MAPPING_FIELDS)
    nodes, edges = msgspec.convert(values.get("nodes"), dict), msgspec.convert(values.get("edges", []), list)
    values["nodes"] = {role: _deserialize_fields(node, _NODE_FIELDS) for role, node in nodes.items()}
    values["edges"] = [_deserialize_fields(edge, _EDGE_FIELDS) for edge in edges]
    mapping = msgspec.convert(values, RecordMapping)
    check_mappings({name: mapping})
    return mapping


def _serialize_fields(value: NodeColumns | EdgeColumns | RecordMapping, fields: dict[str, str]) -> dict[str, Any]:
    items = ((name, getattr(value, attribute)) for name, attribute in fields.items())
    return {name: item for name, item in items if item not in (None, (), {})}


def _deserialize_fields(stored: Any, fields: dict[str, str]) -> dict[str, Any]:
    if unknown := msgspec.convert(stored, dict).keys() - fields.keys():
        raise ValueError(f"the mapping has the unknown field {min(unknown)!r}")
    return {fields[name]: item for name, item in stored.items()}
