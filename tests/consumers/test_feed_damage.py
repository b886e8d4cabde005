"""Damaged feed files are reported to readers, and repaired by the next writer."""

import shutil
from itertools import islice
from pathlib import Path

import pytest

from hinstream.consumers import Pipeline, read_feed
from hinstream.consumers.feeds.file_sink import FileSink
from hinstream.state.common.errors import DamagedFileError
from support.cli import assert_feeds_match_view, materialize_feed_file, read_feed_file, run_cli
from support.damage import CORRUPTIONS, flip_bit, read_quarantined, read_tree, truncate_file
from support.events import generate_random_events, make_delete, make_label, make_node

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"
ALL_CORRUPTIONS = CORRUPTIONS | {"missing": Path.unlink}


@pytest.fixture(scope="module")
def intact_directory(tmp_path_factory):
    """Its feeds are one commit ahead of its checkpoint."""
    directory, events = tmp_path_factory.mktemp("feeds"), generate_random_events(2, 120)
    pipeline = Pipeline(directory, similar=["author-paper-author"], classify=["paper"], window="1d")
    for start in range(0, len(events), 30):
        pipeline.checkpoint(wait=True)
        pipeline.send([*events[start : start + 30], f"invalid {start}"])
        pipeline.flush()
    pipeline.close(finish=False)
    return directory


@pytest.fixture
def directory(intact_directory, tmp_path):
    return shutil.copytree(intact_directory, tmp_path / "d")


def restart_pipeline(directory):
    with Pipeline(directory) as pipeline:
        return pipeline.view


@pytest.mark.parametrize("damage", ALL_CORRUPTIONS)
@pytest.mark.parametrize("name", ["classes", "similar", "windows", "rejected"])
def test_damaged_feed_is_reported_and_then_repaired(directory, caplog, name, damage):
    path, last_window = directory / "feed" / f"{name}.jsonl", read_feed_file(directory, "windows")[-1]["window"]
    original_lines = path.read_bytes().splitlines()
    ALL_CORRUPTIONS[damage](path)
    expected_quarantine = [path.read_bytes()] if path.exists() else []
    with pytest.raises(DamagedFileError, match=f"{path} is (damaged|missing).*repairs the feed"):
        list(read_feed(name, directory=directory, follow=False))
    view = restart_pipeline(directory)
    assert f"{path} is" in caplog.text
    assert read_quarantined(directory) == expected_quarantine
    assert (view.stats()["events"], view.stats()["rejected"]) == (120, 4)
    assert view.stats()["windows"] >= last_window
    assert_feeds_match_view(directory, view)
    records = list(read_feed(name, directory=directory, follow=False))
    lines = [
        line
        for record, line in zip(records, path.read_bytes().splitlines(), strict=True)
        if record.window <= last_window
    ]
    assert set(lines) <= set(original_lines)
    if name == "rejected" and damage not in ("halved", "emptied", "missing"):
        assert len(lines) == 3


@pytest.mark.parametrize("damage", ALL_CORRUPTIONS)
def test_damaged_checksums_are_recomputed(directory, damage):
    before = {name: read_feed_file(directory, name) for name in ("classes", "rejected")}
    ALL_CORRUPTIONS[damage](directory / "feed" / ".checksums.json")
    assert_feeds_match_view(directory, restart_pipeline(directory))
    assert all(read_feed_file(directory, name)[: len(records)] == records for name, records in before.items())
    assert len(read_quarantined(directory)) == (damage != "missing")


def test_crash_between_repair_and_republication_is_recovered(directory):
    restart_pipeline(directory)
    truncate_file(directory / "feed" / "classes.jsonl", 0)
    (sink := FileSink(directory)).open(None)
    sink.close()
    assert_feeds_match_view(directory, restart_pipeline(directory))


def test_appended_foreign_record_is_quarantined(directory):
    with (directory / "feed" / "classes.jsonl").open("a") as file:
        file.write('{"node":"paper:foreign","label":"x","window":1}\n')
    assert_feeds_match_view(directory, restart_pipeline(directory))
    assert b"paper:foreign" in read_quarantined(directory)[0]


@pytest.mark.parametrize("damage", CORRUPTIONS)
def test_damaged_format_1_feed_is_repaired(tmp_path, damage):
    directory = shutil.copytree(FORMAT_1, tmp_path / "d")
    assert (
        len(list(read_feed("similar", directory=directory, follow=False)))
        == len(read_feed_file(directory, "similar"))
        > 0
    )
    CORRUPTIONS[damage](directory / "feed" / "classes.jsonl")
    (directory / "feed" / ".compacted").write_text("{damaged")
    assert_feeds_match_view(directory, restart_pipeline(directory))


def test_tail_names_the_damaged_file(directory):
    flip_bit(path := directory / "feed" / "classes.jsonl", -5)
    assert f"{path} is damaged" in run_cli("tail", "classes", "--no-follow", "--dir", directory, status=1).stderr


def test_follower_fails_if_a_repair_dropped_unread_records(tmp_path):
    with Pipeline(tmp_path, classify=["paper"]) as pipeline:
        pipeline.send([make_label("paper:1", "a")])
    lagging, current = (read_feed("classes", directory=tmp_path) for _ in range(2))
    assert next(lagging).label == next(current).label == "a"
    with Pipeline(tmp_path) as pipeline:
        pipeline.send([make_label("paper:1", "b")])
    assert next(current).label == "b"
    truncate_file(tmp_path / "feed" / "classes.jsonl", 0)
    restart_pipeline(tmp_path)
    assert next(current).label == "b"
    with pytest.raises(DamagedFileError, match="read the feed again from its start"):
        next(lagging)


def test_compaction_does_not_give_damage_a_valid_checksum(tmp_path):
    pipeline = Pipeline(tmp_path, sinks=[FileSink(tmp_path, 1000)], classify=["paper"])
    pipeline.send([make_label("paper:1", "a")])
    pipeline.flush()
    flip_bit(tmp_path / "feed" / "classes.jsonl", 15)
    pipeline.send([make_node(f"paper:{index}") for index in range(2, 30)])
    with pytest.raises(DamagedFileError, match=r"classes\.jsonl is damaged"):
        pipeline.flush()
    pipeline.close(finish=False)
    assert_feeds_match_view(tmp_path, restart_pipeline(tmp_path))


def test_rewrite_records_keeps_checksums_valid_and_followers_working(tmp_path, caplog):
    sink = FileSink(tmp_path)
    with Pipeline(tmp_path, sinks=[sink], classify=["paper"]) as pipeline:
        pipeline.send([make_label("paper:secret", "a"), make_label("paper:1", "a"), "invalid secret"])
        pipeline.flush()
        follower = read_feed("classes", directory=tmp_path)
        assert {next(follower).node, next(follower).node} == {"paper:secret", "paper:1"}
        pipeline.send([make_delete(make_node("paper:secret"))])
        pipeline.flush()
        assert sink.rewrite_records(lambda name, line: b"" if b"secret" in line else line) == 3
        assert b"secret" not in b"".join(read_tree(tmp_path / "feed").values())
        pipeline.send([make_label("paper:2", "a")])
    assert [(change.node, change.deleted) for change in islice(follower, 2)] == [
        ("paper:secret", True),
        ("paper:2", False),
    ]
    restart_pipeline(tmp_path)
    assert set(materialize_feed_file(tmp_path, "classes")) == {(None, "paper:1"), (None, "paper:2")}
    assert "damaged" not in caplog.text
