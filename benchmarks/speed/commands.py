"""The commands that no other row times, with no worker running, on 100,000 and on 1,000,000 events."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.csv
import pyarrow.json
from harness import HINSTREAM, MILLION, generate_stream, run_command


def time_commands(events: int) -> dict[str, float]:
    lines = [
        f"generate --events {events}",
        "check events.jsonl",
        "init table.csv",
        "run events.jsonl --classify paper",
        "export",
        "backup copy",
        "snapshots",
        "suggest",
        "paths author",
        "evaluate",
    ]
    with TemporaryDirectory() as directory:
        Path(directory, "events.jsonl").symlink_to(generate_stream(events))
        edges = pyarrow.json.read_json(generate_stream(events, only=b'"writes"')).select(["dst", "src", "ts"])
        pyarrow.csv.write_csv(edges.rename_columns(["paper", "author", "date"]), Path(directory, "table.csv"))
        return {line.split()[0]: run_command(HINSTREAM, *line.split(), cwd=directory).seconds for line in lines}


def measure() -> Iterator[str]:
    # The first pass compiles what is not yet compiled.
    _, small, large = map(time_commands, (MILLION // 10, MILLION // 10, MILLION))
    return (f"{name}: {small[name]:.1f} s, {large[name]:.1f} s" for name in small)
