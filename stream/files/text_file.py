"""The reader of JSON Lines, CSV, JSON arrays and workbooks."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import chain
from typing import Any

from msgspec.structs import replace

from ...state import HinstreamError
from ..formats.base import TextFormat
from ..formats.block_reader import BLOCK_BYTES, BlockReader, TextBlock
from ..formats.compression import open_decompressed
from ..formats.documents import is_json_document, open_json_lines
from ..formats.jsonl import JsonLinesFormat
from ..formats.readers import HEAD_BYTES, detect_format, is_json
from ..formats.workbooks import MAX_WORKBOOK_BYTES, is_workbook, iter_sheets
from ..mapping.selection import Mappings, UnknownColumnsError
from ..model.file_catalog import WHOLE_FILE, Extent
from .content import HEAD_HASH_BYTES, extend_extent
from .reader import FileBlock, FileReader


class TextFileReader(FileReader):
    """Reads the content as lines: gzip is decompressed, a sheet becomes CSV, and a JSON array one record per line."""

    def _open_content(self, mappings: Mappings, keep_open: bool) -> None:
        self._text: Any = open_decompressed(self._raw)
        self._block_reader: BlockReader | None = None
        self._is_truncated = self._is_workbook = False
        self._format: TextFormat = JsonLinesFormat()
        head = self._read_bytes(HEAD_BYTES)
        if is_json_document(head):
            self._text = open_json_lines(self.name, chain([head], iter(lambda: self._read_bytes(BLOCK_BYTES), b"")))
            if not keep_open:
                with self._text as temporary_file:
                    self._text = BytesIO(temporary_file.read())
        elif is_workbook(head):
            self._is_workbook = True
            self._format = self._open_sheet(head + self._read_bytes(MAX_WORKBOOK_BYTES), mappings)
        self._rewind()
        self.head = self._read_bytes(HEAD_HASH_BYTES)

    def choose_mapper(self, mappings: Mappings) -> None:
        if not self._is_workbook:
            self._rewind()
            self._format = detect_format(self.name, self._read_bytes(HEAD_BYTES), mappings)
        self.mapper = self._format.mapper

    def iter_prefixes(self, offsets: Iterable[int]) -> Iterator[Extent]:
        self._rewind()
        extent, last_block, lookahead = Extent(), b"\n", b""
        is_json_lines = is_json(self.head)
        for offset in offsets:
            while extent.offset < offset and (
                block := lookahead or self._read_bytes(min(BLOCK_BYTES, offset - extent.offset))
            ):
                extent, last_block, lookahead = extend_extent(extent, block), block, b""
            if extent.offset < offset:
                yield replace(extent, offset=WHOLE_FILE)
                return
            if not last_block.endswith(b"\n") and not is_json_lines:
                lookahead = self._read_bytes(1)
            # A row that was read without its line end, and has grown since, was misread.
            if lookahead in b"\r\n":
                yield extent

    def seek(self, start: Extent, stop: Extent | None = None) -> None:
        self._is_truncated = self._is_last_read_short = self.is_exhausted = False
        self._text.seek(start.offset)
        self._extent = self._previous_extent = start
        self._stop_offset = stop and stop.offset
        self._block_reader = BlockReader(
            self._read_block_bytes, lambda _: self._format, self._advance_extent, start.lines, may_grow=True
        )

    def read_block(self, max_bytes: int) -> FileBlock | None:
        assert self._block_reader is not None
        self._block_bytes = min(max_bytes, BLOCK_BYTES)
        text_block = self._block_reader.read_block()
        self.bytes_read = self._raw.tell()
        self.is_exhausted = text_block is None or (self._is_last_read_short and not self._block_reader.pending_bytes)
        return text_block and FileBlock(*text_block, self._make_extent_getter(text_block))

    def describe_unread_end(self) -> str | None:
        if self._is_truncated:
            return f"{self.name} is a gzip file that ends early; the rest is read once it is complete"
        if self._block_reader and self._block_reader.pending_bytes.strip():
            line_number = self._block_reader.lines_before + 1
            return f"{self.name}, line {line_number} is unfinished; it is read once it has a line end"
        return None

    def close(self) -> None:
        self._text.close()
        super().close()

    def _open_sheet(self, workbook: bytes, mappings: Mappings) -> TextFormat:
        failure, named_sheets = None, [mapping.sheet for mapping in mappings.values() if mapping.sheet]
        for sheet, text in iter_sheets(self.name, BytesIO(workbook), named_sheets):
            candidates = {name: mapping for name, mapping in mappings.items() if mapping.sheet in (None, sheet)}
            try:
                self._text = BytesIO(text)
                return detect_format(self.name, text[:HEAD_BYTES], candidates, is_table=True)
            except UnknownColumnsError as error:
                failure = failure or UnknownColumnsError(f"{error} (in the sheet {sheet!r})")
        raise failure or HinstreamError(f"{self.name} has only empty sheets")

    def _make_extent_getter(self, text_block: TextBlock) -> Callable[[int], Extent]:
        data, ends, lines_before = text_block.lines.text, text_block.lines.end_offsets, text_block.lines_before
        first, last, current = self._previous_extent, self._extent, self._previous_extent

        def get_extent(line: int) -> Extent:
            nonlocal current
            if line == len(ends) - 1:
                return extend_extent(last, b"", lines_before + len(ends) - (not data.endswith(b"\n")))
            # Windows close in order, so the checksums continue from the last extent that was requested.
            end = int(ends[line]) if line >= 0 else 0
            current = first if first.offset + end < current.offset else current
            current = extend_extent(current, data[current.offset - first.offset : end], lines_before + line + 1)
            return current

        return get_extent

    def _advance_extent(self, data: bytes) -> None:
        self._previous_extent, self._extent = self._extent, extend_extent(self._extent, data)

    def _read_block_bytes(self) -> bytes:
        size = self._block_bytes
        data = self._read_bytes(size if self._stop_offset is None else min(size, self._stop_offset - self._text.tell()))
        self._is_last_read_short = len(data) < size
        return data

    def _read_bytes(self, size: int) -> bytes:
        parts = []
        try:
            while size > 0 and not self._is_truncated and (part := self._text.read1(min(size, BLOCK_BYTES))):
                parts.append(part)
                size -= len(part)
        except EOFError:
            self._is_truncated = True
        except (OSError, zlib.error) as error:
            line_count = self._block_reader.lines_before if self._block_reader else 0
            raise HinstreamError(f"cannot read {self.name} past line {line_count}: {error}") from None
        return b"".join(parts)

    def _rewind(self) -> None:
        self._text.seek(0)
        self._is_truncated = False
