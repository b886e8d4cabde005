"""HTTP behaviour that all routes share."""

import pytest
from openapi_schema_validator import OAS31Validator

from support.web import BIBLIOGRAPHY_EVENTS, ApiClient, serve_in_thread


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serve_in_thread(tmp_path_factory.mktemp("protocol")) as api:
        api.send(BIBLIOGRAPHY_EVENTS)
        yield api


def test_head_matches_get_on_every_route(api):
    paths = [path for path, operations in api.get("/openapi.json")["paths"].items() if "get" in operations]
    assert {"/healthz", "/feed", "/node", "/metrics"} <= set(paths)
    for client in api, ApiClient(api.port):
        for path in *paths, "/":
            with client.open(path) as expected:
                actual = client.request(path, method="HEAD")
                assert (actual.status, actual.body) == (expected.status, b""), path
                assert actual.headers["Content-Type"] == expected.headers["Content-Type"], path


@pytest.mark.parametrize(
    ("path", "arguments", "expected_status"),
    [
        ("/events", {"body": b"{"}, 400),
        ("/events", {"body": b"{}", "mapping": "absent"}, 404),
        ("/events", {"body": b"{}", "headers": {"Content-Encoding": "gzip"}}, 400),
        ("/events", {"body": b"{}", "headers": {"Content-Length": "many"}}, 400),
        ("/events", {"body": b"{}", "headers": {"Authorization": "Bearer wrong"}}, 401),
        ("/events", {"body": b"{}", "headers": {"Origin": "null"}}, 403),
        ("/events", {"body": b"", "headers": {"Content-Length": str(10**12)}}, 413),
        ("/events", {"body": b"{}", "headers": {"Expect": "nothing"}}, 417),
        ("/node", {"node": "x" * 10_000}, 400),
        ("/node", {"node": "paper:absent"}, 404),
        ("/classes", {}, 409),
    ],
)
def test_error_body_matches_schema_and_is_not_logged(api, caplog, path, arguments, expected_status):
    document, response = api.get("/openapi.json"), api.request(path, **arguments)
    assert (response.status, response.headers.get_content_type()) == (expected_status, "application/json")
    responses = document["paths"][path]["post" if "body" in arguments else "get"]["responses"]
    schema = responses.get(str(response.status), responses["default"])["content"]["application/json"]["schema"]
    OAS31Validator(schema | {"components": document["components"]}).validate(response.json)
    assert response.json["error"]
    assert caplog.messages == []


def test_unexpected_exception_is_logged_and_returned_as_json(api, caplog, monkeypatch):
    monkeypatch.setattr(api.context.history, "rejected", None)
    response = api.request("/rejected", headers={"Accept": "text/html"})
    assert (response.status, response.json) == (500, {"error": "Internal Server Error: see the worker's log"})
    assert "TypeError" in caplog.text
