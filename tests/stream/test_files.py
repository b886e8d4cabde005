"""Reading files: their formats, and resuming at the stored position."""

import gzip
import json

import pytest

from hinstream.state import HinstreamError
from hinstream.stream import Engine
from support.events import ManualClock, make_edge, make_label, make_node, make_text, write_events

EDGES = [
    make_edge("author:é1", "paper:007", weight=1.5, ts="2001-02-13T00:00:00Z"),
    make_edge("author:b", "paper:1e5", weight=1, ts="2001-03-14T00:00:00Z"),
]
CANONICAL_CSV = (
    "src,dst,rel,weight,ts\nauthor:é1,paper:007,writes,1.5,2001-02-13\nauthor:b,paper:1e5,writes,,2001-03-14\n"
)


class FileHarness:
    def __init__(self, path, **settings):
        self.path, self.engine = path, Engine(clock=ManualClock(), **settings)

    def read_file(self, content=None, mode="wb"):
        if content is not None:
            with self.path.open(mode) as file:
                file.write(content.encode() if isinstance(content, str) else content)
        windows = list(self.engine.read(self.path))
        self.rejections = [rejection for window in windows for rejection in window.rejections]
        return sum(window.marker.events for window in windows)

    def export_events(self):
        return list(self.engine.view.export())


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV,
        CANONICAL_CSV.rstrip(),
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace(",", "\t"),
        CANONICAL_CSV.replace(",", ", "),
        CANONICAL_CSV.replace(",", ";").replace("1.5", "1,5").replace("2001-02-13", "13.02.2001"),
        CANONICAL_CSV.replace("1.5", '"1,5"').replace("2001-03-14", "3/14/2001"),
        "Who wrote what,,,,\n\n" + CANONICAL_CSV.replace("src,dst", "SRC,Dst").replace("\n", "\n,,,,\n\n"),
        CANONICAL_CSV.replace("\n", ",\n"),
        gzip.compress(CANONICAL_CSV.encode(), mtime=0),
    ],
)
def test_csv_dialects_give_same_events(tmp_path, content):
    harness = FileHarness(tmp_path / "edges.csv")
    assert (harness.read_file(content), harness.rejections) == (2, [])
    assert harness.export_events() == EDGES
    assert harness.read_file() == 0


@pytest.mark.parametrize(
    "transform", [str, "\ufeff{}".format, lambda lines: lines.replace("\n", "\r\n\r\n"), str.rstrip]
)
def test_json_lines_variants_give_same_events(tmp_path, transform):
    harness = FileHarness(tmp_path / "edges.jsonl")
    assert (harness.read_file(transform("".join(json.dumps(event) + "\n" for event in EDGES))), harness.rejections) == (
        2,
        [],
    )
    assert harness.export_events() == EDGES


@pytest.mark.parametrize("block_bytes", [20, 1 << 20])
def test_csv_with_text_and_label_columns_across_block_sizes(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("hinstream.stream.files.text_file.BLOCK_BYTES", block_bytes)
    harness = FileHarness(tmp_path / "papers.csv")
    harness.read_file('node,text,label,note\npaper:1,"Two\nlines, ""quoted""",db,x\npaper:2,5" disks,,\n')
    assert harness.export_events() == [
        make_text("paper:1", 'Two\nlines, "quoted"', field="text"),
        make_text("paper:2", '5" disks', field="text"),
        make_label("paper:1", "db"),
    ]
    assert harness.engine.view.stats()["unknown_fields"] == {"note": 1}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"a:1,a:2,r,1,01/02/2001", "write the year first"),
        (b'a:1,a:2,r,"1,234",', "decimals or thousands"),
        (b"a:1,a:2,r,nan,", "from 1e-9 to 1e9"),
        (b"a:1,a:2,r,1,,stray", "6 cells and the header 5"),
        (b"a:1", "`dst` is missing"),
        (b"a:Jos\xe9,a:2,r,,", "not UTF-8"),
        (b'a:1,"a:2,r,,', "never closed"),
        (b"a:1," + b"x" * 10_000_000, "limit of 900 KiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_row_is_rejected_with_line_number(tmp_path, row, cause):
    harness = FileHarness(tmp_path / "edges.csv")
    header, first_row, last_row = CANONICAL_CSV.encode().splitlines()
    harness.read_file(b"\n".join([header, first_row, row, last_row, b""]))
    assert [(rejection.position, cause in rejection.reason) for rejection in harness.rejections] == [(3, True)]
    assert harness.export_events() == EDGES
    assert (harness.read_file(), harness.rejections) == (0, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,class\n1,db\n", "no recognized header"),
        (CANONICAL_CSV.encode("utf-16"), "not UTF-8"),
        (b"\x1f\x8bjunk" * 9, "cannot read"),
    ],
)
def test_unreadable_file_error_names_cause(tmp_path, content, cause):
    with pytest.raises(HinstreamError, match=cause):
        FileHarness(tmp_path / "labels.csv").read_file(content)


def test_appended_file_resumes_and_edited_file_is_reread(tmp_path, caplog):
    harness = FileHarness(write_events(tmp_path / "a.jsonl", [make_node("n:1", name="old"), make_node("n:2")]))
    assert (harness.read_file(), harness.read_file()) == (2, 0)
    assert harness.read_file('{"kind":"node","node":"n:3"}\nbad\n', "ab") == 1
    assert [rejection.position for rejection in harness.rejections] == [4]
    assert not caplog.text
    assert harness.read_file(harness.path.read_text().replace("old", "new")) == 3
    assert "read again from the start" in caplog.text
    assert make_node("n:1", name="new") in harness.export_events()


def test_incomplete_last_line_is_reported_and_read_when_complete(tmp_path, caplog):
    harness = FileHarness(tmp_path / "a.jsonl")
    assert (harness.read_file('{"kind":"node","node":"n:1"}\n{"kind":"no'), harness.rejections) == (1, [])
    assert "line 2 is unfinished" in caplog.text
    assert (harness.read_file('de","node":"n:2"}', "ab"), harness.read_file("\nbad\n", "ab")) == (1, 0)
    assert [rejection.position for rejection in harness.rejections] == [3]


def test_partially_written_csv_row_is_corrected(tmp_path):
    harness = FileHarness(tmp_path / "labels.csv")
    assert harness.read_file("node,label\npaper:1") == 0
    harness.read_file(",data", "ab")
    harness.read_file(" mining\n", "ab")
    assert harness.export_events() == [make_label("paper:1", "data mining")]


def test_truncated_gzip_file_resumes_when_complete(tmp_path, caplog):
    compressed = gzip.compress("".join(json.dumps(make_node(f"n:{n * n}")) + "\n" for n in range(2000)).encode())
    harness = FileHarness(tmp_path / "a.jsonl.gz")
    first_count = harness.read_file(compressed[: len(compressed) // 2])
    assert 0 < first_count < 2000
    assert "ends early" in caplog.text
    assert (harness.read_file(compressed), harness.rejections) == (2000 - first_count, [])
