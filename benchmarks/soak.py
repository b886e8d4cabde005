"""Steady load with deletes, `retain`, queries, feed readers and a job: memory, open files and DIR must stay bounded.

uv run python benchmarks/soak.py [MINUTES]
"""

import json
import re
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
from speed.harness import AUTHORIZATION, fetch_route, start_worker

from hinstream.stream.inputs.synthetic import SyntheticBibliography

RATE, RETAIN_SECONDS, REPORT_SECONDS = 500, 120, 120
SETTINGS = f"""
classify = ["paper"]
similar = ["author-paper-author"]
retain = "{RETAIN_SECONDS}s"
[[jobs]]
algorithm = "rank"
path = "venue-paper-author"
every = "2m"
"""
COLUMNS = "minute", "events", "nodes", "edges", "cpu_s", "rss_MB", "files"
SUBDIRECTORIES = "feed", "log", "checkpoints", "snapshots", "jobs"


def generate_events() -> Iterator[bytes]:
    """Undated, so that they expire by the wall clock. Labels never expire, so each is deleted explicitly.

    One long bibliography would spread over ever more nodes, so short ones follow each other, each with fresh ids.
    """
    labels = deque[tuple[int, bytes]]()
    lines = (
        re.sub(rb'"(paper|author):', rb'"\1:%d-' % seed, re.sub(rb',"ts":"[^"]*"', b"", line))
        for seed in count()
        for line in chain.from_iterable(SyntheticBibliography(RATE * RETAIN_SECONDS, seed=seed, venue_count=40))
    )
    for index, line in enumerate(lines):
        yield line
        if line.startswith(b'{"node_type":"label"'):
            labels.append((index + RATE * RETAIN_SECONDS, b'{"op":"delete",' + line[1:]))
        if labels and labels[0][0] <= index:
            yield labels.popleft()[1]


def run_queries(port: int, second: int) -> None:
    matches = json.loads(fetch_route(port, "/search", q=second % 100, limit=1))
    # The node may have expired since, and early on the network has no types.
    with suppress(HTTPError):
        for row in matches:
            fetch_route(port, "/node", node=row["node"])
            node_type = row["node"].partition(":")[0]
            fetch_route(port, "/similar", node=row["node"], path=f"{node_type}-paper-{node_type}")
    if second % 10 == 0:
        fetch_route(port, "/metrics")
        with urlopen(Request(f"http://127.0.0.1:{port}/feed?after=reset&feed=classes", None, AUTHORIZATION)) as reader:
            reader.read(10)


def format_directory_megabytes(directory: Path) -> str:
    size = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return f"{size / 1e6:.0f}"


def main(minutes: float) -> None:
    with tempfile.TemporaryDirectory() as name:
        (config := Path(name) / "settings.toml").write_text(SETTINGS)
        directory, lines = Path(name) / "network", generate_events()
        with start_worker("serve", "--dir", directory, "--config", config) as (port, pid):
            worker, start = psutil.Process(pid), time.monotonic()
            print(*COLUMNS, *(f"{part}_MB" for part in SUBDIRECTORIES), sep="\t")
            for second in range(1, int(60 * minutes) + 1):
                fetch_route(port, "/events", b"".join(islice(lines, RATE)))
                if time.monotonic() < start + second:
                    run_queries(port, second)
                    time.sleep(max(start + second - time.monotonic(), 0))
                if second % REPORT_SECONDS == 0:
                    stats = json.loads(fetch_route(port, "/stats"))
                    row = second // 60, stats["events"], *(sum(stats[part].values()) for part in ("nodes", "edges"))
                    row += round(worker.cpu_times().user), round(worker.memory_info().rss / 1e6), worker.num_fds()
                    print(
                        *row,
                        *(format_directory_megabytes(directory / part) for part in SUBDIRECTORIES),
                        sep="\t",
                        flush=True,
                    )
            print(fetch_route(port, "/jobs").decode()[:1000])


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 30)
