"""Implicit feedback from users to items, and its split into training and held-out links."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...state import UsageError
from ...state.compute.arrays import Array
from ...state.metapaths.metapath import MetaPath, Step
from ...state.metapaths.node_index import EdgeType, TimedEdges
from ...state.snapshot import Matrix, Snapshot
from ...state.time.duration import MAX_TIME, MIN_TIME
from ..linalg.sparse_products import to_compact_csr
from ..linalg.top_k import compute_row_positions
from ..supervised.path_search import share_edges
from ..supervised.temporal_split import TimedLinks, TrainingGraph

_HELD_OUT_FRACTION = 0.2


@dataclass(frozen=True)
class Feedback:
    """`links` are sorted by user, newest first. Meta-paths read the feedback from `links`, never from `graph`."""

    path: MetaPath
    links: TimedLinks
    graph: TrainingGraph

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, path: MetaPath, rng: np.random.Generator) -> Feedback:
        """Return the feedback along `path` in `snapshot`. `rng` orders links that have equal times or none."""
        links = TimedLinks.from_path(snapshot, path)
        return cls(
            path,
            links.select_rows(np.lexsort((rng.random(len(links.time)), -links.time, links.source))),
            TrainingGraph(snapshot),
        )

    @cached_property
    def matrix(self) -> Matrix:
        """The binary matrix of users by items."""
        return self.links.to_matrix()

    @property
    def recency(self) -> Array:
        """For each link, the number of newer links of the same user."""
        return compute_row_positions(self.links.source)

    def split_at_time(self, split_time: int) -> tuple[Feedback, Matrix]:
        """Return the feedback before `split_time`, and the matrix of the later links."""
        is_early = self.links.time < split_time
        return Feedback(
            self.path, self.links.select_rows(is_early), TrainingGraph(self.graph.snapshot, split_time)
        ), self.links.select_rows(~is_early).to_matrix()

    def hold_out_latest(self) -> tuple[Feedback, Matrix]:
        """Return the feedback without each user's latest 20% of links, and the matrix of those. A user keeps one link.

        The user's other edges from that time on are removed too: a view on the day of a purchase would leak it.
        """
        counts = np.bincount(self.links.source)[self.links.source]
        is_held_out = self.recency < np.minimum(np.ceil(_HELD_OUT_FRACTION * counts - 1e-9), counts - 1)
        held_out, user_type = self.links.select_rows(is_held_out), self.path.types[0]
        split_times, is_dated = np.full(self.links.shape[0], MAX_TIME), held_out.time > MIN_TIME
        np.minimum.at(split_times, held_out.source[is_dated], held_out.time[is_dated])

        def select_earlier_edges(edge_type: EdgeType, edges: TimedEdges) -> Array:
            mask = np.ones(len(edges.src), bool)
            for node_type, ends in (edge_type.source, edges.src), (edge_type.target, edges.dst):
                if node_type == user_type:
                    mask &= edges.since < split_times[ends]
            return mask

        return Feedback(
            self.path,
            self.links.select_rows(~is_held_out),
            TrainingGraph(self.graph.snapshot.keeping(select_earlier_edges)),
        ), held_out.to_matrix()

    def is_independent(self, step: Step) -> bool:
        """Return whether `step` uses none of the edges of the feedback path."""
        return not any(
            share_edges(self.graph.snapshot, step, feedback_step)
            for feedback_step in self.path.steps + self.path.reversed().steps
        )

    def get_step_matrices(self, path: MetaPath) -> list[Matrix]:
        """Return the step matrices of `path`, with `matrix` for each traversal of the feedback path.

        Raises `UsageError` if `path` traverses only part of the feedback path.
        """
        matrices, steps, length = [], path.steps, len(self.path.steps)
        while steps:
            if self.is_independent(steps[0]):
                matrices.append(self.graph.get_step_matrix(steps[0]))
                steps = steps[1:]
                continue
            if self._starts_with_path(steps, self.path):
                matrices.append(self.matrix)
            elif self._starts_with_path(steps, self.path.reversed()):
                matrices.append(to_compact_csr(self.matrix.T))
            else:
                raise UsageError(f"feature: {path} follows only part of {self.path}, which would reveal held-out links")
            steps = steps[length:]
        return matrices

    def _starts_with_path(self, steps: tuple[Step, ...], path: MetaPath) -> bool:
        step_pairs = zip(steps, path.steps, strict=False)
        return len(steps) >= len(path.steps) and all(share_edges(self.graph.snapshot, *pair) for pair in step_pairs)
