"""The worker on a real broker: input topics, feed topics and other clients."""

import json
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaProducer

from hinstream.app.worker.kafka_options import KafkaOptions
from hinstream.consumers import Pipeline, read_feed
from hinstream.consumers.feeds.schema import ClassChange
from hinstream.state.time.timestamps import parse_time
from hinstream.stream import Engine, evaluation
from hinstream.stream.kafka import source
from hinstream.stream.kafka.admin import KafkaAdmin
from hinstream.stream.kafka.config import LATEST
from support import oracle
from support.cli import read_cli_rows, run_cli
from support.crashes import PATH, get_peer_lists, read_published_peer_lists, serialize_network
from support.events import (
    generate_random_events,
    make_delete,
    make_edge,
    make_label,
    make_node,
    require_shared_data,
    write_events,
)
from support.web import BIBLIOGRAPHY_EVENTS, WAIT_TIMEOUT_SECONDS, wait_until


def make_edges(count, first=0, **fields):
    return [make_edge(f"author:{n}", f"paper:{n // 2}", **fields) for n in range(first, first + count)]


def run_engine(*files, **settings):
    engine = Engine(**settings)
    windows = list(engine.read(*files))
    return engine.view, windows


def test_arxiv_over_four_partitions_with_one_idle_matches_file_input(service, tmp_path):
    files, truth = (
        [require_shared_data("arxiv.jsonl.gz"), require_shared_data("arxiv.train.csv")],
        evaluation.read_truth(require_shared_data("arxiv.test.csv")),
    )
    settings = {"similar": [PATH], "classify": ["paper"], "window": "3y"}
    expected, _ = run_engine(*files, **settings)
    service.create_inputs(3)
    run_cli("send", *files, *service.flags)
    service.add_partitions(4)
    with service.run_worker(tmp_path, **settings) as worker:
        worker.wait_for_events(expected.stats()["events"])
        wait_until(lambda: worker.view.state.is_converged)

    # The labels have no time of their own, so over Kafka they get the send time.
    assert serialize_network(worker.view, undated=["label"]) == serialize_network(expected, undated=["label"])
    assert get_peer_lists(worker.view) == read_published_peer_lists(service) == get_peer_lists(expected)
    accuracies = [evaluation.evaluate(view, truth)["accuracy"] for view in (worker.view, expected)]
    assert accuracies[0] == pytest.approx(accuracies[1], abs=0.01)


@pytest.mark.parametrize("has_timestamps", [False, True], ids=["undated", "equal times"])
def test_file_keeps_its_order_across_topics_and_partitions(service, tmp_path, has_timestamps):
    events = [
        event | {"ts": 1000 if has_timestamps else None} for event in generate_random_events(5, count=3000, size=40)
    ]
    file = write_events(tmp_path / "events.jsonl", events)
    service.create_inputs(4)
    service.send(file.read_bytes().splitlines())
    with service.run_worker(tmp_path / "dir", similar=[PATH]) as worker:
        worker.wait_for_events(len(events))
    expected, _ = run_engine(file, similar=[PATH])
    undated = [] if has_timestamps else ["node", "edge", "text", "label"]
    assert serialize_network(worker.view, undated) == serialize_network(expected, undated)
    assert read_published_peer_lists(service) == get_peer_lists(expected) != {}


def test_backlog_is_merged_by_event_time_in_bounded_memory(service, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_MAX_BUFFERED_BYTES", 1)
    events = [event | {"ts": 86_400 * (n // 10_000), "record": "x" * 100} for n, event in enumerate(make_edges(60_000))]
    service.create_inputs(2)
    service.send(events)
    buffered_sizes, decode = [], source.decode_partitions

    def measure_and_decode(parts, *rest):
        buffered_sizes.extend(len(part.fetched.lines.text) for part in parts)
        return decode(parts, *rest)

    monkeypatch.setattr(source, "decode_partitions", measure_and_decode)
    with service.run_worker(tmp_path, window="1d", max_wait="1h") as worker:
        worker.wait_for_events(50_000)
    assert [(marker["events"], marker["late"]) for marker in service.read_feed("windows")[:5]] == [(10_000, 0)] * 5
    assert max(buffered_sizes) < 3 << 20 < sum(buffered_sizes) / 3


def test_single_event_is_published_without_further_input(service, tmp_path, caplog):
    caplog.set_level("INFO", "hinstream")
    service.create_inputs(4)
    with service.run_worker(tmp_path, classify=["paper"], window="1h") as worker:
        assert "are empty; waiting for events" in caplog.text
        service.produce("nodes", [make_label("paper:1", "db")])
        change = next(read_feed("classes", kafka=service.cluster))
        assert change == ClassChange("paper:1", "db", 1, {"db": 1}, True, None, 1)
        wait_until(lambda: worker.lag == 0)
    with service.connect_admin() as admin:
        offsets = admin.list_group_offsets(service.name)[service.name]
    assert (len(offsets), sum(entry.offset for entry in offsets.values())) == (12, 1)


def test_other_clients_write_events_and_kcat_reads_the_feeds(service, broker, kcat, tmp_path):
    def encode_lines(events):
        return "".join(json.dumps(event) + "\n" for event in events).encode()

    with service.run_worker(tmp_path, similar=[PATH]) as worker:
        for number, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
            command = [*kcat, "-P", "-t", f"{service.name}.edges", "-X", f"compression.codec={codec}"]
            subprocess.run(command, input=encode_lines(make_edges(100, 100 * number)), check=True)
        java = [
            *broker.build_tool_command("ConsoleProducer"),
            "--bootstrap-server",
            broker.address,
            "--topic",
            f"{service.name}.text",
        ]
        subprocess.run(java, input=encode_lines(make_edges(2, 500)), check=True, capture_output=True)
        worker.wait_for_events(502)
        service.send([make_delete(make_node("paper:0"))])
        worker.wait_for_events(503)
    command = [*kcat, "-C", "-e", "-Z", "-t", f"{service.name}.similar", "-f", r"%k\t%s\n"]
    materialized = dict(line.split("\t") for line in subprocess.check_output(command, text=True).splitlines())
    assert len(materialized) == 502
    assert materialized[f'["{PATH}","author:0"]'] == "NULL"
    assert json.loads(materialized[f'["{PATH}","author:500"]'])["similar"] == [{"node": "author:501", "score": 1}]


def test_each_codec_is_read_and_an_aborted_transaction_is_not(service, tmp_path):
    service.create_inputs(1)
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        service.produce(
            "edges", [b"\n".join(json.dumps(event).encode() for event in make_edges(50, 50 * number))], codec
        )
    producer = KafkaProducer(bootstrap_servers=service.address, transactional_id=f"{service.name}-client")
    producer.init_transactions()
    for key, end in ("paper:kept", producer.commit_transaction), ("paper:aborted", producer.abort_transaction):
        producer.begin_transaction()
        producer.send(f"{service.name}.nodes", json.dumps(make_node(key)).encode()).get(WAIT_TIMEOUT_SECONDS)
        end()
    producer.close()
    with service.run_worker(tmp_path) as worker:
        service.produce("nodes", [make_node("venue:last")])
        worker.wait_for_events(202)
        wait_until(lambda: worker.lag == 0)
    assert worker.view.stats()["nodes"] == {"author": 200, "paper": 101, "venue": 1}


def test_edge_may_arrive_before_its_nodes_and_be_deleted_after_them(service, tmp_path):
    edge_event = make_edge("author:a1", "paper:1")
    with service.run_worker(tmp_path) as worker:
        service.produce("edges", [edge_event])
        worker.wait_for_events(1)
        service.produce("nodes", [make_node("author:a1", name="A1"), make_node("paper:1")])
        worker.wait_for_events(3)
        assert worker.view.stats()["edges"] == {"writes": 1}
        service.produce("text", [make_delete(make_node("author:a1")), make_delete(edge_event), make_delete(edge_event)])
        worker.wait_for_events(6)
    assert worker.view.stats()["nodes"] == {"paper": 1}


def test_partitions_that_are_added_are_read(service, tmp_path):
    with service.run_worker(tmp_path) as worker:
        service.add_partitions(2)
        service.produce("edges", make_edges(3), partition=1)
        worker.wait_for_events(3)
    service.add_partitions(3)
    service.produce("edges", make_edges(2, 3), partition=2)
    with service.run_worker(tmp_path, kafka={"start_from": LATEST}) as worker:
        worker.wait_for_events(5)


def test_new_feed_topics_receive_full_state_of_existing_directory(service, tmp_path):
    with Pipeline(tmp_path, similar=[PATH], classify=["paper"]) as pipeline:
        pipeline.send(BIBLIOGRAPHY_EVENTS)
    service.send(make_edges(2))
    with service.run_worker(tmp_path, kafka={"start_from": LATEST}) as worker:
        assert read_published_peer_lists(service) == get_peer_lists(pipeline.view) != {}
        assert len(service.materialize_feed("classes")) == 4
        service.send(make_edges(4, 100))
        worker.wait_for_events(len(BIBLIOGRAPHY_EVENTS) + 4)
    assert worker.view.stats()["nodes"]["author"] == 3 + 4
    with service.connect_admin() as admin:
        topics = admin.list_topics()
    with closing(KafkaAdmin(service.cluster)) as admin:
        configs = admin.get_configs(topic for topic in topics if topic.startswith(service.name))
    compacted = {topic.split(".")[1] for topic, config in configs.items() if config["cleanup.policy"] == "compact"}
    assert (len(configs), compacted) == (7, {"classes", "similar", "windows"})


def test_directory_can_start_from_a_time(service, tmp_path):
    now = int(time.time())
    service.create_inputs(1)
    for number, age in enumerate([600, 300, 100]):
        service.produce("edges", make_edges(1, number), timestamp_ms=(now - age) * 1000)
    options = KafkaOptions.from_arguments(tmp_path, service.address, service.name, str(now - 400), False)
    with service.run_worker(tmp_path, kafka=vars(options)) as worker:
        worker.wait_for_events(2)
    assert [parse_time(event["ts"]) for event in worker.view.export()] == [(now - age) * 10**6 for age in (300, 100)]
    assert KafkaOptions.from_arguments(tmp_path, service.address, None, None, False).cluster.name == service.name


def test_send_and_tail_commands_use_kafka(service, tmp_path):
    events = tmp_path / "events.jsonl"
    events.write_text(json.dumps(make_edge("author:1", "paper:1", wieght=2)) + "\nnonsense\n")
    table = tmp_path / "edges.csv"
    table.write_text("src,dst,rel,weight\nAuthor:2,paper:1,writes,3\n")
    output = run_cli("send", events, table, *service.flags).stderr
    assert f"{events}, line 2: the line is not JSON" in output
    assert ": 2. Rejected and not sent: 1." in output
    assert "every event was rejected" in run_cli("send", "-", *service.flags, stdin="{}\n", status=1).stderr
    with service.run_worker(tmp_path / "dir", similar=[PATH]) as worker:
        worker.wait_for_events(2)
        assert worker.view.stats()["unknown_fields"] == {"wieght": 1}
        service.send([make_delete(make_node("author:2"))])
        worker.wait_for_events(3)
    records = read_cli_rows("tail", "similar", "--kafka", service.address, "--dir", tmp_path / "dir", "--no-follow")
    assert {record["similar"][0]["score"] for record in records[:2]} == {0.6}
    assert {"node": "author:1", "path": PATH, "deleted": True} in records[2:]
    assert oracle.materialize_changelog({}, records) == {}
    assert list(read_feed("similar", kafka=service.cluster, new=True, follow=False)) == []


def test_documented_faust_agent_receives_class_changes(service, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "kafka.md").read_text(encoding="utf-8")
    code = next(block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "import faust" in block)
    code = code.replace("localhost:9092", service.address).replace('"hin.', f'"{service.name}.')
    (tmp_path / "alerts.py").write_text(code)
    with service.run_worker(tmp_path / "dir", classify=["paper"]) as worker:
        for count, events in enumerate(
            [[make_label("paper:1", "db")], [make_delete(make_node("paper:1"))], [make_label("paper:2", "ml")]]
        ):
            service.send(events)
            worker.wait_for_events(count + 1)
    command = [sys.executable, "-u", "-m", "faust", "-A", "alerts", "worker", "--without-web"]
    with (
        (tmp_path / "output").open("w") as output,
        subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output) as agent,
    ):
        try:
            wait_until(lambda: "paper:2: None -> ml" in (tmp_path / "output").read_text() or agent.poll() is not None)
        finally:
            agent.kill()
    assert "paper:2: None -> ml" in (tmp_path / "output").read_text()
    assert "Traceback" not in (tmp_path / "output").read_text()
