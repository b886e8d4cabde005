"""Migration of an archive's description from format 1 to format 2.

It runs in memory, and does not modify the file or its arrays. The next checkpoint is written in format 2.
"""

import secrets
from collections.abc import Callable
from typing import Any

from .serialization import SchemaError

type _Fields = dict[str, Any]

# Format 1 stored each object under the name of its Python class.
_STORED_NAMES = {
    "Analysis": "engine_state",
    "AttributeTokens": "attribute_tokens",
    "Backlog": "backlog",
    "CappedLists": "capped_lists",
    "Cascade": "cascade",
    "ChannelWeights": "channel_weights",
    "ClassBoard": "prediction_store",
    "Column": "column",
    "CommutingCounts": "commuting_counts",
    "Deletions": "tombstones",
    "Descriptions": "node_properties",
    "EdgeColumns": "edge_columns",
    "Edges": "edges",
    "EventClock": "event_clock",
    "Keywords": "keywords",
    "Labels": "labels",
    "LearnedClassifier": "learned_classifier",
    "LivePath": "live_path",
    "LivePathSim": "live_pathsim",
    "Marker": "marker",
    "Names": "string_interner",
    "Network": "network",
    "NodeColumns": "node_columns",
    "Nodes": "nodes",
    "Places": "dense_index",
    "Ragged": "ragged_array",
    "RareColumn": "lazy_column",
    "RecordMapping": "record_mapping",
    "Records": "record_versions",
    "Reservoir": "reservoir",
    "Retention": "retention",
    "Round": "round",
    "SampledClassifier": "sampled_classifier",
    "SampledSettings": "sampled_settings",
    "Settings": "settings",
    "Slots": "slot_allocator",
    "Span": "duration",
    "SparseRows": "sparse_rows",
    "StringColumn": "string_column",
    "Texts": "texts",
    "TightRagged": "compact_ragged_array",
    "TimeTokens": "time_tokens",
    "TokenTallies": "token_aggregates",
    "Tokenizer": "tokenizer",
    "Tuples": "tuple_interner",
    "TwoWayMatrix": "two_way_matrix",
    "Vocabulary": "vocabulary",
    "VoteTable": "vote_table",
    "Words": "inverted_index",
}
_NO_COUNTS = {"expired": 0, "superseded": 0, "replaced": 0, "erased": 0}


def migrate_description(tree: Any) -> Any:
    """Convert the format 1 description `tree` to format 2. Raises `SchemaError` for an unknown class."""
    match tree:
        case {"object": class_name, "of": {"dict": fields}}:
            return _migrate_class(
                "object", class_name, {key: migrate_description(item) for key, item in fields.items()}
            )
        case {"value": class_name, "of": fields}:
            return _migrate_class("value", class_name, fields)
        case {"dict": items}:
            return {"dict": {key: migrate_description(item) for key, item in items.items()}}
        case list():
            return [migrate_description(item) for item in tree]
    return tree


def _migrate_class(kind: str, class_name: str, fields: _Fields) -> dict[str, Any]:
    if class_name not in _STORED_NAMES:
        raise SchemaError(f"format 1 has no class `{class_name}`")
    name = _STORED_NAMES[class_name]
    return {kind: name, "fields": _FIELD_MIGRATIONS.get(name, dict)(fields)}


def _describe_array(values: list[int], dtype: str = "<i8") -> dict[str, Any]:
    return {"inline_array": values, "dtype": dtype}


def _migrate_engine_state(fields: _Fields) -> _Fields:
    fields = fields | {"files": _describe_empty_file_catalog()}
    return fields | {"totals": {"dict": fields["totals"]["dict"] | _NO_COUNTS}, "suspended_paths": {"dict": {}}}


def _describe_empty_file_catalog() -> _Fields:
    """`stream/files/migration.py` moves the `file:` positions into it."""
    index, pool = ({"object": "column", "fields": _describe_empty_column(dtype)} for dtype in ("<i4", "|u1"))
    entries = {"start": index, "length": index, "room": index | {"object": "lazy_column"}, "pools": [pool]}
    fields = {"entries": {"object": "string_column", "fields": entries}, "slot_count": 0, "sequence": 0}
    return {"object": "file_catalog", "fields": fields}


def _migrate_network(fields: _Fields) -> _Fields:
    key = _describe_array([secrets.randbits(64), secrets.randbits(64)], "<u8")
    erasures = {
        "key": key,
        "hashes": {"object": "column", "fields": _describe_empty_column("<u8")},
        "types": {"tuple": []},
    }
    fields = fields | {"deletions": fields["deletions"] | {"object": "node_tombstones"}}
    return fields | {"counters": {"dict": dict(_NO_COUNTS)}, "erasures": {"object": "erasures", "fields": erasures}}


def _describe_empty_column(dtype: str) -> _Fields:
    return {"data": _describe_array([], dtype), "size": 0, "fill": 0}


def _migrate_event_clock(fields: _Fields) -> _Fields:
    times = {"window_time": fields["time"], "settled_time": fields["time"], "held_jump": None}
    return fields | times | {"recent_times": _describe_array([]), "newest_times": _describe_array([])}


_FIELD_MIGRATIONS: dict[str, Callable[[_Fields], _Fields]] = {
    "engine_state": _migrate_engine_state,
    "network": _migrate_network,
    "labels": lambda fields: {name: field for name, field in fields.items() if name != "seen"},
    "event_clock": _migrate_event_clock,
    "record_versions": lambda fields: fields | {"tombstones": None},
    # An older revision makes the next writer rebuild the inverted lists.
    "tokenizer": lambda fields: fields | {"revision": 1},
}
