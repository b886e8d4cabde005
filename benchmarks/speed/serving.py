"""Node and live-peer queries while 5,000 events a second arrive and 200 readers follow the feed.

The worker is `hinstream serve` on the 1M network. Queries leave on a fixed schedule and are timed from when they were
due, so a stall counts against every query that it delays. The readers run in a process of their own.
"""

import asyncio
import multiprocessing
import os
import random
import selectors
import shutil
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import psutil
from harness import AUTHORIZATION, HINSTREAM, MILLION, TOKEN, build_cached, generate_stream, run_command, start_worker

RATE, READERS, SECONDS, WARM_UP = 5000, 200, 30, 4
HELD_BACK = RATE * (1 + WARM_UP + SECONDS)
QUERIES_A_SECOND, BODIES_A_SECOND = 100, 20
PATH = os.environ.get("LIVE_PATH", "author-paper-author")
_MARKER = b"event: windows\n"


def measure() -> Iterator[str]:
    with (
        prepare_live_network(MILLION, HELD_BACK) as (directory, lines),
        start_worker("serve", "--dir", directory) as (port, pid),
    ):
        yield from asyncio.run(_apply_load(port, psutil.Process(pid), lines))


@contextmanager
def prepare_live_network(events: int, held_back: int) -> Iterator[tuple[str, list[bytes]]]:
    """A directory with the classifier and `PATH` live, and the last events of its stream, which it lacks."""
    lines = generate_stream(events).read_bytes().splitlines(keepends=True)
    name = f"serving-{events}-{held_back}"
    past = build_cached(f"{name}.jsonl", lambda path: path.write_bytes(b"".join(lines[:-held_back])))
    run = HINSTREAM, "run", past, "--classify", "paper", "--similar", PATH
    network = build_cached(f"{name}-{PATH}", lambda path: run_command(*run, "--dir", path))
    with tempfile.TemporaryDirectory() as directory:
        for part in "checkpoints", "feed":
            shutil.copytree(network / part, Path(directory) / part)
        yield directory, lines[-held_back:]


async def _apply_load(port: int, worker: psutil.Process, lines: list[bytes]) -> list[str]:
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}", headers=AUTHORIZATION, raise_for_status=True
    ) as session:

        async def get(route: str, **parameters: str | int) -> Any:
            async with session.get(route, params=parameters) as response:
                return await response.json()

        # The first window loads the kernels.
        await session.post("/events", data=b"".join(lines[:RATE]))
        while (await get("/status"))["working"]:
            await asyncio.sleep(0.2)
        papers = [row["node"] for row in await get("/classes")]
        # The best connected authors, since the stream's deletes leave them in place and their lists are full.
        authors = [row["node"] for row in await get("/search", type="author", limit=1000)]
        parent_end, child_end = multiprocessing.Pipe()
        readers = multiprocessing.get_context("fork").Process(target=_read_feed, args=(port, child_end), daemon=True)
        readers.start()
        parent_end.recv()
        size = RATE // BODIES_A_SECOND
        bodies = [b"".join(lines[at : at + size]) for at in range(RATE, len(lines), size)]
        times: dict[str, list[float]] = {"/node": [], "/similar": [], "/events": []}
        statuses, cpu = Counter[int](), sum(worker.cpu_times()[:2])
        start, rng = time.perf_counter(), random.Random(0)

        async def time_request(due: float, route: str, body: bytes | None = None, **parameters: str) -> None:
            method = "POST" if body else "GET"
            async with session.request(method, route, params=parameters, data=body, raise_for_status=False) as response:
                await response.read()
            statuses[response.status] += 1
            if due > start + WARM_UP:
                times[route].append(time.perf_counter() - due)

        async with asyncio.TaskGroup() as requests:
            every = QUERIES_A_SECOND // BODIES_A_SECOND
            for tick in range(QUERIES_A_SECOND * (SECONDS + WARM_UP)):
                due = start + tick / QUERIES_A_SECOND
                await asyncio.sleep(due - time.perf_counter())
                if tick % 2:
                    requests.create_task(time_request(due, "/node", node=rng.choice(rng.choice([papers, authors]))))
                else:
                    requests.create_task(time_request(due, "/similar", node=rng.choice(authors), path=PATH))
                if tick % every == 0:
                    requests.create_task(time_request(due, "/events", bodies[tick // every]))
        cpu = sum(worker.cpu_times()[:2]) - cpu
        parent_end.send(None)
        connected, markers, received = parent_end.recv()
        windows = [window for window in await get("/windows", limit=1000) if window["events"]]
        lag = max(sample["lag"] for sample in await get("/timeline"))
    latencies = [window["latency"] for window in windows[:-1]]
    return [
        *(f"{route}: {_format_percentiles(taken)}" for route, taken in times.items()),
        f"{connected} of {READERS} readers of the classes feed stayed; each got at least {markers} windows, "
        f"and together {received / 1e6 / (SECONDS + WARM_UP):.0f} MB/s",
        f"{len(windows)} windows took in {sum(window['events'] for window in windows):,} of {len(lines):,} events, "
        f"with {PATH} live; greatest lag {lag:,} events; event to feed at most {max(latencies, default=np.nan):.2f} s",
        f"statuses {dict(statuses)}, where 404 is a node that the stream deleted",
        f"the worker used {cpu / (SECONDS + WARM_UP):.2f} cores; load average {os.getloadavg()[0]:.1f}",
    ]


def _format_percentiles(seconds: list[float]) -> str:
    median, tail, worst = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {median:.1f} ms, p99 {tail:.1f} ms, worst {worst:.0f} ms, of {len(seconds):,}"


def _read_feed(port: int, parent: Connection) -> None:
    """Read and count until the parent says to stop."""
    sockets, markers, received = selectors.DefaultSelector(), [0] * READERS, 0
    for number in range(READERS):
        reader = socket.create_connection(("127.0.0.1", port))
        headers = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
        reader.sendall(f"GET /feed?feed=classes HTTP/1.1\r\n{headers}\r\n".encode())
        assert reader.recv(1 << 16).startswith(b"HTTP/1.1 200")
        sockets.register(reader, selectors.EVENT_READ, number)
    parent.send(None)
    while not parent.poll():
        for key, _ in sockets.select(0.1):
            if data := key.fileobj.recv(1 << 20):
                markers[key.data] += data.count(_MARKER)
                received += len(data)
            else:
                sockets.unregister(key.fileobj)
    parent.send((len(sockets.get_map()), min(markers), received))
