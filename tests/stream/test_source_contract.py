"""Every `SourceFactory` gives the same events when it is stopped at any position and resumed."""

from contextlib import closing

import pytest

from hinstream.consumers import Pipeline
from hinstream.consumers.pipeline.file_journal import FileJournal
from hinstream.stream import Engine
from hinstream.stream.log.input_log import InputLog
from hinstream.stream.sources.base import IteratorSource, SourceFactory, build_batch
from hinstream.stream.sources.input_log import LogSourceFactory
from support.events import make_node, write_events
from support.files import compress_file
from support.sources import assert_resumable

# With windows of one day, each event ends a window, so that there is a marker at every position.
EVENTS = [make_node(f"n:{day}", name=f"Day {day}", ts=f"2001-01-{day:02}") for day in range(1, 10)]
NODE_KEYS = [event["node"] for event in EVENTS]


class ListSourceFactory(SourceFactory):
    key_prefix = "list:"

    def __init__(self, events, chunk_size=4):
        self.events, self.chunk_size = events, chunk_size

    def open_source(self, start, stop):
        first = start.get("list:0", {"offset": 0})["offset"]
        events = self.events[: None if stop is None else stop.get("list:0", {"offset": 0})["offset"]]
        offsets = range(first, len(events), self.chunk_size)
        return IteratorSource(build_batch(events[i : i + self.chunk_size], "list:0", i) for i in offsets)


def collect_positions(directory, add_input):
    """Call `add_input` with a new pipeline, and return the initial positions and those of each marker."""
    windows = []
    pipeline = Pipeline(directory, window="1d", on_window=windows.append)
    add_input(pipeline)
    pipeline.flush()
    # A checkpoint would trim the log and the journal.
    pipeline.close(finish=False)
    assert len(windows) == len(EVENTS)
    return [{}, *(window.marker.positions for window in windows)]


def test_input_log_is_resumable_within_and_between_entries(tmp_path):
    positions = collect_positions(tmp_path, lambda pipeline: (pipeline.send(EVENTS[:4]), pipeline.send(EVENTS[4:])))
    with closing(InputLog(tmp_path)) as input_log:
        events = assert_resumable(lambda engine: LogSourceFactory(input_log), positions)
    assert [event[0] for event in events] == NODE_KEYS


def test_files_are_resumable_within_and_between_reads(tmp_path):
    odd, even = (
        write_events(tmp_path / "odd.jsonl", EVENTS[0:6:2]),
        write_events(tmp_path / "even.jsonl", EVENTS[1:6:2]),
    )

    def read_files(pipeline):
        pipeline.read(odd, compress_file(even))
        pipeline.send(EVENTS[6:7])
        pipeline.read(write_events(odd, EVENTS[7:], "a"))

    positions = collect_positions(directory := tmp_path / "data", read_files)
    # The one logged event is replayed with the read that follows it.
    del positions[7]
    with closing(InputLog(directory)) as input_log:
        load_steps = FileJournal(directory).load_steps
        events = assert_resumable(lambda engine: engine.create_file_factory(input_log, load_steps, {}), positions)
    assert [event[0] for event in events] == NODE_KEYS


def test_custom_source_is_resumable_around_a_rejected_event():
    factory = ListSourceFactory([*EVENTS[:3], "not JSON", *EVENTS[3:]])
    positions = [{}, *({"list:0": {"offset": offset}} for offset in range(1, 11))]
    assert len(assert_resumable(lambda engine: factory, positions)) == 10
    (window,) = [*(engine := Engine()).consume_source(factory.open_source({}, None)), *engine.flush()]
    assert [(rejection.source, rejection.position) for rejection in window.rejections] == [("list:0", 4)]
    assert window.marker.positions == positions[-1]


def test_contract_fails_for_a_source_that_ignores_its_start():
    class RestartingSourceFactory(ListSourceFactory):
        def open_source(self, start, stop):
            return super().open_source({}, stop)

    positions = [{}, {"list:0": {"offset": 2}}, {"list:0": {"offset": 9}}]
    with pytest.raises(AssertionError, match="the events differ"):
        assert_resumable(lambda engine: RestartingSourceFactory(EVENTS), positions)


def test_recovery_replays_a_custom_source_up_to_the_last_marker(tmp_path):
    factory = ListSourceFactory(EVENTS[:5])
    pipeline = Pipeline(tmp_path, source_factories=[factory])
    pipeline.send([make_node("n:logged")])
    pipeline.read_source(factory)
    pipeline.close(finish=False)
    factory.events = EVENTS
    with Pipeline(tmp_path, source_factories=[factory]) as pipeline:
        assert (pipeline.view.stats()["events"], pipeline.view.positions["list:0"]) == (6, {"offset": 5})
        pipeline.read_source(factory)
    assert (pipeline.view.stats()["events"], pipeline.view.stats()["nodes"]) == (10, {"n": 10})
