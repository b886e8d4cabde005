"""Edge events from a file into the network, checkpoint included."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.json
import raphtory
from harness import MILLION, generate_stream, measure_best_times

from hinstream.consumers import Pipeline


def load_with_hinstream(path: Path) -> None:
    with TemporaryDirectory() as directory, Pipeline(directory) as pipeline:
        pipeline.read(path)


def load_with_raphtory(path: Path) -> None:
    """Its bulk loader, fed by Arrow's threaded JSON reader. It stores nothing on disk."""
    events = pyarrow.json.read_json(path)
    events = events.append_column("time", events["ts"].cast(pa.timestamp("ms")).cast(pa.int64()))
    graph, columns = raphtory.PersistentGraph(), {"time": "time", "src": "src", "dst": "dst", "layer_col": "rel"}
    graph.load_edges(events.filter(events["op"].is_null()), **columns)
    graph.load_edge_deletions(events.filter(events["op"].is_valid()), **columns)


def measure() -> Iterator[str]:
    for events, rounds in (MILLION, 4), (10 * MILLION, 2):
        path = generate_stream(events, only=b'"edge"')
        with path.open("rb") as file:
            count = sum(1 for _ in file)
        own, peer = measure_best_times(
            partial(load_with_hinstream, path), partial(load_with_raphtory, path), rounds=rounds
        )
        rates = f"{count / own / 1e6:.2f}M events/s, Raphtory {count / peer / 1e6:.2f}M"
        yield f"{count:,} edge events: {rates}: {peer / own:.1f} times"
