"""The commented settings file that `init` writes."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ...stream.mapping.config import to_tuple
from ..console.output import escape_json
from .mapping_inference import InferredSettings

_MAX_LINE_LENGTH = 100
_AMBIGUOUS_DATE_PATTERN = r"\d\d?[-/.]\d\d?[-/.].*"
_SETTING_COMMENTS = {
    "topic": "`serve --kafka` reads records from this topic.",
    "key": "A later record with the same key replaces the earlier one entirely.",
    "time": "The event time, which windows and `retain` use.",
    "time_format": "The format of its dates.",
    "split": "Columns that contain lists, with their separators. Of a list, a label is the first entry.",
    "missing": "Values that count as an empty cell, and so create no node.",
}


def format_settings_file(settings: InferredSettings, source: str) -> str:
    """Return `settings`, which were inferred from the file named `source`, as commented TOML."""
    return "\n".join(_iter_lines(settings, source)) + "\n"


def _iter_lines(settings: InferredSettings, source: str) -> Iterator[str]:
    mapping, table = settings.mapping, f"mapping.{_format_key(settings.name)}"
    yield f"# Inferred from {settings.row_count:,} rows of {_format_value(source)}. Review it; see docs/mapping.md."
    yield "# `hinstream check FILE --config THIS_FILE` shows the effect of a change, and stores nothing."
    yield ""
    if settings.classified_type:
        yield "# Nodes of these types get a class, learned from those that have a label."
        yield f"classify = {_format_value([settings.classified_type])}"
    else:
        yield "# No label column was detected. Give a node a `label` below, and name its type here."
        yield "classify = []"
    yield "# The most similar peers on these meta-paths are kept live. `hinstream paths TYPE` lists more."
    yield "similar = ["
    yield from (f"    {_format_value(path)}," for path in settings.live_paths)
    yield from (f"    # {_format_value(path)}," for path in settings.alternative_paths)
    yield from ("]", "", f"[{table}]")
    for name, comment in _SETTING_COMMENTS.items():
        if mapping.get(name):
            yield from (f"# {comment}", f"{name} = {_format_value(mapping[name])}")
    if "key" not in mapping:
        yield "# No `key` column was detected, so a record adds to the network and replaces nothing."
    lacks_time_format = "time" in mapping and "time_format" not in mapping
    if lacks_time_format and settings.profiles[mapping["time"]].compute_match_fraction(_AMBIGUOUS_DATE_PATTERN):
        yield '# The order of day and month in its dates is ambiguous. Set time_format = "%d/%m/%Y" or "%m/%d/%Y".'
    for role, node in mapping["nodes"].items():
        yield from ("", f"[{table}.nodes.{_format_key(role)}]")
        for name, columns in node.items():
            if name == "label" and settings.alternative_labels:
                alternatives = ", ".join(map(_format_value, settings.alternative_labels))
                yield f"# Other columns that could be the label: {alternatives}."
            comment = _describe_values(settings, columns) if name in ("id", "label") else ""
            yield from _iter_setting_lines(name, columns, comment)
    for edge in mapping["edges"]:
        yield from ("", f"[[{table}.edges]]", *(f"{name} = {_format_value(value)}" for name, value in edge.items()))


def _iter_setting_lines(name: str, value: Any, comment: str) -> Iterator[str]:
    if len(line := f"{name} = {_format_value(value)}") <= _MAX_LINE_LENGTH or isinstance(value, str):
        yield line + comment
        return
    lines = ["   "]
    for entry in map(_format_value, value):
        if len(lines[-1]) + len(entry) > _MAX_LINE_LENGTH:
            lines.append("   ")
        lines[-1] += f" {entry},"
    yield from (f"{name} = [{comment}", *lines, "]")


def _describe_values(settings: InferredSettings, columns: Any) -> str:
    values = {value: 0 for path in to_tuple(columns) for value in settings.profiles[path].distinct_values.to_pylist()}
    return f"  # {len(values):,} values, such as {_format_value(next(iter(values))[:40])}"


def _format_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _format_value(name)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_format_key(name)} = {_format_value(item)}" for name, item in value.items()) + " }"
    return escape_json(json.dumps(value, ensure_ascii=False))
