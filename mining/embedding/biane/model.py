"""BiANE's four autoencoders and its losses.

The first axis of an array is the side, and the second is the view (attributes or structure). So one compiled training
step serves every network.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ....state.compute.arrays import Array
from .inputs import WIDTH

LATENT_WIDTH = 16
_WEIGHT_DECAY = 1e-4
_adam = optax.scale_by_adam()


class Layer(NamedTuple):
    """A dense layer for each side and view."""

    weights: Any
    biases: Any

    def __call__(self, rows: Any) -> Any:
        return rows @ self.weights + self.biases

    def select_side(self, side: int) -> Layer:
        """Return the parameters of `side` as numpy arrays."""
        return Layer(np.asarray(self.weights)[side], np.asarray(self.biases)[side])


class Autoencoders(NamedTuple):
    """The parameters of the model. `latent` projects a code into the space in which the views are correlated."""

    encoder: Layer
    decoder: Layer
    latent: Layer


class TrainingBatch(NamedTuple):
    """Inputs of sampled nodes, each of the shape (side, view, node, WIDTH)."""

    ends: Any
    """The two ends of links."""
    peers: Any
    """For each end, a node of the same side with which it shares a neighbour."""
    noise: Any
    nodes: Any
    """Uniformly sampled nodes, with or without links."""
    positives: Any
    """In each view, a node whose latent is near the latent of `nodes` in the other view."""
    unlinked: Any
    """(side, node): whether the end has no link to the other side's negative sample."""


class Losses(NamedTuple):
    """A value for each loss. The field names are keys of the metric `history`."""

    reconstruction: Any
    first_order: Any
    correlation: Any
    inter_partition: Any


def initialize_model(code_width: int, rng: np.random.Generator) -> tuple[Autoencoders, Any]:
    """Return a model with codes of `code_width` and Xavier initialization from `rng`, and its optimizer state."""

    def create_layer(input_width: int, output_width: int) -> Layer:
        weights = rng.uniform(-1, 1, (2, 2, input_width, output_width)) * np.sqrt(6 / (input_width + output_width))
        return Layer(weights.astype(np.float32), np.zeros((2, 2, 1, output_width), np.float32))

    model = Autoencoders(
        create_layer(WIDTH, code_width), create_layer(code_width, WIDTH), create_layer(code_width, LATENT_WIDTH)
    )
    return model, _adam.init(model)


def softsign(values: Any) -> Any:
    """The softsign activation of `values`, for numpy and JAX arrays."""
    return values / (1 + abs(values))


def compute_losses(model: Autoencoders, batch: TrainingBatch) -> Losses:
    """Return the mean of each loss of `model` on `batch`."""
    ends, peers, noise, nodes, positives = (softsign(model.encoder(rows)) for rows in batch[:5])
    node_latents, positive_latents, negative_latents = (
        softsign(model.latent(codes)) for codes in (nodes, positives, noise)
    )
    other_view_latents = node_latents[:, ::-1]
    return Losses(
        ((model.decoder(nodes) - batch.nodes) ** 2).sum(axis=-1).mean(),
        (
            _compute_logistic_loss(_compute_dots(ends, peers)) + _compute_logistic_loss(-_compute_dots(ends, noise))
        ).mean(),
        (
            (
                _compute_logistic_loss(_compute_dots(other_view_latents, node_latents))
                + _compute_logistic_loss(_compute_dots(other_view_latents, positive_latents))
            )
            / 2
            + _compute_logistic_loss(-_compute_dots(other_view_latents, negative_latents))
        ).mean(),
        (
            _compute_logistic_loss(_compute_dots(ends, ends[::-1]).sum(axis=1))
            + batch.unlinked * _compute_logistic_loss(-_compute_dots(ends, noise[::-1]).sum(axis=1))
        ).mean(),
    )


@jax.jit
def run_training_step(
    model: Autoencoders, state: Any, batch: TrainingBatch, weights: Losses, rate: float
) -> tuple[Autoencoders, Any, Losses]:
    """Apply one Adam step to the losses on `batch`, weighted by `weights`. Return the model, state and losses."""

    def compute_objective(model: Autoencoders) -> tuple[Any, Losses]:
        losses = compute_losses(model, batch)
        penalty = _WEIGHT_DECAY / 2 * sum((layer.weights**2).sum() for layer in model)
        return penalty + sum(weight * loss for weight, loss in zip(weights, losses, strict=True)), losses

    gradient, losses = jax.grad(compute_objective, has_aux=True)(model)
    direction, state = _adam.update(gradient, state)
    return jax.tree.map(lambda parameter, change: parameter - rate * change, model, direction), state, losses


def _compute_dots(first: Any, second: Any) -> Any:
    return (first * second).sum(axis=-1)


def _compute_logistic_loss(scores: Any) -> Any:
    """Return `-log(sigmoid(scores))`."""
    return jnp.logaddexp(0, -scores)


def compute_vectors(model: Autoencoders, side: int, inputs: Array) -> Array:
    """Return the concatenated codes of both views for `inputs`, the nodes of `side`."""
    return np.hstack(list(softsign(model.encoder.select_side(side)(inputs))))


def compute_latents(model: Autoencoders, side: int, inputs: Array) -> Array:
    """Return the latents of both views for `inputs`, the nodes of `side`."""
    return softsign(model.latent.select_side(side)(softsign(model.encoder.select_side(side)(inputs))))
