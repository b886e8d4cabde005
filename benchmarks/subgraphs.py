"""Subgraph features: the time for all of imdb, predicting a masked type, and ranking next year's institutions.

uv run python benchmarks/subgraphs.py time|imdb|hetionet|ranking
"""

import argparse
import time

import numpy as np
from scipy.sparse import vstack
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, ndcg_score
from sklearn.model_selection import GridSearchCV, train_test_split
from speed.harness import load_dataset

from hinstream.mining.embedding.metapath2vec import Metapath2Vec
from hinstream.mining.embedding.quality import normalize_vectors
from hinstream.mining.embedding.vectors import get_vector_matrix
from hinstream.mining.features.census import build_simple_graph
from hinstream.mining.features.subgraphs import Subgraphs, get_count_matrix
from hinstream.mining.linalg.matrices import normalize_rows
from hinstream.state import Snapshot
from hinstream.state.time.timestamps import parse_time_setting
from hinstream.stream import Engine

ROOTS_PER_TYPE = 130
MAX_COLUMNS = 2000


def load_snapshot(name: str) -> Snapshot:
    return Snapshot(load_dataset(name).view.network)


def time_imdb() -> None:
    snapshot = load_snapshot("imdb")
    Subgraphs(e_max=1).fit(snapshot)
    wall, cpu = time.perf_counter(), time.process_time()
    metrics = Subgraphs().fit(snapshot).metrics
    print(
        f"{time.perf_counter() - wall:.1f} s, CPU {time.process_time() - cpu:.1f} s:",
        *(f"{k} {v}," for k, v in metrics.items()),
    )


def erase_types(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` with every node renamed to `node:TYPE:ID`, since typed walks would leak the target label."""
    adjacency = build_simple_graph(snapshot, list(snapshot.types))[0].tocoo()
    keys = [f"node:{key}" for name in snapshot.types for key in snapshot.keys(name).to_pylist()]
    engine = Engine()
    engine.send(
        [
            {"kind": "edge", "rel": "link", "src": keys[a], "dst": keys[b]}
            for a, b in zip(*adjacency.coords, strict=True)
            if a < b
        ]
    )
    engine.flush()
    return Snapshot(engine.view.network)


def evaluate_masked_types(name: str) -> None:
    snapshot = load_snapshot(name)
    result = Subgraphs(sample=ROOTS_PER_TYPE).fit(snapshot)
    keys = result["features"]["node"].to_pylist()
    types = np.array([key.partition(":")[0] for key in keys])
    train, test = train_test_split(np.arange(len(keys)), test_size=0.5, stratify=types, random_state=0)
    counts = get_count_matrix(result)
    top_columns = np.argsort(-np.bincount(counts[train].indices), kind="stable")[:MAX_COLUMNS]

    def compute_vectors(network: Snapshot, path: str, prefix: str = "") -> np.ndarray:
        table = Metapath2Vec(path=path).fit(network)["vectors"]
        rows = dict(zip(table["node"].to_pylist(), normalize_vectors(get_vector_matrix(table)), strict=True))
        return np.array([rows.get(prefix + key, np.zeros(128)) for key in keys])

    features = {
        "subgraphs": counts[:, top_columns].log1p(),
        "metapath2vec, types hidden": compute_vectors(erase_types(snapshot), "node-node", "node:"),
    }
    if name == "imdb":
        features["metapath2vec, typed walks"] = compute_vectors(snapshot, "actor-movie-director-movie-actor")
    print(f"{len(keys)} roots, of which {result.metrics['limited']} hit the work limit")
    for method, rows in features.items():
        model = GridSearchCV(LogisticRegression(max_iter=200), {"alpha": [10, 1, 0.1, 0.01]}, cv=3)
        predicted = model.fit(rows[train], types[train]).predict(rows[test])
        print(f"{method:36} macro-F1 {f1_score(types[test], predicted, average='macro'):.3f}")


def select_new_edges(snapshot: Snapshot, start: int, end: int) -> Snapshot:
    """Return the edges created in the years from `start` to `end`.

    An older edge's latest update may be from after `end`.
    """
    first, last = parse_time_setting(str(start), "start"), parse_time_setting(str(end), "end")
    return snapshot.keeping(lambda link, edges: (first <= edges.since) & (edges.since < last))


def evaluate_ranking() -> None:
    """An institution's relevance in a year is its papers then, each shared equally among its institutions."""
    snapshot, years, first_tested = load_snapshot("vispub"), range(2008, 2024), 2019

    def compute_relevance(start: int, end: int) -> np.ndarray:
        return normalize_rows(select_new_edges(snapshot, start, end).matrix("paper-institution")).sum(axis=0)

    algorithm = Subgraphs(roots=("institution",), types=("institution", "author", "paper"), e_max=3, hubs=0)
    result, counts, active = None, {}, {}
    for year in years:
        result = algorithm.fit(select_new_edges(snapshot, year - 3, year), previous=result)
        counts[year] = get_count_matrix(result)
        active[year] = np.diff(counts[year].indptr) > 0
    for matrix in counts.values():
        matrix.resize(counts[years[-1]].shape)
    truth, rows = {year: compute_relevance(year, year + 1) for year in years}, []
    print("year  subgraphs  last year  last 3 years")
    for year in range(first_tested, years.stop):
        training_years = range(years.start, year)
        model = RandomForestRegressor(100, min_samples_leaf=5, max_features=0.3, random_state=0)
        model.fit(
            vstack([counts[y][active[y]] for y in training_years]).toarray(),
            np.hstack([truth[y][active[y]] for y in training_years]),
        )
        predictions = (
            model.predict(counts[year].toarray()) * active[year],
            truth[year - 1],
            compute_relevance(year - 3, year),
        )
        rows.append([ndcg_score([truth[year]], [prediction], k=20) for prediction in predictions])
        print(year, *(f"{score:10.3f}" for score in rows[-1]))
    print("mean", *(f"{score:10.3f}" for score in np.mean(rows, axis=0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["time", "imdb", "hetionet", "ranking"])
    part = parser.parse_args().part
    {"time": time_imdb, "ranking": evaluate_ranking}.get(part, lambda: evaluate_masked_types(part))()
