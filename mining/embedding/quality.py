"""Evaluation of vectors for the report: a PCA projection, and scores against observed labels."""

import warnings

import numpy as np

from ...state.compute.arrays import Array
from ...state.snapshot import Snapshot
from ..batch.pictures import Grid, Scatter
from ..linalg.matrices import compute_reciprocals
from ..linalg.top_k import select_top_k
from ..metrics.classification import compute_classification_metrics
from ..metrics.clustering import compute_nmi

_MAX_SCATTER_POINTS, _MAX_EVALUATED_NODES, _MIN_EVALUATED_NODES, _MAX_CLASSES = 2000, 10_000, 10, 100


def normalize_vectors(vectors: Array) -> Array:
    """Return the rows of `vectors` scaled to unit norm. Unlike `normalize_l2`, it keeps the dtype."""
    return vectors * compute_reciprocals(np.linalg.norm(vectors, axis=1, keepdims=True)).astype(vectors.dtype)


def build_projection_chart(
    snapshot: Snapshot, node_type: str, node_indices: Array, vectors: Array, rng: np.random.Generator
) -> Scatter:
    """Return a scatter plot of a sample of `vectors` on the two principal components of their unit vectors.

    `node_indices` maps each row to its node of `node_type`. Labelled nodes are sampled first.
    """
    labels, classes = snapshot.labels(node_type)[node_indices], [*snapshot.classes, None]
    sample = np.argsort(rng.random(len(node_indices)) + (labels < 0))[:_MAX_SCATTER_POINTS]
    points = normalize_vectors(vectors[sample])
    points -= points.mean(axis=0)
    y, x = (points @ np.linalg.eigh(points.T @ points)[1][:, -2:]).T
    return Scatter(
        f"Map of {node_type}",
        x,
        y,
        [classes[label] for label in labels[sample]],
        snapshot.get_captions(node_type, node_indices[sample]),
        caption=f"{len(sample):,} of {len(node_indices):,} nodes, on the two principal components of unit vectors.",
    )


def evaluate_vectors(vectors: Array, labels: Array, rng: np.random.Generator) -> dict[str, float]:
    """Return the F1 of logistic regression on `vectors`, trained on half of the `labels`, and the NMI of k-means.

    The result is empty if there are too few labels.
    """
    sizes = np.bincount(labels[labels >= 0])
    sample = rng.permutation(np.flatnonzero(np.isin(labels, select_top_k(sizes, _MAX_CLASSES))))[:_MAX_EVALUATED_NODES]
    points, labels, half = normalize_vectors(vectors[sample]), labels[sample], len(sample) // 2
    if len(sample) < _MIN_EVALUATED_NODES or len(np.unique(labels[:half])) < 2:
        return {}
    from sklearn.cluster import KMeans
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):
        predicted = LogisticRegression(alpha=0.1).fit(points[:half], labels[:half]).predict(points[half:])
        class_count, seed = len(np.unique(labels)), int(rng.integers(2**31))
        clusters = KMeans(class_count, n_init=3, random_state=seed).fit_predict(points)  # pyright: ignore[reportArgumentType]
    scores = compute_classification_metrics(labels[half:], predicted, np.ones(len(predicted)))
    return {
        "labelled": len(sample),
        "micro_f1": scores["accuracy"],
        "macro_f1": scores["macro_f1"],
        "nmi": compute_nmi(labels, clusters),
    }


def build_scores_chart(scores: dict[str, dict[str, float]]) -> Grid:
    """Return a table of `scores`, the results of `evaluate_vectors` by type."""
    return Grid(
        "Against the given labels",
        ["Type", "Labelled nodes", "Micro-F1", "Macro-F1", "NMI"],
        [[name, *type_scores.values()] for name, type_scores in scores.items()],
        caption="F1: logistic regression, trained on half of these nodes and tested on the rest. NMI: k-means. "
        "The vectors were learned without labels.",
    )
