"""A named mapping, as readers use it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from crc32c import crc32c

from ...state.compute.arrays import Array
from ...state.graph.updates import Updates
from ..events.validation import EventFields
from .config import RecordMapping, normalize_column_name, to_tuple
from .event_builder import EventBuilder
from .fingerprint import serialize_mapping
from .table import RecordTable


@dataclass(frozen=True)
class Mapper:
    """A mapping with its name, which is the namespace of its records' keys."""

    name: str
    mapping: RecordMapping

    @cached_property
    def fingerprint(self) -> int:
        """A checksum of the settings that determine which events a file produces."""
        mapping = msgspec.structs.replace(self.mapping, files=(), topic=())
        return crc32c(msgspec.json.encode([self.name, serialize_mapping(mapping)]))

    def serialize_mapper(self) -> dict[str, Any]:
        """Return the name and the mapping as the input log stores them."""
        return {"name": self.name, "mapping": serialize_mapping(self.mapping)}

    def find_missing_columns(self, table: RecordTable) -> list[str]:
        """Return the required columns that `table` does not have."""
        return [column for column in self.mapping.list_required_columns() if table.find_field(column) is None]

    def select_columns(self, header: list[str]) -> list[str]:
        """Return the columns of `header` that the mapping uses, directly or through a nested field."""
        columns = *self.mapping.list_required_columns(), *to_tuple(self.mapping.deleted)
        paths = [f"{normalize_column_name(column.replace('[]', ''))}." for column in columns]
        return [name for name in header if any(path.startswith(f"{normalize_column_name(name)}.") for path in paths)]

    def wrap_table(self, table: RecordTable) -> tuple[EventFields, Array]:
        """Return `table` as fields whose `build_updates` applies the mapping, and the source index of each row."""
        fields = _MappedFields(len(table), rejection_reasons=table.rejection_reasons, mapper=self, table=table)
        return fields, np.arange(len(table))


@dataclass(kw_only=True)
class _MappedFields(EventFields):
    mapper: Mapper
    table: RecordTable

    def build_updates(self, now: Array | int) -> tuple[Updates, Array]:
        return EventBuilder(self.mapper.name, self.mapper.mapping, self.table).build_updates(now)
