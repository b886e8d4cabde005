"""Limits on the size of a record's events, which can be the cross product of its lists."""

import numpy as np

from ...state.compute.arrays import Array
from ...state.records.partial_versions import MAX_RECORD_BYTES
from .table import RecordTable

MAX_BLOCK_BYTES = 512 << 20
MAX_EXPANSION_RATIO = 256
"""Applies only in a block of records that exceeds `MAX_BLOCK_BYTES`."""


class ExpansionBudget:
    """Sums the size of each row's events before they are built, and rejects the rows that exceed a limit."""

    def __init__(self, table: RecordTable) -> None:
        self._table = table
        self._input_bytes, self._output_bytes = np.zeros(len(table)), np.zeros(len(table))
        self._is_admitted = np.ones(len(table), bool)

    def add_input(self, rows: Array, byte_counts: Array) -> None:
        """Add `byte_counts` to the input size of `rows`."""
        self._input_bytes += np.bincount(rows, byte_counts, len(self._table))

    def admit_output(self, rows: Array, byte_counts: Array) -> Array:
        """Charge `byte_counts` to `rows`. Return a mask of those that are still within the limits."""
        self._output_bytes += np.bincount(rows, byte_counts, len(self._table))
        self._reject_rows(self._output_bytes > MAX_RECORD_BYTES, f"{MAX_RECORD_BYTES >> 20} MiB of events")
        if self._output_bytes[self._is_admitted].sum() > MAX_BLOCK_BYTES:
            limit = (
                f"{MAX_EXPANSION_RATIO} times its size, among records that give {MAX_BLOCK_BYTES >> 20} MiB of events"
            )
            self._reject_rows(self._output_bytes > MAX_EXPANSION_RATIO * self._input_bytes, limit)
        return self._is_admitted[rows]

    def _reject_rows(self, mask: Array, limit: str) -> None:
        self._table.reject_rows(
            np.flatnonzero(mask & self._is_admitted), f"its lists expand to more than the limit of {limit}"
        )
        self._is_admitted &= ~mask
