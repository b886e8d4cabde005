"""Validated events in columnar form, as the network applies them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ..compute.arrays import Array
from ..containers.strings import Strings

_UNSET: Any = None


class EventKind(IntEnum):
    NODE = 0
    EDGE = 1
    TEXT = 2
    LABEL = 3
    RECORD = 4
    """Deletes all edges of one record."""
    REPLACE = 5
    """The header of one version of a record, whose events follow it. Only `RecordVersions` applies it."""
    ERASE = 6
    """Removes a node regardless of timestamps, and blocks its id. Only `apply_erasures` applies it."""
    REJECTED = 7
    """A placeholder that keeps a rejected event in order, so that it is reported in the right window."""


@dataclass(frozen=True)
class Updates:
    """One row per event, in order of arrival."""

    kind: Array
    delete: Array
    node: Strings
    """The node, or an edge's source."""
    dst: Strings
    tag: Strings
    """An edge's relation, a text's field or a label's class."""
    record: Strings
    body: Strings
    """A node's name, or a text."""
    attrs: Strings
    """A JSON object."""
    weight: Array
    ts: Array
    since: Array
    arrival: Array
    """Breaks ties in `ts` before the row order does, for sources whose replays differ in order."""
    is_undated: Array
    """The event had no timestamp, so it never expires."""
    is_from_file: Array = _UNSET
    """`arrival` is the rank of the event's file, even if it is 0."""
    is_reread: Array = _UNSET
    """The event's file is being read again, so `ts` is that of the first read, even if `is_undated`."""

    def __post_init__(self) -> None:
        for name in "is_from_file", "is_reread":
            if getattr(self, name) is _UNSET:
                object.__setattr__(self, name, np.zeros(len(self.kind), bool))

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: slice | Array) -> Self:
        def take_rows(column: Array | Strings) -> Array | Strings:
            return column[rows] if isinstance(rows, slice) or isinstance(column, np.ndarray) else column.take(rows)

        return replace(self, **{name: take_rows(column) for name, column in vars(self).items()})

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        """Concatenate the rows of one or more `chunks`."""
        if len(chunks) == 1:
            return chunks[0]

        def concatenate_column(arrays: list[Array | Strings]) -> Array | Strings:
            return np.concatenate(arrays) if isinstance(arrays[0], np.ndarray) else pa.concat_arrays(arrays)

        return cls(**{name: concatenate_column([getattr(chunk, name) for chunk in chunks]) for name in vars(chunks[0])})
