"""PathSim top 10 for all nodes from scratch, on a given half-path matrix."""

from collections.abc import Iterator

import numpy as np
from harness import APVPA, load_dataset, measure_best_times
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from hinstream.mining.similarity import LivePathSim
from hinstream.state import MetaPath, Network
from hinstream.state.compute.thread_pool import THREAD_COUNT


def compare_with_peer(network: Network, path: MetaPath) -> str:
    changes = network.as_changes()
    counts = LivePathSim(path, 10).counts
    rows = counts.update(network, changes)
    offsets, columns, values = counts.half_counts.by_row.get_rows(rows.row_indices)
    columns = np.unique(columns, return_inverse=True)[1].astype(np.int32)
    half = sparse.csr_matrix((values.astype(np.float32), columns, offsets.astype(np.int32)))
    half.sort_indices()
    transposed = half.T.tocsr()

    def run_hinstream() -> None:
        live = LivePathSim(path, 10)
        live.counts = counts
        live.refresh_lists(network, rows)
        live.close_window()

    def run_peer() -> None:
        # It ranks by the product alone, in float32: less work than PathSim's normalised, tie-broken order.
        sp_matmul_topn(half, transposed, top_n=11, n_threads=THREAD_COUNT)

    own, other = measure_best_times(run_hinstream, run_peer)
    return f"{path}, {half.shape[0]:,} rows: {own:.2f} s, sparse-dot-topn {other:.2f} s: {other / own:.1f} times"


def measure() -> Iterator[str]:
    paths = {
        "fourarea": [APVPA, "author-paper-term-paper-author"],
        "dbis": [APVPA],
        "arxiv": ["author-paper-word-paper-author"],
    }
    for name, expressions in paths.items():
        network = load_dataset(name).state.network
        yield from (f"{name}, {compare_with_peer(network, MetaPath.parse(path))}" for path in expressions)
