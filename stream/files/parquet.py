"""The reader of Parquet files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from ...state import HinstreamError
from ..events.parsed import ParsedBlock
from ..formats.compression import MAX_EXPANSION_RATIO
from ..mapping.event_columns import extract_fields
from ..mapping.mapper import Mapper
from ..mapping.selection import Mappings, select_mapper
from ..mapping.table import RecordTable
from ..model.file_catalog import WHOLE_FILE, Extent
from .content import HEAD_HASH_BYTES, extend_extent
from .reader import FileBlock, FileReader

MAX_BLOCK_ROWS = 1 << 15
UNCHECKED_SIZE = 256 << 20
# Rows are decoded in small chunks, since one dictionary entry can expand to a long text in every row.
_CHUNK_ROWS = 256
_ITEM_BYTES = 8
_MAX_ITEMS_SHOWN = 100


def is_parquet(path: Path) -> bool:
    """Return whether `path` is readable and has the magic bytes or the suffix of Parquet."""
    try:
        with path.open("rb") as file:
            return file.read(5) in (b"PAR1\x15", b"PAR1\x00") or path.suffix.lower() == ".parquet"
    except OSError:
        return False


def open_parquet(source: Path | BinaryIO, name: str | None = None) -> Any:
    """Open `source`. Raises `HinstreamError`, citing `name`, if it is invalid or expands beyond the limits."""
    import pyarrow.parquet as pq

    name = name or str(source)
    try:
        file = pq.ParquetFile(source, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise HinstreamError(f"cannot read {name} as Parquet: {error}") from None
    for group in map(file.metadata.row_group, range(file.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            limit = max(UNCHECKED_SIZE, MAX_EXPANSION_RATIO * column.total_compressed_size)
            if max(column.total_uncompressed_size, _ITEM_BYTES * (column.num_values - group.num_rows)) > limit:
                raise HinstreamError(
                    f"cannot read {name}: the column {column.path_in_schema!r} expands to more than the limit of"
                    f" {MAX_EXPANSION_RATIO} times its size; write the file with smaller row groups"
                )
    return file


def parse_table(table: RecordTable, mapper: Mapper | None) -> tuple[Any, ParsedBlock]:
    """Return the rows of `table` as lazily encoded lines for rejections, and its events under `mapper`."""
    fields, rows = extract_fields(table, mapper)
    return _RowTexts(table.records), ParsedBlock(fields, rows, rows, len(table))


class _RowTexts:
    """The rows of a table as JSON, encoded on demand."""

    def __init__(self, records: pa.Array) -> None:
        self._records = records

    def __getitem__(self, row: int) -> bytes:
        columns = zip(self._records.type.names, self._records[row : row + 1].flatten(), strict=True)
        return msgspec.json.encode({name: _to_builtin(column[0]) for name, column in columns}, enc_hook=str)


def _to_builtin(scalar: pa.Scalar) -> Any:
    """Convert `scalar`, with no more list items than a rejection can show."""
    try:
        if scalar.is_valid and isinstance(scalar, pa.StructScalar):
            return {name: _to_builtin(value) for name, value in scalar.items()}
        if scalar.is_valid and isinstance(scalar, pa.ListScalar):
            return [_to_builtin(item) for item in scalar.values[:_MAX_ITEMS_SHOWN]]
        return scalar.as_py()
    except ValueError, OverflowError, pa.ArrowException:
        # For example a date after the year 9999, or invalid UTF-8, which may be the reason for the rejection.
        return f"<{scalar.type}>"


class ParquetReader(FileReader):
    """An extent has the checksums of the whole file, and counts rows as lines."""

    def _open_content(self, mappings: Mappings, keep_open: bool) -> None:
        self.head, extent = self._raw.read(HEAD_HASH_BYTES), Extent()
        self._raw.seek(0)
        while data := self._raw.read(1 << 20):
            extent = extend_extent(extent, data)
        self._extent = replace(extent, offset=WHOLE_FILE)
        self._file = open_parquet(self._raw, self.name)

    def choose_mapper(self, mappings: Mappings) -> None:
        self.mapper = select_mapper(self.name, [RecordTable.from_schema(self._file.schema_arrow)], mappings)[1]

    def iter_prefixes(self, offsets: Iterable[int]) -> Iterator[Extent]:
        yield self._extent

    def seek(self, start: Extent, stop: Extent | None = None) -> None:
        self._next_row, self._end_row = start.lines, stop.lines if stop else self._file.metadata.num_rows
        self._chunks, self.is_exhausted = self._iter_chunks(self._next_row, self._end_row), False

    def read_block(self, max_bytes: int) -> FileBlock | None:
        chunks, first_row, byte_count = [], self._next_row, 0
        try:
            for chunk in self._chunks:
                chunks.append(chunk)
                self._next_row, byte_count = self._next_row + len(chunk), byte_count + chunk.get_total_buffer_size()
                if byte_count >= max_bytes or self._next_row - first_row >= MAX_BLOCK_ROWS:
                    break
            records = pa.concat_batches(chunks).to_struct_array() if chunks else None
        except (pa.ArrowException, OSError) as error:
            raise HinstreamError(f"cannot read {self.name} past row {first_row}: {error}") from None
        self.is_exhausted = records is None or self._next_row >= self._end_row
        if records is None:
            return None
        self.bytes_read = self.size * self._next_row // self._end_row
        texts, parsed = parse_table(RecordTable(records), self.mapper)
        return FileBlock(texts, first_row, parsed, lambda row: replace(self._extent, lines=first_row + row + 1))

    def _iter_chunks(self, start_row: int, end_row: int) -> Iterator[pa.RecordBatch]:
        columns, first_row = self.mapper and self.mapper.select_columns(self._file.schema_arrow.names), 0
        if start_row < end_row:
            for chunk in self._file.iter_batches(_CHUNK_ROWS, columns=columns, use_threads=False):
                if len(selected := chunk[max(start_row - first_row, 0) : max(end_row - first_row, 0)]):
                    yield selected
                first_row += len(chunk)
