"""The kernels against reference implementations on dense arrays."""

import numpy as np
import pytest

from hinstream.mining.classification.learned import rounds
from hinstream.mining.classification.learned.aggregates import Votes
from hinstream.mining.classification.learned.channels import (
    EDGE_CHANNEL_COUNT,
    HOP_COUNT,
    TERMS_PER_CHANNEL,
    ChannelWeights,
)
from hinstream.mining.classification.learned.regression import SoftmaxExamples, fit_biases, fit_calibration, fit_weights
from hinstream.state.compute.arrays import compute_row_indices
from support.communities import create_classified_engine, generate_communities
from support.events import make_edge, make_node


def to_dense(votes, class_count):
    table = np.zeros((len(votes.offsets) - 1, class_count))
    table[compute_row_indices(votes.offsets), votes.classes] = votes.amounts
    return table


def keep_largest(table, limit):
    ranks = np.argsort(np.argsort(-table, axis=1, kind="stable"), axis=1)
    return table * (ranks < limit)


def generate_random_votes(rng, rows, class_count):
    amounts = rng.random((rows, class_count)) * (rng.random((rows, class_count)) < 0.4)
    return Votes.from_dense(np.tile(np.arange(class_count), (rows, 1)), amounts)


@pytest.mark.parametrize("limit", [1, 3, 20])
def test_aggregation_keeps_largest_classes_of_weighted_sum(limit):
    rng = np.random.default_rng(limit)
    votes, factors = generate_random_votes(rng, 30, 12), rng.random((25, 30)) * (rng.random((25, 30)) < 0.1)
    rows, columns = np.nonzero(factors)
    actual = votes.aggregate_rows(
        np.searchsorted(rows, np.arange(26)), columns.astype(np.int32), factors[rows, columns], limit, 12
    )
    np.testing.assert_allclose(to_dense(actual, 12), keep_largest(factors @ to_dense(votes, 12), limit), rtol=1e-6)


def test_distances_equal_l1_distances_of_smoothed_fractions():
    rng = np.random.default_rng(0)
    old, new = generate_random_votes(rng, 40, 6), generate_random_votes(rng, 40, 6)
    fractions = [table / (table.sum(axis=1, keepdims=True) + 1) for table in (to_dense(old, 6), to_dense(new, 6))]
    np.testing.assert_allclose(
        old.compute_distances(new, 1, 6), np.abs(fractions[0] - fractions[1]).sum(axis=1), atol=1e-6
    )


def compute_reference_terms(graph, current, weights, slot):
    """Return the terms of `slot` for every class, computed from the beliefs alone."""
    slot_count, prior = graph.network.nodes.size, np.maximum(graph.prior, 1e-300)
    all_slots = np.arange(slot_count, dtype=np.int32)
    beliefs = to_dense(current.beliefs.get_votes(all_slots), len(prior))
    adjacency, degree_weights = graph.get_adjacency(all_slots), graph.get_degree_weights(all_slots)
    first_edge_channel = len(graph.token_channels)
    channel_count = first_edge_channel + EDGE_CHANNEL_COUNT
    matrix = np.zeros((slot_count, slot_count))
    np.add.at(matrix, (compute_row_indices(adjacency.offsets), adjacency.neighbours), adjacency.weights)
    two_hop = keep_largest(matrix @ (degree_weights[:, None] * beliefs), 8)
    three_hop = keep_largest(matrix @ (degree_weights[:, None] * two_hop / (two_hop.sum(axis=1, keepdims=True) + 1)), 8)
    terms = np.zeros((channel_count, TERMS_PER_CHANNEL, len(prior)))

    for channel, source in enumerate(graph.token_matrices):
        offsets, tokens, counts = source.matrix.by_row.take(all_slots)
        term_frequencies = np.zeros((slot_count, source.token_count))
        term_frequencies[compute_row_indices(offsets), tokens] = counts
        aggregates = (term_frequencies > 0).T @ beliefs
        idf = 1 + np.log(source.node_count / np.maximum((term_frequencies > 0).sum(axis=0), 1))
        fractions = (aggregates + 3 * prior) / (aggregates.sum(axis=1, keepdims=True) + 3)
        importance = idf * np.sqrt(np.maximum((fractions**2).sum(axis=1) / (prior**2).sum(), 1))
        node_tokens = np.flatnonzero(term_frequencies[slot])
        factors = (1 + np.log(term_frequencies[slot, node_tokens])) * importance[node_tokens]
        factors /= np.linalg.norm(factors)
        others, totals = np.maximum(aggregates[node_tokens] - beliefs[slot], 0), aggregates.sum(axis=0)
        centroid_norms = np.sqrt(((importance[:, None] * aggregates) ** 2).sum(axis=0) + 1)
        cosines = 10 * (factors * importance[node_tokens]) @ others / centroid_norms
        pseudocounts = 3 * (totals + 1) / (totals.sum() + np.count_nonzero(totals))
        terms[channel] = cosines, factors @ np.log1p(others / pseudocounts), 2 * degree_weights[slot] * cosines

    votes = np.zeros((channel_count, len(prior)))
    for i in range(adjacency.offsets[slot], adjacency.offsets[slot + 1]):
        other, weight = adjacency.neighbours[i], adjacency.weights[i]
        first = first_edge_channel + HOP_COUNT * weights.relation_groups[adjacency.directed_relations[i]]
        other_votes = np.maximum(two_hop[other] - weight * degree_weights[slot] * beliefs[slot], 0)
        votes[first] += weight * beliefs[other]
        terms[first, 2] += (
            weight * degree_weights[slot] * degree_weights[other] * np.log1p(beliefs[other] / (0.3 * prior))
        )
        votes[first + 1] += weight * other_votes / (other_votes.sum() + 1)
        if rounds.THREE_HOP_STEP in current.aggregation_steps:
            votes[first + 2] += weight * three_hop[other] / (three_hop[other].sum() + 1)
    votes, edge_terms = votes[first_edge_channel:], terms[first_edge_channel:]
    vote_totals = votes.sum(axis=1, keepdims=True) + 0.3
    edge_terms[:, 0], edge_terms[:, 1] = 3 * votes / vote_totals, np.log1p(votes / (0.3 * prior))
    for hop in 1, 2:
        edge_terms[hop::HOP_COUNT, 2] = (2 * votes / np.sqrt(vote_totals))[hop::HOP_COUNT]
    return np.column_stack([np.log(prior), terms.reshape(-1, len(prior)).T])


@pytest.mark.parametrize("class_count", [3, 12])
def test_terms_and_probabilities_equal_reference_implementation(class_count):
    events, truth = generate_communities(papers=144, classes=class_count, labelled=0.25)
    rng = np.random.default_rng(0)
    events = [event | {"weight": rng.uniform(0.1, 9)} if "src" in event else event for event in events]
    events += [make_node(paper, attrs={"size": int(rng.integers(30))}, ts=rng.uniform(0, 1e7)) for paper in truth]
    events.append(make_edge("paper:40", "paper:40"))
    state = create_classified_engine(events).state
    classifier = state.prediction_stores["paper"].classifier
    graph = classifier.build_graph(state.network)
    weights = ChannelWeights(graph.token_channels)
    weights.relation_groups[:4], weights.biases = (0, 1, 2, 3), np.array([0, 0.7, -0.4])
    slots = state.network.nodes.find(["paper:0", "paper:40", "author:7"])
    for current in classifier.cascade.rounds:
        predictions = current.score_nodes(graph, slots, weights, class_count, target_classes=np.array([1, 2, 3]))
        for row, slot in enumerate(slots):
            features, is_listed = compute_reference_terms(graph, current, weights, slot), predictions.classes[row] >= 0
            np.testing.assert_allclose(
                predictions.terms[row, is_listed], features[predictions.classes[row, is_listed]], atol=1e-3
            )
            biases = np.pad(weights.biases, (0, class_count - 2)) * (current is classifier.cascade.rounds[-1])
            odds = np.exp(features @ weights.by_round[0] + biases) * (graph.prior > 0)
            expected = np.sort(odds / odds.sum())[::-1][:3]
            np.testing.assert_allclose(predictions.probabilities[row, :3], expected, atol=1e-3)


def make_examples(features, targets):
    count, choices, _ = features.shape
    return SoftmaxExamples(features, np.ones((count, choices)), targets, np.tile(np.arange(choices), (count, 1)))


def test_regression_recovers_planted_weights_and_respects_bounds():
    rng, planted = np.random.default_rng(0), np.array([1.5, -1, 0.5, 0])
    features = rng.normal(size=(20_000, 5, 4)) * [1, 1, 1, 0]
    targets = (features @ planted + rng.gumbel(size=(20_000, 5))).argmax(axis=1)
    examples, defaults = make_examples(features, targets), np.full(4, 0.3)
    np.testing.assert_allclose(fit_weights(examples, defaults, np.full(4, -np.inf)), [1.5, -1, 0.5, 0.3], atol=0.08)
    assert fit_weights(examples, defaults, np.zeros(4))[1] == 0


def test_regression_recovers_planted_biases():
    rng, planted = np.random.default_rng(0), np.array([0.6, 0, -0.2, -0.4])
    features = rng.normal(size=(20_000, 4, 1))
    targets = (features[:, :, 0] + planted + rng.gumbel(size=(20_000, 4))).argmax(axis=1)
    biases = fit_biases(make_examples(features, targets), np.ones(1), 4)
    np.testing.assert_allclose(biases - biases.mean(), planted, atol=0.06)


def test_calibration_corrects_overfitted_weights():
    rng, weights, training_accuracies, confidences = np.random.default_rng(0), ChannelWeights(()), [], []
    for _ in range(10):
        examples = make_examples(rng.normal(size=(300, 4, 100)), rng.integers(4, size=300))
        fitted = fit_weights(examples, np.zeros(100), np.zeros(100))
        training_accuracies.append(((examples.features @ fitted).argmax(axis=1) == examples.targets).mean())
        weights.calibration = fit_calibration(examples, fitted, np.zeros(4), ChannelWeights(()).calibration)
        odds = np.exp(rng.normal(size=(300, 4, 100)) @ fitted)
        confidences.append(
            weights.calibrate_probabilities(odds.max(axis=1, keepdims=True) / odds.sum(axis=1, keepdims=True)).mean()
        )
    assert np.mean(training_accuracies) > 0.35
    assert np.mean(confidences) == pytest.approx(0.25, abs=0.06)
