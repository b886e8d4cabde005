"""Explains a node's class and a PathSim score, and suggests which nodes to label next."""

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ..mining.classification import suggestions
from ..mining.classification.learned import LearnedClassifier, explanation
from ..mining.linalg.top_k import select_top_k
from ..state import UsageError
from ..state.compute.arrays import Array
from ..state.metapaths.traversal import compute_path_counts
from .model.results import build_classes_table, get_class_names
from .queries.view import View

MAX_SUGGESTIONS = 10_000


class FeatureContribution(Struct):
    """The contribution of a channel, word or attribute value to the class's score and to the runner-up's."""

    name: str
    share: float
    rival_share: float


class NodeContribution(Struct):
    """The contribution of a node to a score."""

    node: str
    name: str | None
    share: float


class ClassExplanation(Struct):
    """The shares of `channels` sum to `score`. The other lists break those shares down further."""

    node: str
    label: str | None
    confidence: float
    given: bool
    likeliest: str | None = None
    """The class that is explained. It equals `label`, unless the confidence is below `min_confidence`."""
    rival: str | None = None
    """The runner-up class."""
    score: float | None = None
    channels: list[FeatureContribution] = []
    words: list[FeatureContribution] = []
    attributes: list[FeatureContribution] = []
    labelled: list[NodeContribution] = []


class PeerExplanation(Struct):
    """The shares of `middles`, plus `others` for the middle nodes not listed, sum to the PathSim `score`."""

    node: str
    other: str
    path: str
    score: float
    middles: list[NodeContribution]
    others: float


def explain_class(view: View, node: str, top: int = 5) -> ClassExplanation:
    """Attribute the class of `node` to its channels, and to the `top` words, attributes and labelled nodes.

    The lists are empty for a node with a given label or without evidence. Raises `NotFoundError` if `node` is unknown
    or not classified, and `UsageError` unless the method is `learned`.
    """
    network, slots = view.network, np.array([view.find_slot(node)], np.int32)
    store = view.get_prediction_store(slots)
    assignments, classifier = store.get_assignments(network, slots), store.classifier
    row = build_classes_table(network, assignments).to_pylist()[0]
    result = ClassExplanation(row["node"], row["label"], round(row["confidence"], 6), row["given"])
    label, runner_up = assignments.classes[0, :2].tolist()
    if result.given or label < 0:
        return result
    if not isinstance(classifier, LearnedClassifier):
        raise UsageError("only --method learned can explain a class; the walks of --method sampled are not recorded")
    attribution = explanation.explain_prediction(classifier, network, int(slots[0]), label, runner_up)
    result.likeliest, result.rival = get_class_names(network, assignments.classes[0, :2]).to_pylist()
    result.score = attribution.score
    result.channels = [FeatureContribution(*channel) for channel in attribution.channels]
    result.words = [FeatureContribution(*row) for row in attribution.words[:top]]
    result.attributes = [FeatureContribution(*row) for row in attribution.attributes[:top]]
    result.labelled = _list_node_contributions(view, *(part[:top] for part in attribution.labelled_sources))
    return result


def explain_peers(view: View, node: str, other: str, path: str, top: int = 5) -> PeerExplanation:
    """Return the `top` middle nodes of the symmetric `path` by contribution to the PathSim of `node` and `other`.

    Raises `HinstreamError` for an unknown node or an invalid path.
    """
    meta_path = view.resolve_path(path)
    half = meta_path.get_half()
    meta_path.validate_against(view.network)
    endpoints = np.array([view.find_slot(key, meta_path.types[0]) for key in (node, other)], np.int32)
    counts = compute_path_counts(view.network, half, endpoints, ends_in_middle=True)
    (node_middles, other_middles), (node_counts, other_counts) = (
        np.split(part, counts.offsets[1:2]) for part in counts[1:]
    )
    middles, node_indices, other_indices = np.intersect1d(node_middles, other_middles, return_indices=True)
    contributions = (
        2 * node_counts[node_indices] * other_counts[other_indices] / (counts.compute_squared_norms().sum() or 1)
    )
    order = select_top_k(contributions)
    node_key, other_key = view.network.nodes.get_keys(endpoints).to_pylist()
    top_middles = _list_node_contributions(view, middles[order[:top]], contributions[order[:top]])
    return PeerExplanation(
        node_key,
        other_key,
        str(meta_path),
        float(contributions.sum()),
        top_middles,
        float(contributions[order[top:]].sum()),
    )


def suggest(view: View, top: int = 10, node_type: str | None = None) -> pa.Table:
    """Return the `top` nodes to label next, for `node_type` or for each classified type.

    The columns are `node`, `name`, `label`, `confidence` and `worth`, the acquisition score. Raises `HinstreamError` if
    `top` is out of range or the type is not classified.
    """
    if not 1 <= top <= MAX_SUGGESTIONS:
        raise UsageError(f"top is {top}; it must be from 1 to {MAX_SUGGESTIONS:,}")
    tables = []
    for name in view.resolve_classified_types(node_type):
        store = view.state.prediction_stores[name]
        assignments, acquisition_scores = suggestions.suggest_nodes(store, view.network, top)
        table = build_classes_table(view.network, assignments).select(["node", "label", "confidence"])
        table = table.add_column(1, "name", view.get_names(assignments.nodes))
        tables.append(table.append_column("worth", pa.array(acquisition_scores)))
    return pa.concat_tables(tables)


def _list_node_contributions(view: View, slots: Array, contributions: Array) -> list[NodeContribution]:
    columns = view.network.nodes.get_keys(slots).to_pylist(), view.get_names(slots).to_pylist(), contributions.tolist()
    return [NodeContribution(*row) for row in zip(*columns, strict=True)]
