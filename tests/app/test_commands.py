"""The installed command line, run in subprocesses."""

import csv
import gzip
import json
import os
import pty
import random
import subprocess
import time

import pytest

from hinstream.stream import View
from hinstream.stream.inputs.synthetic import SyntheticBibliography
from support import oracle
from support.cli import HINSTREAM, materialize_feed_file, read_cli_rows, read_feed_file, run_cli, run_cli_with_limits
from support.events import make_edge, make_label, make_node, make_text, write_events

APA = "author-paper-author"
EVENTS = [
    make_node("author:a", name="A1"),
    make_node("author:b", name="=A2\x1b[2J"),
    *(make_edge(f"author:{a}", f"paper:{p}") for a, p in ("a1", "a2", "b2", "c3", "c4")),
    *(make_text(f"paper:{p}", "join " * 3 if p < 3 else "neural " * 4) for p in range(1, 5)),
    make_label("paper:1", "db"),
    make_label("paper:3", "ml"),
]


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("library")
    events = write_events(directory / "a.jsonl", [*EVENTS, make_node("nobody"), make_node("author:c", nmae="A3")])
    return directory, run_cli("run", events.name, "--classify", "Paper", "--similar", "APA", cwd=directory).stderr


def test_run_summarizes_read_rejected_and_published_counts(completed_run):
    _, summary = completed_run
    for phrase in "Read 14 events", "1 rejected", "a.jsonl, line 14: `node` is 'nobody'", "nmae (1)", "2 peer lists":
        assert phrase in summary


def test_query_commands(completed_run):
    directory, _ = completed_run
    rows = read_cli_rows("classes", cwd=directory)
    assert [list(row) for row in rows] == [["node", "label", "confidence", "given"]] * 4
    assert [(row["label"], row["given"]) for row in rows] == [("db", True), ("db", False), ("ml", True), ("ml", False)]
    assert [row["node"] for row in read_cli_rows("classes", "--label", "ml", "--top", 1, cwd=directory)] == ["paper:3"]
    peers = read_cli_rows("similar", "A1", "--path", APA, cwd=directory)
    assert peers == [{"node": "author:b", "name": "=A2\x1b[2J", "score": 0.6666667}]
    assert [row["word"] for row in read_cli_rows("keywords", cwd=directory)] == ["neural", "join"]
    (stats,) = read_cli_rows("stats", "--dir", directory / "hinstream-data")
    expected = {"nodes": {"author": 3, "paper": 4}, "edges": {"writes": 5}, "texts": 4, "labels": 2, "rejected": 1}
    assert stats.items() >= expected.items()
    (directory / "truth.csv").write_text("node,label\npaper:1,db\npaper:2,db\npaper:4,db\n")
    assert (
        read_cli_rows("evaluate", "truth.csv", cwd=directory)[0].items()
        >= {"accuracy": 0.5, "coverage": 1, "given": 1}.items()
    )


def test_names_are_escaped_in_csv_and_on_terminal(completed_run):
    arguments = ["similar", "A1", "--path", APA]
    rows = list(csv.reader(run_cli(*arguments, "--format", "csv", cwd=completed_run[0]).stdout.splitlines()))
    assert rows[1][1].startswith("'=A2")
    controller, terminal = pty.openpty()
    subprocess.run([HINSTREAM, *arguments], stdout=terminal, cwd=completed_run[0], check=True)
    output = os.read(controller, 4096).decode()
    assert output.split()[:3] == ["node", "name", "score"]
    assert "\x1b" not in output


def test_tail_flushes_each_format_without_waiting(completed_run):
    assert read_cli_rows("tail", "similar", "--no-follow", cwd=completed_run[0]) == read_feed_file(
        completed_run[0] / "hinstream-data", "similar"
    )
    for output_format, count, start in (
        ("csv", 2, "author:a,author-paper-author,"),
        ("table", 3, "author:a  author-paper"),
    ):
        command = [HINSTREAM, "tail", "similar", "--format", output_format]
        with subprocess.Popen(command, cwd=completed_run[0], stdout=subprocess.PIPE, text=True) as tail:
            header, *_, first = (tail.stdout.readline() for _ in range(count))
            tail.terminate()
        assert header.replace(",", " ").split() == ["node", "path", "similar", "window", "deleted"]
        assert first.startswith(start)


def test_export_round_trips_through_gzipped_standard_input(completed_run, tmp_path):
    events = run_cli("export", cwd=completed_run[0]).stdout
    subprocess.run([HINSTREAM, "run", "-", "--dir", tmp_path], input=gzip.compress(events.encode()), check=True)
    assert oracle.normalize_events(View.open(tmp_path).export()) == oracle.normalize_events(
        map(json.loads, events.splitlines())
    )


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["run", "missing.jsonl"], 1, "no such file"),
        (["run", "-"], 1, "every event was rejected"),
        (["run", "-", "--window", "soon"], 2, "window: 'soon' is no duration"),
        (["run", "-", "--config", "typo.toml"], 2, "did you mean 'classify'"),
        (["stats"], 1, "holds no network"),
    ],
)
def test_failure_has_message_and_exit_status(tmp_path, arguments, status, cause):
    (tmp_path / "typo.toml").write_text('clasify = ["paper"]')
    assert cause in run_cli(*arguments, status=status, stdin="junk\n", cwd=tmp_path).stderr


def test_settings_precedence_is_options_variables_file_directory(tmp_path):
    (tmp_path / "s.toml").write_text('dir = "d"\ntop_k = 2\nwindow = "1h"\nstem = "english"\n[retain]\ncites = "1y"')
    run_cli("run", "-", "--dir", "d", "--top-k", 9, "--max-wait", "5s", stdin="", cwd=tmp_path)
    environment = os.environ | {"HINSTREAM_WINDOW": "1d", "HINSTREAM_STEM": "german"}
    run_cli("run", "-", "--config", tmp_path / "s.toml", "--stem", "french", stdin="", env=environment)
    settings = View.open(tmp_path / "d").settings
    assert (settings.stem, settings.window, settings.top_k, settings.max_wait) == ("french", "1d", 2, "5s")
    assert settings.retain == {"cites": "1y"}


def wait_while_running(condition, process):
    deadline = time.monotonic() + 300
    while not condition() and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def count_windows(directory):
    path = directory / "feed" / "windows.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def test_single_event_on_idle_pipe_is_published_and_survives_kill(tmp_path):
    with subprocess.Popen([HINSTREAM, "run", "-", "--dir", tmp_path], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"node,label\npaper:1,db\n")
        process.stdin.flush()
        wait_while_running(lambda: count_windows(tmp_path), process)
        process.kill()
    run_cli("run", "-", "--dir", tmp_path, stdin="")
    assert list(View.open(tmp_path).export()) == [make_label("paper:1", "db")]
    assert count_windows(tmp_path) == 1


def test_random_kills_give_same_result_as_uninterrupted_run(tmp_path):
    lines = run_cli("generate", "--events", 6000, "--seed", 1).stdout.splitlines()
    assert len(lines) == 6000
    lines[::500] = ["bad"] * 12
    files = [tmp_path / "odd.jsonl", tmp_path / "even.jsonl"]
    for first, path in enumerate(files):
        path.write_text("\n".join(lines[first::2]) + "\n")
    command = ["run", *files, "--window", "2mo", "--retain", "8y", "--similar", APA, "--similar", "APVPA"]
    command += ["--classify", "paper", "--dir"]
    uninterrupted, interrupted, rng = tmp_path / "unbroken", tmp_path / "broken", random.Random(0)
    run_cli(*command, uninterrupted)
    kill_count = 0
    for _ in range(5):
        target = count_windows(interrupted) + rng.randrange(15)
        with subprocess.Popen([HINSTREAM, *map(str, command), interrupted], stderr=subprocess.DEVNULL) as process:
            wait_while_running(lambda target=target: count_windows(interrupted) > target, process)
            time.sleep(rng.random() / 10)
            process.kill()
        kill_count += process.returncode == -9
    assert kill_count >= 2
    run_cli(*command, interrupted)

    expected, view = View.open(uninterrupted), View.open(interrupted)
    assert sorted(map(json.dumps, view.export())) == sorted(map(json.dumps, expected.export()))
    assert materialize_feed_file(interrupted, "similar") == materialize_feed_file(uninterrupted, "similar")
    classes = {row["node"]: row["label"] for row in view.classes().to_pylist()}
    assert {
        key: record["label"] for (_, key), record in materialize_feed_file(interrupted, "classes").items()
    } == classes
    markers = read_feed_file(interrupted, "windows")
    assert [marker["window"] for marker in markers] == list(range(1, len(markers) + 1))
    assert sum(marker["events"] for marker in markers) == 5988
    assert len(read_feed_file(interrupted, "rejected")) == 12
    for name in "classes", "similar":
        numbers = [record["window"] for record in read_feed_file(interrupted, name)]
        assert numbers == sorted(numbers)
        assert numbers[-1] <= len(markers)


def test_million_edges_are_mined_in_bounded_memory(tmp_path):
    with (tmp_path / "a.jsonl").open("wb") as file:
        for lines in SyntheticBibliography(1_400_000, delete_fraction=0):
            file.writelines(lines)
    run_cli_with_limits(
        "run", tmp_path / "a.jsonl", "--similar", APA, "--classify", "paper", "--dir", tmp_path, max_bytes=2 << 30
    )
    stats = View.open(tmp_path).stats()
    assert sum(stats["nodes"].values()) > 190_000
    assert sum(stats["edges"].values()) > 1_000_000
