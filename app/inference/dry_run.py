"""The dry run behind `check`: it reads files into an in-memory engine, and reports the result and its problems."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ...state.graph.updates import EventKind
from ...state.snapshot import Snapshot
from ...stream import Engine, Settings, Window
from ...stream.events.batch import EventBatch, Rejection
from ...stream.inputs.file_inputs import FileInputs
from ...stream.mapping.config import KEY_SEPARATOR, to_tuple
from ..console.summary import describe_idle_settings

_MAX_LISTED_EVENTS = 12
_MAX_LISTED_CAUSES = 20
_MAX_LISTED_CLASSES = 8
_MAX_EVENT_LINE_LENGTH = 160


def check_files(files: list[Path], settings: Settings) -> dict[str, Any]:
    """Return the report on reading `files` with `settings`. Raise `HinstreamError` if a file is unreadable."""
    engine = Engine(mapping=settings.mapping, retain=settings.retain, remember_deletes=settings.remember_deletes)
    first_events: list[str] = []
    event_counts, cause_counts, examples = Counter[str](), Counter[str](), dict[str, Rejection]()
    with closing(FileInputs(files, None, engine.read_clock, None, settings.mapping)) as inputs:

        def iter_windows() -> Iterator[Window]:
            while not inputs.is_exhausted:
                if batch := inputs.read_batch():
                    first_events.extend(_format_first_events(batch)[: _MAX_LISTED_EVENTS - len(first_events)])
                    yield from engine.process_batch(batch)
            yield from engine.finish_input()

        for window in iter_windows():
            event_counts.update(window.event_counts)
            for rejection in window.rejections:
                # Reasons that differ only in their values are grouped.
                cause = re.sub(r"'[^']*'|[0-9]+", "", rejection.reason)
                cause_counts[cause] += 1
                examples.setdefault(cause, rejection)
        mappers = {file.name: file.mapper for file in inputs.files.values()}
    problems = [
        "{:,} rejected, such as {}, line {}: {}".format(count, *examples[cause][:3])
        for cause, count in cause_counts.most_common(_MAX_LISTED_CAUSES)
    ]
    # No classifier or live path ran, but a view with their settings shows which of them would have no input.
    view = engine.view.replace_settings(settings)
    stats, network, snapshot = view.stats(), view.network, Snapshot(view.network)
    problems += [f"The field {name!r} is unknown, and is ignored." for name in stats["unknown_fields"]]
    problems += [f"The path {path} would wait: {cause}." for path, cause in stats["waiting"].items()]
    problems += describe_idle_settings(view)
    for name in dict.fromkeys(mapper.name for mapper in mappers.values() if mapper):
        problems += _iter_mapping_problems(name, settings, snapshot)
    class_sizes = {name: network.labels.get_class_sizes(name).tolist() for name in network.labels.sizes}
    return {
        "read_as": {name: f"the mapping {mapper.name}" if mapper else "events" for name, mapper in mappers.items()},
        "first": first_events,
        "events": {kind: count for kind, count in event_counts.items() if count},
        "rejected": cause_counts.total(),
        "nodes": stats["nodes"],
        "edges": {str(edge_type): count for edge_type, count in snapshot.schema.items()},
        "texts": stats["texts"],
        "labels": {
            name: dict((+Counter(dict(zip(network.labels.classes.names, sizes, strict=True)))).most_common())
            for name, sizes in class_sizes.items()
        },
        "problems": problems,
    }


def format_check_report(report: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of the text form of `report`, the result of `check_files`."""
    yield from (f"{name} is read as {reader}." for name, reader in report["read_as"].items())
    yield f"Read: {_format_counts(report['events'])}; {report['rejected']:,} rejected."
    sections = {
        "It starts with": report["first"],
        "Nodes": [f"{count:>11,}  {name}" for name, count in report["nodes"].items()],
        "Edges": [f"{count:>11,}  {name}" for name, count in report["edges"].items()],
        "Labels": [f"{name}: {_format_counts(sizes, _MAX_LISTED_CLASSES)}" for name, sizes in report["labels"].items()],
        "Problems": report["problems"] or ["None."],
    }
    for title, lines in sections.items():
        if lines:
            yield from ("", title, *(f"  {line}" for line in lines))


def _format_counts(counts: dict[str, int], max_count: int | None = None) -> str:
    parts = [f"{count:,} {name}" for name, count in counts.items()]
    return ", ".join(parts[:max_count] + ["…"] * (len(parts[:max_count]) < len(parts))) or "nothing"


def _iter_mapping_problems(name: str, settings: Settings, snapshot: Snapshot) -> Iterator[str]:
    """A field that JSON records lack is read as empty, so a misspelled name is detectable only by missing output."""
    mapping, network = settings.mapping[name], snapshot.network
    fields = set(network.texts.fields.text.get(np.arange(network.texts.fields.slots.size)).to_pylist())
    for role, node in mapping.nodes.items():
        if (node_type := mapping.get_node_type(role)) not in snapshot.types:
            id_column = to_tuple(node.id)[0]
            yield f"The mapping {name} gives no {node_type} node; check that {id_column!r} exists and is in an edge."
            continue
        rows = snapshot.attrs(node_type) if node.attrs else []
        attrs = set().union(*rows)
        for path in to_tuple(node.attrs):
            texts = [row[path] for row in rows if isinstance(row.get(path), str)]
            if texts and any(type(row.get(path)) in (int, float) for row in rows):
                yield f"The column {path!r} has numbers, and {len(texts):,} texts such as {texts[0][:40]!r}."
        empty_columns = [path for path in to_tuple(node.attrs) if path not in attrs]
        empty_columns += [path for path in to_tuple(node.text) if " ".join(path.split()) not in fields]
        empty_columns += (
            to_tuple(node.name) if snapshot.names(node_type).null_count == snapshot.count_nodes(node_type) else ()
        )
        empty_columns += to_tuple(node.label) if not network.labels.get_class_sizes(node_type).any() else ()
        yield from (f"The column {path!r} gives no {node_type} a value; check its name." for path in empty_columns)
    edges = network.edges.find_active_slots()
    if mapping.time and len(edges) and network.edges.is_undated.take(edges).all():
        yield f"The column {mapping.time!r} gives no edge a time; check its name."


def _format_first_events(batch: EventBatch) -> list[str]:
    events = batch.events[:_MAX_LISTED_EVENTS]
    strings = events.node, events.dst, events.tag, events.record, events.body, events.attrs
    columns = (column.tolist() for column in (events.kind, events.delete, events.weight, *strings))
    lines = []
    for kind, is_delete, weight, node, dst, tag, record, body, attrs in zip(*columns, strict=True):
        if kind == EventKind.REJECTED:
            continue
        line = {
            EventKind.NODE: f"node   {node}  {body or ''}  {attrs or ''}",
            EventKind.EDGE: f"edge   {node} -[{tag}]-> {dst}{f'  weight {weight:g}' if weight != 1 else ''}",
            EventKind.TEXT: f"text   {node}  {tag}: {body}",
            EventKind.LABEL: f"label  {node}  {tag}",
            EventKind.ERASE: f"erase  {node}",
        }.get(kind, f"record {record}")
        if is_delete and kind != EventKind.ERASE:
            line = f"delete {line}"
        lines.append(line.replace("\n", " ").replace(KEY_SEPARATOR, ", ")[:_MAX_EVENT_LINE_LENGTH].rstrip())
    return lines
