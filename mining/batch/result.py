"""The output of a batch algorithm."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import pyarrow as pa

from ...state.common.errors import NotFoundError, format_choices
from .pictures import Chart


@dataclass(frozen=True)
class Result:
    """The output of `Algorithm.fit`. `result["ranks"]` returns the table of that name, or raises `NotFoundError`."""

    tables: dict[str, pa.Table]
    metrics: dict[str, Any] = field(default_factory=dict)
    """JSON values. The report starts with the top-level numbers."""
    pictures: list[Chart] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Warnings about the reliability of the result, such as a limit that was reached."""
    model: dict[str, Any] = field(default_factory=dict)
    """For queries and reruns: a tree of arrays, CSR matrices, Arrow strings, `StoredValue`s and JSON values."""
    files: dict[str, Callable[[BinaryIO], object]] = field(default_factory=dict)
    """Output in other formats: a function that writes the content, by file name."""

    def __getitem__(self, table: str) -> pa.Table:
        if table not in self.tables:
            raise NotFoundError(f"the result has no table {table!r}; {format_choices(table, self.tables)}")
        return self.tables[table]
