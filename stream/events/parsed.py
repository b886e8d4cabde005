"""The result of parsing a block of lines."""

from typing import NamedTuple

from ...state.compute.arrays import Array
from .validation import EventFields


class ParsedBlock(NamedTuple):
    """The events in a block of lines, and the line range of each."""

    fields: EventFields
    first_lines: Array
    last_lines: Array
    """By row, the indices in the block of the event's first and last line."""
    consumed_line_count: int
    """Any further lines belong to an incomplete event."""
