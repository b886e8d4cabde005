"""A file is recognised by its content, whatever its path."""

import os
import shutil

import pytest

from hinstream.stream import Engine
from support.events import make_delete, make_label, make_node, write_events
from support.files import MAPPING, SETTINGS, SUFFIXES, compress_file, get_labels, read_files, write_rows

OLD_EVENTS = [make_node("user:a", name="A"), make_label("user:a", "old"), make_label("user:b", "old")]
NEW_EVENTS = [make_delete(make_node("user:a")), make_label("user:b", "new")]


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("order", [list, reversed])
def test_rotated_file_continues_and_new_file_starts_over(tmp_path, order, is_compressed):
    engine, path = Engine(), write_events(tmp_path / "events.jsonl", OLD_EVENTS)
    read_files(engine, path)
    rotated = write_events(path, [make_label("user:c", "unread")], "a").rename(tmp_path / "events.jsonl.1")
    rotated = compress_file(rotated) if is_compressed else rotated
    write_events(path, NEW_EVENTS)
    assert read_files(engine, *order([rotated, path])) == 3
    assert get_labels(engine.view) == {"user:b": "new", "user:c": "unread"}
    oldest, rotated = rotated.rename(tmp_path / "events.jsonl.2"), path.rename(rotated)
    assert read_files(engine, *order([oldest, rotated, write_events(path, [])])) == 0


def test_rotated_file_that_is_not_given_still_makes_its_successor_new(tmp_path):
    engine, path = Engine(**SETTINGS), write_rows(tmp_path / "orders.csv", ["1,open", "2,open"])
    read_files(engine, path)
    path.rename(tmp_path / "orders.csv.1")
    read_files(engine, write_rows(path, ["1,open", "3,open"]))
    assert set(get_labels(engine.view)) == {"order:1", "order:2", "order:3"}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocated_directory_is_not_read_again(tmp_path, suffix, relocate):
    (data := tmp_path / "data").mkdir()
    engine = Engine(**SETTINGS)
    read_files(engine, write_rows(data / f"day1{suffix}", ["1,open", "2,open", "3,opne"]))
    read_files(engine, write_rows(data / f"day2{suffix}", ["1,paid", "2,,,,yes"]))
    relocate(data, moved := tmp_path / "moved")
    assert read_files(engine, moved / f"day2{suffix}", moved / f"day1{suffix}") == 0
    read_files(engine, write_rows(moved / f"day1{suffix}", ["1,open", "2,open", "3,open"]))
    assert get_labels(engine.view) == {"order:1": "paid", "order:3": "open"}


def test_file_that_is_edited_while_its_directory_moves_keeps_its_rank(tmp_path):
    (data := tmp_path / "data").mkdir()
    engine = Engine(**SETTINGS)
    read_files(engine, write_rows(data / "day1.csv", ["1,open", "2,opne"]), write_rows(data / "day2.csv", ["1,paid"]))
    moved = data.rename(tmp_path / "moved")
    read_files(engine, write_rows(moved / "day1.csv", ["1,open", "2,open"]), moved / "day2.csv")
    assert get_labels(engine.view) == {"order:1": "paid", "order:2": "open"}


def test_copy_is_read_once_and_only_its_growth_afterwards(tmp_path, caplog):
    engine, path = Engine(), write_events(tmp_path / "a.jsonl", OLD_EVENTS)
    copy = shutil.copy(path, tmp_path / "copy.jsonl")
    assert read_files(engine, path, write_events(tmp_path / "b.jsonl", NEW_EVENTS), copy) == 5
    assert "has the same content as" in caplog.text
    assert read_files(engine, write_events(copy, [make_label("user:c", "new")], "a"), path) == 1
    assert read_files(engine, write_events(path, [make_label("user:d", "new")], "a"), copy) == 1
    assert get_labels(engine.view) == dict.fromkeys(["user:b", "user:c", "user:d"], "new")


def test_copy_from_before_the_file_grew_is_not_read_again(tmp_path, caplog):
    engine, path = Engine(), write_events(tmp_path / "a.jsonl", OLD_EVENTS)
    read_files(engine, path)
    copy = shutil.copy(path, tmp_path / "copy.jsonl")
    read_files(engine, write_events(path, NEW_EVENTS, "a"))
    assert (read_files(engine, copy), read_files(engine, path, copy)) == (0, 0)
    assert caplog.text.count("was read from another path") == 1
    assert read_files(engine, write_events(copy, [make_label("user:c", "new")], "a")) == 1
    assert get_labels(engine.view) == {"user:b": "new", "user:c": "new"}


@pytest.mark.parametrize("shared_count", [0, 1, 2000])
def test_files_with_the_same_first_rows_are_distinct(tmp_path, shared_count):
    engine, shared = Engine(**SETTINGS), [f"s{number},open" for number in range(shared_count)]
    paths = [write_rows(tmp_path / f"{name}.csv", [*shared, f"{name},open"]) for name in "abc"]
    assert read_files(engine, *paths[:2]) == 2 * 2 * (shared_count + 1)
    assert read_files(engine, *paths) == 2 * (shared_count + 1)


def test_content_that_returns_to_its_path_is_read_again(tmp_path):
    engine, path = Engine(), tmp_path / "status.jsonl"
    for state in "on", "off", "on":
        engine.send([make_label("lamp:1", "unknown")])
        read_files(engine, write_events(path, [make_label("lamp:1", state)]))
        assert get_labels(engine.view) == {"lamp:1": state}


def test_renamed_file_keeps_the_mapping_that_its_name_chose(tmp_path):
    engine = Engine(mapping={"orders": MAPPING | {"files": "orders.csv"}})
    read_files(engine, path := write_rows(tmp_path / "orders.csv", ["1,open"]))
    read_files(engine, write_rows(path, ["1,open", "2,open"]).rename(tmp_path / "orders.csv.1"))
    assert get_labels(engine.view) == {"order:1": "open", "order:2": "open"}


def test_copies_for_two_mappings_are_both_read(tmp_path):
    mappings = {name: {"files": f"{name}.csv", "nodes": {name: {"id": "id", "label": "state"}}} for name in "ab"}
    engine = Engine(mapping=mappings)
    for name in "ab":
        read_files(engine, write_rows(tmp_path / f"{name}.csv", ["1,open"]))
    assert get_labels(engine.view) == {"a:1": "open", "b:1": "open"}


def test_names_that_differ_only_in_invalid_bytes_are_distinct(tmp_path):
    paths = [write_events(tmp_path / os.fsdecode(b"caf%c.jsonl" % byte), [byte]) for byte in b"\xe8\xe9"]
    sources = [rejection.source for window in Engine().read(*paths) for rejection in window.rejections]
    assert sources == [rf"{tmp_path}/caf\xe8.jsonl", rf"{tmp_path}/caf\xe9.jsonl"]
