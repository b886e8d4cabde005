"""Rows from any source, with column-wise access to their nested fields and lists."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import date
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...state.common.unicode import replace_surrogates
from ...state.compute.arrays import Array, compute_offsets, expand_ranges
from ...state.containers.strings import STRING, Strings, as_numpy, as_strings, pc
from ...state.records.partial_versions import UNAVAILABLE
from .config import normalize_column_name

type ColumnValues = Any
"""An Arrow array, or a list of Python values where their types may differ."""

MAX_LIST_ITEMS = 1_000_000
TOO_MANY_ITEMS_REASON = f"a list has more than the limit of {MAX_LIST_ITEMS:,} items"
_SAMPLE_ROW_COUNT, _SAMPLE_PATH_COUNT = 100, 2000
_MAX_DEPTH = 8
_TEXT_TYPE_TESTS = pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view
_BINARY_TYPE_TESTS = (
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_binary_view,
    pa.types.is_fixed_size_binary,
)


class FieldItems(NamedTuple):
    """The values of one field: one for each row, or one for each entry of the innermost list on its path.

    A scope is the row (`""`) or one of the enclosing lists.
    """

    values: ColumnValues
    ancestors: dict[str, Array]
    """By scope, from the outermost: for each value, the index of the row or list entry that contains it."""

    @property
    def rows(self) -> Array:
        """The row of each value."""
        return self.ancestors[""]

    @property
    def scope(self) -> str:
        """The innermost scope."""
        return next(reversed(self.ancestors))

    def find_common_scope(self, other: FieldItems) -> str:
        """Return the innermost scope that also encloses `other`."""
        return next(scope for scope in reversed(self.ancestors) if scope in other.ancestors)

    def find_matching_ranges(self, other: FieldItems) -> tuple[Array, Array]:
        """Return, for each item, the start and count of the items of `other` in the same row or list entry."""
        scope = self.find_common_scope(other)
        entries, other_entries = self.ancestors[scope], other.ancestors[scope]
        offsets = compute_offsets(np.bincount(other_entries, minlength=int(entries.max(initial=0)) + 1))
        return offsets[entries], offsets[entries + 1] - offsets[entries]

    def explode_lists(self, scope: str, values: ColumnValues, parents: Array) -> FieldItems:
        """Return `values` as the items of the new inner `scope`. `parents` has the index of each one's list."""
        ancestors = {name: entries[parents] for name, entries in self.ancestors.items()}
        return FieldItems(values, ancestors | {scope: np.arange(len(values))})

    def split_text(self, scope: str, separator: str) -> FieldItems:
        """Return the parts of these text items between occurrences of `separator`, in the new inner `scope`."""
        flattened = _flatten_lists(pc.split_pattern(self.values, separator))
        assert flattened is not None
        return self.explode_lists(scope, to_text_array(flattened[0]), flattened[1])


class _FieldLevel(NamedTuple):
    items: FieldItems
    member_names: dict[str, list[str]]
    """For items that are objects: by normalized name, the variants of that name in the source."""


@dataclass
class RecordTable:
    """A block of records. `records` is an Arrow struct array or a list of dicts."""

    records: ColumnValues
    rejection_reasons: dict[int, str] = field(default_factory=dict)
    """By row."""
    separator: str | None = None
    """The separator of a CSV file, which determines the meaning of a comma in a number."""
    is_deleted: Array | None = None
    conditional_rejections: dict[int, str] = field(default_factory=dict)
    """By row, the reason for rejecting a delete if no stored record has its key."""
    _levels: dict[str, _FieldLevel] = field(default_factory=dict)

    @classmethod
    def from_schema(cls, columns: Any) -> RecordTable:
        """Return a table without rows. `columns` is an Arrow schema, or pairs of a name and a type."""
        return cls(pa.nulls(0, pa.struct(columns)))

    def __len__(self) -> int:
        return len(self.records)

    def reject_rows(self, rows: Array, reason: str | Callable[[int], str]) -> None:
        """Reject those `rows` that are not rejected yet. `reason` is text, or a function of the index in `rows`."""
        for index, row in enumerate(rows.tolist()):
            if row not in self.rejection_reasons:
                self.rejection_reasons[row] = reason if isinstance(reason, str) else reason(index)

    def list_paths(self) -> list[str]:
        """Return the path of every field with scalar values, as the source writes it."""
        return list(self._iter_paths("", ""))

    def sample_paths(self) -> list[str]:
        """Return some of `list_paths` for an error message, at a cost that does not grow with the table."""
        return list(islice(RecordTable(self.records[:_SAMPLE_ROW_COUNT])._iter_paths("", ""), _SAMPLE_PATH_COUNT))

    def find_field(self, path: str) -> FieldItems | None:
        """Return the column or nested field at `path`, such as `items.sku`, or `None`. A name may contain a dot."""
        items, is_found = self._resolve_path(path)
        return items if is_found else None

    def get_field(self, path: str) -> FieldItems:
        """Return the field at `path`. If no row has it, its values are null, or `UNAVAILABLE` where its parent is."""
        items, is_found = self._resolve_path(path)
        if is_found:
            return items
        if isinstance(items.values, list) and UNAVAILABLE in items.values:
            return items._replace(values=[value if value == UNAVAILABLE else None for value in items.values])
        return self._get_level("").items._replace(values=pa.nulls(len(self), STRING))

    def _iter_paths(self, scope: str, prefix: str) -> Iterator[str]:
        for name, variants in self._get_level(scope).member_names.items():
            inner_scope, path = self._load_member(scope, name), prefix + variants[0]
            is_nested = self._get_level(inner_scope).member_names and prefix.count(".") < _MAX_DEPTH
            yield from self._iter_paths(inner_scope, f"{path}.") if is_nested else [path]

    def _resolve_path(self, path: str) -> tuple[FieldItems, bool]:
        """Return the deepest field on `path` that exists, and whether it is the last one."""
        scope, suffix = "", normalize_column_name(path.replace("[]", ""))
        while suffix:
            names = self._get_level(scope).member_names
            matches = [name for name in names if suffix == name or suffix.startswith(f"{name}.")]
            if not matches:
                break
            name = max(matches, key=len)
            scope, suffix = self._load_member(scope, name), suffix[len(name) + 1 :].lstrip()
        return self._get_level(scope).items, not suffix

    def _drop_long_lists(self, items: FieldItems) -> ColumnValues:
        """Reject the rows with an Arrow list over `MAX_LIST_ITEMS`. A JSON record is too short to contain one."""
        if isinstance(items.values, list) or not _is_list_type(items.values.type):
            return items.values
        is_long = as_numpy(pc.list_value_length(items.values).fill_null(0)) > MAX_LIST_ITEMS
        self.reject_rows(items.rows[is_long], TOO_MANY_ITEMS_REASON)
        return items.values.take(pa.array(np.arange(len(is_long)), mask=is_long)) if is_long.any() else items.values

    def _get_level(self, scope: str) -> _FieldLevel:
        if not self._levels:
            items = FieldItems(self.records, {"": np.arange(len(self))})
            self._levels[""] = _FieldLevel(items, _collect_member_names(self.records))
        return self._levels[scope]

    def _load_member(self, scope: str, name: str) -> str:
        """Cache the member `name` of the objects in `scope`, with its lists flattened. Return its scope."""
        if (inner_scope := f"{scope}\n{name}") not in self._levels:
            items, names = self._get_level(scope)
            items = items._replace(values=_extract_member(items.values, names[name]))
            for depth in range(_MAX_DEPTH):
                if (flattened := _flatten_lists(self._drop_long_lists(items))) is None:
                    break
                items = items.explode_lists(inner_scope + "[]" * depth, *flattened)
            self._levels[inner_scope] = _FieldLevel(items, _collect_member_names(items.values))
        return inner_scope


def enumerate_pairs(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Return both indices of each pair in the result `starts`, `counts` of `FieldItems.find_matching_ranges`."""
    return np.repeat(np.arange(len(starts)), counts), expand_ranges(starts, compute_offsets(counts))


def to_text_array(values: ColumnValues) -> Strings:
    """Return `values` as trimmed text, null where empty. An integer has the same text in a column of any type."""
    if isinstance(values, list):
        try:
            values = as_strings(values)
        except pa.ArrowException, UnicodeError:
            values = as_strings([format_cell(value) for value in values])
    values = _decode_dictionary(values)
    data_type = values.type
    if pa.types.is_floating(data_type):
        values = pc.if_else(pc.is_nan(values), None, values)
        is_integer = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**62))
        integers = pc.if_else(is_integer, values, None).cast(pa.int64(), safe=False).cast(STRING)
        return pc.coalesce(integers, values.cast(STRING))
    is_binary = any(test(data_type) for test in _BINARY_TYPE_TESTS)
    if is_binary or pa.types.is_nested(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return to_text_array([format_cell(value) for value in values.to_pylist()])
    if pa.types.is_timestamp(data_type):
        text = values.cast(pa.timestamp("us", data_type.tz), safe=False).cast(pa.timestamp("us")).cast(STRING)
        return pc.replace_substring_regex(text, r"( 00:00:00)?(\.0+)?$", "", max_replacements=1)
    text = values.cast(STRING)
    if any(test(data_type) for test in _TEXT_TYPE_TESTS):
        text = pc.utf8_trim_whitespace(text)
        return nullify_values(text, pc.equal(pc.binary_length(text), 0))
    return text


def nullify_values(text: Strings, mask: Any) -> Strings:
    """Return `text` with null where the Arrow or numpy `mask` is true."""
    return pc.if_else(mask, pa.scalar(None, STRING), text) if pc.any(mask).as_py() else text


def format_cell(value: Any) -> str | None:
    """Return the Python scalar `value` as text; `None` for `None`, NaN, a list or a dict."""
    if isinstance(value, str):
        return replace_surrogates(value)
    if value is None or isinstance(value, dict | list) or value != value:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2.0**62:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(" 00:00:00") if isinstance(value, date) else str(value)


def _is_list_type(data_type: pa.DataType) -> bool:
    return pa.types.is_list(data_type) or pa.types.is_large_list(data_type) or pa.types.is_fixed_size_list(data_type)


def _collect_member_names(values: ColumnValues) -> dict[str, list[str]]:
    if isinstance(values, list):
        raw_names = dict.fromkeys(chain.from_iterable([value for value in values if type(value) is dict]))
    else:
        raw_names = [member.name for member in values.type] if pa.types.is_struct(values.type) else []
    names: dict[str, list[str]] = {}
    for raw_name in raw_names:
        if isinstance(raw_name, str) and raw_name.strip():
            names.setdefault(normalize_column_name(raw_name), []).append(raw_name)
    return names


def _extract_member(values: ColumnValues, name_variants: list[str]) -> ColumnValues:
    name = name_variants[0]
    if not isinstance(values, list):
        return _decode_dictionary(pc.struct_field(values, values.type.get_all_field_indices(name)[:1]))
    if len(name_variants) > 1:
        names = set(name_variants)
        values = [
            {name: next((item for key, item in value.items() if key in names), None)} if type(value) is dict else value
            for value in values
        ]
    return [value.get(name) if type(value) is dict else value if value == UNAVAILABLE else None for value in values]


def _decode_dictionary(values: pa.Array) -> pa.Array:
    return to_text_array(values.dictionary).take(values.indices) if pa.types.is_dictionary(values.type) else values


def _flatten_lists(values: ColumnValues) -> tuple[ColumnValues, Array] | None:
    """Return the concatenated entries of the lists in `values` and the index of each one's list; `None` if no list."""
    if not isinstance(values, list):
        if not _is_list_type(values.type):
            return None
        lengths = as_numpy(pc.list_value_length(values).fill_null(0))
        entries = _decode_dictionary(pc.list_flatten(values))
    elif list in set(map(type, values)):
        lists = [value if type(value) is list else () if value is None else (value,) for value in values]
        lengths, entries = list(map(len, lists)), list(chain.from_iterable(lists))
    else:
        return None
    return entries, np.repeat(np.arange(len(values)), lengths)
