"""A worker changes process-wide state only if it runs on the main thread, and patches no library."""

import asyncio
import subprocess
import sys
import threading

import pytest
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from hinstream.app.worker.faust_app import ElectionApp
from hinstream.stream.kafka.connection import open_connection

PROGRAM = """
import gc, sys, threading
from pathlib import Path
from hinstream.app.worker.worker import Worker

def run_worker():
    worker = Worker(Path(sys.argv[1]), {}, port=0)
    worker.on_ready.append(worker.stop)
    frozen_count = gc.get_freeze_count()
    worker.run()
    print(gc.get_freeze_count() > frozen_count)

thread = threading.Thread(target=run_worker)
thread.start()
thread.join()
run_worker()
"""


def test_heap_is_frozen_only_by_a_worker_on_the_main_thread(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], text=True, timeout=240)
    assert output.split() == ["False", "True"]


@pytest.mark.parametrize(("error_type", "is_reported"), [(asyncio.CancelledError, False), (RuntimeError, True)])
def test_election_consumer_thread_reports_errors_except_cancellation(monkeypatch, error_type, is_reported):
    async def create_consumer_service():
        app = ElectionApp("election", broker="kafka://127.0.0.1:1")
        app.finalize()
        return app.consumer._thread

    async def fail():
        raise error_type

    service, reports = asyncio.run(create_consumer_service()), []
    monkeypatch.setattr(service, "_serve", fail)
    monkeypatch.setattr(service, "set_shutdown", lambda: None)
    monkeypatch.setattr(threading, "excepthook", reports.append)
    thread = service.Worker(service)
    thread.start()
    thread.join()
    assert [report.exc_type for report in reports] == [error_type] * is_reported


def test_raw_records_affect_only_the_consumers_of_a_connection(service):
    service.create_inputs(1)
    service.produce("nodes", [b"value"], key=b"key", headers=[("name", b"header")])
    partition = TopicPartition(service.cluster.qualify_name("nodes"), 0)

    async def read_first_record(consumer):
        consumer.assign([partition])
        consumer.seek(partition, 0)
        return await consumer.getone()

    with open_connection(service.cluster) as connection:
        records = []
        for consumer in connection.start_consumer(), connection.start_client(AIOKafkaConsumer):
            records.append(connection.run_coroutine(read_first_record(consumer)))
            connection.stop_client(consumer)
    assert [isinstance(record, ConsumerRecord) for record in records] == [False, True]
    raw, copied = ((item.offset, item.timestamp, item.key, item.value, list(item.headers)) for item in records)
    assert raw == copied
