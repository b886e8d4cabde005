"""The inputs of the autoencoders: an attribute vector and a structure vector of length `WIDTH` for each node."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack

from ....state.compute.arrays import Array, compute_offsets
from ....state.compute.memory import require_memory
from ....state.graph.nodes import WORD
from ....state.metapaths.metapath import Step
from ....state.snapshot import Matrix, Snapshot
from ...linalg.matrices import compute_reciprocals, normalize_rows, normalize_sparse_l2, scale_matrix
from ..metapath2vec import compute_default_walk_count
from ..quality import normalize_vectors
from ..skipgram import SkipGram, SkipGramWeights
from ..walks import WalkGraph, WalkPlan

WIDTH = 128
_WALK_LENGTH, _WINDOW = 81, 3


def compute_structure_inputs(
    adjacency: Matrix,
    walks_per_node: int | None,
    thread_count: int | None,
    rng: np.random.Generator,
    progress: Callable[[float], None],
) -> list[Array]:
    """Return each side's metapath2vec++ vectors for `adjacency`, with zeros for a node without links.

    `walks_per_node` walks start at each node of both sides; `None` selects the default.
    """
    side_offsets = compute_offsets(np.array(adjacency.shape))
    graph = WalkGraph.from_steps([adjacency, adjacency.T.tocsr()], side_offsets[:2].tolist())
    starts, weights = rng.permutation(graph.find_nonterminal_states()), SkipGramWeights(side_offsets[-1], WIDTH, rng)
    walk_count = len(starts) * (walks_per_node or compute_default_walk_count(len(starts), len(starts), _WALK_LENGTH))
    plan = WalkPlan(graph, starts, walk_count, _WALK_LENGTH, int(rng.integers(2**62)))
    visits, _ = SkipGram(window=_WINDOW, threads=thread_count).train(plan, weights, side_offsets, progress)
    return np.split(weights.vectors * (visits > 0)[:, None], side_offsets[1:2])


def compute_attribute_inputs(snapshot: Snapshot, node_type: str, other_type: str, seed: int) -> tuple[Array, list[str]]:
    """Return the attribute vectors of `node_type` and the names of their sources.

    The sources are `attrs`, words, and links to types other than `other_type`, all with equal weight. A truncated SVD
    reduces them to `WIDTH` columns.
    """
    from sklearn.utils.extmath import randomized_svd

    node_count = snapshot.count_nodes(node_type)
    sources, peers = {"attrs": _encode_attrs(snapshot.attrs(node_type))}, None
    for name in snapshot.get_neighbour_types(node_type, include_words=True):
        if name != other_type:
            adjacency = snapshot.matrix(Step(node_type, name))
            if name == node_type:
                # Self-loops give two adjacent nodes a column in common.
                peers, adjacency = adjacency, adjacency + eye_array(node_count, format="csr")
            sources["text" if name == WORD else f"links to {name}"] = _compute_tf_idf(adjacency)
    sources = {name: normalize_sparse_l2(matrix) for name, matrix in sources.items() if matrix.count_nonzero()}
    # The SVD allocates about four float32 matrices for each axis.
    column_count = sum(matrix.shape[1] for matrix in sources.values())
    require_memory(16 * WIDTH * (node_count + column_count), f"the attributes of {node_count:,} nodes of {node_type}")
    dense = np.zeros((node_count, WIDTH), np.float32)
    if sources:
        combined: Matrix = hstack(list(sources.values()), format="csr", dtype=np.float32)
        rank = min(WIDTH, *combined.shape)
        components = randomized_svd(combined, rank, n_iter=2, random_state=seed)[2]  # pyright: ignore[reportArgumentType]
        dense[:, : len(components)] = normalize_vectors(combined @ components.T)
    if peers is not None:
        dense = normalize_vectors(dense + normalize_rows(peers) @ dense).astype(np.float32)
    return dense, list(sources)


def impute_attributes(attributes: Array, adjacency: Matrix, neighbour_attributes: Array) -> Array:
    """Return `attributes` with each zero row replaced by the normalized mean of its `neighbour_attributes`."""
    return np.where(
        attributes.any(axis=1, keepdims=True),
        attributes,
        normalize_vectors(normalize_rows(adjacency) @ neighbour_attributes),
    ).astype(np.float32)


def standardize_rows(rows: Array) -> Array:
    """Return `rows` centred and scaled to a mean squared norm of 1. Zero rows stay zero."""
    is_nonzero = np.count_nonzero(rows, axis=1) > 0
    if not is_nonzero.any():
        return rows
    centred = (rows - rows[is_nonzero].mean(axis=0)) * is_nonzero[:, None]
    return (centred * compute_reciprocals(np.sqrt((centred**2).sum() / is_nonzero.sum()))).astype(np.float32)


def _encode_attrs(attrs: list[dict[str, Any]]) -> Matrix:
    """Encode a number as its rank from -1 to 1, which is robust to outliers, and any other value as one-hot."""
    from scipy.stats import rankdata

    columns: dict[tuple[str, str], list[tuple[int, float]]] = {}
    for row, values in enumerate(attrs):
        for name, value in values.items():
            if type(value) in (int, float):
                columns.setdefault((name, ""), []).append((row, float(value)))
            elif value is not None:
                columns.setdefault((name, repr(value)), []).append((row, 1.0))
    entries = [np.empty((0, 3))]
    for (_, value), pairs in sorted(columns.items()):
        if len(pairs) > 1:
            rows, numbers = np.array(pairs).T
            numbers = numbers if value else (2 * rankdata(numbers) - 1) / len(pairs) - 1
            entries.append(np.column_stack([numbers, rows, np.full(len(rows), len(entries) - 1)]))
    numbers, *coordinates = np.concatenate(entries).T
    return csr_array((numbers, tuple(np.array(coordinates, np.int64))), (len(attrs), len(entries) - 1))


def _compute_tf_idf(counts: Matrix) -> Matrix:
    """Return the TF-IDF of `counts`, without the columns that occur in only one row."""
    frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
    return scale_matrix(counts.log1p(), columns=np.log1p(counts.shape[0] * compute_reciprocals(frequencies)))[
        :, frequencies > 1
    ]
