"""The rules of docs/events.md."""

import json
import random

import numpy as np
import pytest

from hinstream.state.graph.updates import EventKind
from hinstream.stream import Engine
from hinstream.stream.events.lines import LineBlock
from hinstream.stream.events.validation import validate_events
from hinstream.stream.formats.arrow_json import ArrowJsonDecoder
from hinstream.stream.formats.jsonl import JsonLinesFormat
from support.events import ManualClock, generate_random_events, make_delete, make_edge, make_label, make_node, make_text

AUTHOR, PAPER = "author:a", "paper:p"


def run_engine(*batches, **settings):
    engine = Engine(clock=ManualClock(), **settings)
    engine.windows = [window for events in batches for window in engine.send(events) + engine.flush()]
    return engine


def export_events(*batches, **settings):
    return list(run_engine(*batches, **settings).view.export())


def test_edge_may_precede_its_nodes():
    events = [make_edge(AUTHOR, PAPER, ts=3), make_node(AUTHOR, name="A1", ts=1), make_node(PAPER, ts=2)]
    assert export_events(events[:1], events[1:]) == export_events(events[::-1])
    assert run_engine(events[:1]).view.stats()["nodes"] == {"author": 1, "paper": 1}


def test_redundant_deletes_are_not_rejected():
    engine = run_engine(
        [make_edge(AUTHOR, PAPER)],
        [make_delete(make_node(AUTHOR))],
        [make_delete(make_edge(AUTHOR, PAPER))] * 2,
        [make_delete(make_edge(AUTHOR, PAPER))],
    )
    stats = engine.view.stats()
    assert (stats["nodes"], stats["edges"], stats["rejected"]) == ({}, {}, 0)


def test_duplicate_events_are_idempotent():
    events = [
        make_edge(AUTHOR, PAPER, ts=1),
        make_edge("author:b", PAPER, ts=1),
        make_text(PAPER, "graph", ts=1),
        make_label(PAPER, "db", ts=1),
    ]
    engine = run_engine(events, events, similar=["APA"], classify=["paper"])
    assert list(engine.view.export()) == export_events(events)
    assert (len(engine.windows[-1].similar), len(engine.windows[-1].classes)) == (0, 0)


def test_only_ids_and_labels_are_case_sensitive():
    events = [{"Kind": "EDGE", "REL": "Writes", "src": "Author:A1", "dst": " PAPER:x:Y", "op": "Upsert"}]
    assert export_events(events) == [make_edge("author:A1", "paper:x:Y", weight=1)]


def test_node_event_replaces_name_and_attributes():
    assert export_events([make_node(AUTHOR, name="A1", attrs={"k": 1})], [make_node(AUTHOR, attrs={"j": True})]) == [
        make_node(AUTHOR, attrs={"j": True})
    ]


def test_records_give_parallel_edges_that_are_deleted_together():
    orders = [
        make_edge(AUTHOR, PAPER, record=1, weight=2),
        make_edge(AUTHOR, PAPER, record="2"),
        make_edge("author:b", PAPER, record=1, weight=3),
    ]
    engine = run_engine(orders)
    assert engine.view.similar(AUTHOR, "APA")["score"].to_pylist() == [1]
    assert export_events(orders, [{"kind": "edge", "op": "delete", "record": "1"}]) == [
        make_edge(AUTHOR, PAPER, record="2", weight=1)
    ]


def test_since_is_the_earliest_time_of_continuous_existence():
    def get_since(*batches):
        return export_events(*batches)[0].get("since")

    assert get_since([make_edge(AUTHOR, PAPER, ts=10)]) is None
    assert get_since([make_edge(AUTHOR, PAPER, ts=10)], [make_edge(AUTHOR, PAPER, ts=20)]) == "1970-01-01T00:00:10Z"
    assert get_since([make_edge(AUTHOR, PAPER, ts=20), make_edge(AUTHOR, PAPER, ts=5)]) == "1970-01-01T00:00:05Z"
    assert get_since([make_edge(AUTHOR, PAPER, ts=20, since=7)]) == "1970-01-01T00:00:07Z"
    assert (
        get_since(
            [
                make_edge(AUTHOR, PAPER, ts=10),
                make_delete(make_edge(AUTHOR, PAPER, ts=15)),
                make_edge(AUTHOR, PAPER, ts=20),
            ]
        )
        is None
    )
    assert (
        get_since(
            [make_edge(AUTHOR, PAPER, ts=10), make_delete(make_node(AUTHOR, ts=15)), make_edge(AUTHOR, PAPER, ts=20)]
        )
        is None
    )


def test_tombstone_is_purged_after_remember_deletes():
    batches = (
        [make_delete(make_edge(AUTHOR, PAPER, ts=10))],
        [make_node(PAPER, ts=100)],
        [make_edge(AUTHOR, PAPER, ts=5)],
    )
    assert run_engine(*batches).view.stats()["edges"] == {}
    assert run_engine(*batches, remember_deletes="1m").view.stats()["edges"] == {"writes": 1}


def test_undated_event_ranks_at_the_latest_time_and_never_expires():
    events = [
        make_edge(AUTHOR, PAPER, ts=50, weight=2),
        make_edge(AUTHOR, PAPER, weight=3),
        make_edge(AUTHOR, PAPER, ts=49, weight=4),
        make_node(AUTHOR, ts=10**6),
    ]
    assert export_events(events, retain="1s")[0]["weight"] == 3
    assert (
        export_events([make_edge(AUTHOR, PAPER, weight=3), make_edge(AUTHOR, PAPER, ts=-5, weight=4)])[0]["weight"] == 4
    )


def test_labels_neither_expire_nor_advance_event_time():
    kinds = [
        event["kind"]
        for event in export_events([make_edge(AUTHOR, PAPER, ts=1), make_label(PAPER, "db", ts=10**6)], retain="1m")
    ]
    assert kinds == ["edge", "label"]
    assert (
        export_events([make_label(PAPER, "db", ts=1), make_node(AUTHOR, ts=10**6)], retain="1m")[0]["kind"] == "label"
    )


def test_event_time_is_clamped_to_the_clock():
    now = ManualClock()()
    engine = run_engine([make_edge(AUTHOR, PAPER, ts=now - 10), make_node(AUTHOR, ts=now + 80_000)], retain="1m")
    assert engine.view.stats()["edges"] == {"writes": 1}


@pytest.mark.parametrize(
    "ts",
    [
        988675200,
        988675200000,
        "988675200",
        "2001-05-01",
        "2001-05-01T02:00:00+02:00",
        "2001-05-01t00:00:00z",
        "2001-05-01 00:00",
        "2001/05/01",
        "1 May 2001",
        "May 1, 2001",
        "2001-05",
    ],
)
def test_equivalent_time_notations(ts):
    assert export_events([make_node(AUTHOR, ts=ts)]) == [make_node(AUTHOR, ts="2001-05-01T00:00:00Z")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{not json}", "not JSON"),
        ("[1]", "not a JSON object"),
        (b'{"kind":"node","node":"a:\xff"}', "not UTF-8"),
        ('{"kind":"node","node":"a:1","x":' + "[" * 100_000 + "]" * 100_000 + "}", "nested too deeply"),
        ('{"kind":"edge","rel":"r","src":"a:1","dst":"a:2","weight":NaN}', "not JSON"),
        (make_edge(AUTHOR, PAPER, weight=float("nan")), "not JSON"),
        ({"node": AUTHOR}, "`kind` is missing"),
        ({"kind": "vertex", "node": AUTHOR}, "`kind` is 'vertex'"),
        (make_node(AUTHOR, op="remove"), "`op` is 'remove'"),
        (make_node("a1"), "must be type:id"),
        (make_node("author:"), "must be type:id"),
        (make_node(7), "`node` is 7; it must be text"),
        (make_node("Word:x"), "built in"),
        (make_node("a:" + "x" * 1025), "limit of 1 KiB"),
        (make_node(AUTHOR, attrs={"k": {"deep": 1}}), "flat object"),
        ({"kind": "edge", "rel": "r", "src": AUTHOR}, "`dst` is missing"),
        ({"kind": "edge", "src": AUTHOR, "dst": PAPER}, "`rel` is missing"),
        ({"kind": "edge", "op": "delete"}, "`src` is missing"),
        *[(make_edge(AUTHOR, PAPER, weight=weight), "from 1e-9 to 1e9") for weight in (0, -1, 2e9)],
        (make_edge(AUTHOR, PAPER, weight="heavy"), "must be a number"),
        ({"kind": "text", "node": PAPER}, "`text` is missing"),
        (make_label(PAPER, ""), "`label` is missing"),
        (make_text(PAPER, "x" * 921_600), "limit of 900 KiB"),
        (make_node(AUTHOR, ts="soon"), "is not a time"),
        (make_node(AUTHOR, ts="2001-13-01"), "is not a time"),
        (make_node(AUTHOR, ts="01/02/2001"), "could be 2001-01-02 or 2001-02-01"),
        (make_node(AUTHOR, ts=-1e18), "before the year 1"),
        (make_node(AUTHOR, ts=True), "must be a date or a number"),
        *[(make_node(AUTHOR, ts=ts), "ahead of the clock") for ts in ("2999-01-01", 1e300, 10**30)],
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_event_is_rejected_and_other_events_are_applied(line, cause):
    engine = run_engine([make_node("author:first", ts=1), line, make_node("author:last", ts=2)])
    (rejection,) = engine.windows[0].rejections
    assert cause in rejection.reason
    assert rejection.position == 2
    assert 0 < len(rejection.raw.encode()) <= 4100
    assert [event["node"] for event in engine.view.export()] == ["author:first", "author:last"]


@pytest.mark.parametrize(
    ("make_event", "limit", "cause"),
    [
        (lambda n: make_node(f"t{n}:x"), 256, "256 node types"),
        (lambda n: make_edge("t0:x", f"t{n}:x"), 256, "256 node types"),
        (lambda n: make_edge(AUTHOR, PAPER, f"r{n}"), 1024, "1,024 relations"),
        (lambda n: make_label(f"paper:{n}", f"c{n}"), 10_000, "10,000 classes"),
    ],
)
def test_event_over_cardinality_limit_is_rejected(make_event, limit, cause):
    engine = run_engine([make_event(n) for n in range(limit + 1)], [make_event(0), make_event(limit)])
    assert [(window.marker.events, window.marker.rejected) for window in engine.windows] == [(limit, 1), (1, 1)]
    assert cause in engine.windows[0].rejections[0].reason
    assert len(list(engine.view.export())) == limit


def test_unknown_fields_are_counted_by_name():
    lines = [json.dumps(make_edge(AUTHOR, PAPER, wieght=2))] * 3 + [
        json.dumps(make_node(AUTHOR, **{f"f{n}": None})) for n in range(200)
    ]
    unknown = run_engine(lines[:2], lines[2:]).view.stats()["unknown_fields"]
    assert (unknown["wieght"], unknown["f0"], sum(unknown.values())) == (3, 1, 203)
    assert len(unknown) <= 101


def test_memory_is_bounded_under_new_ids_and_words():
    def measure_bytes(part):
        if isinstance(part, dict | list):
            return sum(map(measure_bytes, part.values() if isinstance(part, dict) else part))
        return measure_bytes(vars(part)) if hasattr(part, "freeze") else getattr(part, "nbytes", 0)

    engine, sizes = Engine(window="1s", retain="5s", similar=["APWPA"], classify=["paper"], clock=ManualClock()), []
    for second in range(200):
        papers = [f"paper:{second}-{n}" for n in range(20)]
        events = [make_edge(f"author:{paper}", paper, record=paper) for paper in papers]
        events += [make_text(paper, f"w{second}x{n} all{second}", field=paper) for n, paper in enumerate(papers)]
        engine.send(event | {"ts": second} for event in [*events, make_delete(make_node(f"ghost:{second}"))])
        sizes.append(measure_bytes(engine.state))
    assert max(sizes[100:]) <= 1.1 * max(sizes[:50])
    assert engine.view.network.nodes.size < 1000


@pytest.mark.parametrize("seed", range(4))
def test_arrow_decoder_matches_struct_decoder(seed, monkeypatch):
    def parse_events(lines, min_arrow_line_count):
        monkeypatch.setattr("hinstream.stream.formats.jsonl._MIN_ARROW_LINE_COUNT", min_arrow_line_count)
        parsed = JsonLinesFormat().parse_lines(LineBlock.from_lines(lines))
        events = validate_events(parsed.fields, 10**15)
        accepted = events[np.flatnonzero(events.kind != EventKind.REJECTED)]
        return (
            [column.tolist() for column in vars(accepted).values()],
            parsed.fields.rejection_reasons,
            parsed.first_lines.tolist(),
        )

    rng, arrow_block_count = random.Random(seed), 0
    events = [event for event in generate_random_events(seed, 600) if "attrs" not in event]
    mutations = [b"NaN", b"null", b"}{", b"\xff", b"\\ud800", b"\\udc00", b'"', b",", b"\r", b"-", b"1e999", b"\0", b""]
    for first in range(0, len(events), 3):
        part = [event | {"ts": "2001-01-01T00:00:00Z"} if seed % 2 else event for event in events[first : first + 3]]
        lines = [json.dumps(event, ensure_ascii=False).encode() for event in part]
        offset = rng.randrange(len(lines[0]))
        lines[0] = lines[0][:offset] + rng.choice(mutations) + lines[0][offset + rng.randrange(3) :]
        arrow_block_count += ArrowJsonDecoder().decode_lines(LineBlock.from_lines(lines)) is not None
        assert parse_events(lines, 1) == parse_events(lines, 100), lines
    assert arrow_block_count > 10
