"""The load throughput of mapped tables, relative to the same data as events.

The tables are synthetic: papers with a title, a list of authors, a venue, a year and some labels. The events are
what a producer would send for them: without `record`, so they could not replace a paper's earlier version.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from hinstream.consumers.tables import iter_rows, write_jsonl
from hinstream.stream import Engine

MAPPING = {
    "key": "id",
    "time": "date",
    "split": {"authors": "|"},
    "nodes": {
        "paper": {"id": "id", "text": "title", "label": "area", "attrs": "pages"},
        "author": {"id": "authors"},
        "venue": {"id": "venue"},
    },
    "edges": [{"src": "author", "rel": "writes", "dst": "paper"}, {"src": "paper", "rel": "in", "dst": "venue"}],
}
EDGES_ONLY = MAPPING | {"nodes": MAPPING["nodes"] | {"paper": {"id": "id"}}}


def generate_papers(row_count: int) -> pa.Table:
    rng = np.random.default_rng(0)

    def sample_skewed(size: int, shape: Any) -> Any:
        return (size * rng.random(shape) ** 2).astype(int).tolist()

    authors = [row[: 1 + index % 5] for index, row in enumerate(sample_skewed(row_count // 2, (row_count, 5)))]
    columns = {
        "id": [f"p{number}" for number in range(row_count)],
        "date": np.datetime_as_string(np.linspace(1e9, 1.6e9, row_count).astype("datetime64[s]"), timezone="UTC"),
        "title": [" ".join(f"w{word}" for word in row) for row in sample_skewed(20_000, (row_count, 8))],
        "authors": ["|".join(f"a{author}" for author in row) for row in authors],
        "venue": [f"v{venue}" for venue in sample_skewed(500, row_count)],
        "pages": rng.integers(1, 30, row_count),
        "area": [f"c{number % 7}" if number % 10 == 0 else None for number in range(row_count)],
    }
    return pa.table(columns)


def iter_events(table: pa.Table, edges_only: bool) -> Iterator[dict[str, Any]]:
    for row in iter_rows(table):
        paper, ts = f"paper:{row['id']}", row["date"]
        for author in row["authors"].split("|"):
            yield {"kind": "edge", "rel": "writes", "src": f"author:{author}", "dst": paper, "ts": ts}
        yield {"kind": "edge", "rel": "in", "src": paper, "dst": f"venue:{row['venue']}", "ts": ts}
        if not edges_only:
            yield {"kind": "node", "node": paper, "attrs": {"pages": row["pages"]}, "ts": ts}
            yield {"kind": "text", "node": paper, "field": "title", "text": row["title"], "ts": ts}
            yield from [{"kind": "label", "node": paper, "label": row["area"], "ts": ts}] * bool(row["area"])


def measure_load(path: Path, mapping: dict[str, Any]) -> tuple[float, float, Any]:
    engine, wall, cpu = Engine(mapping={"papers": mapping}), time.perf_counter(), time.process_time()
    assert not sum(window.marker.rejected for window in engine.read(path))
    stats = engine.view.stats()
    return time.perf_counter() - wall, time.process_time() - cpu, [stats[name] for name in ("nodes", "edges", "texts")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    table = generate_papers(options.rows)
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, name) for name in ("events.jsonl", "papers.parquet", "papers.csv", "papers.jsonl")]
        pyarrow.parquet.write_table(table, files[1])
        pyarrow.csv.write_csv(table, files[2])
        with files[3].open("wb") as file:
            write_jsonl(iter_rows(table), file)
        for title, mapping in ("edges, text, attributes and labels", MAPPING), ("edges only", EDGES_ONLY):
            with files[0].open("wb") as file:
                write_jsonl(iter_events(table, mapping is EDGES_ONLY), file)
            rounds = [[measure_load(path, mapping) for path in files] for _ in range(options.repeats)]
            assert all(run[2] == rounds[0][0][2] for run in rounds[0]), "the networks differ"
            best = np.min([[run[:2] for run in runs] for runs in rounds], axis=0)
            print(f"{options.rows:,} rows: {title}; best of {options.repeats}")
            for path, (wall, cpu), (speedup, cpu_speedup) in zip(files, best, best[0] / best, strict=True):
                wall_result = f"{wall:5.2f} s, {speedup:.2f} x the events' speed"
                print(f"  {path.name:15} {wall_result}; CPU {cpu:5.2f} s, {cpu_speedup:.2f} x")


if __name__ == "__main__":
    main()
