"""Recovery of published windows whose events came from files."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from threading import Thread

import pytest

from hinstream.consumers import Pipeline
from hinstream.state import HinstreamError
from hinstream.stream import Engine, View
from support.cli import assert_feeds_match_view, invoke_cli, read_feed_file
from support.events import ManualClock, generate_random_events, make_delete, make_label, make_node, write_events
from support.files import SETTINGS, compress_file, get_events, get_labels, read_files, write_rows

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "file-positions-format-1"
EVENTS = [make_label(f"user:{name}", "old") for name in "abc"]
DAY = 86_400


def read_and_crash(directory, *paths, **options):
    """Return the network's events as they were published."""
    pipeline = Pipeline(directory, **options)
    pipeline.read(*paths)
    pipeline.close(finish=False)
    return get_events(pipeline.view)


def run_files(directory, *paths, **options):
    with Pipeline(directory, **options) as pipeline:
        pipeline.read(*paths)
    return pipeline.view


@pytest.mark.parametrize("clock_shift", [-10 * DAY, 10 * DAY])
def test_replay_uses_the_clock_of_the_first_reading(tmp_path, clock_shift):
    clock = ManualClock()
    events = [make_label(f"user:{days}", "x", ts=clock.now + days * DAY) for days in (-1, 0.5, 3)]
    published = read_and_crash(tmp_path / "d", write_events(tmp_path / "a.jsonl", events), clock=clock)
    view = run_files(tmp_path / "d", tmp_path / "a.jsonl", clock=ManualClock(clock.now + clock_shift))
    assert (get_events(view), len(published), view.stats()["rejected"]) == (published, 2, 1)


@pytest.mark.parametrize("name", [b"caf\xe9.csv", b"caf\xe9.parquet"])
def test_file_name_need_not_be_utf8(tmp_path, name):
    path = write_rows(tmp_path / f"a{Path(os.fsdecode(name)).suffix}", ["1,open", ",bad"])
    path = path.rename(tmp_path / os.fsdecode(name))
    published = read_and_crash(tmp_path / "d", path, **SETTINGS)
    assert get_events(run_files(tmp_path / "d")) == published != []
    assert "Read no new events" in invoke_cli("run", path, "--dir", tmp_path / "d").stderr


@pytest.mark.parametrize(("checkpoint_window", "last_window"), [(None, 3), (2, 5), (4, 4)])
def test_crash_within_a_merge_loses_and_repeats_nothing(tmp_path, checkpoint_window, last_window):
    events, directory = generate_random_events(7, 200), tmp_path / "d"
    paths = [write_events(tmp_path / f"{n}.jsonl", events[n::4]) for n in range(4)]
    pipeline = Pipeline(directory, window="20s", similar=["author-paper-author"])
    with closing(pipeline.open_inputs(paths)) as inputs:
        for window in pipeline.engine.consume_source(inputs):
            pipeline.publish([window])
            if window.number == checkpoint_window:
                pipeline.checkpoint(wait=True)
            if window.number == last_window:
                break
    pipeline.close(finish=False)
    assert get_events(run_files(directory)) == get_events(pipeline.view)
    view = run_files(directory, *paths)
    read_files(expected := Engine(), *paths)
    assert get_events(view) == get_events(expected.view)
    assert (
        sum(marker["events"] for marker in read_feed_file(directory, "windows"))
        == view.stats()["events"]
        == len(events)
    )
    assert_feeds_match_view(directory, view)


def test_replay_keeps_the_order_of_reads_sends_and_edits(tmp_path):
    pipeline, rows = Pipeline(tmp_path / "d", **SETTINGS), ["1,open", "2,open", "3,open", "4,open"]
    pipeline.read(write_rows(tmp_path / "day1.csv", rows), write_rows(tmp_path / "day2.csv", ["1,x", "5,x", "6,x"]))
    pipeline.checkpoint(wait=True)
    pipeline.send([make_label("user:a", "sent"), make_label("user:b", "sent")])
    pipeline.read(write_events(tmp_path / "a.jsonl", EVENTS))
    pipeline.send([make_label("user:b", "sent"), make_delete(make_node("order:2"))])
    pipeline.read(write_events(tmp_path / "a.jsonl", [*EVENTS[:2], make_label("user:c", "new")]))
    pipeline.read(write_rows(tmp_path / "day2.csv", ["5,x", "6,x"]))
    pipeline.close(finish=False)
    expected = dict.fromkeys(["order:1", "order:3", "order:4"], "open") | {"order:5": "x", "order:6": "x"}
    expected |= {"user:a": "old", "user:b": "sent", "user:c": "new"}
    assert get_labels(pipeline.view) == get_labels(run_files(tmp_path / "d")) == expected


def test_file_that_was_rotated_or_moved_after_the_crash_is_found(tmp_path):
    (data := tmp_path / "data").mkdir()
    paths = write_events(data / "a.jsonl", EVENTS), write_events(data / "b.jsonl", [make_label("user:a", "new")])
    published = read_and_crash(tmp_path / "d", *paths)
    compress_file(paths[0].rename(data / "a.jsonl.1"))
    invoke_cli("run", paths[1].rename(tmp_path / "moved.jsonl"), "--dir", tmp_path / "d")
    assert get_events(View.open(tmp_path / "d")) == published


def test_file_that_was_edited_after_the_crash_is_read_at_its_rank(tmp_path):
    path = write_events(tmp_path / "a.jsonl", EVENTS)
    read_and_crash(tmp_path / "d", path, write_events(tmp_path / "b.jsonl", [make_label("user:a", "new")]))
    write_events(path, [*EVENTS[:2], make_label("user:c", "edited")])
    assert get_labels(run_files(tmp_path / "d")) == {"user:a": "new", "user:b": "old", "user:c": "edited"}


@pytest.mark.parametrize("lost", ["a.jsonl", "d/file-journal"])
def test_lost_input_stops_recovery_until_the_loss_is_accepted(tmp_path, lost):
    directory, path = tmp_path / "d", write_events(tmp_path / "a.jsonl", EVENTS)
    published, markers = read_and_crash(directory, path), read_feed_file(directory, "windows")
    shutil.rmtree(tmp_path / lost) if "journal" in lost else path.unlink()
    with pytest.raises(HinstreamError, match=f"{lost}.*--accept-loss"):
        Pipeline(directory)
    assert read_feed_file(directory, "windows") == markers
    invoke_cli("run", "--accept-loss", "--dir", directory)
    assert get_events(run_files(directory)) == []
    assert get_events(run_files(directory, write_events(path, EVENTS))) == published


def test_damaged_journal_is_named(tmp_path):
    read_and_crash(tmp_path / "d", write_events(tmp_path / "a.jsonl", EVENTS))
    (journal_path,) = (tmp_path / "d" / "file-journal").iterdir()
    journal_path.write_bytes(journal_path.read_bytes()[:-9])
    with pytest.raises(HinstreamError, match=f"{journal_path.name} is damaged"):
        Pipeline(tmp_path / "d")


def test_journal_is_trimmed_to_the_older_checkpoint(tmp_path):
    for number in range(4):
        run_files(tmp_path / "d", write_events(tmp_path / f"{number}.jsonl", [make_node(f"n:{number}")]))
    assert len(list((tmp_path / "d" / "file-journal").iterdir())) == 1
    max((tmp_path / "d" / "checkpoints").glob("*.hin")).write_bytes(b"damaged")
    assert run_files(tmp_path / "d").stats()["nodes"] == {"n": 4}


def test_format_1_positions_are_resumed(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    directory, paths = tmp_path / "directory", sorted((tmp_path / "data").iterdir())
    event_count = sum(marker["events"] for marker in read_feed_file(directory, "windows"))
    expected = {"order:1": "paid", "order:2": "opne", "order:3": "open", "order:4": "open", "user:a": "new"}
    view = run_files(directory, *paths, search_paths=paths)
    assert (get_labels(view), view.stats()["events"], view.positions) == (expected, event_count, {})
    with Pipeline(directory) as pipeline:
        pipeline.send([{"id": 3, "state": "sent"}], "orders")
    paths[0].write_text(paths[0].read_text().replace("opne", "open"))
    assert get_labels(run_files(directory, *paths)) == expected | {"order:2": "open", "order:3": "sent"}


@pytest.mark.parametrize("is_pipe_first", [False, True])
def test_replay_keeps_the_order_of_a_pipe_among_files(tmp_path, is_pipe_first):
    os.mkfifo(pipe := tmp_path / "pipe")
    paths = [pipe, write_events(tmp_path / "a.jsonl", EVENTS)]
    writer = Thread(target=write_events, args=(pipe, [make_label("user:a", "piped"), make_label("user:d", "piped")]))
    writer.start()
    published = read_and_crash(tmp_path / "d", *(paths if is_pipe_first else reversed(paths)))
    writer.join()
    assert (get_events(run_files(tmp_path / "d")), len(published)) == (published, 4)
