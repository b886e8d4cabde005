"""The output of a window: its marker, and its results as Arrow tables keyed by node."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ...mining.classification.prediction_store import ClassAssignments
from ...mining.similarity.live import PeerLists
from ...state import Network
from ...state.compute.arrays import Array, compute_offsets, factorize_slots
from ...state.containers.strings import STRING, Strings, as_strings
from ...state.storage.serialization import StoredValue
from ..events.batch import Position, Rejection

CLASSES_SCHEMA = pa.schema(
    [
        ("node", STRING),
        ("label", STRING),
        ("confidence", pa.float32()),
        ("top", pa.large_list(pa.struct([("label", STRING), ("probability", pa.float32())]))),
        ("given", pa.bool_()),
        ("previous", STRING),
        ("deleted", pa.bool_()),
    ]
)
SIMILAR_SCHEMA = pa.schema(
    [
        ("node", STRING),
        ("path", STRING),
        ("similar", pa.large_list(pa.struct([("node", STRING), ("score", pa.float32())]))),
        ("deleted", pa.bool_()),
    ]
)


class Marker(StoredValue, frozen=True, forbid_unknown_fields=False):
    """The commit record of a window, as published to `hin.windows`."""

    STORED_NAME = "marker"

    window: int
    network: str
    start: str | None
    end: str | None
    events: int
    late: int
    rejected: int
    positions: dict[str, Position]
    closed: str | None = None
    """The wall-clock time at which the window closed."""
    expired: int = 0
    """Names, edges and texts that expired under `retain`."""
    superseded: int = 0
    """Events that an event of higher rank superseded."""
    replaced: int = 0
    """Keyed records that replaced an earlier version."""
    erased: int = 0
    """Events that were dropped because they name an erased node."""
    settings: dict[str, int] | None = None
    """The CRC-32C of each setting that affects results and differs from its default."""
    size: dict[str, int] | None = None
    """The network's counts of `nodes`, `edges`, `texts` and `labels` after this window."""


@dataclass(frozen=True)
class Window:
    """The changes of one closed window.

    `classes` and `similar` are Arrow tables with the fields of the feeds, `rejections` lists the invalid events, and
    `marker` has the window's bounds, counts and input positions.
    """

    marker: Marker
    classes: pa.Table = field(default_factory=CLASSES_SCHEMA.empty_table)
    similar: pa.Table = field(default_factory=SIMILAR_SCHEMA.empty_table)
    rejections: Sequence[Rejection] = ()
    event_counts: dict[str, int] = field(default_factory=dict)
    """The number of accepted events by kind."""
    prediction_counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By node type: the number of labels that arrived for a node with a prediction, and the number that matched it."""
    stage_seconds: dict[str, float] = field(default_factory=dict)
    """The duration of each stage: `network`, `classify TYPE`, `similar PATH`."""
    received_at: float | None = None
    """When its first event was received, by the engine's clock."""

    @property
    def number(self) -> int:
        """The window's sequence number, starting at 1."""
        return self.marker.window

    def __repr__(self) -> str:
        counts = f"{self.marker.events} events, {len(self.classes)} classes, {len(self.similar)} lists"
        return f"<Window {self.number}: {counts}, {len(self.rejections)} rejected>"


def get_class_names(network: Network, classes: Array) -> Strings:
    """Return the name of each class id in `classes`, or null for a negative id."""
    class_ids, indices = factorize_slots(np.maximum(classes, 0))
    names = network.labels.classes.names or ("",)
    return as_strings([names[class_id] for class_id in class_ids.tolist()]).take(pa.array(indices, mask=classes < 0))


def build_classes_table(
    network: Network, assignments: ClassAssignments, previous_labels: Array | None = None
) -> pa.Table:
    """Return `assignments` as rows of the classes feed, with the class ids `previous_labels` in `previous`."""
    row_count, is_present = len(assignments.nodes), assignments.classes >= 0
    top = pa.StructArray.from_arrays(
        [
            get_class_names(network, assignments.classes[is_present]),
            round_probabilities(assignments.probabilities[is_present]),
        ],
        ["label", "probability"],
    )
    columns = [
        network.nodes.get_keys(assignments.nodes),
        get_class_names(network, assignments.labels),
        round_probabilities(assignments.confidence),
        pa.LargeListArray.from_arrays(compute_offsets(is_present.sum(axis=1)), top),
        assignments.is_observed,
        pa.nulls(row_count, STRING) if previous_labels is None else get_class_names(network, previous_labels),
        np.zeros(row_count, bool),
    ]
    return pa.table(columns, schema=CLASSES_SCHEMA)


def build_similar_table(network: Network, path: str, lists: PeerLists) -> pa.Table:
    """Return `lists` as rows of the similarity feed of `path`. An empty list is a tombstone."""
    peers, indices = factorize_slots(lists.peers)
    entries = pa.StructArray.from_arrays([network.nodes.get_keys(peers).take(indices), lists.scores], ["node", "score"])
    columns = [
        network.nodes.get_keys(lists.nodes),
        pa.repeat(pa.scalar(path, STRING), len(lists.nodes)),
        pa.LargeListArray.from_arrays(lists.offsets, entries),
        np.diff(lists.offsets) == 0,
    ]
    return pa.table(columns, schema=SIMILAR_SCHEMA)


def build_tombstones(schema: pa.Schema, **keys: Any) -> pa.Table:
    """Return a row of `schema` with `deleted` set for each entry of the columns `keys`."""
    row_count = len(keys["node"])
    columns = {**keys, "deleted": np.ones(row_count, bool)}
    return pa.table(
        [columns.get(name, pa.nulls(row_count, schema.field(name).type)) for name in schema.names], schema=schema
    )


def concatenate_tables(schema: pa.Schema, tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate `tables`, or return an empty table of `schema` if there are none."""
    return pa.concat_tables(tables) if tables else schema.empty_table()


def round_probabilities(probabilities: Array) -> Array:
    """Round `probabilities` to the six decimals that are published."""
    return probabilities.astype(np.float64).round(6).astype(np.float32)
