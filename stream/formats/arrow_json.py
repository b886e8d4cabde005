"""The fast path for JSON Lines: Arrow's parser, for blocks in which every line is a flat, well-typed event."""

import numpy as np
import pyarrow as pa
import pyarrow.json

from ...state.compute.arrays import Array
from ...state.containers.strings import STRING, pc
from ..events.lines import LineBlock
from ..events.validation import FIELD_TYPES, EventFields

# Small enough to remain in the CPU cache.
_ARROW_BLOCK_BYTES = 1 << 18
_SCHEMAS = [
    {name: STRING for name in FIELD_TYPES if name != "attrs"} | {"weight": pa.float64()} | time_types
    for time_types in ({}, {"ts": pa.float64(), "since": pa.float64()})
]


class ArrowJsonDecoder:
    """Decodes directly into columns and without the GIL. One error fails the entire block, with no line number."""

    def __init__(self) -> None:
        self._observed_schema: dict[str, pa.DataType] = {}
        """The fields that this source has used. They are tried first, as each absent field costs time."""

    def decode_lines(self, lines: LineBlock) -> EventFields | None:
        """Return the fields of `lines`; `None` if they have an error, blank line, `attrs`, or unknown field or type."""
        data = lines.terminated_text
        if not _has_braces_around_lines(data, np.append(lines.end_offsets[:-1], len(data))):
            return None
        block_size = max(_ARROW_BLOCK_BYTES, lines.max_line_length + 1)
        read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=block_size)
        for schema in filter(None, [self._observed_schema, *_SCHEMAS]):
            parse_options = pyarrow.json.ParseOptions(pa.schema(schema), unexpected_field_behavior="error")
            try:
                table = pyarrow.json.read_json(pa.BufferReader(data), read_options, parse_options)
                if b"\\" in data or not data.isascii():
                    table.validate(full=True)
            except pa.ArrowException:
                continue
            columns = {name: table[name].combine_chunks() for name in schema if table[name].null_count < len(table)}
            self._observed_schema |= {name: column.type for name, column in columns.items()}
            is_finite = all(
                pc.all(pc.is_finite(column)).as_py() for column in columns.values() if column.type != STRING
            )
            return EventFields(len(lines), columns) if is_finite and len(table) == len(lines) else None
        return None


def _has_braces_around_lines(data: bytes, end_offsets: Array) -> bool:
    """Arrow ignores line terminators. With braces around each line, rows are lines if their counts are equal."""
    text = np.frombuffer(data, np.uint8)
    last_bytes = np.where(text[end_offsets - 2] == ord("\r"), text[end_offsets - 3], text[end_offsets - 2])
    return bool(text[0] == ord("{") and (text[end_offsets[:-1]] == ord("{")).all() and (last_bytes == ord("}")).all())
