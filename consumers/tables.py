"""Converts Arrow tables to rows, CSV, JSON Lines and Parquet, without importing the engine."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, Literal, TextIO

import msgspec
import pyarrow as pa

TableFormat = Literal["parquet", "csv", "jsonl"]

# Arrow holds the GIL while it converts a chunk to Python objects.
_ROW_CHUNK_SIZE = 1 << 10
# A spreadsheet whose locale separates cells by semicolons or tabs also splits a value that is quoted for commas.
# Leading apostrophes match too, so that the reader of event tables can remove exactly the one that was added.
_BEFORE_FORMULA = re.compile("(^|[;\t\r\n])(?=['\" \xa0\u3000]*[-=+@＝＋－＠])")
_NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')


def iter_rows(table: pa.Table) -> Iterator[dict[str, Any]]:
    """Yield the rows of `table` as dicts, with each float32 as the shortest decimal that round-trips."""
    for index, field in enumerate(table.schema):
        if (text_type := _replace_float_type(pa.string(), field.type)) != field.type:
            column = table[index].cast(text_type).cast(_replace_float_type(pa.float64(), field.type))
            table = table.set_column(index, field.name, column)
    return chain.from_iterable(chunk.to_pylist() for chunk in table.to_batches(_ROW_CHUNK_SIZE))


def read_rows(path: Path, where: list[str], offset: int, limit: int) -> pa.Table:
    """Stream the Parquet file `path`, and return `limit` rows from `offset` of those that match all of `where`.

    Each condition is `COLUMN=VALUE`. Raises `UsageError` for an unknown column or a value of the wrong type.
    """
    import pyarrow.parquet as pq

    from ..state.common.errors import UsageError, format_choices
    from ..state.containers.strings import pc

    with pq.ParquetFile(path) as file:
        schema, conditions, chunks = file.schema_arrow, [], []
        for column, _, value in (condition.partition("=") for condition in where):
            if column not in schema.names:
                raise UsageError(f"there is no column {column[:60]!r}; {format_choices(column, schema.names)}")
            try:
                conditions.append((column, pa.scalar(value).cast(schema.field(column).type)))
            except pa.ArrowException, UnicodeError:
                raise UsageError(f"{value[:60]!r} is not a valid value for the column {column}") from None
        for rows in file.iter_batches(use_threads=False):
            for column, value in conditions:
                rows = rows.filter(pc.equal(rows[column], value))
            chunks.append(rows[offset:][:limit])
            offset, limit = max(offset - len(rows), 0), limit - len(chunks[-1])
            if not limit:
                break
    return pa.Table.from_batches(chunks, schema)


def write_table(table: pa.Table, path: Path, table_format: TableFormat) -> None:
    """Write `table` to the file `path` in `table_format`."""
    if table_format == "parquet":
        import pyarrow.parquet as pq

        pq.write_table(table, path)
    elif table_format == "csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            write_csv(iter_rows(table), table.column_names, file)
    else:
        with path.open("wb") as file:
            write_jsonl(iter_rows(table), file)


def write_jsonl(rows: Iterable[Mapping[str, Any]], file: BinaryIO) -> None:
    """Write each of `rows` to `file` as a line of JSON."""
    remaining, encode = iter(rows), msgspec.json.Encoder().encode_lines
    while chunk := list(islice(remaining, _ROW_CHUNK_SIZE)):
        file.write(encode(chunk))


def write_csv(
    rows: Iterable[Mapping[str, Any]], columns: list[str], file: TextIO, escape: Callable[[str], str] = str
) -> None:
    """Write a header of `columns` and then `rows` to `file`, passing each string through `escape` first."""
    for values in chain([columns], (map(row.get, columns) for row in rows)):
        file.write((",".join([_format_csv_cell(value, escape) for value in values]) or '""') + "\n")


def _format_csv_cell(value: Any, escape: Callable[[str], str]) -> str:
    """Prefix any potential spreadsheet formula with an apostrophe, and quote the separators of every locale."""
    if isinstance(value, bool | dict | list):
        value = msgspec.json.encode(value).decode()
    elif not isinstance(value, str):
        return "" if value is None else str(value)
    text = _BEFORE_FORMULA.sub(r"\1'", escape(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _replace_float_type(replacement: pa.DataType, data_type: Any) -> pa.DataType:
    if pa.types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_float_type(replacement, field.type)) for field in data_type])
    if pa.types.is_large_list(data_type):
        return pa.large_list(_replace_float_type(replacement, data_type.value_type))
    if pa.types.is_list(data_type) or pa.types.is_fixed_size_list(data_type):
        return pa.list_(_replace_float_type(replacement, data_type.value_type), getattr(data_type, "list_size", -1))
    return replacement if data_type == pa.float32() else data_type
