"""A real cluster of three brokers, and fault injection under load, for a test and a benchmark."""

import time
from contextlib import ExitStack, closing

from kafka import KafkaAdminClient, TopicPartition

from hinstream.stream.kafka.admin import KafkaAdmin
from support.broker import Broker, find_free_ports, wait_until
from support.crashes import WORKER_FLAGS, LoadGenerator, check_feeds
from support.kafka import wait_for_output

BROKER_COUNT = 3


class BrokerCluster(ExitStack):
    """Each node is a broker and a controller. Topics default to one replica, as in Kafka's own defaults."""

    def __init__(self, directory):
        super().__init__()
        controller_ports = ",".join(map(str, find_free_ports(BROKER_COUNT)))
        self.brokers = {}
        for node_id in range(1, BROKER_COUNT + 1):
            (node_directory := directory / f"broker-{node_id}").mkdir()
            options = f"--node-id={node_id}", f"--controller-ports={controller_ports}", "--set=num.partitions=3"
            self.brokers[node_id] = Broker(node_directory, options=options)
        self.address = ",".join(broker.address for broker in self.brokers.values())

    def __enter__(self):
        with ExitStack() as started:
            for broker in self.brokers.values():
                broker.launch()
                started.push(broker)
            for broker in self.brokers.values():
                broker.wait_until_listening()
            wait_until(lambda: self._count_live_brokers() == BROKER_COUNT)
            self.push(started.pop_all())
        return self

    def connect_admin(self):
        addresses = [broker.address for broker in self.brokers.values() if broker.process.poll() is None]
        return closing(KafkaAdminClient(bootstrap_servers=addresses, bootstrap_timeout_ms=120_000))

    def describe_partitions(self):
        """Return the metadata of every partition, those of Kafka's coordinators included."""
        with self.connect_admin() as admin:
            return {
                TopicPartition(topic["name"], partition["partition_index"]): partition
                for topic in admin.describe_topics()
                for partition in topic["partitions"]
            }

    def get_leader(self, topic):
        return self.describe_partitions()[TopicPartition(topic, 0)]["leader_id"]

    def move_leaders(self):
        """Give every partition another leader."""
        assignments = {}
        for address, partition in self.describe_partitions().items():
            followers = [node_id for node_id in partition["replica_nodes"] if node_id != partition["leader_id"]]
            assignments[address] = [*followers, partition["leader_id"]]
        with self.connect_admin() as admin:
            assert not any(admin.alter_partition_reassignments(assignments).values())

            def elect_preferred_leaders():
                admin.elect_leaders(0, raise_errors=False)
                time.sleep(0.2)
                partitions = self.describe_partitions()
                return all(partitions[address]["leader_id"] == replicas[0] for address, replicas in assignments.items())

            wait_until(elect_preferred_leaders)

    def restart(self, node_id):
        self.brokers[node_id].start()

        def is_in_sync():
            time.sleep(0.5)
            return all(len(partition["isr_nodes"]) == BROKER_COUNT for partition in self.describe_partitions().values())

        wait_until(is_in_sync)

    def _count_live_brokers(self):
        with self.connect_admin() as admin:
            return sum(not broker.get("is_fenced") for broker in admin.describe_cluster()["brokers"])


def run_cluster_faults(cluster, service, directory, faults, rate, report=print):
    """Apply each fault under load, check the network and the feeds, and return the event and window counts.

    A fault is `move` (all leaders), or `kill` or `terminate` with a topic whose leader it stops until the next fault.
    """
    worker = service.start_process(directory, *WORKER_FLAGS)
    wait_for_output(worker, "Joined the election")
    stopped_id = None

    def wait_until_published(event_count):
        def is_published():
            time.sleep(0.5)
            assert worker.poll() is None, worker.read_output()
            return service.count_published_events() >= event_count

        wait_until(is_published)

    with LoadGenerator(service, rate) as load:
        wait_until_published(1)
        for action, *topic in map(str.split, faults):
            if stopped_id is not None:
                cluster.restart(stopped_id)
            started_at, stopped_id = time.monotonic(), None
            if action == "move":
                cluster.move_leaders()
            else:
                stopped_id = cluster.get_leader(topic[0].format(name=service.name))
                getattr(process := cluster.brokers[stopped_id].process, action)()
                process.wait()
            wait_until_published(len(load.sent) + rate)
            report(f"{' '.join([action, *topic])}: newer events published after {time.monotonic() - started_at:.1f} s")
    wait_until_published(len(load.sent))
    with closing(KafkaAdmin(service.cluster)) as admin:
        wait_until(lambda: admin.count_group_members(service.cluster.qualify_name("workers")) == 1)
    worker.terminate()
    assert worker.wait(120) == 0, worker.read_output()
    assert "Traceback" not in worker.read_output(), worker.read_output()
    return len(load.sent), check_feeds(service, directory, load.sent)
