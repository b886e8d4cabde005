"""Reading a table's columns under a mapping's settings: `split`, `missing`, `key`, `deleted` and `time`."""

import numpy as np
import pyarrow as pa

from ...state.common.errors import format_choices
from ...state.compute.arrays import Array, compute_offsets
from ...state.containers.strings import STRING, Strings, as_numpy, as_strings, concatenate_strings, get_byte_lengths, pc
from ...state.records.partial_versions import UNAVAILABLE
from ...state.time.duration import DAY, MIN_TIME
from ...state.time.timestamps import format_time
from ..events.validation import MAX_ID_BYTES, describe_future_time
from .config import KEY_SEPARATOR, RecordMapping, normalize_column_name, to_tuple
from .debezium import REPLICA_IDENTITY_ADVICE
from .expansion import ExpansionBudget
from .table import (
    MAX_LIST_ITEMS,
    TOO_MANY_ITEMS_REASON,
    FieldItems,
    RecordTable,
    enumerate_pairs,
    nullify_values,
    to_text_array,
)
from .value_parsing import convert_temporal_column, parse_time_column

_FALSE_VALUES = ["false", "f", "no", "n", "0"]


def describe_missing_column(mapping_name: str, column: str, table: RecordTable) -> str:
    """Return the part of an error message that says that `table` lacks `column`, and lists the columns that it has."""
    alternatives = format_choices(column, table.sample_paths())
    return f"no column {column!r}, which the mapping {mapping_name!r} needs; {alternatives}"


def find_unavailable(text: Strings) -> Array:
    """Return a mask of the cells of `text` that are `UNAVAILABLE`."""
    return as_numpy(pc.equal(text, UNAVAILABLE).fill_null(False))


class ColumnReader:
    """Reads each column of `table` once, as text. A row with an invalid cell is rejected in `table`."""

    def __init__(self, mapping_name: str, mapping: RecordMapping, table: RecordTable) -> None:
        self._mapping_name, self._mapping, self._table = mapping_name, mapping, table
        self._separators = {normalize_column_name(column): separator for column, separator in mapping.split.items()}
        self._missing_values = as_strings([text.strip().lower() for text in to_tuple(mapping.missing)])
        self._cache: dict[str, FieldItems] = {}
        self.unavailable_rows: dict[str, Array] = {}
        """By normalized column name, the rows in which it is `UNAVAILABLE`."""
        self.budget = ExpansionBudget(table)

    def read_column(self, path: str) -> FieldItems:
        """Return the column at `path` as text, split into its items, with null for empty and `missing` values."""
        if (name := normalize_column_name(path)) not in self._cache:
            items = self._table.get_field(path)
            text = self._nullify_missing(to_text_array(items.values))
            self.budget.add_input(items.rows, get_byte_lengths(text) + 1)
            if (is_unavailable := find_unavailable(text)).any():
                self.unavailable_rows[name] = items.rows[is_unavailable]
                # Without a key a row replaces nothing, so an omitted value is preserved.
                text = text if self._mapping.key else nullify_values(text, is_unavailable)
            if separator := self._separators.get(name):
                is_long = as_numpy(pc.count_substring(text, separator).fill_null(0)) >= MAX_LIST_ITEMS
                self._table.reject_rows(items.rows[is_long], TOO_MANY_ITEMS_REASON)
                items = items._replace(values=nullify_values(text, is_long)).split_text(name, separator)
                text = self._nullify_missing(items.values)
            self._cache[name] = items._replace(values=text)
        return self._cache[name]

    def read_aligned(self, target: FieldItems, path: str, separator: str | None = None) -> Strings:
        """Return the value of the column at `path` for each item of `target`.

        Two lists are aligned by index. For a single item, a list gives its first entry, or all joined by `separator`.
        """
        column = self.read_column(path)
        if target.scope == column.scope:
            return column.values
        scope, (starts, counts) = target.find_common_scope(column), target.find_matching_ranges(column)
        if target.scope != scope != column.scope:
            target_starts, target_counts = target.find_matching_ranges(
                FieldItems(None, {scope: target.ancestors[scope]})
            )
            is_broadcast = np.isin(target.rows, self.unavailable_rows.get(normalize_column_name(path), []))
            is_mismatch = (counts != target_counts) & (counts > 0) & ~is_broadcast
            self._reject_length_mismatches(target, path, is_mismatch)
            starts = np.where(is_broadcast, starts, starts + np.arange(len(starts)) - target_starts)
            counts = np.where(is_mismatch, 0, counts)
        elif separator is not None and column.scope != scope:
            target_indices, entries = enumerate_pairs(starts, counts)
            is_valid = as_numpy(column.values.is_valid())[entries]
            offsets = compute_offsets(np.bincount(target_indices[is_valid], minlength=len(starts)))
            lists = pa.LargeListArray.from_arrays(offsets, column.values.take(entries[is_valid]))
            return to_text_array(pc.binary_join(lists, pa.scalar(separator, STRING)))
        if target.scope:
            byte_counts = np.append(get_byte_lengths(column.values), 0)[np.where(counts > 0, starts, -1)]
            counts = counts * self.budget.admit_output(target.rows, byte_counts)
        return column.values.take(pa.array(starts, mask=counts == 0))

    def limit_length(self, path: str, text: Strings, rows: Array, max_bytes: int = MAX_ID_BYTES) -> Strings:
        """Return `text` of the column `path` with null for values over `max_bytes`, and reject their `rows`."""
        is_too_long = as_numpy(pc.greater(pc.binary_length(text), max_bytes).fill_null(False))
        self._table.reject_rows(rows[is_too_long], f"`{path}` is longer than the limit of {max_bytes // 1024} KiB")
        return nullify_values(text, is_too_long)

    def read_node_keys(self, role: str, path: str) -> FieldItems:
        """Return the `type:id` keys of the nodes of `role` whose ids are in the column at `path`."""
        items = self.read_column(path)
        ids = self.limit_length(path, items.values, items.rows)
        return items._replace(values=concatenate_strings(f"{self._mapping.get_node_type(role)}:", ids))

    def read_record_keys(self) -> Strings:
        """Return each row's key, prefixed with the mapping's name; null if the mapping has no `key`."""
        table, rows = self._table, np.arange(len(self._table))
        if not self._mapping.key:
            return pa.nulls(len(table), STRING)
        parts = []
        for path in to_tuple(self._mapping.key):
            text = self.limit_length(path, self._read_per_row(path), rows)
            if text.null_count:
                reason = f"the key `{path}` is empty"
                if table.find_field(path) is None:
                    reason = f"there is {describe_missing_column(self._mapping_name, path, table)}"
                table.reject_rows(np.flatnonzero(as_numpy(text.is_null())), reason)
            parts += [KEY_SEPARATOR, text]
        return self.limit_length("key", concatenate_strings(f"{self._mapping_name}:", *parts[1:]), rows)

    def read_delete_flags(self) -> Array:
        """Return a mask of the rows that delete their record, by their envelope or by the `deleted` column."""
        is_deleted = np.zeros(len(self._table), bool) if self._table.is_deleted is None else self._table.is_deleted
        if (path := self._mapping.deleted) is None:
            return is_deleted
        # Every other value counts as true, since such a column often contains the time of the delete.
        text = pc.utf8_lower(self._read_per_row(path))
        return is_deleted | (as_numpy(text.is_valid()) & ~as_numpy(pc.is_in(text, as_strings(_FALSE_VALUES))))

    def read_times(self, now: Array | int) -> Array:
        """Return each row's event time, or `MIN_TIME`. Reject a time over a day after the time of receipt `now`."""
        if (path := self._mapping.time) is None:
            return np.full(len(self._table), MIN_TIME)
        items = self._table.get_field(path)
        if items.scope or (times := convert_temporal_column(items.values)) is None:
            times, errors = parse_time_column(self._read_per_row(path), self._mapping.time_format)
            for row, error in errors.items():
                self._table.rejection_reasons.setdefault(row, f"`{path}`: {error}")
        rows = np.flatnonzero(times > now + DAY)

        def describe_time(index: int) -> str:
            row = int(rows[index])
            return f"`{path}` is {format_time(int(times[row]))}, {describe_future_time(now, row)}"

        self._table.reject_rows(rows, describe_time)
        return times

    def _read_per_row(self, path: str) -> Strings:
        return self.read_aligned(FieldItems(None, {"": np.arange(len(self._table))}), path, KEY_SEPARATOR)

    def _nullify_missing(self, text: Strings) -> Strings:
        if not len(self._missing_values):
            return text
        return nullify_values(text, pc.is_in(pc.utf8_lower(text), self._missing_values))

    def _reject_length_mismatches(self, ids: FieldItems, path: str, mask: Array) -> None:
        lacks_ids = mask & as_numpy(pc.ends_with(ids.values, UNAVAILABLE).fill_null(False))
        reason = f"`{path}` does not have one entry for each id that it belongs to"
        self._table.reject_rows(ids.rows[lacks_ids], f"{reason}, as the ids are unavailable; {REPLICA_IDENTITY_ADVICE}")
        self._table.reject_rows(ids.rows[mask], reason)
