"""Fault injection under load, for tests and benchmarks."""

import itertools
import random
import signal
import threading
import time

import msgspec

from hinstream.stream import Engine, Producer, View
from hinstream.stream.inputs.synthetic import SyntheticBibliography
from support import oracle
from support.cli import run_cli
from support.kafka import wait_for_output
from support.web import WAIT_TIMEOUT_SECONDS, wait_until

PATH = "author-paper-author"
WORKER_FLAGS = "--similar", PATH, "--classify", "paper", "--max-wait", "100ms"


class LoadGenerator(threading.Thread):
    """Sends a synthetic stream at `rate` events per second during the `with` block."""

    def __init__(self, service, rate, max_event_count=1_000_000):
        super().__init__()
        self.sent, self._service, self._rate = [], service, rate
        self._lines = itertools.chain.from_iterable(SyntheticBibliography(max_event_count, seed=3))
        self._stopped = threading.Event()

    def run(self):
        with Producer(self._service.cluster, timeout=WAIT_TIMEOUT_SECONDS) as producer:
            while not self._stopped.wait(0.05):
                producer.send(lines := list(itertools.islice(self._lines, self._rate // 20)))
                self.sent += lines

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self._stopped.set()
        self.join()


def get_peer_lists(view):
    return {row["node"]: oracle.to_peer_pairs(row["similar"]) for row in view.materialize_similar().to_pylist()}


def read_published_peer_lists(service):
    return {
        node: oracle.to_peer_pairs(record["similar"])
        for (_, node), record in service.materialize_feed("similar").items()
    }


def serialize_network(view, undated=()):
    """Without `since`, which depends on the order of arrival, and without the times of some kinds."""
    events = (event | {"since": None} | ({"ts": None} if event["kind"] in undated else {}) for event in view.export())
    return sorted(msgspec.json.encode(event, order="sorted") for event in events)


def check_feeds(service, directory, sent):
    """Assert exactly-once processing of `sent`, and return the window count. Materializing detects repeated changes."""
    view, expected = View.open(directory), Engine(similar=[PATH])
    expected.send(sent)
    expected.flush()
    assert view.stats()["events"] == len(sent)
    assert serialize_network(view) == serialize_network(expected.view)
    markers = service.read_feed("windows")
    assert [marker["window"] for marker in markers] == list(range(1, len(markers) + 1))
    assert sum(marker["events"] for marker in markers) == len(sent)
    for before, after in itertools.pairwise(marker["positions"] for marker in markers):
        assert all(
            (position["offset"], position["lines"]) <= (after[key]["offset"], after[key]["lines"])
            for key, position in before.items()
        )
    assert read_published_peer_lists(service) == get_peer_lists(expected.view)
    labels = {row["node"]: row["label"] for row in view.materialize_classes().to_pylist()}
    assert {node: record["label"] for (_, node), record in service.materialize_feed("classes").items()} == labels
    return len(markers)


def run_kill_rounds(broker, service, directory, rounds, broker_kills, rate=1000, report=lambda round_index: None):
    """Kill the worker `rounds` times, and the broker in the rounds `broker_kills`. Return event and window counts."""
    rng = random.Random()
    service.create_inputs(3)
    with LoadGenerator(service, rate) as load:
        for round_index in range(rounds):
            worker = service.start_process(directory, *WORKER_FLAGS)
            # Every third kill may come during recovery.
            if round_index % 3 != 2 or round_index in broker_kills:
                wait_for_output(worker, "Serving")
                events = service.count_published_events()
                wait_until(lambda: service.count_published_events() > events)  # noqa: B023
            if round_index in broker_kills:
                broker.kill()
                wait_for_output(worker, "has gone away")
                broker.start()
                wait_for_output(worker, "is available again")
                events = len(load.sent)
                wait_until(lambda: service.count_published_events() >= events)  # noqa: B023
            time.sleep(rng.uniform(0, 3 if round_index % 3 == 2 else 1))
            assert worker.poll() is None, worker.read_output()
            worker.kill()
            worker.wait()
            report(round_index + 1)
    worker = service.start_process(directory, *WORKER_FLAGS)
    wait_for_output(worker, "Serving")
    wait_until(lambda: service.count_published_events() >= len(load.sent))
    worker.terminate()
    assert worker.wait(WAIT_TIMEOUT_SECONDS) == 0, worker.read_output()
    return len(load.sent), check_feeds(service, directory, load.sent)


def run_failover_rounds(service, root, faults, rate, report=lambda round_index: None):
    """Three workers, two of them from a backup. Each fault is `kill` or `pause` of the publisher, or `standby`.

    Return the event and window counts, the fraction of classes equal to a single worker's, and each kill's downtime.
    """
    rng, downtimes = random.Random(), []

    def start_worker(directory):
        workers[directory] = service.start_process(directory, *WORKER_FLAGS)

    def list_publishers():
        outputs = {directory: worker.read_output() for directory, worker in workers.items()}
        return [directory for directory, text in outputs.items() if text.rfind("Publishing") > text.rfind("taken over")]

    def wait_for_new_events():
        sent = len(load.sent)
        wait_until(lambda: service.count_published_events() > sent)

    def wait_for_stable_group():
        for worker in workers.values():
            wait_for_output(worker, "Joined the election")
        wait_until(lambda: len(list_publishers()) == 1)
        wait_for_new_events()

    service.create_inputs(3)
    workers = {}
    with LoadGenerator(service, rate) as load:
        start_worker(root / "one")
        wait_for_stable_group()
        for name in "two", "three":
            run_cli("backup", root / name, "--dir", root / "one")
            start_worker(root / name)
        for round_index, fault in enumerate(faults):
            wait_for_stable_group()
            time.sleep(rng.uniform(0, 1))
            leader = wait_until(list_publishers)[0]
            directory = rng.choice([other for other in workers if other != leader]) if fault == "standby" else leader
            workers[directory].send_signal(signal.SIGSTOP if fault == "pause" else signal.SIGKILL)
            started_at = time.monotonic()
            wait_for_new_events()
            if fault == "pause":
                workers[directory].send_signal(signal.SIGCONT)
            else:
                downtimes += [time.monotonic() - started_at] if fault == "kill" else []
                workers[directory].wait()
                start_worker(directory)
            report(round_index + 1)
        wait_for_stable_group()
    for worker in workers.values():
        worker.terminate()
    assert [worker.wait(WAIT_TIMEOUT_SECONDS) for worker in workers.values()] == [0] * 3, [
        w.read_output() for w in workers.values()
    ]
    with service.run_worker(root / "one") as final:
        final.wait_for_events(len(load.sent))
        wait_until(lambda: final.is_publishing and final.view.state.is_converged)
    single = Engine(classify=["paper"])
    single.send(load.sent)
    single.flush()
    published = service.materialize_feed("classes")
    is_equal = [
        published[None, row["node"]]["label"] == row["label"] for row in single.view.materialize_classes().to_pylist()
    ]
    return len(load.sent), check_feeds(service, root / "one", load.sent), sum(is_equal) / len(is_equal), downtimes
