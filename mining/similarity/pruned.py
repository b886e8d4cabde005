"""Exact PathSim peers on a snapshot, with the co-clustering bounds of Sun et al., VLDB 2011."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from ...state import UsageError
from ...state.compute.arrays import Array, argsort_by_group
from ...state.compute.jit import kernel
from ...state.snapshot import Matrix, Snapshot
from ..linalg.matrices import normalize_l1, sum_by_group
from .query import ROUNDING_MARGIN

_ITERATION_COUNT = 6


class PrunedPathSim:
    """An index for many single queries along one round-trip `path`. The clusters affect its speed, not its results.

    The default is one cluster on each side, since with more the bounds cost more time than pruning saves.

    >>> from hinstream.stream import Engine
    >>> engine, writes = Engine(), [("a", 1), ("b", 1), ("b", 2)]
    >>> _ = engine.send({"kind": "edge", "rel": "r", "src": f"author:{a}", "dst": f"paper:{p}"} for a, p in writes)
    >>> _ = engine.flush()
    >>> PrunedPathSim(Snapshot(engine.view.network), "author-paper-author").similar("author:a").to_pylist()
    [{'node': 'author:b', 'name': None, 'score': 0.6666666865348816}]
    """

    def __init__(
        self, snapshot: Snapshot, path: str, *, target_clusters: int = 1, feature_clusters: int = 1, seed: int = 0
    ) -> None:
        if min(target_clusters, feature_clusters) < 1:
            raise UsageError("target_clusters and feature_clusters must be at least 1")
        half = snapshot.path(path).get_half()
        self._snapshot, self._node_type, matrix = snapshot, half.types[0], snapshot.matrix(half)
        clusters = compute_co_clusters(matrix, target_clusters, feature_clusters, np.random.default_rng(seed))
        self.bounds = PathSimBounds(matrix, *clusters)

    def similar(self, node: str, top_k: int = 10) -> pa.Table:
        """Return the `top_k` peers of `node`, like `View.similar`. Raises `UsageError` if `top_k` is below 1."""
        if top_k < 1:
            raise UsageError(f"top_k is {top_k}; it must be at least 1")
        peers, scores, _ = self.bounds.find_top_rows(self._snapshot.find(node, self._node_type)[1], top_k)
        return self._snapshot.table(self._node_type, peers, score=scores)


def compute_co_clusters(
    matrix: Matrix, row_cluster_count: int, column_cluster_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the cluster of each row and of each column of `matrix`.

    The two sides alternately move to the centroid that is nearest in KL divergence over the other side's clusters.
    """
    counts = row_cluster_count, column_cluster_count
    clusters = [rng.integers(count, size=size) for count, size in zip(counts, matrix.shape, strict=True)]
    for _ in range(_ITERATION_COUNT):
        for side, oriented in enumerate([matrix, matrix.T]):
            profiles = normalize_l1(sum_by_group(clusters[1 - side], counts[1 - side], oriented.T).T, axis=1)
            centroids = normalize_l1(sum_by_group(clusters[side], counts[side], profiles) + 1e-9, axis=1)
            clusters[side] = (profiles @ np.log(centroids).T).argmax(axis=1)
    return clusters[0], clusters[1]


class _PruningIndex(NamedTuple):
    """The half-path matrix in CSR form, its pattern in CSC form, each target cluster's rows, and the rows' norms."""

    row_offsets: Array
    columns: Array
    values: Array
    column_offsets: Array
    rows: Array
    member_offsets: Array
    members: Array
    cluster_norms: Array
    squared_norms: Array


class PathSimBounds:
    """PathSim bounds for a half-path `matrix`, from its row clusters `targets` and column clusters `features`."""

    def __init__(self, matrix: Matrix, targets: Array, features: Array) -> None:
        self._matrix, self._features, by_column = matrix, features, matrix.tocsc()
        target_count, shape = targets.max(initial=0) + 1, (len(features), features.max(initial=0) + 1)
        membership = csr_array((np.ones(len(features)), (np.arange(len(features)), features)), shape)
        self._block_sums = sum_by_group(targets, target_count, matrix @ membership)
        self.cluster_norms = np.sqrt((matrix.power(2) @ membership).toarray())
        """The norm of each row within each feature cluster."""
        self.squared_norms = matrix.power(2).sum(axis=1)
        # The paper uses 1 here, which is valid only for integer weights and is never tighter for them.
        self.min_squared_norms = np.full(target_count, np.inf)
        np.minimum.at(self.min_squared_norms, targets, np.where(self.squared_norms > 0, self.squared_norms, np.inf))
        arrays = matrix.indptr, matrix.indices, matrix.data, by_column.indptr, by_column.indices
        members = argsort_by_group(targets, target_count)
        self._index = _PruningIndex(*arrays, *members, self.cluster_norms, self.squared_norms)

    def compute_cluster_bounds(self, row: int) -> Array:
        """Return, for each target cluster, an upper bound on the scores of its members with `row`."""
        maxima, entries = np.zeros(self._block_sums.shape[1]), slice(*self._matrix.indptr[row : row + 2])
        np.maximum.at(maxima, self._features[self._matrix.indices[entries]], self._matrix.data[entries])
        return 2 * (self._block_sums @ maxima) / (self.squared_norms[row] + self.min_squared_norms)

    def find_top_rows(self, row: int, top_k: int) -> tuple[Array, Array, int]:
        """Return the `top_k` peers of `row`, their scores, and the number of rows that were not pruned."""
        bounds, size = self.compute_cluster_bounds(row), min(top_k, len(self.squared_norms))
        peers, scores = np.full(size, -1), np.zeros(size, np.float32)
        scored_count = _search_clusters(row, self._index, np.argsort(-bounds), bounds, peers, scores)
        return peers[peers >= 0], scores[peers >= 0], scored_count


@kernel
def compute_row_bound(cluster_norms: Array, squared_norms: Array, row: int, other: int) -> float:
    """Return an upper bound on the score of `row` with `other`, by Cauchy-Schwarz within each feature cluster."""
    max_dot = 0.0
    for cluster in range(cluster_norms.shape[1]):
        max_dot += cluster_norms[row, cluster] * cluster_norms[other, cluster]
    return 2 * max_dot / (squared_norms[row] + squared_norms[other])


@kernel
def _search_clusters(row: int, index: _PruningIndex, order: Array, bounds: Array, peers: Array, scores: Array) -> int:
    offsets, columns, values, column_offsets, rows, member_offsets, members, cluster_norms, norms = index
    dense_row, is_candidate, scored_count = np.zeros(len(column_offsets) - 1), np.zeros(len(norms), np.bool_), 0
    for entry in range(offsets[row], offsets[row + 1]):
        dense_row[columns[entry]] = values[entry]
        for other in rows[column_offsets[columns[entry]] : column_offsets[columns[entry] + 1]]:
            is_candidate[other] = True
    is_candidate[row] = False
    for cluster in order:
        if bounds[cluster] * ROUNDING_MARGIN <= scores[-1]:
            break
        for other in members[member_offsets[cluster] : member_offsets[cluster + 1]]:
            if not is_candidate[other]:
                continue
            if compute_row_bound(cluster_norms, norms, row, other) * ROUNDING_MARGIN < scores[-1]:
                continue
            dot, scored_count = 0.0, scored_count + 1
            for entry in range(offsets[other], offsets[other + 1]):
                dot += values[entry] * dense_row[columns[entry]]
            score, rank = np.float32(2 * dot / (norms[row] + norms[other])), len(peers)
            # Rows are sorted by id, so the row number breaks ties.
            while rank and (score > scores[rank - 1] or (score == scores[rank - 1] and other < peers[rank - 1])):
                rank -= 1
                if rank + 1 < len(peers):
                    peers[rank + 1], scores[rank + 1] = peers[rank], scores[rank]
                peers[rank], scores[rank] = other, score
    return scored_count
