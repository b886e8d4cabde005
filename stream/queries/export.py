"""Exports a network as the events that would rebuild it."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from ...state import Network
from ...state.compute.arrays import Array, iter_chunks
from ...state.time.duration import MIN_TIME
from ...state.time.timestamps import format_times
from ..model.results import get_class_names

_EVENT_CHUNK_SIZE = 1 << 16
type _Columns = dict[str, list[Any]]


def export_events(network: Network) -> Iterator[dict[str, Any]]:
    """Yield the events of `network`: undated ones first, then by time, so that a replay has no late event."""
    kinds = [
        ("node", network.properties, _get_node_columns),
        ("edge", network.edges, _get_edge_columns),
        ("text", network.texts, _get_text_columns),
        ("label", network.labels, _get_label_columns),
    ]
    slots_by_kind = [table.find_active_slots() for _, table, _ in kinds]
    times = np.concatenate(
        [
            np.where(table.is_undated.take(slots), MIN_TIME, table.ts.take(slots))
            for (_, table, _), slots in zip(kinds, slots_by_kind, strict=True)
        ]
    )
    kind_indices, slots = np.repeat(np.arange(len(kinds)), list(map(len, slots_by_kind))), np.concatenate(slots_by_kind)
    for chunk in iter_chunks(np.argsort(times, kind="stable"), _EVENT_CHUNK_SIZE):
        parts = [chunk[kind_indices[chunk] == index] for index in range(len(kinds))]
        events = [
            _iter_events(network, kind, get_columns, slots[part], times[part])
            for (kind, _, get_columns), part in zip(kinds, parts, strict=True)
        ]
        yield from (next(events[index]) for index in kind_indices[chunk].tolist())


def _iter_events(
    network: Network, kind: str, get_columns: Callable[[Network, Array], _Columns], slots: Array, times: Array
) -> Iterator[dict[str, Any]]:
    columns = {"kind": [kind] * len(slots), **get_columns(network, slots), "ts": format_times(times)}
    for values in zip(*columns.values(), strict=True):
        yield {name: value for name, value in zip(columns, values, strict=True) if value is not None}


def _get_keys(network: Network, nodes: Array) -> list[str]:
    return network.nodes.get_keys(nodes).to_pylist()


def _get_node_columns(network: Network, slots: Array) -> _Columns:
    names, attrs = (column.get(slots).to_pylist() for column in (network.properties.name, network.properties.attrs))
    return {
        "node": _get_keys(network, slots),
        "name": [name or None for name in names],
        "attrs": [msgspec.json.decode(text) if text else None for text in attrs],
    }


def _get_edge_columns(network: Network, slots: Array) -> _Columns:
    edges = network.edges
    src, dst, relations, records = edges.identities.take(slots)
    since, ts = edges.get_since(slots), edges.ts.take(slots)
    record_names = edges.records.text.get(np.maximum(records - 1, 0)).to_pylist()
    return {
        "rel": [edges.relations.names[relation] for relation in relations.tolist()],
        "src": _get_keys(network, src),
        "dst": _get_keys(network, dst),
        "record": [name if record else None for name, record in zip(record_names, records.tolist(), strict=True)],
        "weight": edges.weight.take(slots).tolist(),
        "since": format_times(np.where(since < ts, since, MIN_TIME)),
    }


def _get_text_columns(network: Network, slots: Array) -> _Columns:
    texts = network.texts
    nodes, fields, _, _ = texts.identities.take(slots)
    return {
        "node": _get_keys(network, nodes),
        "field": texts.fields.text.get(fields).to_pylist(),
        "text": texts.content.get(slots).to_pylist(),
    }


def _get_label_columns(network: Network, slots: Array) -> _Columns:
    return {
        "node": _get_keys(network, slots),
        "label": get_class_names(network, network.labels.class_by_node.take(slots)).to_pylist(),
    }
