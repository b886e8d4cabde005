"""TSV with and without quoting, ids written as floats, total rows, wide tables and stored readers."""

import csv
import io
import json
import random
import subprocess
import sys

import msgspec
import pytest

from hinstream.state import HinstreamError
from hinstream.stream import Engine, Settings
from hinstream.stream.events.lines import LineBlock
from hinstream.stream.formats.block_reader import BlockReader
from hinstream.stream.formats.readers import detect_format
from hinstream.stream.log.stored_formats import deserialize_format
from hinstream.stream.mapping.mapper import Mapper
from support.events import make_label, make_node
from support.readers import FIXTURES, load_mappings, read_files

NAMES = {"rows": {"nodes": {"n": {"id": "id", "name": "name"}}}}


def parse_in_blocks(text, block_size):
    """Return the rows of `text`, and the indices of the rejected ones, when it arrives `block_size` bytes at a time."""
    reader = detect_format("rows.csv", text.encode(), Settings().replace_values(mapping=NAMES).mapping)
    source, rows, rejected = io.BytesIO(text.encode()), [], []
    block_reader = BlockReader(lambda: source.read(block_size), lambda _: reader)
    while block := block_reader.read_block():
        table = block.parsed.fields.table
        rejected += [len(rows) + row for row in sorted(table.rejection_reasons)]
        rows += [list(row.values()) for row in table.records.to_pylist()]
    return rows, rejected


def test_tsv_without_quoting():
    events, rejections = read_files(FIXTURES / "titles.tsv", mappings=load_mappings("titles.toml"))
    expected = [line.split("\t")[1] for line in (FIXTURES / "titles.tsv").read_text().splitlines()[1:]]
    assert ([event["name"] for event in events if "name" in event], rejections) == (expected, [])


@pytest.mark.parametrize("block_size", [1, 50, 1 << 20])
@pytest.mark.parametrize("is_quoted", [False, True])
def test_random_tsv_round_trips(is_quoted, block_size):
    rng = random.Random(0)
    cells = ["plain", '"open', 'close"', '"Home" Again', 'a "b" c', ""]
    cells += ["two\nlines", "a\tb", '"whole"'] if is_quoted else []
    rows = [[str(index), *rng.choices(cells, k=2)] for index in range(150)]
    # With a quoted tab before it, the first line of a multi-line cell is also a valid row without quoting.
    rows = [row for row in rows if not (is_quoted and row[1:] == ["a\tb", "two\nlines"])]
    text = io.StringIO()
    options = {} if is_quoted else {"quoting": csv.QUOTE_NONE, "quotechar": None}
    csv.writer(text, delimiter="\t", **options).writerows([["id", "name", "note"], *rows])
    assert parse_in_blocks(text.getvalue(), block_size) == (rows, [])


@pytest.mark.parametrize("block_size", [1, 30, 1 << 20])
def test_total_row_is_recognized_by_content_at_any_position(block_size):
    text = "id,name,city,sales\nTotal,Total SE,,5\nSubtotal,,,5\nb,B,Oslo,2\nTotal,,,7\n"
    assert parse_in_blocks(text, block_size)[1] == [1, 3]


def test_ids_written_as_floats_match_integer_ids():
    paths = FIXTURES / "float-papers.csv", FIXTURES / "float-authors.csv"
    events, _ = read_files(*paths, mappings=load_mappings("float.toml"))
    assert [event.get("src") or event["node"] for event in events] == ["author:12", "author:13"] * 2


def test_decimal_ids_remain_distinct(tmp_path):
    (path := tmp_path / "versions.csv").write_text("id,name\n1.0,a\n1,b\n1.10,c\n1.1,d\n")
    assert {event["node"] for event in read_files(path, mappings=NAMES)[0]} == {"n:1.0", "n:1", "n:1.10", "n:1.1"}


def test_compact_dates_in_tables(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,name,at\n1,a,202403011015\n2,b,1709288100000000000\n")
    events, _ = read_files(path, mappings={"rows": NAMES["rows"] | {"time": "at"}})
    assert [event["ts"] for event in events] == ["2024-03-01T10:15:00Z"] * 2
    for other_cell, expected in ("20240202", "2024-02-01T00:00:00Z"), ("20240299", "1970-08-23T06:16:41Z"):
        path.write_text(f"node,label,ts\nn:1,a,20240201\nn:2,a,{other_cell}\n")
        assert read_files(path)[0][0] == make_label("n:1", "a", ts=expected)


def test_offsets_order_events_and_ambiguous_number_is_rejected():
    events, ((line, reason),) = read_files(FIXTURES / "offsets.jsonl")
    assert make_label("post:1", "new", ts="2024-03-01T09:00:00Z") in events
    assert (line, "could be 2024-02-01" in reason) == (4, True)


def test_thai_reviews_are_classified():
    engine = Engine(classify=["review"])
    list(engine.read(FIXTURES / "thai.jsonl"))
    labels = {row["node"]: row["label"] for row in engine.view.materialize_classes().to_pylist()}
    assert (labels["review:r5"], labels["review:r6"]) == ("food", "cars")


@pytest.mark.parametrize("mappings", [None, NAMES])
@pytest.mark.parametrize("short_row_count", [0, 2000])
def test_table_of_20002_columns(tmp_path, mappings, short_row_count):
    header = ["id" if mappings else "node", *(f"column{index}" for index in range(20_000)), "name"]
    row = ["1" if mappings else "n:1", *["0"] * 20_000, "Moss"]
    (path := tmp_path / "wide.csv").write_text(f"{','.join(header)}\n{','.join(row)}\n" + "x\n" * short_row_count)
    events, rejections = read_files(path, mappings=mappings)
    assert (events, len(rejections)) == ([make_node("n:1", name="Moss")], short_row_count)


def test_long_multi_line_cell_is_read_with_the_default_csv_field_size_limit(tmp_path):
    text = "a" * 400_000 + "\n" + "b" * 400_000
    (path := tmp_path / "texts.csv").write_text(f'node,name\nn:1,"{text}"\n')
    assert csv.field_size_limit() < len(text)
    assert read_files(path) == ([make_node("n:1", name=text)], [])


def test_import_does_not_change_the_csv_field_size_limit():
    script = (
        "import csv; csv.field_size_limit(7); import hinstream.stream.formats.csv_rows; print(csv.field_size_limit())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "7"


def test_header_over_the_limit_names_the_limit(tmp_path):
    (path := tmp_path / "wide.csv").write_text("node,name," + "column," * 200_000 + "\n")
    with pytest.raises(HinstreamError, match="header line that is longer than the limit of 900 KiB"):
        read_files(path)


RELEASE_MAPPINGS = [json.loads(line) for line in (FIXTURES / "mappings-0.1.0.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("stored", RELEASE_MAPPINGS, ids=lambda stored: stored["name"])
def test_fingerprints_and_log_formats_of_first_release_still_match(stored):
    mappings = Settings().replace_values(mapping={stored["name"]: stored["settings"]}).mapping
    assert Mapper(stored["name"], mappings[stored["name"]]).fingerprint == stored["fingerprint"]
    for entry in stored["entries"]:
        reader = deserialize_format(entry["format"])
        assert reader.mapper.fingerprint == stored["fingerprint"]
        assert msgspec.json.encode(reader.serialize_format()) == msgspec.json.encode(entry["format"])
        events, _ = reader.parse_lines(LineBlock(entry["text"].encode()), 0, True).fields.build_updates(2 * 10**15)
        assert "Tides" in events.body.to_pylist()


def test_integer_columns_round_trip_through_serialization():
    reader = detect_format("rows.csv", b"id,name\n1.0,a\n", Settings().replace_values(mapping=NAMES).mapping)
    assert deserialize_format(json.loads(msgspec.json.encode(reader.serialize_format()))).integer_columns == ("id",)


@pytest.mark.parametrize(
    "change",
    [
        {"format": "xml"},
        {"separator": "ab"},
        {"header": []},
        {"extra": 1},
        {"mapper": {"name": "a", "mapping": {"nodes": {"n": {"identifier": "id"}}}}},
        {"mapper": {"name": "a", "mapping": {"nodes": {}}}},
        {"mapper": {"name": "a", "mapping": {"nodes": 7}}},
    ],
)
def test_invalid_stored_format_is_reported(change):
    with pytest.raises(HinstreamError, match="invalid `format`"):
        deserialize_format(RELEASE_MAPPINGS[0]["entries"][0]["format"] | change)
