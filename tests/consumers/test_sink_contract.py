"""The sink contract, on the file sink and on the manual's example."""

import re
from contextlib import closing

import msgspec
import pytest

from hinstream.consumers import read_feed
from hinstream.consumers.feeds.file_sink import FileSink
from hinstream.stream.model.results import Marker
from support.sinks import CRASH_POINTS, assert_exactly_once


@pytest.fixture
def sqlite_sink_class(request, tmp_path, monkeypatch):
    manual = (request.config.rootpath / "docs" / "extending.md").read_text(encoding="utf-8")
    (example,) = (code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "class SqliteSink" in code)
    monkeypatch.chdir(tmp_path)
    exec(example, namespace := {})
    return namespace["SqliteSink"]


def check_sqlite_sink(directory, sink_class, crash_point):
    def read_markers():
        with closing(sink_class(directory / "contract.db")) as sink:
            rows = sink.database.execute("SELECT marker FROM markers ORDER BY number")
            return [msgspec.json.decode(marker, type=Marker) for (marker,) in rows]

    assert_exactly_once(
        directory / "contract", lambda: sink_class(directory / "contract.db"), read_markers, crash_point
    )


@pytest.mark.parametrize("crash_point", CRASH_POINTS)
def test_file_sink_commits_each_window_exactly_once(tmp_path, crash_point):
    def read_markers():
        return read_feed("windows", directory=tmp_path, follow=False)

    assert_exactly_once(tmp_path, lambda: FileSink(tmp_path), read_markers, crash_point)


@pytest.mark.parametrize("crash_point", CRASH_POINTS)
def test_documented_sink_commits_each_window_exactly_once(tmp_path, sqlite_sink_class, crash_point):
    check_sqlite_sink(tmp_path, sqlite_sink_class, crash_point)


def test_contract_rejects_a_sink_that_commits_records_without_their_marker(tmp_path, sqlite_sink_class):
    class NonAtomicSink(sqlite_sink_class):
        def write_window(self, window):
            super().write_window(window)
            if window.marker.events:
                self.database.execute("DELETE FROM markers WHERE number = ?", [window.number])

    with pytest.raises(AssertionError):
        check_sqlite_sink(tmp_path, NonAtomicSink, "after_commit")
