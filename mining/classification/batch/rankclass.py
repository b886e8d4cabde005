"""`hinstream mine rankclass`."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from ....state.compute.arrays import Array
from ....state.snapshot import Matrix
from ...batch import Run, setting
from ...linalg.dense_products import multiply_dense
from ...linalg.matrices import compute_reciprocals, normalize_l1
from .class_priors import estimate_posteriors
from .label_propagation import LabelPropagation, PropagationResult
from .problem import PropagationProblem, ScoresByType

_EM_ROUNDS = 20
_MIN_LABELS_PER_CLASS = 10


class RankClass(LabelPropagation, frozen=True, kw_only=True):
    """Classify and rank the nodes of every type from a few labels.

    Each class propagates over its own copy of the network, in which the edges between its high-ranking nodes gain
    weight. From Ji, Han and Danilevsky, KDD 2011.
    """

    name: ClassVar[str] = "rankclass"
    example: ClassVar[dict[str, Any]] = {"labels": {"venue:db0": "db", "venue:ir0": "ir", "venue:ml0": "ml"}}

    rounds: Annotated[int, setting("The number of rounds, each of which is one hop.", ge=1, le=1000)] = 10
    sizes: Annotated[Literal["auto", "em"], setting("Class sizes: from the labels, or by the paper's EM.")] = "auto"

    def _classify(self, problem: PropagationProblem, run: Run) -> PropagationResult:
        ranks, allowed = self._propagate(problem, run, "propagating"), problem.allowed_classes
        if self.sizes == "em":
            posteriors = {
                name: scores * _estimate_class_sizes(scores * allowed[name]) for name, scores in ranks.items()
            }
        elif any(sum(problem.label_counts[name]) >= _MIN_LABELS_PER_CLASS * sum(allowed[name]) for name in ranks):
            propagate = partial(self._propagate, run=run, stage="validating")
            posteriors = estimate_posteriors(problem, ranks, propagate, run.rng)
        else:
            # A few labelled nodes have most of a class's rank, so only the others are compared.
            posteriors = {
                name: normalize_l1(ranks[name] * ~labels.any(axis=1, keepdims=True)) * problem.get_label_prior(name)
                for name, labels in problem.labels.items()
            }
        return PropagationResult(posteriors, ranks, self.rounds)

    def _propagate(self, problem: PropagationProblem, run: Run, stage: str) -> ScoresByType:
        """Return each class's ranks within each type."""
        ranks = initial = {name: normalize_l1(labels) for name, labels in problem.labels.items()}
        for index in range(self.rounds):
            boosts = {name: _compute_boosts(scores) if index else 0 * scores for name, scores in ranks.items()}
            new = {name: self.label_weight * scores for name, scores in initial.items()}
            for source, target, matrix in problem.relations:
                factors = 0.5**index, boosts[source], boosts[target]
                to_source, to_target = _propagate_relation(matrix, *factors, ranks[source], ranks[target])
                new[source] += self.link_weight * to_source
                new[target] += self.link_weight * to_target * (source != target)
            ranks = {name: normalize_l1(scores) for name, scores in new.items()}
            run.progress((index + 1) / self.rounds, stage)
        return ranks


def _compute_boosts(ranks: Array) -> Array:
    return np.sqrt(ranks * compute_reciprocals(ranks.max(axis=0, initial=0)))


def _propagate_relation(
    matrix: Matrix, base: float, left: Array, right: Array, rows: Array, columns: Array
) -> tuple[Array, Array]:
    """For each class, `S @ columns` and `S.T @ rows`, where S is `matrix * (base + outer(left, right))` normalized.

    S is a sum of two diagonal scalings of `matrix`, so no class needs a copy of it.
    """
    row_sums = base * matrix.sum(axis=1)[:, None] + left * multiply_dense(matrix, right)
    column_sums = base * matrix.sum(axis=0)[:, None] + right * multiply_dense(matrix.T, left)
    by_row, by_column = np.sqrt(compute_reciprocals(row_sums)), np.sqrt(compute_reciprocals(column_sums))
    del row_sums, column_sums
    rows, columns = by_row * rows, by_column * columns
    return (
        by_row * (base * multiply_dense(matrix, columns) + left * multiply_dense(matrix, right * columns)),
        by_column * (base * multiply_dense(matrix.T, rows) + right * multiply_dense(matrix.T, left * rows)),
    )


def _estimate_class_sizes(ranks: Array) -> Array:
    """Return maximum-likelihood class sizes by EM, treating `ranks` as the probability of a node given a class."""
    sizes = np.ones(ranks.shape[1])
    for _ in range(_EM_ROUNDS):
        sizes = normalize_l1(sizes * (compute_reciprocals(ranks @ sizes) @ ranks))
    return sizes
