"""Removal of what keyed records assert about deleted and erased nodes."""

import numpy as np
import pyarrow as pa

from ..containers.strings import Strings, as_strings, pc
from ..graph.lww_table import TOMBSTONE
from ..graph.network import Network
from ..graph.updates import EventKind, Updates
from ..time.duration import MAX_TIME
from .record_versions import RecordVersions


def erase_records(network: Network, records: RecordVersions, node_keys: Strings, record_keys: Strings) -> None:
    """Drop all assertions about `node_keys`, and withdraw the records `record_keys`."""
    records.drop_assertions(network, records.find_assertions(node_keys))
    if len(record_keys):
        records.withdraw_records(network, record_keys, MAX_TIME)


def drop_deleted_assertions(network: Network, records: RecordVersions, events: Updates) -> None:
    """Drop the assertions, with their values, that the node deletes among the applied `events` outrank."""
    if not records.active_count or not (is_delete := (events.kind == EventKind.NODE) & events.delete).any():
        return
    fields = network.texts.fields.text
    field_names = [
        fields.get(np.arange(fields.length.size)),
        events.tag.filter(events.kind == EventKind.TEXT),
        as_strings([""]),
    ]
    slots = records.find_assertions(pc.unique(events.node.filter(is_delete)), pc.unique(pa.concat_arrays(field_names)))
    nodes, tombstones = network.nodes.ids.find(records.get_asserted_nodes(slots)), network.tombstones
    is_outranked = records.sequence_number.take(slots) < tombstones.sequence_number.take(nodes)
    for assertion_ranks, tombstone_ranks in (records.arrival, tombstones.arrival), (records.ts, tombstones.ts):
        asserted, deleted = assertion_ranks.take(slots), tombstone_ranks.take(nodes)
        is_outranked = np.where(asserted == deleted, is_outranked, asserted < deleted)
    records.drop_assertions(network, slots[is_outranked & (tombstones.status.take(nodes) == TOMBSTONE)])
