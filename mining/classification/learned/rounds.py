"""One round of voting: from each node's belief to its next prediction."""

from functools import cache

import numpy as np

from ....state.compute.arrays import Array, factorize_slots
from ....state.storage.serialization import Stored
from ...linalg.top_k import select_top_k
from . import _scores
from ._scores import EdgeEvidence, RoundPredictions, ScoredNodes, ScoringBuffers, ScoringModel, TokenEvidence
from .aggregates import TokenAggregates, Votes, VoteTable
from .channels import HOP_COUNT, PRIOR, ChannelWeights, TokenChannel
from .graph import BACKGROUND, UNLABELLED, ClassifierGraph

_MAX_BELIEF_CLASSES = 4
_MAX_AGGREGATE_CLASSES = 8
# Beliefs are sharpened predictions. Without that, successive rounds oversmooth.
_SHARPENING_EXPONENT = 1.5

# The steps of a round, in dependency order: one for each token channel, numbered from 0, then these three.
# They are negative so that they index the end of a list with an element for each step.
TWO_HOP_STEP, THREE_HOP_STEP, PREDICTION_STEP = NODE_STEPS = -3, -2, -1


def is_token_step(step: int) -> bool:
    """Return whether the rows of `step` are tokens, not nodes. If so, `step` is also the channel's index."""
    return step >= 0


def estimate_costs(graph: ClassifierGraph, step: int, rows: Array) -> Array:
    """Return about how many entries `step` reads for each of `rows`."""
    if is_token_step(step):
        return graph.token_matrices[step].matrix.by_column.length.take(rows) + 1
    return graph.get_degrees(rows) + (graph.count_tokens(rows) if step == PREDICTION_STEP else 0) + 1


class VotingRound(Stored):
    """`beliefs` has each node's label, or else its prediction from the previous round.

    A node's score reads the beliefs and the two-hop and three-hop aggregates of its neighbours, and the aggregates
    of its tokens.
    """

    STORED_NAME = "round"
    STORED_FIELDS = (
        "number",
        "beliefs",
        ("bags", "token_aggregates"),
        ("near", "two_hop_aggregates"),
        ("far", "three_hop_aggregates"),
    )

    def __init__(self, number: int, token_channel_count: int) -> None:
        self.number = number
        self.beliefs = VoteTable()
        self.token_aggregates = [TokenAggregates() for _ in range(token_channel_count)]
        self.two_hop_aggregates = VoteTable()
        self.three_hop_aggregates = VoteTable()

    @property
    def aggregation_steps(self) -> tuple[int, ...]:
        # Later rounds need no third hop, as their beliefs already carry distant evidence.
        steps = *range(len(self.token_aggregates)), TWO_HOP_STEP
        return steps if self.number else (*steps, THREE_HOP_STEP)

    @property
    def tables_by_hop(self) -> tuple[VoteTable, ...]:
        return self.beliefs, self.two_hop_aggregates, self.three_hop_aggregates

    def update_beliefs(
        self, graph: ClassifierGraph, nodes: Array, previous: VotingRound | None, weights: ChannelWeights
    ) -> Votes:
        """Set and return the beliefs of `nodes`: their labels, or else their predictions in the `previous` round."""
        labels, is_classified = graph.get_labels(nodes), graph.is_classified(nodes)
        shape = len(nodes), _MAX_BELIEF_CLASSES
        classes, amounts = np.zeros(shape, np.int32), np.zeros(shape)
        if previous is not None:
            is_other_type = ~is_classified & ~graph.is_word(nodes)
            other_weights = _get_other_type_weights(graph.token_channels)
            for mask, row_weights in (is_classified, weights), (is_other_type, other_weights):
                if len(rows := np.flatnonzero(mask & (labels == UNLABELLED))):
                    classes[rows], amounts[rows], _, _ = previous.score_nodes(graph, nodes[rows], row_weights)
            sharpened = amounts**_SHARPENING_EXPONENT
            amounts = sharpened * (amounts.sum(axis=1) / np.maximum(sharpened.sum(axis=1), 1e-300))[:, None]
        elif graph.is_one_class:
            labels[is_classified & (labels == UNLABELLED)] = BACKGROUND
        is_labelled = labels != UNLABELLED
        classes[is_labelled, 0], amounts[is_labelled, 0] = labels[is_labelled], 1
        beliefs = Votes.from_dense(classes, amounts)
        self.beliefs.replace(nodes, *beliefs)
        return beliefs

    def refresh_aggregates(self, graph: ClassifierGraph, step: int, rows: Array) -> tuple[Votes, Votes]:
        """Recompute `rows` of the aggregation `step`. Returns their old and new votes."""
        if is_token_step(step):
            aggregates = self.token_aggregates[step]
            return aggregates.refresh_tokens(graph.token_matrices[step], self.beliefs, rows, graph.prior)
        adjacency, table = graph.get_adjacency(rows), self._get_table(step)
        neighbours, codes = factorize_slots(adjacency.neighbours)
        votes, weights = self.get_input_table(step).get_votes(neighbours), graph.get_degree_weights(neighbours)
        if step == THREE_HOP_STEP:
            weights /= votes.sum_rows() + 1
        old, factors = table.get_votes(rows), adjacency.weights * weights[codes]
        new = votes.aggregate_rows(adjacency.offsets, codes, factors, _MAX_AGGREGATE_CLASSES, len(graph.prior))
        table.replace(rows, *new)
        return old, new

    def get_input_table(self, step: int) -> VoteTable:
        """Return the votes that the aggregation `step` sums."""
        return self.two_hop_aggregates if step == THREE_HOP_STEP else self.beliefs

    def select_active_rows(self, graph: ClassifierGraph, step: int, rows: Array) -> Array:
        """Return the `rows` of `step` that have inputs or stored votes. Words and other nodes share a slot range."""
        return rows[(estimate_costs(graph, step, rows) > 1) | (self._get_table(step).length.take(rows) > 0)]

    def gather_token_evidence(self, graph: ClassifierGraph, channel: int, nodes: Array) -> TokenEvidence:
        """Return the scoring kernel's input for `nodes` in the token channel with the index `channel`."""
        source, is_auxiliary = graph.token_matrices[channel], graph.token_channels[channel].is_auxiliary
        return self.token_aggregates[channel].gather_evidence(source, nodes, len(graph.prior), is_auxiliary)

    def score_nodes(
        self,
        graph: ClassifierGraph,
        nodes: Array,
        weights: ChannelWeights,
        limit: int = _MAX_BELIEF_CLASSES,
        target_classes: Array | None = None,
    ) -> RoundPredictions:
        """Return the top `limit` classes of each of `nodes` under `weights`.

        With `target_classes`, each node's target is among its classes, and the result includes their terms.
        """
        prior, adjacency, token_channel_count = graph.prior, graph.get_adjacency(nodes), len(self.token_aggregates)
        neighbours, codes = factorize_slots(adjacency.neighbours)
        edges = EdgeEvidence(
            offsets=adjacency.offsets,
            neighbours=codes,
            first_channels=token_channel_count + HOP_COUNT * weights.relation_groups[adjacency.directed_relations],
            weights=adjacency.weights,
            degree_weights=graph.get_degree_weights(neighbours),
        )
        votes_by_hop = tuple(table.get_votes(neighbours) for table in self.tables_by_hop)
        tokens = tuple(self.gather_token_evidence(graph, channel, nodes) for channel in range(token_channel_count))
        labelled_class_count = int(np.count_nonzero(prior))
        frequent_classes = select_top_k(prior, min(labelled_class_count, _MAX_BELIEF_CLASSES))
        model = ScoringModel(
            prior=prior,
            log_prior=np.log(np.maximum(prior, 1e-300)),
            biases=weights.get_biases(self.number, len(prior)),
            labelled_class_count=labelled_class_count,
            frequent_classes=frequent_classes.astype(np.int32),
            weights=weights.by_round[self.number],
        )
        targets = np.full(len(nodes), -1, np.int32) if target_classes is None else target_classes.astype(np.int32)
        inputs = ScoredNodes(self.beliefs.get_votes(nodes), graph.get_degree_weights(nodes), targets)
        shape = len(nodes), limit
        terms = np.zeros((*shape, 0 if target_classes is None else len(model.weights)), np.float32)
        output = RoundPredictions(np.full(shape, -1, np.int32), np.zeros(shape, np.float32), np.zeros(shape), terms)
        buffers = ScoringBuffers.allocate(len(prior), token_channel_count)
        _scores.score_nodes(inputs, edges, votes_by_hop, tokens, model, buffers, output)
        return output

    def _get_table(self, step: int) -> VoteTable:
        if is_token_step(step):
            return self.token_aggregates[step].table
        return self.two_hop_aggregates if step == TWO_HOP_STEP else self.three_hop_aggregates


@cache
def _get_other_type_weights(token_channels: tuple[TokenChannel, ...]) -> ChannelWeights:
    """Other types have no held-out labels to fit on. They only relay evidence, so their prior weight is zero."""
    weights = ChannelWeights(token_channels)
    weights.by_round[:, PRIOR] = 0
    return weights
