"""Row hashes, by which a changed file is compared with the version that was read."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.containers.strings import STRING, Strings, as_strings, pc
from ...state.graph.updates import EventKind, Updates
from ...state.records.record_versions import FileRows
from ...state.records.tombstones import hash_strings
from ..events.batch import EventBatch, EventOrigin
from ..formats.block_reader import BLOCK_BYTES
from ..model.file_catalog import Extent, FileEntry, RowSample
from .reader import FileBlock, FileReader

MAX_SAMPLES = 32
_MULTIPLIER = np.int64(0x5851F42D4C957F2D)


def get_event_lines(block: FileBlock, batch: EventBatch) -> Array:
    """Return the line in the file at which each event of the block's `batch` starts."""
    return block.lines_before + block.parsed.first_lines[batch.origin_rows]


def get_written_times(events: Updates) -> Array:
    """Return each `ts` as the file has it. Validation lowers a future one, and stores the difference in `arrival`."""
    return events.ts + events.arrival


def sample_rows(events: Updates, lines: Array) -> list[RowSample]:
    """Hash up to `MAX_SAMPLES` evenly spaced rows, the first and the last among them."""
    starts = _find_row_starts(lines)
    if len(starts) > MAX_SAMPLES:
        selected = np.linspace(0, len(starts) - 1, MAX_SAMPLES).astype(np.int64)
        ends = np.append(starts[1:], len(lines))
        indices = np.concatenate([np.arange(starts[row], ends[row]) for row in selected.tolist()])
        events, lines = events[indices], lines[indices]
    return [RowSample(*row) for row in _hash_rows(events, lines).T.tolist()]


def thin_samples(samples: Sequence[RowSample]) -> tuple[RowSample, ...]:
    """Reduce `samples` to at most `MAX_SAMPLES` + 1 that are spread over the lines, keeping both ends."""
    if len(samples) <= MAX_SAMPLES:
        return tuple(samples)
    # Buckets of a power of two nest, so repeated thinning of a growing file keeps the spread even.
    shift = (samples[-1].line // MAX_SAMPLES).bit_length()
    first_by_bucket = {sample.line >> shift: sample for sample in reversed(samples[:-1])}
    return *reversed(first_by_bucket.values()), samples[-1]


class SampleComparison(NamedTuple):
    """How a file's content relates to the samples of an earlier version."""

    row_fraction: float
    """The fraction of the samples whose row is unchanged."""
    key_fraction: float
    """The fraction of the samples whose key, or whose event's identity, still occurs."""
    is_same_length: bool
    is_sliding_window: bool
    """Rows were removed at one end and added at the other, as in an export of the last seven days."""
    old_lines: Array
    new_lines: Array
    """The lines of the samples that were found, in the old and in the new version."""
    line_count: int

    def map_line(self, line: int) -> int:
        """Return the new number of the old `line`, estimated from the nearest preceding sample."""
        if not line or not len(self.old_lines):
            return line
        index = max(int(np.searchsorted(self.old_lines, line)) - 1, 0)
        return max(line + int(self.new_lines[index] - self.old_lines[index]), 0)

    @property
    def is_reordered(self) -> bool:
        """Whether the samples that were found have changed their order."""
        return bool((np.diff(self.new_lines) < 0).any())


def compare_with_samples(reader: FileReader, entry: FileEntry, now: int) -> SampleComparison:
    """Parse the whole file, and look up the samples of `entry` in it."""
    old_lines, key_hashes, row_hashes = np.array([(s.line, s.key_hash, s.row_hash) for s in entry.samples]).T
    matches, first_line, last_line = [np.empty((3, 0), np.int64)], None, -1
    for events, lines in _iter_events(reader, now):
        rows = _hash_rows(events, lines)
        matches.append(rows[:, np.isin(rows[1], key_hashes)])
        first_line, last_line = int(lines[0]) if first_line is None else first_line, int(lines[-1])
    found_lines, found_keys, found_rows = np.concatenate(matches, axis=1)
    is_unchanged, new_lines, shift = np.isin(row_hashes, found_rows), np.full(len(old_lines), -1), 0
    for index, old_line in enumerate(old_lines.tolist()):
        candidates = found_lines[
            found_rows == row_hashes[index] if is_unchanged[index] else found_keys == key_hashes[index]
        ]
        if len(candidates):
            new_lines[index] = candidates[np.abs(candidates - old_line - shift).argmin()]
            shift = new_lines[index] - old_line
    is_found = new_lines >= 0
    before, after = old_lines[is_found], new_lines[is_found]
    is_sliding_window = is_found.any() and (
        (not is_found[0] and is_found[-1] and after[0] < before[0] and last_line > after[-1])
        or (not is_found[-1] and is_found[0] and after[0] > (first_line or 0))
    )
    fractions = float(is_unchanged.mean()), float(is_found.mean())
    return SampleComparison(
        *fractions, last_line == old_lines[-1], bool(is_sliding_window), before, after, last_line + 1
    )


def collect_segment_keys(reader: FileReader, entry: FileEntry) -> list[FileRows]:
    """Parse the whole file, and return the record keys in each segment of `entry` that is read again."""
    assert reader.mapper is not None
    key_parts, line_parts = [as_strings([])], [np.empty(0, np.int64)]
    for events, lines in _iter_events(reader, entry.now):
        # A rejected version leaves the previous version active.
        rows = np.flatnonzero((events.kind == EventKind.REPLACE) | (events.kind == EventKind.REJECTED))
        key_parts.append(events.record.take(rows))
        line_parts.append(lines[rows])
    keys, segments = pa.concat_arrays(key_parts), entry.segments
    first_lines = np.minimum([*(segment.first_line for segment in segments), entry.reread_lines], entry.reread_lines)
    bounds = pairwise(np.searchsorted(np.concatenate(line_parts), first_lines).tolist())
    return [
        FileRows(reader.mapper.name, segment.arrival, keys[start:end].drop_null())
        for segment, (start, end) in zip(segments, bounds, strict=True)
        if not segment.is_migrated
    ]


def _iter_events(reader: FileReader, now: int) -> Iterator[tuple[Updates, Array]]:
    reader.seek(Extent())
    while not reader.is_exhausted and (block := reader.read_block(BLOCK_BYTES)):
        batch = EventBatch.from_fields(block.parsed.fields, EventOrigin(reader.name, None, block.parsed.fields), now)
        if len(batch):
            yield batch.events, get_event_lines(block, batch)


def _find_row_starts(lines: Array) -> Array:
    return np.flatnonzero(np.diff(lines, prepend=-1))


def _hash_rows(events: Updates, lines: Array) -> Array:
    """Return the fields of `RowSample` as the three rows of an array, with a column per accepted row of the file."""
    is_label = events.kind == EventKind.LABEL
    identity_tag = pc.if_else(is_label, pa.scalar(None, STRING), events.tag)
    identities = _hash_columns(events.node, events.dst, identity_tag, events.record) + events.kind
    hashes = identities * _MULTIPLIER + _hash_columns(events.tag, events.body, events.attrs) + events.delete
    for numbers in get_written_times(events), events.weight.astype(np.float64).view(np.int64):
        hashes = (hashes ^ hashes >> 29) * _MULTIPLIER + numbers
    starts = _find_row_starts(lines)
    rows = np.stack([lines[starts], identities[starts], np.add.reduceat(hashes, starts)])
    return rows[:, events.kind[starts] != EventKind.REJECTED]


def _hash_columns(*columns: Strings) -> Array:
    return hash_strings(pc.binary_join_element_wise(*columns, pa.scalar("\x1f", STRING), null_handling="replace"))
