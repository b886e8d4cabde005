"""Decompression of Kafka record batches within size limits, which aiokafka lacks."""

import gzip
import io
import struct
from typing import NamedTuple

import lz4.frame
import zstandard
from aiokafka.codec import snappy_decode
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from crc32c import crc32c

MAX_BATCH_BYTES = 16 << 20
MAX_BATCH_LINES = 250_000
REJECTION_HEADER = "hinstream-rejection"
"""On the record that replaces a batch over a limit: the reason for the rejection."""

# Base offset, length, leader epoch, magic, CRC, attributes, last offset delta, timestamps and producer, record count.
_HEADER = struct.Struct(">qiibIhi30si")
_LENGTH_END, _MAGIC_START, _CRC_START, _CRC_END = 12, 16, 17, 21
_CODEC_MASK, _GZIP, _SNAPPY, _LZ4 = 7, 1, 2, 3


class ExpandedBatches(NamedTuple):
    """The result of `expand_batches`."""

    data: bytes
    """Complete, uncompressed batches."""
    processed_bytes: int
    """The decompressed size, including that of rejected batches."""
    has_removed_offsets: bool
    """Compaction has removed records from the range that `data` covers."""


def expand_batches(data: bytes, fetch_offset: int, max_bytes: int, check_headers: bool = False) -> ExpandedBatches:
    """Decompress the batches in `data`, fetched from `fetch_offset`, up to a total of `max_bytes` or `MAX_BATCH_LINES`.

    A batch over `MAX_BATCH_BYTES` or `MAX_BATCH_LINES` is replaced by one record with `REJECTION_HEADER`. With
    `check_headers`, which decodes every record, so is one with a header name that aiokafka cannot decode.
    """
    if data[_MAGIC_START:_CRC_START] < b"\2":
        # Nothing, or a message format from before Kafka 0.11, which has another layout.
        return ExpandedBatches(data, len(data), False)
    batches, start, next_offset = [], 0, fetch_offset
    total_bytes, total_lines, has_removed_offsets = 0, 0, False
    while start + _HEADER.size <= len(data) and total_bytes < max_bytes and total_lines < MAX_BATCH_LINES:
        base_offset, length, _, magic, _, attributes, last_delta, _, record_count = _HEADER.unpack_from(data, start)
        if (end := start + _LENGTH_END + length) > len(data) or magic != 2:
            break
        batch, start = data[start:end], end
        has_removed_offsets |= base_offset > next_offset or record_count <= last_delta
        next_offset = base_offset + last_delta + 1
        codec = attributes & _CODEC_MASK
        records = _decompress_records(batch, codec) if codec else batch[_HEADER.size :]
        total_bytes += len(records)
        if len(records) > MAX_BATCH_BYTES:
            batch = _build_rejection(batch, f"is larger than the limit of {MAX_BATCH_BYTES >> 20} MiB, uncompressed")
        elif (line_count := record_count + records.count(b"\n")) > MAX_BATCH_LINES:
            batch = _build_rejection(batch, f"has more than the limit of {MAX_BATCH_LINES:,} lines")
        else:
            total_lines += line_count
            batch = _replace_records(batch, records, record_count) if codec else batch
            if check_headers and not _has_valid_headers(batch):
                batch = _build_rejection(batch, "has a header whose name is not UTF-8")
        batches.append(batch)
    return ExpandedBatches(b"".join(batches), total_bytes, has_removed_offsets)


def _decompress_records(batch: bytes, codec: int) -> bytes:
    """Return the records of `batch`. A result longer than `MAX_BATCH_BYTES` may be incomplete."""
    if crc32c(batch[_CRC_END:]) != int.from_bytes(batch[_CRC_START:_CRC_END]):
        raise CorruptRecordException("a fetched record batch has an invalid CRC")
    compressed = batch[_HEADER.size :]
    if len(compressed) > MAX_BATCH_BYTES:
        return compressed
    if codec == _SNAPPY:
        # Snappy has no streaming reader here, but its format cannot expand more than 22 times.
        return snappy_decode(compressed)
    file = io.BytesIO(compressed)
    if codec == _GZIP:
        reader = gzip.GzipFile(fileobj=file)
    elif codec == _LZ4:
        reader = lz4.frame.LZ4FrameFile(file)
    else:
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    chunks, size = [], 0
    with reader:
        while size <= MAX_BATCH_BYTES and (chunk := reader.read(1 << 17)):
            chunks.append(chunk)
            size += len(chunk)
    return b"".join(chunks)


def _has_valid_headers(batch: bytes) -> bool:
    try:
        for _ in DefaultRecordBatch(batch):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _build_rejection(batch: bytes, cause: str) -> bytes:
    """Keep the offsets and the producer of `batch`, so that an aborted one is still skipped."""
    base_offset, *_, last_delta, _, record_count = _HEADER.unpack_from(batch)
    reason = f"the record batch at offsets {base_offset} to {base_offset + last_delta} {cause}"
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 10)
    builder.append(last_delta, 0, None, b"(record count: %d)" % record_count, [(REJECTION_HEADER, reason.encode())])
    return _replace_records(batch, bytes(builder.build())[_HEADER.size :], 1)


def _replace_records(batch: bytes, records: bytes, record_count: int) -> bytes:
    base_offset, _, epoch, magic, _, attributes, last_delta, unchanged, _ = _HEADER.unpack_from(batch)
    length, attributes = _HEADER.size - _LENGTH_END + len(records), attributes & ~_CODEC_MASK
    header = _HEADER.pack(base_offset, length, epoch, magic, 0, attributes, last_delta, unchanged, record_count)
    checksum = crc32c(records, crc32c(header[_CRC_END:]))
    return b"".join([header[:_CRC_START], checksum.to_bytes(4), header[_CRC_END:], records])
