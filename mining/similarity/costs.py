"""The round-trip meta-paths of a network, and the estimated cost of keeping each live."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ...state import MetaPath, Network
from ...state.compute.arrays import iter_chunks
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import Step
from ...state.metapaths.traversal import compute_path_counts
from ...state.snapshot import Snapshot
from ..supervised.path_search import iter_path_levels, list_edge_steps

MAX_PATH_COUNT = 200
_MAX_SAMPLE_NODE_COUNT = 2048
_MAX_SAMPLE_ENTRY_COUNT = 2_000_000
_NODE_CHUNK_SIZE = 128
# A matrix entry is stored by row and by column, each with an index, a value and spare capacity.
_MATRIX_ENTRY_BYTES, _LIST_ENTRY_BYTES = 40, 16


class PathCost(NamedTuple):
    """The estimates for one meta-path, with the field names that users see."""

    path: str
    nodes: int
    """The number of nodes with at least one path instance."""
    cells: int
    """The number of non-zero entries of the half-path matrix."""
    memory_mb: float
    work: int
    """The number of multiplications to recompute one node's list."""
    cost: str


def estimate_path_costs(network: Network, node_type: str, half_steps: int, top_k: int) -> list[PathCost]:
    """Return the cost of lists of `top_k` for the round trips from `node_type` of up to `half_steps` each way.

    Shorter paths come first. The estimates use a sample of the type's nodes, or all if they are few.
    """
    snapshot = Snapshot(network)
    node_type = snapshot.resolve_type(node_type)
    nodes = np.random.default_rng(0).permutation(network.nodes.find_by_type(node_type))
    costs = []
    for steps in islice(_iter_half_paths(snapshot, node_type, half_steps), MAX_PATH_COUNT):
        column_chunks, sample_size, nonempty_count = [], 0, 0
        for chunk in iter_chunks(nodes[:_MAX_SAMPLE_NODE_COUNT], _NODE_CHUNK_SIZE):
            offsets, columns, _ = compute_path_counts(network, MetaPath(steps), chunk)
            column_chunks.append(columns)
            sample_size, nonempty_count = sample_size + len(chunk), nonempty_count + np.count_nonzero(np.diff(offsets))
            if sum(map(len, column_chunks)) > _MAX_SAMPLE_ENTRY_COUNT:
                break
        if not nonempty_count:
            continue
        column_sizes, scale = np.bincount(np.concatenate(column_chunks)).astype(float), len(nodes) / sample_size
        node_count, entry_count = nonempty_count * scale, column_sizes.sum() * scale
        # A pair of nodes that share a column is sampled with about the square of the sampling fraction.
        pair_count = (column_sizes * (column_sizes - 1)).sum() * scale * (len(nodes) - 1) / max(sample_size - 1, 1)
        product_count = entry_count + pair_count
        memory_mb = round((entry_count * _MATRIX_ENTRY_BYTES + node_count * top_k * _LIST_ENTRY_BYTES) / 1e6, 1)
        path, work = MetaPath(steps + MetaPath(steps).reversed().steps), round(product_count / node_count)
        cost = "low" if product_count < 1e8 else "medium" if product_count < 5e9 else "high"
        costs.append(PathCost(str(path), round(node_count), round(entry_count), memory_mb, work, cost))
    return costs


def _iter_half_paths(snapshot: Snapshot, node_type: str, max_length: int) -> Iterator[tuple[Step, ...]]:
    @cache
    def list_steps(source: str) -> list[Step]:
        if source == WORD:
            return []
        steps = sorted(list_edge_steps(snapshot, source), key=lambda step: (step.target, step.direction == "in"))
        return steps + [Step(source, WORD)] * (WORD in snapshot.get_neighbour_types(source, include_words=True))

    return chain.from_iterable(iter_path_levels(node_type, list_steps, max_length))
