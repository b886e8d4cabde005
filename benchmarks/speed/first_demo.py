"""The very first `demo`, with no compiled kernels."""

import json
import os
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import psutil
from harness import fetch_route, start_worker


def measure() -> Iterator[str]:
    with TemporaryDirectory() as kernels, TemporaryDirectory() as directory:
        for run in "first", "second":
            start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": kernels}
            with start_worker("demo", "--dir", f"{directory}/{run}", env=environment) as (port, pid):
                fetch_route(port, "/")
                page = time.perf_counter() - start
                while not any(window["classes"] for window in json.loads(fetch_route(port, "/windows"))):
                    time.sleep(0.2)
                taken, cpu = time.perf_counter() - start, sum(psutil.Process(pid).cpu_times()[:2])
            yield f"{run} run: page in {page:.1f} s, classes in {taken:.1f} s ({cpu:.1f} s of CPU)"
    yield f"load average {os.getloadavg()[0]:.1f}"
