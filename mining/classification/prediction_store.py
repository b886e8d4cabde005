"""A live classifier's current predictions, and their difference from what has been published."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...state import Network, NetworkChanges
from ...state.compute.arrays import Array, union_slots
from ...state.containers.column import Column
from ...state.containers.slots import DenseIndex
from ...state.metapaths.query_node import QueryNode
from ...state.storage.serialization import Stored
from .base import NO_CLASS, TOP_CLASS_COUNT, ClassPredictions, LiveClassifier

_UNPUBLISHED = -2
_MAX_ODDS = 1000
_MIN_ODDS_RATIO = 3


class ClassAssignments(NamedTuple):
    """The classes of some nodes as users see them: an observed label overrides any prediction."""

    nodes: Array
    labels: Array
    classes: Array
    probabilities: Array
    is_observed: Array

    def select_rows(self, rows: Array) -> ClassAssignments:
        """Return the subset that `rows`, indices or a mask, selects."""
        return ClassAssignments(*(column[rows] for column in self))

    @property
    def confidence(self) -> Array:
        """The probability of the top class, even where it is too low for a label."""
        return self.probabilities[:, 0]


class ClassChanges(NamedTuple):
    """What one window publishes for one node type."""

    assignments: ClassAssignments
    previous_labels: Array
    removed_nodes: Array
    scored_count: int
    """The number of labels that arrived for a node with a published prediction."""
    correct_count: int
    """The number of those that equal the prediction."""


def has_confidence_changed(old: Array, new: Array) -> Array:
    """Return a mask of the confidences whose odds differ between `old` and `new` by enough to publish."""
    min_probability = 1 / (_MAX_ODDS + 1)
    old, new = (np.clip(values.astype(np.float64), min_probability, 1 - min_probability) for values in (old, new))
    return np.abs(np.log(new / (1 - new)) - np.log(old / (1 - old))) >= np.log(_MIN_ODDS_RATIO)


class PredictionStore(Stored):
    """For each node of the type of `classifier`, its latest prediction and its last published values."""

    STORED_NAME = "prediction_store"
    STORED_FIELDS = (
        "classifier",
        "min_confidence",
        ("places", "dense_index"),
        "classes",
        "probabilities",
        ("told_label", "published_label"),
        ("told_confidence", "published_confidence"),
        ("told_given", "published_is_observed"),
        ("sizes", "class_sizes"),
    )

    def __init__(self, classifier: LiveClassifier, min_confidence: float = 0) -> None:
        self.classifier = classifier
        self.min_confidence = min_confidence
        self.dense_index = DenseIndex()
        self.classes = Column(np.int32, TOP_CLASS_COUNT, fill=NO_CLASS)
        self.probabilities = Column(np.float32, TOP_CLASS_COUNT)
        self.published_label = Column(np.int32, fill=_UNPUBLISHED)
        self.published_confidence = Column(np.float32)
        self.published_is_observed = Column(np.bool_)
        self.class_sizes = Column(np.int32)
        """By class, the number of nodes with that published label."""

    def get_nodes(self) -> Array:
        """Return the slots of all nodes in the store."""
        nodes = self.dense_index.node_by_index.to_array()
        return nodes[nodes >= 0]

    def get_assignments(self, network: Network, nodes: Array) -> ClassAssignments:
        """Return the assignments of `nodes`, which must exist and be of the classified type."""
        rows, observed_labels = self._get_rows(nodes), network.labels.class_by_node.take(nodes)
        classes, probabilities = self.classes.take(rows), self.probabilities.take(rows)
        is_observed = observed_labels >= 0
        classes[is_observed], probabilities[is_observed] = NO_CLASS, 0
        classes[is_observed, 0], probabilities[is_observed, 0] = observed_labels[is_observed], 1
        return self._apply_threshold(nodes, classes, probabilities, is_observed)

    def classify_query_node(self, network: Network, query_node: QueryNode) -> ClassAssignments:
        """Return the assignment of `query_node`. Raises `UsageError` if the classifier cannot compute one."""
        nodes, classes, probabilities = self.classifier.predict_query_node(network, query_node)
        classes, probabilities = _remove_classes(classes, probabilities, network.labels.find_unused_classes())
        return self._apply_threshold(nodes, classes, probabilities, np.zeros(1, bool))

    def update(self, network: Network, changes: NetworkChanges) -> None:
        """Apply `changes`, which may be all of a window's or a part."""
        node_type = network.nodes.types.find(self.classifier.node_type)
        added, removed, relabelled = (
            nodes[network.nodes.type.take(nodes) == node_type]
            for nodes in (changes.added, changes.removed, changes.relabelled)
        )
        self.dense_index.assign(added)
        predictions = self.classifier.update(network, changes)
        self._store_predictions(predictions)
        self._store_predictions(ClassPredictions.create_empty(removed))
        self._dirty_nodes.extend([added, removed, relabelled[network.nodes.exists(relabelled)], predictions.nodes])

    def close_window(self, network: Network) -> ClassChanges:
        """Return the assignments that differ from the published ones, and record them as published."""
        self.classifier.close_window()
        nodes = union_slots(*self._dirty_nodes)
        self._dirty_nodes.clear()
        nodes = self._remove_unused_classes(network, nodes)
        exists = network.nodes.exists(nodes)
        removed_rows = self._get_rows(nodes[~exists])
        removed_nodes = nodes[~exists][self.published_label.take(removed_rows) != _UNPUBLISHED]
        self._set_published_labels(removed_rows, np.full(len(removed_rows), _UNPUBLISHED))
        self.dense_index.release(removed_rows)

        assignments = self.get_assignments(network, nodes[exists])
        rows = self._get_rows(assignments.nodes)
        previous_labels, was_observed = self.published_label.take(rows), self.published_is_observed.take(rows)
        is_scored = assignments.is_observed & (previous_labels >= 0) & ~was_observed
        is_correct = (assignments.labels == previous_labels)[is_scored]
        is_changed = (assignments.labels != previous_labels) | (assignments.is_observed != was_observed)
        is_changed |= has_confidence_changed(self.published_confidence.take(rows), assignments.confidence)
        assignments = assignments.select_rows(is_changed)
        self.record_published(assignments, assignments.confidence)
        previous_labels = np.maximum(previous_labels[is_changed], NO_CLASS)
        return ClassChanges(assignments, previous_labels, removed_nodes, len(is_correct), int(is_correct.sum()))

    def record_published(self, assignments: ClassAssignments, confidence: Array) -> None:
        """Record that the feed has `assignments`, with `confidence` as their confidences."""
        rows = self._get_rows(assignments.nodes)
        self._set_published_labels(rows, assignments.labels)
        self.published_is_observed.put(rows, assignments.is_observed)
        self.published_confidence.put(rows, confidence)

    @cached_property
    def _dirty_nodes(self) -> list[Array]:
        return []

    def _get_rows(self, nodes: Array) -> Array:
        return self.dense_index.index_by_node.take(nodes)

    def _apply_threshold(
        self, nodes: Array, classes: Array, probabilities: Array, is_observed: Array
    ) -> ClassAssignments:
        threshold = max(self.min_confidence, self.classifier.decision_threshold)
        labels = np.where(probabilities[:, 0] >= threshold, classes[:, 0], NO_CLASS)
        return ClassAssignments(nodes, labels, classes, probabilities, is_observed)

    def _remove_unused_classes(self, network: Network, dirty_nodes: Array) -> Array:
        """Remove classes without labels from the predictions. Returns `dirty_nodes` and the nodes that changed."""
        if not len(unused := network.labels.find_unused_classes()):
            return dirty_nodes
        nodes = self.get_nodes() if network.labels.may_have_unused_classes else dirty_nodes
        rows = self._get_rows(nodes)
        is_stale = np.isin(self.classes.take(rows), unused).any(axis=1)
        nodes, rows = nodes[is_stale], rows[is_stale]
        classes, probabilities = _remove_classes(self.classes.take(rows), self.probabilities.take(rows), unused)
        self._store_predictions(ClassPredictions(nodes, classes, probabilities))
        return union_slots(dirty_nodes, nodes)

    def _set_published_labels(self, rows: Array, labels: Array) -> None:
        for classes, increment in (self.published_label.take(rows), -1), (labels, 1):
            self.class_sizes.add(classes[classes >= 0], increment)
        self.published_label.put(rows, labels)

    def _store_predictions(self, predictions: ClassPredictions) -> None:
        rows = self._get_rows(predictions.nodes)
        self.classes.put(rows, predictions.classes)
        self.probabilities.put(rows, predictions.probabilities)


def _remove_classes(classes: Array, probabilities: Array, removed_classes: Array) -> tuple[Array, Array]:
    is_removed = np.isin(classes, removed_classes)
    order = np.argsort(is_removed, axis=1, kind="stable")
    classes, probabilities = np.where(is_removed, NO_CLASS, classes), np.where(is_removed, 0, probabilities)
    return np.take_along_axis(classes, order, axis=1), np.take_along_axis(probabilities, order, axis=1)
