"""`verify` names each damaged file, and `repair` makes the directory usable without destroying damaged data."""

import json
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaProducer

from hinstream.app.worker.kafka_options import SERVICE_NAME_FILE
from hinstream.consumers import Pipeline
from hinstream.consumers.batch.folder import mine, read_result
from hinstream.consumers.batch.job_config import read_jobs, save_jobs
from hinstream.consumers.batch.runs import JobRun, RunLog
from hinstream.consumers.feeds.file_sink import FileSink
from hinstream.consumers.pipeline.maintenance import create_backup
from hinstream.mining.algorithms import Rank
from hinstream.state import HinstreamError, Snapshot, UsageError
from hinstream.state.common.errors import DamagedFileError
from hinstream.state.storage.atomic_files import write_checked_json
from hinstream.stream import View
from hinstream.stream.model.checkpoints import CheckpointStore
from support.cli import assert_feeds_match_view, invoke_cli, read_feed_file, run_cli
from support.damage import CORRUPTIONS, flip_bit, read_quarantined, read_tree
from support.events import generate_random_events, make_delete, make_edge, make_label, make_node, write_events
from support.web import BIBLIOGRAPHY_EVENTS

FIXTURES = Path(__file__).parents[1] / "fixtures"
SETTINGS = {"similar": ["author-paper-author"], "classify": ["paper"], "window": "1d"}
RESULT = "jobs/ranks/000000001"


@pytest.fixture(scope="module")
def intact_directory(tmp_path_factory):
    """A directory with every kind of file, left by a crash with events that are only in the input log."""
    directory, events = tmp_path_factory.mktemp("verify") / "parent" / "d", generate_random_events(2, 120)
    pipeline = Pipeline(directory, **SETTINGS)
    for start in 0, 30, 60:
        pipeline.checkpoint(wait=True)
        pipeline.send([*events[start : start + 30], "invalid"])
        pipeline.flush()
    pipeline.send(events[90:])
    pipeline.close(finish=False)
    save_jobs(directory, read_jobs(directory, [{"algorithm": "rank", "path": "author-paper", "every": 1}]))
    mine(Rank(path="author-paper"), Snapshot.open(directory), directory / RESULT)
    (run_log := RunLog(directory)).open()
    run_log.append_run(JobRun("ranks", 1, "rank", "done", 2, "2024-01-01T00:00:00Z", 1.0, 1, folder=RESULT))
    return directory


@pytest.fixture
def directory(intact_directory, tmp_path):
    return shutil.copytree(intact_directory, tmp_path / "d")


@pytest.mark.parametrize("damage", CORRUPTIONS)
def test_verify_names_any_damaged_file_and_changes_nothing(directory, monkeypatch, damage):
    monkeypatch.setattr("hinstream.consumers.integrity.verification._RETRY_SECONDS", 0)
    monkeypatch.setattr("hinstream.state.storage.atomic_files._READ_RETRY_SECONDS", 0)
    assert "feed files agree" in invoke_cli("verify", "--dir", directory).stderr
    intact = read_tree(directory)
    assert len(intact) >= 18
    for name, data in intact.items():
        CORRUPTIONS[damage](path := directory / name)
        damaged = read_tree(directory)
        assert f"{path} is damaged" in invoke_cli("verify", "--dir", directory, error=HinstreamError).stderr
        assert read_tree(directory) == damaged
        path.write_bytes(data)


def test_repair_keeps_the_bytes_of_any_damaged_file(intact_directory, tmp_path):
    for index, name in enumerate(read_tree(intact_directory)):
        directory = shutil.copytree(intact_directory, tmp_path / str(index))
        CORRUPTIONS["middle"](directory / name)
        damaged = (directory / name).read_bytes()
        invoke_cli("repair", "--yes", "--dir", directory)
        assert damaged in read_quarantined(directory), name
        invoke_cli("verify", "--dir", directory)
        view = View.open(directory)
        assert_feeds_match_view(directory, view)
        assert name.startswith("log/") or view.stats()["events"] == 120


@pytest.mark.parametrize("pattern", ["feed/*.jsonl", "log/*.log", f"{RESULT}/*"])
def test_verify_names_any_missing_file(directory, monkeypatch, pattern):
    monkeypatch.setattr("hinstream.consumers.integrity.verification._RETRY_SECONDS", 0)
    for path in sorted(directory.glob(pattern)):
        data = path.read_bytes()
        path.unlink()
        assert f"{path} is missing" in invoke_cli("verify", "--dir", directory, error=HinstreamError).stderr
        path.write_bytes(data)


def test_verify_compares_feeds_that_match_their_checksums_with_the_network(directory):
    Pipeline(directory).close()
    with closing(FileSink(directory)) as files:
        files.open(None)
        last = next(
            record["node"] for record in reversed(read_feed_file(directory, "classes")) if not record.get("deleted")
        )
        files.rewrite_records(
            lambda name, line: b"" if name == "classes" and json.loads(line)["node"] == last else line
        )
    stderr = invoke_cli("verify", "--dir", directory, error=HinstreamError).stderr
    assert "classes.jsonl differs from window" in stderr
    assert f"1 of its keys, such as {last!r}" in stderr


def test_verify_finds_no_damage_during_concurrent_compaction_and_checkpoints(tmp_path):
    stop = threading.Event()

    def write_continuously(pipeline):
        for seed in range(10_000):
            pipeline.send(generate_random_events(seed, 20))
            pipeline.flush()
            if stop.wait(0.01):
                return

    with Pipeline(tmp_path, sinks=[FileSink(tmp_path, 3000)], checkpoint_seconds=0.2, **SETTINGS) as pipeline:
        (writer := threading.Thread(target=write_continuously, args=[pipeline])).start()
        try:
            while pipeline.checkpointer.saved_window < 20 and writer.is_alive():
                invoke_cli("verify", "--dir", tmp_path)
        finally:
            stop.set()
            writer.join()
    assert pipeline.checkpointer.saved_window >= 20


@pytest.mark.parametrize("name", ["format-1", "format-1-job", "format-1-records", "format-1-sampled"])
def test_format_1_directory_is_intact_before_and_after_its_migration(tmp_path, name):
    directory = shutil.copytree(FIXTURES / name, tmp_path / "d")
    invoke_cli("verify", "--dir", directory)
    Pipeline(directory).close()
    invoke_cli("verify", "--dir", directory)
    assert not (directory / "damaged").exists()


def test_format_1_jobs_and_results_open(tmp_path):
    directory = shutil.copytree(FIXTURES / "format-1-job", tmp_path / "d")
    assert len(read_result(directory / RESULT)["ranks"]) > 0
    save_jobs(directory, jobs := read_jobs(directory))
    assert read_jobs(directory) == jobs != []
    (run_log := RunLog(directory)).open()
    assert [run.folder for run in run_log.read_runs()] == [RESULT]


def test_damaged_result_is_rejected_by_its_readers(directory):
    invoke_cli("verify", "--dir", directory / RESULT)
    flip_bit(path := directory / RESULT / "ranks.parquet", 100)
    with pytest.raises(DamagedFileError, match=f"{path} is damaged"):
        read_result(directory / RESULT)
    assert f"{path} is damaged" in invoke_cli("verify", "--dir", directory / RESULT, error=HinstreamError).stderr


def test_damaged_log_stops_a_run_until_its_repair_is_confirmed(tmp_path):
    pipeline = Pipeline(tmp_path, window="1d")
    for index in range(100):
        pipeline.send([make_edge(f"author:{index}", "paper:1")])
    pipeline.close(finish=False)
    flip_bit(segment := next(tmp_path.glob("log/*.log")), 6)
    damaged = read_tree(tmp_path)
    assert f"{segment} is damaged at byte 0" in run_cli("run", "-", "--dir", tmp_path, stdin="", status=1).stderr
    assert f"{segment} is damaged at byte 0" in run_cli("verify", "--dir", tmp_path, status=1).stderr
    assert "will be lost" in invoke_cli("repair", "--dir", tmp_path, error=UsageError).stderr
    assert read_tree(tmp_path) == damaged
    invoke_cli("repair", "--yes", "--dir", tmp_path)
    assert View.open(tmp_path).stats()["edges"] == {"writes": 99}
    assert [record["raw"][:4] for record in read_feed_file(tmp_path, "rejected")] == ["lost"]


def test_verify_checks_the_journal_of_files(tmp_path):
    with Pipeline(tmp_path / "d") as pipeline:
        pipeline.read(write_events(tmp_path / "events.jsonl", [make_node("n:1")]))
    CORRUPTIONS["emptied"](path := next(tmp_path.glob("d/file-journal/*.json")))
    assert f"{path} is damaged" in invoke_cli("verify", "--dir", tmp_path / "d", error=HinstreamError).stderr
    invoke_cli("repair", "--yes", "--dir", tmp_path / "d")
    invoke_cli("verify", "--dir", tmp_path / "d")


def test_repair_continues_after_the_loss_of_the_log_and_its_extent(directory):
    shutil.rmtree(directory / "log")
    (directory / "log-extent.json").unlink()
    with pytest.raises(DamagedFileError, match=r"\.log is missing"):
        Pipeline(directory)
    invoke_cli("repair", "--yes", "--dir", directory)
    assert View.open(directory).stats()["events"] == 60
    invoke_cli("verify", "--dir", directory)


def test_damaged_checkpoints_and_snapshots_are_quarantined_instead_of_deleted(directory):
    damaged = []
    for path in CheckpointStore(directory).list_paths()[0], min(directory.glob("snapshots/*.hin")):
        CORRUPTIONS["middle"](path)
        damaged.append(path.read_bytes())
    for index in range(5):
        with Pipeline(directory) as pipeline:
            pipeline.send([make_node(f"n:{index}")])
    assert sorted(read_quarantined(directory)) == sorted(damaged)
    assert pipeline.view.stats()["events"] == 125


@pytest.mark.parametrize("remaining", ["log", "feed"])
def test_directory_without_checkpoints_is_rejected(directory, remaining):
    for name in {"checkpoints", "snapshots", "log", "feed"} - {remaining}:
        shutil.rmtree(directory / name)
    before = read_tree(directory)
    with pytest.raises(HinstreamError, match=f"{directory / 'checkpoints'} holds no checkpoint, although"):
        Pipeline(directory)
    assert read_tree(directory) == before


def test_delete_older_than_leaves_two_independent_copies(directory):
    checkpoints = CheckpointStore(directory)
    data = (newest := checkpoints.list_paths()[0]).read_bytes()
    checkpoints.delete_older_than(newest)
    assert {path.read_bytes() for path in checkpoints.list_archives()} == {data}
    assert len({path.stat().st_ino for path in checkpoints.list_paths()}) == 2


@pytest.mark.parametrize("pattern", ["log/*.log", SERVICE_NAME_FILE])
def test_backup_rejects_damaged_files(directory, tmp_path, pattern):
    write_checked_json(directory / SERVICE_NAME_FILE, "hin")
    flip_bit(path := max(directory.glob(pattern)), -3)
    with pytest.raises(DamagedFileError, match=f"{path} is damaged"):
        create_backup(directory, View.open(directory), tmp_path / "copy", [directory / SERVICE_NAME_FILE])
    assert list(tmp_path.iterdir()) == [directory]


def test_backup_omits_log_entries_that_its_checkpoint_contains(tmp_path):
    with Pipeline(tmp_path / "d") as pipeline:
        pipeline.send([make_node("n:1", name="secret")])
        pipeline.send([make_delete(make_node("n:1"))])
        pipeline.flush()
        pipeline.checkpoint(wait=True)
        pipeline.send([make_node("n:2")])
        invoke_cli("backup", tmp_path / "copy", "--dir", tmp_path / "d")
    assert b"secret" not in b"".join(read_tree(tmp_path / "copy").values())
    with Pipeline(tmp_path / "copy") as copy:
        assert copy.view.stats()["nodes"] == {"n": 1}


def test_new_directories_and_files_are_private(intact_directory, tmp_path):
    """With the usual umask of 022, anything that is created with default permissions fails this."""
    invoke_cli("backup", tmp_path / "parent" / "copy", "--dir", intact_directory)
    invoke_cli("verify", "--dir", tmp_path / "parent" / "copy")
    for root in intact_directory.parent, tmp_path / "parent":
        assert [path for path in [root, *root.rglob("*")] if path.stat().st_mode & 0o077] == []


def test_compaction_keeps_feed_file_permissions(tmp_path):
    with Pipeline(tmp_path, sinks=[FileSink(tmp_path, 1)], classify=["paper"]) as pipeline:
        (path := tmp_path / "feed" / "classes.jsonl").chmod(0o640)
        with path.open() as original:
            pipeline.send([make_label("paper:1", "a")])
            pipeline.flush()
            assert path.stat().st_ino != os.fstat(original.fileno()).st_ino
    assert path.stat().st_mode & 0o777 == 0o640


def test_verify_compares_the_topics_without_fencing_the_worker(service, tmp_path):
    service.send(BIBLIOGRAPHY_EVENTS)
    with service.run_worker(tmp_path, similar=SETTINGS["similar"], classify=["paper"]) as worker:
        worker.wait_for_events(len(BIBLIOGRAPHY_EVENTS))
        assert "agree with the network" in invoke_cli("verify", "--dir", tmp_path, "--kafka", service.address).stderr
        service.send([make_edge("author:x", "paper:x")])
        worker.wait_for_events(len(BIBLIOGRAPHY_EVENTS) + 1)
        assert worker.is_publishing
    invoke_cli("verify", "--dir", tmp_path, "--kafka", service.address)
    with closing(KafkaProducer(bootstrap_servers=service.address)) as producer:
        producer.send(service.cluster.qualify_name("classes"), None, b"paper:x").get(60)
    stderr = invoke_cli("verify", "--dir", tmp_path, "--kafka", service.address, error=HinstreamError).stderr
    assert f"{service.name}.classes differs from window" in stderr
    assert "paper:x" in stderr
