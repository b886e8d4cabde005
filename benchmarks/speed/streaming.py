"""Through a real Kafka broker."""

import asyncio
import gc
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from queue import Queue
from tempfile import TemporaryDirectory

import numpy as np
from aiokafka import AIOKafkaProducer
from harness import APVPA, MILLION, build_cached, generate_stream, run_command
from kafka import KafkaProducer

from hinstream.consumers import Pipeline, read_feed
from hinstream.stream import Producer

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from support.broker import Broker
from support.kafka import KafkaService, wait_for_output

PEERS = Path(__file__).with_name("streaming_peers.py")
RATE, SECONDS, BATCHES_PER_SECOND = 5000, 65, 50


async def fill_topic(address: str, topic: str, lines: list[bytes]) -> None:
    async with AIOKafkaProducer(bootstrap_servers=address, max_batch_size=1 << 18) as producer:
        for number, line in enumerate(lines):
            await producer.send(topic, line, partition=number % 4)


def measure_throughput(broker: Broker, directory: Path) -> Iterator[str]:
    """From the first record read to the last; ours also applies and publishes them."""
    lines = generate_stream(MILLION, only=b'"edge"').read_bytes().splitlines()
    with KafkaService(broker.address, "speed") as service:
        service.create_inputs(4)
        asyncio.run(fill_topic(broker.address, "speed.edges", lines))
        # As the command does; this worker runs in the benchmark's process.
        gc.set_threshold(100_000)
        marks: list[tuple[float, float]] = []

        def mark(*_: object) -> None:
            marks.append((time.perf_counter(), time.process_time()))

        def listen(worker: object) -> None:
            worker.on_ready.append(mark)
            worker.listeners.append(mark)

        with service.run_worker(directory / "speed", prepare=listen, max_wait="100ms") as worker:
            worker.wait_for_events(len(lines))
    own = len(lines) / np.subtract(marks[-1], marks[0])
    rates = "{:,.0f} events/s, {:,.0f} a CPU second".format
    yield f"{len(lines):,} edge events, one a record, on 4 partitions: {rates(*own)}"
    for name, count in ("quix", len(lines) // 2), ("faust", 50_000):
        output = run_command(sys.executable, PEERS, name, broker.address, "speed.edges", count, cwd=directory).output
        peer = count / np.array(output.split()[-2:], float)
        yield f"  {name}, decoding only: {rates(*peer)}: " + "{:.1f} times, {:.1f} by CPU".format(*own / peer)


def measure_idle_latency(broker: Broker, directory: Path) -> Iterator[str]:
    with (
        KafkaService(broker.address, "quiet") as service,
        closing(KafkaProducer(**service.cluster.build_client_options())) as producer,
    ):
        wait_for_output(
            service.start_process(directory / "quiet", "--classify", "paper", "--max-wait", "1s"), "Serving"
        )
        received, waits = Queue(), []

        def listen() -> None:
            for change in islice(read_feed("classes", kafka=service.cluster), 6):
                received.put(change.node)

        threading.Thread(target=listen, daemon=True).start()
        # The reader's own connecting is not the worker's delay.
        time.sleep(5)
        for number in range(6):
            start = time.perf_counter()
            producer.send("quiet.nodes", b'{"kind":"label","node":"paper:%d","label":"db"}' % number)
            assert received.get() == f"paper:{number}"
            waits.append(time.perf_counter() - start)
    yield f"One event, then silence, with max_wait 1 s: first {waits[0]:.2f} s, then at most {max(waits[1:]):.2f} s"


def prepare_live_network() -> Path:
    """A directory with the first million events of a longer stream, and both miners live."""

    def build(target: Path) -> None:
        with Pipeline(target, sinks=[], max_wait="1d") as pipeline, generate_stream(2 * MILLION).open("rb") as file:
            for _ in range(20):
                pipeline.send(islice(file, MILLION // 20))
        Pipeline(target, sinks=[], classify=["paper"], similar=[APVPA]).close()

    return build_cached("live-network", build)


def measure_latency(broker: Broker, directory: Path) -> Iterator[str]:
    """From when an event was due until a reader has a marker that brings the count of events to its number."""
    shutil.copytree(prepare_live_network(), directory / "live")
    with generate_stream(2 * MILLION).open("rb") as file:
        lines = list(islice(file, MILLION, MILLION + RATE * SECONDS))
    with KafkaService(broker.address, "live") as service, Producer(service.cluster) as producer:
        wait_for_output(service.start_process(directory / "live", "--max-wait", "1s"), "Serving")
        # The producer's own start is not the worker's delay.
        producer.send(lines[:1])
        producer.flush()
        lines, markers = lines[1:], read_feed("windows", kafka=service.cluster)
        next(marker for marker in markers if marker.events)
        batch_size, start = RATE // BATCHES_PER_SECOND, time.perf_counter() + 1
        due, seen, count = start + np.arange(len(lines)) // batch_size / BATCHES_PER_SECOND, np.zeros(len(lines)), 0

        def send() -> None:
            for first in range(0, len(lines), batch_size):
                time.sleep(max(due[first] - time.perf_counter(), 0))
                producer.send(lines[first : first + batch_size])

        threading.Thread(target=send).start()
        for marker in markers:
            seen[count : (count := count + marker.events)] = time.perf_counter()
            if count == len(lines):
                break
    median, p99 = np.percentile(seen - due, [50, 99])
    yield f"{RATE:,} events/s for {SECONDS} s, 1M network, max_wait 1 s: median {median:.2f} s, p99 {p99:.2f} s"


def measure() -> Iterator[str]:
    with TemporaryDirectory() as directory, Broker(Path(directory)) as broker:
        for part in measure_throughput, measure_idle_latency, measure_latency:
            yield from part(broker, Path(directory))
