"""Compacts the file of a keyed feed. Arrow does the work, and releases the GIL for queries."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import concatenate_arrays
from ...state.containers.strings import as_numpy, pc

# The fields of a record's key come first, and one of these follows them.
_KEY_PATTERN = r'^(?P<key>.*?),"(?P<next>label|similar|deleted)":'
_CHUNK_BYTES = 1 << 22


def iter_last_records(path: Path, compacted_size: int) -> Iterator[pa.Buffer]:
    """Yield each key's last line of `path`, in file order. A line without a key is retained for recovery to report.

    A tombstone survives one compaction, for following readers: only those before `compacted_size` are dropped.
    """
    key_chunks, is_expired, chunk_offset = [], [], 0
    for lines in _iter_line_chunks(path):
        matches, offsets = pc.extract_regex(lines, _KEY_PATTERN), np.frombuffer(lines.buffers()[1], np.int64)
        key_chunks.append(pc.coalesce(pc.struct_field(matches, "key"), lines))
        is_deleted = as_numpy(pc.equal(pc.struct_field(matches, "next"), b"deleted").fill_null(False))
        is_expired.append(is_deleted & (chunk_offset + offsets[:-1] < compacted_size))
        chunk_offset += int(offsets[-1])
    keys = pa.chunked_array(key_chunks, pa.large_binary()).combine_chunks().dictionary_encode()
    last_rows, mask = np.zeros(len(keys.dictionary), np.int64), np.zeros(len(keys), bool)
    last_rows[as_numpy(keys.indices)] = np.arange(len(keys))
    mask[last_rows] = ~concatenate_arrays(is_expired, bool)[last_rows]
    start = 0
    for lines in _iter_line_chunks(path):
        # Lines that were appended since the first pass are omitted.
        chunk_mask, start = mask[start : start + len(lines)], start + len(lines)
        if len(retained := lines[: len(chunk_mask)].filter(chunk_mask)):
            yield retained.buffers()[2][: pc.sum(pc.binary_length(retained)).as_py()]


def _iter_line_chunks(path: Path) -> Iterator[pa.Array]:
    """Yield the complete lines in chunks of bounded size, as the file may be larger than the memory limit."""
    with path.open("rb") as file:
        while text := file.read(_CHUNK_BYTES) + file.readline():
            ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
            offsets = concatenate_arrays([np.zeros(1, np.int64), ends], np.int64)
            yield pa.Array.from_buffers(pa.large_binary(), len(ends), [None, pa.py_buffer(offsets), pa.py_buffer(text)])
