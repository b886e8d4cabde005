"""The batch algorithms' time as networks grow, a job's cost to the stream, and PathSim's pruning.

uv run python benchmarks/batch_speed.py growth [ALGORITHM ...] | jobs | pruning
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from speed.harness import (
    APVPA,
    HINSTREAM,
    MILLION,
    build_cached,
    generate_stream,
    load_dataset,
    measure_seconds,
    prepare_network,
    run_command,
)

from hinstream.app.worker.process import SWITCH_INTERVAL_SECONDS
from hinstream.app.worker.worker import Worker
from hinstream.consumers.batch.job_config import read_jobs
from hinstream.consumers.jobs.scheduler import Scheduler
from hinstream.consumers.web.server import attach_web_server
from hinstream.mining.algorithms import ALGORITHMS
from hinstream.mining.similarity.pruned import PrunedPathSim
from hinstream.state import Snapshot
from hinstream.state.graph.snapshot_catalog import choose_snapshot
from hinstream.stream.model.checkpoints import CheckpointStore

# The events of the smaller network, and the flags. The larger network has ten times the events.
RUNS = {
    "rank": (MILLION, "--path venue-paper-author"),
    "rankclus": (MILLION, "--path venue-paper-author --clusters 8"),
    "netclus": (MILLION, "--center paper --clusters 8"),
    "pathselclus": (MILLION, "--path venue-paper-author --path venue-paper-word --clusters 8"),
    "gnetmine": (MILLION, ""),
    "rankclass": (MILLION, ""),
    "pathpredict": (20_000, "--path author-paper-author"),
    "pathpredict-when": (20_000, "--path author-paper-[cites>]-paper-author"),
    "heterec": (20_000, "--path author-paper"),
    "cluscite": (20_000, "--path paper-[cites>]-paper"),
    "metapath2vec": (20_000, f"--path {APVPA}"),
    "biane": (20_000, "--path author-paper"),
    "subgraphs": (20_000, "--e-max 4"),
}
QUERY_COUNT = 200
PHASE_SECONDS, PHASE_REPEATS, EVENTS_PER_SECOND, WINDOWS_PER_SECOND = 12, 2, 1000, 10


def get_network_directory(events: int) -> Path:
    return build_cached(
        f"mined-{events}", lambda path: run_command(HINSTREAM, "run", generate_stream(events), "--dir", path)
    )


def measure_growth(names: list[str]) -> None:
    """Time the whole `mine` command for each of `names`, including start-up and output files."""
    for name in names or ALGORITHMS:
        events, flags = RUNS[name]
        cpu_seconds, sizes = [], []
        for directory in map(get_network_directory, (events, 10 * events)):
            before = sum(os.times()[2:4])
            with tempfile.TemporaryDirectory() as output_directory:
                usage = run_command(
                    HINSTREAM, "mine", name, *flags.split(), "--dir", directory, "--out", output_directory
                )
                fit = json.loads(Path(output_directory, "manifest.json").read_bytes())["seconds"]
            cpu_seconds.append(sum(os.times()[2:4]) - before)
            sizes.append(
                f"{choose_snapshot(directory).edges:,} edges, {cpu_seconds[-1]:.1f} CPU s, "
                f"{usage.seconds:.1f} s (fit {fit:.1f}), {usage.peak_bytes / 1e9:.2f} GB"
            )
        print(f"{name}: {'; '.join(sizes)}; {cpu_seconds[1] / cpu_seconds[0]:.1f} times the CPU time", flush=True)


def measure_job_overhead() -> None:
    """Stream at a constant rate into a worker with 1M events, alternately without and with a running job."""
    start_engine, remaining_events = prepare_network(MILLION, 2 * PHASE_REPEATS * PHASE_SECONDS * EVENTS_PER_SECOND)
    engine = start_engine(
        classify=["paper"], similar=["author-paper-author"], max_wait=f"{1000 // WINDOWS_PER_SECOND}ms"
    )
    engine.flush()
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    with tempfile.TemporaryDirectory() as name:
        CheckpointStore(Path(name)).save_checkpoint(engine.state)
        worker, times, runs = Worker(Path(name), {}, port=0), {False: [], True: []}, []
        attach_web_server(worker, no_auth=True)
        thread, busy, size = threading.Thread(target=worker.run), False, EVENTS_PER_SECOND // WINDOWS_PER_SECOND
        worker.listeners.append(
            lambda window: window.marker.events and times[busy].append(sum(window.stage_seconds.values()))
        )
        thread.start()
        worker.started.wait()
        bodies = (
            b"".join(remaining_events[offset : offset + size]) for offset in range(0, len(remaining_events), size)
        )
        job = {"algorithm": "netclus", "center": "paper", "clusters": 8, "every": 1}
        try:
            for busy in [False, True] * PHASE_REPEATS:
                scheduler = Scheduler(worker, read_jobs(worker.directory, [job] * busy))
                scheduler.listeners.append(runs.append)
                scheduler.start()
                for _ in range(PHASE_SECONDS * WINDOWS_PER_SECOND):
                    time.sleep(
                        max(
                            1 / WINDOWS_PER_SECOND
                            - measure_seconds(lambda: urlopen(f"{worker.url}/events", next(bodies)).close()),
                            0,
                        )
                    )
                scheduler.stop()
        finally:
            worker.stop()
            thread.join()
    (median, p99), (busy_median, busy_p99) = (1000 * np.percentile(times[side], [50, 99]) for side in (False, True))
    print(f"alone: {len(times[False])} windows, median {median:.0f} ms, p99 {p99:.0f} ms")
    print(f"beside runs of {[(run.outcome, run.seconds) for run in runs]}: {len(times[True])} windows,", end=" ")
    print(f"median {busy_median:.0f} ms, p99 {busy_p99:.0f} ms, which is {busy_p99 / p99 - 1:+.0%}")


def measure_pruning() -> None:
    for name, path in [("fourarea", APVPA), ("fourarea", "APTPA"), ("dbis", "VPAPV"), ("dbis", APVPA)]:
        view = load_dataset(name).view
        snapshot, started = Snapshot(view.network), time.perf_counter()
        index = PrunedPathSim(snapshot, path, target_clusters=50, feature_clusters=20)
        build_seconds, keys = time.perf_counter() - started, snapshot.keys(snapshot.path(path).types[0]).to_pylist()
        rows = np.random.default_rng(0).choice(len(keys), QUERY_COUNT).tolist()
        single_cluster_index = PrunedPathSim(snapshot, path)
        searches = {
            "live search": lambda key, view=view, path=path: view.similar(key, path),
            "one cluster": single_cluster_index.similar,
        }
        results, costs = [], []
        for title, search in (searches | {"pruned": index.similar}).items():
            search(keys[0])
            started = time.perf_counter()
            results.append([search(keys[row]) for row in rows[: QUERY_COUNT // 4 if path == "APTPA" else None]])
            costs.append(f"{title} {1000 * (time.perf_counter() - started) / len(results[-1]):.2f} ms")
        assert results[0] == results[1] == results[2]
        scored = [
            sum(pathsim_index.bounds.find_top_rows(row, 10)[2] for row in rows) / QUERY_COUNT
            for pathsim_index in (single_cluster_index, index)
        ]
        print(
            f"{name} {path}: {', '.join(costs)}; built in {build_seconds:.2f} s; "
            f"rows scored {scored[0]:.0f}, {scored[1]:.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["growth", "jobs", "pruning"])
    parser.add_argument("algorithms", nargs="*")
    arguments = parser.parse_args()
    {"growth": lambda: measure_growth(arguments.algorithms), "jobs": measure_job_overhead, "pruning": measure_pruning}[
        arguments.part
    ]()
