"""Limits on nesting, decompression and the expansion of lists."""

import gzip
import io
import json
import random
import zipfile

import msgspec
import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from hinstream.state import HinstreamError
from hinstream.stream import Settings
from hinstream.stream.events.lines import LineBlock
from hinstream.stream.formats import compression, documents
from hinstream.stream.formats.json_records import JsonRecordsFormat
from hinstream.stream.formats.nesting import MAX_NESTING_DEPTH, TOO_DEEP_REASON, scan_structure
from hinstream.stream.formats.readers import detect_body_format
from hinstream.stream.mapping import expansion
from hinstream.stream.mapping.selection import get_named_mapper
from support.events import make_node
from support.readers import read_files, send_records

NAMES = {"key": "id", "nodes": {"n": {"id": "id", "name": "name"}}}
PAIRS = {
    "nodes": {"a": {"id": "left", "text": "note"}, "b": {"id": "right"}},
    "edges": [{"src": "a", "rel": "r", "dst": "b"}],
}
SMALL_PAIR = {"left": ["x"], "right": ["y"], "note": None}


def make_nested_line(depth, is_record):
    fields = '"id":1,"name":"a"' if is_record else '"kind":"node","node":"n:1","name":"a"'
    return f'{{{fields},"text":"{"[" * 200}","extra":{"[" * (depth - 1)}{"]" * (depth - 1)}}}'


def make_random_json(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice([1, 2.5, None, "".join(rng.choices('[]{},"\\é\n', k=5))])
    items = [make_random_json(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if rng.random() < 0.5 else {f'"{index}\\': item for index, item in enumerate(items)}


def measure_depth(value):
    items = value.values() if isinstance(value, dict) else value
    return 1 + max(map(measure_depth, items), default=0) if isinstance(value, dict | list) else 0


def test_scanned_depth_matches_reference():
    rng = random.Random(0)
    for value in (make_random_json(rng, 6) for _ in range(300)):
        assert scan_structure(json.dumps(value).encode())[2].max(initial=0) == measure_depth(value)


@pytest.mark.parametrize("is_record", [False, True])
@pytest.mark.parametrize("template", ["{}\n{}\n{}\n", "[{},\n{},\n{}]"], ids=["lines", "array"])
def test_nesting_limit_in_files(tmp_path, template, is_record):
    lines = [make_nested_line(depth, is_record) for depth in (MAX_NESTING_DEPTH + 1, MAX_NESTING_DEPTH, 100_000)]
    (path := tmp_path / "nested.json").write_text(template.format(*lines))
    actual = read_files(path, mappings={"names": NAMES} if is_record else None)
    assert actual == ([make_node("n:1", name="a")], [(1, TOO_DEEP_REASON), (3, TOO_DEEP_REASON)])


def test_nesting_limit_in_a_block_of_flat_events():
    nested = '{"kind":"node","node":"n:1","name":' + "[" * 100_000 + "]" * 100_000 + "}"
    assert send_records([nested, *[make_node("n:2")] * 300]) == ([make_node("n:2")], [TOO_DEEP_REASON])


@pytest.mark.parametrize("mapping", [None, NAMES])
def test_nesting_limit_in_python_values(mapping):
    nested, circular = [], []
    circular.append(circular)
    for _ in range(100_000):
        nested = [nested]
    values = [make_node("n:1", id=1, extra=extra) for extra in (nested, circular)]
    assert send_records(values, mapping) == ([], [TOO_DEEP_REASON] * 2)


def test_nesting_limit_in_http_bodies_and_kafka_records():
    mappings, line = (
        Settings().replace_values(mapping={"names": NAMES}).mapping,
        make_nested_line(100_000, True).encode(),
    )
    body, reader = detect_body_format(b"[%b]" % line, mappings, "names")
    assert reader.parse_lines(LineBlock(body), 0, True).fields.rejection_reasons == {0: TOO_DEEP_REASON}
    reader = JsonRecordsFormat(get_named_mapper("names", mappings))
    values = [
        reader.convert_kafka_record(None, line),
        reader.convert_kafka_record(b'{"%b":1}' % (b"a." * 100_000), None),
    ]
    assert reader.parse_lines(LineBlock.from_lines(values)).fields.rejection_reasons == {
        0: TOO_DEEP_REASON,
        1: TOO_DEEP_REASON,
    }


@pytest.mark.parametrize("chunk_bytes", [8, 100, 1 << 20])
def test_streamed_array_equals_decoded_array(monkeypatch, chunk_bytes):
    monkeypatch.setattr(documents, "_CHUNK_BYTES", chunk_bytes)
    rng = random.Random(0)
    for _ in range(60):
        elements = [{}, *(make_random_json(rng, 3) for _ in range(rng.randrange(6)))]
        text = json.dumps(elements, indent=rng.choice([None, 1])).encode()
        assert documents.convert_to_json_lines("a", text) == msgspec.json.Encoder().encode_lines(elements)
        for damaged in text[: rng.randrange(2, len(text))], text + b"[{}]", text[:-1] + b",]":
            with pytest.raises(HinstreamError, match="neither JSON Lines"):
                documents.convert_to_json_lines("a", damaged)


@pytest.mark.parametrize(
    ("start", "filler", "repeat_count", "cause"),
    [
        (b"[", b"{},", 1, "the limit of"),
        (b"[{},", b"0,", 1, "100,000 elements that are empty or not objects"),
        (b"[", b'{"a":1},', 2, "16 lines or JSON objects per compressed byte"),
        (b'[{"a":"', b"x", 12, "limit of 8 MiB"),
        (b"{\n", b" ", 12, "limit of 8 MiB"),
        (b"", b"{}\n", 1, "16 lines or JSON objects per compressed byte"),
    ],
)
def test_gzip_bomb_is_rejected(tmp_path, start, filler, repeat_count, cause):
    (path := tmp_path / "bomb.json.gz").write_bytes(
        gzip.compress(start + filler * 1000) + gzip.compress(filler * 10**6) * repeat_count
    )
    with pytest.raises(HinstreamError, match=cause):
        read_files(path)


def test_unterminated_gzip_line_is_rejected(monkeypatch):
    monkeypatch.setattr(compression, "UNCHECKED_BYTE_COUNT", 1 << 20)
    file = compression.open_decompressed(io.BufferedReader(io.BytesIO(gzip.compress(b"x" * (1 << 24)))))
    with pytest.raises(OSError, match="500 times its size"):
        list(iter(lambda: file.read1(1 << 20), b""))


def test_line_numbers_continue_after_long_blank_runs(tmp_path):
    (path := tmp_path / "blank.jsonl").write_bytes((b"{}" + b"\n" * 300_000) * 3)
    assert [line for line, _ in read_files(path)[1]] == [1, 300_001, 600_001]


@pytest.mark.parametrize("cells", [["A1", "CM1048576"], ["CM1048576"], ["A1", "XFD1048576"]])
def test_sparse_workbook_is_rejected(tmp_path, cells):
    workbook = openpyxl.Workbook()
    for cell in cells:
        workbook.active[cell] = "node"
    workbook.save(tmp_path / "sparse.xlsx")
    with pytest.raises(HinstreamError, match=r"sheet 'Sheet'.*the limit of.*stray cells"):
        read_files(tmp_path / "sparse.xlsx")


def test_zip_bomb_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (64 << 20))
    with pytest.raises(HinstreamError, match="expands to more than the limit"):
        read_files(tmp_path / "bomb.xlsx")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"left": ["x"] * 50_000, "right": [], "note": "n" * 500_000}, "64 MiB of events"),
        ({"left": ["x" * 1000], "right": ["y"] * 90_000}, "64 MiB of events"),
        ({"left": ["x" * 500_000], "right": ["y"] * 90_000}, "limit of 1 KiB"),
    ],
    ids=["repeated text", "repeated id", "long id"],
)
def test_record_over_expansion_limit_is_rejected(record, cause):
    events, (reason,) = send_records([record, SMALL_PAIR], PAIRS)
    assert (len(events), cause in reason) == (1, True)


def test_block_of_cross_products_is_rejected(monkeypatch):
    monkeypatch.setattr(expansion, "MAX_BLOCK_BYTES", 1 << 20)
    ids = list(range(100))
    assert len(send_records([{"left": ids, "right": ids}], PAIRS)[0]) == 10_000
    events, reasons = send_records([*[{"left": ids, "right": ids}] * 5, SMALL_PAIR], PAIRS)
    assert (len(events), ["256 times its size" in reason for reason in reasons]) == (1, [True] * 5)


@pytest.mark.parametrize("is_split", [False, True])
def test_list_cell_with_millions_of_items_is_rejected(is_split):
    count = 3_000_000
    right = (
        ["0|" * count, "0"]
        if is_split
        else pa.ListArray.from_arrays([0, count, count + 1], np.zeros(count + 1, np.int8))
    )
    table = pa.table({"left": ["x", "x"], "note": ["", ""], "right": right})
    events, (reason,) = send_records(table, PAIRS | {"split": {"right": "|"} if is_split else {}})
    assert (len(events), "limit of 1,000,000 items" in reason) == (1, True)
