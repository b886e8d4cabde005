"""Standard input, and other streams that can be read only once."""

import queue
import threading
from collections.abc import Callable
from pathlib import Path

from ...state import HinstreamError
from ..events.batch import EventBatch
from ..files.content import get_display_name
from ..formats.block_reader import BLOCK_BYTES, BlockReader
from ..formats.compression import READ_ERRORS, STANDARD_INPUT, open_stream
from ..formats.readers import detect_format
from ..log.input_log import InputLog, LogEntry
from ..mapping.selection import Mappings

_IDLE_TIMEOUT_SECONDS = 0.25
# Bounds the delay of a batch when input arrives continuously in small parts.
_MAX_PARTS = 128


def is_pipe(path: Path) -> bool:
    """Return whether `path` is standard input, a named pipe or a character device."""
    return str(path) == STANDARD_INPUT or path.is_fifo() or path.is_char_device()


class PipeSource:
    """Reads `path` on a background thread, so that an idle pipe blocks nothing. Input goes to `input_log` first."""

    def __init__(
        self, path: Path, read_clock: Callable[[], int], input_log: InputLog | None, mappings: Mappings
    ) -> None:
        self.name = "stdin" if str(path) == STANDARD_INPUT else get_display_name(path)
        self._read_clock, self._input_log = read_clock, input_log
        self._blocks: queue.Queue[bytes | Exception] = queue.Queue(maxsize=64)
        self._terminal_item: bytes | Exception | None = None
        self._block_reader = BlockReader(self._read_queued_bytes, lambda head: detect_format(self.name, head, mappings))
        self.is_exhausted = False
        threading.Thread(target=self._fill_queue, args=(path,), daemon=True, name="pipe").start()

    @property
    def has_backlog(self) -> bool:
        return self._terminal_item is not None or not self._blocks.empty()

    def read_batch(self) -> EventBatch | None:
        text_block = self._block_reader.read_block()
        if text_block is None or self._block_reader.format is None:
            self.is_exhausted = self._block_reader.is_exhausted
            return None
        entry = LogEntry(
            self.name, self._read_clock(), self._block_reader.format.serialize_format(), text_block.lines_before
        )
        return entry.build_batch(
            text_block.lines,
            text_block.parsed,
            self._input_log and self._input_log.append(entry, text_block.lines.text),
        )

    def close(self) -> None:
        """Mark the source as exhausted. Its daemon thread may stay blocked in a read."""
        self.is_exhausted = True

    def _fill_queue(self, path: Path) -> None:
        try:
            with open_stream(path) as text:
                while block := text.read1(1 << 16):
                    self._blocks.put(block)
            self._blocks.put(b"")
        except READ_ERRORS as error:
            self._blocks.put(HinstreamError(f"cannot read {self.name}: {error}"))

    def _read_queued_bytes(self) -> bytes | None:
        """Return up to a block of queued bytes, or `None` if idle. The end or an error follows all earlier bytes."""
        parts: list[bytes] = []
        size = 0
        while self._terminal_item is None and size < BLOCK_BYTES and len(parts) < _MAX_PARTS:
            try:
                block = self._blocks.get(timeout=0.002 if parts else _IDLE_TIMEOUT_SECONDS)
            except queue.Empty:
                return b"".join(parts) or None
            if isinstance(block, Exception) or not block:
                self._terminal_item = block
            else:
                parts.append(block)
                size += len(block)
        if not parts and isinstance(self._terminal_item, Exception):
            raise self._terminal_item
        return b"".join(parts)
