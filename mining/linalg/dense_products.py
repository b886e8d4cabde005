"""Products of a sparse matrix and a dense matrix that exceeds the CPU cache."""

import numpy as np

from ...state.compute.arrays import Array
from ...state.compute.jit import kernel, prefetch
from ...state.snapshot import Matrix
from .matrices import CsrArrays

CACHE_BYTES = 4 << 20
_PREFETCH_DISTANCE = 24


def multiply_dense(matrix: Matrix, dense: Array) -> Array:
    """Return `matrix @ dense`, summed in scipy's order. Raises `ValueError` if the shapes or the format do not match.

    scipy has a cache miss for each entry of `matrix`; the kernel prefetches the dense rows.
    """
    is_csr, width = matrix.format == "csr", dense.shape[1]
    if 8 * width * matrix.shape[is_csr] <= CACHE_BYTES or not matrix.dtype == dense.dtype == np.float64:
        return matrix @ dense
    if len(dense) != matrix.shape[1] or matrix.format not in ("csr", "csc"):
        raise ValueError(f"cannot multiply a {matrix.format} matrix of {matrix.shape} by {dense.shape}")
    product = np.zeros((matrix.shape[0], width))
    _add_product(CsrArrays.from_matrix(matrix), is_csr, dense.ravel(), product.ravel(), width)
    return product


@kernel
def _add_product(matrix: CsrArrays, is_csr: bool, dense: Array, product: Array, width: int) -> None:
    offsets, indices, values = matrix
    scattered, last_entry = dense if is_csr else product, len(indices) - 1
    for major_index in range(len(offsets) - 1):
        for entry in range(offsets[major_index], offsets[major_index + 1]):
            prefetch_offset = width * np.int64(indices[np.uint64(min(entry + _PREFETCH_DISTANCE, last_entry))])
            prefetch(scattered, prefetch_offset)
            prefetch(scattered, prefetch_offset + width - 1)
            major_offset = np.uint64(width * major_index)
            minor_offset = np.uint64(width * np.int64(indices[np.uint64(entry)]))
            target, source = (major_offset, minor_offset) if is_csr else (minor_offset, major_offset)
            value = values[np.uint64(entry)]
            for k in range(np.uint64(width)):
                product[target + k] += value * dense[source + k]
