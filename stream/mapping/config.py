"""The settings that map the columns of a row or record to nodes and edges. See `docs/mapping.md`."""

import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime
from fractions import Fraction

from ...state import UsageError
from ...state.common.errors import format_choices
from ...state.common.unicode import replace_surrogates
from ...state.graph.nodes import WORD
from ...state.storage.serialization import StoredValue
from ..events.validation import MAX_ID_BYTES

ColumnNames = str | tuple[str, ...]
KEY_SEPARATOR = "\x1f"
"""Joins the values of a record's key that has several columns or items."""
MICROSECONDS_BY_UNIT = {
    "days": 86_400_000_000,
    "seconds": 1_000_000,
    "milliseconds": 1000,
    "microseconds": 1,
    "nanoseconds": Fraction(1, 1000),
}


def to_tuple(columns: ColumnNames | None) -> tuple[str, ...]:
    """Return the setting `columns`, which is absent, one name or several, as a tuple."""
    return () if columns is None else (columns,) if isinstance(columns, str) else columns


def normalize_column_name(name: str) -> str:
    """Return `name` in NFC and lower case, with one space for each run of whitespace and underscores."""
    # Normalization can take quadratic time in the length of a run of combining marks.
    normalized = unicodedata.normalize("NFC", name) if len(name) <= MAX_ID_BYTES else name
    return " ".join(normalized.lower().replace("_", " ").split())


class NodeColumns(StoredValue, frozen=True, omit_defaults=True):
    """The columns of one role, which is an entry of `RecordMapping.nodes`."""

    STORED_NAME = "node_columns"

    id: ColumnNames
    """Each of several columns gives separate nodes."""
    type: str | None = None
    """Default: the role's name."""
    name: str | None = None
    text: ColumnNames = ()
    label: str | None = None
    attrs: ColumnNames = ()

    def list_property_columns(self) -> list[str]:
        """Return the columns of `name`, `text`, `label` and `attrs`."""
        return [column for setting in (self.name, self.text, self.label, self.attrs) for column in to_tuple(setting)]


class EdgeColumns(StoredValue, frozen=True, omit_defaults=True):
    """Edges of the relation `rel` from the role `src` to the role `dst`. `weight` names a column."""

    STORED_NAME = "edge_columns"

    src: str
    rel: str
    dst: str
    weight: str | None = None


class RecordMapping(StoredValue, frozen=True, omit_defaults=True):
    """One `[mapping.NAME]` table of the settings."""

    STORED_NAME = "record_mapping"

    nodes: dict[str, NodeColumns]
    edges: tuple[EdgeColumns, ...] = ()
    key: ColumnNames = ()
    time: str | None = None
    time_format: str | None = None
    deleted: str | None = None
    split: dict[str, str] = {}  # noqa: RUF012
    missing: ColumnNames = ()
    files: ColumnNames = ()
    sheet: str | None = None
    topic: ColumnNames = ()

    def list_required_columns(self) -> list[str]:
        """Return the columns that records must have, the key first."""
        nodes = [
            column for node in self.nodes.values() for column in (*to_tuple(node.id), *node.list_property_columns())
        ]
        weights = [edge.weight for edge in self.edges if edge.weight]
        return list(dict.fromkeys([*to_tuple(self.key), *nodes, *weights, *to_tuple(self.time)]))

    def get_node_type(self, role: str) -> str:
        """Return the normalized node type of `role`, which is a key of `nodes`."""
        return (self.nodes[role].type or role).strip().lower()

    def find_role(self, name: str) -> str | None:
        """Return the key of `nodes` that equals `name` in any letter case, or `None`."""
        return next((role for role in self.nodes if role.lower() == name.strip().lower()), None)

    def iter_errors(self) -> Iterator[str]:
        """Yield a message for each invalid setting, which starts with the setting's key path."""
        yield from self._iter_node_errors()
        yield from self._iter_edge_errors()
        yield from _iter_column_errors("", self, "key", "time", "deleted")
        required = {normalize_column_name(column): column for column in self.list_required_columns()}
        for column, separator in self.split.items():
            if normalize_column_name(column) not in required:
                yield f"split: the mapping uses no column {column!r}; {format_choices(column, required.values())}"
            if not separator:
                yield f"split: the separator of {column!r} is empty"
        if self.deleted and not self.key:
            yield "deleted: it needs `key`, which identifies the record to delete"
        if self.time_format and self.time_format not in MICROSECONDS_BY_UNIT and not _is_time_pattern(self.time_format):
            units = format_choices(self.time_format, MICROSECONDS_BY_UNIT)
            yield f"time_format: {self.time_format!r} is neither a pattern like %d/%m/%Y nor a unit; {units}"

    def _iter_node_errors(self) -> Iterator[str]:
        if not self.nodes:
            yield "nodes: at least one entry is required"
        for role, node in self.nodes.items():
            key_path, node_type = f"nodes.{role}", self.get_node_type(role)
            if node_type in ("", WORD) or ":" in node_type:
                yield f"{key_path}: {node_type!r} cannot be a type, which is not empty, has no colon and is not `word`"
            if any(map(_is_too_long, (node_type, *to_tuple(node.text)))):
                yield f"{key_path}: its type, or the name of a text column, is longer than the limit of 1 KiB"
            if (duplicate := self.find_role(role)) not in (role, None):
                yield f"{key_path}: it differs only in letter case from {duplicate!r}; rename one"
            if not to_tuple(node.id):
                yield f"{key_path}.id: it names no column"
            if len(to_tuple(node.id)) > 1 and node.list_property_columns():
                yield f"{key_path}: for a name, text, label or attrs, each id column needs a separate entry"
            yield from _iter_column_errors(f"{key_path}.", node, "id", "name", "text", "label", "attrs")

    def _iter_edge_errors(self) -> Iterator[str]:
        for index, edge in enumerate(self.edges):
            key_path = f"edges[{index}]"
            for endpoint in edge.src, edge.dst:
                if self.find_role(endpoint) is None:
                    yield f"{key_path}: {endpoint!r} is not among the nodes; {format_choices(endpoint, self.nodes)}"
            if self.find_role(edge.src) == self.find_role(edge.dst):
                yield f"{key_path}: `src` and `dst` are both {edge.src!r}; give one a separate entry of the same `type`"
            if not edge.rel.strip() or _is_too_long(edge.rel):
                yield f"{key_path}.rel: it is empty, or longer than the limit of 1 KiB"
            yield from _iter_column_errors(f"{key_path}.", edge, "weight")


def check_mappings(mappings: dict[str, RecordMapping]) -> None:
    """Raise `UsageError` if one of `mappings` or its name is invalid, or if two read the same topic."""
    name_by_topic: dict[str, str] = {}
    for name, mapping in mappings.items():
        if not name or ":" in name:
            raise UsageError(f"{name!r} cannot name a mapping: it is empty or has a colon")
        for error in mapping.iter_errors():
            raise UsageError(f"{name}: {error}")
        for topic in to_tuple(mapping.topic):
            if name_by_topic.setdefault(topic, name) != name:
                raise UsageError(f"{name_by_topic[topic]} and {name} both read the topic {topic!r}")


def _iter_column_errors(prefix: str, settings: StoredValue, *names: str) -> Iterator[str]:
    for name in names:
        if not all(normalize_column_name(column.replace("[]", "")) for column in to_tuple(getattr(settings, name))):
            yield f"{prefix}{name}: a column's name is empty"


def _is_too_long(name: str) -> bool:
    return len(replace_surrogates(name).encode()) > MAX_ID_BYTES


def _is_time_pattern(text: str) -> bool:
    try:
        return datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(text), text).year == 2001
    except Exception:  # A repeated directive fails as a regular expression.
        return False
