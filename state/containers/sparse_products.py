"""Products of SciPy sparse matrices that respect the memory limit."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..compute.memory import has_memory, require_memory
from .sparse import split_by_cost

# A float64 value and an int64 index.
_ENTRY_BYTES = 16


def multiply_sparse(left: Any, right: Any, description: str, copy_count: float = 1) -> Any:
    """Return `left @ right`, or raise `MemoryLimitError` before allocating it unless `copy_count` copies fit."""
    left_rows, right_rows, entry_bytes = left.tocsr(), right.tocsr(), int(_ENTRY_BYTES * copy_count)
    term_offsets = np.concatenate([[0], np.cumsum(np.diff(right_rows.indptr)[left_rows.indices], dtype=np.int64)])
    row_bounds = np.minimum(np.diff(term_offsets[left_rows.indptr]), right.shape[1])
    if not has_memory(int(row_bounds.sum()) * entry_bytes):
        # The bound counts an entry once per term, so the entries are counted in chunks.
        entry_count = 0
        for start, end in pairwise(split_by_cost(row_bounds)):
            entry_count += (left_rows[start:end] @ right_rows).nnz
            require_memory(entry_count * entry_bytes, description)
    return left @ right
