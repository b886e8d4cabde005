import json
import threading

import pytest

from hinstream.app.worker.worker import Worker
from hinstream.consumers.web import auth
from hinstream.consumers.web.auth import Authenticator
from hinstream.consumers.web.client import request_sign_in_link
from hinstream.consumers.web.server import attach_web_server
from hinstream.state import UsageError
from support.broker import wait_until
from support.cli import run_cli
from support.events import make_node
from support.web import WAIT_TIMEOUT_SECONDS, ApiClient, serve_in_thread

TOKEN = "0123456789abcdef"
EVENT = json.dumps(make_node("paper:1"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "worker.example"])
def test_non_loopback_host_requires_valid_token(host, tmp_path):
    for token in "short", "sixteen with spaces":
        with pytest.raises(UsageError, match="HINSTREAM_TOKEN"):
            Authenticator(host, tmp_path, token)
    with pytest.raises(UsageError, match="needs a loopback --host"):
        Authenticator(host, tmp_path, no_auth=True)
    with pytest.raises(UsageError, match="conflicts with --token"):
        Authenticator(host, tmp_path, TOKEN, no_auth=True)
    assert Authenticator(host, tmp_path, TOKEN).token == TOKEN
    assert list(tmp_path.iterdir()) == []
    assert Authenticator(host, tmp_path).token == (tmp_path / "token").read_text().strip()


def test_default_token_is_required_private_persistent_and_absent_from_backups(tmp_path):
    directory = tmp_path / "network"
    with serve_in_thread(directory) as api:
        token = (directory / "token").read_text().strip()
        assert [path.stat().st_mode & 0o077 for path in (directory, directory / "token")] == [0, 0]
        assert ApiClient(api.port).request("/events", EVENT).status == 401
        assert ApiClient(api.port).request("/stats").status == 401
        assert ApiClient(api.port, token).send([EVENT])["accepted"] == 1
        run_cli("backup", tmp_path / "backup", "--dir", directory)
    backup_files = [path for path in (tmp_path / "backup").rglob("*") if path.is_file()]
    assert backup_files
    assert [path for path in backup_files if token.encode() in path.read_bytes()] == []
    with serve_in_thread(directory) as api:
        assert ApiClient(api.port, token).get("/stats")["events"] == 1


@pytest.mark.parametrize(
    ("corrupt", "mode"),
    [
        (lambda data: b"", 0o600),
        (lambda data: data[:40], 0o600),
        (lambda data: b"\xff" + data[1:], 0o600),
        (bytes, 0o644),
    ],
)
def test_damaged_or_world_readable_token_file_is_replaced(tmp_path, caplog, corrupt, mode):
    old_token, path = Authenticator("127.0.0.1", tmp_path).token, tmp_path / "token"
    path.write_bytes(corrupt(path.read_bytes()))
    path.chmod(mode)
    token = Authenticator("127.0.0.1", tmp_path).token
    assert (len(token), path.read_text().strip(), path.stat().st_mode & 0o777) == (64, token, 0o600)
    assert token != old_token
    assert "is replaced with a new token" in caplog.text


def test_sign_in_code_grants_one_read_only_session_until_it_expires(tmp_path, monkeypatch):
    def create_code_client():
        return ApiClient(api.port, request_sign_in_link(tmp_path).partition("#sign-in=")[2])

    with serve_in_thread(tmp_path) as api:
        code_client = create_code_client()
        assert code_client.request("/stats").status == 401
        session = ApiClient(api.port, code_client.request("/session", b"").json["key"])
        assert code_client.request("/session", b"").status == 401
        assert [session.request("/stats", body).status for body in (None, b"")] == [200, 200]
        assert [session.request(path, EVENT).status for path in ("/events", "/checkpoint", "/sign-in-link")] == [
            403
        ] * 3
        monkeypatch.setattr(auth, "SIGN_IN_CODE_SECONDS", 0)
        assert create_code_client().request("/session", b"").status == 401


def test_readyz_quotes_no_event_without_a_token(tmp_path):
    with serve_in_thread(tmp_path) as api:
        api.send([make_node(f"paper:{number}") for number in range(1000)])
        api.request("/events", "\n".join([json.dumps(make_node("confidential"))] * 1000))
        wait_until(lambda: "confidential" in api.request("/readyz").json.get("error", ""))
        response = ApiClient(api.port).request("/readyz")
        assert (response.status, "were rejected" in response.json["error"]) == (503, True)
        assert b"confidential" not in response.body


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "worker.example", "Origin": "http://worker.example:8080"}, 200),
        ({"Host": "[::1]", "Origin": "http://[::1]:8080"}, 200),
        ({"Host": "127.0.0.1:6066", "Origin": "https://worker.example", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "localhost", "Origin": "http://localhost:8081", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "worker.example:8080", "Origin": "http://worker.example:8081"}, 403),
        ({"Host": "worker.example", "Origin": "http://worker.example.org:8080"}, 403),
    ],
)
def test_origin_check_behind_a_proxy_that_rewrites_host(tmp_path, headers, expected_status):
    with serve_in_thread(tmp_path) as api:
        assert api.request("/events", EVENT, headers).status == expected_status


def test_cross_origin_requests_can_neither_read_nor_post(tmp_path):
    with serve_in_thread(tmp_path, no_auth=True) as api:
        for headers in (
            {"Host": f"site.example:{api.port}"},
            {"Host": "localhost.site.example", "Origin": "http://localhost.site.example"},
            {"Origin": "https://site.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
        ):
            assert api.request("/stats", headers=headers).status == 403
            assert api.request("/events", EVENT, headers).status == 403
        assert not (tmp_path / "log").exists()
        for host in f"127.0.0.1:{api.port}", "LocalHost:8080", "[::1]:6066":
            assert api.request("/events", EVENT, {"Host": host, "Origin": f"http://{host}"}).status == 200
        page = api.request("/", headers={"Sec-Fetch-Site": "cross-site"})
        assert page.status == 200
        assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


def test_token_protects_every_route_with_network_data(tmp_path):
    with serve_in_thread(tmp_path, TOKEN) as api:
        unauthorized_client, statuses = ApiClient(api.port, TOKEN[::-1]), {}
        for route, methods in api.get("/openapi.json")["paths"].items():
            for method in methods:
                statuses[route, method] = unauthorized_client.request(route, b"" if method == "post" else None).status
        assert {route for (route, _), status in statuses.items() if status != 401} == {
            *("/healthz", "/readyz", "/openapi.json")
        }
        assert ApiClient(api.port).request("/stats").status == 401
        assert ApiClient(api.port).request("/stats", headers={"Hinstream-Key": ""}).status == 421
        assert api.request("/stats", headers={"Host": "worker.example"}).status == 200
        assert (tmp_path / "worker.json").stat().st_mode & 0o077 == 0
        assert TOKEN not in (tmp_path / "worker.json").read_text()
    assert not (tmp_path / "worker.json").exists()


def test_worker_is_live_but_not_ready_before_recovery(tmp_path):
    worker, statuses = Worker(tmp_path, {}, port=0), {}
    attach_web_server(worker, no_auth=True)
    api, requests_done = ApiClient(worker.port), threading.Event()
    run_pipeline = worker._run_pipeline
    worker._run_pipeline = lambda: (requests_done.wait(WAIT_TIMEOUT_SECONDS), run_pipeline())
    listening, thread = threading.Event(), threading.Thread(target=worker.run)
    worker.on_listening.append(listening.set)
    thread.start()
    try:
        assert listening.wait(WAIT_TIMEOUT_SECONDS)
        for route in "/", "/healthz", "/status", "/metrics", "/readyz", "/stats":
            statuses[route] = api.request(route).status
        statuses["/events"] = api.request("/events", EVENT).status
        requests_done.set()
        assert worker.started.wait(WAIT_TIMEOUT_SECONDS)
        assert api.get("/readyz") == {"status": "ready"}
    finally:
        requests_done.set()
        worker.stop()
        thread.join()
    assert list(statuses.values()) == [200] * 4 + [503] * 3
