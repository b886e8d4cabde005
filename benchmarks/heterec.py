"""HeteRec and its baselines on `amazon`, with each user's last fifth of positive ratings held out.

No method learns from low ratings, or suggests their items.

Each baseline's settings are chosen on the last fifth of what is left, as HeteRec's defaults were.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import bm25_weight
from scipy.sparse import csr_matrix
from sklearn.decomposition import NMF
from speed.harness import load_dataset
from threadpoolctl import threadpool_limits

from hinstream.mining.linalg.sparse_products import prune_rows
from hinstream.mining.recommendation.feedback import Feedback
from hinstream.mining.recommendation.heterec import HeteRec
from hinstream.mining.recommendation.ratings import drop_low_ratings
from hinstream.state import Snapshot

TOP_K = 10


def score_popularity(feedback: Any) -> np.ndarray:
    return np.tile(feedback.sum(axis=0), (feedback.shape[0], 1))


def score_cooccurrence(feedback: Any, damping: float, neighbours: int) -> np.ndarray:
    """Counts of shared users; at a damping of 0.5, cosines."""
    cooccurrence, scale = (feedback.T @ feedback).toarray(), np.maximum(feedback.sum(axis=0), 1) ** -damping
    np.fill_diagonal(cooccurrence, 0)
    return feedback @ prune_rows(csr_matrix(cooccurrence * scale * scale[:, None]), neighbours).toarray()


def score_nmf(feedback: Any, rank: int) -> np.ndarray:
    model = NMF(rank, init="nndsvda", max_iter=200, tol=1e-3, random_state=0)
    return model.fit_transform(feedback) @ model.components_


def score_als(feedback: Any, factors: int, regularization: float, alpha: float, bm25: bool) -> np.ndarray:
    model = AlternatingLeastSquares(factors, regularization, alpha, num_threads=1, random_state=0)
    model.fit(csr_matrix(bm25_weight(csr_matrix(feedback).T).T if bm25 else feedback), show_progress=False)
    return model.user_factors @ model.item_factors.T


BASELINES: dict[str, tuple[Callable[..., np.ndarray], list[tuple]]] = {
    "popularity": (score_popularity, [()]),
    "item co-occurrence": (score_cooccurrence, [*product((0, 0.25, 0.5), (20, 100, 3000))]),
    "NMF": (score_nmf, [(5,), (10,), (20,), (40,), (80,)]),
    "implicit ALS": (
        score_als,
        [*product((32, 128), (10, 50, 200), (3, 10), [False]), (64, 50, 1, True), (64, 200, 3, True)],
    ),
}


def select_top_unseen(scores: np.ndarray, feedback: Any) -> np.ndarray:
    scores[feedback.nonzero()] = -np.inf
    best = np.argpartition(-scores, TOP_K, axis=1)[:, :TOP_K]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1), 1)


def compute_metrics(lists: np.ndarray, truth: Any) -> tuple[float, float]:
    """Recall at 10, and the reciprocal rank of the first hit within 10."""
    relevant_counts = truth.sum(axis=1)
    hits = np.take_along_axis(truth.toarray(), lists, 1)[relevant_counts > 0]
    return (hits.sum(axis=1) / relevant_counts[relevant_counts > 0]).mean(), (hits / np.arange(1, TOP_K + 1)).max(
        axis=1
    ).mean()


def main() -> None:
    snapshot = Snapshot(load_dataset("amazon").view.network)
    path = snapshot.path("user-item")
    positive, _ = drop_low_ratings(snapshot, path, None)
    low_ratings = snapshot.matrix(path) - positive.matrix(path)
    known, test = Feedback.from_snapshot(positive, path, np.random.default_rng(1)).hold_out_latest()
    earlier, validation = known.hold_out_latest()
    feedback = known.matrix
    # HeteRec is fitted on a network without the test ratings.
    training = snapshot.keeping(lambda link, e: test[e.src, e.dst] == 0 if link.relation == "rates" else e.src >= 0)
    for label, groups in ("HeteRec", 10), ("HeteRec, global", 1):
        suggested = HeteRec(path="user-item", groups=groups).fit(training)["suggestions"]["suggestion"]
        lists = snapshot.numbers("item", suggested.combine_chunks()).reshape(feedback.shape[0], TOP_K)
        print("{}: recall@10 {:.4f}, MRR {:.4f}".format(label, *compute_metrics(lists, test)), flush=True)
    for label, (score, grid) in BASELINES.items():
        validation_metrics = {
            settings: compute_metrics(
                select_top_unseen(score(earlier.matrix, *settings), earlier.matrix + low_ratings), validation
            )
            for settings in grid
        }
        # The best settings for recall, and those for MRR if they differ.
        for best_settings in dict.fromkeys(
            max(validation_metrics, key=lambda settings: validation_metrics[settings][measure]) for measure in (0, 1)
        ):
            test_metrics = compute_metrics(
                select_top_unseen(score(feedback, *best_settings), feedback + low_ratings), test
            )
            print("{} {}: recall@10 {:.4f}, MRR {:.4f}".format(label, best_settings, *test_metrics), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):
        main()
