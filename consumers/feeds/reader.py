"""Reads a feed from Kafka or from a directory. A reader sees only committed windows."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

import msgspec

from ...state import HinstreamError, UsageError
from ...state.common.errors import format_choices
from ...stream.kafka import KafkaCluster
from ...stream.model.results import Marker
from ..batch.runs import JobRun, RunLog
from .file_follower import FeedFollower, make_missing_feed_error
from .file_sink import FileSink
from .schema import RECORD_TYPES, ClassChange, RejectedEvent, SimilarChange

_POLL_SECONDS = 0.1
# A killed broker stays the leader until its session expires, and longer if it was also the active controller.
_FAILOVER_TIMEOUT_SECONDS = 60
_MAX_POLL_RECORDS = 4096

log = logging.getLogger(__name__)


class _FeedOptions(TypedDict, total=False):
    kafka: str | KafkaCluster | None
    name: str | None
    directory: str | PathLike[str]
    new: bool
    follow: bool


@overload
def read_feed(feed: Literal["classes"], **options: Unpack[_FeedOptions]) -> Iterator[ClassChange]: ...
@overload
def read_feed(feed: Literal["similar"], **options: Unpack[_FeedOptions]) -> Iterator[SimilarChange]: ...
@overload
def read_feed(feed: Literal["windows"], **options: Unpack[_FeedOptions]) -> Iterator[Marker]: ...
@overload
def read_feed(feed: Literal["rejected"], **options: Unpack[_FeedOptions]) -> Iterator[RejectedEvent]: ...
@overload
def read_feed(feed: Literal["jobs"], **options: Unpack[_FeedOptions]) -> Iterator[JobRun]: ...
def read_feed(feed: str, **options: Unpack[_FeedOptions]) -> Iterator[Any]:
    """Yield the records of `feed`: from the topics of `name` at the broker `kafka`, or else from `directory`.

    It starts at the oldest record, or with `new` at the end. With `follow`, the default, it waits for more records.
    Raises `UsageError` for an unknown feed, and `HinstreamError` if the feed is missing or damaged.
    """
    chunks = read_feed_lines(feed, **options)
    decode = msgspec.json.Decoder(RECORD_TYPES[feed]).decode
    return (decode(line) for lines in chunks for line in lines)


def read_feed_lines(
    feed: str,
    kafka: str | KafkaCluster | None = None,
    name: str | None = None,
    directory: str | PathLike[str] = "hinstream-data",
    new: bool = False,
    follow: bool = True,
) -> Iterator[list[bytes]]:
    """Like `read_feed`, but yield lists of JSON records. A Kafka tombstone becomes a record with `deleted`."""
    if feed not in RECORD_TYPES:
        raise UsageError(f"there is no feed {feed!r}; {format_choices(feed, RECORD_TYPES)}")
    if kafka is None and feed == "jobs":
        return _read_run_log_lines(RunLog(Path(directory)), new, follow)
    if kafka is None:
        return _read_file_lines(FileSink(Path(directory)).get_path(feed), new, follow)
    cluster = kafka if isinstance(kafka, KafkaCluster) else KafkaCluster.from_address(kafka, name)
    return _read_topic_lines(cluster, feed, new, follow)


def _read_file_lines(path: Path, new: bool, follow: bool) -> Iterator[list[bytes]]:
    with closing(FeedFollower(path, new)) as follower:
        yield from follower.read_new_lines()
        while follow:
            time.sleep(_POLL_SECONDS)
            yield from follower.read_new_lines()


def _read_run_log_lines(run_log: RunLog, new: bool, follow: bool) -> Iterator[list[bytes]]:
    if not run_log.get_path().exists():
        raise make_missing_feed_error(run_log.get_path())
    last_run = max((run.run for run in run_log.read_runs()), default=0) if new else 0
    while True:
        if runs := [run for run in run_log.read_runs() if run.run > last_run]:
            last_run = runs[-1].run
            yield [msgspec.json.encode(run) for run in runs]
        if not follow:
            return
        time.sleep(_POLL_SECONDS)


def _read_topic_lines(cluster: KafkaCluster, feed: str, new: bool, follow: bool) -> Iterator[list[bytes]]:
    from kafka import KafkaConsumer
    from kafka.errors import KafkaError

    from ...stream.kafka.acls import list_topic_acls
    from ...stream.kafka.admin import KafkaAdmin
    from ...stream.kafka.clients import connect_client
    from ...stream.kafka.config import EARLIEST, LATEST
    from ...stream.kafka.retry import call_with_retry

    topic = cluster.qualify_name(feed)
    with closing(KafkaAdmin(cluster)) as admin:
        admin.require_acls(list_topic_acls([topic], "Read"))
        if not (topics := admin.describe_topics([topic])):
            problem = f"Kafka at {cluster} has no topic {topic}, which `hinstream serve` creates"
            if not follow:
                raise HinstreamError(f"{problem}; check --name")
            log.warning("%s; waiting for it.", problem)
        while not topics:
            time.sleep(5 * _POLL_SECONDS)
            topics, new = admin.describe_topics([topic]), False
        deadline = time.monotonic() + _FAILOVER_TIMEOUT_SECONDS

        def check_deadline() -> None:
            if time.monotonic() > deadline:
                raise HinstreamError(f"no leader of {topic} responds at {cluster}")

        list_offsets = partial(admin.list_offsets, topics[topic].partitions)
        ends = call_with_retry(partial(list_offsets, LATEST), on_outage=check_deadline)
        # The consumer's own look-up of the earliest offset fails if the partition's leader has just failed.
        starts = ends if new else call_with_retry(partial(list_offsets, EARLIEST), on_outage=check_deadline)
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "allow_auto_create_topics": False}
    with closing(connect_client(KafkaConsumer, cluster, enable_auto_commit=False, **options)) as consumer:
        try:
            consumer.assign(list(ends))
            for partition, start in starts.items():
                consumer.seek(partition, start)
            while follow or any((consumer.position(partition) or 0) < end for partition, end in ends.items()):
                for records in consumer.poll(200, _MAX_POLL_RECORDS).values():
                    yield [record.value or _encode_deletion(feed, record.key) for record in records]
        except KafkaError as error:
            raise HinstreamError(f"cannot read {topic} from Kafka at {cluster}: {error}") from None


def _encode_deletion(feed: str, key: bytes) -> bytes:
    if feed == "similar":
        path, node = msgspec.json.decode(key)
        return msgspec.json.encode({"node": node, "path": path, "deleted": True})
    return msgspec.json.encode({"node": key.decode(), "deleted": True})
