"""`hinstream mine gnetmine`."""

from typing import Annotated, Any, ClassVar

import numpy as np

from ...batch import Run, setting
from ...linalg.dense_products import multiply_dense
from ...linalg.matrices import normalize_l1, normalize_symmetric
from .class_priors import estimate_posteriors
from .label_propagation import LabelPropagation, PropagationResult
from .problem import PropagationProblem, ScoresByType

_CONVERGENCE_TOLERANCE = 1e-4


class GNetMine(LabelPropagation, frozen=True, kw_only=True):
    """Classify the nodes of every type from a few labels, by graph regularization.

    Relations have equal weight, whatever their edge counts. From Ji, Sun, Danilevsky, Han and Gao, ECML PKDD 2010.
    """

    name: ClassVar[str] = "gnetmine"
    example: ClassVar[dict[str, Any]] = {"labels": {"venue:db0": "db", "venue:ir0": "ir", "venue:ml0": "ml"}}

    rounds: Annotated[int, setting("The maximum number of rounds.", ge=1, le=100_000)] = 100

    def _classify(self, problem: PropagationProblem, run: Run) -> PropagationResult:
        scores, round_count = self._propagate(problem, run, "propagating")
        posteriors = estimate_posteriors(
            problem, scores, lambda training: self._propagate(training, run, "validating")[0], run.rng
        )
        ranks = {name: normalize_l1(matrix) for name, matrix in scores.items()}
        return PropagationResult(posteriors, ranks, round_count)

    def _propagate(self, problem: PropagationProblem, run: Run, stage: str) -> tuple[ScoresByType, int]:
        """Return the scores that minimize the paper's objective, and the number of rounds."""
        incoming = {name: [] for name in problem.labels}
        for source, target, matrix in problem.relations:
            transition = normalize_symmetric(matrix)
            incoming[source].append((transition, target))
            incoming[target].append((transition.T, source))
        scores, round_count, nonzero_count = dict(problem.labels), 0, 0
        while round_count < self.rounds:
            round_count, change = round_count + 1, 0.0
            # Gauss-Seidel updates, type by type, reach the same minimum in about half the rounds.
            for name, transitions in incoming.items():
                new = self.label_weight * problem.labels[name]
                for transition, other in transitions:
                    new += self.link_weight * multiply_dense(transition, scores[other])
                new /= self.link_weight * len(transitions) + self.label_weight
                change, scores[name] = change + np.abs(new - scores[name]).sum(), new
            previous_count, nonzero_count = nonzero_count, sum(map(np.count_nonzero, scores.values()))
            if nonzero_count == previous_count and change <= _CONVERGENCE_TOLERANCE * sum(map(np.sum, scores.values())):
                break
            run.progress(round_count / self.rounds, stage)
        return scores, round_count
