"""The EM steps of a multinomial mixture over a sparse matrix of counts."""

from typing import NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.jit import kernel
from ...state.snapshot import Matrix
from ..linalg.matrices import CsrArrays

MIN_PROBABILITY = 1e-300


class _FactorPair(NamedTuple):
    """Arrays with a row for each row (`outer`) and for each column (`inner`) of the stored matrix."""

    outer: Array
    inner: Array


class CountMatrix:
    """A count matrix, stored along its longer axis.

    That axis's factors are read sequentially, so only those of the shorter axis need to fit the CPU cache.
    """

    def __init__(self, matrix: Matrix) -> None:
        self._is_transposed = matrix.shape[1] > matrix.shape[0]
        self._matrix = matrix.T.tocsr() if self._is_transposed else matrix
        self._max_row_length = int(np.diff(self._matrix.indptr).max(initial=0))

    def compute_gradients(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Return the log-likelihood's gradients `S @ right` and `S.T @ left`, where `S = counts / (left @ right.T)`."""
        factors = _FactorPair(*map(np.ascontiguousarray, (right, left) if self._is_transposed else (left, right)))
        gradients = _FactorPair(np.zeros(factors.outer.shape), np.zeros(factors.inner.shape))
        _add_gradients(CsrArrays.from_matrix(self._matrix), factors, gradients, self._max_row_length)
        return (gradients.inner, gradients.outer) if self._is_transposed else (gradients.outer, gradients.inner)


@kernel
def update_factors(factors: Array, gradients: Array) -> Array:
    """Return `normalize_l1(factors * gradients)`, which overwrites `gradients`."""
    sums = np.zeros(gradients.shape[1])
    for row in range(len(gradients)):
        for k in range(len(sums)):
            gradients[row, k] *= factors[row, k]
            sums[k] += gradients[row, k]
    for k in range(len(sums)):
        sums[k] = 1 / sums[k] if sums[k] > 0 else 0
    for row in range(len(gradients)):
        for k in range(len(sums)):
            gradients[row, k] *= sums[k]
    return gradients


@kernel
def _add_gradients(matrix: CsrArrays, factors: _FactorPair, gradients: _FactorPair, max_row_length: int) -> None:
    offsets, columns, counts = matrix
    outer, inner = factors
    outer_gradient, inner_gradient = gradients
    width, ratios = np.uint64(outer.shape[1]), np.empty(max_row_length)
    for row in range(np.uint64(len(outer))):
        start, length = np.uint64(offsets[row]), np.uint64(offsets[row + np.uint64(1)] - offsets[row])
        # Separate loops keep the latency of the division out of the sums.
        for index in range(length):
            column, probability = np.uint64(columns[start + index]), 0.0
            for k in range(width):
                probability += outer[row, k] * inner[column, k]
            ratios[index] = counts[start + index] / max(probability, MIN_PROBABILITY)
        for index in range(length):
            column, ratio = np.uint64(columns[start + index]), ratios[index]
            for k in range(width):
                outer_gradient[row, k] += ratio * inner[column, k]
                inner_gradient[column, k] += ratio * outer[row, k]
