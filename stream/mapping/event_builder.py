"""Column-wise construction of the events that a mapping defines for a table."""

from itertools import product
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array, compute_offsets
from ...state.containers.strings import (
    STRING,
    Strings,
    as_numpy,
    as_strings,
    concatenate_strings,
    encode_dictionary,
    get_byte_lengths,
    pc,
)
from ...state.graph.updates import EventKind, Updates
from ...state.records.partial_versions import EVENT_OVERHEAD_BYTES
from ...state.time.duration import MAX_TIME, MIN_TIME
from ..events.validation import MAX_EVENT_BYTES, MAX_WEIGHT, MIN_WEIGHT
from .column_reader import ColumnReader, find_unavailable
from .config import EdgeColumns, NodeColumns, RecordMapping, to_tuple
from .debezium import find_unresolvable_rows
from .table import FieldItems, RecordTable, enumerate_pairs, nullify_values
from .value_parsing import encode_json_values, parse_weight_column

MAX_EDGES_PER_RECORD = 100_000
_MAX_WEIGHT_BYTES = 80


class _EventGroup(NamedTuple):
    """Events of one kind, with the table row of each. A column that is a `str` is constant."""

    kind: EventKind
    rows: Array
    columns: dict[str, Any]


class EventBuilder:
    """Applies `mapping` to `table`. A row gives all of its events or, if any value is invalid, only its rejection."""

    def __init__(self, mapping_name: str, mapping: RecordMapping, table: RecordTable) -> None:
        self._mapping, self._table = mapping, table
        self._reader = ColumnReader(mapping_name, mapping, table)
        self._record_keys, self._is_deleted = self._reader.read_record_keys(), self._reader.read_delete_flags()
        self._overhead_bytes = get_byte_lengths(self._record_keys) + EVENT_OVERHEAD_BYTES
        """By row, the size of an event apart from its ids and values."""

    def build_updates(self, now: Array | int) -> tuple[Updates, Array]:
        """Return the events in row order, and the row of each. `now` is the time of receipt."""
        table, is_deleted = self._table, self._is_deleted
        rejected_earlier = set(table.rejection_reasons)
        groups = self._build_groups()
        times = np.where(is_deleted, MIN_TIME, self._reader.read_times(now))
        # A delete needs only a valid key.
        for row in table.rejection_reasons.keys() - rejected_earlier:
            if is_deleted[row]:
                del table.rejection_reasons[row]
        if self._reader.unavailable_rows:
            for rows, reason in find_unresolvable_rows(self._mapping, self._reader.unavailable_rows):
                table.reject_rows(rows[~is_deleted[rows]], reason)
        if self._mapping.key:
            reasons = table.conditional_rejections
            columns = {"body": as_strings(map(reasons.get, range(len(table))))} if reasons else {}
            groups.insert(0, _EventGroup(EventKind.REPLACE, np.arange(len(table)), columns))
        else:
            self._reject_ineffective_rows(groups)
        return self._merge_groups(groups, times)

    def _build_groups(self) -> list[_EventGroup]:
        mapping = self._mapping
        keys = {
            role: [self._reader.read_node_keys(role, column) for column in to_tuple(node.id)]
            for role, node in mapping.nodes.items()
        }
        groups = [
            group for role, node in mapping.nodes.items() for group in self._build_properties(node, keys[role][0])
        ]
        for edge in mapping.edges:
            endpoints = (keys[mapping.find_role(role) or role] for role in (edge.src, edge.dst))
            groups += [self._build_edges(edge, sources, targets) for sources, targets in product(*endpoints)]
        return groups

    def _reject_ineffective_rows(self, groups: list[_EventGroup]) -> None:
        """Without a `key`, neither a delete nor a row without events can change anything."""
        table = self._table
        reason = "the record is deleted, but the mapping has no `key` to find it by"
        table.reject_rows(np.flatnonzero(self._is_deleted), reason)
        rows = np.concatenate([np.empty(0, int), *(group.rows for group in groups)])
        is_empty = np.bincount(rows, minlength=len(table)) == 0
        table.reject_rows(np.flatnonzero(is_empty), "the record gives no edge, name, attribute, text or label")

    def _merge_groups(self, groups: list[_EventGroup], times: Array) -> tuple[Updates, Array]:
        is_rejected = np.zeros(len(self._table), bool)
        is_rejected[list(self._table.rejection_reasons)] = True
        times[is_rejected] = MIN_TIME
        groups = [*groups, _EventGroup(EventKind.REJECTED, np.flatnonzero(is_rejected), {})]

        rows = np.concatenate([group.rows for group in groups])
        kinds = np.repeat(np.array([group.kind for group in groups], np.int8), [len(group.rows) for group in groups])
        is_dropped = is_rejected[rows] | (self._is_deleted[rows] & (kinds != EventKind.REPLACE))
        selected = np.flatnonzero((kinds == EventKind.REJECTED) | ~is_dropped)
        order = selected[np.argsort(rows[selected], kind="stable")]
        rows = rows[order]
        weights = np.concatenate([group.columns.get("weight", np.ones(len(group.rows))) for group in groups])
        updates = Updates(
            kind=kinds[order],
            delete=np.zeros(len(rows), bool),
            record=self._record_keys.take(rows),
            weight=weights[order],
            ts=times[rows],
            since=np.full(len(rows), MAX_TIME),
            arrival=np.zeros(len(rows), np.int64),
            is_undated=times[rows] == MIN_TIME,
            **{name: _gather_column(groups, name, order) for name in ("node", "dst", "tag", "body", "attrs")},
        )
        return updates, rows

    def _build_properties(self, node: NodeColumns, keys: FieldItems) -> list[_EventGroup]:
        """Return the node, text and label events for the nodes `keys`."""
        reader = self._reader

        def build_group(kind: EventKind, mask: Array, **columns: Any) -> _EventGroup:
            mask = mask & as_numpy(keys.values.is_valid())
            if keys.scope:
                mask &= reader.budget.admit_output(keys.rows, mask * self._overhead_bytes[keys.rows])
            indices = np.flatnonzero(mask)
            columns = {
                name: value if isinstance(value, str) else value.take(indices) for name, value in columns.items()
            }
            return _EventGroup(kind, keys.rows[indices], columns | {"node": keys.values.take(indices)})

        def read_text(path: str, separator: str) -> Strings:
            return reader.limit_length(path, reader.read_aligned(keys, path, separator), keys.rows, MAX_EVENT_BYTES)

        groups = []
        if node.name or node.attrs:
            name = attrs = pa.nulls(len(keys.rows), STRING)
            if node.name:
                name = read_text(node.name, ", ")
            if node.attrs:
                attrs = self._encode_attrs({path: read_text(path, ", ") for path in to_tuple(node.attrs)})
            # A record without values for a shared node must not clear the values from other records.
            is_record_node = to_tuple(node.id) == to_tuple(self._mapping.key)
            mask = as_numpy(pc.or_(name.is_valid(), attrs.is_valid())) | is_record_node
            groups.append(build_group(EventKind.NODE, mask, body=name, attrs=attrs))
        for path in to_tuple(node.text):
            text = read_text(path, "\n")
            groups.append(build_group(EventKind.TEXT, as_numpy(text.is_valid()), tag=" ".join(path.split()), body=text))
        if node.label:
            label = reader.limit_length(node.label, reader.read_aligned(keys, node.label), keys.rows)
            groups.append(build_group(EventKind.LABEL, as_numpy(label.is_valid()), tag=label))
        return groups

    def _encode_attrs(self, columns: dict[str, Strings]) -> Strings:
        """Return a JSON object for each row, or null if all its `columns` are null."""
        separator = self._table.separator
        members = [
            concatenate_strings(f",{msgspec.json.encode(path).decode()}:", encode_json_values(text, separator))
            for path, text in columns.items()
        ]
        text = concatenate_strings(*(member.fill_null("") for member in members))
        text = nullify_values(text, pc.equal(pc.binary_length(text), 0))
        return concatenate_strings(pc.binary_replace_slice(text, 0, 1, "{"), "}")

    def _build_edges(self, edge: EdgeColumns, sources: FieldItems, targets: FieldItems) -> _EventGroup:
        source_indices, target_indices = self._pair_endpoints(edge.rel, sources, targets)
        columns = {
            "node": sources.values.take(source_indices),
            "dst": targets.values.take(target_indices),
            "tag": edge.rel.strip().lower(),
        }
        group = _EventGroup(EventKind.EDGE, sources.rows[source_indices], columns)
        if not edge.weight:
            return group
        # The weights are aligned with the endpoint that shares the innermost list with them.
        weights = self._reader.read_column(edge.weight)
        is_source_closer = len(sources.find_common_scope(weights)) > len(targets.find_common_scope(weights))
        keys, indices = (
            (sources, source_indices) if is_source_closer or not targets.scope else (targets, target_indices)
        )
        text = self._reader.read_aligned(keys, edge.weight)
        is_long = get_byte_lengths(text) > _MAX_WEIGHT_BYTES
        self._table.reject_rows(keys.rows[indices[is_long[indices]]], f"`{edge.weight}` is too long to be a number")
        return self._add_weights(group, edge.weight, nullify_values(text, is_long).take(indices))

    def _pair_endpoints(self, relation: str, sources: FieldItems, targets: FieldItems) -> tuple[Array, Array]:
        """Return the indices in `sources` and `targets` of each edge, without the rows that exceed a limit."""
        starts, counts = sources.find_matching_ranges(targets)
        has_too_many = np.bincount(sources.rows, counts, len(self._table)) > MAX_EDGES_PER_RECORD
        reason = f"it gives more than {MAX_EDGES_PER_RECORD:,} `{relation}` edges, the limit"
        self._table.reject_rows(np.flatnonzero(has_too_many), reason)
        counts = np.where(has_too_many[sources.rows], 0, counts)
        if sources.scope or targets.scope:
            target_offsets = compute_offsets(get_byte_lengths(targets.values))
            source_bytes = counts * (get_byte_lengths(sources.values) + self._overhead_bytes[sources.rows])
            target_bytes = target_offsets[starts + counts] - target_offsets[starts]
            counts *= self._reader.budget.admit_output(sources.rows, source_bytes + target_bytes)
        source_indices, target_indices = enumerate_pairs(starts, counts)
        mask = as_numpy(sources.values.is_valid())[source_indices] & as_numpy(targets.values.is_valid())[target_indices]
        return source_indices[mask], target_indices[mask]

    def _add_weights(self, group: _EventGroup, path: str, text: Strings) -> _EventGroup:
        """Return the edges of `group` with the weights in `text`. Duplicates in a row are summed; zero is dropped."""
        is_unavailable = find_unavailable(text)
        weights, errors = parse_weight_column(nullify_values(text, is_unavailable), self._table.separator)
        out_of_range = np.flatnonzero((weights != 0) & ~((weights >= MIN_WEIGHT) & (weights <= MAX_WEIGHT)))
        errors |= {index: f"{text[index]} is not from 1e-9 to 1e9" for index in out_of_range.tolist()}
        for index, error in errors.items():
            self._table.rejection_reasons.setdefault(int(group.rows[index]), f"`{path}`: {error}")
        weights[is_unavailable] = np.nan
        indices = np.arange(len(weights))
        if (group.rows[1:] == group.rows[:-1]).any():
            edge_ids = group.rows
            for endpoint in "node", "dst":
                codes = encode_dictionary(group.columns[endpoint])[1]
                _, indices, edge_ids = np.unique(edge_ids * len(codes) + codes, return_index=True, return_inverse=True)
            weights = np.minimum(np.bincount(edge_ids, weights), MAX_WEIGHT)
        indices, weights = indices[weights != 0], weights[weights != 0]
        endpoints = {endpoint: group.columns[endpoint].take(indices) for endpoint in ("node", "dst")}
        return _EventGroup(group.kind, group.rows[indices], group.columns | endpoints | {"weight": weights})


def _gather_column(groups: list[_EventGroup], name: str, order: Array) -> Strings:
    if not any(name in group.columns for group in groups):
        return pa.nulls(len(order), STRING)
    columns = [group.columns.get(name) for group in groups]
    arrays = [
        column if isinstance(column, pa.Array) else pa.repeat(pa.scalar(column, STRING), len(group.rows))
        for group, column in zip(groups, columns, strict=True)
    ]
    return pa.concat_arrays(arrays).take(order)
