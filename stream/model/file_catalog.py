"""The stored catalog of every file that was read: its checksums, its progress and its rank."""

from functools import cached_property

import msgspec
import numpy as np

from ...state import Network
from ...state.containers.strings import StringColumn, as_strings
from ...state.graph.updates import EventKind
from ...state.records.record_versions import RecordVersions
from ...state.storage.serialization import Stored
from ..events.batch import EventBatch, LinesOrigin, Position

FILES_KEY = "files"
"""The key of the one position that covers all files: `{"sequence": FileCatalog.sequence}`."""
WHOLE_FILE = 1 << 62
"""The `Extent.offset` of a format that cannot be appended to."""


class Extent(msgspec.Struct, frozen=True, array_like=True):
    """A prefix of a file's decompressed content. Two CRC polynomials give a resumable 64-bit checksum."""

    offset: int = 0
    lines: int = 0
    crc32c: int = 0
    crc32: int | None = 0
    """`None` in an entry that was migrated from format 1."""


class RankSegment(msgspec.Struct, frozen=True, array_like=True):
    """The rank of the lines from `first_line` up to the next segment. A later pass over them reuses it."""

    first_line: int
    arrival: int
    undated_ts: int
    """The `ts` at which its first undated event ranked."""
    is_migrated: bool = False
    """It was read in format 1, whose files all share one `arrival`."""
    prefix: Extent | None = None
    prefix_head_hash: int | None = None
    """The content that had been read when this segment was appended, by which an older copy is recognised."""
    received: int = 0
    max_lowered_ts: int = 0
    """Its first reading lowered the times up to `max_lowered_ts` to `received`, and a later pass does the same."""


class RowSample(msgspec.Struct, frozen=True, array_like=True):
    """The hashes of one row's identity and of its events."""

    line: int
    key_hash: int
    row_hash: int


class FileEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One version of one file. Lines are counted from 0."""

    path: bytes
    """The absolute path at which it was last seen."""
    extent: Extent = Extent()
    head_hash: int | None = None
    mapping_name: str | None = None
    mapping_fingerprint: int | None = None
    segments: tuple[RankSegment, ...] = ()
    ranked_lines: int = 0
    """How many lines `segments` covers. It exceeds `extent.lines` during a repeated pass."""
    samples: tuple[RowSample, ...] = ()
    lineage: int = 0
    """The slot of the first version. Copies and edits inherit it."""
    pass_number: int = 0
    """The `read_number` that last began at the file's start."""
    withdrawal_number: int = 0
    withdrawal_arrival: int = 0
    """The last `read_number` that withdrew the records of removed rows, and their highest possible rank."""

    # The parameters with which recovery repeats the last read.
    read_number: int = 0
    order: int = 0
    follows_pipe: bool = False
    now: int = 0
    start: Extent = Extent()
    reread_lines: int = 0


class FileOrigin(LinesOrigin):
    """A block of a file."""

    slot: int

    def prepare_apply(
        self, network: Network, records: RecordVersions, last_row: int, undated_ts: int | None
    ) -> FileEntry:
        """Prepare `network` and `records` for the events up to `last_row`; return the file's entry after them."""
        raise NotImplementedError


class FileCatalog(Stored):
    """A `FileEntry` per slot, as JSON in a column, so that a view's cost does not grow with the file count."""

    STORED_NAME = "file_catalog"
    STORED_FIELDS = ("entries", "slot_count", "sequence")

    def __init__(self) -> None:
        self.entries = StringColumn()
        self.slot_count = 0
        self.sequence = 0
        """Increases whenever events from files are applied."""

    def load_entries(self) -> dict[int, FileEntry]:
        """Decode and return all entries by slot."""
        texts = self.entries.get(np.arange(self.slot_count, dtype=np.int32)).to_pylist()
        return {slot: msgspec.json.decode(text, type=FileEntry) for slot, text in enumerate(texts) if text}

    def store_entries(self, entries: dict[int, FileEntry]) -> None:
        """Write `entries` to their slots."""
        if entries:
            slots = sorted(entries)
            texts = as_strings([msgspec.json.encode(entries[slot]).decode() for slot in slots])
            self.entries.set(np.array(slots, np.int32), texts)
            self.slot_count = max(self.slot_count, slots[-1] + 1)

    def record_progress(self, network: Network, records: RecordVersions, batch: EventBatch) -> Position:
        """Update the entries of the files in `batch` before it is applied, and return the `FILES_KEY` position."""
        events = batch.events
        undated = np.flatnonzero(events.is_undated & ~events.is_reread & (events.kind != EventKind.REJECTED))
        origin_indices, first_indices = np.unique(batch.origin_indices[undated], return_index=True)
        origins = [batch.origins[index] for index in origin_indices.tolist()]
        undated_ts = dict(zip(origins, events.ts[undated[first_indices]].tolist(), strict=True))
        entries = {
            origin.slot: origin.prepare_apply(network, records, last_row, undated_ts.get(origin))
            for origin, _, last_row in batch.iter_origin_ranges()
            if isinstance(origin, FileOrigin)
        }
        self.store_entries(entries)
        self._progress.update(entries)
        self.sequence += 1
        return {"sequence": self.sequence}

    def pop_progress(self) -> dict[int, FileEntry]:
        """Return the entries that `record_progress` has updated since the last call."""
        progress, self._progress = self._progress, {}
        return progress

    @cached_property
    def _progress(self) -> dict[int, FileEntry]:
        return {}
