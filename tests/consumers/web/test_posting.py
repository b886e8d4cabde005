import errno
import gzip
import json
import threading

import pytest

from hinstream.consumers.web.routes import events
from hinstream.consumers.web.server import attach_web_server
from hinstream.stream.log.input_log import LOG_START, InputLog
from support.broker import wait_until
from support.events import make_edge
from support.web import WAIT_TIMEOUT_SECONDS, ApiClient, serve_in_thread

VALID_LINE = json.dumps(make_edge("author:a1", "paper:1")).encode() + b"\n"


def test_receipt_lists_rejected_lines_after_valid_events_are_durable(tmp_path):
    body = (
        VALID_LINE + b"\n{\n" + json.dumps(make_edge("author:a2", "paper:1", wieght=2)).encode() + b'\n{"kind":"edge"}'
    )
    with serve_in_thread(tmp_path, max_wait="1h") as api:
        response = api.request("/events", body)
        assert (response.status, response.json["accepted"], response.json["unknown_fields"]) == (200, 2, ["wieght"])
        assert [(rejection["line"], "not JSON" in rejection["reason"]) for rejection in response.json["rejected"]] == [
            (3, True),
            (5, False),
        ]
        assert api.get("/stats")["windows"] == 0
        assert [len(batch) for batch in InputLog(tmp_path).iter_batches(LOG_START)] == [4]
        assert api.request("/events", b"{").status == 400
        assert api.request("/events", b"\n").json == {"accepted": 0, "rejected": [], "unknown_fields": []}
    with serve_in_thread(tmp_path) as api:
        stats = api.get("/stats")
        assert (stats["edges"], stats["rejected"]) == ({"writes": 2}, 3)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", {"Content-Length": str(10**12)}, 413),
        (gzip.compress(b" " * (events.MAX_BODY_BYTES + 1), mtime=0), {"Content-Encoding": "gzip"}, 413),
        (b"x\n" * (events.MAX_BODY_LINES + 1), {}, 413),
        (VALID_LINE, {"Content-Encoding": "gzip"}, 400),
    ],
    ids=["declared", "decompressed", "lines", "not gzip"],
)
def test_rejected_body_is_not_logged(tmp_path, body, headers, status):
    with serve_in_thread(tmp_path) as api:
        assert api.request("/events", body, headers).status == status
        assert not (tmp_path / "log").exists()
        assert api.request("/events", gzip.compress(VALID_LINE), {"Content-Encoding": "gzip"}).json["accepted"] == 1


def test_overloaded_worker_returns_429_until_backlog_clears(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MAX_BACKLOG_EVENTS", 2)
    blocked, release = threading.Event(), threading.Event()
    with serve_in_thread(tmp_path) as api:
        api.context.worker.listeners.append(lambda window: (blocked.set(), release.wait(WAIT_TIMEOUT_SECONDS)))
        try:
            api.request("/events", VALID_LINE)
            assert blocked.wait(WAIT_TIMEOUT_SECONDS)
            assert api.request("/events", 3 * VALID_LINE).status == 200
            response = api.request("/events", VALID_LINE)
            assert (response.status, response.headers["Retry-After"]) == (429, "1")
        finally:
            release.set()
        wait_until(lambda: api.request("/events", VALID_LINE).status == 200)
        wait_until(lambda: api.get("/stats")["events"] == 5)


def test_events_are_not_acknowledged_when_disk_is_full(tmp_path, monkeypatch):
    def raise_disk_full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    with serve_in_thread(tmp_path) as api:
        with monkeypatch.context() as patch:
            patch.setattr("hinstream.stream.log.input_log.sync_file", raise_disk_full)
            response = api.request("/events", VALID_LINE)
        assert (response.status, "No space left" in response.json["error"]) == (507, True)
        api.send([make_edge("author:a2", "paper:1")])
        assert api.get("/stats")["edges"] == {"writes": 1}


def test_kafka_worker_forwards_events_to_topics(service, tmp_path):
    with service.run_worker(tmp_path, prepare=attach_web_server) as worker:
        api = ApiClient.connect(tmp_path)
        receipt = api.request("/events", VALID_LINE + b"{").json
        assert (receipt["accepted"], [rejection["line"] for rejection in receipt["rejected"]]) == (1, [2])
        assert api.request("/events", b"{").status == 400
        worker.wait_for_events(1)
        assert api.get("/node", node="paper:1")["degree"] == 1
    assert not (tmp_path / "log").exists()
    assert service.count_published_events() == 1
