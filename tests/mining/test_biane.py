import random
from functools import cache

import numpy as np
import pytest
from scipy.sparse import csr_array

from hinstream.mining.embedding.biane.biane import BiANE
from hinstream.mining.embedding.biane.inputs import WIDTH, compute_attribute_inputs
from hinstream.mining.embedding.biane.problem import BipartiteDataset, hold_out_links
from hinstream.mining.embedding.vectors import get_vector_matrix
from hinstream.state import HinstreamError, UsageError
from support.events import make_edge, make_node, make_text
from support.snapshots import build_snapshot, get_bibliography_snapshot

for module in BiANE.extra[1]:
    pytest.importorskip(module, reason="the extra biane is not installed")

from hinstream.mining.embedding.biane import model, positives, training  # noqa: E402


@cache
def create_shop_snapshot(has_attributes=True):
    """Users buy within one of four groups. An item's colour identifies its group; items from 80 on have no links."""
    rng = random.Random(0)
    events = [
        make_edge(f"user:{u}", f"item:{4 * i + u % 4}", "buys") for u in range(120) for i in rng.sample(range(20), 8)
    ]
    colours = [make_node(f"item:{i}", attrs={"colour": "rgby"[i % 4], "price": rng.random()}) for i in range(100)]
    return build_snapshot([*events, make_node("user:idle"), *colours * has_attributes])


def fit_biane(snapshot, **settings):
    return BiANE(**{"path": "user-item", "epochs": 4, "walks": 4} | settings).fit(snapshot)


def compute_group_accuracy(result, items):
    """Return the fraction of `items` whose highest-scoring user is in the same group."""
    vectors = dict(zip(result["vectors"]["node"].to_pylist(), get_vector_matrix(result["vectors"]), strict=True))
    users = np.array([vectors[f"user:{u}"] for u in range(120)])
    return np.mean([(users @ vectors[f"item:{i}"]).argmax() % 4 == i % 4 for i in items])


def test_attributes_embed_unlinked_items_when_only_one_side_has_attributes():
    result = fit_biane(create_shop_snapshot())
    assert compute_group_accuracy(result, range(80)) > 0.95
    assert compute_group_accuracy(result, range(80, 100)) > 0.9
    assert result["missing"]["node"].to_pylist() == ["user:idle"]


def test_network_without_attributes_uses_its_links_and_adds_a_note():
    result = fit_biane(create_shop_snapshot(has_attributes=False))
    assert compute_group_accuracy(result, range(80)) > 0.95
    assert "Neither side has attributes" in result.notes[-1]
    with pytest.raises(HinstreamError, match="neither side"):
        fit_biane(create_shop_snapshot(has_attributes=False), views="attributes")


def test_each_ablation_changes_the_vectors_and_each_weight_lowers_its_loss():
    ablations = [{}, {"views": "attributes"}, {"views": "structure"}, {"positives": "initial"}, {"positives": "self"}]
    ablations += [{loss: 0} for loss in model.Losses._fields]
    results = [fit_biane(create_shop_snapshot(), epochs=2, **ablation) for ablation in ablations]
    assert len({get_vector_matrix(result["vectors"]).tobytes() for result in results}) == len(ablations)
    assert len(results[2]["missing"]) == 21
    for loss, ablated in zip(model.Losses._fields, results[5:], strict=True):
        assert results[0].metrics["history"][-1][loss] < ablated.metrics["history"][-1][loss]


def test_epoch_with_the_best_validation_auc_is_kept():
    metrics = fit_biane(create_shop_snapshot(), validation=0.2).metrics
    scores = [epoch["validation_auc"] for epoch in metrics["history"]]
    assert metrics["validation_auc"] == scores[metrics["best_epoch"] - 1] == max(scores) > 0.85


def test_held_out_links_are_removed_and_every_node_keeps_a_link():
    links = csr_array((np.random.default_rng(0).random((300, 200)) < 0.02).astype(float))
    training_links, (pairs, is_linked) = hold_out_links(links, 0.4, np.random.default_rng(0))
    assert np.array_equal(links[pairs[0], pairs[1]] > 0, is_linked)
    assert not training_links[pairs[0], pairs[1]].any()
    assert training_links.nnz + is_linked.sum() == links.nnz
    assert all(np.array_equal(training_links.sum(axis) > 0, links.sum(axis) > 0) for axis in (0, 1))


@pytest.mark.parametrize("path", ["paper-paper", "author-paper-venue"])
def test_path_that_is_not_bipartite_is_rejected(path):
    with pytest.raises(UsageError, match="one step between two different types"):
        fit_biane(get_bibliography_snapshot(), path=path)


@pytest.mark.parametrize(
    ("source", "describe"),
    [
        ("attrs", lambda key, value: make_node(key, attrs={"kind": value, "none": None})),
        ("attrs", lambda key, value: make_node(key, attrs={"size": 1e300 if value == "pear" else -3})),
        ("text", make_text),
        ("links to shelf", lambda key, value: make_edge(key, f"shelf:{value}", "on")),
    ],
)
def test_attributes_come_from_each_source_but_not_from_the_other_side(source, describe):
    events = [describe(f"item:{i}", ["apple", "pear"][i % 2]) for i in range(4)]
    events += [make_edge("user:0", "item:0"), make_edge("user:0", "item:1")]
    rows, sources = compute_attribute_inputs(build_snapshot(events), "item", "user", 0)
    assert sources == [source]
    assert rows[0] @ rows[2] == pytest.approx(1, abs=1e-5)
    assert rows[0] @ rows[1] < 0.01


def test_peers_share_a_neighbour_and_known_links_are_masked_as_negatives():
    links = csr_array([[1.0, 0], [1, 1], [0, 1]])
    inputs = [np.broadcast_to(np.arange(size, dtype=np.float32)[:, None], (2, size, WIDTH)) for size in links.shape]
    positive_samples = [training.PositiveSamples(np.arange(size), np.zeros((2, size, 1), int)) for size in links.shape]
    (batch,) = training.BatchSampler(
        BipartiteDataset(links, None, inputs, []), 0.75, np.random.default_rng(0)
    ).sample_epoch(1, positive_samples)
    ends, peers, noise = (rows[:, 0, :, 0].astype(int) for rows in batch[:3])
    assert links[ends[0], ends[1]].all()
    assert {(a, b) for a, b in zip(ends[0], peers[0], strict=True) if a < b} == {(0, 1), (1, 2)}
    assert np.array_equal(batch.unlinked, [links[ends[0], noise[1]] == 0, links[noise[0], ends[1]] == 0])


def compute_reference_losses(autoencoders, batch):
    def apply_layer(layer, side, view, row):
        return row @ layer.weights[side, view].astype(float) + layer.biases[side, view, 0]

    def compute_code(rows, side, view, index):
        return model.softsign(apply_layer(autoencoders.encoder, side, view, rows[side, view, index]))

    def compute_latent(rows, side, view, index):
        return model.softsign(apply_layer(autoencoders.latent, side, view, compute_code(rows, side, view, index)))

    def compute_loss(a, b):
        return np.log1p(np.exp(-a @ b))

    terms = []
    for side, view, index in np.ndindex(batch.ends.shape[:3]):
        position = side, view, index
        end, query_latent = compute_code(batch.ends, *position), compute_latent(batch.nodes, side, 1 - view, index)
        ends = [(batch.ends, side), (batch.ends, 1 - side), (batch.noise, 1 - side)]
        u, v, negative = (
            np.hstack([compute_code(rows, row_side, 0, index), compute_code(rows, row_side, 1, index)])
            for rows, row_side in ends
        )
        positive_loss = compute_loss(query_latent, compute_latent(batch.nodes, *position)) + compute_loss(
            query_latent, compute_latent(batch.positives, *position)
        )
        error = (
            apply_layer(autoencoders.decoder, side, view, compute_code(batch.nodes, *position)) - batch.nodes[position]
        )
        first_order = compute_loss(end, compute_code(batch.peers, *position)) + compute_loss(
            -end, compute_code(batch.noise, *position)
        )
        correlation = positive_loss / 2 + compute_loss(-query_latent, compute_latent(batch.noise, *position))
        terms.append(
            [
                error @ error,
                first_order,
                correlation,
                compute_loss(u, v) + batch.unlinked[side, index] * compute_loss(-u, negative),
            ]
        )
    return np.mean(terms, axis=0)


def test_losses_follow_the_formulas_and_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    autoencoders, state = model.initialize_model(64, rng)
    rows = rng.normal(0, 0.2, (5, 2, 2, training._BATCH_SIZE, WIDTH)).astype(np.float32)
    batch = model.TrainingBatch(*rows, rng.integers(2, size=(2, training._BATCH_SIZE)).astype(np.float32))
    _, state, losses = model.run_training_step(autoencoders, state, batch, model.Losses(1.0, 1.0, 1.0, 1.0), 0.01)
    assert np.array(losses) == pytest.approx(compute_reference_losses(autoencoders, batch), rel=1e-4)

    # After one step, Adam's momentum is a tenth of the gradient.
    gradient = [[10 * np.asarray(part, float) for part in layer] for layer in state.mu]

    def compute_shifted_loss(step_size):
        layers = [
            model.Layer(w + step_size * dw, b + step_size * db)
            for (w, b), (dw, db) in zip(autoencoders, gradient, strict=True)
        ]
        penalty = model._WEIGHT_DECAY / 2 * sum((layer.weights**2).sum() for layer in layers)
        return compute_reference_losses(model.Autoencoders(*layers), batch).sum() + penalty

    squared_length = sum((part**2).sum() for layer in gradient for part in layer)
    assert (compute_shifted_loss(1e-4) - compute_shifted_loss(-1e-4)) / 2e-4 == pytest.approx(squared_length, rel=1e-3)


def test_hnsw_index_recalls_most_exact_nearest_latents():
    queries, points = np.random.default_rng(0).normal(size=(2, 3000, model.LATENT_WIDTH)).astype(np.float32)
    actual, exact = positives.find_nearest_points((queries[:200], points)), np.argsort(-queries[:200] @ points.T)[:, :5]
    assert np.mean([np.isin(row, expected_row).mean() for row, expected_row in zip(actual, exact, strict=True)]) > 0.85
