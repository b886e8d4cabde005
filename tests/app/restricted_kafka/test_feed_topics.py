"""The feed topics' settings, their deletion, and reading them while a publisher runs."""

from contextlib import closing

import pytest
from kafka.admin import ConfigResource

from hinstream.consumers.pipeline.maintenance import create_backup
from hinstream.consumers.topics import kafka_sink
from hinstream.consumers.topics.reader import FeedTopicReader
from hinstream.state import HinstreamError
from hinstream.stream.kafka.admin import KafkaAdmin
from hinstream.stream.kafka.connection import open_connection
from support.crashes import PATH, get_peer_lists, read_published_peer_lists
from support.events import make_delete, make_edge, make_node
from support.kafka import KafkaService
from support.web import WAIT_TIMEOUT_SECONDS, wait_until

COAUTHORS = [make_edge("author:1", "paper:1"), make_edge("author:2", "paper:1")]
COMPACTION_CONFIGS = {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": "3600000",
    "max.compaction.lag.ms": "3600000",
    "segment.ms": "1200000",
}


def get_configs(service, feed):
    with closing(KafkaAdmin(service.cluster)) as admin:
        return admin.get_configs([topic := service.cluster.qualify_name(feed)])[topic]


def create_feed_topic(service, feed, configs):
    with service.connect_admin() as admin:
        admin.create_topics({service.cluster.qualify_name(feed): {"configs": configs}}, wait_for_metadata=True)


def test_existing_topics_get_only_the_configs_that_they_do_not_override(service, tmp_path):
    create_feed_topic(service, "classes", {"cleanup.policy": "compact", "min.compaction.lag.ms": "3600000"})
    user_configs = {"segment.ms": "5000000", "min.compaction.lag.ms": "86400000"}
    create_feed_topic(service, "similar", user_configs)
    with service.run_worker(tmp_path):
        for feed in "classes", "windows":
            wait_until(lambda feed=feed: get_configs(service, feed).items() >= COMPACTION_CONFIGS.items())
        assert get_configs(service, "similar").items() >= (user_configs | {"cleanup.policy": "compact"}).items()


def test_topics_are_created_without_the_configs_that_a_policy_forbids(broker, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("hinstream.app.worker.election.LeaderElection.join", lambda self: None)
    with KafkaService(broker.address, "restricted") as service:
        for count in 1, 2:
            service.send(COAUTHORS[count - 1 : count])
            with service.run_worker(tmp_path, similar=[PATH]) as worker:
                worker.wait_for_events(count)
        assert len(read_published_peer_lists(service)) == 2
        expected = {"cleanup.policy": "compact", "max.message.bytes": "8388608", "min.compaction.lag.ms": "0"}
        assert get_configs(service, "similar").items() >= expected.items()
    assert "does not allow min.compaction.lag.ms=3600000 for the topic restricted.similar" in caplog.text


def test_compaction_removes_a_deleted_node_from_an_idle_feed(service, tmp_path, monkeypatch):
    with service.run_worker(tmp_path, similar=[PATH]) as worker:
        service.send([*COAUTHORS, make_edge("author:deleted", "paper:1")])
        worker.wait_for_events(3)
        service.send([make_delete(make_node("author:deleted"))])
        worker.wait_for_events(4)
        assert any("deleted" in str(record.get("similar")) for record in service.read_feed("similar"))
        # The same settings, in a thousandth of the time.
        configs = {key: str(int(value) // 1000) for key, value in COMPACTION_CONFIGS.items() if key.endswith(".ms")}
        with service.connect_admin() as admin:
            admin.alter_configs([ConfigResource("TOPIC", service.cluster.qualify_name("similar"), configs)])
        monkeypatch.setattr(kafka_sink, "SEGMENT_SECONDS", 1.2)
        wait_until(lambda: len(service.read_feed("similar")) == 3)
        assert [record for record in service.read_feed("similar") if "author:deleted" in str(record)] == [
            {"node": "author:deleted", "path": PATH, "deleted": True}
        ]
        service.send([make_edge("author:3", "paper:1")])
        worker.wait_for_events(5)


@pytest.mark.parametrize(("feed", "is_recreated"), [("similar", False), ("similar", True), ("windows", False)])
def test_deleted_feed_topic_stops_the_worker_and_is_republished_at_the_next_start(
    service, tmp_path, feed, is_recreated
):
    topic = service.cluster.qualify_name(feed)
    service.send(COAUTHORS)
    with service.run_worker(tmp_path, similar=[PATH]) as worker:
        worker.wait_for_events(2)
        with service.connect_admin() as admin:
            admin.delete_topics([topic])
            if is_recreated:
                admin.create_topics([topic], raise_errors=False)
        service.send([make_edge("author:3", "paper:1")])
        assert f"the feed topic {topic} was deleted" in str(worker.future.exception(WAIT_TIMEOUT_SECONDS))
    with service.run_worker(tmp_path) as worker:
        worker.wait_for_events(3)
        assert read_published_peer_lists(service) == get_peer_lists(worker.view) != {}
    assert get_configs(service, feed)["cleanup.policy"] == "compact"


def test_standby_stops_when_the_marker_topic_is_deleted(service, tmp_path):
    service.send(COAUTHORS)
    with service.run_worker(tmp_path / "first") as first:
        first.wait_for_events(2)
    create_backup(tmp_path / "first", first.view, tmp_path / "standby", [])
    with service.run_worker(tmp_path / "standby") as standby, service.connect_admin() as admin:
        assert not standby.is_publishing
        admin.delete_topics([topic := service.cluster.qualify_name("windows")])
        message = str(standby.future.exception(WAIT_TIMEOUT_SECONDS))
    assert topic in message
    assert "was deleted" in message


def test_reader_creates_no_topic_and_fences_no_publisher(service, tmp_path):
    with open_connection(service.cluster) as connection:
        with pytest.raises(HinstreamError, match=f"has no topic {service.name}.classes"):
            FeedTopicReader(connection)
        assert connection.admin.count_group_members(service.cluster.qualify_name("workers")) == 0
        service.send(COAUTHORS)
        with service.run_worker(tmp_path, similar=[PATH]) as worker, closing(FeedTopicReader(connection)) as reader:
            worker.wait_for_events(2)
            with service.connect_admin() as admin:
                writer = service.cluster.qualify_name("writer")
                epoch = admin.describe_transactions([writer])[writer].producer_epoch
                assert reader.read_last_marker() == worker.view.marker
                assert len(dict(reader.read_keyed_records("similar"))) == 2
                assert admin.describe_transactions([writer])[writer].producer_epoch == epoch
