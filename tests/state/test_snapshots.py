"""Snapshots: their matrices and periods, and their files."""

import os

import numpy as np
import pytest

from hinstream.consumers import Pipeline
from hinstream.state import HinstreamError, MetaPath, NotFoundError, Snapshot, UsageError
from hinstream.state.common.errors import DamagedFileError
from hinstream.state.graph.snapshot_catalog import list_snapshots
from hinstream.state.metapaths.node_index import EdgeType
from hinstream.state.metapaths.traversal import compute_path_counts
from support.events import (
    ManualClock,
    generate_random_events,
    make_edge,
    make_label,
    make_node,
    make_text,
    shuffle_locally,
)
from support.snapshots import build_snapshot

DAY = 86_400


@pytest.mark.parametrize(
    "expression", ["APVPA", "paper-paper", "paper-[<cites]-paper-word", "word-paper-[writes]-author"]
)
@pytest.mark.parametrize("options", [{}, {"weighted": False}, {"max_degree": 9}])
def test_matrix_matches_traversal_for_any_event_order(expression, options):
    events = generate_random_events(5, 150, weights=[1, 2, 0.5])
    snapshot, shuffled = build_snapshot(events), build_snapshot(shuffle_locally(events, 1, 150))
    path = MetaPath.parse(expression, snapshot.types)._replace(**options)
    end_slots = snapshot.get_slots(path.types[-1]).tolist()
    offsets, columns, counts = compute_path_counts(snapshot.network, path, snapshot.get_slots(path.types[0]))
    expected = np.zeros((len(offsets) - 1, len(end_slots)))
    expected[np.repeat(np.arange(len(expected)), np.diff(offsets)), [end_slots.index(slot) for slot in columns]] = (
        counts
    )
    assert expected.any()
    assert snapshot.matrix(path).toarray().tolist() == shuffled.matrix(path).toarray().tolist() == expected.tolist()
    keys = snapshot.keys(path.types[0]).to_pylist()
    assert keys == sorted(keys, key=str.encode) == shuffled.keys(path.types[0]).to_pylist()


def test_snapshot_node_accessors():
    snapshot = build_snapshot(
        [
            *(make_edge("author:b", "paper:1", record=record) for record in "xy"),
            make_node("author:a", name="A1", attrs={"age": 3}),
            make_text("paper:1", "Fast joins"),
            make_label("paper:1", "z"),
            make_label("author:a", "m"),
        ]
    )
    assert snapshot.types == {"author": 2, "paper": 1}
    assert snapshot.schema == {EdgeType("author", "writes", "paper"): 2}
    assert snapshot.get_neighbour_types("Paper", include_words=True) == ["author", "word"]
    assert snapshot.matrix("author-paper").toarray().tolist() == [[0], [2]]
    assert (snapshot.get_captions("author"), snapshot.get_captions("paper")) == (["A1", "b"], ["Fast joins"])
    assert snapshot.attrs("author") == [{"age": 3}, {}]
    assert (snapshot.classes, snapshot.labels("author").tolist()) == (["m", "z"], [0, -1])
    assert snapshot.find_all(["paper:1", "A1", "author:b"]) == [("paper", 0), ("author", 0), ("author", 1)]
    assert snapshot.numbers("author", ["author:b", "paper:1"]).tolist() == [1, -1]
    with pytest.raises(NotFoundError, match=r"no edges for the step author-author.*author-\[writes>\]-paper"):
        snapshot.path("author-author")


def test_period_includes_overlapping_edges_and_excludes_later_data():
    snapshot = build_snapshot(
        [
            make_edge("a:1", "b:always"),
            make_edge("a:1", "b:early", ts="2001-01-01"),
            *(make_edge("a:1", "b:resent", ts=ts) for ts in ("2001-06-01", "2009-01-01")),
            make_edge("a:1", "b:since", ts="2009-01-01", since="2004-01-01"),
            make_edge("a:1", "b:then", ts="2005-01-01"),
            make_edge("a:1", "b:undated"),
            make_text("b:early", "old", ts="2001-01-01"),
            make_text("b:then", "new", ts="2005-01-01"),
            make_label("b:early", "x", ts="2007-01-01"),
        ]
    )

    def get_targets(period):
        return {
            name
            for name, weight in zip(period.get_captions("b"), period.matrix("a-b").toarray()[0], strict=True)
            if weight
        }

    undated = {"always", "undated"}
    assert get_targets(snapshot.between(end=2005)) == undated | {"old", "resent", "since"}
    assert get_targets(snapshot.between("2005-01-01", "2006")) == undated | {"resent", "since", "new"}
    assert get_targets(snapshot.between(2002).between(end=2003)) == undated | {"resent"}
    assert get_targets(snapshot.between(2010)) == undated
    assert sum(snapshot.schema.values()) == 6
    assert sum(snapshot.between(2010).schema.values()) == 2
    assert [snapshot.between(end=year).words("b").sum() for year in (2001, 2005, 2006)] == [0, 1, 2]
    assert [snapshot.between(end=year).labels("b").max() for year in (2007, 2008)] == [-1, 0]
    for start, end, message in [(2005, 2005, "is empty"), ("soon", None, "start: ")]:
        with pytest.raises(UsageError, match=message):
            snapshot.between(start, end)


def test_oversized_product_is_rejected_before_allocation(monkeypatch):
    monkeypatch.setattr("hinstream.state.snapshot.MAX_PAIR_COUNT", 99)
    with pytest.raises(UsageError, match="over 99 pairs"):
        build_snapshot([make_edge(f"a:{n}", "b:hub") for n in range(10)]).matrix("a-b-a")


def write_checkpoints(directory, hours, **settings):
    """Write a window and a checkpoint at each of the wall-clock `hours`; window n ends with the year 2000 + n."""
    clock = ManualClock(19_000 * DAY)
    with Pipeline(directory, clock=clock, window="1y", **settings) as pipeline:
        for number, hour in enumerate(hours, 1):
            clock.now = 19_000 * DAY + 3600 * hour
            pipeline.send([make_edge("a:1", f"b:{number}", ts=f"{2000 + number}-06-01")])
            pipeline.flush()
            pipeline.checkpoint(wait=True)
    return directory


def test_pruning_retains_newest_and_last_of_earlier_days(tmp_path):
    write_checkpoints(tmp_path, [1, 25, 26, 49, 50, 73, 74, 75, 76], keep_snapshots=3, keep_snapshot_days=2)
    files = list_snapshots(tmp_path)
    assert [(file.window, file.edges) for file in files] == [(3, 3), (5, 5), (7, 7), (8, 8), (9, 9)]
    assert len(list((tmp_path / "snapshots").iterdir())) == 5
    assert files[-1].path.samefile(max((tmp_path / "checkpoints").iterdir()))


def test_snapshot_opens_by_window_or_time_and_outlives_its_file(tmp_path, monkeypatch):
    def fail_link(source, target):
        raise PermissionError

    monkeypatch.setattr(os, "link", fail_link)
    write_checkpoints(tmp_path, [1, 2, 3])
    node_counts = [Snapshot.open(tmp_path, at).count_nodes("b") for at in (None, 1, "2", "2003-01-01", "2002-12-31")]
    assert node_counts == [3, 1, 2, 2, 1]
    for at in 4, "2001-01-01":
        with pytest.raises(NotFoundError, match=r"available ones are of windows 1 \(2002-01-01"):
            Snapshot.open(tmp_path, at)
    first = Snapshot.open(tmp_path, 1)
    first.file.path.unlink()
    assert first.matrix("a-b").toarray().tolist() == [[1]]


def test_damaged_or_missing_snapshot_is_reported(tmp_path, caplog):
    with pytest.raises(HinstreamError, match="contains no snapshot"):
        Snapshot.open(tmp_path)
    with list_snapshots(write_checkpoints(tmp_path, [1, 2]))[-1].path.open("r+b") as file:
        file.seek(70)
        file.write(b"damage")
    assert Snapshot.open(tmp_path).file.window == 1
    assert "falling back to the snapshot of window 1" in caplog.text
    with pytest.raises(DamagedFileError, match="checksum"):
        Snapshot.open(tmp_path, 2)
