"""Heuristic inference of a mapping from the names and contents of a table's columns, for the user to review."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...state import HinstreamError
from ...state.containers.strings import pc
from ...state.graph.nodes import WORD
from ...stream.mapping.table import RecordTable
from ...stream.mapping.value_parsing import YEAR_PATTERN
from .profiling import ColumnProfile

_ID_TOKENS = {"id", "ids", "key", "uuid", "sku", "doi", "isbn", "asin", "code", "number", "no", "nr", "link", "url"}
_NAME_TOKENS = {"name", "names", "title", "subject", "headline"}
_IDENTIFYING_TOKENS = _ID_TOKENS | _NAME_TOKENS
_TEXT_TOKENS = {"text", "abstract", "description", "body", "summary", "comment", "content", "note", "notes", "overview"}
_WEIGHT_TOKENS = {"weight", "quantity", "qty", "rating", "stars", "count"}
# These two are in order of preference.
_TIME_TOKENS = ["ts", "timestamp", "date", "time", "created", "published", "year", "at", "updated", "day"]
_LABEL_TOKENS = [
    "label",
    "class",
    "category",
    "genre",
    "topic",
    "area",
    "field",
    "department",
    "team",
    "segment",
    "type",
]
_MAX_CLASSES = 100
# A column's name may become a type, a relation or a field, and those are limited to 1 KiB.
_MAX_COLUMN_NAME_LENGTH = 250
_MAX_LIVE_PATHS = 3
# A path is suggested as live only if a row reaches at most this many others through it, on average.
_MAX_MEAN_PEERS = 1000


@dataclass
class InferredSettings:
    """A mapping with its `name`, the suggested `classify` and `similar` settings, and the evidence for comments."""

    name: str
    row_count: int
    profiles: dict[str, ColumnProfile]
    mapping: dict[str, Any] = field(default_factory=dict)
    """In the structure of the settings file."""
    classified_type: str | None = None
    live_paths: list[str] = field(default_factory=list)
    alternative_paths: list[str] = field(default_factory=list)
    alternative_labels: list[str] = field(default_factory=list)


def infer_settings(table: RecordTable, file_name: str) -> InferredSettings:
    """Return settings for `table`, a sample of `file_name`. Raise `HinstreamError` if no column can identify nodes."""
    return _MappingInference(table, file_name).infer_settings()


class _MappingInference:
    """Each step assigns some of the unassigned columns. The first role is the primary one, which a row describes."""

    def __init__(self, table: RecordTable, file_name: str) -> None:
        self._file_name = file_name
        profiles = [ColumnProfile(table, path) for path in table.list_paths()]
        self._settings = InferredSettings(
            name=next(iter(re.findall(r"[^\W\d_]+", file_name.lower())), "records"),
            row_count=len(table) - len(table.rejection_reasons),
            profiles={column.path: column for column in profiles},
        )
        self._unassigned = [
            column for column in profiles if len(column.values) and len(column.path) <= _MAX_COLUMN_NAME_LENGTH
        ]
        self._nodes: dict[str, dict[str, Any]] = {}
        self._id_columns: dict[str, list[ColumnProfile]] = {}

    def infer_settings(self) -> InferredSettings:
        settings, mapping, key = self._settings, self._settings.mapping, self._find_key()
        if key is not None:
            tokens = (token for token in key.name_tokens if token not in _IDENTIFYING_TOKENS)
            self._add_node(_derive_type_name(next(tokens, settings.name)), key)
        time, label = self._assign_time(), self._assign_label()
        self._add_linked_nodes(key)
        if not self._nodes:
            raise HinstreamError(
                f"{self._file_name} has no column that could name nodes; docs/mapping.md shows how to write a mapping"
            )
        primary, *others = self._nodes
        id_columns = [column for columns in self._id_columns.values() for column in columns]
        if key is not None:
            mapping["key"] = key.path
        elif others and not any(column.is_list for role in (primary, others[0]) for column in self._id_columns[role]):
            mapping["key"] = [column.path for column in id_columns if not column.is_list]
        if time is not None:
            mapping |= {"time": time.path} | (
                {"time_format": pattern} if (pattern := time.detect_time_format()) else {}
            )
        edges = [self._build_edge(primary, role, is_edge_list=key is None) for role in others]
        if label is not None:
            settings.classified_type = self._find_described_role(label) or primary
            self._nodes[settings.classified_type]["label"] = label.path
        self._assign_properties(primary, key)
        if time is not None and time.compute_match_fraction(YEAR_PATTERN) == 1 and key is not None:
            self._nodes[primary].setdefault("attrs", []).append(time.path)
        mapping["split"] = {
            column.path: column.separator for column in [*id_columns, label] if column and column.separator
        }
        mapping["missing"] = sorted({text for column in settings.profiles.values() for text in column.missing_values})
        mapping |= {"nodes": self._nodes, "edges": edges}
        self._suggest_paths(primary, others)
        return settings

    def _mark_assigned(self, column: ColumnProfile | None) -> ColumnProfile | None:
        self._unassigned = [other for other in self._unassigned if other is not column]
        return column

    def _add_node(self, role: str, column: ColumnProfile, **node_settings: str) -> None:
        self._id_columns.setdefault(role, []).append(column)
        paths = [id_column.path for id_column in self._id_columns[role]]
        self._nodes[role] = {**node_settings, "id": paths if len(paths) > 1 else paths[0]}
        self._mark_assigned(column)

    def _find_key(self) -> ColumnProfile | None:
        """A column that is named as the row's id may have duplicates, since later rows update earlier ones."""
        entity, min_value_count = _singularize_word(self._settings.name), 0.9 * self._settings.row_count

        def score_column(column: ColumnProfile) -> tuple[bool, bool, bool]:
            tokens = column.name_tokens
            is_id = bool(_ID_TOKENS & set(tokens))
            is_row_id = is_id and all(token in _ID_TOKENS or _singularize_word(token) == entity for token in tokens)
            is_eligible = not column.is_list and len(column.values) >= min_value_count and column.mean_word_count < 20
            is_unique = column.distinct_fraction > 0.95 and (is_id or not (column.is_numeric or column.is_temporal()))
            return is_eligible and (is_unique or is_row_id), is_row_id, is_id

        best = max(self._unassigned, key=score_column, default=None)
        return best if best is not None and score_column(best)[0] else None

    def _assign_time(self) -> ColumnProfile | None:
        def is_candidate(column: ColumnProfile) -> bool:
            has_time_name = _rank_name(column, _TIME_TOKENS) < len(_TIME_TOKENS)
            return has_time_name or (not column.is_numeric and column.compute_match_fraction(".*[0-9]{2}.*") > 0.9)

        columns = [
            column
            for column in self._unassigned
            if not column.is_list and is_candidate(column) and column.is_temporal()
        ]
        return self._mark_assigned(min(columns, key=lambda column: _rank_name(column, _TIME_TOKENS), default=None))

    def _assign_label(self) -> ColumnProfile | None:
        """Among the columns with few distinct values, select by name and then by highest normalized entropy."""

        def rank_column(column: ColumnProfile) -> tuple[int, float]:
            fractions = column.value_counts / column.value_counts.sum()
            negative_entropy = float((fractions * np.log(fractions)).sum() / np.log(len(fractions)))
            return _rank_name(column, _LABEL_TOKENS), negative_entropy

        def is_candidate(column: ColumnProfile) -> bool:
            has_label_name = _rank_name(column, _LABEL_TOKENS) < len(_LABEL_TOKENS)
            is_categorical = not (column.is_numeric or column.is_list or _IDENTIFYING_TOKENS & set(column.name_tokens))
            return (
                2 <= len(column.value_counts) <= (_MAX_CLASSES if has_label_name else 20)
                and column.mean_word_count < 5
                and (has_label_name or (is_categorical and column.distinct_fraction <= 0.5))
            )

        ranked = sorted(filter(is_candidate, self._unassigned), key=rank_column)
        self._settings.alternative_labels = [column.path for column in ranked[1:4]]
        return self._mark_assigned(ranked[0]) if ranked else None

    def _add_linked_nodes(self, key: ColumnProfile | None) -> None:
        """Columns named as ids are assigned first, so that `customer_name` describes the node of `customer_id`."""
        primary = next(iter(self._nodes), None)
        for column in sorted(self._unassigned, key=lambda column: not _has_name_suffix(column, _ID_TOKENS)):
            role, is_id = _derive_role(column), _has_name_suffix(column, _ID_TOKENS)
            if not role or (column.is_numeric and not is_id):
                continue
            has_repeats = column.distinct_fraction < 0.95 or column.is_list
            if primary and key and pc.mean(pc.is_in(column.values, key.distinct_values).cast("int8")).as_py() > 0.5:
                # A foreign key to the same table.
                if has_repeats or role != primary:
                    self._add_node(f"other_{primary}" if role == primary else role, column, type=primary)
            elif _is_free_text(column):
                continue
            elif role in self._nodes:
                if role != primary and column.name_tokens == self._id_columns[role][0].name_tokens:
                    self._add_node(role, column)
            elif is_id or (self._find_described_role(column) == primary and (has_repeats or key is None)):
                is_balanced = column.value_counts.max() <= 0.4 * len(column.values)
                if is_id or column.is_list or (is_balanced and not column.is_temporal()):
                    self._add_node(role, column)
                    primary = primary or role

    def _find_described_role(self, column: ColumnProfile) -> str | None:
        """Return the role whose id column has the same first name token as `column`, or else the primary role."""
        tokens = column.name_tokens
        for role, id_columns in reversed(self._id_columns.items()):
            if len(id_columns) == 1 and len(tokens) > 1 and id_columns[0].name_tokens[:1] == tokens[:1]:
                return role
        return next(iter(self._nodes), None)

    def _build_edge(self, primary: str, role: str, is_edge_list: bool) -> dict[str, str]:
        relation = "_".join(self._id_columns[role][0].name_tokens) if "type" in self._nodes[role] else f"has_{role}"
        edge = {"src": primary, "rel": relation, "dst": role}
        for column in self._unassigned:
            is_weight = column.is_numeric and _has_name_suffix(column, _WEIGHT_TOKENS)
            if is_weight and (is_edge_list or self._find_described_role(column) == role):
                self._mark_assigned(column)
                return edge | {"weight": column.path}
        return edge

    def _assign_properties(self, primary: str, key: ColumnProfile | None) -> None:
        for column in self._unassigned:
            role = self._find_described_role(column) or primary
            node, id_column = self._nodes[role], self._id_columns[role][0]
            if role == primary and key is None and column.name_tokens[:1] != id_column.name_tokens[:1]:
                continue
            is_name = _has_name_suffix(column, _NAME_TOKENS) and "name" not in node and not column.is_numeric
            if is_name:
                node["name"] = column.path
            if _is_free_text(column) or (is_name and column.name_tokens[-1] != "name"):
                node.setdefault("text", []).append(column.path)
            elif not is_name and (role != primary or not column.is_list):
                node.setdefault("attrs", []).append(column.path)

    def _suggest_paths(self, primary: str, others: list[str]) -> None:
        """Of the paths within `_MAX_MEAN_PEERS`, suggest as live those that give peers to the most nodes."""
        settings, coverage = self._settings, dict[str, float]()
        for role in others:
            columns, is_self_reference = self._id_columns[role], self._nodes[role].get("type", role) == primary
            counts = np.concatenate([column.value_counts for column in columns]).astype(float)
            relation = "_".join(columns[0].name_tokens)
            middle = f"[{relation}>]-{primary}-[<{relation}]" if is_self_reference else role
            path = f"{primary}-{middle}-{primary}"
            if (counts * (counts - 1)).sum() / settings.row_count <= _MAX_MEAN_PEERS:
                coverage[path] = counts[counts > 1].sum()
            else:
                settings.alternative_paths.append(path)
            if not is_self_reference and (len(columns) > 1 or columns[0].is_list or len(others) == 1):
                settings.alternative_paths.append(f"{role}-{primary}-{role}")
        ranked = sorted(coverage, key=lambda path: -coverage[path])
        settings.live_paths = ranked[:_MAX_LIVE_PATHS]
        settings.alternative_paths[:0] = ranked[_MAX_LIVE_PATHS:]


def _has_name_suffix(column: ColumnProfile, tokens: set[str]) -> bool:
    return not tokens.isdisjoint(column.name_tokens[-1:])


def _is_free_text(column: ColumnProfile) -> bool:
    return column.mean_word_count >= 5 or _has_name_suffix(column, _TEXT_TOKENS)


def _derive_role(column: ColumnProfile) -> str:
    """Return `actor` for `actor_1_name`, `keyword` for `plot_keywords`, and `item` for `items.sku`."""
    tokens = (token for token in reversed(column.name_tokens) if token not in _IDENTIFYING_TOKENS)
    return _derive_type_name(next(tokens, "".join(column.name_tokens[-1:])))


def _derive_type_name(token: str) -> str:
    return "term" if (name := _singularize_word(token)) == WORD else name


def _rank_name(column: ColumnProfile, preferred_tokens: list[str]) -> int:
    """Return the index of the first of `preferred_tokens` in the name of `column`, or their count if it has none."""
    tokens = {*column.name_tokens, *map(_singularize_word, column.name_tokens)}
    return next((index for index, token in enumerate(preferred_tokens) if token in tokens), len(preferred_tokens))


def _singularize_word(word: str) -> str:
    """
    >>> [_singularize_word(word) for word in ("categories", "movies", "addresses", "status", "papers")]
    ['category', 'movie', 'address', 'status', 'paper']
    """
    for plural, singular in (r"(?<=[^aeiouv])ies$", "y"), (r"(?<=ss|ch|sh)es$", ""), (r"(?<=..[^sui])s$", ""):
        if re.search(plural, word):
            return re.sub(plural, singular, word)
    return word
