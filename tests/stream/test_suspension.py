"""A live path over the memory or work limit is suspended, retracted from its feed, and resumed when it fits."""

import logging
import random

import pytest

from hinstream.consumers import Pipeline
from hinstream.mining.similarity import LivePathSim
from hinstream.state.compute.memory import MemoryLimitError, set_memory_limit
from hinstream.stream import Engine
from hinstream.stream.model import live_paths
from support import oracle
from support.cli import assert_feeds_match_view, materialize_feed_file
from support.events import (
    ManualClock,
    generate_random_events,
    make_delete,
    make_edge,
    make_node,
    make_text,
    split_randomly,
)
from support.memory import COAUTHOR_EVENTS, COAUTHOR_PATH, HUB_PATH, MEBIBYTE, create_hub_events, limit_available_memory

VENUE_PATH = "paper-venue-paper"


def apply_events(engine, events):
    return engine.send(events) + engine.flush()


def get_suspended(engine):
    return engine.view.stats()["suspended"]


def get_feed_nodes(directory, path):
    return {key for feed_path, key in materialize_feed_file(directory, "similar") if feed_path == path}


def create_venue_events(numbers):
    return [make_edge(f"paper:{number}", "venue:hub", "in") for number in numbers]


def set_work_limit(monkeypatch, operation_count):
    monkeypatch.setattr(live_paths, "BASE_WORK_LIMIT", operation_count)
    monkeypatch.setattr(live_paths, "WORK_LIMIT_PER_LINK", 0)


def test_hub_suspends_only_its_path_until_deleted(tmp_path, caplog):
    with limit_available_memory(300), Pipeline(tmp_path, similar=[HUB_PATH, COAUTHOR_PATH], top_k=2) as pipeline:
        apply_events(pipeline, COAUTHOR_EVENTS)
        assert get_feed_nodes(tmp_path, HUB_PATH) == {"author:x", "author:y"}
        apply_events(pipeline, create_hub_events(4000))
        apply_events(pipeline, [make_edge("author:z", "paper:1")])
        ((path, reason),) = get_suspended(pipeline).items()
        assert path == HUB_PATH
        assert "memory limit" in reason
        assert "type 'paper', with 4,000 links" in reason
        assert get_feed_nodes(tmp_path, HUB_PATH) == set()
        assert len(get_feed_nodes(tmp_path, COAUTHOR_PATH)) == 4003
        assert pipeline.view.similar("author:7", HUB_PATH)["node"].to_pylist() == ["author:0", "author:1"]

        apply_events(pipeline, [make_delete(make_node("paper:hub"))])
        assert get_suspended(pipeline) == {}
        assert get_feed_nodes(tmp_path, HUB_PATH) == {"author:x", "author:y", "author:z"}
    assert_feeds_match_view(tmp_path, pipeline.view)
    assert [record.levelno for record in caplog.records if "suspended" in record.message] == [logging.WARNING]


def test_recovery_suspends_and_higher_limit_resumes(tmp_path):
    with Pipeline(tmp_path, similar=[HUB_PATH], top_k=1) as pipeline:
        pipeline.send(COAUTHOR_EVENTS)
    pipeline = Pipeline(tmp_path)
    apply_events(pipeline, create_hub_events(1200))
    pipeline.close(finish=False)
    assert len(get_feed_nodes(tmp_path, HUB_PATH)) == 1202
    del pipeline
    for _ in "replays the log", "restores the checkpoint":
        with limit_available_memory(80), Pipeline(tmp_path) as pipeline:
            assert list(get_suspended(pipeline)) == [HUB_PATH]
        assert get_feed_nodes(tmp_path, HUB_PATH) == set()
    with Pipeline(tmp_path) as pipeline:
        pass
    assert get_suspended(pipeline) == {}
    assert len(get_feed_nodes(tmp_path, HUB_PATH)) == 1202
    assert_feeds_match_view(tmp_path, pipeline.view)


def test_large_top_k_on_hub_venue_is_suspended():
    with limit_available_memory(200):
        engine = Engine(similar=[VENUE_PATH], top_k=1000)
        windows = apply_events(engine, create_venue_events(range(30_000)))
    assert "the peer lists would need" in get_suspended(engine)[VENUE_PATH]
    assert not any(len(window.similar) for window in windows)


def test_restored_lists_over_lower_limit_are_retracted():
    engine = Engine(similar=[VENUE_PATH], top_k=500)
    apply_events(engine, create_venue_events(range(2000)))
    del engine.state._supervisor
    set_memory_limit(40 * MEBIBYTE)
    try:
        (window,) = Engine(restored=engine.state).flush()
    finally:
        set_memory_limit(None)
    assert window.similar["deleted"].to_pylist() == [True] * 2000
    assert "in a recovery" in engine.state.suspended_paths[VENUE_PATH]


def test_large_path_is_suspended_when_process_nears_limit(monkeypatch):
    engine = Engine(similar=[HUB_PATH, COAUTHOR_PATH], top_k=1)
    apply_events(engine, create_hub_events(1000))
    monkeypatch.setattr(live_paths, "_MIN_RELEASED_FRACTION", 0.001)
    with limit_available_memory(-20):
        apply_events(engine, [make_node("venue:1")])
    assert list(get_suspended(engine)) == [HUB_PATH]


def test_common_word_passes_work_limit_without_much_memory():
    engine = Engine(similar=["paper-word-paper"], max_wait="1h")
    apply_events(engine, [make_text(f"paper:{number}", f"common rare{number}") for number in range(150_000)])
    reason = get_suspended(engine)["paper-word-paper"]
    assert "work limit" in reason
    assert "type 'word', with 150,000 links" in reason


def test_costly_incremental_update_falls_back_to_full_rebuild(monkeypatch):
    engine, reference = Engine(similar=[VENUE_PATH]), Engine(similar=[VENUE_PATH])
    apply_events(reference, create_venue_events(range(2400)))
    apply_events(engine, create_venue_events(range(400, 2400)))
    set_work_limit(monkeypatch, 10**6)
    apply_events(engine, create_venue_events(range(400)))
    assert engine.view.materialize_similar().sort_by("node") == reference.view.materialize_similar().sort_by("node")


def test_raised_work_limit_resumes_path(tmp_path):
    with Pipeline(tmp_path, similar=[{"path": HUB_PATH, "work_limit": 1000}]) as pipeline:
        pipeline.send(create_hub_events(50))
    assert "the work limit is 1.0e+03" in get_suspended(pipeline)[HUB_PATH]
    with Pipeline(tmp_path, similar=[{"path": HUB_PATH, "work_limit": 1e9}]) as pipeline:
        assert get_suspended(pipeline) == {}
    assert len(get_feed_nodes(tmp_path, HUB_PATH)) == 50


def test_retries_back_off_exponentially(monkeypatch):
    clock, attempt_times, update = ManualClock(0), [], LivePathSim.update
    engine = Engine(similar=[HUB_PATH], clock=clock)
    set_work_limit(monkeypatch, 10**5)
    monkeypatch.setattr(LivePathSim, "update", lambda *arguments: attempt_times.append(clock.now) or update(*arguments))
    apply_events(engine, create_hub_events(100))
    for number in range(50):
        clock.now += 10
        apply_events(
            engine,
            [make_edge(f"author:new{number}", "paper:1"), make_delete(make_edge(f"author:new{number - 1}", "paper:1"))],
        )
    assert attempt_times == [0, 60, 180, 420]
    set_work_limit(monkeypatch, 10**9)
    clock.now = 900
    (window,) = engine.tick()
    assert (len(window.similar), get_suspended(engine)) == (100, {})


def test_path_resumes_when_hub_passes_max_degree(monkeypatch):
    engine = Engine(similar=[{"path": HUB_PATH, "max_degree": 100}])
    set_work_limit(monkeypatch, 10**5)
    apply_events(engine, create_hub_events(100))
    assert list(get_suspended(engine)) == [HUB_PATH]
    assert engine.view.resolve_path(HUB_PATH).max_degree == 100
    apply_events(engine, create_hub_events(101))
    assert get_suspended(engine) == {}


@pytest.mark.parametrize("seed", range(4))
def test_feed_equals_recomputation_through_random_failures(seed, monkeypatch):
    """Any check may fail, also in an early update, and all chunks are tiny."""
    paths = [HUB_PATH, "author-paper-word-paper-author", "paper-[cites>]-paper-[<cites]-paper"]
    rng, clock, feed, seen_events, states = random.Random(seed), ManualClock(), {}, [], set()
    engine = Engine(similar=paths, top_k=2, clock=clock, max_wait="1h")

    def fail_randomly(*_):
        if rng.random() < 0.015:
            raise rng.choice([MemoryLimitError("injected"), MemoryError()])

    for module in "state.metapaths.commuting", "mining.similarity.live", "stream.model.live_paths":
        monkeypatch.setattr(f"hinstream.{module}.require_memory", fail_randomly)
    for module, entry_count in ("state.containers.sparse", 8), ("mining.similarity.live", 32):
        monkeypatch.setattr(f"hinstream.{module}.CHUNK_ENTRY_COUNT", entry_count)
    monkeypatch.setattr("hinstream.state.metapaths.commuting._MAX_CHUNK_ROWS", 1 << 20)
    for events in split_randomly(generate_random_events(seed, weights=[1, 2]), seed, max_size=20):
        clock.now += 45
        seen_events += events
        windows = engine.send(events[::2])
        if engine._open_window:
            engine._update_early(engine._open_window)
        for window in windows + apply_events(engine, events[1::2]):
            oracle.materialize_changelog(feed, window.similar.to_pylist())
        for path in paths:
            states.add(is_suspended := path in get_suspended(engine))
            expected = (
                {} if is_suspended else oracle.compute_pathsim_lists(oracle.compute_active_events(seen_events), path, 2)
            )
            actual = {key: oracle.to_peer_pairs(row["similar"]) for (name, key), row in feed.items() if name == path}
            assert actual == expected
    assert states == {False, True}


@pytest.mark.parametrize("measure", ["pagerank", "simrank"])
def test_query_over_memory_limit_is_rejected(measure):
    engine = Engine()
    apply_events(engine, create_hub_events(12_000))
    with limit_available_memory(200), pytest.raises(MemoryLimitError, match=r"path counts would need .* memory limit"):
        engine.view.similar("author:1", HUB_PATH, measure=measure)
