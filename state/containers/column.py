"""A growable array with an undo log, on which every immutable view is built."""

import weakref
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ..compute.arrays import Array, copy_blocks, expand_ranges
from ..compute.hashing import hash_integer
from ..compute.jit import kernel
from ..compute.memory import allocate_zeros
from ..storage.serialization import Stored

_EMPTY = np.empty(0, np.int64)
_MAX_UNDO_FRACTION = 1 / 16


class _UndoLog:
    """The writes between one `freeze` and the next. Only views reference it strongly, so it is freed with them."""

    def __init__(self) -> None:
        self.entries: tuple[Array, Array] = _EMPTY, _EMPTY
        """Rows and their old values, oldest first. The pair is replaced atomically, so readers need no lock."""
        self.next_log: _UndoLog | None = None
        self.visible_size = self.entry_count = 0
        self.earlier_entry_count = 0
        """The entries of earlier logs on the same array, all of which the oldest view may keep alive."""
        self.view: weakref.ref[Any] | None = None
        self._buffers = self.entries

    def exceeds_limit(self, new_rows: Array) -> bool:
        if self.earlier_entry_count > self.visible_size:
            return True
        remaining = self.visible_size * _MAX_UNDO_FRACTION - self.entry_count
        return len(new_rows) > remaining and bool(np.count_nonzero(new_rows < self.visible_size) > remaining)

    def append(self, rows: Array, values: Array) -> None:
        start, end = self.entry_count, self.entry_count + len(rows)
        if end > len(self._buffers[0]):
            self._buffers = np.empty(2 * end, np.int64), np.empty((2 * end, *values.shape[1:]), values.dtype)
            if start:
                self._buffers[0][:start], self._buffers[1][:start] = self.entries
        self._buffers[0][start:end], self._buffers[1][start:end] = rows, values
        self.entries = self._buffers[0][:end], self._buffers[1][:end]
        self.entry_count = end


class Column(Stored):
    """An array with a row per slot. Rows that were never written equal `fill`.

    The writer modifies `data` in place. While a frozen view is alive, it first appends the old values to an undo log.
    The view reads the same memory and then applies the log, so neither blocks the other. A kernel may write to `data`
    after `record_undo` of those rows; one that reads the `data` of a view must check `is_overwritten`.

    >>> column = Column(np.int32, fill=-1)
    >>> column.put(np.array([1]), 7)
    >>> view = column.freeze()
    >>> column.put(np.array([1]), 8)
    >>> view.take(np.array([0, 1, 9])).tolist(), column.to_array().tolist()
    ([-1, 7, -1], [-1, 8])
    """

    STORED_NAME = "column"
    STORED_FIELDS = ("data", "size", "fill")

    _first_log: _UndoLog | None = None
    """Set on views only."""
    _current_log: weakref.ref[_UndoLog] | None = None
    """Set on the writer's column only."""

    def __init__(self, dtype: DTypeLike, width: int | None = None, fill: float = 0) -> None:
        self.data: Array = np.zeros((0,) if width is None else (0, width), dtype)
        self.size = 0
        self.fill = fill

    def grow(self, size: int) -> None:
        """Extend the column to at least `size` rows. `data` may be reallocated."""
        if size <= self.size:
            return
        if size > len(self.data):
            self._reallocate(size + size // 2 + 16)
        if self.fill:
            self.data[self.size : size] = self.fill
        self.size = size

    def reset(self, data: Array, size: int | None = None) -> None:
        """Replace the contents with the new array `data`, which must be zero past `size`. Views keep the old array."""
        self.data, self.size, self._current_log = data, len(data) if size is None else size, None

    def widen(self, dtype: DTypeLike) -> None:
        """Convert the column to the wider `dtype`."""
        if self.data.dtype != dtype:
            self._reallocate(len(self.data), dtype)

    def record_undo(self, rows: Array) -> None:
        """Log the values of `rows` before a direct write to `data`, and grow the column to include them."""
        if not len(rows):
            return
        self.grow(int(rows.max()) + 1)
        if (log := self._current_log and self._current_log()) and len(visible := rows[rows < log.visible_size]):
            log.append(visible, self.data.take(visible, axis=0))

    def prepare_write(self, rows: Array) -> None:
        """Call `record_undo` for `rows`, or copy `data` if that is cheaper than a long undo log."""
        log = self._current_log and self._current_log()
        if log and log.exceeds_limit(rows):
            self._reallocate(len(self.data))
        self.record_undo(rows)

    def put(self, rows: Array, values: Any) -> None:
        """Assign `values` to `rows`. Like `add` and `prepare_write`, this may reallocate `data`."""
        if len(rows):
            self.prepare_write(rows)
            self.data[rows] = values

    def add(self, rows: Array, amounts: Any) -> None:
        """Add `amounts` to `rows`, which may repeat."""
        self.prepare_write(rows)
        np.add.at(self.data, rows, np.asarray(amounts, self.data.dtype))

    def take(self, rows: Array) -> Array:
        """Return the values of `rows`: `fill` for a row past the end, and an arbitrary value for a negative one."""
        if not self.size:
            return self._make_filled(len(rows))
        try:
            values = self.data[: self.size].take(rows, axis=0)
        except IndexError:
            values, is_in_range = self._make_filled(len(rows)), rows < self.size
            values[is_in_range] = self.take(rows[is_in_range])
            return values
        if undo_entries := self._get_undo_entries():
            _apply_undo(rows, values, undo_entries)
        return values

    def take_blocks(self, starts: Array, lengths: Array, offsets: Array) -> Array:
        """Return the concatenated blocks with these `starts` and `lengths`, whose prefix sums are `offsets`."""
        values = np.empty(offsets[-1], self.data.dtype)
        copy_blocks(self.data, starts, lengths, values, offsets)
        if undo_entries := self._get_undo_entries():
            _apply_undo(expand_ranges(starts, offsets), values, undo_entries)
        return values

    @property
    def is_overwritten(self) -> bool:
        """Whether `data` may differ from this view. If not, all earlier direct reads of `data` were valid."""
        return bool(self._get_undo_entries())

    def to_array(self) -> Array:
        """Return all rows, for reading only: a copy from a view, and a slice of `data` from the writer's column."""
        if self._first_log is None:
            return self.data[: self.size]
        values = self.data[: self.size].copy()
        for rows, old_values in self._get_undo_entries():
            # Of several values for one row, numpy assigns the last.
            indices = np.flatnonzero(rows < self.size)[::-1]
            values[rows[indices]] = old_values[indices]
        return values

    def freeze(self) -> Self:
        if self._first_log is not None:
            return self
        log = self._current_log and self._current_log()
        if log is None or log.entry_count:
            previous, log = log, _UndoLog()
            if previous is not None:
                previous.next_log, log.earlier_entry_count = log, previous.earlier_entry_count + previous.entry_count
            self._current_log = weakref.ref(log)
        elif log.visible_size == self.size and (view := log.view and log.view()):
            # A small window writes to few columns, so the views of the others are reused.
            return view
        log.visible_size = self.size
        view = object.__new__(type(self))
        view.data, view.size, view.fill, view._first_log = self.data, self.size, self.fill, log
        log.view = weakref.ref(view)
        return view

    def get_stored_attributes(self) -> dict[str, Any]:
        return super().get_stored_attributes() | {"data": self.to_array()}

    def _make_filled(self, row_count: int) -> Array:
        values = np.zeros((row_count, *self.data.shape[1:]), self.data.dtype)
        if self.fill:
            values[:] = self.fill
        return values

    def _reallocate(self, capacity: int, dtype: DTypeLike | None = None) -> None:
        data = allocate_zeros((capacity, *self.data.shape[1:]), dtype or self.data.dtype)
        data[: self.size] = self.data[: self.size]
        self.reset(data, self.size)

    def _get_undo_entries(self) -> list[tuple[Array, Array]]:
        """Return the entries of each log since this view was frozen, newest log first."""
        # Call this after reading `data`: any write that the read observed has been logged by then.
        entries, log = [], self._first_log
        while log is not None:
            next_log = log.next_log
            if log.entry_count:
                entries.append(log.entries)
            log = next_log
        return entries[::-1]


class LazyColumn(Column):
    """A column that allocates nothing while all rows equal `fill`, for values that most networks never set.

    Use only `put` and `take`, because `data` ends at the last row that was set.
    """

    STORED_NAME = "lazy_column"

    def put(self, rows: Array, values: Any) -> None:
        if self.size or np.any(values != self.fill):
            super().put(rows, values)


def _apply_undo(rows: Array, values: Array, undo_entries: list[tuple[Array, Array]]) -> None:
    rows = rows.astype(np.int64, copy=False)
    for written_rows, old_values in undo_entries:
        first = _find_first_occurrences(rows, written_rows)
        is_written = first >= 0
        values[is_written] = old_values[first[is_written]]


@kernel
def _find_first_occurrences(rows: Array, written_rows: Array) -> Array:
    """Return the first index of each of `rows` in `written_rows`, or -1. The shorter array is hashed."""
    keys = rows if len(rows) < len(written_rows) else written_rows
    bit_count = 10
    while 1 << bit_count < 4 * len(keys):
        bit_count += 1
    table, first = np.full(1 << bit_count, -1, np.int64), np.full(1 << bit_count, -1, np.int64)

    def find_bucket(row: int) -> int:
        bucket = hash_integer(row, bit_count)
        while table[bucket] != -1 and table[bucket] != row:
            bucket = (bucket + 1) & (len(table) - 1)
        return bucket

    for row in keys:
        table[find_bucket(row)] = row
    for i in range(len(written_rows) - 1, -1, -1):
        bucket = find_bucket(written_rows[i])
        if table[bucket] != -1:
            first[bucket] = i
    indices = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        indices[i] = first[find_bucket(rows[i])]
    return indices
