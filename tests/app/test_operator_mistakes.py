"""Rotating, editing and copying input files, and commands on a crashed directory, lose no update."""

import json

import pytest

from hinstream.consumers import Pipeline
from hinstream.state import HinstreamError
from hinstream.stream import Engine, View
from support.cli import run_cli
from support.files import SETTINGS, compress_file, get_labels, read_files, write_rows

NOW = 1_700_000_000


def append_events(path, *events):
    with path.open("a") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)
    return path


def make_label(number, label, **fields):
    return {"kind": "label", "node": f"user:{number}", "label": label, **fields}


def make_delete(number, **fields):
    return {"kind": "node", "op": "delete", "node": f"user:{number}", **fields}


def test_unread_tail_of_a_rotated_file_ranks_before_the_new_file(tmp_path):
    engine, path = Engine(), append_events(tmp_path / "e.jsonl", make_label(1, "a"))
    read_files(engine, path)
    append_events(path, make_label(1, "b"), make_label(2, "b"), make_label(3, "b"))
    compress_file(path.rename(tmp_path / "e.jsonl.2"))
    append_events(tmp_path / "e.jsonl.1", make_label(1, "c"), make_label(2, "c"))
    append_events(path, make_label(1, "d"), make_delete(3))
    read_files(engine, *sorted(tmp_path.glob("e.jsonl*")))
    assert get_labels(engine.view) == {"user:1": "d", "user:2": "c"}


@pytest.mark.parametrize("seconds_to_edit", [60, 10**6])
def test_edit_of_future_dated_file_does_not_undo_later_delete(tmp_path, seconds_to_edit):
    now = [NOW]
    engine = Engine(clock=lambda: now[0])
    path = append_events(tmp_path / "a.jsonl", *(make_label(number, "a", ts=NOW + 32_400) for number in (1, 2, 3)))
    read_files(engine, path)
    now[0] += 10
    read_files(engine, append_events(tmp_path / "b.jsonl", make_delete(1, ts=now[0])))
    now[0] += seconds_to_edit
    path.write_text(path.read_text().replace("user:3", "user:4"))
    read_files(engine, path)
    assert set(get_labels(engine.view)) == {"user:2", "user:3", "user:4"}


@pytest.mark.parametrize("in_one_run", [False, True])
def test_file_of_a_series_may_repeat_an_earlier_one(tmp_path, in_one_run):
    engine = Engine(**SETTINGS)
    paths = [write_rows(tmp_path / f"day{day}.csv", [f"1,{state},c,F"]) for day, state in enumerate("aba")]
    for count in [3] if in_one_run else [1, 2, 3]:
        read_files(engine, *paths[:count])
    assert get_labels(engine.view) == {"order:1": "a"}
    assert read_files(engine, *paths) == 0


def test_incomplete_copy_of_a_keyed_file_withdraws_nothing(tmp_path):
    engine, path = Engine(**SETTINGS), write_rows(tmp_path / "a.csv", [f"{n},new,c,F" for n in range(10)])
    read_files(engine, path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(HinstreamError, match="would withdraw 3 records"):
        read_files(engine, path)
    assert len(get_labels(engine.view)) == 10


def test_late_keyed_file_is_reported(tmp_path, caplog):
    engine = Engine(**SETTINGS)
    paths = [write_rows(tmp_path / f"day{day}.csv", [f"1,state{day},c,F"]) for day in range(3)]
    read_files(engine, paths[0], paths[2])
    read_files(engine, *paths)
    assert "day1.csv is new, so its records replace those of" in caplog.text


def test_repeated_column_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("node,label,Label\nuser:1,a,b\n")
    (window,) = Engine().read(tmp_path / "a.csv")
    assert "`label` more than once" in window.rejections[0].reason


@pytest.fixture
def crashed_directory(tmp_path):
    pipeline = Pipeline(tmp_path / "d")
    pipeline.read(append_events(tmp_path / "a.jsonl", make_label(1, "a")))
    pipeline.close(finish=False)
    return tmp_path / "d"


def test_backup_after_crash_contains_published_file_events(crashed_directory, tmp_path):
    assert "behind the feeds" in run_cli("stats", "--dir", crashed_directory).stderr
    assert "is inside" in run_cli("backup", crashed_directory / "b", "--dir", crashed_directory, status=2).stderr
    run_cli("backup", tmp_path / "backup", "--dir", crashed_directory)
    assert get_labels(View.open(tmp_path / "backup")) == {"user:1": "a"}


def test_repair_handles_lost_file_journal_and_damaged_token(crashed_directory, tmp_path):
    next(crashed_directory.glob("file-journal/*")).unlink()
    (crashed_directory / "token").touch(0o600)
    report = run_cli("verify", "--dir", crashed_directory, status=1).stderr
    assert "lacks step" in report
    assert "token is damaged" in report
    run_cli("repair", "--dir", crashed_directory, "--yes")
    run_cli("verify", "--dir", crashed_directory)
    run_cli("run", tmp_path / "a.jsonl", "--dir", crashed_directory)
    assert get_labels(View.open(crashed_directory)) == {"user:1": "a"}


def test_lost_file_events_fail_verify_and_backup_until_they_are_repaired(crashed_directory, tmp_path):
    (tmp_path / "a.jsonl").unlink()
    assert "a.jsonl" in run_cli("verify", "--dir", crashed_directory, status=1).stderr
    assert "a.jsonl" in run_cli("backup", tmp_path / "backup", "--dir", crashed_directory, status=1).stderr
    run_cli("repair", "--dir", crashed_directory, "--yes")
    run_cli("verify", "--dir", crashed_directory)


def test_edit_does_not_restore_an_undated_edge_whose_delete_is_older_than_retain(tmp_path):
    engine, edge = Engine(retain="1h"), {"kind": "edge", "rel": "knows", "src": "user:1", "dst": "user:2"}
    path = append_events(tmp_path / "a.jsonl", edge, *(make_label(number, "typo") for number in range(6)))
    read_files(engine, path)
    for event in edge | {"op": "delete", "ts": 1000}, {"kind": "node", "node": "user:9", "ts": 9000}:
        engine.send([event])
        engine.flush()
    path.write_text(path.read_text().replace("typo", "right", 1))
    read_files(engine, path)
    assert (engine.view.stats()["edges"], get_labels(engine.view)["user:0"]) == ({}, "right")
