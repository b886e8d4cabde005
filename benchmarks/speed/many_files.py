"""200 and 2,000 synthetic hourly files, with 256 descriptors."""

import json
import resource
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import HINSTREAM, run_command

FILE_COUNTS, EVENTS_PER_FILE, MAX_DESCRIPTORS = (200, 2000), 50, 256
START_SECONDS, HOUR_SECONDS = 1_600_000_000, 3600


def write_files(directory: Path, file_count: int, is_overlapping: bool) -> list[Path]:
    """Write one file per hour or, if `is_overlapping`, files that each span all hours."""
    paths = [directory / f"{number:04d}.jsonl" for number in range(file_count)]
    for number, path in enumerate(paths):
        with path.open("w") as file:
            for line in range(EVENTS_PER_FILE):
                index = line * file_count + number if is_overlapping else number * EVENTS_PER_FILE + line
                ts = START_SECONDS + index * HOUR_SECONDS // EVENTS_PER_FILE
                event = {"kind": "edge", "rel": "views", "src": f"user:{index % 997}", "dst": f"page:{index}", "ts": ts}
                print(json.dumps(event), file=file)
    return paths


def limit_descriptors() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_DESCRIPTORS, MAX_DESCRIPTORS))


def time_runs(file_count: int, is_overlapping: bool) -> tuple[float, float, int]:
    """Return the seconds of a first run and of one that finds nothing new, and the bytes of the longest marker."""
    with TemporaryDirectory() as name:
        directory = Path(name)
        paths = write_files(directory, file_count, is_overlapping)
        arguments = HINSTREAM, "run", *paths, "--window", "1h", "--dir", directory / "network"
        first, second = (run_command(*arguments, preexec_fn=limit_descriptors).seconds for _ in range(2))
        markers = (directory / "network" / "feed" / "windows.jsonl").read_bytes().splitlines()
        return first, second, max(map(len, markers))


def measure() -> Iterator[str]:
    time_runs(2, is_overlapping=False)  # Compiles the kernels.
    for is_overlapping, title in (False, "consecutive"), (True, "overlapping"):
        small, large = results = [time_runs(file_count, is_overlapping) for file_count in FILE_COUNTS]
        for file_count, (first, second, marker_bytes) in zip(FILE_COUNTS, results, strict=True):
            yield f"{file_count:,} {title} files: {first:.1f} s, again {second:.1f} s; markers of {marker_bytes} bytes"
        yield f"{title}: {large[0] / small[0]:.1f} times the time, again {large[1] / small[1]:.1f} times"
