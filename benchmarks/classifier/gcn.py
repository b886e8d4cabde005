"""CPU time from scratch against training a GCN, excluding loading from both."""

import time

import numpy as np
from networks import LABELLED, BaselineMatrices, build_classified_engine, get_node_type, read_events, read_split
from scipy import sparse, special

NETWORKS = LABELLED
HIDDEN_SIZE, EPOCH_COUNT, LEARNING_RATE, WEIGHT_DECAY = 64, 200, 0.01, 5e-4


def predict_with_gcn(matrices: BaselineMatrices, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Train a two-layer GCN with dropout and Adam, and return every row's class. A fifth of the labels validate.

    It uses scipy's sparse products, and computes the output layer only for the rows in use.
    """
    rng, size = np.random.default_rng(0), matrices.adjacency.shape[0]
    adjacency = matrices.adjacency + sparse.identity(size, np.float32)
    scale = sparse.diags(1 / np.sqrt(adjacency.sum(axis=1).A1))
    adjacency, words = (scale @ adjacency @ scale).tocsr(), matrices.words
    order = rng.permutation(len(rows))
    validation, training = order[: len(rows) // 5], order[len(rows) // 5 :]
    validation_rows, training_rows = adjacency[rows[validation]], adjacency[rows[training]]
    targets = np.eye(classes.max() + 1, dtype=np.float32)[classes[training]]
    shapes = (words.shape[1], HIDDEN_SIZE), (HIDDEN_SIZE, targets.shape[1])
    weights = [rng.normal(0, np.sqrt(2 / sum(shape)), shape).astype(np.float32) for shape in shapes]
    means, squares = ([np.zeros_like(layer) for layer in weights] for _ in range(2))
    best_score, best_state = -1.0, None
    for epoch in range(1, EPOCH_COUNT + 1):
        hidden = np.maximum(adjacency @ (words @ weights[0]), 0)
        if (
            score := np.mean((validation_rows @ hidden @ weights[1]).argmax(axis=1) == classes[validation])
        ) > best_score:
            best_score, best_state = score, (hidden, weights[1].copy())
        mask = (hidden > 0) & rng.integers(2, size=hidden.shape, dtype=np.bool_)
        pooled = 2 * (training_rows @ (hidden * mask))
        error = (special.softmax(pooled @ weights[1], axis=1) - targets) / len(training)
        hidden_error = (training_rows.T @ (2 * error @ weights[1].T)) * mask
        gradients = words.T @ (adjacency @ hidden_error) + WEIGHT_DECAY / 10 * weights[0], pooled.T @ error
        for layer, mean, square, gradient in zip(weights, means, squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            layer -= LEARNING_RATE * mean / (1 - 0.9**epoch) / (np.sqrt(square / (1 - 0.999**epoch)) + 1e-8)
    return (adjacency @ (best_state[0] @ best_state[1])).argmax(axis=1)


def measure_network(name: str) -> str:
    events, (train, test) = read_events(name), read_split(name)
    # This first pass also loads the kernels.
    state = build_classified_engine(events, train).state
    store, changes = state.create_prediction_store(get_node_type(train)), state.network.as_changes()
    start = time.process_time()
    store.update(state.network, changes)
    store.close_window(state.network)
    seconds = time.process_time() - start
    assert store.classifier.is_converged

    matrices = BaselineMatrices(events)
    examples, (rows, truth) = matrices.encode_labels(train, test)
    start = time.process_time()
    accuracy = np.mean(predict_with_gcn(matrices, *examples)[rows] == truth)
    gcn_seconds = time.process_time() - start
    speedup = gcn_seconds / seconds
    return f"{seconds:.1f} s against {gcn_seconds:.1f} s, {speedup:.1f} times less; the GCN's accuracy {accuracy:.1%}"
