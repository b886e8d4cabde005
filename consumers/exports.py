"""Exports a snapshot as tables, GraphML or a NetworkX graph."""

import re
from collections import defaultdict
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO
from xml.sax.saxutils import escape, quoteattr

import msgspec
import numpy as np
import pyarrow as pa

from ..state import HinstreamError, UsageError
from ..state.common.errors import format_choices
from ..state.containers.strings import STRING, as_strings, pc
from ..state.snapshot import Snapshot
from ..state.time.duration import MAX_TIME, MIN_TIME
from ..stream.mapping.table import format_cell
from .tables import iter_rows, write_table

ExportFormat = Literal["parquet", "csv", "graphml"]

_TIME = pa.timestamp("us", "UTC")
_NODES = pa.schema(dict.fromkeys(["node", "type", "name", "label", "text"], STRING))
_EDGES = pa.schema({"src": STRING, "dst": STRING, "rel": STRING, "weight": pa.float64(), "since": _TIME, "ts": _TIME})
_GRAPHML_TYPES = {pa.bool_(): "boolean", pa.int64(): "long", pa.float32(): "double", pa.float64(): "double"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# A column for every attribute would take memory in proportion to nodes times distinct names.
MAX_SPARSE_COLUMNS, MIN_DENSE_FRACTION = 100, 0.01
OTHER_ATTRIBUTES = "other_attrs"


class _Attribute(NamedTuple):
    name: str
    column_name: str
    """`name`, with a prefix if it collides with a fixed column."""
    rows: list[int]
    values: list[Any]


def node_table(snapshot: Snapshot, classes: pa.Table | None = None) -> pa.Table:
    """Return the nodes of `snapshot`: `node`, `type`, `name`, the observed `label`, `text` and a column per attribute.

    `classes`, a result of `View.classes`, adds each node's `class` and `confidence`. Of the attributes that under 1%
    of nodes have, only the 100 most frequent get a column; the rest are JSON in `other_attrs`.
    """
    table, attributes = _collect_nodes(snapshot, classes)
    sparse = [attribute for attribute in attributes if len(attribute.rows) < MIN_DENSE_FRACTION * len(table)]
    overflow = sorted(sparse, key=lambda attribute: -len(attribute.rows))[MAX_SPARSE_COLUMNS:]
    if overflow:
        attrs_by_row: dict[int, dict[str, Any]] = defaultdict(dict)
        for attribute in overflow:
            for row, value in zip(attribute.rows, attribute.values, strict=True):
                attrs_by_row[row][attribute.name] = value
        overflow_names = {attribute.name for attribute in overflow}
        attributes = [attribute for attribute in attributes if attribute.name not in overflow_names]
        encoded = [msgspec.json.encode(node_attrs).decode() for node_attrs in attrs_by_row.values()]
        attributes.append(_Attribute(OTHER_ATTRIBUTES, OTHER_ATTRIBUTES, list(attrs_by_row), encoded))
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for attribute in attributes:
        indices = np.full(len(table), -1)
        indices[attribute.rows] = np.arange(len(attribute.rows))
        columns[attribute.column_name] = _build_column(attribute.values).take(pa.array(indices, mask=indices < 0))
    return pa.table(columns)


def _collect_nodes(snapshot: Snapshot, classes: pa.Table | None) -> tuple[pa.Table, list[_Attribute]]:
    """Return the nodes' fixed columns, and their attributes in sparse form."""
    parts, attrs = [_NODES.empty_table()], []
    for node_type, count in snapshot.types.items():
        offsets, _, texts = snapshot.network.texts.get_texts(snapshot.get_slots(node_type))
        text = pc.binary_join(pa.LargeListArray.from_arrays(offsets, texts), pa.scalar("\n", STRING))
        columns = [
            snapshot.keys(node_type),
            pa.repeat(pa.scalar(node_type, STRING), count),
            snapshot.names(node_type),
            as_strings([None, *snapshot.classes]).take(snapshot.labels(node_type) + 1),
            pc.if_else(np.diff(offsets) > 0, text, pa.scalar(None, STRING)),
        ]
        parts.append(pa.table(columns, schema=_NODES))
        attrs += snapshot.attrs(node_type)
    table = pa.concat_tables(parts)
    if classes is not None:
        node_classes = classes.take(pc.index_in(table["node"], classes["node"].combine_chunks()))
        table = table.append_column("class", node_classes["label"]).append_column(
            "confidence", node_classes["confidence"]
        )
    attributes: dict[str, _Attribute] = {}
    column_names = {*table.column_names, "ts", OTHER_ATTRIBUTES}
    for row, node_attrs in enumerate(attrs):
        for name, value in node_attrs.items():
            if name not in attributes:
                column_name = name
                while column_name in column_names:
                    column_name = f"attr_{column_name}"
                column_names.add(column_name)
                attributes[name] = _Attribute(name, column_name, [], [])
            if value is not None:
                attributes[name].rows.append(row)
                attributes[name].values.append(value)
    return table, list(attributes.values())


def _collect_graph_nodes(snapshot: Snapshot, classes: pa.Table | None) -> tuple[pa.Schema, Iterator[dict[str, Any]]]:
    """Return the type of every field, and each node with only its non-null fields."""
    table, attributes = _collect_nodes(snapshot, classes)
    fields, attrs_by_row = list(table.schema), defaultdict[int, dict[str, Any]](dict)
    for attribute in attributes:
        column = _build_column(attribute.values)
        fields.append(pa.field(attribute.column_name, column.type))
        for row, value in zip(attribute.rows, column.to_pylist(), strict=True):
            attrs_by_row[row][attribute.column_name] = value
    return pa.schema(fields), (
        node | attrs_by_row.pop(row, {}) for row, node in enumerate(_iter_non_null_fields(table))
    )


def edge_table(snapshot: Snapshot) -> pa.Table:
    """Return the edges of `snapshot`, parallel ones included: `src`, `dst`, `rel`, `weight`, `since` and `ts`."""
    parts = [_EDGES.empty_table()]
    for edge_type in snapshot.schema:
        edges = snapshot.edges(edge_type).sorted()
        endpoints = snapshot.keys(edge_type.source, edges.src), snapshot.keys(edge_type.target, edges.dst)
        times = (
            pa.array(values, _TIME, mask=(values <= MIN_TIME) | (values >= MAX_TIME))
            for values in (edges.since, edges.ts)
        )
        relation = pa.repeat(pa.scalar(edge_type.relation, STRING), len(edges.src))
        parts.append(pa.table([*endpoints, relation, edges.weight, *times], schema=_EDGES))
    return pa.concat_tables(parts)


def to_networkx(snapshot: Snapshot) -> Any:
    """Return `snapshot` as a `MultiDiGraph` whose attributes are the columns of `node_table` and `edge_table`.

    `Engine.send` accepts the result. Raises `HinstreamError` if NetworkX is not installed.
    """
    try:
        import networkx
    except ImportError:
        raise HinstreamError("to_networkx requires NetworkX: pip install networkx") from None
    graph = networkx.MultiDiGraph()
    graph.add_nodes_from((row.pop("node"), row) for row in _collect_graph_nodes(snapshot, None)[1])
    graph.add_edges_from((row.pop("src"), row.pop("dst"), row) for row in _iter_non_null_fields(edge_table(snapshot)))
    return graph


def export(
    snapshot: Snapshot, out: str | PathLike[str], form: ExportFormat, classes: pa.Table | None = None
) -> list[Path]:
    """Write `snapshot` in the format `form`, and return the paths of the new files.

    `parquet` and `csv` write `nodes` and `edges` into the directory `out`; `graphml` writes the file `out`. `classes`
    is as for `node_table`. Raises `UsageError` for another `form`, and `HinstreamError` if a file exists.
    """
    if form not in (formats := ("parquet", "csv", "graphml")):
        raise UsageError(f"cannot export to {form!r}; {format_choices(form, formats)}")
    paths = [Path(out)] if form == "graphml" else [Path(out, f"{name}.{form}") for name in ("nodes", "edges")]
    for path in paths:
        if path.exists():
            raise HinstreamError(f"{path} exists; remove it, or export to another path")
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    try:
        if form == "graphml":
            with paths[0].open("w", encoding="utf-8") as file:
                _write_graphml(*_collect_graph_nodes(snapshot, classes), edge_table(snapshot), file)
        else:
            for table, path in zip((node_table(snapshot, classes), edge_table(snapshot)), paths, strict=True):
                write_table(table if form == "parquet" else _format_timestamps(table), path, form)
    except BaseException:
        for path in paths:
            path.unlink(missing_ok=True)
        raise
    return paths


def _build_column(values: list[Any]) -> pa.Array:
    value_types = set(map(type, values)) - {type(None)}
    try:
        if value_types == {bool} or (value_types and value_types <= {int, float}):
            return pa.array(values)
    except pa.ArrowException, OverflowError:
        pass
    return as_strings(map(format_cell, values))


def _format_timestamps(table: pa.Table) -> pa.Table:
    for index, field in enumerate(table.schema):
        if field.type == _TIME:
            strings = table[index].cast(pa.timestamp("us")).cast(STRING)
            strings = pc.replace_substring_regex(strings, r" (.{8})(?:\.0+|(\.[0-9]+))$", r"T\1\2Z")
            table = table.set_column(index, field.name, strings)
    return table


def _iter_non_null_fields(table: pa.Table) -> Iterator[dict[str, Any]]:
    for row in iter_rows(_format_timestamps(table)):
        yield {name: value for name, value in row.items() if value is not None}


def _write_graphml(node_schema: pa.Schema, nodes: Iterator[dict[str, Any]], edges: pa.Table, file: TextIO) -> None:
    """Stream the document, which an XML library would first build in memory."""

    def write_line(text: str) -> None:
        file.write(_NOT_XML.sub("\ufffd", text) + "\n")

    write_line('<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">')
    sections = (
        ("node", node_schema, nodes, {"node": "id"}),
        ("edge", edges.schema, _iter_non_null_fields(edges), {"src": "source", "dst": "target"}),
    )
    keys = {}
    for tag, schema, _, identity in sections:
        for column in (column for column in schema if column.name not in identity):
            key, graphml_type = (
                keys.setdefault((tag, column.name), f"d{len(keys)}"),
                _GRAPHML_TYPES.get(column.type, "string"),
            )
            write_line(f'<key id="{key}" for="{tag}" attr.name={quoteattr(column.name)} attr.type="{graphml_type}"/>')
    write_line('<graph edgedefault="directed">')
    for tag, _, rows, identity in sections:
        for row in rows:
            identity_attributes = " ".join(
                f"{attribute}={quoteattr(row.pop(name))}" for name, attribute in identity.items()
            )
            data = "".join(
                f'<data key="{keys[tag, name]}">{escape(format_cell(value) or "")}</data>'
                for name, value in row.items()
            )
            write_line(f"<{tag} {identity_attributes}>{data}</{tag}>")
    write_line("</graph>\n</graphml>")
