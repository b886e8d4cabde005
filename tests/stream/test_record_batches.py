"""Bounded decompression of record batches, and the clock ranges of positions."""

import random

import numpy as np
import pytest
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from hinstream.state.time.duration import DAY, SECOND
from hinstream.stream.kafka.clocks import MAX_CLOCK_RANGES, compute_reference_times, extend_clock_ranges
from hinstream.stream.kafka.record_batches import MAX_BATCH_LINES, expand_batches


def build_batch(base_offset, values_by_delta, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 1 << 30)
    for delta, value in values_by_delta.items():
        builder.append(delta, 1000 + delta, b"key", value, [("name", b"value")])
    return base_offset.to_bytes(8) + bytes(builder.build())[8:]


def decode_records(data):
    batches, records = MemoryRecords(data), []
    while batches.has_next():
        batch = batches.next_batch()
        assert batch.validate_crc()
        records += [(record.offset, record.timestamp, record.key, record.value, record.headers) for record in batch]
    return records


@pytest.mark.parametrize("seed", range(20))
def test_expansion_equals_aiokafka_decoding_of_truncated_responses(seed):
    rng, data, offset = random.Random(seed), b"", 0
    for _ in range(8):
        values = [rng.choice([None, b"", b"a\n" * 500, rng.randbytes(300)]) for _ in range(rng.randint(1, 5))]
        data += build_batch(offset, dict(enumerate(values)), codec=rng.randrange(5))
        offset += len(values)
    for length in len(data), *rng.sample(range(len(data)), 20):
        expanded = expand_batches(data[:length], 0, 1 << 20)
        assert decode_records(expanded.data) == decode_records(data[:length])
        assert not expanded.has_removed_offsets


@pytest.mark.parametrize(
    ("value", "max_bytes"), [(b"a" * 1000, 1500), (b"\n" * (MAX_BATCH_LINES // 2), 1 << 30)], ids=["bytes", "lines"]
)
def test_expansion_stops_at_the_total_limit(value, max_bytes):
    data = b"".join(build_batch(offset, {0: value}, codec=1) for offset in range(5))
    assert len(decode_records(expand_batches(data, 0, max_bytes).data)) == 2


@pytest.mark.parametrize(
    "batch", [build_batch(6, {0: b"a"}), build_batch(5, {0: b"a", 2: b"b"})], ids=["between", "within"]
)
def test_removed_offsets_are_reported(batch):
    assert expand_batches(batch, 5, 1 << 20).has_removed_offsets


def test_corrupt_compressed_batch_gets_no_valid_crc():
    batch = bytearray(build_batch(0, {0: b"a" * 1000}, codec=3))
    batch[-6] ^= 1
    with pytest.raises(CorruptRecordException):
        expand_batches(bytes(batch), 0, 1 << 20)


def test_later_clock_ranges_keep_earlier_reference_times_and_are_bounded():
    rng, ranges, now_seconds = np.random.default_rng(0), [], 1_800_000_000
    offsets, times, expected = np.arange(4000), np.zeros(4000, np.int64), np.zeros(4000, np.int64)
    for start in range(0, 4000, 10):
        now_seconds, lines = now_seconds + 600, slice(start, start + 10)
        ages = rng.choice([0, 0, DAY // 2, 3 * DAY, now_seconds * SECOND - 1], 10)
        times[lines] = now_seconds * SECOND - ages
        ranges = extend_clock_ranges(ranges, offsets[lines], times[lines], now_seconds)
        expected[lines] = compute_reference_times(ranges, offsets[lines], times[lines])
        assert (expected[lines] == np.where(ages < DAY, times[lines], ranges[-1][2] * SECOND)).all()
        assert now_seconds <= ranges[-1][2] <= now_seconds + 3600
        replayed = slice(ranges[1][0] if len(ranges) == MAX_CLOCK_RANGES else 0, start + 10)
        assert (compute_reference_times(ranges, offsets[replayed], times[replayed]) == expected[replayed]).all()
    assert len(ranges) == MAX_CLOCK_RANGES
