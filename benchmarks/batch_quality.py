"""How well the batch clusterings and classifiers recover known groups, with default settings.

uv run python benchmarks/batch_quality.py venues|random|papers|classes|authors
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from speed.harness import DATA, load_dataset

from hinstream.mining.batch import Algorithm
from hinstream.mining.classification.batch.gnetmine import GNetMine
from hinstream.mining.classification.batch.rankclass import RankClass
from hinstream.mining.clustering.netclus import NetClus
from hinstream.mining.clustering.pathselclus import PathSelClus
from hinstream.mining.clustering.rankclus import RankClus
from hinstream.mining.metrics.clustering import compute_nmi
from hinstream.state import Snapshot
from hinstream.stream.evaluation import read_truth

SEED_COUNT = 10
Truth = dict[str, str]


def score_tables(tables: dict[str, pa.Table], truth: Truth) -> float:
    """Return the NMI of clusters, or the accuracy of classes, against `truth`."""
    table, column = (tables["clusters"], "cluster") if "clusters" in tables else (tables["classes"], "label")
    table = table.filter(pc.field("node").isin(list(truth)))
    actual, expected = table[column].to_pylist(), [truth[node] for node in table["node"].to_pylist()]
    if column == "label":
        return float(np.mean(np.array(actual) == np.array(expected)))
    return compute_nmi(*(np.unique(np.array(side, str), return_inverse=True)[1] for side in (actual, expected)))


def report_scores(
    title: str,
    snapshot: Snapshot,
    truth: Truth,
    create_algorithm: Callable[[int], Algorithm],
    seed_count: int = SEED_COUNT,
) -> None:
    scores, times = [], []
    for seed in range(seed_count):
        started = time.perf_counter()
        tables = create_algorithm(seed).fit(Snapshot(snapshot.network)).tables
        times.append(time.perf_counter() - started)
        scores.append(score_tables(tables, truth))
    print(f"{title}: mean {np.mean(scores):.3f}, worst {min(scores):.3f}; at most {max(times):.1f} s", flush=True)


def evaluate_venues(start: str) -> None:
    snapshot, areas = Snapshot(load_dataset("fourarea").view.network), read_truth(DATA / "fourarea.venues.csv")

    def sample_one_venue_per_area(seed: int) -> Truth:
        shuffled = np.random.default_rng(seed).permutation(sorted(areas)).tolist()
        return {venue: area for area, venue in {areas[venue]: venue for venue in shuffled}.items()}

    factories: dict[str, Callable[[int], Algorithm]] = {
        "netclus": lambda seed: NetClus(center="paper", clusters=4, start=start, seed=seed),
        "rankclus": lambda seed: RankClus(path="VPA", clusters=4, start=start, seed=seed),
    }
    if start == "spectral":
        factories |= {
            "netclus with seeds": lambda seed: NetClus(
                center="paper", seeds=sample_one_venue_per_area(seed), seed=seed
            ),
            "pathselclus": lambda seed: PathSelClus(
                path=("VPAPV", "VPTPV"), seeds=sample_one_venue_per_area(seed), seed=seed
            ),
            "rankclass": lambda seed: RankClass(labels=sample_one_venue_per_area(seed)),
            "rankclass --sizes em": lambda seed: RankClass(labels=sample_one_venue_per_area(seed), sizes="em"),
            "gnetmine": lambda seed: GNetMine(labels=sample_one_venue_per_area(seed)),
        }
    for title, create_algorithm in factories.items():
        report_scores(title, snapshot, areas, create_algorithm)


def evaluate_papers() -> None:
    for name in "citeseer", "cora", "arxiv":
        snapshot, truth = Snapshot(load_dataset(name).view.network), read_truth(DATA / f"{name}.test.csv")
        cluster_count = min(len(set(truth.values())), 10)
        for start in "spectral", "random":
            algorithm = NetClus(center="paper", clusters=cluster_count, start=start)
            report_scores(
                f"{name}, {cluster_count} clusters, {start}", snapshot, truth, lambda _, chosen=algorithm: chosen, 1
            )


def evaluate_classes() -> None:
    for name in "citeseer", "cora", "imdb", "arxiv":
        snapshot = Snapshot(load_dataset(name).view.network)
        labels, truth = (read_truth(DATA / f"{name}.{part}.csv") for part in ("train", "test"))
        for title, algorithm in {
            "gnetmine": GNetMine(labels=labels, top=10),
            "rankclass": RankClass(labels=labels, top=10),
            "rankclass --sizes em": RankClass(labels=labels, top=10, sizes="em"),
        }.items():
            report_scores(f"{name}, {title}", snapshot, truth, lambda _, chosen=algorithm: chosen, 1)


def evaluate_authors() -> None:
    """Four-area authors with three or more papers, from 43 labelled authors and 43 labelled papers.

    The network has no labels of authors, so an author's area is taken to be that of most of their papers' venues.
    """
    snapshot, areas = Snapshot(load_dataset("fourarea").view.network), read_truth(DATA / "fourarea.venues.csv")
    venue_areas = np.array([areas[key] for key in snapshot.keys("venue").to_pylist()])
    names, truths = np.unique(venue_areas), {}
    for node_type, path, min_count in ("author", "author-paper-venue", 3), ("paper", "paper-venue", 1):
        counts = snapshot.matrix(path) @ (venue_areas[:, None] == names)
        rows = np.flatnonzero(counts.sum(axis=1) >= min_count)
        keys = snapshot.keys(node_type, rows).to_pylist()
        truths[node_type] = dict(zip(keys, names[counts[rows].argmax(axis=1)].tolist(), strict=True))
    for algorithm in GNetMine, RankClass:
        accuracies = []
        for seed in range(SEED_COUNT):
            rng = np.random.default_rng(100 + seed)
            labels = {key: truth[key] for truth in truths.values() for key in rng.permutation([*truth])[:43].tolist()}
            # The terms are the words of the titles, so the type `word` is left out.
            tables = algorithm(labels=labels, types=tuple(snapshot.types), top=1).fit(snapshot).tables
            accuracies.append(
                score_tables(tables, {key: area for key, area in truths["author"].items() if key not in labels})
            )
        print(f"{algorithm.name}: mean {np.mean(accuracies):.3f}, worst {min(accuracies):.3f}", flush=True)


if __name__ == "__main__":
    parts = {
        "venues": lambda: evaluate_venues("spectral"),
        "random": lambda: evaluate_venues("random"),
        "papers": evaluate_papers,
        "classes": evaluate_classes,
        "authors": evaluate_authors,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
