"""A full disk or a crash at every step of writing loses no acknowledged event and repeats no feed record."""

import errno
import os
import shutil
import subprocess
from itertools import count

import pytest

from hinstream.consumers import Pipeline
from hinstream.consumers.feeds.file_sink import FileSink
from hinstream.state import HinstreamError
from hinstream.stream import View
from support import oracle
from support.cli import HINSTREAM, assert_feeds_match_view, read_feed_file, run_cli
from support.damage import flip_bit, read_quarantined, read_tree
from support.events import generate_random_events, write_events

SETTINGS = {"window": "30s", "similar": ["author-paper-author"], "checkpoint_seconds": 1e9}
EVENTS = generate_random_events(5, 120)
BATCHES = [EVENTS[:40], EVENTS[40:80], EVENTS[80:]]


def run_workload(directory, acknowledged):
    """Append to the input log, publish, compact and checkpoint, and add each sent event to `acknowledged`."""
    with Pipeline(directory, sinks=[FileSink(directory, 1500)], **SETTINGS) as pipeline:
        for batch in BATCHES:
            pipeline.send(batch)
            acknowledged += batch
            pipeline.checkpoint(wait=True)


def intercept_disk_calls(monkeypatch, callback):
    """Call `callback` before each system call that commits a write."""
    for name in "fsync", "replace", "unlink", "link":
        original = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *args, original=original, **kwargs: (callback(), original(*args, **kwargs))[1]
        )


def assert_recovers(directory, acknowledged):
    with Pipeline(directory, **SETTINGS) as pipeline:
        pass
    event_count = pipeline.view.stats()["events"]
    assert event_count >= len(acknowledged)
    assert oracle.normalize_events(pipeline.view.export()) == oracle.normalize_events(
        oracle.compute_active_events(EVENTS[:event_count]).values()
    )
    assert_feeds_match_view(directory, pipeline.view, compacted=True)


def test_recovery_after_crash_at_every_step(tmp_path, monkeypatch):
    """A copy of the directory at some moment equals what SIGKILL at that moment would leave."""
    acknowledged, crashes = [], []

    def capture_crash():
        # An fsync leaves the files as they were.
        if not crashes or (read_tree(tmp_path / "d"), acknowledged) != (read_tree(crashes[-1][0]), crashes[-1][1]):
            crashes.append((shutil.copytree(tmp_path / "d", tmp_path / str(len(crashes))), list(acknowledged)))

    with monkeypatch.context() as patch:
        intercept_disk_calls(patch, capture_crash)
        run_workload(tmp_path / "d", acknowledged)
    assert len(crashes) > 40
    for directory, before in crashes:
        assert_recovers(directory, before)


def test_recovery_after_crash_at_every_step_of_a_repair(tmp_path, monkeypatch):
    directory, acknowledged, crashes = tmp_path / "d", [], []
    run_workload(directory, acknowledged)
    for name in "similar", "windows":
        flip_bit(directory / "feed" / f"{name}.jsonl", -3)
    damaged = {(directory / "feed" / f"{name}.jsonl").read_bytes() for name in ("similar", "windows")}
    with monkeypatch.context() as patch:
        intercept_disk_calls(patch, lambda: crashes.append(shutil.copytree(directory, tmp_path / str(len(crashes)))))
        Pipeline(directory).close()
    assert len(crashes) > 20
    for crashed in crashes:
        assert_recovers(crashed, acknowledged)
        assert damaged <= set(read_quarantined(crashed))


def test_recovery_after_full_disk_at_every_step(tmp_path, monkeypatch):
    for first_failing_step in count():
        steps, acknowledged = count(), []

        def fail_if_full(steps=steps, first_failing_step=first_failing_step):
            if next(steps) >= first_failing_step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            intercept_disk_calls(patch, fail_if_full)
            try:
                run_workload(tmp_path / str(first_failing_step), acknowledged)
                break
            except HinstreamError as error:
                assert "No space left on device. Nothing is lost" in str(error)
        assert_recovers(tmp_path / str(first_failing_step), acknowledged)
    assert first_failing_step > 40


@pytest.mark.parametrize("kilobytes", [8, 100])
def test_file_size_limit_is_reported_and_next_run_completes(tmp_path, kilobytes):
    events = write_events(tmp_path / "a.jsonl", generate_random_events(6, 3000, size=40))
    command = ["run", events, "--window", "1m", "--similar", "author-paper-author", "--dir", tmp_path / "d"]
    limited_command = ["bash", "-c", f'ulimit -f {kilobytes} && exec "$@"', "-", HINSTREAM, *map(str, command)]
    process = subprocess.run(limited_command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith(f"error: cannot write to {tmp_path / 'd'}: File too large")
    run_cli(*command)
    assert sum(marker["events"] for marker in read_feed_file(tmp_path / "d", "windows")) == 3000
    assert_feeds_match_view(tmp_path / "d", View.open(tmp_path / "d"))
