"""The input log: damage is distinguished from an interrupted append, and no damaged byte is destroyed."""

import json
import re
import shutil
from pathlib import Path

import pytest

from hinstream.consumers import Pipeline
from hinstream.state.common.errors import DamagedFileError
from hinstream.stream.formats.csv_reader import CsvFormat
from hinstream.stream.log.input_log import LOG_START, InputLog, LogEntry, replace_damaged_entries
from hinstream.stream.log.segments import ENTRY_HEADER, encode_entry, read_log_extent, scan_log
from support.damage import flip_bit, read_quarantined, read_tree, truncate_file
from support.events import make_node

FORMAT_1 = Path(__file__).parents[2] / "fixtures" / "format-1"


def append_nodes(log, *names):
    text = "".join(json.dumps(make_node(f"n:{name}")) + "\n" for name in names)
    return log.append(LogEntry("test", 1), text.encode())


def write_log(directory, entry_count=3):
    """Return the offsets of the entries and of the log's end."""
    log = InputLog(directory)
    offsets = [append_nodes(log, index)[0] for index in range(entry_count)]
    log.close()
    return [*offsets, log.end_offset]


def list_segments(directory):
    return sorted((directory / "log").glob("*.log"))


def replay_lines(log, start=LOG_START):
    return [
        batch.make_rejection(row, "any reason").raw for batch in log.iter_batches(start) for row in range(len(batch))
    ]


def replay_names(log, start=LOG_START):
    return [match[1] if (match := re.search(r'"n:(\w+)"', line)) else None for line in replay_lines(log, start)]


def test_every_flipped_bit_is_reported_at_its_entry(tmp_path):
    offsets = write_log(tmp_path)
    (segment,) = list_segments(tmp_path)
    for offset in range(offsets[-1]):
        entry_offset = max(start for start in offsets if start <= offset)
        for bit in range(8) if offset < entry_offset + ENTRY_HEADER.size else [offset % 8]:
            flip_bit(segment, offset, bit)
            before = read_tree(tmp_path)
            with pytest.raises(DamagedFileError, match=f"{segment} is damaged at byte {entry_offset}:.*repair"):
                InputLog(tmp_path)
            assert read_tree(tmp_path) == before
            flip_bit(segment, offset, bit)


def test_every_truncation_of_acknowledged_entries_is_reported(tmp_path):
    offsets = write_log(tmp_path)
    (segment,) = list_segments(tmp_path)
    for size in reversed(range(offsets[-1])):
        truncate_file(segment, size)
        entry_offset = max(start for start in offsets if start <= size)
        with pytest.raises(DamagedFileError, match=f"{segment} is damaged at byte {entry_offset}:"):
            InputLog(tmp_path)
        assert segment.stat().st_size == size


@pytest.mark.parametrize("index", range(3))
def test_missing_segment_is_reported_by_name(tmp_path, monkeypatch, index):
    monkeypatch.setattr("hinstream.stream.log.input_log._SEGMENT_BYTES", 1)
    write_log(tmp_path)
    (segment := list_segments(tmp_path)[index]).unlink()
    with pytest.raises(DamagedFileError, match=f"{segment} is missing"):
        InputLog(tmp_path)


def test_missing_log_directory_is_reported(tmp_path):
    write_log(tmp_path)
    shutil.rmtree(tmp_path / "log")
    with pytest.raises(DamagedFileError, match=r"0\.log is missing"):
        InputLog(tmp_path)


@pytest.mark.parametrize("has_extent_file", [True, False])
@pytest.mark.parametrize(
    "tail", [slice(5), slice(ENTRY_HEADER.size), slice(-5), bytes(200)], ids=["in-header", "header", "in-body", "zeros"]
)
def test_interrupted_append_is_quarantined_and_the_log_continues(tmp_path, tail, has_extent_file):
    end = write_log(tmp_path)[-1]
    (segment,) = list_segments(tmp_path)
    with segment.open("ab") as file:
        file.write(tail if isinstance(tail, bytes) else encode_entry(end, b'{"source":"test"}\nunfinished')[tail])
    torn = segment.read_bytes()
    if not has_extent_file:
        (tmp_path / "log-extent.json").unlink()
    append_nodes(InputLog(tmp_path), "next")
    assert replay_names(InputLog(tmp_path)) == ["0", "1", "2", "next"]
    assert read_quarantined(tmp_path) == [torn]


def test_damaged_extent_file_loses_nothing(tmp_path):
    end = write_log(tmp_path)[-1]
    flip_bit(tmp_path / "log-extent.json", -3)
    assert replay_names(InputLog(tmp_path)) == ["0", "1", "2"]
    assert (read_log_extent(tmp_path).end, len(read_quarantined(tmp_path))) == (end, 1)


def test_damage_that_the_checkpoint_covers_is_quarantined(tmp_path):
    position = {"offset": write_log(tmp_path)[2], "lines": 0}
    (segment,) = list_segments(tmp_path)
    flip_bit(segment, 5)
    damaged = segment.read_bytes()
    assert replay_names(InputLog(tmp_path, position), position) == ["2"]
    assert read_quarantined(tmp_path) == [damaged]


def test_flipped_bits_in_format_1_headers_are_reported(tmp_path):
    shutil.copytree(FORMAT_1 / "log", tmp_path / "log")
    (segment,) = list_segments(tmp_path)
    data, entry_offset = segment.read_bytes(), 0
    while entry_offset < len(data):
        for bit in range(8 * (ENTRY_HEADER.size + 1)):
            flip_bit(segment, entry_offset + bit // 8, bit % 8)
            with pytest.raises(DamagedFileError, match=f"damaged at byte {entry_offset}:"):
                InputLog(tmp_path)
            flip_bit(segment, entry_offset + bit // 8, bit % 8)
        entry_offset += ENTRY_HEADER.size + ENTRY_HEADER.unpack_from(data, entry_offset)[1]
    assert InputLog(tmp_path).end_offset == len(data)


def test_replacing_damaged_entries_keeps_the_others_and_their_offsets(tmp_path):
    offsets = write_log(tmp_path, 6)
    (segment,) = list_segments(tmp_path)
    flip_bit(segment, offsets[1] + 5)
    flip_bit(segment, offsets[3] + 30)
    truncate_file(segment, offsets[5] + 20)
    damaged = segment.read_bytes()
    replace_damaged_entries(tmp_path, scan_log(tmp_path, 0, offsets[-1]).damage)
    log = InputLog(tmp_path)
    assert (replay_names(log), log.end_offset) == (["0", None, "2", None, "4", None], offsets[-1])
    assert read_quarantined(tmp_path) == [damaged]


@pytest.mark.parametrize("segment_bytes", [1, 1 << 20])
def test_discard_before_leaves_no_earlier_input(tmp_path, monkeypatch, segment_bytes):
    monkeypatch.setattr("hinstream.stream.log.input_log._SEGMENT_BYTES", segment_bytes)
    log = InputLog(tmp_path)
    append_nodes(log, "secret1")
    offset, _ = append_nodes(log, "secret2", "secret3", "a")
    append_nodes(log, "b")
    log.discard_before({"offset": offset, "lines": 1})
    log.discard_before(position := {"offset": offset, "lines": 2})
    append_nodes(log, "c")
    assert b"secret" not in b"".join(read_tree(tmp_path).values())
    assert replay_names(InputLog(tmp_path, position), position) == ["a", "b", "c"]
    log.discard_before(position := {"offset": log.end_offset, "lines": 0})
    assert list_segments(tmp_path) == []
    append_nodes(log, "d")
    assert replay_names(InputLog(tmp_path, position), position) == ["d"]


def test_discard_before_keeps_the_remaining_rows_of_a_csv_entry(tmp_path):
    log, entry = InputLog(tmp_path), LogEntry("test", 1, CsvFormat(",", ["node", "name"], 1).serialize_format())
    log.append(entry, b'node,name\n"n:secret",S\n"n:a",A\n"n:b",B')
    log.discard_before(position := {"offset": 0, "lines": 2})
    assert b"secret" not in list_segments(tmp_path)[0].read_bytes()
    assert replay_names(log, position) == ["a", "b"]
    assert not any(batch.rejected_indices for batch in log.iter_batches(position))


def test_log_is_empty_once_both_checkpoints_cover_it(tmp_path):
    (events := tmp_path / "events.jsonl").write_text(json.dumps(make_node("n:file")) + "\n")
    with Pipeline(tmp_path / "d") as pipeline:
        pipeline.send([make_node("n:logged")])
    assert len(list_segments(tmp_path / "d")) == 1
    with Pipeline(tmp_path / "d") as pipeline:
        pipeline.read(events)
    assert list_segments(tmp_path / "d") == []
    pipeline = Pipeline(tmp_path / "d")
    pipeline.send([make_node("n:later")])
    pipeline.close(finish=False)
    with Pipeline(tmp_path / "d") as pipeline:
        assert pipeline.view.stats()["nodes"] == {"n": 3}
