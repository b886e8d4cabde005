"""BiANE's data set: training links, validation pairs, and the inputs of both sides."""

from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array, compute_row_indices
from ....state.snapshot import Matrix

_MIN_HELD_OUT, _MAX_HELD_OUT = 100, 5000


class BipartiteDataset(NamedTuple):
    """The training data of BiANE."""

    adjacency: Matrix
    validation: tuple[Array, Array] | None
    """Pairs, as (side, pair), and whether each is a link."""
    inputs: list[Array]
    """For each side: (view, node, WIDTH)."""
    sources: list[list[str]]
    """For each side: the names of its attribute sources."""

    def get_known_masks(self) -> list[Array]:
        """Return, for each side, a mask of the nodes that have a link or an attribute."""
        return [
            inputs.any(axis=(0, 2)) | (self.adjacency.sum(axis=1 - index) > 0)
            for index, inputs in enumerate(self.inputs)
        ]

    def select_view(self, view: int) -> BipartiteDataset:
        """Return a copy in which both encoders read `view`, so that the vector length is unchanged."""
        return self._replace(inputs=[side[[view, view]] for side in self.inputs])


def hold_out_links(
    adjacency: Matrix, fraction: float, rng: np.random.Generator
) -> tuple[Matrix, tuple[Array, Array] | None]:
    """Split `adjacency` into training links and validation pairs: `fraction` of the links, and as many negatives.

    The pairs are `None` if they are too few. Every node keeps a link, since the final vectors are not retrained.
    """
    ends, order = np.stack([compute_row_indices(adjacency.indptr), adjacency.indices]), rng.permutation(adjacency.nnz)
    required = np.concatenate([np.unique(side[order], return_index=True)[1] for side in ends])
    held_out = np.delete(order, required)
    held_out = rng.permutation(held_out)[: min(int(fraction * adjacency.nnz), _MAX_HELD_OUT)]
    if len(held_out) < _MIN_HELD_OUT:
        return adjacency, None
    negatives = np.stack([rng.choice(np.unique(side), len(held_out)) for side in ends])
    negatives = negatives[:, adjacency[negatives[0], negatives[1]] == 0]
    if negatives.shape[1] < _MIN_HELD_OUT // 2:
        return adjacency, None
    training = adjacency.copy()
    training.data[held_out] = 0
    training.eliminate_zeros()
    return training, (
        np.hstack([ends[:, held_out], negatives]),
        np.arange(len(held_out) + negatives.shape[1]) < len(held_out),
    )
