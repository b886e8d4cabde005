"""A worker that makes no progress is not ready, names the stage, and stops on SIGTERM."""

import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hinstream.app.worker import watchdog
from hinstream.app.worker.watchdog import Activity
from hinstream.app.worker.worker import Worker
from hinstream.consumers import Pipeline
from hinstream.consumers.feeds.file_sink import FileSink
from hinstream.consumers.web.client import request_checkpoint
from hinstream.consumers.web.server import attach_web_server
from hinstream.state import HinstreamError
from hinstream.stream.formats.jsonl import encode_events
from hinstream.stream.log.input_log import InputLog
from support.broker import wait_until
from support.events import make_node
from support.web import WAIT_TIMEOUT_SECONDS, ApiClient, serve_in_thread, start_serve_process

EVENT = encode_events([make_node("paper:1")])
# `hinstream`, except that committing a window runs BODY.
FAULTY_COMMAND = """
import threading
from hinstream.app import cli
from hinstream.app.worker import watchdog
from hinstream.consumers.feeds.file_sink import FileSink

def commit(self):
    print("committing", flush=True)
    BODY

FileSink.commit = commit
watchdog.TIMEOUT = 1
cli.main()
"""


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 1)
    monkeypatch.setattr(watchdog, "_POLL_SECONDS", 0.02)


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


def block_method(monkeypatch, owner, name, released):
    method = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: (released.wait(WAIT_TIMEOUT_SECONDS), method(*arguments))[1])


def wait_for_stall(api, stage):
    """Return the reason that `/readyz` gives to a client without a token."""
    return wait_until(
        lambda: stage in (error := ApiClient(api.port).request("/readyz").json.get("error", "")) and error
    )


def test_blocked_commit_fails_readyz_until_it_returns(tmp_path, monkeypatch, short_timeouts, released):
    with serve_in_thread(tmp_path) as api:
        block_method(monkeypatch, FileSink, "commit", released)
        api.request("/events", EVENT)
        reason = wait_for_stall(api, "Pipeline._commit")
        assert re.fullmatch(r"stalled for \d+ s while processing events, in .*Pipeline\._commit", reason)
        api.request("/events", EVENT)
        metrics = api.request("/metrics").body.decode()
        assert "hinstream_stalled 1.0" in metrics
        assert float(re.search(r"^hinstream_input_lag_seconds (.*)", metrics, re.MULTILINE)[1]) > 0
        with pytest.raises(HinstreamError, match="cannot take a checkpoint now: stalled"):
            request_checkpoint(tmp_path)
        assert api.request("/healthz").status == 200
        released.set()
        wait_until(lambda: api.request("/readyz").status == 200 and api.get("/stats")["events"] == 2)
        assert "hinstream_input_lag_seconds 0.0" in api.request("/metrics").body.decode()


def test_blocked_input_log_fails_readyz(tmp_path, monkeypatch, short_timeouts, released):
    with serve_in_thread(tmp_path) as api, ThreadPoolExecutor(1) as executor:
        block_method(monkeypatch, InputLog, "append", released)
        reply = executor.submit(api.request, "/events", EVENT)
        wait_for_stall(api, "while appending to the input log")
        released.set()
        assert reply.result(WAIT_TIMEOUT_SECONDS).status == 200


def test_blocked_recovery_is_reported(tmp_path, monkeypatch, short_timeouts, released):
    block_method(monkeypatch, FileSink, "open", released)
    with serve_in_thread(tmp_path, wait=False) as api:
        wait_for_stall(api, "while recovering, in ")
        released.set()


@pytest.mark.parametrize("progress", ["kafka", "computation"])
def test_long_stage_with_progress_is_not_a_stall(short_timeouts, monkeypatch, progress):
    monkeypatch.setattr(watchdog, "_MIN_CPU_FRACTION", 0.02)
    progress_count, stalls = 0, set()
    monitor = watchdog.Watchdog(lambda: progress_count)
    monitor.start()
    try:
        with monitor.watch_thread("publishing", is_pipeline=True):
            deadline = time.monotonic() + 2 * watchdog.STALL_SECONDS
            while time.monotonic() < deadline:
                if progress == "kafka":
                    progress_count += 1
                    time.sleep(0.05)
                stalls.add(monitor.stall)
            assert stalls == {None}
            assert "while publishing" in wait_until(lambda: monitor.stall)
    finally:
        monitor.close()


@pytest.mark.parametrize("has_busy_limit", [True, False])
def test_endless_computation_is_a_stall_except_in_recovery(monkeypatch, has_busy_limit):
    monkeypatch.setattr(watchdog, "_measure_cpu_seconds", lambda thread: activity.seconds_since_heartbeat)
    activity = Activity("testing", threading.current_thread(), is_pipeline=True, has_busy_limit=has_busy_limit)
    stalled = []
    for _ in range(int(watchdog.BUSY_STALL_SECONDS)):
        activity.advance_timers(1)
        stalled.append(activity.is_stalled(watchdog.STALL_SECONDS))
    assert (any(stalled[:-1]), stalled[-1]) == (False, has_busy_limit)


@pytest.mark.parametrize(
    ("body", "timeout_name", "expected_message"),
    [
        ("threading.Event().wait()", "STOP_STALL_SECONDS", "s while processing events"),
        ("while True: pass", "STOP_SECONDS", "has not stopped within 1 s"),
    ],
    ids=["blocked", "looping"],
)
def test_sigterm_ends_a_stalled_worker_and_loses_nothing(tmp_path, body, timeout_name, expected_message):
    directory, program = tmp_path / "network", FAULTY_COMMAND.replace("BODY", body).replace("TIMEOUT", timeout_name)
    with start_serve_process(directory, command=(sys.executable, "-c", program)) as (process, log_path):
        api = ApiClient.connect(directory)
        assert api.request("/events", EVENT).status == 200
        wait_until(lambda: "committing" in log_path.read_text())
        assert api.request("/events", encode_events([make_node("paper:2")])).status == 200
        process.terminate()
        assert process.wait(WAIT_TIMEOUT_SECONDS) == 1
    assert expected_message in log_path.read_text()
    with Pipeline(directory) as pipeline:
        assert pipeline.view.stats()["nodes"] == {"paper": 2}


def test_failed_pipeline_rejects_events(tmp_path, monkeypatch, released):
    def fail(window):
        raise RuntimeError("a defect")

    worker, closing, close = Worker(tmp_path, {"max_wait": "20ms"}, port=0), threading.Event(), Pipeline.close
    attach_web_server(worker)
    worker.listeners.append(fail)
    monkeypatch.setattr(Pipeline, "close", lambda self, finish: (closing.set(), released.wait(), close(self, finish)))
    with ThreadPoolExecutor(1) as executor:
        outcome = executor.submit(worker.run)
        try:
            api = ApiClient.connect(tmp_path)
            assert api.request("/events", EVENT).status == 200
            assert closing.wait(WAIT_TIMEOUT_SECONDS)
            log_end = worker.pipeline.input_log.end_offset
            for reply in api.request("/events", EVENT), api.request("/readyz"):
                assert (reply.status, "the pipeline has failed" in reply.json["error"]) == (503, True)
            assert worker.pipeline.input_log.end_offset == log_end
        finally:
            released.set()
            worker.stop()
        with pytest.raises(RuntimeError, match="a defect"):
            outcome.result(WAIT_TIMEOUT_SECONDS)
