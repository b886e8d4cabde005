"""Converts data frames and NetworkX graphs, without importing their libraries."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ...state import UsageError
from ...state.common.config import convert_settings
from ..files.parquet import MAX_BLOCK_ROWS
from ..mapping.config import RecordMapping, check_mappings
from ..mapping.mapper import Mapper
from ..mapping.selection import Mappings, get_named_mapper, select_mapper
from ..mapping.table import RecordTable, format_cell, to_text_array

type MappingChoice = str | Mapping[str, Any] | None
"""The name of a mapping in the settings, a mapping itself, or `None` to select one by the columns."""

_SEQUENCES = list, tuple, set, np.ndarray
_NODE_FIELDS = {"type", "name", "text", "label", "ts"}
_EDGE_FIELDS = "weight", "ts", "since", "record"


def is_table(data: Any) -> bool:
    """Return whether `data` is a pandas, Polars or Arrow table."""
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "iloc")


def is_graph(data: Any) -> bool:
    """Return whether `data` is a NetworkX graph."""
    return hasattr(data, "is_multigraph")


def resolve_mapper(mapping: str | Mapping[str, Any], mappings: Mappings) -> Mapper:
    """Return the mapper for `mapping`: a name in `mappings`, or a definition. Raises `UsageError` if it is invalid."""
    if isinstance(mapping, str):
        return get_named_mapper(mapping, mappings)
    mapper = Mapper("table", convert_settings(mapping, RecordMapping))
    check_mappings({mapper.name: mapper.mapping})
    return mapper


def split_table(data: Any, mappings: Mappings) -> tuple[Iterator[RecordTable], Mapper | None]:
    """Return the table `data` in blocks, and the matching one of `mappings`, or `None` if its columns are events."""
    table = _from_pandas(data) if hasattr(data, "iloc") else pa.table(data)
    mapper = select_mapper("the table", [RecordTable.from_schema(table.schema)], mappings)[1] if len(table) else None
    table = table.select(mapper.select_columns(table.column_names)) if mapper else table
    return (RecordTable(block.to_struct_array()) for block in table.to_batches(MAX_BLOCK_ROWS) if len(block)), mapper


def iter_graph_events(graph: Any) -> Iterator[dict[str, Any]]:
    """Yield the events of a NetworkX `graph`. Raises `UsageError` if two nodes have the same key.

    A node is `type:id`, or else has the attribute `type` (default `node`). `name`, `text`, `label` and `ts` have their
    meaning in events, and other scalar attributes become `attrs`. An edge has `rel` (or `type`; default `link`).
    """
    keys = {}
    for node, data in graph.nodes(data=True):
        node_type, node_id = data.get("type"), str(node)
        is_key = ":" in node_id if node_type is None else node_id.lower().startswith(f"{node_type}:".lower())
        keys[node] = key = node_id if is_key else f"{node_type or 'node'}:{node_id}"
        attrs = {str(name): value for name, value in data.items() if name not in _NODE_FIELDS and _is_scalar(value)}
        common_fields = {"node": key} | _select_present(data, ["ts"])
        yield {
            "kind": "node",
            **common_fields,
            **_select_present(data, ["name"]),
            **({"attrs": attrs} if attrs else {}),
        }
        yield from (
            {"kind": kind, **common_fields, kind: value}
            for kind, value in _select_present(data, ["text", "label"]).items()
        )
    if len(set(keys.values())) < len(keys):
        raise UsageError("two nodes of the graph have the same id as text, such as 1 and '1'; relabel one")
    for src, dst, *key, data in graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True):
        record_field = {"record": str(key[0])} if key and key[0] else {}
        rel = data.get("rel", data.get("type", "link"))
        yield {
            "kind": "edge",
            "rel": str(rel),
            "src": keys[src],
            "dst": keys[dst],
            **record_field,
            **_select_present(data, _EDGE_FIELDS),
        }


def _select_present(data: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := data.get(name)) is not None and value == value}


def _is_scalar(value: Any) -> bool:
    return (isinstance(value, str | int | float) or getattr(value, "shape", None) == ()) and value == value


def _from_pandas(frame: Any) -> pa.Table:
    """A named index becomes a column. A column of mixed types, which Arrow rejects, becomes text."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column, from_pandas=True))
        except pa.ArrowException, OverflowError:
            columns.append(_convert_mixed_column(column.astype(object).where(column.notna(), None).tolist()))
    return pa.table(columns, names=[str(name) for name in frame.columns])


def _convert_mixed_column(values: list[Any]) -> pa.Array:
    if not any(isinstance(value, _SEQUENCES) for value in values):
        return to_text_array(values)
    return pa.array([list(map(format_cell, value if isinstance(value, _SEQUENCES) else [value])) for value in values])
