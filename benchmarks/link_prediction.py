"""Held-out links between two types, and how well vectors distinguish them from unlinked pairs."""

import numpy as np
import pyarrow.compute as pc
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hinstream.mining.batch import Result
from hinstream.mining.embedding.quality import normalize_vectors
from hinstream.mining.embedding.vectors import get_vector_matrix
from hinstream.state import Snapshot

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""First ends, second ends, and whether they are linked."""


class Split:
    """`validation` and `test` contain held-out links, and as many uniformly sampled unlinked pairs."""

    def __init__(self, snapshot: Snapshot, first: str, second: str, test: float, validation: float) -> None:
        self.first, self.second, rng = first, second, np.random.default_rng(0)
        links = snapshot.matrix(f"{first}-{second}").tocoo()
        width = links.shape[1]
        linked = rng.permutation(links.row.astype(np.int64) * width + links.col)
        drawn = rng.integers(links.shape[0] * width, size=len(linked))
        unlinked = drawn[~np.isin(drawn, linked)]
        middle, end = int(test * len(linked)), int((test + validation) * len(linked))

        def select_pairs(part: slice) -> Pairs:
            codes = np.concatenate([linked[part], unlinked[part]])
            return codes // width, codes % width, np.arange(len(codes)) < len(linked[part])

        self.test, self.validation = select_pairs(slice(middle)), select_pairs(slice(middle, end))
        self.training = snapshot.keeping(
            lambda link, edges: (
                ((link.source, link.target) != (first, second))
                | ~np.isin(edges.src.astype(np.int64) * width + edges.dst, linked[:end])
            )
        )

    def multiply_vectors(self, first: np.ndarray, second: np.ndarray, pairs: Pairs) -> np.ndarray:
        return first[pairs[0]] * second[pairs[1]]


def get_vectors_by_type(snapshot: Snapshot, result: Result) -> dict[str, np.ndarray]:
    """Return a row for every node, with zeros for a node that has no vector in `result`."""
    vectors = {}
    for name in snapshot.types:
        table = result["vectors"].filter(pc.starts_with(result["vectors"]["node"], f"{name}:"))
        if len(table):
            type_vectors = get_vector_matrix(table)
            vectors[name] = np.zeros((snapshot.count_nodes(name), type_vectors.shape[1]), np.float32)
            vectors[name][snapshot.numbers(name, table["node"])] = type_vectors
    return vectors


def compute_cosine_auc(split: Split, vectors: dict[str, np.ndarray]) -> float:
    """Return the AUC of the cosine, over the test pairs whose two ends both have a training link."""
    links = split.training.matrix(f"{split.first}-{split.second}")
    warm = (links.sum(axis=1)[split.test[0]] > 0) & (links.sum(axis=0)[split.test[1]] > 0)
    scores = split.multiply_vectors(
        normalize_vectors(vectors[split.first]), normalize_vectors(vectors[split.second]), split.test
    ).sum(axis=1)
    return roc_auc_score(split.test[2][warm], scores[warm])


def compute_regression_scores(
    split: Split, first: np.ndarray, second: np.ndarray, fit: Pairs, score: Pairs
) -> np.ndarray:
    """Logistic regression on the products of the two ends' vectors, as BiANE's authors evaluate."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    return model.fit(split.multiply_vectors(first, second, fit), fit[2]).decision_function(
        split.multiply_vectors(first, second, score)
    )
