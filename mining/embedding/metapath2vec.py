"""`hinstream mine metapath2vec`."""

from math import ceil
from typing import Annotated, Any, ClassVar

import numpy as np

from ...state import HinstreamError, MetaPath, UsageError
from ...state.compute.arrays import Array, compute_offsets
from ...state.snapshot import Snapshot
from ..batch import Algorithm, Result, Run, setting
from ..batch.model_serialization import deserialize_model
from .skipgram import SkipGram, SkipGramWeights
from .vectors import EmbeddingModel, LearnedVectors, Word2VecSetting, build_embedding_result
from .walks import WalkGraph, WalkPlan

STEPS_PER_NODE = 300
_MIN_STEPS, _PUBLISHED_WALKS = 2_000_000, 1000
# In a rerun, known nodes get this fraction of their walks, and this fraction of the learning rate.
_RERUN_WALKS, _RERUN_RATE = 0.2, 0.5
_DIVERGENCE_THRESHOLD = 1e4


class Metapath2Vec(Algorithm, frozen=True, kw_only=True):
    """Learn a vector for each node from walks that repeat a meta-path.

    Nodes that co-occur in walks get similar vectors. With --plus-plus (metapath2vec++), negative samples have the type
    of the predicted node. A rerun starts from the previous run's vectors. From Dong, Chawla and Swami, KDD 2017.
    """

    name: ClassVar[str] = "metapath2vec"
    example: ClassVar[dict[str, Any]] = {"path": "author-paper-venue-paper-author", "walks": 10, "dimensions": 16}

    path: Annotated[str, setting("A meta-path that ends on its first type.")]
    plus_plus: Annotated[bool, setting("Draw negatives from the type of the node to predict.")] = False
    weighted: Annotated[bool, setting("Follow an edge in proportion to its weight.")] = True
    dimensions: Annotated[int, setting("The length of a vector.", ge=2, le=1024)] = 128
    walks: Annotated[int, setting("Walks from each node. Default: from the network's size.", ge=1, le=10**6)] | None = (
        None
    )
    length: Annotated[int, setting("Nodes in a walk.", ge=2, le=10_000)] = 100
    window: Annotated[int, setting("The context size on each side of a node.", ge=1, le=50)] = 7
    negatives: Annotated[int, setting("Negative samples for each window.", ge=1, le=50)] = 5
    rate: Annotated[float, setting("The initial learning rate. Default: from the step count.", gt=0, le=0.1)] | None = (
        None
    )
    subsample: Annotated[float, setting("Subsample nodes above this fraction of visits; 0: none.", ge=0, le=1)] = 1e-3
    threads: Annotated[int, setting("Only 1 is deterministic. Default: all, on a large job.", ge=1)] | None = None
    word2vec: Word2VecSetting = False

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        path = snapshot.path(self.path)
        if path.types[0] != path.types[-1]:
            round_trip = MetaPath(path.steps + path.reversed().steps)
            raise UsageError(
                f"walks repeat the path, so it must end on its first type; {path} does not, {round_trip} would"
            )
        types = list(dict.fromkeys(path.types))
        type_offsets = compute_offsets(np.array([snapshot.count_nodes(name) for name in types]))
        rows = {name: slice(type_offsets[index], type_offsets[index + 1]) for index, name in enumerate(types)}
        steps = [step if self.weighted else step.sign() for step in snapshot.steps(path)]
        graph = WalkGraph.from_steps(steps, [rows[name].start for name in path.types[:-1]])
        weights = SkipGramWeights(type_offsets[-1], self.dimensions, run.rng)
        is_known, is_trained, notes = self._load_previous_vectors(snapshot, rows, weights, run.previous)
        plan, rate = self._plan_walks(graph, snapshot.count_nodes(types[0]), is_known, run.rng)
        trainer = SkipGram(self.window, self.negatives, rate, self.subsample, self.threads)
        noise_offsets = type_offsets if self.plus_plus else type_offsets[[0, -1]]
        visits, dead_end_count = trainer.train(
            plan, weights, noise_offsets, lambda fraction: run.progress(0.95 * fraction, "walking")
        )
        if not np.abs(weights.vectors).max() < _DIVERGENCE_THRESHOLD:
            raise HinstreamError(f"training diverged; try a --rate below {rate:g}")
        if dead_end_count:
            notes.append(f"{dead_end_count:,} of {plan.walk_count:,} walks ended early, at a node without a next step.")
        has_vector = is_trained | (visits > 0)
        result = build_embedding_result(
            snapshot,
            {
                name: LearnedVectors(weights.vectors[type_rows], has_vector[type_rows], weights.contexts[type_rows])
                for name, type_rows in rows.items()
            },
            run.rng,
            missing_reason="no walk visited them",
            word2vec=self.word2vec,
        )
        result.metrics.update(
            walks=plan.walk_count, steps=visits.sum(), dead_ends=dead_end_count, inherited=is_trained.sum(), rate=rate
        )
        result.notes.extend(notes)
        return result

    def _load_previous_vectors(
        self, snapshot: Snapshot, rows: dict[str, slice], weights: SkipGramWeights, previous: Result | None
    ) -> tuple[Array, Array, list[str]]:
        """Copy the vectors of `previous` into `weights`. Return masks of its known and trained rows, and notes."""
        is_known, is_trained = np.zeros((2, len(weights.vectors)), bool)
        if previous is None:
            return is_known, is_trained, []
        by_type = deserialize_model(EmbeddingModel, previous.model).by_type if "embedding" in previous.model else {}
        for name, saved in by_type.items():
            if name in rows and saved.contexts is not None and saved.vectors.shape[1] == self.dimensions:
                indices, missing_indices = snapshot.numbers(name, saved.keys), snapshot.numbers(name, saved.missing)
                copied_rows = rows[name].start + indices[indices >= 0]
                weights.vectors[copied_rows] = saved.vectors[indices >= 0]
                weights.contexts[copied_rows] = saved.contexts[indices >= 0]
                is_known[copied_rows] = is_trained[copied_rows] = is_known[
                    rows[name].start + missing_indices[missing_indices >= 0]
                ] = True
        note = "The previous run has no vectors of this length for these nodes, so none were reused."
        return is_known, is_trained, [] if is_trained.any() else [note]

    def _plan_walks(
        self, graph: WalkGraph, first_type_size: int, is_known: Array, rng: np.random.Generator
    ) -> tuple[WalkPlan, float]:
        """Return the walk plan and the initial learning rate."""
        states = graph.find_nonterminal_states()
        starts = states[states < first_type_size]
        if not len(starts):
            raise HinstreamError(f"no walk can start: there is no edge for the first step of {self.path}")
        nodes, state_indices = np.unique(graph.rows[states], return_index=True)
        walks_per_start = self.walks or compute_default_walk_count(len(nodes), len(starts), self.length)
        walk_count = walks_per_start * len(starts)
        rate = self.rate or compute_default_rate(walk_count * self.length / len(nodes))
        if is_known.any():
            rate *= 1 - (1 - _RERUN_RATE) * is_known[nodes].mean()
            # Walks also start at each new node of any type, as many as the mean for a node in a first run.
            new_starts = states[state_indices[~is_known[nodes]]]
            known_starts = np.resize(rng.permutation(starts), ceil(_RERUN_WALKS * walk_count))
            starts = np.concatenate([known_starts, np.repeat(new_starts, ceil(walk_count / len(nodes)))])
            walk_count = len(starts)
        return WalkPlan(graph, rng.permutation(starts), walk_count, self.length, int(rng.integers(2**62))), rate


def compute_default_walk_count(node_count: int, start_count: int, length: int) -> int:
    """Return the number of walks of `length` nodes from each of `start_count` nodes.

    It gives each of `node_count` nodes `STEPS_PER_NODE` steps, or more on a network where that costs only seconds.

    >>> compute_default_walk_count(60_000, 30_000, 100), compute_default_walk_count(10, 5, 100)
    (6, 1000)
    """
    min_steps = min(_MIN_STEPS, _PUBLISHED_WALKS * start_count * length)
    return ceil(max(STEPS_PER_NODE * node_count, min_steps) / (start_count * length))


def compute_default_rate(steps_per_node: float) -> float:
    """Return word2vec's rate of 0.025 for many `steps_per_node`, and up to 0.05 for few, to avoid underfitting."""
    return float(np.clip(0.03 * (STEPS_PER_NODE / steps_per_node) ** 0.25, 0.025, 0.05))
