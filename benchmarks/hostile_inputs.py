"""Small synthetic inputs that could exhaust memory or time, run through the command with its memory capped at 2 GB.

Prints the wall time, the peak resident memory and the outcome of each. Exits with 1 if any takes over 10 s, exceeds
the cap, or ends in a traceback or a signal.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import openpyxl
import psutil

HINSTREAM = Path(sys.executable).with_name("hinstream")
MAX_MEMORY_BYTES = 2 * 10**9
MAX_SECONDS, TIMEOUT_SECONDS = 10, 120
POLL_SECONDS = 0.01


def write_events(path: Path, events: Iterable[Mapping[str, object]]) -> Path:
    path.write_text("".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events), encoding="utf-8")
    return path


def write_gzip(path: Path, start: bytes, filler: bytes, millions: int, end: bytes) -> Path:
    path.write_bytes(gzip.compress(start) + gzip.compress(filler * 10**6) * millions + gzip.compress(end))
    return path


def generate_cases(directory: Path) -> Iterator[tuple[str, list[str | Path]]]:
    """Yield each case's name and the command's arguments."""

    def make_run_arguments(path: Path) -> list[str | Path]:
        return ["run", path, "--dir", directory / f"{path.name}.network"]

    marks = {"kind": "text", "node": "n:1", "text": "a" + "\u0301\u0316" * 100_000}
    attributes = [{"kind": "node", "node": f"n:{index}", "attrs": {f"a{index}": index}} for index in range(10_000)]
    # This run also compiles the kernels, so that no case is charged for them.
    setup = write_events(directory / "attributes.jsonl", [*attributes, marks | {"text": "first words"}])
    subprocess.run([HINSTREAM, *make_run_arguments(setup)], check=True, capture_output=True)

    yield "200,000 combining marks", make_run_arguments(write_events(directory / "marks.jsonl", [marks]))
    for output_format in "parquet", "csv", "graphml":
        options = ["--to", output_format, "--out", directory / output_format, "--dir", make_run_arguments(setup)[-1]]
        yield f"10,000 attribute names to {output_format}", ["export", *options]

    workbook = openpyxl.Workbook()
    sheet = workbook.worksheets[0]
    sheet["A1"], sheet["B1"], sheet["CM1048576"] = "node", "label", "x"
    workbook.save(directory / "sparse.xlsx")
    yield "workbook with a cell at CM1048576", make_run_arguments(directory / "sparse.xlsx")

    event = b'{"kind":"node","node":"n:1"}\n'
    for name, start, filler, millions, end in (
        ("array of 50 million {}", b"[", b"{},", 50, b"{}]"),
        ("50 million lines of {}", b"", b"{}\n", 50, b""),
        ("500 million empty lines", event, b"\n", 500, event),
        ("line of 10 GB", event, b"x", 10_000, b"\n"),
    ):
        path = write_gzip(directory / f"{name}.json.gz", start, filler, millions, end)
        yield f"gzipped {name}", make_run_arguments(path)

    (nested := directory / "nested.jsonl").write_bytes(event[:-2] + b',"x":' + b"[" * 10**5 + b"]" * 10**5 + b"}\n")
    yield "event nested 100,000 deep", make_run_arguments(nested)


def measure_command(arguments: list[str | Path], error_path: Path) -> tuple[float, int, int, str]:
    """Return the seconds, the peak resident bytes with child processes, the exit status and standard error."""
    start, peak_bytes = time.monotonic(), 0
    with error_path.open("wb") as errors:
        process = psutil.Popen([HINSTREAM, *arguments], stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                members = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
                if peak_bytes > MAX_MEMORY_BYTES or time.monotonic() - start > TIMEOUT_SECONDS:
                    for member in members:
                        member.kill()
            time.sleep(POLL_SECONDS)
    return time.monotonic() - start, peak_bytes, process.returncode, error_path.read_text(encoding="utf-8")


def main() -> None:
    has_failure = False
    with tempfile.TemporaryDirectory() as directory:
        for name, arguments in generate_cases(Path(directory)):
            seconds, peak_bytes, status, errors = measure_command(arguments, Path(directory, "stderr"))
            outcome = "crashed" if status < 0 or "Traceback" in errors else "rejected" if status else "finished"
            has_failure |= outcome == "crashed" or seconds > MAX_SECONDS
            lines = errors.replace(f"{directory}/", "").splitlines() or [""]
            message = next((line.strip() for line in lines if "limit" in line), lines[0])
            print(f"{name:<36} {seconds:5.1f} s {peak_bytes / 1e6:6,.0f} MB  {outcome}: {message}", flush=True)
    sys.exit(has_failure)


if __name__ == "__main__":
    main()
