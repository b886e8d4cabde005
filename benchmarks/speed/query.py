"""One PathSim query on a path that is not live, 10M events."""

from collections.abc import Iterator
from functools import partial, reduce
from operator import matmul

import numpy as np
from harness import APVPA, MILLION, measure_seconds, prepare_network
from scipy import sparse

from hinstream.state import MetaPath
from hinstream.state.snapshot import Snapshot

QUERIES = 300


def query_with_scipy(steps: list[sparse.csr_array], back: list[sparse.csr_array], row: int) -> np.ndarray:
    """Given each step's matrix and its transpose: the row's products, its candidates' norms, the top 10."""
    shared = reduce(matmul, [*steps[1:], *back], steps[0][[row]])
    half = reduce(matmul, steps[1:], steps[0][shared.indices])
    norms = half.multiply(half).sum(axis=1)
    scores = 2 * shared.data / (norms + norms[shared.indices == row].sum())
    scores = scores[shared.indices != row]
    return np.sort(np.partition(scores, -10)[-10:] if len(scores) > 10 else scores)[::-1]


def measure() -> Iterator[str]:
    start, rest = prepare_network(10 * MILLION, 20_000)
    engine = start()
    engine.send(rest)
    engine.flush()
    view = engine.view
    snapshot = Snapshot(view.network)
    rows = np.random.default_rng(0).choice(snapshot.count_nodes("author"), QUERIES)
    keys = snapshot.keys("author", rows).to_pylist()
    for path in "author-paper-author", APVPA:
        steps = [snapshot.matrix(step) for step in MetaPath.parse(path).get_half().steps]
        back = [step.T.tocsr() for step in reversed(steps)]
        assert np.allclose(view.similar(keys[0], path)["score"], query_with_scipy(steps, back, rows[0]))
        pairs = zip(keys, rows, strict=True)
        times = [
            (
                measure_seconds(partial(view.similar, key, path)),
                measure_seconds(partial(query_with_scipy, steps, back, row)),
            )
            for key, row in pairs
        ]
        (own_middle, peer_middle), (own, peer) = np.percentile(times, [50, 99], axis=0) * 1000
        medians = f"medians {own_middle:.1f} and {peer_middle:.1f} ms"
        yield f"{path}: p99 {own:.1f} ms, scipy {peer:.1f} ms: {peer / own:.1f} times ({medians})"
