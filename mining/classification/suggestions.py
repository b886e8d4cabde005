"""Active learning: which nodes to label next."""

import heapq
from collections import Counter

import numpy as np

from ...state import Network
from ...state.compute.arrays import Array
from .node_hashes import hash_node_keys
from .prediction_store import ClassAssignments, PredictionStore

_CANDIDATES_PER_SUGGESTION = 20
_MAX_COMPARED_NEIGHBOURS = 200


def suggest_nodes(store: PredictionStore, network: Network, count: int) -> tuple[ClassAssignments, Array]:
    """Return up to `count` unlabelled nodes of `store` and their acquisition scores, in descending order.

    The score is the margin uncertainty times the square root of the degree. Each selection lowers the scores in its
    neighbourhood, so that a batch is diverse.
    """
    assignments = store.get_assignments(network, store.get_nodes())
    assignments = assignments.select_rows(np.flatnonzero(~assignments.is_observed))
    nodes, top, runner_up = assignments.nodes, assignments.probabilities[:, 0], assignments.probabilities[:, 1]
    if store.classifier.decision_threshold:
        runner_up = 1 - top
    scores = (1 - np.abs(top - runner_up).astype(np.float64)) * np.sqrt(network.get_degrees(nodes) + 1)
    candidates = np.lexsort((hash_node_keys(network, nodes), -scores))[: _CANDIDATES_PER_SUGGESTION * count]
    offsets, _, neighbours, _ = network.edges.adjacency.take(nodes[candidates])

    cover_counts: Counter[int] = Counter()
    selected_rows, selected_scores = [], []
    heap = list(zip((-scores[candidates]).tolist(), range(len(candidates)), strict=True))
    # Lazy greedy selection: scores only decrease, so a candidate that is still first after rescoring is the best.
    while heap and len(selected_rows) < count:
        _, index = heapq.heappop(heap)
        row = candidates[index]
        covered = [
            int(nodes[row]),
            *neighbours[offsets[index] : offsets[index + 1]][:_MAX_COMPARED_NEIGHBOURS].tolist(),
        ]
        score = scores[row] * sum(0.5 ** cover_counts[node] for node in covered) / len(covered)
        if heap and (-score, index) > heap[0]:
            heapq.heappush(heap, (-score, index))
        else:
            cover_counts.update(covered)
            selected_rows.append(row)
            selected_scores.append(score)
    return assignments.select_rows(np.array(selected_rows, np.int64)), np.array(selected_scores)
