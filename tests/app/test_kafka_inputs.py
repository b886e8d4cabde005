"""Input topics that lose, compact, delay or inflate records, on a real broker."""

import json
import signal
import subprocess
import time
from contextlib import closing

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from hinstream.app.worker.kafka_options import KafkaOptions
from hinstream.consumers.pipeline.maintenance import create_backup
from hinstream.state import HinstreamError
from hinstream.state.time.timestamps import parse_time
from hinstream.stream import View
from hinstream.stream.kafka import partition
from hinstream.stream.kafka.admin import KafkaAdmin
from hinstream.stream.kafka.record_batches import MAX_BATCH_BYTES
from support.crashes import serialize_network
from support.events import make_delete, make_node, make_text
from support.kafka import KafkaService, crash_worker, wait_for_output
from support.web import WAIT_TIMEOUT_SECONDS, wait_until

ITEMS = {"key": "id", "nodes": {"item": {"id": "id", "name": "name"}}}
HOUR_SECONDS = 3600


def make_papers(first, count):
    return [make_node(f"paper:{index}") for index in range(first, first + count)]


def send_items(service, topic, records):
    """Send (key, item id) pairs. The id `None` gives a tombstone."""
    with closing(KafkaProducer(bootstrap_servers=service.address)) as producer:
        for key, item_id in records:
            value = None if item_id is None else json.dumps({"id": item_id, "name": "an item"}).encode()
            producer.send(topic, value, key).get(WAIT_TIMEOUT_SECONDS)


def get_item_ids(worker):
    return {event["node"].removeprefix("item:") for event in worker.view.export() if event.get("op") != "delete"}


def test_log_truncation_is_detected_after_offsets_are_reused(broker, service, tmp_path):
    """Three services share one restart of the broker: their workers are stopped, crashed and running."""
    stopped, crashed, running = (
        service.enter_context(KafkaService(broker.address, f"{service.name}-{state}"))
        for state in ("stopped", "crashed", "running")
    )
    segment_sizes = {}
    for each_service in stopped, crashed, running:
        each_service.create_inputs(1)
        each_service.produce("nodes", make_papers(0, 50))
        (segment,) = broker.directory.glob(f"logs/{each_service.name}.nodes-0/*.log")
        segment_sizes[segment] = segment.stat().st_size
        each_service.produce("nodes", make_papers(50, 50))
    process = running.start_process(tmp_path / "running", "--max-wait", "50ms")
    with stopped.run_worker(tmp_path / "stopped") as worker:
        worker.wait_for_events(100)
    with crashed.run_worker(tmp_path / "crashed") as worker:
        worker.wait_for_events(100)
        crash_worker(worker)
    wait_for_output(process, "Serving")
    wait_until(lambda: running.count_published_events() == 100)

    process.send_signal(signal.SIGSTOP)
    broker.kill()
    for segment, size in segment_sizes.items():
        with segment.open("r+b") as file:
            file.truncate(size)
    broker.start()
    for each_service in stopped, crashed, running:
        each_service.produce("nodes", make_papers(100, 80))
    process.send_signal(signal.SIGCONT)

    expected = "the broker has lost records of {}.nodes:0: offset 99 is not the record that was read".format
    assert process.wait(WAIT_TIMEOUT_SECONDS) == 1
    assert expected(running.name) in " ".join(process.read_output().split())
    assert running.count_published_events() == 100
    # Without a checkpoint of the lost records, the crashed worker cannot have them again.
    for each_service, directory, paper_count in (
        (stopped, tmp_path / "stopped", 180),
        (crashed, tmp_path / "crashed", 130),
    ):
        assert expected(each_service.name) in each_service.get_start_error(directory)
        with each_service.run_worker(directory, kafka={"accept_gap": True}) as worker:
            wait_until(lambda: worker.view.stats()["nodes"] == {"paper": paper_count})  # noqa: B023
        with each_service.run_worker(directory) as worker:
            assert worker.view.stats()["nodes"] == {"paper": paper_count}


def list_offsets(service, topic):
    with closing(KafkaConsumer(bootstrap_servers=service.address, auto_offset_reset="earliest")) as consumer:
        consumer.assign([address := TopicPartition(topic, 0)])
        end, offsets = consumer.end_offsets([address])[address], []
        while end - 1 not in offsets:
            offsets += [record.offset for record in consumer.poll(1000).get(address, [])]
        return offsets


def test_compaction_is_a_gap_only_if_it_may_have_removed_unread_tombstones(service, tmp_path, caplog):
    with service.connect_admin() as admin:
        admin.alter_configs([ConfigResource(ConfigResourceType.BROKER, "1", {"log.cleaner.backoff.ms": "200"})])
    compacted = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "100"}
    expired, retained = f"{service.name}-expired", f"{service.name}-retained"
    service.create_topic(expired, configs=compacted | {"delete.retention.ms": "100"})
    service.create_topic(retained, configs=compacted)
    for topic in expired, retained:
        send_items(service, topic, [(b"1", 1), (b"2", 2)])
    mapping = {"expired": ITEMS | {"topic": expired}}
    with service.run_worker(tmp_path / "expired", mapping=mapping) as worker:
        wait_until(lambda: get_item_ids(worker) == {"1", "2"})
    other = service.enter_context(KafkaService(service.address, f"{service.name}-other"))
    with other.run_worker(tmp_path / "retained", mapping={"retained": ITEMS | {"topic": retained}}) as worker:
        wait_until(lambda: get_item_ids(worker) == {"1", "2"})

    def has_removed_offset(topic, offset):
        send_items(service, topic, [(b"3", 3)])
        return offset not in list_offsets(service, topic)

    for topic, offset in (expired, 2), (retained, 3):
        send_items(service, topic, [(b"1", None), (b"3", 3)])
        wait_until(lambda: has_removed_offset(topic, offset))  # noqa: B023
    with other.run_worker(tmp_path / "retained") as worker:
        wait_until(lambda: get_item_ids(worker) == {"2", "3"})
    with pytest.raises(HinstreamError, match=f"may have removed tombstones of {expired}:0 after offset 2"):  # noqa: SIM117
        with service.run_worker(tmp_path / "expired") as worker:
            worker.future.result(WAIT_TIMEOUT_SECONDS)
    with service.run_worker(tmp_path / "expired", kafka={"accept_gap": True}) as worker:
        wait_until(lambda: get_item_ids(worker) == {"1", "2", "3"})
    assert "Continuing although compaction" in caplog.text
    new_service = service.enter_context(KafkaService(service.address, f"{service.name}-new_service"))
    with new_service.run_worker(tmp_path / "new_service", mapping=mapping) as worker:
        wait_until(lambda: get_item_ids(worker) == {"2", "3"})


@pytest.mark.parametrize("creator", ["producer", "worker"])
def test_input_topics_are_created_with_unlimited_retention(service, tmp_path, creator):
    if creator == "producer":
        service.send(make_papers(0, 1))
    else:
        with service.run_worker(tmp_path):
            pass
    with closing(KafkaAdmin(service.cluster)) as admin:
        configs = admin.get_configs(service.cluster.input_topics).values()
    assert [(config["retention.ms"], config["retention.bytes"]) for config in configs] == [("-1", "-1")] * 3


@pytest.mark.parametrize(("start_from", "accept_gap"), [("earliest", False), (None, True)])
def test_first_start_after_offset_0_must_be_accepted(service, tmp_path, start_from, accept_gap):
    service.create_inputs(1)
    service.produce("nodes", make_papers(0, 10))
    service.delete_records("nodes", 7)
    for _ in range(2):
        message = service.get_start_error(tmp_path)
        assert f"deleted offsets 0 to 6 of {service.name}.nodes:0" in message
        assert "--start-from earliest or --accept-gap" in message
    options = KafkaOptions.from_arguments(tmp_path, service.address, service.name, start_from, accept_gap)
    with service.run_worker(tmp_path, kafka=vars(options)) as worker:
        worker.wait_for_events(3)


def test_lag_counts_records_behind_an_open_transaction(service, tmp_path):
    with (
        service.run_worker(tmp_path) as worker,
        closing(KafkaProducer(bootstrap_servers=service.address, transactional_id=service.name)) as producer,
    ):
        kafka_input = worker._input
        producer.init_transactions()
        producer.begin_transaction()
        started = time.time()
        producer.send(
            service.cluster.qualify_name("nodes"), json.dumps(make_node("paper:open")).encode(), timestamp_ms=1000
        )
        producer.flush()
        service.produce("nodes", make_papers(0, 20))
        wait_until(lambda: kafka_input.lag == 21 and kafka_input.lag_seconds > 1)
        assert kafka_input.lag_seconds <= time.time() - started
        producer.commit_transaction()
        worker.wait_for_events(21)
        wait_until(lambda: (kafka_input.lag, kafka_input.lag_seconds) == (0, 0))


def test_lag_counts_records_of_the_open_window(service, tmp_path):
    with service.run_worker(tmp_path, max_wait="1h") as worker:
        started = time.time()
        service.produce("nodes", make_papers(0, 3), timestamp_ms=1000)
        wait_until(
            lambda: worker.pipeline.engine.get_tick_timeout() and worker.lag == 3 and worker._input.lag_seconds > 1
        )
        assert worker._input.lag_seconds < time.time() - started + HOUR_SECONDS


def test_tombstone_with_a_binary_key_is_rejected(service, tmp_path):
    service.create_topic(topic := f"{service.name}-items")
    keys = [(1).to_bytes(8), (2).to_bytes(4), (-3).to_bytes(8, signed=True), b"\0\0\0\0\7\x08", "é".encode()]
    item_ids = [1, 2, -3, 4, "é"]
    send_items(service, topic, [*zip(keys, item_ids, strict=True), *((key, None) for key in keys)])
    with service.run_worker(tmp_path, mapping={"items": ITEMS | {"topic": topic}}) as worker:
        wait_until(lambda: worker.view.stats()["rejected"] == 4 and worker.lag == 0)
    assert get_item_ids(worker) == {"1", "2", "-3", "4"}
    rejections = service.read_feed("rejected")
    assert [record["position"] for record in rejections] == [5, 6, 7, 8]
    assert all("key is binary" in record["reason"] for record in rejections)
    assert rejections[0]["raw"] == "(tombstone with key 0x0000000000000001)"


def test_oversized_batches_are_rejected_and_input_continues(service, tmp_path):
    service.create_inputs(1)
    too_large, too_many_lines = b"\n" * (MAX_BATCH_BYTES + 1), b"\n" * 900_000
    batches = [(codec, too_large) for codec in ("gzip", "snappy", "lz4", "zstd")]
    batches += [("gzip", b"\n" * 60_000_000), ("zstd", too_many_lines), (None, too_many_lines)]
    for index, (codec, value) in enumerate(batches):
        options = {"compression_type": codec, "max_request_size": 1 << 30}
        with closing(KafkaProducer(bootstrap_servers=service.address, **options)) as producer:
            for record in json.dumps(make_node(f"paper:{index}")).encode(), value:
                producer.send(service.cluster.qualify_name("nodes"), record).get(WAIT_TIMEOUT_SECONDS)
    with service.run_worker(tmp_path) as worker:
        worker.wait_for_events(7, rejected=7)
        crash_worker(worker)
    with service.run_worker(tmp_path) as worker:
        service.produce("nodes", make_papers(7, 1))
        worker.wait_for_events(8, rejected=7)
    causes = ["is larger than the limit of 16 MiB, uncompressed"] * 5 + ["has more than the limit of 250,000 lines"] * 2
    assert [(record["position"], record["reason"]) for record in service.read_feed("rejected")] == [
        (offset, f"the record batch at offsets {offset} to {offset} {cause}")
        for offset, cause in zip(range(1, 14, 2), causes, strict=True)
    ]


def test_header_name_that_is_not_utf8_is_rejected(service, kcat, tmp_path):
    service.create_inputs(1)
    service.produce("nodes", make_papers(0, 2))
    service.produce("edges", make_papers(2, 2))
    command = [*kcat, "-P", "-t", service.cluster.qualify_name("nodes"), "-H", b"\xff=1"]
    subprocess.run(command, input=json.dumps(make_node("paper:header")).encode(), check=True)
    for paper_count in 4, 5:
        with service.run_worker(tmp_path) as worker:
            worker.wait_for_events(paper_count, rejected=1)
        service.produce("nodes", make_papers(paper_count, 1))
    (rejection,) = service.read_feed("rejected")
    assert rejection["reason"] == "the record batch at offsets 2 to 2 has a header whose name is not UTF-8"


class ShiftedTime:
    def __init__(self, seconds):
        self._seconds = seconds

    def time(self):
        return time.time() + self._seconds


def test_replays_and_standbys_repeat_the_decision_on_future_events(service, tmp_path, monkeypatch):
    now = int(time.time())
    with service.run_worker(tmp_path / "first") as worker:
        create_backup(tmp_path / "first", worker.view, tmp_path / "backup", [])
        for name, timestamp_ms in ("current", None), ("old", 1000), ("absent", -1):
            events = [
                make_node(f"{name}:past", ts=now - HOUR_SECONDS),
                make_node(f"{name}:rejected", ts=now + 50 * HOUR_SECONDS),
                make_text(f"{name}:clamped", "ahead", ts=now + 10 * HOUR_SECONDS),
            ]
            service.produce("nodes", events, timestamp_ms=timestamp_ms)
        service.produce("nodes", [make_delete(make_node("current:clamped"))])
        worker.wait_for_events(7, rejected=3)
        crash_worker(worker)
    expected = serialize_network(worker.view)
    times = {event["node"]: parse_time(event["ts"]) // 10**6 for event in worker.view.export() if "op" not in event}
    assert times.keys() == {"current:past", "old:past", "absent:past", "old:clamped", "absent:clamped"}
    assert times["current:past"] == times["old:past"] == times["absent:past"] == now - HOUR_SECONDS
    assert times["old:clamped"] == times["absent:clamped"] < now + 2 * HOUR_SECONDS

    monkeypatch.setattr(partition, "time", ShiftedTime(100 * HOUR_SECONDS))
    with service.run_worker(tmp_path / "first") as first:
        assert serialize_network(first.view) == expected
        for name in "backup", "empty":
            with service.run_worker(tmp_path / name):
                pass
            assert serialize_network(View.open(tmp_path / name)) == expected
    assert len(service.read_feed("rejected")) == 3


def test_standby_that_decoded_ahead_uses_the_clock_of_the_marker(service, tmp_path):
    ts = int(time.time()) - HOUR_SECONDS
    with service.run_worker(tmp_path / "first", max_wait="1s") as first:
        service.produce("nodes", make_papers(0, 1))
        first.wait_for_events(1)
        with service.run_worker(tmp_path / "second") as second:
            service.produce("nodes", [make_node("paper:old", ts=ts)], timestamp_ms=1000)
            second.wait_for_events(2)
        first.wait_for_events(2)
    assert serialize_network(second.view) == serialize_network(first.view)
