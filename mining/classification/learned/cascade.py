"""The classifier's rounds, maintained by propagating each change until it is within tolerance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import NO_SLOTS, Array, union_slots
from ....state.containers.column import Column
from ....state.containers.sparse import EntryChanges
from ....state.graph.edges import EdgeChanges
from ....state.storage.serialization import Stored
from .aggregates import Votes
from .backlog import RefreshBacklog
from .channels import ROUND_COUNT, ChannelWeights, TokenChannel
from .graph import UNLABELLED, ClassifierGraph
from .rounds import (
    NODE_STEPS,
    PREDICTION_STEP,
    THREE_HOP_STEP,
    TWO_HOP_STEP,
    VotingRound,
    estimate_costs,
    is_token_step,
)
from .training import GraphProvider, iter_step_chunks

# An aggregate is recomputed once this fraction of its votes may have changed.
_AGGREGATE_TOLERANCE = 0.03
# Each input entry adds this much tolerance, so that a hub with few votes is not recomputed for each new one.
_TOLERANCE_PER_ENTRY = 0.0005
# A node is rescored once its inputs have changed by this much on average,
_PREDICTION_TOLERANCE = 0.05
# or immediately if it gains or loses an edge or token and has at most this many.
_MAX_EAGER_ENTRY_COUNT = 200
# That applies to the last round. In the earlier ones, a single entry must exceed the usual tolerance.
_MAX_EAGER_ENTRY_COUNT_EARLIER = 1 / _PREDICTION_TOLERANCE
# An edge or token without votes still changes degrees and document frequencies.
_VOTELESS_ENTRY_CHANGE = 0.02
_MAX_CHUNK_COST = 1 << 18


class InputChanges(NamedTuple):
    """The changes to the cascade's inputs in one update."""

    reset_nodes: Array
    """Nodes that were added, removed or relabelled."""
    edges: EdgeChanges
    token_entries: tuple[EntryChanges, ...]
    """One for each token channel."""

    @property
    def size(self) -> int:
        return len(self.reset_nodes) + len(self.edges.src) + sum(len(entries.rows) for entries in self.token_entries)


type PredictionChunks = list[tuple[Array, Array, Array]]
"""(nodes, top classes, calibrated probabilities) from the last round, in order of computation."""


class Cascade(Stored):
    """A sequence of steps, each of which reads only earlier ones, so one pass in order gives the exact result."""

    STORED_NAME = "cascade"
    STORED_FIELDS = ("weights", "rounds", "backlogs", "score")

    def __init__(self, token_channels: tuple[TokenChannel, ...]) -> None:
        self.weights = ChannelWeights(token_channels)
        self.rounds = [VotingRound(number, len(token_channels)) for number in range(ROUND_COUNT)]
        self.backlogs = [[RefreshBacklog() for _ in (*token_channels, *NODE_STEPS)] for _ in self.rounds]
        """By round and step."""
        self.score = Column(np.float64)
        """The score of each node's top class when it was last computed."""

    @property
    def queued_count(self) -> int:
        return sum(backlog.count for backlogs in self.backlogs for backlog in backlogs)

    def iter_full_refresh(self, get_graph: GraphProvider, output: PredictionChunks) -> Iterator[int]:
        """A job that recomputes every row, yields each chunk's cost and appends the predictions to `output`."""
        for graph, rows, _ in iter_step_chunks(get_graph, PREDICTION_STEP):
            self.rounds[0].update_beliefs(graph, rows, None, self.weights)
            yield len(rows)
        for current in self.rounds:
            for step in current.aggregation_steps:
                for graph, rows, cost in iter_step_chunks(get_graph, step):
                    self._refresh_aggregates(graph, current, step, current.select_active_rows(graph, step, rows))
                    yield cost
            for graph, rows, cost in iter_step_chunks(get_graph, PREDICTION_STEP):
                self._refresh_predictions(graph, current, rows, output)
                yield cost

    def propagate_changes(
        self, graph: ClassifierGraph, changes: InputChanges, budget: int, output: PredictionChunks
    ) -> None:
        """Recompute the rows that `changes` make stale, and in each step queued rows that cost up to `budget`.

        The new predictions are appended to `output`.
        """
        # This comes first, since it reads the beliefs from before the changes.
        stale_rows = [self._find_stale_rows(graph, current, changes) if changes.size else {} for current in self.rounds]
        if len(nodes := changes.reset_nodes):
            first = self.rounds[0]
            old, new = first.beliefs.get_votes(nodes), first.update_beliefs(graph, nodes, None, self.weights)
            self._propagate_beliefs(graph, first, nodes, old, new)
        for current, stale in zip(self.rounds, stale_rows, strict=True):
            for step in current.aggregation_steps:
                for rows in self._schedule_rows(graph, current, step, stale.get(step, NO_SLOTS), budget):
                    old, new = self._refresh_aggregates(graph, current, step, rows)
                    self._propagate_aggregates(graph, current, step, rows, old, new)
            next_round, stale_nodes = self._get_next_round(current), stale.get(PREDICTION_STEP, NO_SLOTS)
            for nodes in self._schedule_rows(graph, current, PREDICTION_STEP, stale_nodes, budget):
                old = next_round and next_round.beliefs.get_votes(nodes)
                new = self._refresh_predictions(graph, current, nodes, output)
                if next_round and old and new:
                    self._propagate_beliefs(graph, next_round, nodes, old, new)

    def _get_next_round(self, current: VotingRound) -> VotingRound | None:
        return self.rounds[current.number + 1] if current.number + 1 < ROUND_COUNT else None

    def _schedule_rows(
        self, graph: ClassifierGraph, current: VotingRound, step: int, rows: Array, budget: int
    ) -> list[Array]:
        """Return `rows` and queued rows that cost up to `budget`, in chunks of bounded cost."""
        backlog = self.backlogs[current.number][step]
        if backlog.count and budget:
            queued = backlog.peek_rows(budget)
            count = np.searchsorted(np.cumsum(estimate_costs(graph, step, queued)), budget) + 1
            rows = union_slots(rows, backlog.pop_rows(queued[:count]))
        if len(rows) <= 1:
            return [rows][: len(rows)]
        chunk_numbers = np.cumsum(estimate_costs(graph, step, rows)) // _MAX_CHUNK_COST
        return np.split(rows, np.flatnonzero(np.diff(chunk_numbers)) + 1)

    def _refresh_aggregates(
        self, graph: ClassifierGraph, current: VotingRound, step: int, rows: Array
    ) -> tuple[Votes, Votes]:
        old, new = current.refresh_aggregates(graph, step, rows)
        # A small aggregate gets no tolerance: its readers subtract their own votes, so it must include those.
        tolerance = _AGGREGATE_TOLERANCE * np.maximum(new.sum_rows() - 2, 0)
        tolerance += _TOLERANCE_PER_ENTRY * np.maximum(estimate_costs(graph, step, rows) - 4, 0)
        self.backlogs[current.number][step].tolerance.put(rows, tolerance)
        return old, new

    def _refresh_predictions(
        self, graph: ClassifierGraph, current: VotingRound, nodes: Array, output: PredictionChunks
    ) -> Votes | None:
        """Rescore `nodes`. Returns their beliefs in the next round, if there is one."""
        beliefs = None
        if next_round := self._get_next_round(current):
            beliefs = next_round.update_beliefs(graph, nodes, current, self.weights)
            has_result = np.diff(beliefs.offsets) > 0
        else:
            mask = graph.is_classified(nodes) & (graph.get_labels(nodes) == UNLABELLED)
            (classes, probabilities, scores, _), has_result = (
                current.score_nodes(graph, nodes[mask], self.weights),
                ~mask,
            )
            has_result[mask] = classes[:, 0] >= 0
            self.score.put(nodes[mask], scores[:, 0])
            output.append((nodes[mask], classes, self.weights.calibrate_probabilities(probabilities)))
        # A node without a prediction gets almost no tolerance, so that even weak evidence classifies it.
        relative_costs = np.minimum(estimate_costs(graph, PREDICTION_STEP, nodes) / _MAX_EAGER_ENTRY_COUNT, 1)
        tolerance = _PREDICTION_TOLERANCE * np.where(has_result, 1, relative_costs**2)
        self.backlogs[current.number][PREDICTION_STEP].tolerance.put(nodes, tolerance)
        return beliefs

    def _find_stale_rows(self, graph: ClassifierGraph, current: VotingRound, changes: InputChanges) -> dict[int, Array]:
        """Return, by step, the rows whose tolerance is exceeded by changes to their own edges or tokens."""
        backlogs, edges = self.backlogs[current.number], changes.edges
        endpoints, neighbours = np.append(edges.src, edges.dst), np.append(edges.dst, edges.src)
        weight_changes = np.tile(np.abs(edges.new - edges.old) / graph.mean_weights[edges.relation], 2)
        stale_rows = {}
        for step in current.aggregation_steps:
            if is_token_step(step):
                rows, sources, amounts = changes.token_entries[step].columns, changes.token_entries[step].rows, 1.0
            else:
                rows, sources, amounts = endpoints, neighbours, weight_changes
            if len(rows):
                has_votes = current.get_input_table(step).length.take(sources) > 0
                is_empty = estimate_costs(graph, step, rows) == 1
                amounts = np.where(is_empty, np.inf, amounts * np.where(has_votes, 1, _VOTELESS_ENTRY_CHANGE))
                stale_rows[step] = backlogs[step].consume_tolerance(rows, amounts)
        nodes = np.concatenate([endpoints, *(entries.rows for entries in changes.token_entries)])
        amounts = np.append(np.maximum(weight_changes, 1), np.ones(len(nodes) - len(endpoints)))
        entry_count = _MAX_EAGER_ENTRY_COUNT_EARLIER if self._get_next_round(current) else _MAX_EAGER_ENTRY_COUNT
        amounts *= _PREDICTION_TOLERANCE * entry_count / estimate_costs(graph, PREDICTION_STEP, nodes)
        stale_nodes = backlogs[PREDICTION_STEP].consume_tolerance(nodes, amounts)
        return stale_rows | {PREDICTION_STEP: union_slots(changes.reset_nodes, stale_nodes)}

    def _propagate_beliefs(
        self, graph: ClassifierGraph, current: VotingRound, nodes: Array, old: Votes, new: Votes
    ) -> None:
        distances = old.compute_distances(new, 0, len(graph.prior))
        if not distances.any():
            return
        nodes, distances = nodes[distances > 0], distances[distances > 0]
        for step, source in enumerate(graph.token_matrices):
            if source.node_count:
                offsets, tokens, _ = source.matrix.by_row.take(nodes)
                self._add_error(current, step, tokens, np.repeat(distances, np.diff(offsets)))
        self._propagate_to_neighbours(graph, current, nodes, distances, TWO_HOP_STEP)

    def _propagate_aggregates(
        self, graph: ClassifierGraph, current: VotingRound, step: int, rows: Array, old: Votes, new: Votes
    ) -> None:
        distances = old.compute_distances(new, 1, len(graph.prior))
        distances[(np.diff(old.offsets) > 0) != (np.diff(new.offsets) > 0)] = 1
        rows, distances = rows[distances > 0], distances[distances > 0]
        if is_token_step(step):
            offsets, nodes, _ = graph.token_matrices[step].matrix.by_column.take(rows)
            amounts = np.repeat(distances, np.diff(offsets)) / graph.count_tokens(nodes)
            self._add_error(current, PREDICTION_STEP, nodes, amounts)
        else:
            next_step = THREE_HOP_STEP if step == TWO_HOP_STEP else None
            self._propagate_to_neighbours(graph, current, rows, distances, next_step)

    def _propagate_to_neighbours(
        self, graph: ClassifierGraph, current: VotingRound, nodes: Array, distances: Array, next_step: int | None
    ) -> None:
        offsets, neighbours, _, weights = graph.get_adjacency(nodes)
        degrees = np.diff(offsets)
        amounts = np.repeat(distances, degrees) * weights
        self._add_error(current, PREDICTION_STEP, neighbours, amounts / graph.get_degrees(neighbours))
        if next_step is not None and next_step in current.aggregation_steps:
            amounts = amounts * np.repeat(graph.get_degree_weights(nodes), degrees)
            self._add_error(current, next_step, neighbours, amounts)

    def _add_error(self, current: VotingRound, step: int, rows: Array, amounts: Array) -> None:
        backlog = self.backlogs[current.number][step]
        backlog.push_rows(backlog.consume_tolerance(rows, amounts))
