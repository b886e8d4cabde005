"""BiANE against metapath2vec++ at predicting hidden links, and BiANE's ablations.

uv run --extra biane python benchmarks/biane.py amazon|arxiv [--ablations]

70% of the links train the vectors, 10% a logistic regression on their products, and 20% test it.
"""

import argparse
import time

import numpy as np
from link_prediction import Split, compute_regression_scores, get_vectors_by_type
from sklearn.metrics import average_precision_score, roc_auc_score
from speed.harness import load_dataset

from hinstream.mining.batch import Run
from hinstream.mining.batch.algorithm import map_on_threads
from hinstream.mining.embedding.biane.biane import BiANE
from hinstream.mining.embedding.metapath2vec import Metapath2Vec
from hinstream.mining.embedding.quality import normalize_vectors
from hinstream.state import Snapshot

SIDES = {"amazon": ("user", "item"), "arxiv": ("author", "paper")}
ABLATION_EPOCHS = 3
ABLATIONS = {
    "whole model": {},
    "attributes only": {"views": "attributes"},
    "structure only": {"views": "structure"},
    "inter-partition loss only": {"reconstruction": 0, "first_order": 0, "correlation": 0},
    "no first-order terms": {"first_order": 0},
    "no latent correlation": {"correlation": 0},
    "positives from initial latents": {"positives": "initial"},
    "no positives but the node": {"positives": "self"},
    "published weights and noise": {"reconstruction": 1, "first_order": 1, "correlation": 1, "noise_power": 0.75},
}


def report_scores(name: str, split: Split, vectors: dict[str, np.ndarray]) -> None:
    scores = compute_regression_scores(split, vectors[split.first], vectors[split.second], split.validation, split.test)
    roc, pr = roc_auc_score(split.test[2], scores), average_precision_score(split.test[2], scores)
    print(f"{name:32} ROC AUC {roc:.4f}, PR AUC {pr:.4f}", flush=True)


def compare_methods(split: Split) -> None:
    snapshot, first, second = split.training, split.first, split.second
    wall, cpu = time.perf_counter(), time.process_time()
    result = BiANE(path=f"{first}-{second}").fit(snapshot)
    print(f"BiANE took {time.perf_counter() - wall:.0f} s, CPU {time.process_time() - cpu:.0f} s")
    report_scores("BiANE", split, get_vectors_by_type(snapshot, result))
    vectors = get_vectors_by_type(
        snapshot, Metapath2Vec(path=f"{first}-{second}-{first}", plus_plus=True).fit(snapshot)
    )
    report_scores("metapath2vec++", split, vectors)
    report_scores(
        "metapath2vec++, unit vectors", split, {name: normalize_vectors(rows) for name, rows in vectors.items()}
    )
    adjacency = snapshot.matrix(f"{first}-{second}").sign()
    report_scores(
        "degrees alone",
        split,
        {first: np.log1p(adjacency.sum(1))[:, None], second: np.log1p(adjacency.sum(0))[:, None]},
    )


def run_ablations(split: Split) -> None:
    def create_run() -> Run:
        return Run(np.random.default_rng(0), lambda fraction, message: None, None, map_on_threads)

    snapshot, path = split.training, f"{split.first}-{split.second}"
    dataset = BiANE(path=path).prepare_data(snapshot, create_run())
    for name, settings in ABLATIONS.items():
        result = BiANE(path=path, epochs=ABLATION_EPOCHS, **settings).fit_prepared(snapshot, dataset, create_run())
        report_scores(name, split, get_vectors_by_type(snapshot, result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=SIDES)
    parser.add_argument("--ablations", action="store_true")
    options = parser.parse_args()
    full_snapshot = Snapshot(load_dataset(options.network).view.network)
    (run_ablations if options.ablations else compare_methods)(
        Split(full_snapshot, *SIDES[options.network], test=0.2, validation=0.1)
    )
