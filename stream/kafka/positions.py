"""The start position of each input partition, and detection of gaps: unread records that the broker has lost."""

import logging
import time
from collections.abc import Mapping

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from ...state import HinstreamError
from ..events.batch import Position
from .admin import TopicMetadata
from .config import EARLIEST, LATEST
from .connection import KafkaConnection
from .fetch_guard import FetchGuard
from .records import InputPartition

log = logging.getLogger(__name__)


def list_input_partitions(
    event_topics: Mapping[str, TopicMetadata], mapped_topics: Mapping[str, TopicMetadata] | None = None
) -> list[InputPartition]:
    """Return the partitions of `event_topics` and `mapped_topics`. The mapped topics share the last topic index."""
    indexed = [*enumerate(event_topics[name] for name in sorted(event_topics))]
    indexed += [(len(event_topics), topic) for topic in (mapped_topics or {}).values()]
    return [InputPartition(partition, topic.id, index) for index, topic in indexed for partition in topic.partitions]


def find_initial_positions(
    connection: KafkaConnection, inputs: list[InputPartition], start_from: int | None, accept_gap: bool
) -> dict[str, Position]:
    """Return the positions of `inputs` that were never read, at the ListOffsets timestamp `start_from`.

    Without `start_from` they are at offset 0; if that is deleted, raises `HinstreamError` unless `accept_gap` is set.
    """
    admin, synced = connection.blocking_admin, {"synced": int(time.time())}
    partitions = [input_partition.partition for input_partition in inputs]
    end_offsets = admin.list_offsets(partitions, LATEST)
    offsets = admin.list_offsets(partitions, EARLIEST if start_from is None else start_from)
    offsets = {partition: end_offsets[partition] if offset < 0 else offset for partition, offset in offsets.items()}
    if start_from is None:
        gaps = [
            _describe_deletion(input_partition, 0, offset)
            for input_partition in inputs
            if (offset := offsets[input_partition.partition])
        ]
        report_gaps(gaps, accept_gap, "--start-from earliest or --accept-gap starts from the oldest retained offset")
    return {
        input_partition.key: input_partition.make_position(offsets[input_partition.partition]) | synced
        for input_partition in inputs
    }


def validate_positions(
    connection: KafkaConnection, inputs: list[InputPartition], stored: Mapping[str, Position], accept_gap: bool
) -> dict[str, Position]:
    """Return the `stored` position of each of `inputs`, or offset 0 for a new partition.

    A gap raises `HinstreamError`. With `accept_gap` it is logged, and the position is the earliest offset.
    """
    positions = {
        input_partition.key: stored.get(input_partition.key) or input_partition.make_position(0)
        for input_partition in inputs
    }
    gaps = find_gaps(connection, inputs, positions)
    report_gaps(list(gaps.values()), accept_gap)
    start_offsets = connection.blocking_admin.list_offsets(
        [input_partition.partition for input_partition in gaps], EARLIEST
    )
    return positions | {
        input_partition.key: input_partition.make_position(start_offsets[input_partition.partition])
        for input_partition in gaps
    }


def find_gaps(
    connection: KafkaConnection, inputs: list[InputPartition], positions: Mapping[str, Position]
) -> dict[InputPartition, str]:
    """Return a description of the gap for each of `inputs` that cannot resume from its entry in `positions`."""
    partitions = [input_partition.partition for input_partition in inputs]
    start_offsets = connection.blocking_admin.list_offsets(partitions, EARLIEST)
    end_offsets = connection.blocking_admin.list_offsets(partitions, LATEST, committed=False)
    gaps = {}
    for input_partition in inputs:
        position, start, end = (
            positions[input_partition.key],
            start_offsets[input_partition.partition],
            end_offsets[input_partition.partition],
        )
        offset = position["offset"]
        if position["topic"] != input_partition.topic_id:
            gaps[input_partition] = (
                f"the topic {input_partition.partition.topic} was deleted and created again since it was last read"
            )
        elif offset < start:
            gaps[input_partition] = _describe_deletion(input_partition, offset, start)
        elif offset + bool(position["lines"]) > end:
            gaps[input_partition] = (
                f"the broker has lost records of {input_partition.name}: it ends at {end}, and was read to {offset}"
            )
    verifiable = {
        input_partition: positions[input_partition.key]
        for input_partition in inputs
        if input_partition not in gaps and "last" in positions[input_partition.key]
    }
    for input_partition in _find_truncated_partitions(connection, verifiable) if verifiable else ():
        offset = positions[input_partition.key]["last"][0]
        gaps[input_partition] = (
            f"the broker has lost records of {input_partition.name}: offset {offset} is not the record that was read"
        )
    return gaps


def report_gaps(
    gaps: list[str], accept_gap: bool, remedy: str = "--accept-gap continues from the oldest retained offset"
) -> None:
    """Raise `HinstreamError` with the first of `gaps` and `remedy`. With `accept_gap`, log each gap instead."""
    if gaps and not accept_gap:
        raise HinstreamError(f"{gaps[0]}. Events may be missing; {remedy}")
    for gap in dict.fromkeys(gaps):
        log.warning("Continuing although %s.", gap)


def _describe_deletion(partition: InputPartition, offset: int, start_offset: int) -> str:
    return f"the broker has deleted offsets {offset} to {start_offset - 1} of {partition.name}, which were not read"


def _find_truncated_partitions(
    connection: KafkaConnection, positions: Mapping[InputPartition, Position]
) -> list[InputPartition]:
    """Return the partitions whose log lacks the `last` record of their position."""
    inputs = {TopicPartition(*input_partition.partition): input_partition for input_partition in positions}
    consumer = connection.start_consumer()
    guard = FetchGuard(consumer, lambda address: positions[inputs[address]])
    guard.check_headers = True

    async def verify_partitions() -> None:
        consumer.assign(list(inputs))
        for address, input_partition in inputs.items():
            consumer.seek(address, positions[input_partition]["offset"])
        while inputs.keys() - guard.verified.keys():
            for address in inputs:
                (consumer.pause if address in guard.verified else consumer.resume)(address)
            await consumer.getmany(timeout_ms=20, max_records=1)

    try:
        connection.run_coroutine(verify_partitions())
    except OffsetOutOfRangeError as error:
        # The log changed after its offsets were listed.
        guard.truncated.update(error.args[0])
    except KafkaError as error:
        raise connection.translate_error(error) from None
    finally:
        connection.stop_client(consumer)
    return [input_partition for address, input_partition in inputs.items() if address in guard.truncated]
