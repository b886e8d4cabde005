"""The feed of finished runs as a Kafka topic."""

from contextlib import closing
from pathlib import Path

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError

from ...state import HinstreamError
from ...state.storage.atomic_files import read_or_quarantine, write_checked_json
from ...stream.kafka import KafkaCluster
from ...stream.kafka.admin import KafkaAdmin
from ...stream.kafka.clients import connect_client
from ...stream.kafka.retry import TIMEOUT_SECONDS
from ..batch.migrations import delete_format_1_published_run, read_format_1_published_run
from ..batch.runs import PUBLISHED_RUN_FILE, RunLog

_TOPIC_OPTIONS = {"num_partitions": 1, "configs": {"cleanup.policy": "compact", "min.compaction.lag.ms": "3600000"}}


def publish_job_runs(cluster: KafkaCluster, directory: Path, log: RunLog) -> None:
    """Send the unpublished runs of `log` to the jobs topic of `cluster`, keyed by job, at least once.

    The last published run is recorded in `directory`. Raises `HinstreamError` if delivery fails.
    """
    name, path = cluster.qualify_name("jobs"), directory / PUBLISHED_RUN_FILE
    with closing(KafkaAdmin(cluster)) as admin:
        topic_id = f"{name}/{admin.ensure_topics({name: _TOPIC_OPTIONS})[name].id}"
    published = read_or_quarantine(directory, path, tuple[str, int]) or read_format_1_published_run(directory)
    last_topic_id, last_run = published or ("", 0)
    runs = [run for run in log.read_runs() if last_topic_id != topic_id or run.run > last_run]
    if not runs:
        return
    producer = connect_client(KafkaProducer, cluster, acks="all", max_block_ms=int(1000 * TIMEOUT_SECONDS))
    try:
        for future in [producer.send(name, msgspec.json.encode(run), run.job.encode()) for run in runs]:
            future.get(TIMEOUT_SECONDS)
    except KafkaError as error:
        raise HinstreamError(f"cannot write {name} on Kafka at {cluster}: {error}") from None
    finally:
        producer.close(timeout=0)
    write_checked_json(path, (topic_id, runs[-1].run))
    delete_format_1_published_run(directory)
