"""Simple and authority ranking of a bi-typed network (Sun et al., EDBT 2009)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...state import MetaPath
from ...state.compute.arrays import Array
from ...state.graph.nodes import WORD
from ...state.snapshot import Matrix, Snapshot
from ..linalg.matrices import normalize_l1

RankingMethod = Literal["authority", "simple"]

ALPHA = 0.95
DAMPING = 0.5


@dataclass(frozen=True)
class BiTypedNetwork:
    """A weighted adjacency matrix from targets to attributes, with optional links among the attributes."""

    adjacency: Matrix
    peers: Matrix | None = None
    """Attributes by their shared neighbours: `peers @ peers.T` without its diagonal links the attributes."""
    alpha: float = ALPHA
    damping: float = DAMPING
    """Prevents all authority from converging to the densest subnetwork, as it does at 1. A node propagates its rank to
    this power, and only this fraction of each rank comes from links. The rest is the simple rank, as in PageRank's
    restart."""

    @classmethod
    def from_path(
        cls, snapshot: Snapshot, path: MetaPath, alpha: float = ALPHA, damping: float = DAMPING
    ) -> BiTypedNetwork:
        """Build the network of the two ends of `path` in `snapshot`.

        If `alpha` is below 1, attributes are linked by the nodes that they share on the last step, as co-authors are.
        """
        has_peers = len(path.steps) > 1 and alpha < 1 and path.types[-1] != WORD
        return cls(
            snapshot.matrix(path), snapshot.matrix(path.reversed().steps[0]) if has_peers else None, alpha, damping
        )

    def compute_ranks(self, members: Array, method: RankingMethod, rounds: int) -> tuple[Array, Array]:
        """Return the ranks of targets and attributes by `method`, after `rounds` iterations for `authority`.

        Each column of `members` is the indicator of one subnetwork's targets, and gives one column of ranks.

        >>> from scipy.sparse import csr_array
        >>> links = csr_array([[3.0, 1.0], [0.0, 4.0]])
        >>> [ranks.ravel().tolist() for ranks in BiTypedNetwork(links).compute_ranks(np.ones((2, 1)), "simple", 0)]
        [[0.5, 0.5], [0.375, 0.625]]
        """
        targets = normalize_l1(members * self.adjacency.sum(axis=1)[:, None])
        attributes = normalize_l1(self.adjacency.T @ members)
        in_subnetwork = attributes > 0
        target_restart, attribute_restart = (1 - self.damping) * targets, (1 - self.damping) * attributes
        self_weights = None if self.peers is None else self.peers.power(2).sum(axis=1)[:, None]
        for _ in range(rounds if method == "authority" else 0):
            incoming = self.adjacency.T @ targets**self.damping
            if self.peers is not None:
                outgoing = attributes**self.damping
                from_peers = np.maximum(self.peers @ (self.peers.T @ outgoing) - self_weights * outgoing, 0)
                incoming = self.alpha * incoming + (1 - self.alpha) * from_peers * in_subnetwork
            attributes = attribute_restart + self.damping * normalize_l1(incoming)
            targets = target_restart + self.damping * normalize_l1(
                members * (self.adjacency @ attributes**self.damping)
            )
        return targets, attributes
