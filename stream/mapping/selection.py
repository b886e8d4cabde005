"""Selection of the mapping for a source, by the source's name and columns."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import NamedTuple

import msgspec

from ...state import HinstreamError, NotFoundError
from ...state.common.errors import format_choices
from .column_reader import describe_missing_column
from .config import RecordMapping, normalize_column_name, to_tuple
from .event_columns import EVENT_HEADERS, detect_event_kinds
from .mapper import Mapper
from .table import RecordTable

type Mappings = Mapping[str, RecordMapping]


class UnknownColumnsError(HinstreamError):
    """A source's columns are neither the fields of events nor those of a mapping."""


class _ColumnMatch(NamedTuple):
    """The comparison of a mapper's required columns with a table's."""

    mapper: Mapper
    table: RecordTable
    header: list[str]
    found_count: int
    missing_columns: list[str]

    @property
    def is_usable(self) -> bool:
        # JSON records may omit fields, so for them the key is sufficient.
        has_key = not set(self.missing_columns) & set(to_tuple(self.mapper.mapping.key))
        return not self.missing_columns or (isinstance(self.table.records, list) and self.found_count > 0 and has_key)

    @property
    def score(self) -> tuple[int, int]:
        return self.found_count, -len(self.missing_columns)


def get_named_mapper(name: str, mappings: Mappings) -> Mapper:
    """Return the mapper for `name` in `mappings`. Raise `NotFoundError` if there is none."""
    if name not in mappings:
        raise NotFoundError(f"there is no mapping {name!r}; {format_choices(name, mappings)}")
    return Mapper(name, mappings[name])


def restrict_mappings(mapper: Mapper) -> Mappings:
    """Return mappings from which `select_mapper` can select only `mapper`, for a source of any name."""
    return {mapper.name: msgspec.structs.replace(mapper.mapping, files="*")}


def select_mapper(name: str, candidates: Iterable[RecordTable], mappings: Mappings) -> tuple[int, Mapper | None]:
    """Return the index of the first of `candidates` that has usable columns, and its mapper or `None` for events.

    `candidates` are alternative parses of the source `name`. If the `files` of any of `mappings` match `name`, only
    those are considered. Raise `UnknownColumnsError` if nothing matches, and `HinstreamError` for an ambiguous match.
    """
    all_mappers = [Mapper(*item) for item in mappings.items()]
    named_mappers = [mapper for mapper in all_mappers if _matches_files(name, mapper.mapping)]
    mappers = named_mappers or [mapper for mapper in all_mappers if not mapper.mapping.files]
    failures: list[_ColumnMatch] = []
    for index, table in enumerate(candidates):
        is_json = isinstance(table.records, list)
        header = list({key: 0 for record in table.records for key in record}) if is_json else table.records.type.names
        if is_json and not named_mappers and _has_event_fields(header):
            return index, None
        if is_json and len(mappers) == 1 and 0 < len(table.rejection_reasons) == len(table):
            # No record could be decoded, so each is rejected with its own reason.
            return index, mappers[0]
        matches = [_match_columns(mapper, table, header) for mapper in mappers]
        if usable := [match for match in matches if match.is_usable]:
            return index, _select_best_mapper(name, usable, [] if is_json else header)
        if not is_json and not named_mappers and detect_event_kinds(header):
            return index, None
        failures += matches
    closest = max(failures, key=lambda match: (match.found_count, len(match.header)), default=None)
    if closest and (named_mappers or closest.found_count):
        cause = describe_missing_column(closest.mapper.name, closest.missing_columns[0], closest.table)
        if any("\ufffd" in path for path in closest.table.sample_paths()):
            cause += "; it is not UTF-8, so save it as CSV UTF-8"
        raise UnknownColumnsError(f"{name} has {cause}")
    prefix = f"fits no mapping ({', '.join(mappings)}), and " if mappings else ""
    raise UnknownColumnsError(
        f"{name} {prefix}has no recognized header: {EVENT_HEADERS}. `hinstream init` writes a mapping for other columns"
    )


def _match_columns(mapper: Mapper, table: RecordTable, header: list[str]) -> _ColumnMatch:
    missing = mapper.find_missing_columns(table)
    return _ColumnMatch(mapper, table, header, len(mapper.mapping.list_required_columns()) - len(missing), missing)


def _select_best_mapper(name: str, matches: list[_ColumnMatch], header: list[str]) -> Mapper:
    """Return the mapper that uses the most columns. It must be unique, as must its columns in `header`."""
    best_score = max(match.score for match in matches)
    mapper, *ties = (match.mapper for match in matches if match.score == best_score)
    if ties:
        raise HinstreamError(f"{name} fits the mappings {mapper.name} and {ties[0].name}; set `files` in each")
    counts = Counter(map(normalize_column_name, mapper.select_columns(header)))
    if duplicates := [column for column, count in counts.items() if count > 1]:
        raise HinstreamError(f"{name} has two columns named {duplicates[0]!r}; rename one")
    return mapper


def _has_event_fields(header: list[str]) -> bool:
    names = set(map(normalize_column_name, header))
    return not names or ("kind" in names and bool(names & {"node", "src", "record"}))


def _matches_files(name: str, mapping: RecordMapping) -> bool:
    return any(PurePath(name.lower()).match(pattern.lower() or "/") for pattern in to_tuple(mapping.files))
