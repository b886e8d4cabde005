"""Schedules the learned classifier's work: incremental updates, refits and full rebuilds."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ....state import Network, NetworkChanges
from ....state.compute.arrays import union_slots
from ....state.graph.edges import MAX_RELATIONS
from ....state.metapaths.query_node import QueryNode
from ..base import NO_CLASS, TOP_CLASS_COUNT, ClassPredictions, LiveClassifier
from .cascade import Cascade, InputChanges, PredictionChunks
from .features import TokenFeature, list_token_channels
from .graph import BACKGROUND, ClassifierGraph
from .query_node import QueryNodeGraph
from .registry import FEATURE_CLASSES
from .training import train_weights

# The weights are refitted, and every node is rescored, once this fraction of the network or of its labels has
# changed. The classifier is idle in a window without changes.
_BUSY_REFIT_THRESHOLD = 0.25
_IDLE_REFIT_THRESHOLD = 0.01
# A fit that competes with incoming events uses fewer held-out labels.
_PARTIAL_FIT_EXAMPLE_COUNT, _FULL_FIT_EXAMPLE_COUNT = 400, 1500
# When this fraction of the network changes in one update, a full rebuild is cheaper than propagation.
_FULL_REBUILD_THRESHOLD = 0.25

# Budgets, in entries read: for each change, for each window with changes, and for each idle window.
_PROPAGATION_BUDGET_PER_CHANGE, _BASE_PROPAGATION_BUDGET, _IDLE_PROPAGATION_BUDGET = 1, 1 << 12, 1 << 16
_REFIT_BUDGET_PER_CHANGE, _BASE_REFIT_BUDGET, _IDLE_REFIT_BUDGET = 20, 1 << 14, 1 << 18


class LearnedClassifier(LiveClassifier):
    """Three rounds of voting along edges, words and the registered features; see `docs/classifier.md`."""

    STORED_NAME = "learned_classifier"
    STORED_FIELDS = (
        "cascade",
        ("tokens", "features"),
        ("log_weights", "log_weight_sums"),
        ("teachers", "label_source_types"),
        "class_count",
        ("size", "input_size"),
        ("changed", "changed_count"),
        ("relabelled", "relabelled_count"),
        ("refitting", "is_refitting"),
        ("hasty", "is_partial_fit"),
        ("credit", "remaining_budget"),
    )

    _graph: ClassifierGraph
    _refit_job: Iterator[int] | None = None
    _window_change_count = _unbudgeted_change_count = 0

    def __init__(self, node_type: str) -> None:
        super().__init__(node_type)
        self._reset_state()

    @property
    def token_features(self) -> list[TokenFeature]:
        return [feature for feature in self.features if isinstance(feature, TokenFeature)]

    def build_graph(self, network: Network) -> ClassifierGraph:
        """Return `network` together with this classifier's features."""
        return ClassifierGraph(network, self.node_type, self.token_features, self.log_weight_sums)

    def update(self, network: Network, changes: NetworkChanges) -> ClassPredictions:
        if [type(feature) for feature in self.features] != FEATURE_CLASSES:
            # The state was restored from a checkpoint with other features.
            self._reset_state()
            changes = network.as_changes()
        input_changes = self._update_inputs(network, changes)
        graph = self._graph = self.build_graph(network)
        class_count = int(np.count_nonzero(graph.class_sizes))
        # Beliefs mean different things with no class, with one and with several.
        is_new_task = min(class_count, 2) != min(self.class_count, 2)
        is_new_task |= graph.label_source_types != self.label_source_types
        if class_count != self.class_count:
            self.relabelled_count += int(graph.class_sizes.sum() * _IDLE_REFIT_THRESHOLD) + 1
        self.label_source_types, self.class_count = graph.label_source_types, class_count
        self.decision_threshold = 0.5 if graph.is_one_class else 0.0

        change_count, is_first_update = input_changes.size, not self._window_change_count
        self._window_change_count += change_count
        if is_new_task or (class_count and change_count >= max(_FULL_REBUILD_THRESHOLD * self.input_size, 1)):
            # Overwriting the old tables would retain their contents for views, and their fragmentation.
            self.cascade = Cascade(graph.token_channels)
            self._start_refit(is_partial=False)
            self._continue_refit(None)
        elif class_count:
            self._update_incrementally(input_changes, is_first_update)
        has_work = self.is_refitting or self.is_partial_fit or self.cascade.queued_count
        self.is_converged = not (class_count and (has_work or self._compute_staleness() >= _IDLE_REFIT_THRESHOLD))
        predictions = _merge_predictions(self._prediction_chunks)
        self._prediction_chunks.clear()
        return predictions

    def close_window(self) -> None:
        self._window_change_count = 0

    def predict_query_node(self, network: Network, query_node: QueryNode) -> ClassPredictions:
        graph = QueryNodeGraph.from_graph(self.build_graph(network), query_node)
        if not self.class_count:
            return ClassPredictions.create_empty(graph.slot)
        weights = self.cascade.weights
        classes, probabilities, _, _ = self.cascade.rounds[-1].score_nodes(graph, graph.slot, weights)
        return _merge_predictions([(graph.slot, classes, weights.calibrate_probabilities(probabilities))])

    @cached_property
    def _prediction_chunks(self) -> PredictionChunks:
        return []

    def _reset_state(self) -> None:
        self.features = [feature_class(self.node_type) for feature_class in FEATURE_CLASSES]
        self.cascade = Cascade(list_token_channels(self.token_features))
        self.log_weight_sums = np.zeros(MAX_RELATIONS)
        self.label_source_types: list[str] = []
        self.class_count = 0
        self.input_size = 0
        """The number of nodes, edges and (node, token) entries."""
        self.changed_count = self.relabelled_count = 0
        """The numbers of inputs and of labels that have changed since the last fit started."""
        self.is_refitting = False
        self.is_partial_fit = False
        """Whether the last fit started while events were arriving, so that a full one must follow."""
        self.remaining_budget = 0
        """The cost that the refit may still incur. A chunk can make it negative, which delays the next."""

    def _update_inputs(self, network: Network, changes: NetworkChanges) -> InputChanges:
        edges, token_entries = changes.edges, [changes.words]
        for weights, sign in (edges.old, -1), (edges.new, 1):
            self.log_weight_sums += sign * np.bincount(edges.relation, np.log(weights + (weights == 0)), MAX_RELATIONS)
        for feature in self.features:
            entries = feature.update(network, changes)
            if isinstance(feature, TokenFeature):
                token_entries.append(entries)
        self.input_size += len(changes.added) - len(changes.removed)
        for entries in edges, *token_entries:
            self.input_size += int(np.count_nonzero(entries.new) - np.count_nonzero(entries.old))
        reset_nodes = union_slots(changes.added, changes.removed, changes.relabelled)
        input_changes = InputChanges(reset_nodes, edges, tuple(token_entries))
        self.changed_count += input_changes.size
        self.relabelled_count += len(changes.relabelled)
        return input_changes

    def _update_incrementally(self, changes: InputChanges, is_first_update: bool) -> None:
        is_idle = not self._window_change_count
        is_stale = self._compute_staleness() >= (_IDLE_REFIT_THRESHOLD if is_idle else _BUSY_REFIT_THRESHOLD)
        if (is_stale and not self.is_refitting) or (self.is_partial_fit and is_idle):
            self._start_refit(is_partial=not is_idle)
        propagation_budget, refit_budget = self._allocate_budgets(changes.size, is_first_update, is_idle)
        if changes.size or (is_idle and not self.is_refitting):
            self.cascade.propagate_changes(self._graph, changes, propagation_budget, self._prediction_chunks)
        self._continue_refit(refit_budget)

    def _allocate_budgets(self, change_count: int, is_first_update: bool, is_idle: bool) -> tuple[int, int]:
        """Return the budgets for queued rows and for the refit. A window's later updates, which delay it, get none."""
        if is_idle:
            return _IDLE_PROPAGATION_BUDGET, _IDLE_REFIT_BUDGET
        self._unbudgeted_change_count += change_count
        if not is_first_update:
            return 0, 0
        change_count, self._unbudgeted_change_count = self._unbudgeted_change_count, 0
        return (
            _BASE_PROPAGATION_BUDGET + _PROPAGATION_BUDGET_PER_CHANGE * change_count,
            _BASE_REFIT_BUDGET + _REFIT_BUDGET_PER_CHANGE * change_count,
        )

    def _compute_staleness(self) -> float:
        label_count = self._graph.network.labels.active_count
        return max(self.changed_count / max(self.input_size, 1), self.relabelled_count / max(label_count, 1))

    def _start_refit(self, is_partial: bool) -> None:
        self.is_refitting, self.is_partial_fit, self._refit_job = True, is_partial, None
        self.changed_count = self.relabelled_count = self.remaining_budget = 0

    def _continue_refit(self, budget: int | None) -> None:
        """Advance the refit, if there is one, by `budget`, or to its end if that is `None`."""
        if not self.is_refitting:
            return
        # The job is not checkpointed, so it starts over after a restart.
        self._refit_job = self._refit_job or self._iter_refit()
        self.remaining_budget += budget or 0
        while budget is None or self.remaining_budget > 0:
            if (cost := next(self._refit_job, None)) is None:
                self.is_refitting, self._refit_job = False, None
                return
            self.remaining_budget -= cost

    def _iter_refit(self) -> Iterator[int]:
        example_count = _PARTIAL_FIT_EXAMPLE_COUNT if self.is_partial_fit else _FULL_FIT_EXAMPLE_COUNT
        self.cascade.weights = yield from train_weights(lambda: self._graph, example_count)
        yield from self.cascade.iter_full_refresh(lambda: self._graph, self._prediction_chunks)


def _merge_predictions(chunks: PredictionChunks) -> ClassPredictions:
    """Return each node's last prediction in `chunks`, with the network's class numbers and without the background."""
    if not chunks:
        return ClassPredictions.create_empty()
    nodes, classes, probabilities = (np.concatenate(arrays)[::-1] for arrays in zip(*chunks, strict=True))
    nodes, latest = np.unique(nodes, return_index=True)
    classes, probabilities = classes[latest], probabilities[latest]
    order = np.argsort(classes <= BACKGROUND, axis=1, kind="stable")[:, :TOP_CLASS_COUNT]
    classes, probabilities = (np.take_along_axis(array, order, axis=1) for array in (classes, probabilities))
    return ClassPredictions(nodes, np.maximum(classes - 1, NO_CLASS), probabilities * (classes > BACKGROUND))
