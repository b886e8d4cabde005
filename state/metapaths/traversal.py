"""Traversal of meta-paths from given nodes, on the writer's network or on a view."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..common.query_limits import check_query_limits
from ..compute.arrays import Array, concatenate_arrays, factorize_slots
from ..compute.jit import PREFETCH_DISTANCE, kernel, prefetch
from ..compute.memory import require_memory
from ..containers.sparse import CsrRows
from ..graph.edges import INCOMING, OUTGOING, SEVERAL_TYPES
from ..graph.network import Network
from ..graph.nodes import WORD
from .metapath import MetaPath, Step

_ACCEPT_ALL, _CHECK_TYPE = 1, 2
# An int32 column and a float64 value.
_ENTRY_BYTES = 12
_NO_LIMITS = np.empty(0, np.int64)
_DIRECTION_INDICES = {"out": OUTGOING, "in": INCOMING, "both": slice(None)}


class _AdjacencyArrays(NamedTuple):
    """The raw arrays of `EdgeTable.adjacency`, and the type of each neighbour."""

    starts: Array
    lengths: Array
    half_edges: Array
    neighbours: Array
    directed_relations: Array
    node_types: Array


class _NeighbourFilter(NamedTuple):
    modes: Array
    """By directed relation: 0 to skip it, `_ACCEPT_ALL` or `_CHECK_TYPE`."""
    target_type: int
    limits: Array
    """The maximum number of neighbours for each node, or `_NO_LIMITS`."""
    needs_half_edges: bool


def get_directed_relation_mask(network: Network, step: Step) -> Array:
    """Return a mask of the directed relations (2 * relation + direction) of `network` that `step` may follow."""
    mask = np.zeros((len(network.edges.relations.names), 2), bool)
    directions = _DIRECTION_INDICES[step.direction]
    if step.relation is None:
        mask[:, directions] = True
    elif (relation := network.edges.relations.find(step.relation)) >= 0:
        mask[relation, directions] = True
    return mask.reshape(-1)


def get_step_neighbours(
    network: Network, step: Step, nodes: Array, max_degree: int | None = None, limits: Array | None = None
) -> CsrRows:
    """Return the weighted neighbours of `nodes` along `step` that have at most `max_degree`. A neighbour may repeat.

    With `limits`, a positive count for each node, the neighbours past that count may be omitted.
    """
    target_type = network.nodes.types.find(step.target)
    if WORD in (step.source, step.target):
        rows = (network.words.by_word if step.source == WORD else network.words.by_node).get_rows(nodes)
        rows = rows.select_entries(network.nodes.type.take(rows.columns) == target_type)
    else:
        mask, weights = get_directed_relation_mask(network, step), network.edges.weight
        types = network.edges.neighbour_type[: len(mask)]
        modes = np.zeros(len(mask), np.int64)
        modes[types == target_type], modes[types == SEVERAL_TYPES] = _ACCEPT_ALL, _CHECK_TYPE
        modes[~mask] = 0
        # Half-edges serve only to look up weights, and reading them costs a cache miss for each node.
        selection = _NeighbourFilter(modes, target_type, _NO_LIMITS if limits is None else limits, weights.size > 0)
        offsets, half_edges, neighbours = _read_adjacency(network, nodes, selection)
        rows = CsrRows(offsets, neighbours, weights.take(half_edges >> 1) if weights.size else np.ones(len(neighbours)))
    return rows if max_degree is None else rows.select_entries(network.get_degrees(rows.columns) <= max_degree)


def _read_adjacency(network: Network, nodes: Array, selection: _NeighbourFilter) -> tuple[Array, Array, Array]:
    """Return offsets, half-edges and neighbours. A step skips most entries, so they are first read without a copy."""
    adjacency, types = network.edges.adjacency, network.nodes.type
    columns = adjacency.start, adjacency.length, *adjacency.pools, types

    def is_overwritten() -> bool:
        return any(column.is_overwritten for column in columns)

    if not is_overwritten():
        arrays = _AdjacencyArrays(*(column.data[: column.size] for column in columns))
        result = _select_neighbours(nodes.astype(np.int32, copy=False), arrays, selection)
        if not is_overwritten():
            return result
    # The writer has modified the arrays, so this view must copy the rows and apply the undo log.
    offsets, half_edges, neighbours, directed_relations = adjacency.take(nodes)
    neighbours, indices = factorize_slots(neighbours)
    starts, lengths = offsets.astype(adjacency.start.data.dtype), np.diff(offsets).astype(np.int32)
    arrays = _AdjacencyArrays(starts, lengths, half_edges, indices, directed_relations, types.take(neighbours))
    offsets, half_edges, indices = _select_neighbours(np.arange(len(nodes), dtype=np.int32), arrays, selection)
    return offsets, half_edges, neighbours[indices]


@kernel
def _select_neighbours(
    nodes: Array, adjacency: _AdjacencyArrays, selection: _NeighbourFilter
) -> tuple[Array, Array, Array]:
    """A concurrent write may yield any position, relation or node, so each is bounds-checked before use."""
    starts, lengths, half_edges, neighbours, directed_relations, node_types = adjacency
    modes, target_type, limits, needs_half_edges = selection
    # Until a row has been read, `offsets` stores its end position in the pools.
    row_starts, offsets = np.zeros(len(nodes) + 2 * PREFETCH_DISTANCE, np.int64), np.zeros(len(nodes) + 1, np.int64)
    for row in range(len(nodes)):
        node = np.uint32(nodes[row])
        if node < len(starts) and node < len(lengths):
            row_starts[row], offsets[row + 1] = starts[node], min(starts[node] + lengths[node], len(directed_relations))
    capacity = count = 0
    for row in range(len(nodes)):
        length = max(offsets[row + 1] - row_starts[row], 0)
        capacity += min(length, limits[row]) if len(limits) else length
    selected, selected_half_edges = (
        np.empty(capacity, np.int32),
        np.empty(capacity if needs_half_edges else 0, np.int32),
    )
    for row in range(len(nodes)):
        upcoming = row_starts[row + 2 * PREFETCH_DISTANCE]
        prefetch(neighbours, upcoming)
        prefetch(neighbours, upcoming + 4)
        prefetch(directed_relations, upcoming)
        if needs_half_edges:
            prefetch(half_edges, upcoming)
        max_count = count + limits[row] if len(limits) else -1
        for i in range(np.uint64(row_starts[row]), np.uint64(offsets[row + 1])):
            relation = np.uint32(directed_relations[i])
            if relation < len(modes) and modes[relation]:
                node = np.uint32(neighbours[i])
                if modes[relation] == _ACCEPT_ALL or (node < len(node_types) and node_types[node] == target_type):
                    selected[np.uint64(count)] = node
                    if needs_half_edges:
                        selected_half_edges[np.uint64(count)] = half_edges[i]
                    count += 1
                    if count == max_count:
                        break
        offsets[row + 1] = count
    return offsets, selected_half_edges[:count], selected[:count]


def compute_path_counts(network: Network, path: MetaPath, nodes: Array, *, ends_in_middle: bool = False) -> CsrRows:
    """Return the total weight of the instances of `path` from each of `nodes` to each end node.

    With `ends_in_middle`, `path` is half of a round trip, so its `max_degree` also applies to the end nodes.
    Raises `ResourceLimitError` past the query or memory limits.
    """
    return extend_path_counts(network, path, CsrRows.from_columns(nodes), ends_in_middle)


def iter_path_counts(
    network: Network, path: MetaPath, nodes: Array, *, ends_in_middle: bool = False
) -> Iterator[CsrRows]:
    """Yield `compute_path_counts` in consecutive chunks of rows, so that a hub cannot make memory use quadratic."""
    return _iter_extended_counts(network, path, CsrRows.from_columns(nodes), ends_in_middle)


def extend_path_counts(network: Network, path: MetaPath, counts: CsrRows, ends_in_middle: bool = False) -> CsrRows:
    """Like `compute_path_counts`, but continue along `path` from the `counts` of a path prefix."""
    return collect_rows(_iter_extended_counts(network, path, counts, ends_in_middle))


def collect_rows(chunks: Iterable[CsrRows], entry_bytes: int = _ENTRY_BYTES) -> CsrRows:
    """Concatenate `chunks`, or raise `ResourceLimitError` as soon as `entry_bytes` more per entry do not fit."""
    collected, entry_count = [], 0
    for chunk in chunks:
        collected.append(chunk)
        check_query_limits(entry_count := entry_count + len(chunk.columns))
        require_memory(entry_count * entry_bytes, "the path counts")
    return CsrRows.concatenate(collected)


def compute_squared_norms(network: Network, half: MetaPath, counts: CsrRows | Array) -> Array:
    """Return the squared norm of each row of the path counts of `half`. `counts` is a prefix, or the start nodes."""
    prefix = counts if isinstance(counts, CsrRows) else CsrRows.from_columns(counts)
    chunks = _iter_extended_counts(network, half, prefix, True)
    return concatenate_arrays([chunk.compute_squared_norms() for chunk in chunks], np.float64)


def merge_parallel_edges(path: MetaPath, neighbours: CsrRows) -> CsrRows:
    """Return `neighbours` without duplicates: with their weights summed, or with 1 if `path` is unweighted."""
    merged = CsrRows.from_columns(np.arange(neighbours.row_count, dtype=np.int32)).multiply(neighbours)
    if not path.weighted:
        merged.values[:] = 1
    return merged


def _iter_extended_counts(network: Network, path: MetaPath, counts: CsrRows, ends_in_middle: bool) -> Iterator[CsrRows]:
    if not path.steps:
        yield counts
        return
    if counts.row_count == 1:
        frontier, columns = counts.columns, np.arange(len(counts.columns), dtype=np.int32)
    else:
        frontier, columns = factorize_slots(counts.columns)
    remainder = path._replace(steps=path.steps[1:])
    max_degree = path.max_degree if ends_in_middle or remainder.steps else None
    neighbours = get_step_neighbours(network, path.steps[0], frontier, max_degree)
    right = neighbours if path.weighted else merge_parallel_edges(path, neighbours)
    for chunk in counts._replace(columns=columns).iter_product(right):
        yield from _iter_extended_counts(network, remainder, chunk, ends_in_middle)
