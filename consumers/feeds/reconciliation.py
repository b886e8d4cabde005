"""Materializes a sink's changelogs, and computes the records that make them equal to a view."""

import msgspec
import numpy as np
import pyarrow as pa

from ...mining.classification.prediction_store import has_confidence_changed
from ...state.containers.strings import as_strings
from ...stream import View
from ...stream.model.results import CLASSES_SCHEMA, SIMILAR_SCHEMA, build_tombstones, concatenate_tables
from .encoding import get_record_body, iter_similar_digests
from .sink import Sink


class _PublishedClass(msgspec.Struct, gc=False):
    label: str | None
    confidence: float
    given: bool


def compute_class_differences(sink: Sink, view: View) -> tuple[pa.Table, dict[str, float]]:
    """Return the `classes` rows of `view` that `sink` lacks, and the published confidence of each other node."""
    decode = msgspec.json.Decoder(_PublishedClass).decode
    last_records = dict(sink.read_records("classes"))
    unmatched = {node: decode(record) for node, record in last_records.items() if record is not None}
    table = view.materialize_classes()
    nodes = table["node"].to_pylist()
    published = [unmatched.pop(node, None) for node in nodes]
    rows = zip(published, table["label"].to_pylist(), table["given"].to_pylist(), strict=True)
    is_current = np.array(
        [old is not None and (old.label, old.given) == (label, given) for old, label, given in rows], bool
    )
    confidence = np.array([old.confidence if old else 0 for old in published])
    is_current &= ~has_confidence_changed(confidence, table["confidence"].to_numpy())
    previous_labels = as_strings([old and old.label for old in published])
    table = table.set_column(CLASSES_SCHEMA.get_field_index("previous"), "previous", previous_labels)
    tombstones = build_tombstones(CLASSES_SCHEMA, node=list(unmatched))
    confidence_by_node = {nodes[row]: float(confidence[row]) for row in np.flatnonzero(is_current).tolist()}
    return concatenate_tables(CLASSES_SCHEMA, [table.filter(~is_current), tombstones]), confidence_by_node


def compute_similar_differences(sink: Sink, view: View) -> pa.Table:
    """Return the `similar` rows of `view` that `sink` lacks, and a tombstone for each key that only `sink` has."""
    # Only hashes are kept, as the peer lists would take many times the memory.
    unmatched = {key: record and hash(get_record_body(record)) for key, record in sink.read_records("similar")}
    changed = [
        chunk.filter(
            np.array([unmatched.pop(key, None) != digest for key, digest in iter_similar_digests(chunk)], bool)
        )
        for chunk in view.iter_similar()
    ]
    keys = [msgspec.json.decode(key) for key, digest in unmatched.items() if digest is not None]
    tombstones = build_tombstones(SIMILAR_SCHEMA, path=[path for path, _ in keys], node=[node for _, node in keys])
    return concatenate_tables(SIMILAR_SCHEMA, [*changed, tombstones])
