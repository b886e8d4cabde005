"""The input of GNetMine and RankClass."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array
from ....state.snapshot import Matrix
from ...linalg.matrices import normalize_l1
from .class_sets import find_allowed_classes

type ScoresByType = dict[str, Array]
"""By type, a row for each node and a column for each class."""


class RelationMatrix(NamedTuple):
    """The adjacency matrix of an edge type. It is symmetric if `source` equals `target`."""

    source: str
    target: str
    matrix: Matrix


@dataclass(frozen=True)
class PropagationProblem:
    """The relations to propagate along, and the observed labels."""

    relations: list[RelationMatrix]
    labels: ScoresByType
    """One-hot, and zero for a node without a label."""

    @cached_property
    def label_counts(self) -> dict[str, Array]:
        return {name: labels.sum(axis=0) for name, labels in self.labels.items()}

    @cached_property
    def allowed_classes(self) -> dict[str, Array]:
        """For each type, a mask of the classes that its nodes can get."""
        return find_allowed_classes(self.label_counts, (relation[:2] for relation in self.relations))

    def get_label_prior(self, node_type: str) -> Array:
        """Return each allowed class's fraction of the labels of `node_type`, smoothed toward that of all types."""
        allowed = self.allowed_classes[node_type]
        pooled = normalize_l1(np.sum([*self.label_counts.values()], axis=0) * allowed)
        return normalize_l1(self.label_counts[node_type] + allowed.sum() * pooled)
