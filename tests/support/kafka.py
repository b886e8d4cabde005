"""One service's topics and workers on a real broker."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from hinstream.app.worker.kafka_options import KafkaOptions
from hinstream.app.worker.worker import Worker
from hinstream.consumers.feeds.reader import read_feed_lines
from hinstream.state import HinstreamError
from hinstream.stream import Producer
from hinstream.stream.kafka import KafkaCluster
from hinstream.stream.kafka.admin import KafkaAdmin
from support import oracle
from support.cli import HINSTREAM
from support.web import WAIT_TIMEOUT_SECONDS, wait_until


class KafkaService(ExitStack):
    def __init__(self, address, name):
        super().__init__()
        self.address, self.name, self.cluster = address, name, KafkaCluster.from_address(address, name, {})
        self.flags = ["--kafka", address, "--name", name]

    def connect_admin(self):
        return closing(KafkaAdminClient(bootstrap_servers=self.address))

    def create_inputs(self, partitions):
        with closing(KafkaAdmin(self.cluster)) as admin:
            admin.ensure_topics({topic: {"num_partitions": partitions} for topic in self.cluster.input_topics})

    def create_topic(self, name, partitions=1, configs=()):
        with closing(KafkaAdmin(self.cluster)) as admin:
            admin.ensure_topics({name: {"num_partitions": partitions, "configs": dict(configs)}})

    def delete_records(self, suffix, end_offset):
        with self.connect_admin() as admin:
            admin.delete_records({TopicPartition(self.cluster.qualify_name(suffix), 0): end_offset})

    def add_partitions(self, total):
        with self.connect_admin() as admin:
            admin.create_partitions(dict.fromkeys(self.cluster.input_topics, total))
            wait_until(
                lambda: all(len(t["partitions"]) == total for t in admin.describe_topics(self.cluster.input_topics))
            )

    def send(self, events):
        with Producer(self.cluster) as producer:
            producer.send(events)

    def produce(self, suffix, values, compression=None, **options):
        """Send a record for each of `values`, as a third-party client would."""
        with closing(KafkaProducer(bootstrap_servers=self.address, compression_type=compression)) as producer:
            encoded = [json.dumps(value).encode() if isinstance(value, dict) else value for value in values]
            for future in [producer.send(self.cluster.qualify_name(suffix), value, **options) for value in encoded]:
                future.get(WAIT_TIMEOUT_SECONDS)

    def read_feed(self, name):
        """Return the records of the feed `name` that a `read_committed` consumer receives."""
        return [json.loads(line) for lines in read_feed_lines(name, self.cluster, follow=False) for line in lines]

    def materialize_feed(self, name):
        return oracle.materialize_changelog({}, self.read_feed(name))

    def count_published_events(self):
        return sum(marker["events"] for marker in self.read_feed("windows"))

    @contextmanager
    def run_worker(self, directory, kafka=(), prepare=lambda worker: None, **settings):
        """Run a worker on a thread. It gains `wait_for_events(count)`, and `future` for the result of its `run`."""
        options = KafkaOptions(**{"cluster": self.cluster, **dict(kafka)})
        worker = Worker(directory, {"max_wait": "50ms"} | settings, port=0, kafka=options)
        prepare(worker)

        def wait_for_events(events, rejected=0):
            def get_counts():
                totals = worker.view.state.totals
                return totals["events"], totals["rejected"]

            wait_until(lambda: is_running() and get_counts()[0] >= events and get_counts()[1] >= rejected)
            assert get_counts() == (events, rejected)

        def is_running():
            assert not worker.future.done(), worker.future.result()
            return worker.started.is_set()

        with ThreadPoolExecutor(1) as executor:
            worker.future, worker.wait_for_events = executor.submit(worker.run), wait_for_events
            try:
                wait_until(is_running)
                yield worker
            finally:
                has_failed = worker.future.done()
                worker.stop()
            if not has_failed:
                worker.future.result(WAIT_TIMEOUT_SECONDS)

    def get_start_error(self, directory, **options):
        """Return the message with which a worker fails before it is ready."""
        with pytest.raises(HinstreamError) as raised, self.run_worker(directory, **options):
            pass
        return str(raised.value)

    def start_process(self, directory, *flags):
        """Start `hinstream serve`, and return the process. Its `read_output()` returns all that it has printed."""
        output = Path(f"{directory}.txt")
        with output.open("wb") as file:
            command = [HINSTREAM, "serve", *self.flags, "--dir", directory, "--port", "0", *flags]
            process = subprocess.Popen(command, stdout=file, stderr=file)
        self.callback(process.wait)
        self.callback(process.kill)
        process.read_output = output.read_text
        return process


def crash_worker(worker):
    """Make `worker` fail, so that it ends without a checkpoint."""
    worker._input._connection.record_failure(HinstreamError("a crash"))
    assert str(worker.future.exception(WAIT_TIMEOUT_SECONDS)) == "a crash"


def wait_for_output(process, expected):
    """Wait until `process` has printed `expected`."""
    wait_until(lambda: expected in process.read_output() or process.poll() is not None)
    assert expected in process.read_output(), process.read_output()
