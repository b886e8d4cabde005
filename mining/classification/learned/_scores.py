"""Kernels that turn the votes of a node's neighbours and tokens into class scores."""

from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array
from ....state.compute.jit import non_allocating_kernel
from ._votes import VoteRows, prefetch_votes, sort_top_classes
from .channels import EDGE_CHANNEL_COUNT, HOP_COUNT, TERMS_PER_CHANNEL

# After a node's own vote is subtracted from an aggregate, a smaller relative remainder is float32 rounding error.
_ROUNDING_TOLERANCE = 1e-5
# Smoothing for an edge channel's votes, so that a small amount does not yield a confident score.
_EDGE_PSEUDOCOUNT = 0.3
# Brings the proportional term to about the magnitude of the logarithmic one.
_FRACTION_SCALE = 3.0
# Indices are unsigned in the inner loops, which avoids the check for negative ones.
_SECOND, _THIRD = np.uint64(1), np.uint64(2)


class ScoredNodes(NamedTuple):
    """Inputs with a row for each node to score."""

    beliefs: VoteRows
    degree_weights: Array
    target_classes: Array
    """A class that must be in the node's output, or -1."""


class EdgeEvidence(NamedTuple):
    """The edges of the scored nodes in CSR form. `neighbours` index `degree_weights` and the neighbours' votes."""

    offsets: Array
    neighbours: Array
    first_channels: Array
    """By edge, its channel for one hop. Those for more hops follow it."""
    weights: Array
    degree_weights: Array


class TokenEvidence(NamedTuple):
    """One channel's tokens of the scored nodes in CSR form. `tokens` index `votes` and `importances`."""

    offsets: Array
    tokens: Array
    factors: Array
    """By entry, its value in the node's unit TF-IDF vector."""
    votes: VoteRows
    log_ratios: Array
    """By entry of `votes`, its naive Bayes log ratio."""
    importances: Array
    cosine_scales: Array
    """By class, like `pseudocounts`."""
    pseudocounts: Array
    is_auxiliary: bool


class ScoringModel(NamedTuple):
    """One round's parameters. The first three fields are indexed by class."""

    prior: Array
    log_prior: Array
    biases: Array
    labelled_class_count: int
    frequent_classes: Array
    """These are scored even without votes."""
    weights: Array


class ScoringBuffers(NamedTuple):
    """Scratch space for one node. The first five fields have a row for each class, and the others for each channel."""

    terms: Array
    self_belief: Array
    is_visited: Array
    visited: Array
    scores: Array
    channel_totals: Array
    active_channels: Array

    @classmethod
    def allocate(cls, class_count: int, token_channel_count: int) -> ScoringBuffers:
        """Return zeroed buffers for `class_count` classes, `token_channel_count` token channels and the edges."""
        channel_count = token_channel_count + EDGE_CHANNEL_COUNT
        return cls(
            terms=np.zeros((class_count, 1 + TERMS_PER_CHANNEL * channel_count)),
            self_belief=np.zeros(class_count),
            is_visited=np.zeros(class_count, np.bool_),
            visited=np.empty(class_count, np.int32),
            scores=np.zeros(class_count),
            channel_totals=np.zeros(channel_count),
            active_channels=np.empty(channel_count, np.int32),
        )


class RoundPredictions(NamedTuple):
    """Each node's top classes, padded with -1. All are -1 for a node without evidence."""

    classes: Array
    probabilities: Array
    scores: Array
    terms: Array


@non_allocating_kernel
def _compute_log_ratio(amount: float, prior: float) -> float:
    return np.log(np.float32(1 + amount / (_EDGE_PSEUDOCOUNT * prior)))


@non_allocating_kernel
def add_token_terms(
    node: int, channel: int, degree_weight: float, evidence: TokenEvidence, buffers: ScoringBuffers, visited_count: int
) -> int:
    """Add the cosine of row `node` to each class centroid, and its naive Bayes log ratio, to the terms of `channel`.

    Returns the new `visited_count`.
    """
    terms, self_belief, is_visited, votes = buffers.terms, buffers.self_belief, buffers.is_visited, evidence.votes
    first = np.uint64(1 + TERMS_PER_CHANNEL * channel)
    for i in range(evidence.offsets[node], evidence.offsets[node + 1]):
        token, factor = evidence.tokens[i], evidence.factors[i]
        buffers.channel_totals[channel], weight = 1, factor * evidence.importances[token]
        for j in range(np.uint64(votes.offsets[token]), np.uint64(votes.offsets[token + 1])):
            label = np.uint32(votes.classes[j])
            amount, log_ratio = votes.amounts[j] - self_belief[label], evidence.log_ratios[j]
            if amount > _ROUNDING_TOLERANCE * self_belief[label]:
                if self_belief[label]:
                    log_ratio = np.log(np.float32(1 + amount / evidence.pseudocounts[label]))
                if not is_visited[label]:
                    is_visited[label], buffers.visited[visited_count] = True, label
                    visited_count += 1
                cosine = weight * amount * evidence.cosine_scales[label]
                terms[label, first] += cosine
                terms[label, first + _SECOND] += factor * log_ratio
                terms[label, first + _THIRD] += 2 * degree_weight * cosine
    return visited_count


@non_allocating_kernel
def _add_edge_votes(
    node: int,
    hop: int,
    degree_weight: float,
    edges: EdgeEvidence,
    votes: VoteRows,
    prior: Array,
    buffers: ScoringBuffers,
    visited_count: int,
) -> int:
    """Add the `votes` of the neighbours of row `node` for the zero-based `hop`. Returns the new `visited_count`."""
    terms, self_belief, is_visited = buffers.terms, buffers.self_belief, buffers.is_visited
    neighbours = edges.neighbours
    for i in range(edges.offsets[node], edges.offsets[node + 1]):
        prefetch_votes(votes, neighbours, i)
        start, end = np.uint64(votes.offsets[neighbours[i]]), np.uint64(votes.offsets[neighbours[i] + 1])
        factor, channel = edges.weights[i], edges.first_channels[i] + hop
        # The neighbour's two-hop aggregate includes this node's own vote, which is not evidence about it.
        self_weight = factor * degree_weight if hop == 1 else 0.0
        normalized_weight = degree_weight * factor * edges.degree_weights[neighbours[i]] if hop == 0 else 0.0
        if hop:
            divisor = 1.0
            for j in range(start, end):
                divisor += max(votes.amounts[j] - self_weight * self_belief[np.uint32(votes.classes[j])], 0.0)
            factor /= divisor
        first, total = np.uint64(1 + TERMS_PER_CHANNEL * channel), 0.0
        for j in range(start, end):
            label = np.uint32(votes.classes[j])
            amount = votes.amounts[j] - self_weight * self_belief[label]
            if amount > _ROUNDING_TOLERANCE * votes.amounts[j]:
                if not is_visited[label]:
                    is_visited[label], buffers.visited[visited_count] = True, label
                    visited_count += 1
                terms[label, first] += factor * amount
                total += factor * amount
                if hop == 0 and prior[label]:
                    # A sum of logarithms ranks moderate support from all neighbours above strong support from one.
                    terms[label, first + _THIRD] += normalized_weight * _compute_log_ratio(amount, prior[label])
        buffers.channel_totals[channel] += total
    return visited_count


@non_allocating_kernel
def _score_visited_classes(
    buffers: ScoringBuffers, visited_count: int, active_count: int, first_edge_channel: int, model: ScoringModel
) -> float:
    """Turn the votes of the visited classes into terms and scores. Returns the softmax's log partition function."""
    terms, visited, scores, prior, weights = buffers.terms, buffers.visited, buffers.scores, model.prior, model.weights
    unvisited_prior, unvisited_count, max_score = 1.0, model.labelled_class_count, -np.inf
    for i in range(np.uint64(visited_count)):
        label = np.uint32(visited[i])
        # A class without labels may remain in aggregates that have not been refreshed.
        scores[label] = -np.inf
        if prior[label]:
            unvisited_prior, unvisited_count = unvisited_prior - prior[label], unvisited_count - 1
            terms[label, 0] = model.log_prior[label]
            scores[label] = model.biases[label] + weights[0] * model.log_prior[label]
    for channel in buffers.active_channels[:active_count]:
        first, total = np.uint64(1 + TERMS_PER_CHANNEL * channel), buffers.channel_totals[channel] + _EDGE_PSEUDOCOUNT
        second, third, is_multi_hop = first + _SECOND, first + _THIRD, (channel - first_edge_channel) % HOP_COUNT > 0
        fraction_scale, root_scale = _FRACTION_SCALE / total, 2 / np.sqrt(total)
        for i in range(np.uint64(visited_count)):
            label = np.uint32(visited[i])
            amount = terms[label, first]
            if amount and prior[label]:
                if channel >= first_edge_channel:
                    terms[label, first] = fraction_scale * amount
                    terms[label, second] = _compute_log_ratio(amount, prior[label])
                    if is_multi_hop:
                        terms[label, third] = root_scale * amount
                score = weights[first] * terms[label, first] + weights[second] * terms[label, second]
                scores[label] += score + weights[third] * terms[label, third]
    for i in range(np.uint64(visited_count)):
        max_score = max(max_score, scores[np.uint32(visited[i])])
    partition = 0.0
    if unvisited_count:
        mean_prior = max(unvisited_prior, 1e-12) / unvisited_count
        partition = unvisited_count * np.exp(weights[0] * np.log(mean_prior) - max_score)
    for i in range(np.uint64(visited_count)):
        partition += np.exp(np.float32(scores[np.uint32(visited[i])] - max_score))
    return float(max_score + np.log(partition))


@non_allocating_kernel
def score_nodes(
    nodes: ScoredNodes,
    edges: EdgeEvidence,
    votes_by_hop: tuple[VoteRows, ...],
    token_channels: tuple[TokenEvidence, ...],
    model: ScoringModel,
    buffers: ScoringBuffers,
    output: RoundPredictions,
) -> None:
    """Score the classes of `nodes`, and write the top ones to `output`.

    Only classes with votes, the frequent ones and the node's target class are visited. Each other class is scored
    as if it had their mean prior.
    """
    prior, beliefs, limit = model.prior, nodes.beliefs, output.classes.shape[1]
    terms, self_belief, is_visited, visited, scores, channel_totals, active_channels = buffers
    for node in range(len(nodes.degree_weights)):
        degree_weight, target = nodes.degree_weights[node], nodes.target_classes[node]
        for i in range(beliefs.offsets[node], beliefs.offsets[node + 1]):
            self_belief[beliefs.classes[i]] = beliefs.amounts[i]
        visited_count = active_count = np.int64(0)
        for channel in range(len(token_channels)):
            evidence = token_channels[channel]
            if not evidence.is_auxiliary and evidence.offsets[node] < evidence.offsets[node + 1]:
                visited_count = add_token_terms(node, channel, degree_weight, evidence, buffers, visited_count)
        for hop in range(len(votes_by_hop)):
            votes = votes_by_hop[hop]
            if len(votes.classes):
                visited_count = _add_edge_votes(node, hop, degree_weight, edges, votes, prior, buffers, visited_count)
        has_evidence = False
        for i in range(visited_count):
            has_evidence |= prior[visited[i]] > 0
        for channel in range(len(token_channels) if has_evidence else 0):
            evidence = token_channels[channel]
            if evidence.is_auxiliary and evidence.offsets[node] < evidence.offsets[node + 1]:
                visited_count = add_token_terms(node, channel, degree_weight, evidence, buffers, visited_count)
        for channel in range(len(channel_totals)):
            if channel_totals[channel]:
                active_channels[active_count] = channel
                active_count += 1

        if has_evidence:
            for i in range(len(model.frequent_classes) + 1):
                added = model.frequent_classes[i] if i < len(model.frequent_classes) else target
                if added >= 0 and not is_visited[added]:
                    is_visited[added], visited[visited_count] = True, added
                    visited_count += 1
            log_partition = _score_visited_classes(buffers, visited_count, active_count, len(token_channels), model)
            lacks_target = target >= 0
            for i in range(sort_top_classes(visited, visited_count, scores, limit)):
                label = target if lacks_target and i == limit - 1 else visited[i]
                lacks_target &= label != target
                if prior[label]:
                    output.classes[node, i], output.scores[node, i] = label, scores[label]
                    output.probabilities[node, i] = np.exp(scores[label] - log_partition)
                    for k in range(output.terms.shape[2]):
                        output.terms[node, i, k] = terms[label, k]

        for i in range(visited_count):
            is_visited[visited[i]] = False
        for channel in active_channels[:active_count]:
            channel_totals[channel], first = 0, np.uint64(1 + TERMS_PER_CHANNEL * channel)
            for i in range(np.uint64(visited_count)):
                row = np.uint32(visited[i])
                terms[row, first] = terms[row, first + _SECOND] = terms[row, first + _THIRD] = 0
        for i in range(beliefs.offsets[node], beliefs.offsets[node + 1]):
            self_belief[beliefs.classes[i]] = 0
