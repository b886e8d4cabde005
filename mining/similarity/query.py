"""The PathSim peers of one node, on a meta-path that need not be live."""

from collections.abc import Callable

import numpy as np

from ...state import MetaPath, Network
from ...state.compute.arrays import NO_SLOTS, Array
from ...state.containers.strings import as_numpy, pc
from ...state.metapaths.query_node import QueryNode
from ...state.metapaths.traversal import (
    compute_path_counts,
    compute_squared_norms,
    extend_path_counts,
    get_step_neighbours,
    merge_parallel_edges,
)
from ..linalg.top_k import mask_top_k, select_top_k

MEASURES = (
    "pathsim",
    "path-count",
    "normalized-count",
    "random-walk",
    "symmetric-walk",
    "pairwise-walk",
    "count-ratio",
    "symmetric-ratio",
    "pagerank",
    "simrank",
)

# Retains a candidate whose score could round to the same float32 as the last of the list.
ROUNDING_MARGIN = 1 + 1e-6
_FIRST_CHUNK_SIZE, _CHUNK_GROWTH, _MAX_CHUNK_SIZE = 32, 16, 1 << 16
_EDGE_LIMIT_FACTOR, _MIN_PRUNED_EDGE_COUNT, _MAX_EDGE_LIMIT = 1.25, 1500, 1 << 31

type NodePredicate = Callable[[Array], Array]
"""Maps node slots to a mask of those that may be in a result."""


def find_top_peers(
    network: Network, path: MetaPath, node: int | QueryNode, top_k: int, predicate: NodePredicate | None = None
) -> tuple[Array, Array]:
    """Return the exact `top_k` peers of `node` on `path` that satisfy `predicate`, and their scores.

    The commuting matrix is not built. PathSim is from Sun, Han, Yan, Yu and Wu, VLDB 2011.
    """
    half = path.get_half()
    if isinstance(node, QueryNode):
        row = node.compute_path_counts(network, half, ends_in_middle=True)
        query_norm = row.compute_squared_norms()[0]
        _, candidates, dots = extend_path_counts(network, half.reversed(), row)
    else:
        _, candidates, dots = compute_path_counts(network, path, np.array([node], np.int32))
        query_norm = dots[candidates == node].sum()
        candidates, dots = candidates[candidates != node], dots[candidates != node]
    # All norms here are squared. By Cauchy-Schwarz, a candidate's is at least dots² / query_norm.
    upper_bounds = 2 * ROUNDING_MARGIN * dots / (query_norm + dots**2 / query_norm) if query_norm else dots
    # For equal dot products, a candidate of low degree is likely to score higher, and is cheaper to evaluate.
    degrees = network.get_adjacency(half.types[0]).length.take(candidates)
    priorities = dots / (query_norm + degrees)
    peers, scores, min_score = NO_SLOTS, np.empty(0, np.float32), 0.0
    remaining, size = np.arange(len(candidates)), max(_FIRST_CHUNK_SIZE, 2 * top_k)
    while len(remaining):
        order = remaining[np.argpartition(-priorities[remaining], size)] if len(remaining) > size else remaining
        chunk, remaining, size = order[:size], order[size:], min(_CHUNK_GROWTH * size, _MAX_CHUNK_SIZE)
        chunk = chunk if predicate is None else chunk[predicate(candidates[chunk])]
        # A candidate with a larger norm than this cannot enter the list.
        max_norms = 2 * ROUNDING_MARGIN / min_score * dots[chunk] - query_norm if min_score else None
        norms = _compute_bounded_norms(network, half, candidates[chunk], degrees[chunk], max_norms)
        peers, scores = np.append(peers, candidates[chunk]), np.append(scores, 2 * dots[chunk] / (query_norm + norms))
        peers, scores = _select_top_with_ties(peers, scores, top_k)
        min_score = float(scores.min()) if len(scores) >= top_k else 0.0
        remaining = remaining[upper_bounds[remaining] >= min_score]
    return select_top_nodes(network, peers, scores, top_k)


def select_top_nodes(network: Network, nodes: Array, scores: Array, top_k: int) -> tuple[Array, Array]:
    """Return the `top_k` of `nodes` and their positive `scores`, ordered by float32 score and then by key bytes."""
    nodes, scores = _select_top_with_ties(nodes, scores, top_k)
    key_order = as_numpy(pc.array_sort_indices(network.nodes.get_keys(nodes)))
    order = key_order[select_top_k(scores[key_order], top_k)]
    return nodes[order], scores[order]


def _compute_bounded_norms(
    network: Network, half: MetaPath, nodes: Array, degrees: Array, max_norms: Array | None
) -> Array:
    """Return each node's squared norm, or a lower bound from its first edges if that already exceeds `max_norms`."""
    norms, rows, tail = np.empty(len(nodes)), np.arange(len(nodes)), half._replace(steps=half.steps[1:])
    # An edge usually adds at least 1 to the norm. If it adds less, the limit is doubled.
    factor = _EDGE_LIMIT_FACTOR
    while max_norms is not None and degrees[rows].sum() > _MIN_PRUNED_EDGE_COUNT:
        edge_limits = np.clip(factor * (max_norms[rows] + 1), 1, _MAX_EDGE_LIMIT).astype(np.int64)
        edges = get_step_neighbours(network, half.steps[0], nodes[rows], None, edge_limits)
        is_truncated = edges.offsets[1:] - edges.offsets[:-1] == edge_limits
        if half.max_degree is not None:
            edges = edges.select_entries(network.get_degrees(edges.columns) <= half.max_degree)
        if not (half.weighted and tail.steps):
            edges = merge_parallel_edges(half, edges)
        norms[rows] = compute_squared_norms(network, tail, edges)
        rows, factor = rows[is_truncated & (norms[rows] <= max_norms[rows])], 2 * factor
    if len(rows):
        norms[rows] = compute_squared_norms(network, half, nodes[rows])
    return norms


def _select_top_with_ties(nodes: Array, scores: Array, top_k: int) -> tuple[Array, Array]:
    """Return the `top_k` by positive float32 score, and all that tie with the last, unsorted."""
    scores = scores.astype(np.float32)
    mask = mask_top_k(scores, top_k) & (scores > 0)
    return nodes[mask], scores[mask]
