"""The events that a mapping produces from rows and records, for every kind of source."""

import gzip
import json
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hinstream.consumers import Pipeline
from hinstream.state import HinstreamError, UsageError
from hinstream.stream import Engine, Settings
from support.events import make_edge, make_label, make_node, make_text

PAPERS = {
    "key": "paper_id",
    "time": "date",
    "split": {"authors": "|"},
    "missing": "unknown",
    "nodes": {
        "paper": {"id": "paper_id", "text": "título", "label": "area", "attrs": ["score", "code"]},
        "author": {"id": "authors"},
    },
    "edges": [{"src": "author", "rel": "writes", "dst": "paper", "weight": "score"}],
}
CANONICAL_CSV = (
    "paper_id,título,authors,area,score,code,date\n"
    "007,Joins,é1| b,db,1.5,1e5,2001-02-13\n"
    "1e5,,UNKNOWN,,2,007,2001-03-14\n"
)
COLUMNS = {
    "paper_id": ["007", "1e5"],
    "título": ["Joins", None],
    "authors": ["é1| b", "UNKNOWN"],
    "area": ["db", None],
    "score": [1.5, 2.0],
    "code": ["1e5", "007"],
    "date": [date(2001, 2, 13), date(2001, 3, 14)],
}
ROWS = pa.table(COLUMNS).to_pylist()
EVENT_TIME = {"ts": "2001-02-13T00:00:00Z"}
EXPECTED = [
    make_node("paper:007", attrs={"score": 1.5, "code": "1e5"}, **EVENT_TIME),
    *(
        make_edge(author, "paper:007", record="papers:007", weight=1.5, **EVENT_TIME)
        for author in ("author:é1", "author:b")
    ),
    make_text("paper:007", "Joins", field="título", **EVENT_TIME),
    make_label("paper:007", "db", **EVENT_TIME),
    make_node("paper:1e5", attrs={"score": 2, "code": "007"}, ts="2001-03-14T00:00:00Z"),
]


def read_mapped_file(path, content=None, **mappings):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    engine = Engine(mapping=mappings or {"papers": PAPERS})
    rejections = [rejection for window in engine.read(path) for rejection in window.rejections]
    return list(engine.view.export()), [(rejection.position, rejection.reason) for rejection in rejections]


def map_records(records, **mapping):
    """Return the events without their `record`, and the reason of each rejection."""
    engine = Engine()
    windows = engine.send(records, mapping) + engine.flush()
    events = [{name: value for name, value in event.items() if name != "record"} for event in engine.view.export()]
    return events, [rejection.reason for window in windows for rejection in window.rejections]


@pytest.mark.parametrize(
    "content",
    [
        CANONICAL_CSV,
        CANONICAL_CSV.rstrip(),
        "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
        CANONICAL_CSV.replace(",", "\t"),
        CANONICAL_CSV.replace(",", ";").replace("1.5", "1,5").replace("2001-02-13", "13.02.2001"),
        CANONICAL_CSV.replace("1.5", '"1,5"').replace("2001-03-14", "14 March 2001").replace("2001-02-13", "20010213"),
        "Our papers\n\n"
        + CANONICAL_CSV.replace("paper_id,título", "Paper ID,TI\u0301TULO").replace("\n", "\n,,,,,,\n\n"),
        CANONICAL_CSV + CANONICAL_CSV,
        CANONICAL_CSV.replace("paper_id", '"paper\nid"'),
        CANONICAL_CSV.replace("\n", ",,\n"),
        gzip.compress(CANONICAL_CSV.encode(), mtime=0),
        "".join(json.dumps(row, default=str) + "\n" for row in ROWS),
        json.dumps([{name.upper(): value for name, value in row.items()} for row in ROWS], default=str, indent=2),
    ],
    ids=range(13),
)
def test_text_file_variants_give_identical_events(tmp_path, content):
    assert read_mapped_file(tmp_path / "papers.txt", content) == (EXPECTED, [])


def test_parquet_and_excel(tmp_path):
    pq.write_table(pa.table(COLUMNS | {"authors": [["é1", "b"], None]}), tmp_path / "papers.parquet")
    assert read_mapped_file(tmp_path / "papers.parquet") == (EXPECTED, [])
    workbook = pytest.importorskip("openpyxl").Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("data")
    for row in (
        ["Our papers"],
        [],
        list(COLUMNS),
        *(list(row.values()) for row in ROWS),
        ["Total", None, None, None, 3.5],
    ):
        sheet.append(row)
    workbook.save(tmp_path / "papers.xlsx")
    assert read_mapped_file(tmp_path / "papers.xlsx") == (
        EXPECTED,
        [(6, "the row looks like the table's total, and not like a record")],
    )


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_python_tables_in_memory_and_through_the_log(tmp_path, library):
    module = pytest.importorskip(library)
    make_table = getattr(module, "DataFrame", pa.table)
    table = make_table(COLUMNS).set_index("paper_id") if library == "pandas" else make_table(COLUMNS)
    if library == "polars":
        table = table.cast({"area": module.Categorical})
    labels = make_table({"node": ["paper:x"], "label": [7], "ts": [datetime(2002, 1, 1)]})
    expected = [*EXPECTED, make_label("paper:x", "7", ts="2002-01-01T00:00:00Z")]
    engine, pipeline = Engine(mapping={"papers": PAPERS}), Pipeline(tmp_path, mapping={"papers": PAPERS})
    for receiver in engine, pipeline:
        receiver.send(table)
        receiver.send(labels)
    engine.flush()
    pipeline.close(finish=False)
    with Pipeline(tmp_path) as recovered:
        assert list(recovered.view.export()) == list(engine.view.export()) == expected


@pytest.mark.parametrize("make_input", [list, pa.Table.from_pylist])
def test_fields_of_one_array_element_remain_associated(make_input):
    items = [
        {"sku": "a", "n": 2, "makers": [{"id": 1}, {"id": 2}], "info": {"name": 'The "A"', "tags": ["x", "y"]}},
        {"sku": None, "n": 9, "makers": [{"id": 3}], "info": None},
        {"sku": "b", "n": 0, "makers": [], "info": {"name": "B", "tags": []}},
        {"sku": "a", "n": 3, "makers": None, "info": None},
    ]
    events, rejected = map_records(
        make_input([{"head": {"id": 7}, "items": items}, {"head": {"id": 8}, "items": []}]),
        key="head.id",
        nodes={
            "order": {"id": "head.id"},
            "product": {"id": "items[].sku", "name": "items.info.name", "text": "items.info.tags"},
            "maker": {"id": "items.makers.id"},
        },
        edges=[
            {"src": "order", "rel": "holds", "dst": "product", "weight": "items.n"},
            {"src": "maker", "rel": "makes", "dst": "product"},
        ],
    )
    assert not rejected
    assert events == [
        make_node("product:a", name='The "A"'),
        make_node("product:b", name="B"),
        make_edge("order:7", "product:a", "holds", weight=5),
        *(make_edge(f"maker:{number}", "product:a", "makes", weight=1) for number in (1, 2)),
        make_text("product:a", "x\ny", field="items.info.tags"),
    ]


def test_two_lists_of_one_role_are_aligned_by_index():
    rows = [{"ids": "1;;3", "names": "A;B;C"}, {"ids": "4;5", "names": "D"}, {"ids": "", "names": ""}]
    events, rejected = map_records(rows, split={"ids": ";", "names": ";"}, nodes={"n": {"id": "ids", "name": "names"}})
    assert events == [make_node("n:1", name="A"), make_node("n:3", name="C")]
    assert ["one entry for each id" in rejected[0], "gives no edge" in rejected[1]] == [True, True]


@pytest.mark.parametrize(
    ("cell", "time_format", "expected"),
    [
        *((cell, None, "2001-01-01T00:00:00Z") for cell in (2001, 2001.0, "2001.0", "Jan 2001")),
        *((cell, None, "2001-09-09T01:46:40Z") for cell in (10**9, 10**12, 10**15, "2001-09-09 03:46:40+02:00")),
        ("01/02/2001", "%d/%m/%Y", "2001-02-01T00:00:00Z"),
        (11354, "days", "2001-02-01T00:00:00Z"),
        ("01/02/2001", None, "could be 2001-01-02 or 2001-02-01; write the year first, or set time_format"),
        ("02/13/2001", "%d/%m/%Y", "does not fit"),
        (36923, None, "is no year or date"),
        (2999, None, "ahead of the clock"),
        (10**19, "days", "outside the calendar"),
    ],
)
def test_time_notations(cell, time_format, expected):
    nodes = {"n": {"id": "id", "name": "id"}}
    events, rejected = map_records([{"id": 1, "at": cell}], time="at", time_format=time_format, nodes=nodes)
    assert expected in (rejected[0] if rejected else events[0]["ts"])


def test_column_of_years_in_event_table_is_read_as_dates(tmp_path):
    assert read_mapped_file(tmp_path / "labels.csv", "node,label,ts\na:1,x,1999\n")[0] == [
        make_label("a:1", "x", ts="1999-01-01T00:00:00Z")
    ]


def test_debezium_changes():
    def make_change(op, before=None, after=None):
        return {"before": before, "after": after, "source": {"table": "t"}, "op": op, "ts_ms": 1}

    changes = [
        *(make_change("r", after={"id": number, "name": "old"}) for number in (1, 2, 3)),
        {"schema": {}, "payload": make_change("u", after={"id": 1, "name": "new"})},
        make_change("d", before={"id": 2, "name": None}),
        make_change("t"),
    ]
    events, (cause,) = map_records(changes, key="id", nodes={"n": {"id": "id", "name": "name"}})
    assert {event["node"]: event["name"] for event in events} == {"n:1": "new", "n:3": "old"}
    assert "`op` 't'" in cause


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b'9,,a,,"1,234",,', "decimals or thousands"),
        (b"9,,a,,many,,", "'many' is not a number"),
        (b"```", "one cell"),
        (b",,a,,,,", "the key `paper_id` is empty"),
        (b"9,,Jos\xe9,,,,", "not UTF-8"),
        (b"9,," + b"a" * 2000 + b",,,,", "limit of 1 KiB"),
        (b"9,," + b"a|" * 100_001 + b",,,,", "more than 100,000 `writes` edges"),
    ],
    ids=range(7),
)
def test_invalid_row_is_rejected_entirely_with_its_line_number(tmp_path, row, cause):
    header, first, last = CANONICAL_CSV.encode().splitlines()
    events, ((line, reason),) = read_mapped_file(tmp_path / "papers.csv", b"\n".join([header, first, row, last]))
    assert (events, line, cause in reason) == (EXPECTED, 3, True)


@pytest.mark.parametrize(
    ("name", "content", "mappings", "cause"),
    [
        ("a.csv", CANONICAL_CSV.replace("authors", "autors"), {}, "no column 'authors'.*did you mean 'autors'"),
        ("a.csv", CANONICAL_CSV.replace("date\n", "date,Area\n"), {}, "two columns named 'area'"),
        ("a.csv", CANONICAL_CSV.encode("latin-1"), {}, "not UTF-8"),
        ("a.csv", "x,y\n1,2\n", {}, "fits no mapping"),
        ("a.csv", CANONICAL_CSV, {"one": PAPERS, "two": PAPERS}, "set `files`"),
        ("a.json", '[{"paper_id": 1},', {}, "neither JSON Lines"),
        ("a.parquet", "PAR1 and so on", {}, "as Parquet"),
        ("a.xlsx", b"PK\x03\x04 and so on", {}, "as a workbook"),
    ],
    ids=range(8),
)
def test_unreadable_file_error_names_the_cause(tmp_path, name, content, mappings, cause):
    with pytest.raises(HinstreamError, match=cause):
        read_mapped_file(tmp_path / name, content, **mappings)


def test_file_name_selects_the_mapping(tmp_path):
    mappings = {"drafts": PAPERS | {"files": "draft*"}, "papers": PAPERS | {"files": "*.csv"}}
    assert read_mapped_file(tmp_path / "all.csv", CANONICAL_CSV, **mappings) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"nodes": {"paper": {"id": "x", "lable": "y"}}},
            "'lable' in mapping.papers.nodes.paper; did you mean 'label'",
        ),
        ({"edges": [{"src": "autor", "rel": "r", "dst": "paper"}]}, "did you mean 'author'"),
        ({"split": {"author": ";"}}, "did you mean 'authors'"),
        ({"time_format": "second"}, "did you mean 'seconds'"),
        ({"key": [], "deleted": "gone"}, "needs `key`"),
        ({"nodes": {"word": {"id": "x"}}}, "cannot be a type"),
        (
            {"nodes": PAPERS["nodes"] | {"Author": {"id": "x"}}},
            "nodes.Author: it differs only in letter case from 'author'",
        ),
        ({"edges": [{"src": "author", "rel": "é" * 513, "dst": "paper"}]}, r"edges\[0\].rel: .* 1 KiB"),
        ({"time": " "}, "time: a column's name is empty"),
    ],
)
def test_invalid_mapping_is_rejected(change, cause):
    with pytest.raises(UsageError, match=cause):
        Settings().replace_values(mapping={"papers": PAPERS | change})
