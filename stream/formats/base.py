"""The interface of a reader of a line-based text format."""

from typing import Protocol

from ..events.lines import LineBlock
from ..events.parsed import ParsedBlock
from ..mapping.mapper import Mapper


class TextFormat(Protocol):
    """A reader of one text format. It may cache information from one block for the next."""

    @property
    def mapper(self) -> Mapper | None:
        """The mapper that converts its records, or `None` if the text contains events."""
        ...

    def parse_lines(self, lines: LineBlock, lines_before: int, is_last: bool) -> ParsedBlock:
        """Parse `lines`, which follow `lines_before` others. Unless `is_last`, leave an incomplete event unconsumed."""
        ...

    def is_complete_line(self, line: bytes) -> bool:
        """Return whether `line`, the unterminated last line of a file, contains a complete event."""
        ...

    def serialize_format(self) -> dict[str, object]:
        """Return the JSON from which `deserialize_format` recreates this reader."""
        ...
