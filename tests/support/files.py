"""Writing small tables in each file format, and reading back a network's contents."""

import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = "id", "state", "customer", "firm", "gone"
MAPPING = {
    "key": "id",
    "deleted": "gone",
    "nodes": {"order": {"id": "id", "label": "state"}, "customer": {"id": "customer", "name": "firm"}},
    "edges": [{"src": "customer", "rel": "placed", "dst": "order"}],
}
SETTINGS = {"mapping": {"orders": MAPPING}}
SUFFIXES = [".csv", ".jsonl", ".json", ".parquet", ".xlsx"]


def write_rows(path, rows):
    """Write `rows`, each a string of comma-separated values in the order of `COLUMNS`."""
    row_values = [[value or None for value in (row + ",,,,").split(",")[: len(COLUMNS)]] for row in rows]
    records = [dict(zip(COLUMNS, row, strict=True)) for row in row_values]
    match path.suffix:
        case ".parquet":
            pq.write_table(pa.Table.from_pylist(records, pa.schema(dict.fromkeys(COLUMNS, pa.string()))), path)
        case ".xlsx":
            from openpyxl import Workbook

            workbook = Workbook()
            for row in COLUMNS, *row_values:
                workbook.active.append(row)
            workbook.save(path)
        case ".json":
            path.write_text(json.dumps(records, indent=1))
        case ".jsonl":
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        case _:
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([COLUMNS, *row_values])
    return path


def compress_file(path):
    """Replace `path` by `path.gz`, as gzip does."""
    target = path.with_name(f"{path.name}.gz")
    target.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()
    return target


def read_files(engine, *paths):
    """Return the number of events that `engine` reads from `paths`."""
    return sum(window.marker.events for window in engine.read(*paths))


def get_labels(view):
    return {event["node"]: event["label"] for event in view.export() if event["kind"] == "label"}


def get_events(view):
    return sorted(json.dumps(event, sort_keys=True) for event in view.export())
