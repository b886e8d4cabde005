"""An edited file is read again at its original rank."""

import random

import pytest

from hinstream.stream import Engine
from support.events import ManualClock, make_delete, make_edge, make_label, make_node, write_events
from support.files import SETTINGS, SUFFIXES, get_events, get_labels, read_files, write_rows

DAY_1 = ["1,open,c1,Nroth", "2,open,c2,South", "3,opne,c3", "4x,open", "5,open", "6,open", "7,open"]
DAY_2 = ["1,paid,c1,North", "2,,,,yes", "5,,,,yes", "6,paid", "8,open"]


def assert_equals_new_engine(engine, paths):
    read_files(expected := Engine(**SETTINGS), *paths)
    assert get_events(engine.view) == get_events(expected.view)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("is_given_alone", [False, True])
def test_edits_equal_reading_into_new_engine(tmp_path, suffix, is_given_alone):
    engine, paths = Engine(**SETTINGS), [tmp_path / f"day1{suffix}", tmp_path / f"day2{suffix}"]
    read_files(engine, write_rows(paths[0], DAY_1), write_rows(paths[1], DAY_2))
    fixed_day_1 = [row.replace("opne", "open").replace("4x", "4") for row in DAY_1]
    for path, rows in (paths[0], fixed_day_1), (paths[1], [*DAY_2[:2], DAY_2[-1]]), (paths[0], DAY_1):
        write_rows(path, rows)
        read_files(engine, *([path] if is_given_alone else paths))
        assert_equals_new_engine(engine, paths)
        assert "order:2" not in get_labels(engine.view)
        assert read_files(engine, *paths) == 0


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_equal_reading_into_new_engine(tmp_path, seed):
    rng, engine = random.Random(seed), Engine(**SETTINGS)

    def make_row():
        values = f"{rng.randrange(1000)},c{rng.randrange(3)},firm{rng.randrange(1000)},{rng.choice(['', '', 'yes'])}"
        return f"{rng.randrange(12)},{values}"

    tables = {
        tmp_path / f"day{day}.csv": [f"a{day},first", *(make_row() for _ in range(8)), f"z{day},last"]
        for day in range(3)
    }
    for path, rows in tables.items():
        read_files(engine, write_rows(path, rows))
    for _ in range(6):
        edited = rng.sample(list(tables), rng.randint(1, 2))
        for path in edited:
            rows = tables[path]
            index = rng.randrange(1, len(rows) - 1)
            rows[index : index + rng.randint(0, 1)] = [make_row() for _ in range(rng.randint(0, 1))]
            write_rows(path, rows)
        read_files(engine, *rng.choice([edited, list(tables)]))
        assert_equals_new_engine(engine, tables)


def test_earlier_version_is_restored_from_copy_of_deleted_file(tmp_path):
    engine, original = Engine(**SETTINGS), write_rows(tmp_path / "original.csv", ["1,open"])
    read_files(engine, original, write_rows(tmp_path / "day2.csv", ["2,open", "1,paid", "3,open"]))
    read_files(engine, write_rows(tmp_path / "day1.csv", ["1,open"]))
    original.unlink()
    read_files(engine, write_rows(tmp_path / "day2.csv", ["2,open", "3,open"]))
    assert get_labels(engine.view)["order:1"] == "open"


def test_edit_of_every_row_is_recognised_by_the_keys(tmp_path):
    engine, path = Engine(**SETTINGS), write_rows(tmp_path / "day1.csv", ["1,opne", "2,opne"])
    read_files(engine, path, write_rows(tmp_path / "day2.csv", ["1,paid"]))
    read_files(engine, write_rows(path, ["1,open", "2,open"]))
    assert get_labels(engine.view) == {"order:1": "paid", "order:2": "open"}


def test_edit_does_not_revert_records_that_were_sent(tmp_path):
    engine, rows = Engine(**SETTINGS), ["1,open", "2,open", "3,open", "4,opne"]
    read_files(engine, write_rows(tmp_path / "orders.csv", rows))
    engine.send([{"id": 1, "state": "paid"}, {"id": 2, "gone": True}], "orders")
    engine.send([make_delete(make_node("order:3"))])
    read_files(engine, write_rows(tmp_path / "orders.csv", [*rows[:3], "4,open"]))
    assert get_labels(engine.view) == {"order:1": "paid", "order:4": "open"}


@pytest.mark.parametrize(
    "next_rows",
    [["5,open", "1,paid"], ["2,open", "3,open", "4,open", "5,open"], ["5,open", "1,open", "2,open", "3,open"]],
    ids=["changes only", "sliding window", "sliding window, newest first"],
)
def test_overwritten_export_deletes_nothing(tmp_path, next_rows):
    engine, path = Engine(**SETTINGS), tmp_path / "today.csv"
    read_files(engine, write_rows(path, ["1,open", "2,open", "3,open", "4,open"]))
    read_files(engine, write_rows(path, next_rows))
    assert set(get_labels(engine.view)) == {f"order:{number}" for number in range(1, 6)}


@pytest.mark.parametrize("time", [{}, {"ts": "2020-01-01"}], ids=["undated", "equal times"])
@pytest.mark.parametrize("earlier_events", [[], [make_node("clock:1", ts="2019-01-01")]])
@pytest.mark.parametrize("is_sent", [False, True])
def test_edit_does_not_revert_later_events(tmp_path, time, earlier_events, is_sent):
    engine, path = Engine(), tmp_path / "a.jsonl"
    engine.send(earlier_events)
    events = [
        make_label("user:a", "old"),
        make_label("user:b", "old"),
        make_edge("user:b", "user:c"),
        make_label("user:c", "tpyo"),
    ]
    later = [make_delete(make_node("user:a")), make_label("user:b", "new"), make_delete(make_edge("user:b", "user:c"))]
    read_files(engine, write_events(path, [event | time for event in events]))
    later = [*(event | time for event in later), *(event | {"ts": "2021-01-01"} for event in earlier_events)]
    if is_sent:
        engine.send(later)
        engine.flush()
    else:
        read_files(engine, write_events(tmp_path / "b.jsonl", later))
    path.write_text(path.read_text().replace("tpyo", "typo"))
    read_files(engine, path)
    assert get_labels(engine.view) == {"user:b": "new", "user:c": "typo"}
    assert not engine.view.stats()["edges"]


def test_each_appended_part_keeps_its_own_rank(tmp_path):
    engine, path = Engine(), tmp_path / "a.jsonl"
    first, second = (
        [make_label(f"user:{n}", "first") for n in range(200)],
        [make_label("user:0", "tpyo"), make_node("user:z")],
    )
    read_files(engine, write_events(path, first))
    engine.send([make_label(f"user:{n}", "sent") for n in (0, 199)])
    read_files(engine, write_events(path, second, "a"))
    engine.send([make_label("user:1", "sent")])
    appended = [make_label("user:1", "appended")]
    read_files(
        engine, write_events(path, [make_node("user:x"), *first, make_label("user:0", "typo"), second[1], *appended])
    )
    labels = get_labels(engine.view)
    assert [labels[f"user:{n}"] for n in (0, 1, 2, 199)] == ["typo", "appended", "first", "sent"]


def test_event_whose_line_is_removed_stays_and_is_reported(tmp_path, caplog):
    engine, events = Engine(), [make_label(f"user:{name}", "x") for name in "abc"]
    read_files(engine, write_events(tmp_path / "a.jsonl", events))
    read_files(engine, write_events(tmp_path / "a.jsonl", events[1:]))
    assert len(get_labels(engine.view)) == 3
    assert "remain active" in caplog.text


@pytest.mark.parametrize("future_count", [1, 8])
def test_edit_keeps_the_time_to_which_a_future_event_was_lowered(tmp_path, future_count):
    engine = Engine(clock=(clock := ManualClock()))
    events = [make_label(f"user:{n}", "old", ts=clock.now + (3600 if n < future_count else -1)) for n in range(8)]
    read_files(engine, write_events(tmp_path / "a.jsonl", events))
    clock.now += 10
    engine.send([make_label("user:0", "sent", ts=clock.now)])
    clock.now += 7200
    events[6:] = events[6] | {"label": "edited"}, make_label("user:7", "edited", ts=clock.now)
    read_files(engine, write_events(tmp_path / "a.jsonl", events))
    exported = {event["node"]: (event["label"], event["ts"]) for event in engine.view.export()}
    assert [exported[f"user:{n}"][0] for n in (0, 6)] == ["sent", "edited"]
    assert exported["user:7"] == ("edited", "2023-11-15T00:13:30Z")
