"""One read of one file, as batches that carry the file's rank and progress."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from ...state import Network
from ...state.compute.arrays import Array
from ...state.graph.updates import Updates
from ...state.records.record_versions import FileRows, RecordVersions
from ...state.time.duration import MIN_TIME
from ..events.batch import EventBatch
from ..formats.block_reader import BLOCK_BYTES
from ..model.file_catalog import Extent, FileEntry, FileOrigin, RowSample
from .content import hash_head
from .reader import FileBlock, FileReader
from .samples import get_event_lines, get_written_times, sample_rows, thin_samples

log = logging.getLogger(__name__)


@dataclass
class BlockSize:
    """The size of a source's reads. A merge lowers it for all of its sources when many are active."""

    byte_count: int = BLOCK_BYTES


class FileSource:
    """Reads from `entry.start` to `stop`. The lines before `entry.reread_lines` keep the rank of their segment.

    The records that `segment_keys` no longer lists are withdrawn when the first event is applied.
    """

    has_backlog = True

    def __init__(
        self,
        reader: FileReader,
        slot: int,
        entry: FileEntry,
        stop: Extent | None = None,
        segment_keys: Sequence[FileRows] = (),
    ) -> None:
        self.reader, self.slot, self.entry = reader, slot, entry
        self.block_size, self.is_exhausted = BlockSize(), False
        self._stop, self._segment_keys = stop, segment_keys
        self._samples = tuple(sample for sample in entry.samples if sample.line < entry.start.lines)
        ranks = [(s.first_line, s.arrival, s.undated_ts, s.received, s.max_lowered_ts) for s in entry.segments]
        self._segments = np.array(ranks, np.int64).T
        self._newest_ts, self._has_undated_ts, self._max_lowered_ts = MIN_TIME, False, 0
        reader.seek(entry.start, stop)

    def read_batch(self) -> EventBatch | None:
        block = None if self.is_exhausted else self.reader.read_block(self.block_size.byte_count)
        batch = block and self._make_batch(block)
        if self.reader.is_exhausted and not self.is_exhausted:
            if self._stop is None and (message := self.reader.describe_unread_end()):
                log.warning("%s", message)
            self.reader.close()
            self.is_exhausted = True
        return batch

    def prepare_apply(self, network: Network, records: RecordVersions, undated_ts: int | None) -> FileEntry:
        """Withdraw the missing `records` from `network` once, and return `entry` with `undated_ts` in its rank."""
        for rows in self._segment_keys:
            records.withdraw_missing(network, rows)
        self._segment_keys = ()
        if undated_ts is not None and not self._has_undated_ts:
            self._update_newest_segment(undated_ts=undated_ts)
            self._has_undated_ts = True
        if self._max_lowered_ts > self.entry.segments[-1].max_lowered_ts:
            self._update_newest_segment(received=self.entry.now, max_lowered_ts=self._max_lowered_ts)
        return self.entry

    def _update_newest_segment(self, **changes: int) -> None:
        *earlier, newest = self.entry.segments
        segments = *earlier, msgspec.structs.replace(newest, **changes)
        self.entry = msgspec.structs.replace(self.entry, segments=segments)

    def _make_batch(self, block: FileBlock) -> EventBatch:
        origin = _BlockOrigin(self, block, self._samples)
        batch = EventBatch.from_fields(block.parsed.fields, origin, self.entry.now)
        if not len(batch):
            return batch
        lines = get_event_lines(block, batch)
        origin.samples = sample_rows(batch.events, lines)
        self._samples = thin_samples([*self._samples, *origin.samples])
        return replace(batch, events=self._rank_events(batch.events, lines))

    def _rank_events(self, events: Updates, lines: Array) -> Updates:
        first_lines, arrivals, undated_times, received, max_lowered_times = self._segments
        segments = np.searchsorted(first_lines, lines, "right") - 1
        is_reread, ts = lines < self.entry.reread_lines, events.ts
        written_ts = get_written_times(events)
        self._max_lowered_ts = int(written_ts.max(initial=self._max_lowered_ts, where=(written_ts > ts) & ~is_reread))
        if is_reread.any():
            was_lowered = is_reread & (written_ts <= max_lowered_times[segments])
            ts = np.where(was_lowered, np.minimum(ts, received[segments]), ts)
            newest = np.maximum.accumulate(np.maximum(np.maximum(ts, undated_times[segments]), self._newest_ts))
            ts, self._newest_ts = np.where(is_reread & events.is_undated, newest, ts), int(newest[-1])
        is_from_file = np.ones(len(lines), bool)
        return replace(events, ts=ts, arrival=arrivals[segments], is_from_file=is_from_file, is_reread=is_reread)


class _BlockOrigin(FileOrigin):
    def __init__(self, source: FileSource, block: FileBlock, earlier_samples: Sequence[RowSample]) -> None:
        name, lines, lines_before, parsed = source.reader.name, block.lines, block.lines_before, block.parsed
        super().__init__(name, None, lines, lines_before, parsed, lambda line: {"line": line})
        self.slot, self._source, self._block, self._earlier_samples = source.slot, source, block, earlier_samples
        self.samples: Sequence[RowSample] = ()

    def prepare_apply(
        self, network: Network, records: RecordVersions, last_row: int, undated_ts: int | None
    ) -> FileEntry:
        entry, block = self._source.prepare_apply(network, records, undated_ts), self._block
        last_line = self.get_position_after(last_row)["line"]
        extent, end_line = block.get_extent(last_line), block.lines_before + last_line + 1
        return msgspec.structs.replace(
            entry,
            extent=extent,
            head_hash=hash_head(self._source.reader.head, extent.offset),
            segments=entry.segments if end_line > entry.reread_lines else entry.segments[:-1] or entry.segments,
            ranked_lines=max(entry.reread_lines, end_line),
            samples=thin_samples([*self._earlier_samples, *(s for s in self.samples if s.line < end_line)]),
        )
