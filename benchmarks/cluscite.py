"""ClusCite against BM25 on `vispub`: what the papers from 2020 on cite among the earlier ones.

BM25's settings are chosen on the papers of 2017 to 2019, as ClusCite's defaults were.
"""

from itertools import product

import numpy as np
from speed.harness import load_dataset

from hinstream.consumers.batch.recommender import Recommender
from hinstream.mining.linalg.sparse_products import binarize_matrix, to_compact_csr
from hinstream.mining.metrics.ranking import compute_list_metrics
from hinstream.mining.recommendation.cluscite import ClusCite, compute_bm25_weights
from hinstream.mining.recommendation.corpus import Corpus
from hinstream.mining.recommendation.evaluation import suggest_by_product
from hinstream.state import Snapshot
from hinstream.state.metapaths.metapath import Step
from hinstream.state.time.timestamps import parse_time_setting

PATH, ATTRIBUTE_TYPES, TOP_K = "paper-[cites>]-paper", ("author", "venue", "word"), 50


def main() -> None:
    snapshot, rng = Snapshot(load_dataset("vispub").view.network), np.random.default_rng(0)
    corpus = Corpus.from_snapshot(snapshot, snapshot.path(PATH), ATTRIBUTE_TYPES)
    test = corpus.split_papers(corpus.get_full_snapshot(), parse_time_setting(2020, "split"), rng)
    validation = corpus.split_papers(test[0], parse_time_setting(2017, "split"), rng)

    def evaluate_bm25(period: tuple, k1: float, b: float, count_repeats: bool) -> dict[str, float]:
        corpus_snapshot, truth = period
        queries, words = np.flatnonzero(np.diff(truth.indptr)), corpus.attribute_matrices["word"]
        postings = to_compact_csr(compute_bm25_weights(corpus_snapshot.step(Step("paper", "word")), k1, b).T)
        ranked = suggest_by_product(words if count_repeats else binarize_matrix(words), postings, None, queries, TOP_K)
        return compute_list_metrics(ranked, truth[queries], TOP_K)

    grid = product((0.6, 1.2, 2, 3, 5, 8), (0.4, 0.6, 0.75, 0.9, 1), (False, True))
    best_settings = max(grid, key=lambda settings: evaluate_bm25(validation, *settings)["recall"])
    scores = ClusCite(path=PATH, given=ATTRIBUTE_TYPES, split="2020").fit(snapshot).metrics["methods"]
    scores[f"bm25 at its best {best_settings}"] = best = evaluate_bm25(test, *best_settings)

    # Query a model of the network before 2020 with each manuscript, through the public interface.
    result = ClusCite(path=PATH, given=ATTRIBUTE_TYPES).fit(snapshot.between(None, "2020"))
    recommender, queries = Recommender(ClusCite.name, result), np.flatnonzero(np.diff(test[1].indptr))
    suggested_keys = []
    for paper in queries:
        text = " ".join(snapshot.network.texts.get_texts(snapshot.get_slots("paper")[[paper]])[2].to_pylist())
        links = [
            key
            for node_type in ATTRIBUTE_TYPES[:2]
            for key in snapshot.keys(node_type, corpus.attribute_matrices[node_type][[paper]].indices).to_pylist()
        ]
        suggested_keys += recommender.recommend(text=text, links=links, top_k=TOP_K)["node"].to_pylist()
    ranked = (
        np.repeat(np.arange(len(queries)), TOP_K),
        snapshot.numbers("paper", suggested_keys),
        np.zeros(len(suggested_keys)),
    )
    scores["cluscite, queried one by one"] = compute_list_metrics(ranked, test[1][queries], TOP_K)
    print(f"{len(queries)} papers")
    for label, metrics in scores.items():
        gain = metrics["recall"] / best["recall"] - 1
        print(f"{label}: recall@50 {metrics['recall']:.4f} ({gain:+.0%} on the best BM25), MRR {metrics['mrr']:.4f}")


if __name__ == "__main__":
    main()
