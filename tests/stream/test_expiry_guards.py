"""An outlier timestamp or a mistyped `retain` does not expire a network."""

import numpy as np
import pytest

from hinstream.consumers import Pipeline
from hinstream.state import UsageError
from hinstream.stream import Engine, View


def make_edge(number, ts):
    return {"kind": "edge", "rel": "writes", "src": f"author:{number % 97}", "dst": f"paper:{number}", "ts": ts}


def make_history(per_year, years=range(2000, 2020)):
    dates = [f"{year}-{1 + index * 12 // per_year:02d}-01" for year in years for index in range(per_year)]
    return [make_edge(number, date) for number, date in enumerate(dates)]


def count_edges(view):
    return sum(view.stats()["edges"].values())


def send_in_chunks(engine, events, chunk_size):
    chunks = (events[start : start + chunk_size] for start in range(0, len(events), chunk_size))
    return [window for chunk in chunks for window in engine.send(chunk)] + engine.flush()


OUTLIER_DATE = "2026-06-01"


@pytest.mark.parametrize("window", ["1y", None])
@pytest.mark.parametrize("outlier_count", [1, 12])
@pytest.mark.parametrize("position", [0, 7, 3000, 4795, 4800])
def test_outlier_date_expires_nothing(position, outlier_count, window):
    history, outliers = make_history(240), [make_edge(10**6 + number, OUTLIER_DATE) for number in range(outlier_count)]
    reference, engine = Engine(retain="5y", window=window), Engine(retain="5y", window=window)
    send_in_chunks(reference, history, len(history))
    send_in_chunks(engine, history[:position] + outliers + history[position:], 1000)
    assert count_edges(engine.view) == count_edges(reference.view) + outlier_count > 1000


@pytest.mark.parametrize("per_year", [6, 120])
def test_outlier_date_in_batch_merges_no_windows(per_year):
    history = make_history(per_year)
    windows = send_in_chunks(Engine(window="1y"), [make_edge(10**6, "2026-12-01"), *history], 10**6)
    assert [window.marker.start[:4] for window in windows] == [str(year) for year in range(2000, 2020)]
    assert sum(window.marker.late for window in windows) == 0


def test_windows_resume_after_live_outlier_date():
    history = make_history(24)
    windows = send_in_chunks(Engine(window="1y"), [*history[:30], make_edge(10**6, OUTLIER_DATE), *history[30:]], 1)
    assert {window.marker.start[:4] for window in windows} == {*map(str, range(2000, 2020)), "2026"}


def test_backfill_does_not_stop_event_time():
    engine = Engine(window="1d")
    send_in_chunks(engine, [make_edge(number, "2024-01-01") for number in range(200)], 200)
    events = []
    for day in range(2, 9):
        events += [make_edge(1000 + day, f"2024-01-{day:02d}"), *make_history(120, [1990 + day])]
    assert send_in_chunks(engine, events, 10**6)[-1].marker.start[:10] == "2024-01-08"


def test_time_jump_is_reported_and_applied_once_confirmed(tmp_path, caplog):
    with Pipeline(tmp_path, retain="5y", window="1y") as pipeline:
        pipeline.send(make_history(240))
        pipeline.flush()
        edge_count = count_edges(pipeline.view)
        pipeline.send([make_edge(10**6 + number, OUTLIER_DATE) for number in range(100)])
    assert count_edges(View.open(tmp_path)) == edge_count + 100
    assert f"would expire {edge_count:,} of {edge_count + 100:,} entries" in caplog.text
    with Pipeline(tmp_path) as pipeline:
        assert "2026-06-01" in pipeline.view.state.event_clock.unconfirmed_jump
        pipeline.send([make_edge(2 * 10**6, OUTLIER_DATE)])
        assert pipeline.flush()[0].marker.expired == edge_count
        assert count_edges(pipeline.view) == 101
        assert pipeline.view.state.event_clock.unconfirmed_jump is None


@pytest.mark.parametrize("seed", range(3))
def test_steady_stream_with_short_retain_expires_without_confirmation(seed):
    times = 1000 + np.arange(3000)
    if seed:
        times = np.random.default_rng(seed).permutation(times)
    engine = Engine(retain="60s")
    (window,) = send_in_chunks(engine, [make_edge(number, ts) for number, ts in enumerate(times.tolist())], 10**6)
    assert (count_edges(engine.view), window.marker.expired) == (61, 2939)


@pytest.mark.parametrize("retain", ["6m", {"writes": "6m"}])
def test_lowered_retain_needs_confirmation(tmp_path, retain):
    with Pipeline(tmp_path) as pipeline:
        pipeline.send(make_history(120))
    with pytest.raises(UsageError, match="expire 2,390 of 2,400 edges"):
        Pipeline(tmp_path, retain=retain)
    with Pipeline(tmp_path, retain="15y") as pipeline:
        assert count_edges(pipeline.view) == 1810
    windows = []
    with Pipeline(tmp_path, retain=retain, yes=True, on_window=windows.append) as pipeline:
        assert count_edges(pipeline.view) == 10
    assert sum(window.marker.expired for window in windows) == 1800
