"""Batch sampling and the training loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ....state.compute.arrays import Array, compute_row_indices
from ....state.snapshot import Matrix
from ...batch import Run
from ...metrics.ranking import compute_auc
from .inputs import WIDTH
from .model import (
    Autoencoders,
    Losses,
    TrainingBatch,
    compute_latents,
    compute_vectors,
    initialize_model,
    run_training_step,
)
from .positives import find_nearest_points
from .problem import BipartiteDataset

_BATCH_SIZE = 256
_MAX_STEPS = 200
# Each epoch indexes a new sample of this many nodes, so that its cost does not grow with the network.
_MAX_INDEXED_NODES = 8192
_EARLY_STOPPING_EPOCHS = 5


class TrainingResult(NamedTuple):
    """Each side's vectors from the best epoch, which counts from 1, and each epoch's metrics."""

    vectors: list[Array]
    history: list[dict[str, float]]
    best_epoch: int


class PositiveSamples(NamedTuple):
    """A sample of one side's nodes, and their positives in each view, of the shape (view, node, rank)."""

    nodes: Array
    positives: Array


@dataclass(frozen=True)
class BiANETrainer:
    """Trains the autoencoders on `dataset`, with `weights` for the losses."""

    dataset: BipartiteDataset
    run: Run
    weights: Losses
    positives: Literal["dynamic", "initial", "self"]
    noise_power: float

    def train(self, code_width: int, epochs: int, rate: float) -> TrainingResult:
        """Train codes of `code_width` for up to `epochs` from the learning `rate`, with early stopping on validation
        AUC.
        """
        adjacency, rng = self.dataset.adjacency, self.run.rng
        model, state = initialize_model(code_width, rng)
        initial_model = best_model = model
        step_count = min(-(-adjacency.nnz // _BATCH_SIZE) + 10, _MAX_STEPS)
        sampler, history, best_epoch = BatchSampler(self.dataset, self.noise_power, rng), [], 0
        known_nodes = [np.flatnonzero(side) for side in self.dataset.get_known_masks()]
        for epoch in range(epochs):
            batches = sampler.sample_epoch(
                step_count, self._find_positives(initial_model if self.positives == "initial" else model, known_nodes)
            )
            step_losses = []
            for batch in batches:
                model, state, losses = run_training_step(model, state, batch, self.weights, rate * (1 - epoch / epochs))
                step_losses.append([float(loss) for loss in losses])
            history.append(dict(zip(Losses._fields, np.mean(step_losses, axis=0).tolist(), strict=True)))
            if self.dataset.validation is not None:
                history[-1]["validation_auc"] = self._compute_validation_auc(model, *self.dataset.validation)
            if history[-1].get("validation_auc", 0) >= history[best_epoch].get("validation_auc", 0):
                best_model, best_epoch = model, epoch
            self.run.progress(0.4 + 0.55 * (epoch + 1) / epochs, "training")
            if epoch - best_epoch >= _EARLY_STOPPING_EPOCHS:
                break
        return TrainingResult(
            [compute_vectors(best_model, *side) for side in enumerate(self.dataset.inputs)], history, best_epoch + 1
        )

    def _find_positives(self, model: Autoencoders, known_nodes: list[Array]) -> list[PositiveSamples]:
        samples = [self.run.rng.permutation(nodes)[:_MAX_INDEXED_NODES] for nodes in known_nodes]
        if self.positives == "self" or not self.weights.correlation:
            return [PositiveSamples(nodes, np.stack([nodes, nodes])[:, :, None]) for nodes in samples]
        latents = [
            compute_latents(model, side, self.dataset.inputs[side][:, nodes]) for side, nodes in enumerate(samples)
        ]
        nearest = self.run.map(
            find_nearest_points, [(views[1 - view], views[view]) for views in latents for view in (0, 1)]
        )
        return [PositiveSamples(nodes, nodes[np.stack(nearest[2 * side :][:2])]) for side, nodes in enumerate(samples)]

    def _compute_validation_auc(self, model: Autoencoders, pairs: Array, is_linked: Array) -> float:
        first, second = (compute_vectors(model, side, self.dataset.inputs[side][:, pairs[side]]) for side in (0, 1))
        return compute_auc((first * second).sum(axis=1), is_linked)


class BatchSampler:
    """Samples training batches. A peer is two random steps away, so the clique of a hub's neighbours is never built."""

    def __init__(self, dataset: BipartiteDataset, noise_power: float, rng: np.random.Generator) -> None:
        self.dataset, self.rng = dataset, rng
        self.adjacencies: list[Matrix] = [dataset.adjacency, dataset.adjacency.T.tocsr()]
        self.ends = np.stack([compute_row_indices(dataset.adjacency.indptr), dataset.adjacency.indices])
        degrees = [np.diff(adjacency.indptr) for adjacency in self.adjacencies]
        # A node without links is never a negative; otherwise the model would learn that it cannot have links.
        self.noise = [np.cumsum((side > 0) * side**noise_power) for side in degrees]

    def sample_epoch(self, step_count: int, positive_samples: list[PositiveSamples]) -> Iterator[TrainingBatch]:
        """Yield `step_count` batches, with the positives of each side from `positive_samples`."""
        rng, sample_count = self.rng, step_count * _BATCH_SIZE
        ends = self.ends[:, rng.integers(self.ends.shape[1], size=sample_count)]
        noise = [np.searchsorted(sums, rng.random(sample_count) * sums[-1], "right") for sums in self.noise]
        node_indices, unlinked = [], []
        for side, (nodes, positives) in enumerate(positive_samples):
            reverse, shared_neighbours = self.adjacencies[1 - side], ends[1 - side]
            peers = reverse.indices[
                rng.integers(reverse.indptr[shared_neighbours], reverse.indptr[shared_neighbours + 1])
            ]
            sample = rng.integers(len(nodes), size=sample_count)
            sampled_positives = positives[:, sample, rng.integers(positives.shape[2], size=sample_count)]
            node_indices.append(np.broadcast_arrays(ends[side], peers, noise[side], nodes[sample], sampled_positives))
            unlinked.append(self.adjacencies[side][ends[side], noise[1 - side]] == 0)
        for start in range(0, sample_count, _BATCH_SIZE):
            batch_slice = slice(start, start + _BATCH_SIZE)
            rows = np.empty((len(node_indices[0]), 2, 2, _BATCH_SIZE, WIDTH), np.float32)
            for field, side, view in np.ndindex(rows.shape[:3]):
                self.dataset.inputs[side][view].take(
                    node_indices[side][field][view, batch_slice], 0, rows[field, side, view], "clip"
                )
            yield TrainingBatch._make([*rows, np.array([flags[batch_slice] for flags in unlinked], np.float32)])
