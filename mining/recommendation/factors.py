"""Non-negative matrix factorization of a product of sparse matrices, without computing the product."""

from collections.abc import Sequence

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.memory import require_memory
from ...state.snapshot import Matrix
from ..linalg.matrices import normalize_l2

_ROUNDS = 15
# A float32 factor, and the four temporary copies of an update.
_FACTOR_BYTES = 20
_EPSILON = 1e-12


def factorize_chain(
    chain: Sequence[Matrix], rank: int, rng: np.random.Generator, initial_right: Array | None = None
) -> tuple[Array, Array]:
    """Return U, V >= 0 of `rank` columns, with `U @ V.T` close to the product of `chain`. V's columns have unit norm.

    It uses hierarchical alternating least squares (Cichocki and Phan, 2009), from `initial_right` for V if given.
    Raises `MemoryLimitError` if the factors do not fit.
    """
    row_count = chain[0].shape[0] + chain[-1].shape[1]
    require_memory(_FACTOR_BYTES * row_count * rank, f"{rank} factors for each of {row_count:,} nodes")
    transposed_chain = [matrix.T.tocsr() for matrix in reversed(chain)]
    # Only non-empty rows consume random numbers, so that nodes without links cannot change the result.
    is_nonempty = np.diff(transposed_chain[0].indptr) > 0
    right = np.zeros((len(is_nonempty), rank), np.float32)
    right[is_nonempty] = rng.random((is_nonempty.sum(), rank)) ** 8
    if initial_right is not None:
        right = (normalize_l2(initial_right.T).T + 0.01 * normalize_l2(right.T).T).astype(np.float32)
    left = _multiply_chain(chain, right)
    left *= np.vdot(left, left) / max(np.vdot(left.T @ left, right.T @ right), _EPSILON)
    for _ in range(_ROUNDS):
        right = _update_factor(right, _multiply_chain(transposed_chain, left), left.T @ left)
        left = _update_factor(left, _multiply_chain(chain, right), right.T @ right)
    norms = np.linalg.norm(right, axis=0)
    return np.ascontiguousarray(left * norms), np.ascontiguousarray(right / np.maximum(norms, _EPSILON))


def compute_row_dots(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """Return the entries `(rows[i], columns[i])` of the dense product `left @ right.T`."""
    return np.einsum("pk,pk->p", left[rows], right[columns])


def _multiply_chain(chain: Sequence[Matrix], dense: Array) -> Array:
    for matrix in reversed(chain):
        dense = matrix @ dense
    return dense


def _update_factor(factor: Array, projection: Array, gram: Array) -> Array:
    factor, projection = np.asfortranarray(factor), np.asfortranarray(projection)
    for k in range(len(gram)):
        factor[:, k] = np.maximum(factor[:, k] + (projection[:, k] - factor @ gram[k]) / max(gram[k, k], _EPSILON), 0)
    return factor
