import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fixtures.make_directory import CHECKPOINTED, LOGGED, PUBLISHED, RETAIN

from hinstream.consumers import Pipeline
from hinstream.consumers.batch.folder import read_result
from hinstream.state import HinstreamError
from hinstream.state.containers.column import Column
from hinstream.state.containers.slots import SlotAllocator
from hinstream.state.storage import archive
from hinstream.state.storage.atomic_files import FORMAT_VERSION
from hinstream.state.storage.serialization import STORED_CLASSES, SchemaError, Stored, deserialize_tree, serialize_tree
from hinstream.stream import View
from support import oracle
from support.cli import assert_feeds_match_view

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_format_1_directory_opens_with_all_events(tmp_path):
    """`tests/fixtures/make_directory.py` wrote it. Every later release must pass this with the files unchanged."""
    directory = shutil.copytree(FIXTURES / "format-1", tmp_path / "d")

    def assert_view_matches(view, events):
        active_events = oracle.compute_active_events(events, RETAIN)
        assert oracle.normalize_events(view.export()) == oracle.normalize_events(active_events.values())
        lists = {row["node"]: oracle.to_peer_pairs(row["similar"]) for row in view.materialize_similar().to_pylist()}
        assert lists == oracle.compute_pathsim_lists(active_events, "author-paper-word-paper-author", 3)
        assert any(row["label"] and not row["given"] for row in view.classes().to_pylist())

    assert_view_matches(View.open(directory), CHECKPOINTED)
    with Pipeline(directory) as pipeline:
        assert_view_matches(pipeline.view, CHECKPOINTED + PUBLISHED + LOGGED)
    assert_feeds_match_view(directory, pipeline.view)


@pytest.mark.parametrize("name", ["format-1-sampled", "format-1-records"])
def test_format_1_directory_gives_results_of_release_0_1(tmp_path, name):
    expected = json.loads((FIXTURES / f"{name}.expected.json").read_text(encoding="utf-8"))
    directory = shutil.copytree(FIXTURES / name, tmp_path / "d")
    for _ in range(2):
        with Pipeline(directory) as pipeline:
            assert list(pipeline.view.export()) == expected["events"]
            assert archive.Archive(pipeline.checkpoints.list_paths()[0]).version == FORMAT_VERSION
        assert_feeds_match_view(directory, pipeline.view)
    if expected["classes"]:
        assert {row["node"]: row["label"] for row in pipeline.view.classes().to_pylist()} == expected["classes"]


def test_record_versions_of_format_1_are_replaced(tmp_path):
    with Pipeline(shutil.copytree(FIXTURES / "format-1-records", tmp_path / "d")) as pipeline:
        pipeline.send([{"id": 2, "title": "Orchard III", "cast": "zed", "released": "2000-01-01"}], "films")
    events = [event for event in pipeline.view.export() if "film:2" in (event.get("node"), event.get("dst"))]
    assert [event.get("name") or event["src"] for event in events] == ["Orchard III", "actor:zed"]


def test_job_result_of_format_1_opens(tmp_path):
    directory = shutil.copytree(FIXTURES / "format-1-job", tmp_path / "d")
    with Pipeline(directory):
        ranks = read_result(directory / "jobs" / "ranks" / "000000001").tables["ranks"]
    assert sum(ranks["score"].to_pylist()) == pytest.approx(2)


def test_stored_names_and_fields_are_those_of_format_2():
    """A difference is a change of the file format: it needs a migration, or a (stored, attribute) pair."""
    schema = {
        name: sorted(cls.ATTRIBUTE_BY_FIELD if issubclass(cls, Stored) else cls.__struct_encode_fields__)
        for name, cls in STORED_CLASSES.items()
    }
    assert schema == json.loads((FIXTURES / "format-2-schema.json").read_text())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree.update(object="other"), "stored name `other`"),
        (lambda tree: tree["fields"].pop("size"), "`column` lacks the field `size`"),
        (lambda tree: tree["fields"].update(length=1), "`column` has the undeclared field `length`"),
    ],
)
def test_loading_validates_names_and_fields(change, message):
    tree = serialize_tree(Column(np.int32), np.ndarray.tolist)
    change(tree)
    with pytest.raises(SchemaError, match=message):
        deserialize_tree(tree, np.array)


def test_undeclared_attribute_is_not_saved():
    slots = SlotAllocator()
    slots.length = 1
    with pytest.raises(SchemaError, match="undeclared field `length`"):
        serialize_tree(slots, np.ndarray.tolist)


def test_every_flipped_bit_of_an_archive_is_reported_as_damage(tmp_path):
    archive.save_archive({"values": np.arange(3)}, path := tmp_path / "a.hin")
    data = path.read_bytes()
    for bit in range(8 * len(data)):
        path.write_bytes((int.from_bytes(data) ^ 1 << bit).to_bytes(len(data)))
        with pytest.raises(HinstreamError, match=r"a\.hin is damaged"):
            archive.load_archive(path)
