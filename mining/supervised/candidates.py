"""Candidate generation: the selection of the pairs that a model scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from ...state.compute.arrays import Array
from ...state.snapshot import Matrix
from ..batch.model_serialization import stored_as
from ..linalg.matrices import compute_reciprocals, scale_matrix
from ..linalg.sparse_products import multiply_top_k, to_compact_csr


@dataclass(frozen=True)
class CandidateGenerator:
    """Selects candidates by a sum of pruned two-step walks, `first_steps @ second_steps`, except `known_links`."""

    first_steps: Matrix = stored_as("seeds")
    second_steps: Matrix = stored_as("reaches")
    known_links: Matrix = stored_as("known")

    @classmethod
    def from_walks(
        cls, walks: Sequence[tuple[Matrix, Matrix]], popular: Matrix, known_links: Matrix
    ) -> CandidateGenerator:
        """Concatenate `walks`, each a pair of step matrices.

        `popular` is one row of fallback scores, which fills the list of a node whose walks reach too few targets.
        """
        fallback_step = csr_array(np.full((known_links.shape[0], 1), 1e-9))
        first_steps, second_steps = zip(
            *walks, (fallback_step, scale_matrix(popular, compute_reciprocals(popular.sum(axis=1)))), strict=True
        )
        return cls(to_compact_csr(hstack(first_steps, "csr")), to_compact_csr(vstack(second_steps, "csr")), known_links)

    def generate_candidates(self, nodes: Array, candidate_count: int) -> Matrix:
        """Return a matrix with a row for each of `nodes`, and up to `candidate_count` entries in each row."""
        return multiply_top_k(self.first_steps[nodes], self.second_steps, candidate_count, self.known_links[nodes])
