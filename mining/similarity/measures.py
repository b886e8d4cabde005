"""One node's scores under the other measures that Sun et al. (VLDB 2011; ASONAM 2011) compare with PathSim."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from ...state import MetaPath, Network, UsageError
from ...state.common.errors import format_choices
from ...state.compute.arrays import Array, compute_row_indices, factorize_slots
from ...state.containers.sparse import CsrRows
from ...state.metapaths.metapath import Step
from ...state.metapaths.traversal import collect_rows, compute_path_counts, iter_path_counts
from ...state.snapshot import Matrix
from ..linalg.matrices import compute_reciprocals
from ..ranking.pagerank import compute_bipartite_pagerank
from .query import MEASURES, NodePredicate, select_top_nodes
from .simrank import compute_simrank_row

_DAMPING = 0.9
# The peak memory of PageRank and SimRank per entry of the half-path matrix, which they copy and transpose.
_HALF_ENTRY_BYTES = 100


def find_top_by_measure(
    network: Network, path: MetaPath, node: int, top_k: int, measure: str, predicate: NodePredicate | None = None
) -> tuple[Array, Array]:
    """Like `find_top_peers`, for a `measure` other than PathSim. Most measures accept a `path` that is no round trip.

    Raises `UsageError` if `measure` is unknown or does not apply to `path`.
    """
    end_nodes, scores = _compute_scores(network, path, node, measure)
    mask = (end_nodes != node) & (scores > 0)
    if predicate is not None:
        mask[mask] = predicate(end_nodes[mask])
    return select_top_nodes(network, end_nodes[mask], scores[mask], top_k)


def _compute_scores(network: Network, path: MetaPath, node: int, measure: str) -> tuple[Array, Array]:
    """Return the nodes at the end of `path` that have a score, which may include `node`, and their scores.

    Only `pagerank` and `simrank` read more of the network than the neighbourhood of the node's path instances.
    """
    start, step_count = np.array([node], np.int32), len(path.steps)
    match measure:
        case "random-walk":
            return _compute_meeting_probabilities(network, path, start, step_count)
        case "symmetric-walk":
            end_nodes, forward = _compute_meeting_probabilities(network, path, start, step_count)
            return end_nodes, forward + _compute_meeting_probabilities(network, path, start, 0)[1]
        case "pairwise-walk" if step_count % 2:
            raise UsageError(f"pairwise-walk needs a middle type for the two walks to meet at, and {path} has none")
        case "pairwise-walk":
            return _compute_meeting_probabilities(network, path, start, step_count // 2)
        case "pagerank":
            return _score_half_matrix(network, path.get_half(measure), node, _compute_pagerank_row)
        case "simrank":
            return _score_half_matrix(network, path.get_half(measure), node, compute_simrank_row)
    _, end_nodes, counts = compute_path_counts(network, path, start)
    match measure:
        case "path-count":
            return end_nodes, counts
        case "count-ratio":
            return end_nodes, counts / counts.sum()
        case "symmetric-ratio":
            return end_nodes, counts / counts.sum() + counts / _count_paths(network, path.reversed(), end_nodes)
        case "normalized-count":
            return end_nodes, 2 * counts / (counts.sum() + _count_paths(network, path.reversed(), end_nodes))
    raise UsageError(f"there is no measure {measure!r}; {format_choices(measure, MEASURES)}")


def _get_step_rows(network: Network, path: MetaPath, step: Step, nodes: Array, ends_in_middle: bool) -> CsrRows:
    return compute_path_counts(network, path._replace(steps=(step,)), nodes, ends_in_middle=ends_in_middle)


def _sum_rows(rows: CsrRows, factors: Array | int = 1) -> Array:
    return np.bincount(compute_row_indices(rows.offsets), rows.values * factors, rows.row_count)


def _compute_meeting_probabilities(
    network: Network, path: MetaPath, nodes: Array, forward_step_count: int
) -> tuple[Array, Array]:
    """For each end node, the probability that its reverse walk meets `forward_step_count` steps from the start."""
    probabilities = np.ones(1)
    for index, step in enumerate(path.steps):
        rows = _get_step_rows(network, path, step, nodes, index + 1 < len(path.steps))
        if index < forward_step_count:
            probabilities = probabilities * compute_reciprocals(_sum_rows(rows))
        nodes, codes = factorize_slots(rows.columns)
        probabilities = np.bincount(codes, probabilities[compute_row_indices(rows.offsets)] * rows.values, len(nodes))
        if index >= forward_step_count:
            reverse_rows = _get_step_rows(network, path, step.reversed(), nodes, index > 0)
            probabilities = probabilities * compute_reciprocals(_sum_rows(reverse_rows))
    return nodes, probabilities


def _count_paths(network: Network, path: MetaPath, nodes: Array) -> Array:
    """Return the number of instances of `path` that start at each of `nodes`, summed over all end nodes."""
    rows = _get_step_rows(network, path, path.steps[0], nodes, len(path.steps) > 1)
    if len(path.steps) == 1:
        return _sum_rows(rows)
    next_nodes, codes = factorize_slots(rows.columns)
    return _sum_rows(rows, _count_paths(network, path._replace(steps=path.steps[1:]), next_nodes)[codes])


def _score_half_matrix(
    network: Network, half: MetaPath, node: int, compute_row: Callable[[Matrix, int], Array]
) -> tuple[Array, Array]:
    nodes = network.nodes.find_by_type(half.types[0])
    chunks = iter_path_counts(network, half, nodes, ends_in_middle=True)
    offsets, middle_nodes, counts = collect_rows(chunks, _HALF_ENTRY_BYTES)
    middle_nodes, columns = factorize_slots(middle_nodes)
    matrix = csr_array((counts, columns, offsets), (len(nodes), len(middle_nodes)))
    return nodes, compute_row(matrix, int(nodes.searchsorted(node)))


def _compute_pagerank_row(matrix: Matrix, row: int) -> Array:
    row_restart, column_restart = (np.zeros((size, 1)) for size in matrix.shape)
    row_restart[row] = 1
    return compute_bipartite_pagerank(matrix, row_restart, column_restart, _DAMPING, 1e-8)[0].ravel()
