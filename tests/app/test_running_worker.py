"""The query commands while a worker runs on their directory."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hinstream.consumers.web import server
from hinstream.consumers.web.client import KEY_HEADER, open_latest_view, post_events, request_checkpoint, run_query
from hinstream.state import HinstreamError, NotFoundError, UsageError
from hinstream.stream import View
from hinstream.stream.formats.jsonl import encode_events
from support.broker import wait_until
from support.cli import read_cli_rows, run_cli
from support.events import make_node
from support.web import BIBLIOGRAPHY_EVENTS, serve_in_thread

QUERIES = {
    "/stats": {},
    "/classes": {"node": ["paper:2", "Fast joins"], "label": None},
    "/similar": {"node": "author:a1", "path": "APA"},
    "/keywords": {"top": 1},
    "/node": {"node": "paper:4"},
}


def test_commands_read_latest_window_and_match_results_after_shutdown(tmp_path):
    with serve_in_thread(tmp_path, "0123456789abcdef", classify=["paper"]) as api:
        api.send(BIBLIOGRAPHY_EVENTS)
        wait_until(lambda: api.context.view.state.is_converged)
        [peer] = read_cli_rows("similar", "Author 1", "--path", "APA", "--dir", tmp_path)
        assert peer == {"node": "author:a2", "name": "Äuthor 2", "score": 0.6666667}
        live_results = {route: run_query(tmp_path, route, **parameters) for route, parameters in QUERIES.items()}
        assert View.open(tmp_path).stats()["events"] == 0
        for error, parameters in (NotFoundError, {"node": ["paper:9"]}), (UsageError, {"top": 0}):
            with pytest.raises(error):
                run_query(tmp_path, "/classes", **parameters)
        assert open_latest_view(tmp_path).stats()["events"] == len(BIBLIOGRAPHY_EVENTS)
    assert live_results == {route: run_query(tmp_path, route, **parameters) for route, parameters in QUERIES.items()}


def test_query_too_expensive_for_worker_runs_in_command(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "QUERY_MAX_ELEMENTS", 0)
    with serve_in_thread(tmp_path) as api:
        api.send(BIBLIOGRAPHY_EVENTS)
        assert run_query(tmp_path, "/similar", node="author:a1", path="APA")["node"].to_pylist() == ["author:a2"]


def test_stale_address_never_reaches_another_network(tmp_path):
    with serve_in_thread(tmp_path / "original") as api:
        api.send([make_node("paper:1")])
        stale_address, port = (tmp_path / "original" / "worker.json").read_text(), api.port
    (tmp_path / "original" / "worker.json").write_text(stale_address)
    assert run_query(tmp_path / "original", "/stats")["events"] == 1
    with serve_in_thread(tmp_path / "other") as api:
        api.send(BIBLIOGRAPHY_EVENTS)
        (tmp_path / "original" / "worker.json").write_text(stale_address.replace(f":{port},", f":{api.port},"))
        assert run_query(tmp_path / "original", "/stats")["events"] == 1
        # A copy of a running worker's directory contains its address too.
        shutil.copytree(tmp_path / "other", tmp_path / "copy")
        assert run_query(tmp_path / "copy", "/stats")["events"] == 0
    with pytest.raises(HinstreamError, match="holds no network"):
        run_query(tmp_path / "nothing", "/stats")


def test_no_auth_is_rejected_on_a_non_loopback_host(tmp_path):
    result = run_cli("serve", "--host", "0.0.0.0", "--no-auth", "--dir", tmp_path / "new", status=2)
    assert "--no-auth needs a loopback --host" in result.stderr
    assert not (tmp_path / "new").exists()


def test_post_events_returns_the_receipt_or_none_without_a_worker(tmp_path):
    event = encode_events([make_node("paper:1")])
    assert (post_events(tmp_path, event), request_checkpoint(tmp_path)) == (None, None)
    with serve_in_thread(tmp_path) as api:
        assert post_events(tmp_path, event) == {"accepted": 1, "rejected": [], "unknown_fields": []}
        assert [rejection["line"] for rejection in post_events(tmp_path, b"{")["rejected"]] == [1]
        with pytest.raises(HinstreamError, match="rejected /events: the body has more than 100,000 lines"):
            post_events(tmp_path, b"x\n" * 100_001)
        wait_until(lambda: api.get("/stats")["events"] == 1)
    assert post_events(tmp_path, event) is None


def test_events_are_not_sent_to_another_server_on_a_stale_port(tmp_path):
    methods = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            methods.append(self.command)
            self.send_response(200)
            self.send_header(KEY_HEADER, self.headers[KEY_HEADER])
            self.end_headers()

        do_POST = do_HEAD

    with serve_in_thread(tmp_path):
        address = json.loads((tmp_path / "worker.json").read_text())
    with HTTPServer(("127.0.0.1", 0), Handler) as other_server:
        (tmp_path / "worker.json").write_text(json.dumps(address | {"port": other_server.server_port}))
        threading.Thread(target=other_server.handle_request, daemon=True).start()
        assert post_events(tmp_path, encode_events([make_node("paper:1")])) is None
    assert methods == ["HEAD"]
