"""metapath2vec against gensim's Word2Vec on the same kind of walks: time, and accuracy on held-out authorships.

uv run python benchmarks/metapath2vec.py fourarea|dbis [--walks N] [--shrink]
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from isolated_peers import call_isolated, train_word2vec
from link_prediction import Split, compute_cosine_auc, get_vectors_by_type
from speed.harness import APVPA, DATA, load_dataset

from hinstream.mining.embedding.metapath2vec import Metapath2Vec
from hinstream.mining.embedding.quality import evaluate_vectors
from hinstream.mining.embedding.walks import WalkGraph, WalkPlan, generate_walks
from hinstream.state import Snapshot


def time_call(function: Callable[[], Any]) -> tuple[Any, float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    return function(), time.perf_counter() - wall, time.process_time() - cpu


def write_corpus(snapshot: Snapshot, walks: int, file: Any) -> None:
    authors, papers = snapshot.count_nodes("author"), snapshot.count_nodes("paper")
    graph = WalkGraph.from_steps(snapshot.steps(APVPA), [0, authors, authors + papers, authors])
    states = graph.find_nonterminal_states()
    starts = np.random.default_rng(0).permutation(states[states < authors])
    plan = WalkPlan(graph, starts, walks * len(starts), 100, 0)
    for row, length, _ in zip(*generate_walks(plan, 0, plan.walk_count), strict=True):
        print(*row[:length].tolist(), file=file)
    file.flush()


def run_gensim(snapshot: Snapshot, corpus: str, shrink: bool) -> tuple[dict[str, np.ndarray], float, float]:
    """Only training is timed: not walking, writing the corpus or counting its words."""
    rows, *times = call_isolated(train_word2vec, corpus, sum(snapshot.types.values()), shrink)
    authors, papers = snapshot.count_nodes("author"), snapshot.count_nodes("paper")
    return {"author": rows[:authors], "paper": rows[authors : authors + papers]}, *times


def run_hinstream(snapshot: Snapshot, **settings: Any) -> tuple[dict[str, np.ndarray], float, float]:
    """The whole fit is timed."""
    result, *times = time_call(lambda: Metapath2Vec(path=APVPA, **settings).fit(snapshot))
    return get_vectors_by_type(snapshot, result), *times


def compute_author_areas(snapshot: Snapshot) -> np.ndarray:
    """The area in which an author has most papers, held-out ones included."""
    with (DATA / "fourarea.venues.csv").open() as file:
        venues, areas = zip(*list(csv.reader(file))[1:], strict=True)
    counts = snapshot.matrix("author-paper-venue")[:, snapshot.numbers("venue", venues)]
    return (counts @ (np.array(areas)[:, None] == np.unique(areas))).argmax(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=["fourarea", "dbis"])
    parser.add_argument("--walks", type=int, default=2)
    parser.add_argument("--shrink", action="store_true", help="Let gensim shrink windows, which skips 3 pairs in 7.")
    options = parser.parse_args()
    full_snapshot = Snapshot(load_dataset(options.network).view.network)
    split = Split(full_snapshot, "author", "paper", test=0.1, validation=0)
    snapshot, walks = split.training, options.walks
    run_hinstream(snapshot, walks=1, length=2)
    with tempfile.NamedTemporaryFile("w") as file:
        write_corpus(snapshot, walks, file)
        runs = {
            "hinstream, 2 threads": run_hinstream(snapshot, walks=walks, threads=2),
            "hinstream, 1 thread": run_hinstream(snapshot, walks=walks, threads=1),
            "hinstream ++, 2 threads": run_hinstream(snapshot, walks=walks, threads=2, plus_plus=True),
            "gensim, 2 threads": run_gensim(snapshot, file.name, options.shrink),
        }
    reference_seconds = runs["hinstream, 2 threads"][1]
    for name, (vectors, wall, cpu) in runs.items():
        auc = compute_cosine_auc(split, vectors)
        line = f"{name:24} {wall:5.1f} s ({wall / reference_seconds:.2f}x), CPU {cpu:5.1f} s, AUC {auc:.4f}"
        if options.network == "fourarea":
            areas = np.where(vectors["author"].any(axis=1), compute_author_areas(full_snapshot), -1)
            scores = evaluate_vectors(vectors["author"], areas, np.random.default_rng(0))
            line += f", area micro-F1 {scores['micro_f1']:.4f}, NMI {scores['nmi']:.4f}"
        print(line)


if __name__ == "__main__":
    main()
