"""Erase events, and the later events that name an erased node."""

from dataclasses import replace

import numpy as np

from ...state import Network
from ...state.compute.arrays import Array
from ...state.containers.strings import Strings, as_numpy, concatenate_strings, pc
from ...state.graph.updates import EventKind, Updates
from ...state.records.erasure import erase_records
from ...state.records.record_versions import RecordVersions
from ..events.batch import Rejection
from ..mapping.config import KEY_SEPARATOR, normalize_column_name, to_tuple
from ..mapping.selection import Mappings

REDACTED_REASON = "the event was rejected, and its text is withheld because it names an erased node"


def apply_erasures(
    network: Network, records: RecordVersions, mappings: Mappings, events: Updates
) -> tuple[Updates, list[str]]:
    """Apply the erase events among `events` to `network` and `records`.

    Returns `events`, with the erase events and all that name an erased node marked as rejected, and the erased keys.
    """
    is_erase, erased_keys = events.kind == EventKind.ERASE, []
    if is_erase.any():
        keys = pc.unique(events.node.filter(is_erase))
        erased_keys, nodes = keys.to_pylist(), network.nodes.ids.find(keys)
        network.open_window()
        network.erasures.add(keys)
        record_keys = network.edges.records.text.get(np.arange(network.edges.records.slots.size))
        erase_records(
            network, records, keys, record_keys.filter(_is_keyed_by_erased_id(network, mappings, record_keys))
        )
        network.erase_nodes(nodes[nodes >= 0])
    if not len(network.erasures):
        return events, erased_keys
    has_erased_node = network.erasures.contains(events.node) | network.erasures.contains(events.dst)
    is_dropped = (has_erased_node & (events.kind < EventKind.RECORD)) | _is_keyed_by_erased_id(
        network, mappings, events.record
    )
    network.counters["erased"] += int(np.count_nonzero(is_dropped & (events.kind <= EventKind.RECORD)))
    return replace(events, kind=np.where(is_dropped | is_erase, np.int8(EventKind.REJECTED), events.kind)), erased_keys


def _is_keyed_by_erased_id(network: Network, mappings: Mappings, record_keys: Strings) -> Array:
    """Return a mask of the records with an erased id in a column that is both a `key` and a node's `id`."""
    is_erased = np.zeros(len(record_keys), bool)
    for name, mapping in mappings.items():
        key_columns = [normalize_column_name(column) for column in to_tuple(mapping.key)]
        id_columns = [
            (key_columns.index(column), (node.type or role).strip().lower())
            for role, node in mapping.nodes.items()
            for column in map(normalize_column_name, to_tuple(node.id))
            if column in key_columns
        ]
        if not id_columns:
            continue
        rows = np.flatnonzero(as_numpy(pc.starts_with(record_keys, f"{name}:").fill_null(False)))
        values = pc.split_pattern(pc.utf8_slice_codeunits(record_keys.take(rows), len(name) + 1), KEY_SEPARATOR)
        has_all_columns = as_numpy(pc.list_value_length(values)) == len(key_columns)
        rows, values = rows[has_all_columns], values.filter(has_all_columns)
        for index, node_type in id_columns:
            is_erased[rows] |= network.erasures.contains(
                concatenate_strings(f"{node_type}:", pc.list_element(values, index))
            )
    return is_erased


def redact_rejections(network: Network, rejections: list[Rejection]) -> list[Rejection]:
    """Return `rejections` without the text of those that may name an erased node, and count those as `erased`."""
    if not len(network.erasures):
        return rejections
    mentions = network.erasures.find_mentions([rejection.raw for rejection in rejections])
    network.counters["erased"] += int(mentions.sum())
    pairs = zip(rejections, mentions, strict=True)
    return [
        rejection._replace(reason=REDACTED_REASON, raw="") if is_mentioned else rejection
        for rejection, is_mentioned in pairs
    ]
