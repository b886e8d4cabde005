"""The worker on a real broker: crashes, gaps, outages and connection errors."""

import json
import signal
from contextlib import closing

import pytest
from aiokafka.errors import KafkaConnectionError
from kafka import KafkaProducer
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from hinstream.app.worker.election import LeaderElection
from hinstream.consumers import Pipeline
from hinstream.consumers.pipeline.maintenance import create_backup
from hinstream.consumers.topics.kafka_sink import KafkaSink
from hinstream.state import HinstreamError, UsageError
from hinstream.stream import Producer, View
from hinstream.stream.kafka import KafkaCluster, retry
from hinstream.stream.kafka.admin import KafkaAdmin
from support.broker import PASSWORD, USER, find_free_ports
from support.crashes import PATH, LoadGenerator, check_feeds, get_peer_lists, read_published_peer_lists, run_kill_rounds
from support.events import make_edge, make_node
from support.kafka import crash_worker, wait_for_output
from support.web import WAIT_TIMEOUT_SECONDS, wait_until

COAUTHORS = [make_edge("author:1", "paper:1"), make_edge("author:2", "paper:1")]


def recreate_topic(service, suffix):
    topic = service.cluster.qualify_name(suffix)
    with closing(KafkaAdmin(service.cluster)) as admin, service.connect_admin() as client:
        old_id = admin.describe_topics([topic])[topic].id
        client.delete_topics([topic])
        wait_until(lambda: admin.ensure_topics({topic: {}})[topic].id != old_id)


def test_exactly_once_across_worker_and_broker_kills(broker, service, tmp_path):
    events, windows = run_kill_rounds(broker, service, tmp_path / "dir", rounds=3, broker_kills={1}, rate=100)
    assert events > windows > 3


def test_recovery_stops_and_starts_inside_a_record(service, tmp_path):
    events = [make_edge(f"author:{n}", "paper:1", ts=86_400 * n) for n in range(6)]
    service.create_inputs(1)
    service.produce("edges", ["\n\n".join(map(json.dumps, events)).encode()])
    settings = {"similar": [PATH], "window": "1d"}
    with service.run_worker(tmp_path, max_wait="1h", **settings) as worker:
        worker.wait_for_events(5)
        crash_worker(worker)
    position = service.read_feed("windows")[-1]["positions"][f"kafka:{service.name}.edges:0"]
    assert (position["offset"], position["lines"]) == (0, 10)
    with service.run_worker(tmp_path, max_wait="1h", **settings) as worker:
        assert worker.view.stats()["events"] == 5
        crash_worker(worker)
    with service.run_worker(tmp_path, **settings) as worker:
        worker.wait_for_events(6)
    assert [marker["events"] for marker in service.read_feed("windows")] == [1] * 6
    assert read_published_peer_lists(service) == get_peer_lists(worker.view)


def test_invalid_last_record_is_rejected_once_across_restarts(service, tmp_path, caplog):
    with service.run_worker(tmp_path) as worker:
        service.produce("edges", [b"{not json", None], key=b"k")
        worker.wait_for_events(0, rejected=2)
        crash_worker(worker)
    assert f"Every event so far was rejected, the first at offset 0 of {service.name}.edges:0" in caplog.text
    with service.run_worker(tmp_path) as worker:
        service.produce("edges", COAUTHORS)
        worker.wait_for_events(2, rejected=2)
    assert [(record["position"], record["raw"]) for record in service.read_feed("rejected")] == [
        (0, "{not json"),
        (1, "null"),
    ]


@pytest.mark.parametrize("is_committed", [True, False])
def test_in_doubt_transaction_is_published_once(service, tmp_path, monkeypatch, is_committed):
    write, failed = KafkaSink._write_transaction, []

    def write_with_lost_response(self, publication):
        if failed:
            return write(self, publication)
        commit = self._producer.commit_transaction

        async def lose_response():
            failed.append(await commit() if is_committed else None)
            raise KafkaConnectionError

        self._producer.commit_transaction = lose_response
        return write(self, publication)

    monkeypatch.setattr(KafkaSink, "_write_transaction", write_with_lost_response)
    service.send(COAUTHORS)
    with service.run_worker(tmp_path, similar=[PATH]) as worker:
        worker.wait_for_events(2)
    assert failed
    assert (len(service.read_feed("windows")), len(service.read_feed("similar"))) == (1, 2)


def test_worker_with_foreign_network_fails_without_fencing_publisher(service, tmp_path, caplog):
    service.send(COAUTHORS)
    with Pipeline(tmp_path / "other") as other:
        other.send([make_node("paper:other")])
    with service.run_worker(tmp_path / "first") as first:
        first.wait_for_events(2)
        assert "holds the feeds of another network" in service.get_start_error(tmp_path / "other")
        service.send([make_edge("author:3", "paper:1")])
        first.wait_for_events(3)
    assert "taken over" not in caplog.text


def test_sigterm_publishes_the_open_window_and_takes_a_checkpoint(service, tmp_path):
    service.send([event | {"ts": 86_400 * day} for day, event in enumerate(COAUTHORS)])
    worker = service.start_process(tmp_path / "dir", "--window", "1d", "--max-wait", "1h")
    wait_for_output(worker, "Serving")
    wait_until(service.count_published_events)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(WAIT_TIMEOUT_SECONDS) == 0, worker.read_output()
    assert "Traceback" not in worker.read_output()
    assert View.open(tmp_path / "dir").stats()["events"] == service.count_published_events() == 2


def test_deleted_offsets_stop_the_worker_until_the_gap_is_accepted(service, tmp_path, caplog):
    with service.run_worker(tmp_path) as worker:
        service.produce("nodes", [make_node("paper:0")])
        worker.wait_for_events(1)
    service.produce("nodes", [make_node(f"paper:{n}") for n in range(1, 5)])
    service.delete_records("nodes", 3)
    message = service.get_start_error(tmp_path)
    assert f"deleted offsets 1 to 2 of {service.name}.nodes:0" in message
    assert "--accept-gap" in message
    with service.run_worker(tmp_path, kafka={"accept_gap": True}) as worker:
        worker.wait_for_events(3)
    assert "Continuing although the broker has deleted" in caplog.text


def write_empty_range(service):
    """Write an aborted record, its control record and a blank record: three offsets."""
    with closing(KafkaProducer(bootstrap_servers=service.address, transactional_id=service.name)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(service.cluster.qualify_name("nodes"), json.dumps(make_node("paper:aborted")).encode()).get(
            WAIT_TIMEOUT_SECONDS
        )
        producer.abort_transaction()
    service.produce("nodes", [b" \n"])


def get_stored_offset(service, worker):
    return worker.view.positions[f"kafka:{service.name}.nodes:0"]["offset"]


def test_deleted_records_without_events_are_not_a_gap(service, tmp_path, monkeypatch):
    monkeypatch.setattr(LeaderElection, "join", lambda self: None)
    with service.run_worker(tmp_path / "first") as first:
        service.produce("nodes", [make_node("paper:0")])
        first.wait_for_events(1)
        create_backup(tmp_path / "first", first.view, tmp_path / "standby", [])
        with service.run_worker(tmp_path / "standby") as standby:
            write_empty_range(service)
            wait_until(lambda: get_stored_offset(service, first) == get_stored_offset(service, standby) == 4)
    service.delete_records("nodes", 4)
    with service.run_worker(tmp_path / "first") as first, service.run_worker(tmp_path / "standby") as standby:
        service.produce("nodes", [make_node("paper:1")])
        first.wait_for_events(2)
        standby.wait_for_events(2)
    assert [marker["events"] for marker in service.read_feed("windows")] == [1, 1]


def test_empty_range_does_not_advance_position_past_unpublished_event(service, tmp_path):
    with service.run_worker(tmp_path, window="1d", max_wait="1h") as worker:
        service.produce("nodes", [make_node("paper:0") | {"ts": 0}, make_node("paper:1") | {"ts": 86_400}])
        worker.wait_for_events(1)
        write_empty_range(service)
        wait_until(lambda: worker._input._source._readers[service.cluster.qualify_name("nodes"), 0].decoded_offset == 5)
        service.produce("edges", [b" "])
        engine = worker.pipeline.engine
        wait_until(lambda: engine.positions[f"kafka:{service.name}.edges:0"]["offset"] == 1)
        assert engine.positions[f"kafka:{service.name}.nodes:0"]["offset"] == 1
        crash_worker(worker)
    service.delete_records("nodes", 5)
    assert "which were not read" in service.get_start_error(tmp_path)


def test_recreated_topic_stops_the_worker_until_the_gap_is_accepted(service, tmp_path):
    with service.run_worker(tmp_path) as worker:
        service.produce("nodes", [make_node("paper:0")])
        worker.wait_for_events(1)
        recreate_topic(service, "nodes")
        assert f"{service.name}.nodes was deleted and created again" in str(
            worker.future.exception(WAIT_TIMEOUT_SECONDS)
        )
    service.produce("nodes", [make_node("paper:1"), make_node("paper:2")])
    assert "was deleted and created again" in service.get_start_error(tmp_path)
    with service.run_worker(tmp_path, kafka={"accept_gap": True}) as worker:
        worker.wait_for_events(3)


def test_recovery_republishes_deleted_feed_topic(service, tmp_path):
    service.send(COAUTHORS)
    with service.run_worker(tmp_path, similar=[PATH]) as worker:
        worker.wait_for_events(2)
    recreate_topic(service, "similar")
    with service.run_worker(tmp_path) as worker:
        assert read_published_peer_lists(service) == get_peer_lists(worker.view) != {}


def test_producer_reports_unreachable_broker(monkeypatch, tmp_path):
    monkeypatch.setattr(retry, "TIMEOUT_SECONDS", 0)
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    with pytest.raises(HinstreamError, match=f"no Kafka broker answers at {address}"):
        Producer(address)


def build_sasl_cluster(broker, name, **variables):
    values = {"USERNAME": USER, "PASSWORD": PASSWORD, "CA_FILE": str(broker.ca_file)} | variables
    return KafkaCluster.from_address(
        broker.secure_address, name, {f"HINSTREAM_KAFKA_{key}": text for key, text in values.items()}
    )


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_sasl_over_tls_does_not_log_or_store_password(broker, service, election, tmp_path, caplog, mechanism):
    caplog.set_level("INFO")
    if mechanism != "PLAIN":
        with service.connect_admin() as admin:
            kind = ScramMechanism[mechanism.replace("-", "_")]
            admin.alter_user_scram_credentials([UserScramCredentialUpsertion(USER, kind, PASSWORD)])
            wait_until(lambda: admin.describe_user_scram_credentials([USER]))
    cluster = build_sasl_cluster(broker, service.name, MECHANISM=mechanism)
    with service.run_worker(tmp_path, kafka={"cluster": cluster}) as worker, Producer(cluster) as producer:
        producer.node("paper:1")
        worker.wait_for_events(1)
        wait_until(lambda: "Joined the election" in caplog.text)
    assert service.count_published_events() == 1
    assert PASSWORD not in caplog.text + repr(cluster)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_worker_resumes_after_network_partition(broker, service, tmp_path):
    with service.run_worker(
        tmp_path, kafka={"cluster": build_sasl_cluster(broker, service.name)}, similar=[PATH]
    ) as worker:
        with LoadGenerator(service, rate=100) as load:
            wait_until(service.count_published_events)
            broker.proxy.is_partitioned = True
            try:
                wait_until(lambda: "waiting for Kafka" in (worker.not_ready_reason or ""))
            finally:
                broker.proxy.is_partitioned = False
        worker.wait_for_events(len(load.sent))
        wait_until(lambda: worker.not_ready_reason is None)
    check_feeds(service, tmp_path, load.sent)


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        ({"PASSWORD": "not-the-password"}, "refused the credentials"),
        ({"CA_FILE": ""}, "certificate of Kafka at .* is not trusted"),
        ({"TLS": "false"}, "does not respond as Kafka over SASL_PLAINTEXT"),
    ],
)
def test_connection_error_names_its_cause(broker, service, tmp_path, monkeypatch, variables, expected_message):
    monkeypatch.setattr(retry, "TIMEOUT_SECONDS", 0 if "TLS" in variables else WAIT_TIMEOUT_SECONDS)
    cluster = build_sasl_cluster(broker, service.name, **variables)
    with (
        pytest.raises(HinstreamError, match=expected_message) as raised,
        service.run_worker(tmp_path, kafka={"cluster": cluster}),
    ):
        pass
    assert "not-the-password" not in str(raised.value)


@pytest.mark.parametrize(
    ("address", "name", "variables", "expected_message"),
    [
        ("tester:secret@host:9092", None, {}, "must be HOST:PORT"),
        ("host:99999", None, {}, "must be HOST:PORT"),
        ("host", "two words", {}, "not a valid topic prefix"),
        ("host", None, {"PASSWORD": "secret"}, "needs both"),
        ("host", None, {"USERNAME": "tester", "PASSWORD": "secret", "MECHANISM": "md5"}, "must be one of"),
        ("host", None, {"CA_FILE": "absent.pem"}, "cannot use HINSTREAM_KAFKA_CA_FILE"),
    ],
)
def test_invalid_cluster_settings_raise_usage_error(address, name, variables, expected_message):
    with pytest.raises(UsageError, match=expected_message) as raised:
        KafkaCluster.from_address(address, name, {f"HINSTREAM_KAFKA_{key}": text for key, text in variables.items()})
    assert "secret" not in str(raised.value)
