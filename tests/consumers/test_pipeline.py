"""Feeds, checkpoints and recovery in one process. `close(finish=False)` simulates a crash."""

import json
import random

import pytest
from crc32c import crc32c

from hinstream.consumers import Pipeline
from hinstream.consumers.feeds.file_sink import FileSink
from hinstream.state import HinstreamError
from hinstream.stream import Engine, View
from support import oracle
from support.cli import assert_feeds_match_view, read_feed_file
from support.events import (
    ManualClock,
    generate_random_events,
    make_delete,
    make_edge,
    make_label,
    make_node,
    split_randomly,
    write_events,
)

APA, APWPA = "author-paper-author", "author-paper-word-paper-author"
SETTINGS = {"window": "20s", "similar": [APA, APWPA], "classify": ["paper"], "top_k": 3}


def run_pipeline(directory, *files, **settings):
    with Pipeline(directory, **settings) as pipeline:
        pipeline.read(*files)
    return pipeline.view


def read_feed_bytes(directory):
    return {path.name: path.read_bytes() for path in (directory / "feed").glob("*.jsonl")}


def test_records_match_the_documented_format(tmp_path):
    events = [
        make_edge("author:a", "paper:1"),
        make_edge("author:b\n", "paper:1"),
        make_edge("author:b\n", "paper:2", weight=2),
    ]
    with Pipeline(tmp_path, window="1d", similar=[APA], classify=["paper"]) as pipeline:
        pipeline.send([make_node("paper:lone", ts="2001-01-01"), *events, make_label("paper:1", "db"), "oops"])
        pipeline.flush()
        pipeline.send([make_delete(make_node("author:a")), make_delete(make_node("paper:lone"))])
    classes, similar, (first, *_, last) = (read_feed_file(tmp_path, name) for name in ("classes", "similar", "windows"))
    common = {"previous": None, "window": 1}
    assert {"node": "paper:1", "label": "db", "confidence": 1, "top": {"db": 1}, "given": True, **common} in classes
    assert {"node": "paper:lone", "label": None, "confidence": 0, "top": {}, "given": False, **common} in classes
    assert any(record.get("deleted") and record["node"] == "paper:lone" for record in classes)
    peers = [{"node": "author:b\n", "score": 0.33333334}]
    assert {"node": "author:a", "path": APA, "similar": peers, "window": 1} in similar
    assert similar[-1].keys() == {"node", "path", "deleted", "window"}
    expected = {"window": 1, "start": "2001-01-01T00:00:00Z", "end": "2001-01-02T00:00:00Z", "events": 5, "rejected": 1}
    assert first.items() >= expected.items()
    assert first["network"] == last["network"]
    (rejected,) = read_feed_file(tmp_path, "rejected")
    assert (rejected["source"], rejected["position"], rejected["raw"]) == ("python", 6, "oops")


def test_rereading_unchanged_files_is_idempotent(tmp_path):
    events = write_events(tmp_path / "a.jsonl", [*generate_random_events(0), "a bad last record"])
    run_pipeline(tmp_path / "d", events, **SETTINGS)
    before = read_feed_bytes(tmp_path / "d"), sorted((tmp_path / "d").rglob("*"))
    view = run_pipeline(tmp_path / "d", events)
    assert (read_feed_bytes(tmp_path / "d"), sorted((tmp_path / "d").rglob("*"))) == before
    assert len(read_feed_file(tmp_path / "d", "rejected")) == view.stats()["rejected"] == 1
    assert_feeds_match_view(tmp_path / "d", View.open(tmp_path / "d"))


@pytest.mark.parametrize("seed", range(6))
def test_acknowledged_sends_are_processed_exactly_once_across_crashes(tmp_path, seed):
    rng, events = random.Random(seed), generate_random_events(seed, 500, size=12)
    retain = {"default": 150} if seed % 2 else None
    pipeline = Pipeline(tmp_path, retain=retain and "150s", remember_deletes="forever", **SETTINGS)
    for batch in split_randomly(events, seed, max_size=60):
        pipeline.send([*batch, "bad"])
        if rng.random() < 0.3:
            pipeline.checkpoint(wait=True)
        if rng.random() < 0.4:
            pipeline.close(finish=False)
            for name in "similar", "windows":
                with (tmp_path / "feed" / f"{name}.jsonl").open("a") as file:
                    file.write(
                        '{"node":"x:1","path":"p","window":999}\n{"node":"torn' if name == "similar" else '{"win'
                    )
            pipeline = Pipeline(tmp_path)
    pipeline.close()
    view, markers = View.open(tmp_path), read_feed_file(tmp_path, "windows")
    assert oracle.normalize_events(view.export()) == oracle.normalize_events(
        oracle.compute_active_events(events, retain).values()
    )
    assert sum(marker["events"] for marker in markers) == view.stats()["events"] == len(events)
    assert (
        len(read_feed_file(tmp_path, "rejected"))
        == view.stats()["rejected"]
        == len(list(split_randomly(events, seed, 60)))
    )
    assert_feeds_match_view(tmp_path, view)


def test_changed_settings_publish_only_differences_and_are_saved(tmp_path):
    events = write_events(tmp_path / "a.jsonl", generate_random_events(1, 500, size=15))
    run_pipeline(tmp_path / "d", events, **SETTINGS)
    changes = [{"similar": [APWPA, "paper-author-paper"]}, {"top_k": 2}, {"stem": "english"}, {"retain": "100s"}]
    settings = dict(SETTINGS)
    for change in [
        *changes,
        {"classify": ["author"]},
        {"method": "sampled"},
        {"min_confidence": 0.9},
        {"classify": []},
    ]:
        settings |= change
        view = run_pipeline(tmp_path / "d", events, **change)
        assert_feeds_match_view(tmp_path / "d", view)
        reference_engine = Engine(clock=ManualClock(), **settings | {"classify": []})
        list(reference_engine.read(events))
        order = [("path", "ascending"), ("node", "ascending")]
        assert view.materialize_similar().sort_by(order) == reference_engine.view.materialize_similar().sort_by(order)


def test_new_sink_or_deleted_feed_file_receives_the_full_state(tmp_path):
    run_pipeline(tmp_path / "d", write_events(tmp_path / "a.jsonl", generate_random_events(2)), **SETTINGS)
    assert_feeds_match_view(tmp_path / "new", run_pipeline(tmp_path / "d", sinks=[FileSink(tmp_path / "new")]))
    (tmp_path / "new" / "feed" / "similar.jsonl").unlink()
    assert_feeds_match_view(tmp_path / "new", run_pipeline(tmp_path / "d", sinks=[FileSink(tmp_path / "new")]))


def test_foreign_feeds_and_second_writer_are_rejected(tmp_path):
    with Pipeline(tmp_path / "a") as pipeline:
        pipeline.send([make_node("n:1")])
        with pytest.raises(HinstreamError, match="another hinstream is writing"):
            Pipeline(tmp_path / "a")
        assert View.open(tmp_path / "a").stats()["windows"] == 0
    before = read_feed_bytes(tmp_path / "a")
    with pytest.raises(HinstreamError, match="another network"):
        Pipeline(tmp_path / "b", sinks=[FileSink(tmp_path / "a")])
    assert read_feed_bytes(tmp_path / "a") == before


def test_damaged_checkpoint_falls_back_to_the_older_one(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("hinstream.stream.log.input_log._SEGMENT_BYTES", 1)
    events = generate_random_events(3)
    for batch in events[:100], events[100:200], events[200:]:
        with Pipeline(tmp_path, **SETTINGS) as pipeline:
            pipeline.send(batch)
    _, newest = sorted((tmp_path / "checkpoints").glob("*.hin"))
    assert len(list((tmp_path / "log").iterdir())) == 1
    data = bytearray(newest.read_bytes())
    data[len(data) // 2] ^= 1
    newest.write_bytes(data)
    view = run_pipeline(tmp_path)
    assert "is damaged" in caplog.text
    assert oracle.normalize_events(view.export()) == oracle.normalize_events(
        oracle.compute_active_events(events).values()
    )
    assert_feeds_match_view(tmp_path, view)


def test_newer_format_is_rejected_and_unchanged(tmp_path):
    run_pipeline(tmp_path)
    (path,) = (tmp_path / "checkpoints").iterdir()
    data = path.read_bytes()[:12] + (99).to_bytes(4, "little") + path.read_bytes()[16:-4]
    path.write_bytes(data := data + crc32c(data).to_bytes(4, "little"))
    with pytest.raises(HinstreamError, match="format version 99"):
        Pipeline(tmp_path)
    assert path.read_bytes() == data


def test_checkpoint_is_taken_after_60_seconds_of_changes(tmp_path):
    clock = ManualClock()
    pipeline = Pipeline(tmp_path, clock=clock)
    for second in range(1, 100):
        clock.now += 1
        pipeline.send([make_node(f"n:{second}")])
        pipeline.flush()
    pipeline.close(finish=False)
    assert View.open(tmp_path).stats()["nodes"]["n"] in (59, 60)


def test_compaction_bounds_file_sizes_and_keeps_each_last_record(tmp_path):
    events = write_events(
        tmp_path / "a.jsonl", [item for event in generate_random_events(4, 1500) for item in (event, "bad")]
    )
    sizes = {}
    for name, limit in ("uncompacted", 1 << 30), ("compacted", 4000):
        run_pipeline(tmp_path / name, events, sinks=[FileSink(tmp_path / name, limit)], **SETTINGS)
        sizes[name] = {file: len(data) for file, data in read_feed_bytes(tmp_path / name).items()}
    assert all(
        sizes["compacted"][file] < sizes["uncompacted"][file] / 2 for file in ("similar.jsonl", "rejected.jsonl")
    )
    uncompacted, compacted = (
        {(record["path"], record["node"]): record for record in read_feed_file(tmp_path / name, "similar")}
        for name in sizes
    )
    assert {key: record for key, record in compacted.items() if "similar" in record} == {
        key: record for key, record in uncompacted.items() if "similar" in record
    }
    assert json.loads(read_feed_bytes(tmp_path / "compacted")["windows.jsonl"].splitlines()[-1])["window"] >= 75
