"""Encodings of the labels and seeds in an algorithm's settings."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...state.compute.arrays import Array
from ...state.snapshot import Snapshot


def encode_labels(snapshot: Snapshot, labels_by_node: Mapping[str, str], names: Sequence[str]) -> dict[str, Array]:
    """Return, for each type with a node in `labels_by_node`, each node's label index in `names`, or -1.

    Raises `NotFoundError` for a node that is not in `snapshot`.
    """
    label_indices = {name: index for index, name in enumerate(names)}
    labels: dict[str, Array] = {}
    for (node_type, node_index), name in zip(
        snapshot.find_all(list(labels_by_node)), labels_by_node.values(), strict=True
    ):
        if node_type not in labels:
            labels[node_type] = np.full(snapshot.count_nodes(node_type), -1)
        labels[node_type][node_index] = label_indices[name]
    return labels


def encode_one_hot(groups: Array, group_count: int) -> Array:
    """Return a matrix of `group_count` columns with 1 in each item's column in `groups`. A row is zero for -1."""
    return (groups[:, None] == np.arange(group_count)).astype(np.float64)


def find_top_columns(scores: Array) -> Array:
    """Return the column of the maximum of each row of `scores`, or -1 for a row of zeros."""
    return np.where(scores.any(axis=1), scores.argmax(axis=1), -1)
