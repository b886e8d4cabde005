"""`hinstream mine biane`."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from ....state import HinstreamError, UsageError
from ....state.compute.memory import require_memory
from ....state.snapshot import Snapshot
from ...batch import Algorithm, Result, Run, setting
from ...batch.pictures import Grid, Lines
from ..vectors import LearnedVectors, Word2VecSetting, build_embedding_result
from .inputs import compute_attribute_inputs, compute_structure_inputs, impute_attributes, standardize_rows
from .problem import BipartiteDataset, hold_out_links

# About eight float32 rows of 128: both views, their copies in JAX, and the vectors.
_NODE_BYTES = 4096


class BiANE(Algorithm, frozen=True, kw_only=True):
    """Learn vectors for the two sides of a link, from their links and their attributes.

    The inner product of two vectors from opposite sides scores a link. Attributes are a node's attrs, its words and its
    links to other types. A node with none gets the mean of its neighbours'. From Huang, Li, Fang, Fan and Yang, SIGIR
    2020.
    """

    name: ClassVar[str] = "biane"
    example: ClassVar[dict[str, Any]] = {"path": "author-paper", "epochs": 3, "walks": 2}
    extra: ClassVar = ("biane", ("jax", "optax", "usearch"))

    path: Annotated[str, setting("One step between two types, such as user-item.")]
    dimensions: Annotated[int, setting("The vector length, half for each view.", ge=2, le=256, multiple_of=2)] = 128
    epochs: Annotated[int, setting("The maximum number of epochs.", ge=1, le=10_000)] = 10
    rate: Annotated[float, setting("Adam's learning rate, which decays to zero.", gt=0, le=1)] = 0.01
    validation: Annotated[float, setting("The fraction of links held out to select the epoch.", ge=0, le=0.5)] = 0.03
    views: Annotated[Literal["both", "attributes", "structure"], setting("The inputs of the encoders.")] = "both"
    reconstruction: Annotated[float, setting("Weight of the autoencoders' error.", ge=0, le=1000)] = 0.1
    first_order: Annotated[
        float, setting("Weight of the proximity of nodes with a common neighbour.", ge=0, le=1000)
    ] = 0.1
    correlation: Annotated[float, setting("Weight of the latent correlation of the two views.", ge=0, le=1000)] = 0.1
    inter_partition: Annotated[float, setting("Weight of predicting the links.", ge=0, le=1000)] = 1.0
    positives: Annotated[
        Literal["dynamic", "initial", "self"],
        setting("A node's positives: the nearest latents in each epoch, or those before training, or only itself."),
    ] = "dynamic"
    noise_power: Annotated[float, setting("Negatives are drawn by degree to this power.", ge=0, le=1)] = 0.0
    walks: Annotated[int, setting("Walks from each node. Default: from the network's size.", ge=1, le=10**6)] | None = (
        None
    )
    threads: Annotated[int, setting("Threads for walks. Only 1 is deterministic on a large job.", ge=1)] | None = None
    word2vec: Word2VecSetting = False

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        if not (self.reconstruction or self.first_order or self.correlation or self.inter_partition):
            raise UsageError("every loss has the weight 0, so there is nothing to learn")
        return self.fit_prepared(snapshot, self.prepare_data(snapshot, run), run)

    def prepare_data(self, snapshot: Snapshot, run: Run) -> BipartiteDataset:
        """Return the training data of `snapshot`, which is the same for every ablation.

        Raises `HinstreamError` unless `path` is one step between two types that has edges.
        """
        path = snapshot.path(self.path)
        if len(path.steps) > 1 or path.types[0] == path.types[1]:
            raise UsageError(f"biane needs one step between two different types, such as user-item; {path} is not")
        adjacency = snapshot.matrix(path).sign()
        if not adjacency.nnz:
            raise HinstreamError(f"there is no edge for {path} to learn from")
        require_memory(_NODE_BYTES * sum(adjacency.shape), f"the inputs and vectors of {sum(adjacency.shape):,} nodes")
        adjacency, validation = hold_out_links(adjacency, self.validation, run.rng)
        run.progress(0.0, "reading attributes")
        attributes, sources = zip(
            *(
                compute_attribute_inputs(snapshot, node_type, other_type, self.seed)
                for node_type, other_type in (path.types, path.types[::-1])
            ),
            strict=True,
        )
        if self.views == "attributes" and not any(sources):
            raise HinstreamError(f"neither side of {path} has attrs, text or other links; use --views both")
        structure = compute_structure_inputs(
            adjacency, self.walks, self.threads, run.rng, lambda fraction: run.progress(0.4 * fraction, "walking")
        )
        inputs = []
        for side, side_adjacency in enumerate((adjacency, adjacency.T.tocsr())):
            imputed = impute_attributes(attributes[side], side_adjacency, attributes[1 - side])
            inputs.append(np.stack([standardize_rows(imputed), standardize_rows(structure[side])]))
        return BipartiteDataset(adjacency, validation, inputs, list(sources))

    def fit_prepared(self, snapshot: Snapshot, dataset: BipartiteDataset, run: Run) -> Result:
        """Train on `dataset`, which `prepare_data` built from `snapshot`, and return the result."""
        from .model import Losses
        from .training import BiANETrainer

        views = self.views if any(dataset.sources) else "structure"
        if views != "both":
            dataset = dataset.select_view(int(views == "structure"))
        correlation = self.correlation if views == "both" else 0.0
        weights = Losses._make(map(float, (self.reconstruction, self.first_order, correlation, self.inter_partition)))
        trainer = BiANETrainer(dataset, run, weights, self.positives, self.noise_power)
        trained = trainer.train(self.dimensions // 2, self.epochs, self.rate)

        types = snapshot.path(self.path).types
        result = build_embedding_result(
            snapshot,
            dict(zip(types, map(LearnedVectors, trained.vectors, dataset.get_known_masks(), strict=True), strict=True)),
            run.rng,
            missing_reason="they have neither a link nor an attribute in use",
            word2vec=self.word2vec,
        )
        epochs = np.arange(1, len(trained.history) + 1)
        curves: dict[str, Any] = {
            name: (epochs, [epoch[name] for epoch in trained.history]) for name in trained.history[0]
        }
        result.metrics.update(epochs=len(epochs), best_epoch=trained.best_epoch, history=trained.history)
        if "validation_auc" in curves:
            result.metrics["validation_auc"] = trained.history[trained.best_epoch - 1]["validation_auc"]
        elif self.validation:
            result.notes.append("There are too few links to hold any out, so the last epoch is kept.")
        if not any(dataset.sources):
            result.notes.append("Neither side has attributes, so the vectors come from the links alone.")
        placeholder = "none of its own"
        origins = [
            [name, ", ".join(sources) or placeholder] for name, sources in zip(types, dataset.sources, strict=True)
        ]
        result.pictures.extend([Lines("Training", curves, "epoch"), Grid("Attributes", ["Side", "From"], origins)])
        return result
