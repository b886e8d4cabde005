"""`POST /checkpoint` covers every acknowledged event."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from hinstream.app.worker import input
from hinstream.consumers.web.client import post_events, request_checkpoint
from hinstream.consumers.web.routes.events import ingest_body
from hinstream.consumers.web.server import attach_web_server
from hinstream.stream import View
from hinstream.stream.formats.jsonl import encode_events
from support.broker import wait_until
from support.events import make_node
from support.web import WAIT_TIMEOUT_SECONDS, serve_in_thread


def post_node(directory, number):
    assert post_events(directory, encode_events([make_node(f"paper:{number}")]) + b"\n\n")["accepted"] == 1


def count_saved_events(directory):
    return View.open(directory).stats()["events"]


def test_checkpoint_closes_open_window_only_if_it_has_events(tmp_path):
    with serve_in_thread(tmp_path, max_wait="1h"):
        assert request_checkpoint(tmp_path) == 0
        post_node(tmp_path, 1)
        assert (request_checkpoint(tmp_path), count_saved_events(tmp_path)) == (1, 1)
        assert request_checkpoint(tmp_path) == 1


def test_checkpoint_waits_for_queued_events(tmp_path, monkeypatch):
    monkeypatch.setattr(input, "_MAX_EVENTS_PER_READ", 1)
    blocked, released = threading.Event(), threading.Event()
    with serve_in_thread(tmp_path) as api, ThreadPoolExecutor(1) as executor:
        api.context.worker.listeners.append(lambda window: (blocked.set(), released.wait(WAIT_TIMEOUT_SECONDS)))
        try:
            post_node(tmp_path, 0)
            assert blocked.wait(WAIT_TIMEOUT_SECONDS)
            for number in range(1, 5):
                post_node(tmp_path, number)
            checkpoint = executor.submit(request_checkpoint, tmp_path)
            wait_until(api.context.worker._window_close_requested.is_set)
        finally:
            released.set()
        checkpoint.result(WAIT_TIMEOUT_SECONDS)
        assert count_saved_events(tmp_path) == 5


def test_paused_worker_saves_accepted_events(tmp_path):
    with serve_in_thread(tmp_path, max_wait="1h") as api:
        worker = api.context.worker
        worker.circuit_breaker.get_pause_reason = lambda: "paused: for a test"
        wait_until(lambda: worker.pause_reason)
        ingest_body(api.context, encode_events([make_node("paper:1")]), "http", time.time())
        wait_until(lambda: worker.pipeline.checkpointer.saved_window == 1)
        assert (request_checkpoint(tmp_path), count_saved_events(tmp_path), worker.lag) == (1, 1, 0)


def test_checkpoint_contains_events_forwarded_to_kafka(service, tmp_path):
    with service.run_worker(tmp_path, prepare=attach_web_server, max_wait="1h"):
        for number in range(3):
            post_node(tmp_path, number)
        request_checkpoint(tmp_path)
        assert count_saved_events(tmp_path) == 3
