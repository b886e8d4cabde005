import json

import jsonschema
import pytest

from hinstream.consumers import Pipeline, read_feed
from hinstream.consumers.feeds.file_sink import FileSink
from hinstream.consumers.feeds.schema import RECORD_TYPES, SimilarChange, SimilarNode, build_json_schema
from hinstream.state import HinstreamError
from support.cli import read_feed_file, run_cli
from support.events import generate_random_events, make_edge, make_label

PATH = "author-paper-author"


def test_published_records_match_their_types_and_schemas(tmp_path):
    with Pipeline(tmp_path, similar=[PATH], classify=["paper"], window="20s") as pipeline:
        pipeline.send([*generate_random_events(2), "nonsense"])
    for name, record_type in RECORD_TYPES.items():
        if name == "jobs":
            continue
        records, validator = read_feed_file(tmp_path, name), jsonschema.Draft202012Validator(build_json_schema(name))
        assert len(list(read_feed(name, directory=tmp_path, follow=False))) == len(records) > 0
        for record in records:
            validator.validate(record)
            assert set(record) <= set(record_type.__struct_fields__)
    assert json.loads(run_cli("schema", "classes").stdout) == build_json_schema("classes")


def test_reader_follows_files_through_compaction(tmp_path):
    sink = FileSink(tmp_path, min_compaction_bytes=500)
    with Pipeline(tmp_path, sinks=[sink], classify=["paper"]) as pipeline:
        changes = read_feed("classes", directory=tmp_path)
        for number in range(40):
            pipeline.send([make_label("paper:1", f"class {number}")])
            pipeline.flush()
            assert next(changes).label == f"class {number}"
    assert len(read_feed_file(tmp_path, "classes")) < 10


def test_reader_skips_uncommitted_records(tmp_path):
    with Pipeline(tmp_path, similar=[PATH]) as pipeline:
        pipeline.send([make_edge("author:1", "paper:1"), make_edge("author:2", "paper:1")])
    with (tmp_path / "feed" / "similar.jsonl").open("a") as file:
        file.write(json.dumps({"node": "author:unfinished", "path": PATH, "similar": [], "window": 2}) + "\n")
    changes = read_feed("similar", directory=tmp_path)
    assert next(changes) == SimilarChange("author:1", PATH, [SimilarNode("author:2", 1)], 1)
    assert next(changes).node == "author:2"
    with Pipeline(tmp_path) as pipeline:
        pipeline.send([make_edge("author:3", "paper:1")])
    assert {next(changes).node for _ in range(3)} == {"author:1", "author:2", "author:3"}
    assert list(read_feed("similar", directory=tmp_path, new=True, follow=False)) == []


def test_unknown_feed_or_missing_directory_is_reported(tmp_path):
    with pytest.raises(HinstreamError, match="did you mean 'classes'"):
        read_feed("class")
    with pytest.raises(HinstreamError, match="does not exist; name the network's --dir"):
        next(read_feed("classes", directory=tmp_path))
