"""Fits the channel weights by cross-validation, in chunks so that the work can be spread over many windows.

A job is a generator that yields the cost of each chunk. The network may change between chunks, so a job calls
`get_graph` for each.
"""

import math
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array, iter_chunks
from ..node_hashes import hash_node_keys
from .channels import PRIOR, ROUND_COUNT, TERMS_PER_CHANNEL, ChannelWeights
from .graph import BACKGROUND, UNLABELLED, ClassifierGraph
from .regression import SoftmaxExamples, fit_biases, fit_calibration, fit_weights
from .rounds import PREDICTION_STEP, VotingRound, estimate_costs, is_token_step

_MAX_CHUNK_COST = 1 << 17
_MAX_CHUNK_ROW_COUNT = 1 << 14
_FOLD_COUNT = 5
_MIN_LABEL_COUNT = 20
_MAX_EXAMPLES_PER_FOLD = 2000
_EXAMPLE_CHUNK_SIZE = 1000
_MAX_CHOICE_COUNT = 48
# Each fold stores a round for every slot, so a large network gets fewer folds.
_MAX_TOTAL_FOLD_SLOTS = 4_000_000

type GraphProvider = Callable[[], ClassifierGraph]


class _Fold(NamedTuple):
    held_out_nodes: Array
    example_nodes: Array


def iter_step_chunks(get_graph: GraphProvider, step: int) -> Iterator[tuple[ClassifierGraph, Array, int]]:
    """Yield all rows of `step` in chunks, each as (the current result of `get_graph`, rows, cost)."""
    start = 0
    while True:
        graph = get_graph()
        row_count = graph.token_matrices[step].token_count if is_token_step(step) else graph.network.nodes.size
        if start >= row_count:
            return
        rows = np.arange(start, min(start + _MAX_CHUNK_ROW_COUNT, row_count), dtype=np.int32)
        cumulative_costs = np.cumsum(estimate_costs(graph, step, rows))
        rows = rows[: np.searchsorted(cumulative_costs, _MAX_CHUNK_COST) + 1]
        start += len(rows)
        yield graph, rows, int(cumulative_costs[len(rows) - 1])


def train_weights(get_graph: GraphProvider, target_example_count: int) -> Generator[int, None, ChannelWeights]:
    """A job that returns each round's weights, fitted on labels held out from it and from all earlier rounds.

    It uses as many folds as are needed for `target_example_count` labels.
    """
    weights, folds = ChannelWeights(get_graph().token_channels), _select_folds(get_graph(), target_example_count)
    if not folds:
        return weights
    example_nodes = np.concatenate([fold.example_nodes for fold in folds])
    weights.assign_relation_groups(get_graph().get_adjacency(example_nodes).directed_relations)
    choice_count = min(int(np.count_nonzero(get_graph().prior)), _MAX_CHOICE_COUNT)
    rounds: list[VotingRound | None] = [None] * len(folds)
    for number in range(ROUND_COUNT):
        chunks = []
        for index, (held_out_nodes, example_nodes) in enumerate(folds):
            rounds[index] = current = yield from _build_round(get_graph, held_out_nodes, number, rounds[index], weights)
            for nodes in iter_chunks(example_nodes, _EXAMPLE_CHUNK_SIZE):
                chunks.append(_build_examples(get_graph(), held_out_nodes, nodes, current, weights, choice_count))
                yield int(estimate_costs(get_graph(), PREDICTION_STEP, nodes).sum())
        examples = SoftmaxExamples.concatenate(chunks)
        chunks.clear()
        weights.example_count = len(examples.targets)
        if weights.example_count:
            _fit_round(get_graph(), weights, number, examples)
        yield examples.counts.size
    return weights


def _select_folds(graph: ClassifierGraph, target_example_count: int) -> list[_Fold]:
    """The hash of a node's key determines its fold."""
    network, min_label_count = graph.network, _FOLD_COUNT if graph.is_one_class else _MIN_LABEL_COUNT
    if network.labels.get_class_sizes(graph.node_type).sum() < min_label_count:
        return []
    nodes = network.nodes.find_by_type(graph.node_type) if graph.is_one_class else network.labels.find_active_slots()
    nodes = nodes[graph.is_classified(nodes)]
    hashes = hash_node_keys(network, nodes)
    order = np.argsort(hashes, kind="stable")
    nodes, fold_numbers = nodes[order], hashes[order] % _FOLD_COUNT
    is_labelled = graph.get_labels(nodes) != UNLABELLED
    fold_count = min(_FOLD_COUNT, math.ceil(_FOLD_COUNT * target_example_count / is_labelled.sum()))
    fold_count = min(fold_count, max(_MAX_TOTAL_FOLD_SLOTS // network.nodes.size, 1))
    folds = []
    for number in np.unique(fold_numbers[is_labelled])[:fold_count]:
        held_out = nodes[(fold_numbers == number) & is_labelled]
        background = nodes[(fold_numbers == number) & ~is_labelled][: target_example_count // fold_count]
        folds.append(_Fold(held_out, np.append(held_out[:_MAX_EXAMPLES_PER_FOLD], background)))
    return folds


def _build_round(
    get_graph: GraphProvider, held_out_nodes: Array, number: int, previous: VotingRound | None, weights: ChannelWeights
) -> Generator[int, None, VotingRound]:
    def get_training_graph() -> ClassifierGraph:
        return get_graph().hold_out_labels(held_out_nodes)

    current = VotingRound(number, len(get_graph().token_channels))
    for graph, rows, cost in iter_step_chunks(get_training_graph, PREDICTION_STEP):
        current.update_beliefs(graph, rows, previous, weights)
        yield cost if previous else len(rows)
    for step in current.aggregation_steps:
        for graph, rows, cost in iter_step_chunks(get_training_graph, step):
            current.refresh_aggregates(graph, step, current.select_active_rows(graph, step, rows))
            yield cost
    return current


def _build_examples(
    graph: ClassifierGraph,
    held_out_nodes: Array,
    nodes: Array,
    current: VotingRound,
    weights: ChannelWeights,
    choice_count: int,
) -> SoftmaxExamples:
    nodes = nodes[graph.is_classified(nodes)]
    labels, training_graph = np.maximum(graph.get_labels(nodes), BACKGROUND), graph.hold_out_labels(held_out_nodes)
    predictions = current.score_nodes(training_graph, nodes, weights, choice_count, labels)
    if graph.is_one_class:
        # Against the background, a channel such as time would learn which nodes get labelled, not which are positive.
        is_auxiliary = np.repeat([channel.is_auxiliary for channel in graph.token_channels], TERMS_PER_CHANNEL)
        predictions.terms[:, :, 1 + np.flatnonzero(is_auxiliary)] = 0
    return SoftmaxExamples.from_predictions(predictions, labels, training_graph.prior)


def _fit_round(graph: ClassifierGraph, weights: ChannelWeights, number: int, examples: SoftmaxExamples) -> None:
    """Replace the default weights of round `number`. The last round also gets biases and calibration."""
    round_weights = weights.by_round[number]
    # Weights are non-negative: channels are correlated, and opposite signs would fit noise.
    lower_bounds = np.zeros(len(round_weights))
    lower_bounds[PRIOR] = -np.inf if graph.is_one_class else 0
    round_weights[:] = fit_weights(examples, round_weights, lower_bounds)
    if graph.is_one_class:
        _adjust_intercept(round_weights, examples)
    elif number == ROUND_COUNT - 1:
        weights.biases = fit_biases(examples, round_weights, len(graph.prior))
        weights.calibration = fit_calibration(examples, round_weights, weights.biases, weights.calibration)


def _adjust_intercept(weights: Array, examples: SoftmaxExamples) -> None:
    """Shift the intercept in `weights` so that the decision boundary is at half the median odds of the positives.

    This is positive-unlabelled learning: the negative examples include positives, so the fitted odds are correct
    only up to a factor, which the held-out labels estimate.
    """
    has_both_classes = examples.counts[:, :2].all(axis=1)
    features = examples.features[has_both_classes, :2].astype(np.float64)
    positive_choice = features[:, :, PRIOR].argmin(axis=1)
    contrast = (features[:, 1] - features[:, 0]) * np.where(positive_choice == 1, 1, -1)[:, None]
    is_positive = examples.targets[has_both_classes] == positive_choice
    if is_positive.any() and not is_positive.all():
        log_odds = contrast @ weights
        # The second bound prevents flagging every node when the positives are indistinguishable from the rest.
        threshold = max(np.median(log_odds[is_positive]) - np.log(2), np.median(log_odds[~is_positive]) + np.log(2))
        weights[PRIOR] -= threshold / contrast[:, PRIOR].mean()
