"""Ratings that are too low to count as positive feedback."""

import numpy as np

from ...state import UsageError
from ...state.compute.arrays import Array
from ...state.metapaths.metapath import MetaPath
from ...state.metapaths.node_index import EdgeType
from ...state.snapshot import Snapshot

_MIN_SCALE_TOP, _MAX_SCALE_TOP = 4, 10
_MIN_HIGH_FRACTION = 0.25


def find_rating_threshold(weights: Array) -> float:
    """Return the middle of the scale if `weights` are ratings, or else 0.

    Ratings end between 4 and 10, and many lie above the middle. Counts and amounts are mostly small, with a long tail.

    >>> find_rating_threshold(np.array([1, 5, 4, 1])), find_rating_threshold(np.array([1, 1, 1, 2, 5]))
    (3.0, 0.0)
    """
    maximum = weights.max(initial=0)
    middle = float(1 + maximum) / 2
    is_scale = _MIN_SCALE_TOP <= maximum <= _MAX_SCALE_TOP and (weights > middle).mean() >= _MIN_HIGH_FRACTION
    return middle if is_scale else 0.0


def drop_low_ratings(snapshot: Snapshot, path: MetaPath, min_weight: float | None) -> tuple[Snapshot, list[str]]:
    """Return `snapshot` without the low-weight edges of the weighted relations of `path`, and a note for each."""
    weights = {
        edge_type: snapshot.edges(edge_type).weight
        for step in path.steps
        for edge_type, _ in snapshot.get_edge_types(step)
    }
    weights = {edge_type: values for edge_type, values in weights.items() if (values != 1).any()}
    if not weights and min_weight is not None and min_weight > 1:
        raise UsageError(f"min_weight is {min_weight:g}, but every edge of {path} has the weight 1")
    thresholds: dict[EdgeType, float] = {}
    notes = []
    for edge_type, values in weights.items():
        threshold = find_rating_threshold(values) if min_weight is None else min_weight
        if low_count := np.count_nonzero(values < threshold):
            thresholds[edge_type] = threshold
            notes.append(
                f"{low_count:,} edges of {edge_type} have a weight below {threshold:g}. As low ratings they are no "
                "feedback, and their items are not suggested to their users. --min-weight sets the threshold."
            )
    if not thresholds:
        return snapshot, notes
    return snapshot.keeping(lambda edge_type, edges: edges.weight >= thresholds.get(edge_type, 0)), notes
