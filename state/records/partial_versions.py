"""Versions of keyed records that omit values, as change data capture sends them.

PostgreSQL does not log a large (TOAST) value that an update left unchanged. The mapper emits `UNAVAILABLE` in its
position, and this module substitutes the value from the record's previous version.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isnan
from typing import NamedTuple

import msgspec
import numpy as np

from ..compute.arrays import Array, compute_row_indices
from ..containers.column import Column
from ..containers.strings import Strings, as_numpy, as_strings, pc
from ..graph.network import Network
from ..graph.updates import EventKind, Updates

UNAVAILABLE = "__debezium_unavailable_value"
"""The placeholder for an id, a name, a text, a label or an attribute value. An unavailable weight is NaN."""

MAX_RECORD_BYTES, EVENT_OVERHEAD_BYTES = 64 << 20, 64
"""The limit on the events of one version, and the size of an event without its strings."""

_TOO_LARGE = f"with its unchanged values, it expands to more than the limit of {MAX_RECORD_BYTES >> 20} MiB of events"
_ID_SUFFIX = f":{UNAVAILABLE}"
_STRING_COLUMNS = "node", "dst", "tag", "body", "attrs"


class _RecordEvent(NamedTuple):
    kind: int
    node: str
    dst: str | None
    tag: str | None
    body: str | None
    attrs: str | None
    weight: float

    def estimate_bytes(self) -> int:
        return EVENT_OVERHEAD_BYTES + sum(len(text) for text in (self.node, self.dst, self.body, self.attrs) if text)

    def get_group(self) -> tuple[object, ...]:
        """Return what all events from one entry of a mapping have in common."""
        tag = self.tag if self.kind in (EventKind.EDGE, EventKind.TEXT) else None
        return self.kind, self.node.partition(":")[0], (self.dst or "").partition(":")[0], tag


@dataclass
class _EventGroup:
    """The events of one version that share `_RecordEvent.get_group`."""

    events: list[_RecordEvent] = field(default_factory=list)
    received: list[_RecordEvent] = field(default_factory=list)
    """The events as received, if they are in this batch."""
    substitutes: list[list[_RecordEvent]] = field(default_factory=list)
    """The resolved events for each of `received`."""


type _Version = dict[tuple[object, ...], _EventGroup]
type _AssertionReader = Callable[[Array], tuple[Array, Updates]]


class ResolvedVersions(NamedTuple):
    events: Updates
    source_rows: Array
    """The row of the input from which each of `events` derives."""
    rejections: list[tuple[int, str]]
    """The header row and the reason for each version that exceeds `MAX_RECORD_BYTES`."""


def find_unmatched_deletes(network: Network, events: Updates) -> list[tuple[int, str]]:
    """Return the row and the reason of each delete among `events` that must be rejected.

    An `EventKind.REPLACE` event with a `body` is a delete whose key may be incomplete. Unless `network` has such a
    record, it is rejected with `body` as the reason.
    """
    is_header = events.kind == EventKind.REPLACE
    rows = np.flatnonzero(is_header & as_numpy(events.body.is_valid()))
    if not len(rows):
        return []
    keys, headers = events.record.take(rows), np.flatnonzero(is_header)
    first_rows = headers[as_numpy(pc.index_in(keys, events.record.take(headers)))]
    rows = rows[(first_rows == rows) & (network.edges.records.find(keys) < 0)]
    return list(zip(rows.tolist(), events.body.take(rows).to_pylist(), strict=True))


def find_partial_events(events: Updates) -> Array:
    """Return a mask of the `events` that belong to a version and have an unavailable value."""
    is_partial = np.isnan(events.weight)
    for column in events.node, events.dst, events.tag, events.body:
        is_partial |= as_numpy(pc.ends_with(column, UNAVAILABLE).fill_null(False))
    is_partial |= as_numpy(pc.match_substring(events.attrs, UNAVAILABLE).fill_null(False))
    return is_partial & _find_version_members(events) if is_partial.any() else is_partial


def _find_version_members(events: Updates) -> Array:
    """Return a mask of the events that follow the header of their record's version."""
    headers = np.maximum.accumulate(np.where(events.kind == EventKind.REPLACE, np.arange(len(events)), 0))
    is_member = as_numpy(pc.equal(events.record, events.record.take(headers)).fill_null(False))
    return is_member & (events.kind[headers] == EventKind.REPLACE) & (events.kind < EventKind.RECORD)


def resolve_partial_versions(
    network: Network, events: Updates, is_partial: Array, version_arrival: Column, get_assertions: _AssertionReader
) -> ResolvedVersions:
    """Substitute the unavailable values of the `events` in the mask `is_partial`.

    The previous versions come from `network`, and from `version_arrival` and `get_assertions` of `RecordVersions`.
    """
    keys = events.record.filter(is_partial).unique()
    key_indices = as_numpy(pc.index_in(events.record, keys).fill_null(-1))
    rows = np.flatnonzero((key_indices >= 0) & ((events.kind == EventKind.REPLACE) | _find_version_members(events)))
    versions: dict[int, list[tuple[int, _RecordEvent]]] = {}
    members: list[tuple[int, _RecordEvent]] = []
    for row, event in zip(rows.tolist(), _to_events(events[rows]), strict=True):
        if event.kind == EventKind.REPLACE:
            members = versions[row] = []
        else:
            members.append((row, event))

    previous, arrivals = _load_versions(network, keys, version_arrival, get_assertions)
    # Only the newest version of a record is applied, so the others' partial events are dropped.
    newest: dict[int, list[tuple[int, list[_RecordEvent]]]] = {}
    is_dropped, rejections = is_partial.copy(), []
    for header in sorted(versions, key=lambda header: events.arrival[header]):
        key_index = int(key_indices[header])
        if events.arrival[header] < arrivals[key_index]:
            continue
        if result := _resolve_version(versions[header], is_partial, previous[key_index]):
            previous[key_index], newest[key_index] = result
        else:
            rejections.append((header, _TOO_LARGE))
            is_dropped[[header, *(row for row, _ in versions[header])]] = True
    added = [(row, event) for parts in newest.values() for row, resolved in parts for event in resolved]

    complete_rows, added_rows = np.flatnonzero(~is_dropped), np.array([row for row, _ in added], np.int64)
    columns = {name: as_strings([getattr(event, name) for _, event in added]) for name in _STRING_COLUMNS}
    substitutes = replace(events[added_rows], weight=np.array([event.weight for _, event in added], float), **columns)
    source_rows = np.concatenate([complete_rows, added_rows])
    order = np.argsort(source_rows, kind="stable")
    complete_events = Updates.concatenate([events[complete_rows], substitutes])
    return ResolvedVersions(complete_events[order], source_rows[order], rejections)


def _to_events(events: Updates) -> list[_RecordEvent]:
    strings = (getattr(events, name).to_pylist() for name in _STRING_COLUMNS)
    return list(map(_RecordEvent, events.kind.tolist(), *strings, events.weight.tolist(), strict=True))


def _load_versions(
    network: Network, keys: Strings, version_arrival: Column, get_assertions: _AssertionReader
) -> tuple[list[_Version], Array]:
    """Return the stored version of each key, empty if there is none, and its arrival."""
    edges, slots = network.edges, network.edges.records.find(keys)
    stored = np.flatnonzero(slots >= 0)
    versions: list[_Version] = [defaultdict(_EventGroup) for _ in range(len(keys))]
    arrivals = np.zeros(len(keys), np.int64)
    arrivals[stored] = version_arrival.take(slots[stored])

    assertion_offsets, assertions = get_assertions(slots[stored])
    edge_offsets, edge_slots = edges.slots_by_record.take(slots[stored])
    sources, targets, relations, _ = edges.identities.take(edge_slots)
    endpoints = (network.nodes.ids.text.get(nodes).to_pylist() for nodes in (sources, targets))
    edge_events = [
        _RecordEvent(EventKind.EDGE, source, target, edges.relations.names[relation], None, None, weight)
        for source, target, relation, weight in zip(
            *endpoints, relations.tolist(), edges.weight.take(edge_slots).tolist(), strict=True
        )
    ]
    for offsets, events in (assertion_offsets, _to_events(assertions)), (edge_offsets, edge_events):
        for key_index, event in zip(stored[compute_row_indices(offsets)].tolist(), events, strict=True):
            versions[key_index][event.get_group()].events.append(event)
    return versions, arrivals


def _resolve_version(
    members: list[tuple[int, _RecordEvent]], is_partial: Array, previous: _Version
) -> tuple[_Version, list[tuple[int, list[_RecordEvent]]]] | None:
    """Return the complete version and the substitutes for each partial row; `None` past `MAX_RECORD_BYTES`."""
    groups: dict[tuple[object, ...], list[tuple[int, _RecordEvent]]] = defaultdict(list)
    for row, event in members:
        groups[event.get_group()].append((row, event))
    version: _Version = {}
    substitutes, byte_count = [], 0
    for name, group_members in groups.items():
        group, received = previous.get(name, _EventGroup()), [event for _, event in group_members]
        # Repeated updates of one row then cost nothing for the length of its unchanged lists.
        if received != group.received:
            resolver, group = (
                _GroupResolver(group.events, {event.node for event in received}),
                _EventGroup(received=received),
            )
            for row, event in group_members:
                resolved = resolver.resolve_event(event) if is_partial[row] else [event]
                group.events += resolved
                group.substitutes.append(resolved)
                byte_count += sum(map(_RecordEvent.estimate_bytes, resolved))
                if byte_count > MAX_RECORD_BYTES:
                    return None
        version[name] = group
        pairs = zip(group_members, group.substitutes, strict=True)
        substitutes += [(row, resolved) for (row, _), resolved in pairs if is_partial[row]]
    return version, substitutes


class _GroupResolver:
    """Resolves partial events against the previous version's events of the same group."""

    def __init__(self, old_events: list[_RecordEvent], new_nodes: set[str]) -> None:
        self._old_events = old_events
        self._by_identity = {(old.node, old.dst): old for old in old_events}
        self._unmatched = [old for old in old_events if old.node not in new_nodes]

    def resolve_event(self, event: _RecordEvent) -> list[_RecordEvent]:
        if event.kind == EventKind.EDGE:
            return self._resolve_edge(event)
        if event.node.endswith(_ID_SUFFIX):
            pairs = [(event._replace(node=old.node), old) for old in self._unmatched]
        else:
            # If the id column changed, the unchanged value moves to the new node.
            moved = self._unmatched[0] if len(self._unmatched) == 1 else None
            pairs = [(event, self._by_identity.get((event.node, None), moved))]
        return [resolved for new, old in pairs if (resolved := _substitute_values(new, old))]

    def _resolve_edge(self, edge: _RecordEvent) -> list[_RecordEvent]:
        has_source, has_target = (not str(endpoint).endswith(_ID_SUFFIX) for endpoint in (edge.node, edge.dst))
        if has_source and has_target:
            old = self._by_identity.get((edge.node, edge.dst))
            return [edge] if not isnan(edge.weight) else [edge._replace(weight=old.weight)] if old else []
        old_edges = self._edges_by_target if has_source else self._edges_by_source if has_target else self._old_events
        return [
            edge._replace(
                node=edge.node if has_source else old.node,
                dst=edge.dst if has_target else old.dst,
                weight=old.weight if isnan(edge.weight) else edge.weight,
            )
            for old in old_edges
        ]

    @cached_property
    def _edges_by_source(self) -> list[_RecordEvent]:
        return list({old.node: old for old in self._old_events}.values())

    @cached_property
    def _edges_by_target(self) -> list[_RecordEvent]:
        return list({old.dst: old for old in self._old_events}.values())


def _substitute_values(event: _RecordEvent, old: _RecordEvent | None) -> _RecordEvent | None:
    """Return `event` with the values of `old` in place of unavailable ones, or `None` if nothing remains."""
    if event.kind == EventKind.LABEL:
        return event if event.tag != UNAVAILABLE else old and event._replace(tag=old.tag)
    if event.body == UNAVAILABLE:
        event = event._replace(body=(old and old.body) or None)
    if event.attrs and UNAVAILABLE in event.attrs:
        # Raw values keep their formatting, so that an unchanged record compares equal to its stored assertion.
        new_values, old_values = (
            msgspec.json.decode(attrs or "{}", type=dict[str, msgspec.Raw])
            for attrs in (event.attrs, old and old.attrs)
        )
        placeholder = msgspec.Raw(f'"{UNAVAILABLE}"')
        merged = {name: old_values.get(name) if value == placeholder else value for name, value in new_values.items()}
        values = {name: value for name, value in merged.items() if value is not None}
        event = event._replace(attrs=msgspec.json.encode(values).decode() if values else None)
    return event if event.body or event.kind == EventKind.NODE else None
