"""Metrics that compare two partitions."""

import numpy as np
from scipy.sparse import csr_array

from ...state.compute.arrays import Array


def build_contingency_table(first: Array, second: Array, shape: tuple[int, int] | None = None) -> Array:
    """Return the item count of each pair of groups in `first` and `second`, as an array of `shape`.

    Items with a negative group in either partition are skipped.
    """
    mask = (first >= 0) & (second >= 0)
    shape = shape or (int(first.max(initial=0)) + 1, int(second.max(initial=0)) + 1)
    return csr_array((np.ones(mask.sum(), np.int64), (first[mask], second[mask])), shape).toarray()


def compute_nmi(first: Array, second: Array) -> float:
    """Return the mutual information of `first` and `second`, divided by the geometric mean of their entropies.

    It is 1 for equal partitions, and 0 for independent ones or if either has a single group.

    >>> first = np.array([0, 0, 1, 1])
    >>> compute_nmi(first, np.array([1, 1, 0, 0])), compute_nmi(first, np.array([0, 1, 0, 1]))
    (1.0, 0.0)
    """
    counts = build_contingency_table(first, second)
    first_entropy, second_entropy = _compute_entropy(counts.sum(axis=1)), _compute_entropy(counts.sum(axis=0))
    return (
        float(
            np.clip(
                (first_entropy + second_entropy - _compute_entropy(counts)) / np.sqrt(first_entropy * second_entropy),
                0,
                1,
            )
        )
        if first_entropy and second_entropy
        else 0.0
    )


def _compute_entropy(counts: Array) -> float:
    # Every clustering compares its initial partitions by NMI. scikit-learn's takes four times as long, plus 0.5 s of
    # imports.
    from scipy.special import entr

    return float(entr(counts[counts > 0] / counts.sum()).sum())
