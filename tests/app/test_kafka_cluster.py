"""A worker on a real cluster of three brokers."""

from contextlib import closing

from kafka.admin import ConfigResource

from hinstream.stream.kafka.admin import KafkaAdmin
from support.broker_cluster import BrokerCluster, run_cluster_faults
from support.events import make_node
from support.kafka import KafkaService
from support.programs import require_program
from support.web import wait_until


def test_exactly_once_across_leader_changes_and_broker_failure(tmp_path, monkeypatch):
    for name in "java", "mvn":
        require_program(name)
    with BrokerCluster(tmp_path) as cluster, KafkaService(cluster.address, "hin") as service:
        faults = ["move", "kill __transaction_state"]
        event_count, window_count = run_cluster_faults(cluster, service, tmp_path / "dir", faults, rate=60)
        assert event_count > window_count > len(faults)

        partitions = {key: value for key, value in cluster.describe_partitions().items() if key.topic.startswith("hin")}
        assert {len(partition["replica_nodes"]) for partition in partitions.values()} == {3}
        with closing(KafkaAdmin(service.cluster)) as admin:
            configs = admin.get_configs({address.topic for address in partitions})
        assert [topic_configs["min.insync.replicas"] for topic_configs in configs.values()] == ["2"] * 8

        # One broker is still down.
        monkeypatch.setattr("hinstream.app.worker.election.LeaderElection.join", lambda self: None)
        monkeypatch.setattr("hinstream.consumers.topics.kafka_sink.REQUEST_TIMEOUT_SECONDS", 2)
        check_worker_waits_for_insync_replicas(cluster, tmp_path / "other")


def check_worker_waits_for_insync_replicas(cluster, directory):
    def set_min_insync_replicas(count):
        with cluster.connect_admin() as admin:
            admin.alter_configs([ConfigResource("TOPIC", "other.windows", {"min.insync.replicas": str(count)})])
        with closing(KafkaAdmin(service.cluster)) as admin:
            wait_until(
                lambda: admin.get_configs(["other.windows"])["other.windows"]["min.insync.replicas"] == str(count)
            )

    with KafkaService(cluster.address, "other") as service, service.run_worker(directory) as worker:
        set_min_insync_replicas(3)
        service.send([make_node("paper:1")])
        wait_until(lambda: "to accept the feeds" in (worker.not_ready_reason or "") or service.count_published_events())
        assert service.count_published_events() == 0
        set_min_insync_replicas(2)
        worker.wait_for_events(1)
        wait_until(lambda: worker.not_ready_reason is None)
        assert service.count_published_events() == 1
