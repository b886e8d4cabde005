"""Debezium's TOAST placeholders, deletes without a full row, and logical types."""

import base64
import json
import random

import pytest

from hinstream.stream import Engine
from support.events import make_node, split_randomly
from support.readers import FIXTURES, load_mappings, read_files, send_records

PLACEHOLDER = "__debezium_unavailable_value"
ARTICLES = {
    "key": "id",
    "split": {"keywords": "|"},
    "nodes": {
        "article": {"id": "id", "name": "title", "text": "body", "label": "area", "attrs": ["views", "image"]},
        "author": {"id": "author", "text": "biography"},
        "tag": {"id": "tags", "name": "tag_names"},
        "keyword": {"id": "keywords"},
        "item": {"id": "items.sku", "name": "items.name"},
        "cited": {"id": "references", "type": "article"},
        "file": {"id": "files"},
    },
    "edges": [
        {"src": "author", "rel": "writes", "dst": "article"},
        {"src": "author", "rel": "uses", "dst": "tag", "weight": "views"},
        {"src": "keyword", "rel": "marks", "dst": "article"},
        {"src": "article", "rel": "holds", "dst": "item", "weight": "items.count"},
        {"src": "article", "rel": "cites", "dst": "cited"},
        {"src": "article", "rel": "has", "dst": "file"},
    ],
}
PLACEHOLDER_FORMS = {
    **dict.fromkeys(["title", "body", "area", "biography", "keywords"], (PLACEHOLDER,)),
    **dict.fromkeys(["tags", "tag_names"], ([PLACEHOLDER],)),
    "image": (base64.b64encode(PLACEHOLDER.encode()).decode(), PLACEHOLDER.encode().hex()),
    "items": (PLACEHOLDER, {PLACEHOLDER: PLACEHOLDER}),
    "references": (list(PLACEHOLDER.encode()), list(map(float, PLACEHOLDER.encode()))),
    "files": (["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],),
}


def make_change(operation, before=None, after=None, connector="postgresql"):
    return {"before": before, "after": after, "source": {"connector": connector}, "op": operation}


def make_article(rng, key):
    def sample_ids(prefix):
        return [f"{prefix}{key}{index}" for index in rng.sample(range(6), 3)]

    return {
        **{name: f"{name} {rng.randrange(9)}" for name in ("title", "body", "area", "image", "biography")},
        **{name: sample_ids(name) for name in ("tags", "tag_names", "files")},
        "id": key,
        "views": rng.randint(1, 9),
        "author": f"{key}-{rng.randrange(3)}",
        "keywords": "|".join(sample_ids("k")),
        "items": [{"sku": sku, "name": sku.upper(), "count": rng.randint(1, 4)} for sku in sample_ids("s")],
        "references": rng.sample(range(10, 20), 2),
    }


def export_sorted(engine):
    engine.flush()
    return sorted(json.dumps(event, sort_keys=True) for event in engine.view.export())


@pytest.mark.parametrize("has_envelope", [True, False])
def test_stream_with_placeholders_equals_stream_of_full_rows(has_envelope):
    rng, latest_rows, pairs = random.Random(has_envelope), {}, []
    for _ in range(80):
        row = make_article(rng, rng.randrange(3))
        unchanged = set(rng.sample([*PLACEHOLDER_FORMS], rng.randrange(8))) if row["id"] in latest_rows else set()
        unchanged |= {"tags", "tag_names"} if unchanged & {"tags", "tag_names"} else set()
        latest_rows[row["id"]] = row = row | {name: latest_rows[row["id"]][name] for name in unchanged}
        partial = row | {name: rng.choice(PLACEHOLDER_FORMS[name]) for name in sorted(unchanged)}
        pairs.append((row, make_change("u", after=partial) if has_envelope else partial))
    expected, actual = Engine(), Engine()
    for batch in split_randomly(pairs, 0, max_size=8):
        expected.send([row for row, _ in batch], ARTICLES)
        actual.send([partial for _, partial in batch], ARTICLES)
        assert export_sorted(actual) == export_sorted(expected)


def test_unchanged_text_and_tags_are_preserved():
    events, rejections = read_files(FIXTURES / "articles.jsonl", mappings=load_mappings("articles.toml"))
    assert not rejections
    assert make_node("article:1", attrs={"views": 2}) in events
    assert {event.get("dst") or event.get("text") for event in events} == {
        None,
        "tag:sea",
        "tag:ports",
        "tides and harbours",
    }


def test_placeholder_without_previous_version_is_empty():
    row = {"id": 1, "views": 2} | {name: forms[0] for name, forms in PLACEHOLDER_FORMS.items()}
    assert send_records([row], ARTICLES) == ([make_node("article:1", attrs={"views": 2})], [])


def test_unavailable_names_are_preserved_for_available_ids():
    mapping = {"key": "id", "nodes": {"tag": {"id": "tags", "name": "names"}}}
    rows = [{"id": 1, "tags": ["a", "b"], "names": names} for names in (["A", "B"], [PLACEHOLDER])]
    assert send_records(rows, mapping) == ([make_node("tag:a", name="A"), make_node("tag:b", name="B")], [])


@pytest.mark.parametrize("key", ["id", []])
def test_unresolvable_placeholder_is_rejected_and_previous_version_is_preserved(key):
    nodes = {"n": {"id": "id", "attrs": ["first"]}, "tag": {"id": ["first", "second"]}}
    mapping = {"key": key, "nodes": nodes, "edges": [{"src": "n", "rel": "has", "dst": "tag"}]}
    row = {"id": 1, "first": "a", "second": "b"}
    events, (reason,) = send_records([row, row | {"first": PLACEHOLDER, "second": "c"}], mapping)
    assert "REPLICA IDENTITY FULL" in reason
    assert events == send_records([row], mapping)[0]


def test_unchanged_list_over_expansion_limit_is_rejected():
    nodes = {"a": {"id": "left"}, "b": {"id": "right"}}
    mapping = {"key": "id", "nodes": nodes, "edges": [{"src": "a", "rel": "r", "dst": "b"}]}
    ids = [f"{index:0900}" for index in range(500)]
    first = {"id": 1, "left": ["x"], "right": ids}
    repeated = [first | {"right": [PLACEHOLDER]}] * 3
    events, (reason,) = send_records([first, *repeated, {"id": 1, "left": ids, "right": [PLACEHOLDER]}], mapping)
    assert (events, "limit of 64 MiB" in reason) == (send_records([first], mapping)[0], True)


def test_delete_with_only_the_primary_key_is_rejected():
    events, ((line, reason),) = read_files(FIXTURES / "writes.jsonl", mappings=load_mappings("writes.toml"))
    assert (len(events), line, "REPLICA IDENTITY FULL" in reason) == (3, 4, True)


@pytest.mark.parametrize(
    ("key", "change", "is_deleted"),
    [
        (["a", "b"], make_change("d", {"id": 7, "a": 0, "b": 0}), False),
        (["a", "b"], make_change("d", {"id": 7, "a": None, "b": ""}), False),
        (["a", "b"], {"id": 7, "a": 0, "b": 0, "__deleted": "true"}, False),
        (["a", "b"], make_change("d", {"id": 0, "a": 5, "b": 0}), False),
        (["a", "b"], make_change("d", {"id": 0, "a": 0, "b": 0}), True),
        (["a", "b"], make_change("d", {"id": 7, "a": 0, "b": 0, "price": 1.5}), True),
        (["a", "b"], make_change("d", {"id": 7, "a": 0, "b": 0}, connector="mysql"), True),
        (["a", "c"], make_change("d", {"id": 0, "a": 0, "c": 5}), True),
        (["id"], make_change("d", {"id": 0, "a": 0, "c": 5}), True),
    ],
)
def test_delete_with_zero_in_its_key(key, change, is_deleted):
    mapping = {"key": key, "deleted": "__deleted", "nodes": {"n": {"id": "c", "name": "c"}}}
    events, reasons = send_records([make_change("c", after={"id": 0, "a": 0, "b": 0, "c": 5}), change], mapping)
    assert len(events) == (not is_deleted)
    assert ["REPLICA IDENTITY FULL" in reason for reason in reasons] == [True] * (not is_deleted)


def test_update_that_changes_the_key_deletes_the_old_record():
    mapping = load_mappings("writes.toml")["writes"]
    rows = [{"id": 1, "author_id": author, "paper_id": 1} for author in (1, 2, 3)]
    changes = [
        make_change("c", after=rows[0]),
        make_change("u", *rows[:2]),
        make_change("t"),
        make_change("u", *rows[1:]),
    ]
    engine = Engine()
    (window,) = engine.send(changes, mapping) + engine.flush()
    assert [rejection.position for rejection in window.rejections] == [3]
    assert [event["src"] for event in engine.view.export()] == ["author:3"]


def test_decimals_and_dates_in_an_envelope():
    events, rejections = read_files(FIXTURES / "items.jsonl", mappings=load_mappings("items.toml"))
    expected = [(9.99, "2020-01-02"), (12.5, "2020-01-03"), (99, "2020-01-04")]
    assert ([tuple(event["attrs"].values()) for event in events], rejections) == (expected, [])


def wrap_value(schema, value):
    return {"schema": {"fields": [schema | {"field": "value"}]}, "payload": {"id": 1, "value": value}}


DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (DECIMAL, "/Bk=", -9.99),
        (DECIMAL, 9.99, 9.99),
        ({"type": "array", "items": DECIMAL}, ["A+c=", "AGQ="], "9.99, 1"),
        ({"name": "io.debezium.data.VariableScaleDecimal"}, {"scale": 3, "value": "A+c="}, 0.999),
        ({"name": "org.apache.kafka.connect.data.Date"}, -1, "1969-12-31"),
        ({"name": "io.debezium.time.Timestamp"}, 86_400_000, "1970-01-02T00:00:00Z"),
        ({"name": "io.debezium.time.MicroTimestamp"}, 10**15 + 1, "2001-09-09T01:46:40.000001Z"),
        ({"name": "io.debezium.time.NanoTimestamp"}, 10**18, "2001-09-09T01:46:40Z"),
        ({"name": "io.debezium.time.MicroTimestamp"}, 9223372036825200000, "infinity"),
        ({"name": "io.debezium.time.MicroTime"}, 3_723_000_000, "01:02:03"),
    ],
)
def test_logical_types(schema, value, expected):
    mapping = {"nodes": {"n": {"id": "id", "attrs": "value"}}}
    assert send_records([wrap_value(schema, value)], mapping) == ([make_node("n:1", attrs={"value": expected})], [])


@pytest.mark.parametrize("time_format", [None, "days"])
def test_logical_date_is_the_event_time(time_format):
    mapping = {"time": "value", "time_format": time_format, "nodes": {"n": {"id": "id", "name": "id"}}}
    (event,), _ = send_records([wrap_value({"name": "io.debezium.time.Date"}, 18263)], mapping)
    assert event["ts"] == "2020-01-02T00:00:00Z"


def test_random_envelopes_are_applied_or_rejected():
    rng = random.Random(0)
    keys = ["fields", "field", "name", "items", "parameters", "scale", "value", "op", "before", "after", "id", "source"]
    leaves = [None, 0, 1, 10**30, 1.5, "d", "A+c=", "id", PLACEHOLDER, DECIMAL["name"], "io.debezium.time.NanoTime"]

    def make_value(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice(leaves)
        members = {key: make_value(depth - 1) for key in rng.sample(keys, 4)}
        return members if rng.random() < 0.7 else list(members.values())

    records = [{"schema": make_value(3), "payload": make_value(2)} for _ in range(1000)]
    records += [wrap_value(DECIMAL | {"parameters": {"scale": scale}}, value) for scale in leaves for value in leaves]
    events, reasons = send_records(records, {"key": "id", "nodes": {"n": {"id": "id", "attrs": "value"}}})
    assert events
    assert any(reason.startswith("`value`: 'A+c=' is not a base64 decimal") for reason in reasons)
