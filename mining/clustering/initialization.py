"""Initial partitions. Ranks within a cluster favour its members, so a clustering converges near its start."""

from typing import Literal

import numpy as np

from ...state.compute.arrays import Array
from ...state.snapshot import Matrix
from ..linalg.dense_products import multiply_dense
from ..linalg.matrices import compute_reciprocals, normalize_l2, normalize_sparse_l2, scale_matrix, sum_by_group
from ..metrics.clustering import compute_nmi

InitializationMethod = Literal["spectral", "random"]

_MAX_DENSE_ROWS = 500
_DUPLICATE_NMI = 0.98
_OVERSAMPLING = 6
_POWER_ROUNDS = 12
_MAX_CONDITION_NUMBER = 1e6
_K_MEANS_ROUNDS = 15
_K_MEANS_SAMPLE = 5000
_K_MEANS_RESTARTS = 4


def compute_profiles(adjacency: Matrix) -> Matrix:
    """Return the rows of `adjacency` at unit norm, after dividing each column by the square root of its sum."""
    return normalize_sparse_l2(scale_matrix(adjacency, None, np.sqrt(compute_reciprocals(adjacency.sum(axis=0)))))


def compute_modularity(profiles: Matrix, clusters: Array, cluster_count: int) -> float:
    """Return the modularity of `clusters` in the graph of cosine similarities between the rows of `profiles`.

    Unlike a likelihood it weights all rows equally, so it does not favour clusters with equal link counts.
    """
    sums = sum_by_group(clusters, cluster_count, profiles)
    self_similarities = sum_by_group(clusters, cluster_count, profiles.power(2).sum(axis=1))
    within, degrees = (sums**2).sum(axis=1) - self_similarities, sums @ sums.sum(axis=0) - self_similarities
    total = degrees.sum()
    return float(within.sum() / total - ((degrees / total) ** 2).sum()) if total > 1e-9 else 0.0


def compute_spectral_embedding(profiles: Matrix, cluster_count: int, rng: np.random.Generator) -> Array:
    """Return a unit vector for each row of `profiles`, from the `cluster_count` leading eigenvectors of the cosines.

    After Ng, Jordan and Weiss, NIPS 2001. Regularizing the degrees keeps small components from dominating the
    eigenvectors (Qin and Rohe, NIPS 2013).
    """
    self_similarities = profiles.power(2).sum(axis=1)[:, None]
    degrees = np.maximum(profiles @ profiles.sum(axis=0)[:, None] - self_similarities, 0)
    scale = np.sqrt(compute_reciprocals(degrees + degrees.mean()))

    def multiply_affinity(vectors: Array) -> Array:
        return scale * (
            multiply_dense(profiles, multiply_dense(profiles.T, scale * vectors)) - self_similarities * scale * vectors
        )

    if len(self_similarities) <= _MAX_DENSE_ROWS:
        cosines = scale * ((profiles @ profiles.T).toarray() - np.diag(self_similarities.ravel())) * scale.T
        return normalize_l2(np.linalg.eigh(cosines)[1][:, -cluster_count:])
    vectors = rng.standard_normal((len(self_similarities), cluster_count + _OVERSAMPLING))
    # No eigenvalue is below `-shift`, so after the shift the largest eigenvalues also have the largest magnitude.
    shift = min(float((self_similarities * scale**2).max()), 1.0)
    for _ in range(_POWER_ROUNDS):
        vectors = _orthonormalize(multiply_affinity(vectors) + shift * vectors)
    _, rotation = np.linalg.eigh(vectors.T @ multiply_affinity(vectors))
    return normalize_l2(vectors @ rotation[:, -cluster_count:])


def create_initial_partitions(
    profiles: Matrix, cluster_count: int, method: InitializationMethod, restart_count: int, rng: np.random.Generator
) -> list[Array]:
    """Return up to `restart_count` distinct partitions of the rows of `profiles` by `method`, with no empty cluster."""
    row_count, partitions = profiles.shape[0], []
    if method == "spectral":
        points = compute_spectral_embedding(profiles, cluster_count, rng)
        for _ in range(restart_count):
            sample = points[
                rng.choice(row_count, min(row_count, max(_K_MEANS_SAMPLE, 20 * cluster_count)), replace=False)
            ]
            candidates = [_fit_k_means(sample, cluster_count, rng) for _ in range(_K_MEANS_RESTARTS)]
            centroids = candidates[np.argmax([(sample @ centroids.T).max(axis=1).sum() for centroids in candidates])]
            clusters = (points @ centroids.T).argmax(axis=1)
            if has_all_clusters(clusters, cluster_count) and all(
                compute_nmi(clusters, other) < _DUPLICATE_NMI for other in partitions
            ):
                partitions.append(clusters)
    return partitions or [rng.permutation(row_count) % cluster_count for _ in range(restart_count)]


def has_all_clusters(clusters: Array, cluster_count: int) -> bool:
    """Return whether the non-negative values of `clusters` are exactly `range(cluster_count)`."""
    sizes = np.bincount(clusters[clusters >= 0], minlength=cluster_count)
    return len(sizes) == cluster_count and bool(sizes.all())


def assign_nearest_centroids(points: Array, clusters: Array, cluster_count: int) -> Array:
    """Return, for each of `points`, the cluster whose centroid under `clusters` has the highest cosine to it."""
    return (points @ normalize_l2(sum_by_group(clusters, cluster_count, points)).T).argmax(axis=1)


def _orthonormalize(vectors: Array) -> Array:
    """Return an orthonormal basis of the columns of `vectors`.

    Cholesky QR reads a tall matrix only twice. Householder QR is slower, and is stable for ill-conditioned input.
    """
    gram = vectors.T @ vectors
    min_eigenvalue, max_eigenvalue = np.linalg.eigvalsh(gram)[[0, -1]]
    if min_eigenvalue * _MAX_CONDITION_NUMBER <= max_eigenvalue:
        return np.linalg.qr(vectors)[0]
    return vectors @ np.linalg.inv(np.linalg.cholesky(gram)).T


def _fit_k_means(points: Array, cluster_count: int, rng: np.random.Generator) -> Array:
    seed_indices, distances = [], np.ones(len(points))
    for _ in range(cluster_count):
        seed_indices.append(rng.choice(len(points), p=distances / distances.sum()))
        distances = np.minimum(distances, np.maximum(1 - points @ points[seed_indices[-1]], 1e-12))
    clusters = (points @ points[seed_indices].T).argmax(axis=1)
    for _ in range(_K_MEANS_ROUNDS):
        clusters = assign_nearest_centroids(points, clusters, cluster_count)
    return normalize_l2(sum_by_group(clusters, cluster_count, points))
