"""Rejected rows of Parquet files and of in-memory tables."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hinstream.state import HinstreamError
from hinstream.stream import Engine

MAPPING = {
    "key": "id",
    "nodes": {"paper": {"id": "id"}, "author": {"id": "author"}},
    "edges": [{"src": "author", "rel": "writes", "dst": "paper"}],
}
RECORDS = {"id": ["1", None, "3"], "author": ["a", "b", "c"]}
EVENTS = {"src": ["author:a", "b", "author:c"], "dst": ["paper:1"] * 3, "rel": ["writes"] * 3}


@pytest.mark.parametrize(("columns", "mappings"), [(RECORDS, {"papers": MAPPING}), (EVENTS, {})])
@pytest.mark.parametrize("source", ["parquet", "pyarrow", "pandas", "polars"])
def test_invalid_row_is_reported_and_other_rows_are_applied(tmp_path, source, columns, mappings):
    engine = Engine(mapping=mappings)
    if source == "parquet":
        pq.write_table(pa.table(columns), path := tmp_path / "papers.parquet")
        windows = list(engine.read(path))
    else:
        table = pa.table(columns) if source == "pyarrow" else pytest.importorskip(source).DataFrame(columns)
        windows = engine.send(table) + engine.flush()
    (rejection,) = (rejection for window in windows for rejection in window.rejections)
    assert (rejection.position, json.loads(rejection.raw)) == (2, {name: cells[1] for name, cells in columns.items()})
    assert engine.view.stats()["edges"] == {"writes": 2}


def test_rejected_row_may_contain_values_that_python_cannot_represent():
    times = pa.array([1 << 62], pa.timestamp("us"))
    engine = Engine(mapping={"papers": MAPPING | {"time": "at"}})
    (window,) = engine.send(pa.table({"id": [None], "author": [["a"] * 5000], "at": times})) + engine.flush()
    assert json.loads(window.rejections[0].raw) == {"id": None, "author": ["a"] * 100, "at": "<timestamp[us]>"}


def test_parquet_file_over_expansion_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("hinstream.stream.files.parquet.UNCHECKED_SIZE", 1 << 20)
    authors = pa.ListArray.from_arrays([0, 1 << 20], np.zeros(1 << 20, np.int8))
    pq.write_table(pa.table({"id": [1], "author": authors}), path := tmp_path / "papers.parquet")
    with pytest.raises(HinstreamError, match="expands to more than the limit"):
        list(Engine(mapping={"papers": MAPPING}).read(path))
