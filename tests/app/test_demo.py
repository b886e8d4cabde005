import gzip
import hashlib
import re
import signal
import subprocess
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from hinstream.app.demo import arxiv
from hinstream.app.demo.replay import DemoReplay, DemoStream
from hinstream.state import HinstreamError
from hinstream.stream.formats.jsonl import encode_events
from support.broker import wait_until
from support.cli import HINSTREAM, run_cli
from support.events import require_shared_data
from support.web import WAIT_TIMEOUT_SECONDS, ApiClient, serve_in_thread

# Synthetic, in Paperscape's format.
PAPERS = b"""# A comment; with a semicolon
hep-th/9202001;hep-th,math.QA;2;9;math/9201003,hep-th/9901001;A.One,B.Two;Strings; a "survey"
math/9201003;math.FA;0;0;;B.Two;Convex bodies
"""
CHECKSUMS = {"papers.csv": hashlib.sha256(PAPERS).hexdigest()}


@pytest.fixture
def mirror(tmp_path):
    (directory := tmp_path / "mirror").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield directory, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_demo_publishes_class_changes_and_removes_temporary_directory():
    with subprocess.Popen([HINSTREAM, "demo", "--port", "0"], stderr=subprocess.PIPE, text=True) as demo:
        try:
            output = "".join(demo.stderr.readline() for _ in range(4))
            port, code = re.search(r"Dashboard: +http://127.0.0.1:(\d+)/#sign-in=(.+)", output).groups()
            assert ApiClient(int(port)).request("/windows").status == 401
            api = ApiClient(int(port), ApiClient(int(port), code).request("/session", b"").json["key"])
            assert b"<title>hinstream" in api.request("/").body
            wait_until(lambda: any(window["label_changes"] and window["correct"] for window in api.get("/windows")))
            assert len(api.get("/classes/sizes")["paper"]) > 2
            directory = Path(re.search(r"--dir (.*)", output)[1])
            assert directory.exists()
        finally:
            # As when Ctrl-C also ends the `tee` that it writes to.
            demo.stderr.close()
            demo.send_signal(signal.SIGINT)
            try:
                demo.wait(WAIT_TIMEOUT_SECONDS)
            finally:
                demo.kill()
    assert (demo.returncode, directory.exists()) == (0, False)


def test_demo_rejects_non_empty_directory(tmp_path):
    (tmp_path / "existing").touch()
    assert "is not empty" in run_cli("demo", "--dir", tmp_path, status=2).stderr


def test_downloads_are_verified_and_cached(mirror, tmp_path):
    (directory, url), cache = mirror, tmp_path / "cache"
    with pytest.raises(HinstreamError, match=r"papers\.csv: 404"):
        arxiv.download_files(url, cache, CHECKSUMS)
    (directory / "papers.csv").write_bytes(PAPERS[:-9])
    with pytest.raises(HinstreamError, match="SHA256"):
        arxiv.download_files(url, cache, CHECKSUMS)
    assert list(cache.iterdir()) == []
    (directory / "papers.csv").write_bytes(PAPERS)
    (cache / "papers.csv").write_bytes(b"damaged")
    assert [file.read_bytes() for file in arxiv.download_files(url, cache, CHECKSUMS)] == [PAPERS]
    (directory / "papers.csv").unlink()
    assert [file.read_bytes() for file in arxiv.download_files(url, cache, CHECKSUMS)] == [PAPERS]


def test_papers_are_replayed_in_time_order(tmp_path):
    (tmp_path / "papers.csv").write_bytes(PAPERS)
    events = list(arxiv.iter_events([tmp_path / "papers.csv"]))
    stream = DemoStream("Two papers.", {}, encode_events(events).splitlines(keepends=True))
    with serve_in_thread(tmp_path / "network", prepare=lambda context: DemoReplay(context, stream, 100)) as api:
        wait_until(lambda: "has ended" in api.get("/status")["notice"])
        stats = api.get("/stats")
        assert (stats["nodes"], stats["edges"]) == ({"paper": 2, "author": 2}, {"writes": 3, "cites": 1})
        assert api.get("/node", node="paper:hep-th/9202001")["texts"] == {"title": 'Strings; a "survey"'}
    assert (events[0]["ts"], events[-1]["ts"]) == ("1992-01-01", "1992-02-01")


def test_published_files_match_checksums(mirror, tmp_path):
    directory, url = mirror
    for name in arxiv.CHECKSUMS:
        (directory / name).write_bytes(gzip.decompress(require_shared_data(f"raw/{name}.gz").read_bytes()))
    kinds = Counter(
        event["kind"] for event in arxiv.iter_events(arxiv.download_files(url, tmp_path / "cache", arxiv.CHECKSUMS))
    )
    assert kinds["text"] == 49_264
    assert kinds["label"] == pytest.approx(kinds["text"] / 10, rel=0.05)
