"""Time and memory of the four predictors, and of one query: `prediction_costs.py [COPIES [ALGORITHM...]]`.

Ten copies of a network share its words, venues, brands and categories, so hubs grow tenfold too.
"""

import gzip
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from speed.harness import DATA, HINSTREAM, build_cached, run_command

from hinstream.consumers.batch.recommender import Recommender
from hinstream.state import Snapshot

RUNS = [
    ("pathpredict", "vispub", "author-paper-author"),
    ("pathpredict", "arxiv", "author-paper-author"),
    ("pathpredict-when", "vispub", "author-paper-[cites>]-paper-author"),
    ("heterec", "amazon", "user-item"),
    ("cluscite", "vispub", "paper-[cites>]-paper"),
]
SHARED = "venue:", "brand:", "category:"
MANUSCRIPT = "interactive volume rendering of large time-varying flow fields with transfer functions on the GPU " * 10


def ingest_copies(name: str, copies: int, directory: Path) -> None:
    with gzip.open(DATA / f"{name}.jsonl.gz") as lines, tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        for event in map(json.loads, lines):
            copied_fields = [
                field for field in ("node", "src", "dst") if field in event and not event[field].startswith(SHARED)
            ]
            for copy in range(copies):
                print(json.dumps(event | {field: f"{event[field]}/{copy}" for field in copied_fields}), file=file)
        file.flush()
        run_command(HINSTREAM, "run", file.name, "--dir", directory)


def get_child_cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def time_query(recommender: Recommender, query: dict) -> float:
    """Return the CPU seconds of `query`.

    It uses one thread and never blocks, so this is its latency on an idle machine.
    """
    start = time.thread_time()
    recommender.run_query(query)
    return time.thread_time() - start


def measure_algorithm(algorithm: str, name: str, path: str, copies: int) -> str:
    directory = build_cached(f"{name}-{copies}-copies", lambda target: ingest_copies(name, copies, target))
    with tempfile.TemporaryDirectory() as output_directory:
        before = get_child_cpu_seconds()
        usage = run_command(HINSTREAM, "mine", algorithm, "--path", path, "--dir", directory, "--out", output_directory)
        cpu, recommender = get_child_cpu_seconds() - before, Recommender.open(output_directory)
        nodes = pq.read_table(Path(output_directory) / "suggestions.parquet", columns=["node"])["node"]
        queries = [{"node": nodes[index].as_py()} for index in range(0, len(nodes), len(nodes) // 200)]
        if algorithm == "cluscite":
            queries += [{"text": MANUSCRIPT, "links": ["author:unknown"]}] * 200
        times = 1000 * np.array([time_query(recommender, query) for query in queries])
        size = (Path(output_directory) / "model.hin").stat().st_size
    edges = sum(Snapshot.open(directory).schema.values())
    return (
        f"{algorithm}, {name} x{copies} ({edges:,} edges): {usage.seconds:.0f} s, {cpu:.0f} s of CPU, "
        f"{usage.peak_bytes / 1e6:.0f} MB, model {size / 1e6:.0f} MB; "
        f"a query {np.median(times):.1f} ms, p99 {np.quantile(times, 0.99):.1f} ms"
    )


if __name__ == "__main__":
    copies = int(sys.argv[1]) if sys.argv[1:] else 1
    for run in RUNS:
        if {run[0], f"{run[0]}:{run[1]}"} & set(sys.argv[2:] or run):
            print(measure_algorithm(*run, copies), flush=True)
