"""Inputs and clocks that the rows share. Synthetic streams and their networks are made once and cached."""

import os
import re
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from hinstream.state.storage.archive import load_archive, save_archive
from hinstream.stream import Engine
from hinstream.stream.inputs.synthetic import SyntheticBibliography

DATA = Path(__file__).parents[3] / "shared" / "data"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "hinstream" / "benchmarks"
HINSTREAM = str(Path(sys.executable).with_name("hinstream"))
APVPA = "author-paper-venue-paper-author"
MILLION = 1_000_000
TOKEN = secrets.token_hex(16)
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def run_command(*arguments: object, **options: Any) -> Usage:
    """Run a program to its end."""
    start = time.perf_counter()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([str(argument) for argument in arguments], **streams, **options) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(output)
    return Usage(time.perf_counter() - start, usage.ru_maxrss * 1024, output)


@contextmanager
def start_worker(*arguments: object, **options: Any) -> Iterator[tuple[int, int]]:
    """Run `serve` or `demo` for the length of the block. Gives its port and its process id."""
    command_line = [HINSTREAM, *map(str, arguments), "--port", "0"]
    options["env"] = {**options.get("env", os.environ), "HINSTREAM_TOKEN": TOKEN}
    with subprocess.Popen(command_line, stderr=subprocess.PIPE, text=True, **options) as worker:
        try:
            address = next(filter(None, map(re.compile(r"http://127.0.0.1:(\d+)").search, worker.stderr)))
            threading.Thread(target=sys.stderr.writelines, args=[worker.stderr], daemon=True).start()
            yield int(address[1]), worker.pid
        finally:
            worker.kill()


def fetch_route(port: int, route: str, body: bytes | None = None, **parameters: object) -> bytes:
    request = Request(f"http://127.0.0.1:{port}{route}?{urlencode(parameters)}", body, AUTHORIZATION)
    with urlopen(request, timeout=300) as response:
        return response.read()


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_best_times(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each one's best time. They take turns, so that a noisy moment hits them alike."""
    return [
        min(times) for times in zip(*([measure_seconds(work) for work in works] for _ in range(rounds)), strict=True)
    ]


def build_cached(name: str, make: Callable[[Path], object]) -> Path:
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        make(partial := path.with_name(f"{name}.partial"))
        partial.rename(path)
    return path


def generate_stream(events: int, venues: int | None = None, only: bytes = b"") -> Path:
    """A synthetic stream with skewed degrees and a tenth of deletes; or its lines that hold `only`."""

    def write(path: Path) -> None:
        with path.open("wb") as file:
            for lines in SyntheticBibliography(events, venue_count=venues):
                file.writelines(line for line in lines if only in line)

    return build_cached(f"{events}-{venues}-{only.hex()}.jsonl", write)


def prepare_network(
    events: int, withheld_count: int, venues: int | None = None
) -> tuple[Callable[..., Engine], list[bytes]]:
    """A way to start an engine on a synthetic stream's network, and the stream's last events, which it lacks."""
    path = generate_stream(events, venues)

    def build(target: Path) -> None:
        engine = Engine(max_wait="1d")
        with path.open("rb") as file:
            lines = islice(file, events - withheld_count)
            while part := list(islice(lines, 50_000)):
                engine.send(part)
        engine.flush()
        save_archive(engine.state, target)

    stored = build_cached(f"{events}-{venues}-{withheld_count}.hin", build)
    with path.open("rb") as file:
        file.seek(-min(withheld_count * 1000, path.stat().st_size), os.SEEK_END)
        return lambda **settings: Engine(restored=load_archive(stored), **settings), file.readlines()[-withheld_count:]


def load_dataset(name: str, **settings: Any) -> Engine:
    engine = Engine(**settings)
    list(engine.read(DATA / f"{name}.jsonl.gz"))
    return engine
