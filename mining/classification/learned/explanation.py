"""Attributes a node's score to channels, tokens and labelled nodes."""

from typing import NamedTuple

import numpy as np

from ....state import Network
from ....state.compute.arrays import NO_SLOTS, Array, compute_row_indices, concatenate_arrays, factorize_slots
from ....state.graph.nodes import WORD
from ._scores import ScoringBuffers, add_token_terms
from .channels import EDGE_CHANNEL_COUNT, GROUP_COUNT, HOP_COUNT, PRIOR, ChannelWeights, sum_by_channel
from .classifier import LearnedClassifier
from .graph import UNLABELLED, ClassifierGraph
from .rounds import VotingRound

# Attribution is traced through this many of a node's tokens, neighbours and unlabelled voters.
_BEAM_WIDTH = 8
_MAX_SOURCE_COUNT = 100
_SCORE_TOLERANCE = 1e-6

type NodeContributions = tuple[Array, Array]
"""Nodes or tokens, and the contribution of each."""
type NamedContribution = tuple[str, float, float]
"""A name, and its contributions to the scores of the explained class and of the runner-up."""


class ScoreAttribution(NamedTuple):
    """Each list is in descending order of the margin between the two contributions."""

    score: float
    """The class's score when the node was last scored. The contributions of `channels` sum to it."""
    channels: list[NamedContribution]
    words: list[NamedContribution]
    attributes: list[NamedContribution]
    """The tokens of all features that are not auxiliary."""
    labelled_sources: NodeContributions
    """Labelled nodes and their approximate contributions, in descending order."""


def explain_prediction(
    classifier: LearnedClassifier, network: Network, node: int, label: int, runner_up: int
) -> ScoreAttribution:
    """Attribute the score of `node` for `label`. Both classes are the network's numbers; `runner_up` may be -1."""
    graph, cascade, labels = classifier.build_graph(network), classifier.cascade, [label + 1, runner_up + 1]
    last, weights, nodes = cascade.rounds[-1], cascade.weights, np.array([node], np.int32)
    contributions = np.column_stack([_attribute_to_channels(graph, last, weights, nodes, item) for item in labels])
    names = ["prior", *(item.name for item in graph.token_channels), *_format_edge_channels(graph, weights, nodes)]
    channels = _sort_by_margin([row for row in _attach_names(names, contributions) if any(row[1:])])
    score = float(cascade.score.take(nodes)[0])
    if abs(residual := score - float(contributions[:, 0].sum())) > _SCORE_TOLERANCE:
        channels.append(("changes not yet weighed", residual, 0.0))

    slots, contributions = _attribute_to_tokens(graph, last, weights, nodes, 0, labels)
    names = [key.removeprefix(f"{WORD}:") for key in network.nodes.ids.text.get(slots).to_pylist()]
    words, attributes = _attach_names(names, contributions), []
    for channel, feature in enumerate(graph.token_features, start=1):
        if not feature.is_auxiliary:
            _, contributions = _attribute_to_tokens(graph, last, weights, nodes, channel, labels)
            attributes += _attach_names(feature.get_values(nodes).names.to_pylist(), contributions)
    words, attributes = (_sort_by_margin([row for row in rows if row[1] > 0]) for rows in (words, attributes))
    sources = _attribute_to_labelled_nodes(graph, cascade.rounds, weights, node, labels[0])
    return ScoreAttribution(score, channels, words, attributes, sources)


def _attach_names(names: list[str], contributions: Array) -> list[NamedContribution]:
    return [(name, *pair) for name, pair in zip(names, contributions.tolist(), strict=True)]


def _sort_by_margin(rows: list[NamedContribution]) -> list[NamedContribution]:
    return sorted(rows, key=lambda row: row[2] - row[1])


def _format_edge_channels(graph: ClassifierGraph, weights: ChannelWeights, nodes: Array) -> list[str]:
    """Directed relations are written as in meta-paths: `cites>` is outgoing and `<cites` is incoming."""
    relations, groups = graph.network.edges.relations.names, [[] for _ in range(GROUP_COUNT)]
    for directed in np.unique(graph.get_adjacency(nodes).directed_relations).tolist():
        groups[weights.relation_groups[directed]].append(("{}>", "<{}")[directed & 1].format(relations[directed >> 1]))
    return [f"{' '.join(names)}, {hop + 1} hop{'s' * bool(hop)}" for names in groups for hop in range(HOP_COUNT)]


def _attribute_to_channels(
    graph: ClassifierGraph, current: VotingRound, weights: ChannelWeights, nodes: Array, label: int
) -> Array:
    """Return the contributions of the prior, with the bias, and of each channel to one node's score for `label`."""
    terms = current.score_nodes(graph, nodes, weights, 1, np.array([label])).terms[0, 0]
    contributions = sum_by_channel(terms * weights.by_round[current.number])
    contributions[PRIOR] += weights.get_biases(current.number, len(graph.prior))[label]
    return contributions


def _attribute_to_tokens(
    graph: ClassifierGraph, current: VotingRound, weights: ChannelWeights, nodes: Array, channel: int, labels: list[int]
) -> NodeContributions:
    """Return one node's tokens in `channel`, and each one's contribution to the score of each of `labels`."""
    tokens, beliefs = graph.token_matrices[channel].matrix.by_row.take(nodes)[1], current.beliefs.get_votes(nodes)
    # Each token becomes a row of its own.
    evidence = current.gather_token_evidence(graph, channel, nodes)._replace(offsets=np.arange(len(tokens) + 1))
    buffers = ScoringBuffers.allocate(len(graph.prior), len(graph.token_channels))
    buffers.self_belief[beliefs.classes] = beliefs.amounts
    terms, visited_count = np.zeros((len(tokens), buffers.terms.shape[1], len(labels))), 0
    degree_weight = graph.get_degree_weights(nodes)[0]
    for row in range(len(tokens)):
        visited_count = add_token_terms(row, channel, degree_weight, evidence, buffers, visited_count)
        terms[row], buffers.terms[labels] = buffers.terms[labels].T, 0
    return tokens, weights.by_round[current.number] @ terms


def _attribute_to_labelled_nodes(
    graph: ClassifierGraph, rounds: list[VotingRound], weights: ChannelWeights, node: int, label: int
) -> NodeContributions:
    """Trace contributions backward through `rounds`: an unlabelled voter passes its own on to its earlier voters."""
    labelled, frontier = [], (np.array([node]), np.zeros(1))
    for current in reversed(rounds):
        parts = []
        for target, total in zip(*frontier, strict=True):
            voters, amounts = _attribute_to_voters(graph, current, weights, target, label)
            parts.append((voters, amounts if current is rounds[-1] else amounts * total / (amounts.sum() or 1)))
        voters, amounts = _sum_by_node(parts)
        is_labelled = graph.get_labels(voters) != UNLABELLED
        labelled.append((voters[is_labelled], amounts[is_labelled]))
        frontier = _select_largest(voters[~is_labelled], amounts[~is_labelled])
    return _select_largest(*_sum_by_node(labelled), _MAX_SOURCE_COUNT)


def _attribute_to_voters(
    graph: ClassifierGraph, current: VotingRound, weights: ChannelWeights, node: int, label: int
) -> NodeContributions:
    """Return the nodes whose beliefs raised the score of `node` for `label` in the `current` round."""
    nodes, parts = np.array([node], np.int32), []
    for channel, source in enumerate(graph.token_matrices):
        tokens, amounts = _attribute_to_tokens(graph, current, weights, nodes, channel, [label])
        tokens, amounts = _select_largest(tokens, amounts[:, 0])
        offsets, voters, _ = source.matrix.by_column.take(tokens)
        votes = current.beliefs.get_votes(voters).get_class_votes(label) * (voters != node)
        parts.append((voters, _distribute_amounts(amounts, compute_row_indices(offsets), votes)))

    direct = graph.get_adjacency(nodes)
    edge_amounts = _attribute_to_channels(graph, current, weights, nodes, label)[-EDGE_CHANNEL_COUNT:]
    frontier, frontier_amounts = NO_SLOTS, np.empty(0)
    # From the last hop to the first. Each relation group distributes an amount, and so does each frontier node.
    for hop, table in reversed(list(enumerate(current.tables_by_hop))):
        indirect = graph.get_adjacency(frontier)
        groups = weights.relation_groups[direct.directed_relations]
        groups = np.append(groups, GROUP_COUNT + compute_row_indices(indirect.offsets))
        neighbours = np.append(direct.neighbours, indirect.neighbours)
        factors = np.append(direct.weights, indirect.weights * graph.get_degree_weights(indirect.neighbours))
        votes = table.get_votes(neighbours)
        factors = factors / (votes.sum_rows() + 1) if hop else factors * (neighbours != node)
        totals = np.append(edge_amounts[hop::HOP_COUNT], frontier_amounts)
        amounts = _distribute_amounts(totals, groups, factors * votes.get_class_votes(label))
        frontier, frontier_amounts = (
            _select_largest(neighbours, amounts, groups=groups) if hop else (neighbours, amounts)
        )
    return _sum_by_node([*parts, (frontier, frontier_amounts)])


def _sum_by_node(parts: list[NodeContributions]) -> NodeContributions:
    nodes, codes = factorize_slots(concatenate_arrays([nodes for nodes, _ in parts]))
    amounts = concatenate_arrays([amounts for _, amounts in parts], np.float64)
    return nodes, np.bincount(codes, amounts).astype(np.float64)


def _distribute_amounts(totals: Array, groups: Array, weights: Array) -> Array:
    """Split each positive element of `totals` among the members of its group, in proportion to `weights`."""
    weight_sums = np.bincount(groups, weights, len(totals))
    return np.maximum(totals, 0)[groups] * weights / np.where(weight_sums > 0, weight_sums, 1)[groups]


def _select_largest(
    nodes: Array, amounts: Array, count: int = _BEAM_WIDTH, groups: Array | None = None
) -> NodeContributions:
    """Return the `nodes` with the `count` largest positive `amounts`: overall, or within each of `groups`."""
    positive = np.flatnonzero(amounts > 0)
    groups = np.zeros(len(positive), np.int32) if groups is None else groups[positive]
    order = np.lexsort((-amounts[positive], groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    selected = positive[order[ranks < count]]
    return nodes[selected], amounts[selected]
