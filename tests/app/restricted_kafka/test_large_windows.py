"""Windows that take longer to write than the broker lets a transaction last."""

import json
import time
from contextlib import closing

import pytest
from aiokafka.errors import KafkaConnectionError
from kafka.protocol.admin import AlterClientQuotasRequest

from hinstream.consumers.topics import kafka_sink, requests
from hinstream.consumers.topics.kafka_sink import KafkaSink
from hinstream.consumers.topics.reader import FeedTopicReader
from hinstream.state import HinstreamError
from hinstream.stream import Window
from hinstream.stream.events.batch import Rejection
from hinstream.stream.kafka.connection import open_connection
from hinstream.stream.kafka.retry import BrokerUnavailableError
from hinstream.stream.model.results import Marker
from support.crashes import PATH, get_peer_lists, read_published_peer_lists
from support.events import make_edge
from support.restricted_broker import MAX_TRANSACTION_TIMEOUT_SECONDS
from support.web import WAIT_TIMEOUT_SECONDS, wait_until

AUTHORS_PER_PAPER = 11


def produce_window(service, author_count, rejected_count=0):
    """Write one record, which the worker reads into one window. Each author's peer list takes about 450 bytes."""
    events = [make_edge(f"author:{n}", f"paper:{n // AUTHORS_PER_PAPER}", ts=0) for n in range(author_count)]
    lines = [*map(json.dumps, events), *(f"not json {n // 2}" for n in range(rejected_count))]
    service.create_inputs(1)
    service.produce("edges", ["\n".join(lines).encode()])


def assert_published_once(service, worker, author_count, rejected_count=0):
    wait_until(lambda: service.count_published_events() >= author_count)
    markers = service.read_feed("windows")
    assert [marker["window"] for marker in markers] == list(range(1, len(markers) + 1))
    assert sum(marker["events"] for marker in markers) == len(service.read_feed("similar")) == author_count
    assert sum(marker["rejected"] for marker in markers) == rejected_count
    assert read_published_peer_lists(service) == get_peer_lists(worker.view)
    expected = [f"not json {n // 2}" for n in range(rejected_count)]
    assert [record["raw"] for record in service.read_feed("rejected")] == expected


@pytest.fixture
def set_producer_quota(service):
    def set_quota(bytes_per_second):
        operation = "producer_byte_rate", float(bytes_per_second or 0), bytes_per_second is None
        request = AlterClientQuotasRequest(entries=[([("user", "CN=administrator")], [operation])], validate_only=False)
        with service.connect_admin() as admin:
            assert admin._manager.run(admin._manager.send, request).entries[0].error_code == 0

    yield set_quota
    set_quota(None)


@pytest.fixture
def limit_upload(broker):
    yield lambda bytes_per_second: setattr(broker.proxy, "upload_bytes_per_second", bytes_per_second)
    broker.proxy.upload_bytes_per_second = None


@pytest.fixture
def intercept_transactions(monkeypatch):
    """Commit each 8 KB in its own transaction, and call `on_commit(publication, commit)` instead of committing."""

    def intercept(on_commit):
        write = KafkaSink._write_transaction

        def write_one_request(self, publication):
            self._limits.request_bytes, publication.timeout_count = 8 << 10, 2
            producer = self._producer
            producer.commit_transaction = lambda: on_commit(publication, type(producer).commit_transaction(producer))
            write(self, publication)

        monkeypatch.setattr(KafkaSink, "_write_transaction", write_one_request)

    return intercept


def test_window_is_published_under_a_quota_beyond_the_transaction_timeout(
    broker, service, set_producer_quota, tmp_path
):
    author_count, bytes_per_second = 700 * AUTHORS_PER_PAPER, 400_000
    produce_window(service, author_count)
    set_producer_quota(bytes_per_second)
    with service.run_worker(tmp_path, kafka={"cluster": broker.create_cluster(service.name)}, similar=[PATH]) as worker:
        worker.wait_for_events(author_count)
        assert worker._input._connection.progress_count > 3
        assert_published_once(service, worker, author_count)
    feed_bytes = sum(len(json.dumps(record, separators=",:")) for record in service.read_feed("similar"))
    assert feed_bytes / bytes_per_second > 1.5 * MAX_TRANSACTION_TIMEOUT_SECONDS


def test_window_is_published_over_a_network_too_slow_for_a_full_request(
    broker, service, limit_upload, tmp_path, monkeypatch, caplog
):
    for module in kafka_sink, requests:
        monkeypatch.setattr(module, "REQUEST_TIMEOUT_SECONDS", 1.5)
    author_count = 100 * AUTHORS_PER_PAPER
    produce_window(service, author_count)
    limit_upload(150_000)
    with service.run_worker(tmp_path, kafka={"cluster": broker.create_cluster(service.name)}, similar=[PATH]) as worker:
        worker.wait_for_events(author_count)
        wait_until(lambda: worker.not_ready_reason is None)
        assert_published_once(service, worker, author_count)
    assert "did not accept the feeds in time" in caplog.text


def test_slow_publication_does_not_block_a_shutdown(broker, service, limit_upload, tmp_path, monkeypatch):
    monkeypatch.setattr("hinstream.stream.kafka.connection.SHUTDOWN_TIMEOUT_SECONDS", 0.5)
    produce_window(service, 0)
    with service.run_worker(tmp_path, kafka={"cluster": broker.create_cluster(service.name)}, similar=[PATH]) as worker:
        limit_upload(5_000)
        produce_window(service, 100 * AUTHORS_PER_PAPER)
        wait_until(lambda: worker.pipeline.engine.state.totals["events"])
        time.sleep(0.2)
        worker.stop()
        assert isinstance(worker.future.exception(WAIT_TIMEOUT_SECONDS), BrokerUnavailableError)
    assert service.count_published_events() == 0


@pytest.mark.parametrize("crash_counts", [[50], [210, 10]], ids=["in rejected events", "twice in keyed records"])
def test_recovery_completes_a_window_that_was_committed_in_part(
    service, intercept_transactions, tmp_path, crash_counts
):
    """The worker crashes once for each of `crash_counts`, when it has committed that many records."""
    author_count, rejected_count, remaining_counts = 10 * AUTHORS_PER_PAPER, 200, list(crash_counts)

    async def commit_then_crash(publication, commit):
        await commit
        if remaining_counts and publication.sent_count >= remaining_counts[0]:
            remaining_counts.pop(0)
            raise HinstreamError("a crash")

    intercept_transactions(commit_then_crash)
    service.create_topic(service.cluster.qualify_name("similar"), partitions=3)
    produce_window(service, author_count, rejected_count)
    for _ in crash_counts:
        with pytest.raises(HinstreamError, match="a crash"), service.run_worker(tmp_path, similar=[PATH]) as worker:
            worker.future.result(WAIT_TIMEOUT_SECONDS)
    assert service.read_feed("rejected")
    with open_connection(service.cluster) as connection, closing(FeedTopicReader(connection)) as reader:
        assert reader.read_last_marker() is None
        assert len(reader.read_pending_markers(0)) == (2 if len(crash_counts) > 1 else 0)
    with service.run_worker(tmp_path) as worker:
        worker.wait_for_events(author_count, rejected_count)
        assert_published_once(service, worker, author_count, rejected_count)


def test_unmarked_rejections_are_not_repeated_after_another_window_and_a_restart(
    service, intercept_transactions, tmp_path
):
    rejections = [Rejection("edges:0", offset, "not JSON", "x" * 1000) for offset in range(20)]

    async def commit_then_crash(publication, commit):
        await commit
        if publication.record_count == len(rejections):
            raise HinstreamError("a crash")

    def publish_after_restart(window_number, rejections):
        with closing(KafkaSink(connection, tmp_path)) as feeds:
            feeds.open("network")
            marker = Marker(window_number, "network", None, None, 0, 0, len(rejections), {})
            feeds.write_window(Window(marker, rejections=rejections))
            feeds.commit()

    intercept_transactions(commit_then_crash)
    with open_connection(service.cluster) as connection:
        with pytest.raises(HinstreamError, match="a crash"):
            publish_after_restart(1, rejections)
        publish_after_restart(1, [])
        publish_after_restart(2, rejections)
    assert [record["position"] for record in service.read_feed("rejected")] == list(range(20))


def test_in_doubt_partial_transactions_are_published_once(service, intercept_transactions, tmp_path):
    outcomes = ["committed", "not committed", "committed"]

    async def lose_response(publication, commit):
        outcome = outcomes.pop() if outcomes else None
        if outcome == "not committed":
            commit.close()
        else:
            await commit
        if outcome:
            raise KafkaConnectionError

    intercept_transactions(lose_response)
    produce_window(service, 6 * AUTHORS_PER_PAPER, 100)
    with service.run_worker(tmp_path, similar=[PATH]) as worker:
        worker.wait_for_events(6 * AUTHORS_PER_PAPER, 100)
        assert_published_once(service, worker, 6 * AUTHORS_PER_PAPER, 100)
    assert not outcomes
