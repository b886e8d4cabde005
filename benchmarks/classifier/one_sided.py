"""0.5% of nodes labelled, all of one class: average precision against personalised PageRank."""

from collections import Counter

import numpy as np
from isolated_peers import call_isolated, compute_pageranks
from networks import BaselineMatrices, build_classified_engine, draw_random_split, read_events
from sklearn.metrics import average_precision_score

NETWORKS = ["arxiv", "cora"]
CLASS_COUNT = 5


def measure_network(name: str) -> str:
    """The mean over the five most frequent classes."""
    events, (truth, _) = read_events(name), draw_random_split(name, 1, seed=0)
    matrices, rows = BaselineMatrices(events), []
    degrees = np.maximum(matrices.adjacency.sum(axis=1).A1, 1)
    for target_class, _ in Counter(truth.values()).most_common(CLASS_COUNT):
        seeds = dict.fromkeys(
            [node for node in truth if truth[node] == target_class][: len(truth) // 200], target_class
        )
        others = [node for node in truth if node not in seeds]
        is_positive = np.array([truth[node] == target_class for node in others])
        indices = [matrices.row_by_key[node] for node in others]
        predictions = {row["node"]: row for row in build_classified_engine(events, seeds).view.classes().to_pylist()}
        is_flagged = np.array([predictions[node]["label"] is not None for node in others])
        precision = average_precision_score(is_positive, [predictions[node]["confidence"] for node in others])
        # PageRank gets, for each class, the damping and the scaling that do best on the true labels.
        restart = {matrices.row_by_key[node]: 1 for node in seeds}
        ranks = call_isolated(compute_pageranks, matrices.adjacency, restart, [0.5, 0.85, 0.95])
        baseline = max(
            average_precision_score(is_positive, (r / scale)[indices]) for r in ranks for scale in (1, degrees)
        )
        rows.append(
            (
                precision,
                baseline,
                precision > baseline,
                is_positive.mean(),
                is_flagged.mean(),
                is_positive[is_flagged].mean(),
            )
        )
    return (
        "average precision {:.3f} against {:.3f}, ahead for {:.0%} of classes;"
        " the class is {:.1%} of nodes, {:.1%} are flagged, with precision {:.1%}"
    ).format(*np.mean(rows, axis=0))
