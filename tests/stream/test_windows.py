"""Window boundaries by event time, and the processing-time trigger."""

from dataclasses import replace

import numpy as np

from hinstream.stream import Engine
from hinstream.stream.events.lines import LineBlock
from hinstream.stream.formats.jsonl import JsonLinesFormat, encode_events
from hinstream.stream.log.input_log import LogEntry
from support.events import ManualClock, make_batch, make_delete, make_edge, make_label, make_node, write_events


def summarize_markers(windows):
    return [
        (window.marker.start and window.marker.start[:10], window.marker.events, window.marker.late)
        for window in windows
    ]


def make_http_batch(engine, events):
    """Return a batch in which, as over HTTP, events without `ts` take the time of receipt."""
    lines = LineBlock(encode_events(events))
    return LogEntry("http", engine.read_clock(), stamped=True).build_batch(lines, JsonLinesFormat().parse_lines(lines))


def test_tumbling_windows_skip_empty_periods_and_accept_late_events():
    engine = Engine(window="1mo", clock=ManualClock())
    days = [None, "2001-01-05", "2001-01-31", "2001-04-01", "2001-02-10", "2001-04-30", "2001-05-01"]
    windows = engine.send(make_node(f"n:{index}", ts=day) for index, day in enumerate(days))
    assert summarize_markers(windows) == [("2001-01-01", 3, 0), ("2001-04-01", 3, 1)]
    assert windows[1].marker.end == "2001-05-01T00:00:00Z"
    assert engine.view.stats()["nodes"] == {"n": 6}
    assert summarize_markers(engine.flush()) == [("2001-05-01", 1, 0)]
    assert engine.flush() == []


def test_idle_window_closes_after_max_wait():
    for settings, max_wait_seconds in ({"window": "10s"}, 10), ({"window": "1d"}, 60), ({"max_wait": "3s"}, 3), ({}, 1):
        clock = ManualClock()
        engine = Engine(clock=clock, **settings)
        engine.send([make_node("n:1", ts=5)])
        assert engine.get_tick_timeout() == max_wait_seconds
        clock.now += max_wait_seconds - 0.5
        assert list(engine.tick()) == []
        clock.now += 0.5
        assert [window.marker.events for window in engine.tick()] == [1]
        assert engine.get_tick_timeout() is None


def test_max_wait_does_not_close_fixed_window_in_backlog():
    clock = ManualClock()
    engine = Engine(window="1d", clock=clock)
    engine.send([make_node("n:1", ts=5)])
    clock.now += 1000
    assert list(engine.tick(has_backlog=True)) == []


def test_automatic_windows_spend_under_half_of_backlog_on_closing():
    clock = ManualClock()
    engine, start_time, publish_seconds = Engine(clock=clock), clock.now, 0
    for number in range(400):
        list(engine.process_batch(make_batch([make_node(f"n:{number}")])))
        clock.now += 0.25
        for _ in engine.tick(has_backlog=True):
            clock.now += 4
            publish_seconds += 4
    assert 0.1 < publish_seconds / (clock.now - start_time) < 0.5


def test_undated_event_does_not_expire_history():
    engine = Engine(window="1y", retain="5y", clock=ManualClock())
    history = [make_edge("a:1", "p:1", ts="1991-01-01"), make_edge("a:1", "p:2", ts="1992-01-01")]
    list(
        engine.process_batch(
            make_http_batch(engine, [make_node("stray:1"), history[0], make_node("stray:2"), history[1]])
        )
    )
    engine.flush()
    assert engine.view.stats()["edges"] == {"writes": 2}


def test_receipt_time_advances_event_time_without_dated_events():
    clock = ManualClock()
    engine = Engine(retain="1m", clock=clock)
    for number in range(2):
        list(engine.process_batch(make_http_batch(engine, [make_node(f"n:{number}")])))
        engine.flush()
        clock.now += 61
    assert [event["node"] for event in engine.view.export()] == ["n:1"]


def test_arrival_number_breaks_timestamp_ties():
    events, arrivals = (
        [make_edge("a:1", "p:1", ts=5, weight=2), make_delete(make_node("a:1", ts=5)), make_edge("a:1", "p:2", ts=5)],
        [3, 2, 1],
    )
    for order in [0, 1, 2], [2, 1, 0], [1, 2, 0]:
        engine = Engine(clock=ManualClock())
        for index in order:
            batch = make_batch([events[index]])
            list(
                engine.process_batch(replace(batch, events=replace(batch.events, arrival=np.array([arrivals[index]]))))
            )
            engine.flush()
        assert [event["dst"] for event in engine.view.export()] == ["p:1"]


def test_files_merge_by_time_and_undated_files_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr("hinstream.stream.files.text_file.BLOCK_BYTES", 150)
    files = {
        "catalogue": [make_node("n:0", name="first")],
        "odd": [make_node(f"n:{day}", ts=f"2001-01-{day:02}") for day in range(1, 20, 2)],
        "even": [make_node(f"n:{day}", ts=f"2001-01-{day:02}") for day in range(2, 21, 2)],
        "labels": [make_label("n:1", "x", ts="2001-01-03")],
        "corrections": [make_delete(make_node("n:20")), make_node("n:0", name="last")],
    }
    engine = Engine(window="1d", clock=ManualClock())
    windows = list(engine.read(*(write_events(tmp_path / name, events) for name, events in files.items())))
    assert [window.marker.events for window in windows] == [2, 1, 2, *[1] * 16, 3]
    assert engine.view.stats()["late"] == 0
    assert engine.view.stats()["nodes"] == {"n": 20}
    assert next(engine.view.export()) == make_node("n:0", name="last")
