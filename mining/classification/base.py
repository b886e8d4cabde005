"""The interface of a live classifier."""

from typing import NamedTuple

import numpy as np

from ...state import Network, NetworkChanges, UsageError
from ...state.compute.arrays import NO_SLOTS, Array
from ...state.metapaths.query_node import QueryNode
from ...state.storage.serialization import Stored

TOP_CLASS_COUNT = 3
NO_CLASS = -1


class ClassPredictions(NamedTuple):
    """Distinct nodes, each with its `TOP_CLASS_COUNT` most probable classes in order, padded with `NO_CLASS`."""

    nodes: Array
    classes: Array
    probabilities: Array

    @classmethod
    def create_empty(cls, nodes: Array = NO_SLOTS) -> ClassPredictions:
        """Return predictions in which none of `nodes` has a class."""
        shape = len(nodes), TOP_CLASS_COUNT
        return cls(nodes, np.full(shape, NO_CLASS, np.int32), np.zeros(shape, np.float32))


class LiveClassifier(Stored):
    """Classifies the nodes of `node_type` incrementally."""

    STORED_FIELDS = ("node_type", ("settled", "is_converged"), ("least_confidence", "decision_threshold"))

    def __init__(self, node_type: str) -> None:
        self.node_type = node_type
        self.is_converged = True
        """False while further windows, even empty ones, could change a prediction."""
        self.decision_threshold = 0.0
        """A node whose top probability is below this gets no label."""

    def update(self, network: Network, changes: NetworkChanges) -> ClassPredictions:
        """Apply `changes`, and return predictions for the existing nodes of the type that they may affect."""
        raise NotImplementedError

    def close_window(self) -> None:
        """Record that the next `update` is the first of a new window."""

    def predict_query_node(self, network: Network, query_node: QueryNode) -> ClassPredictions:
        """Predict for `query_node`, which is not stored. Works on a view. Raises `UsageError` if unsupported."""
        raise UsageError("only --method learned can classify a node that is not stored")
