"""Incremental parsing of a byte stream into blocks of complete events, in bounded memory."""

from collections.abc import Callable
from typing import NamedTuple

from ..events.lines import LineBlock
from ..events.parsed import ParsedBlock
from ..events.validation import MAX_EVENT_BYTES
from .base import TextFormat

BLOCK_BYTES = 4 << 20
_MAX_BLOCK_LINES = 1 << 17


class TextBlock(NamedTuple):
    """Complete lines and their events. A line over `MAX_EVENT_BYTES` may be truncated."""

    lines: LineBlock
    lines_before: int
    parsed: ParsedBlock


class BlockReader:
    """Parses the bytes from `read_bytes`, which returns `b""` at the end and `None` if no input is available yet.

    `detect_format` is called once, with the first bytes. `on_consumed` receives all consumed bytes, in order. If the
    stream `may_grow`, an unterminated last line is parsed only if it is a complete event.
    """

    def __init__(
        self,
        read_bytes: Callable[[], bytes | None],
        detect_format: Callable[[bytes], TextFormat],
        on_consumed: Callable[[bytes], None] = lambda data: None,
        lines_before: int = 0,
        may_grow: bool = False,
    ) -> None:
        self._read_bytes, self._detect_format, self._on_consumed = read_bytes, detect_format, on_consumed
        self._may_grow = may_grow
        self.format: TextFormat | None = None
        self.lines_before = lines_before
        self.pending_bytes = b""
        self.is_exhausted = self._has_buffered_lines = False

    def read_block(self) -> TextBlock | None:
        """Return the next block, or `None` if the stream is exhausted or has no complete event yet."""
        while not self.is_exhausted and (self._has_buffered_lines or self._fill_buffer()):
            pending = self.pending_bytes
            if len(pending) > MAX_EVENT_BYTES and b"\n" not in pending:
                return self._skip_long_line()
            end = pending.rfind(b"\n") + 1
            if not (self.is_exhausted or (end and (self.format or pending[:end].strip()))):
                continue
            self.format = self.format or self._detect_format(pending)
            last_line = pending[end:] if self.is_exhausted else b""
            if last_line and (not self._may_grow or self.format.is_complete_line(last_line)):
                end = len(pending)
            if self._skip_blank_lines(end):
                continue
            # A block of very short lines would take many times its size once each is an object.
            lines = LineBlock(pending[:end])
            self._has_buffered_lines = not self.is_exhausted and len(lines) > _MAX_BLOCK_LINES
            if self._has_buffered_lines:
                lines = lines[:_MAX_BLOCK_LINES]
                lines = lines[: int(lines.end_offsets.searchsorted(len(lines.text.rstrip()))) + 1]
            block = self._parse_lines(lines, self.is_exhausted)
            self._has_buffered_lines &= bool(block.lines)
            self._on_consumed(block.lines.text)
            self.pending_bytes = pending[len(block.lines.text) :]
            if block.parsed.fields.row_count:
                return block
        return None

    def _skip_blank_lines(self, end: int) -> bool:
        """Drop the blank lines that start `pending_bytes[:end]`, if they are all of it or very many."""
        pending = self.pending_bytes
        if not pending[:1].isspace():
            return False
        if content := pending.lstrip():
            end = pending.rfind(b"\n", 0, len(pending) - len(content)) + 1
            if end < _MAX_BLOCK_LINES or self.is_exhausted:
                return False
        self.lines_before += pending.count(b"\n", 0, end)
        self._on_consumed(pending[:end])
        self.pending_bytes, self._has_buffered_lines = pending[end:], b"\n" in content
        return True

    def _fill_buffer(self) -> bool:
        data = self._read_bytes()
        self.pending_bytes += data or b""
        self.is_exhausted = data == b""
        return data is not None

    def _parse_lines(self, lines: LineBlock, is_last: bool) -> TextBlock:
        assert self.format is not None
        lines_before = self.lines_before
        parsed = self.format.parse_lines(lines, lines_before, is_last)
        self.lines_before += parsed.consumed_line_count
        return TextBlock(lines[: parsed.consumed_line_count], lines_before, parsed)

    def _skip_long_line(self) -> TextBlock:
        self.format = self.format or self._detect_format(self.pending_bytes)
        prefix, chunk = self.pending_bytes[: MAX_EVENT_BYTES + 1], self.pending_bytes
        while not self.is_exhausted and b"\n" not in chunk:
            self._on_consumed(chunk)
            data = self._read_bytes()
            chunk, self.is_exhausted = data or b"", data == b""
        end = chunk.find(b"\n") + 1
        self._on_consumed(chunk[:end])
        self.pending_bytes = chunk[end:]
        return self._parse_lines(LineBlock(prefix + b"\n"), is_last=True)
