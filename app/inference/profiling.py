"""Sampling the first rows of a file with unknown columns, and computing statistics of each column."""

import re
from collections import Counter
from io import BytesIO
from itertools import chain
from pathlib import Path

import numpy as np

from ...state import HinstreamError
from ...state.containers.strings import Strings, as_strings, pc
from ...stream.events.lines import LineBlock
from ...stream.files.parquet import is_parquet, open_parquet
from ...stream.formats.compression import READ_ERRORS, STANDARD_INPUT, open_stream
from ...stream.formats.csv_reader import CsvFormat
from ...stream.formats.documents import is_json_document, open_json_lines
from ...stream.formats.json_records import read_json_table
from ...stream.formats.readers import check_text, is_json
from ...stream.formats.workbooks import MAX_WORKBOOK_BYTES, is_workbook, iter_sheets
from ...stream.mapping.table import RecordTable, nullify_values, to_text_array
from ...stream.mapping.value_parsing import match_pattern, parse_time_column

_MAX_SAMPLE_ROWS, _MAX_SAMPLE_BYTES = 20_000, 16 << 20
_MISSING_VALUES = ["unknown", "n/a", "#n/a", "na", "none", "null", "nan", "tbd", "\\n", "-", "--", "?"]
_MAX_PARSED_TIMES = 300
_LIST_SEPARATORS = "|", ";", ","
_DATE = re.compile(r"([0-9]{1,2})([-/.])([0-9]{1,2})\2([0-9]{4}|[0-9]{2})( [0-9]{1,2}:[0-9]{2}(:[0-9]{2})?)?")


def read_sample(path: Path) -> RecordTable:
    """Return the first rows of the file `path`. Raise `HinstreamError` if it is unreadable or has no valid row."""
    name = str(path)
    if name != STANDARD_INPUT and is_parquet(path):
        block = next(open_parquet(path).iter_batches(_MAX_SAMPLE_ROWS), None)
        table = RecordTable([] if block is None else block.to_struct_array())
    else:
        text, is_table = _read_head(path)
        check_text(name, text)
        lines = LineBlock(text)[:_MAX_SAMPLE_ROWS]
        table = read_json_table(lines)[0] if is_json(text) and not is_table else _read_csv_sample(lines)
    if len(table) == len(table.rejection_reasons):
        cause = next(iter(table.rejection_reasons.values()), "it is empty")
        raise HinstreamError(f"{name} has no rows to infer a mapping from: {cause}")
    if any("\ufffd" in column for column in table.list_paths()):
        raise HinstreamError(f"{name} is not UTF-8; save it as CSV UTF-8")
    return table


def _read_head(path: Path) -> tuple[bytes, bool]:
    """Return the start of the file as complete lines, and whether they are from a workbook."""
    try:
        with open_stream(path) as file:
            text = file.read(_MAX_SAMPLE_BYTES)
            if is_workbook(text):
                workbook = BytesIO(text + file.read(MAX_WORKBOOK_BYTES))
                return max((sheet for _, sheet in iter_sheets(str(path), workbook)), key=len, default=b""), True
            if is_json_document(text):
                blocks = chain([text], iter(lambda: file.read(_MAX_SAMPLE_BYTES), b""))
                with open_json_lines(str(path), blocks) as lines:
                    return lines.read(_MAX_SAMPLE_BYTES) + lines.readline(), False
            return text[: text.rfind(b"\n") + 1] if file.read(1) else text, False
    except READ_ERRORS as error:
        raise HinstreamError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _read_csv_sample(lines: LineBlock) -> RecordTable:
    """Use the separator that gives many rows the same, large width; the header is the first mostly non-empty row."""
    readers = list(CsvFormat.iter_header_candidates(lines))
    if not readers:
        return RecordTable([])
    shapes = Counter((reader.separator, len(reader.header)) for reader in readers)
    separator, width = max(shapes, key=lambda shape: shapes[shape] * min(shape[1] - 0.99, 3))
    readers = [reader for reader in readers if reader.separator == separator]
    name_counts = [sum(map(bool, reader.header)) if len(reader.header) >= width else 0 for reader in readers]
    index = next((index for index, count in enumerate(name_counts) if count > max(name_counts) / 2), 0)
    return readers[index].read_table(lines)[0]


class ColumnProfile:
    """Statistics of the column at `path` in `table`, after its lists are split and its missing values removed."""

    def __init__(self, table: RecordTable, path: str) -> None:
        self.path = path
        self.name_tokens: list[str] = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower())
        items = table.get_field(path)
        text = to_text_array(items.values)
        lower_case = pc.utf8_lower(text)
        is_missing = pc.is_in(lower_case, as_strings(_MISSING_VALUES))
        self.missing_values: list[str] = lower_case.filter(is_missing).unique().to_pylist()
        items = items._replace(values=nullify_values(text, is_missing))
        self.separator = _detect_list_separator(path, items.values.drop_null())
        items = items.split_text(path, self.separator) if self.separator else items
        self.is_list = bool(items.scope)
        self.values: Strings = items.values.drop_null()
        histogram = self.values.value_counts()
        self.distinct_values, self.value_counts = histogram.field("values"), np.array(histogram.field("counts"))
        self.distinct_fraction = len(self.value_counts) / max(len(self.values), 1)
        self.mean_word_count = _compute_mean_word_count(self.values)
        self.is_numeric = self.compute_match_fraction(r"[-+]?[0-9][0-9., ]*([eE][-+]?[0-9]+)?%?") > 0.95

    def compute_match_fraction(self, pattern: str) -> float:
        """Return the fraction of the values that match the regular expression `pattern` in full."""
        return float(match_pattern(self.values, pattern).mean()) if len(self.values) else 0.0

    def is_temporal(self) -> bool:
        """Return whether 90% of a sample of the values are times, including dates with an ambiguous day and month."""
        sample = self.distinct_values[:_MAX_PARSED_TIMES]
        errors = parse_time_column(sample, self.detect_time_format())[1].values()
        return sum("year first" not in error for error in errors) <= 0.1 * len(sample)

    def detect_time_format(self) -> str | None:
        """Return the pattern of dates such as 13/02/2001, or `None` if the order of day and month is ambiguous."""
        dates = [match for cell in self.distinct_values.to_pylist() if (match := _DATE.fullmatch(cell))]
        is_day_first, is_month_first = (any(int(date[group]) > 12 for date in dates) for group in (1, 3))
        if is_day_first == is_month_first:
            return None
        _, separator, _, year, time_of_day, seconds = dates[0].groups()
        parts = ["%d", "%m"] if is_day_first else ["%m", "%d"]
        date_format = separator.join([*parts, "%Y" if len(year) == 4 else "%y"])
        return date_format + " %H:%M" * bool(time_of_day) + ":%S" * bool(seconds)


def _compute_mean_word_count(text: Strings) -> float:
    return pc.mean(pc.list_value_length(pc.utf8_split_whitespace(text))).as_py() or 0


def _detect_list_separator(path: str, text: Strings) -> str | None:
    """Return a separator that splits many cells into short, recurring items. A comma also needs a plural `path`."""
    is_plural = path.lower().endswith(("s", "list"))
    for separator in _LIST_SEPARATORS:
        fraction = pc.mean(pc.match_substring(text, separator).cast("int8")).as_py() or 0
        if fraction > (0 if is_plural else 0.1) and (is_plural or separator != ","):
            items = pc.utf8_trim_whitespace(pc.list_flatten(pc.split_pattern(text, separator)))
            if _compute_mean_word_count(items) < 4 and len(items.unique()) < len(items):
                return separator
    return None
