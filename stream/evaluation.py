"""Evaluates a view's classes against true labels, or by cross-validation on its own labels."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from os import PathLike
from typing import Any

import numpy as np

from ..mining.classification.node_hashes import hash_node_keys
from ..mining.metrics.classification import compute_class_metrics, compute_classification_metrics, count_confusions
from ..state import HinstreamError, Network
from ..state.common.query_limits import check_query_limits
from ..state.compute.arrays import Array
from ..state.compute.memory import require_memory
from ..state.containers.vocabulary import Vocabulary
from ..state.graph.updates import EventKind
from ..state.storage.serialization import deserialize_tree, serialize_tree
from ..state.time.duration import SECOND
from .inputs.file_inputs import FileInputs
from .queries.view import View
from .sources.merge import iter_batches

_FOLD_COUNT = 5
_MAX_CONFUSIONS = 10
# A fold works on a copy of the network, which has about this many array elements per active entry.
_ELEMENTS_PER_ENTRY, _ELEMENT_BYTES = 16, 8

log = logging.getLogger(__name__)


def read_truth(path: str | PathLike[str]) -> dict[str, str]:
    """Return the label of each node in the file of label events at `path`.

    Raises `HinstreamError` if it has no labels, or an invalid line, which would silently bias the metrics.
    """
    truth = {}
    with closing(FileInputs([path], None, lambda: int(time.time() * SECOND))) as inputs:
        for batch in iter_batches(inputs):
            if batch.rejected_indices:
                source, line, reason, _ = batch.make_rejection(batch.rejected_indices[0])
                raise HinstreamError(f"{source}, line {line}: {reason}")
            labels = batch.events[np.flatnonzero((batch.events.kind == EventKind.LABEL) & ~batch.events.delete)]
            truth.update(zip(labels.node.to_pylist(), labels.tag.to_pylist(), strict=True))
    if not truth:
        raise HinstreamError(f"{path} contains no labels; it needs the columns node,label")
    return truth


def evaluate(view: View, truth: dict[str, str], node_type: str | None = None) -> dict[str, Any]:
    """Score the predictions against `truth`, the true label by node key, optionally for one `node_type`.

    Returns accuracy, macro-F1, coverage and calibration error, from 0 to 1, with `classes` and `confusions`. Nodes with
    a given label are excluded, and absent nodes count as wrong. Raises `HinstreamError` if nothing can be scored.
    """
    network = view.network
    if node_type is not None:
        (node_type,) = view.resolve_classified_types(node_type)
        truth = {node: label for node, label in truth.items() if node.startswith(f"{node_type}:")}
        if not truth:
            raise HinstreamError(f"the true labels include none for the type {node_type!r}")
    slots = network.nodes.find(list(truth))
    if not (slots >= 0).any():
        raise HinstreamError(f"none of the {len(truth):,} nodes is in the network; the first is {next(iter(truth))!r}")
    names = Vocabulary(names=network.labels.classes.names)
    names.add_names(list(dict.fromkeys(truth.values())))
    if unseen := names.names[len(network.labels.classes.names) :]:
        more = f" and {len(unseen) - 1:,} more" if unseen[1:] else ""
        log.warning("A true class that occurs in no label counts as wrong: %r%s.", unseen[0], more)
    classes = np.array([names.find(label) for label in truth.values()])
    predicted, confidence, is_observed = np.full(len(slots), -1), np.zeros(len(slots)), np.zeros(len(slots), bool)
    types = np.where(slots >= 0, network.nodes.type.take(np.maximum(slots, 0)), -1)
    for type_id in np.unique(types[types >= 0]):
        rows = types == type_id
        assignments = view.get_prediction_store(slots[rows]).get_assignments(network, slots[rows])
        predicted[rows], confidence[rows] = assignments.labels, assignments.confidence
        is_observed[rows] = assignments.is_observed
    if is_observed.all():
        raise HinstreamError("all of these nodes have a given label, so there is no prediction to score")
    counts = {"given": int(is_observed.sum()), "absent": int((slots < 0).sum())}
    return _build_report(names.names, classes[~is_observed], predicted[~is_observed], confidence[~is_observed], counts)


def cross_validate(
    view: View, node_type: str | None = None, progress: Callable[[float], None] = lambda fraction: None
) -> dict[str, Any]:
    """Return the metrics of `evaluate` for five stratified folds of the labels of `node_type`, or of all types.

    Each fold trains a new classifier on a copy of the network, and then calls `progress` with the completed fraction.
    Raises `HinstreamError` if no classified type has labels of two classes.
    """
    network, labelled, folds = view.network, view.network.labels.find_active_slots(), []
    for name in view.resolve_classified_types(node_type):
        nodes = labelled[network.nodes.type.take(labelled) == network.nodes.types.find(name)]
        if np.count_nonzero(network.labels.get_class_sizes(name)) > 1:
            # Assigning the nodes of each class round-robin stratifies the folds.
            nodes = nodes[np.lexsort((hash_node_keys(network, nodes), network.labels.class_by_node.take(nodes)))]
            folds += [(name, nodes[fold::_FOLD_COUNT]) for fold in range(min(_FOLD_COUNT, len(nodes)))]
    if not folds:
        raise HinstreamError(
            "cross-validation needs labels of at least two classes on a classified type; give a file of true labels"
        )
    parts = []
    element_count = _ELEMENTS_PER_ENTRY * (sum(network.edges.get_relation_counts().values()) + network.nodes.size)
    for name, held_out in folds:
        check_query_limits(element_count)
        require_memory(element_count * _ELEMENT_BYTES, "cross-validation")
        parts.append((network.labels.class_by_node.take(held_out), *_predict_held_out(view, name, held_out)))
        progress(len(parts) / len(folds))
    truth, predicted, confidence = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    return _build_report(
        network.labels.classes.names, truth, predicted, confidence, {"folds": min(_FOLD_COUNT, len(folds))}
    )


def _predict_held_out(view: View, node_type: str, held_out: Array) -> tuple[Array, Array]:
    network: Network = deserialize_tree(serialize_tree(view.network, np.array), lambda array: array)
    network.drop_labels(held_out)
    network.close_window(view.state.event_clock.time)
    store = view.state.create_prediction_store(node_type)
    store.update(network, network.as_changes())
    while not store.classifier.is_converged:
        check_query_limits()
        store.close_window(network)
        store.update(network, network.close_window(view.state.event_clock.time))
    predicted, confidence, exists = np.full(len(held_out), -1), np.zeros(len(held_out)), network.nodes.exists(held_out)
    assignments = store.get_assignments(network, held_out[exists])
    predicted[exists], confidence[exists] = assignments.labels, assignments.confidence
    return predicted, confidence


def _build_report(
    names: tuple[str, ...], truth: Array, predicted: Array, confidence: Array, counts: dict[str, int]
) -> dict[str, Any]:
    columns = "label", "nodes", "predicted", "precision", "recall", "f1"
    rows = zip(names, *(column.tolist() for column in compute_class_metrics(truth, predicted)), strict=False)
    rows = sorted((row for row in rows if row[1] or row[2]), key=lambda row: (-row[1], row[0]))
    return {
        **compute_classification_metrics(truth, predicted, confidence),
        "nodes": len(truth),
        **counts,
        "classes": [dict(zip(columns, row, strict=True)) for row in rows],
        "confusions": [
            {
                "label": names[true_class],
                "predicted": names[predicted_class] if predicted_class >= 0 else None,
                "nodes": node_count,
            }
            for true_class, predicted_class, node_count in count_confusions(truth, predicted, _MAX_CONFUSIONS)
        ],
    }
