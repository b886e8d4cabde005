"""A standby replica, which follows the windows that another worker publishes."""

import logging
import time
from collections.abc import Callable, Iterator

import msgspec

from ...consumers.topics.reader import FeedTopicReader
from ...state import HinstreamError
from ...state.time.timestamps import format_time
from ...stream import Engine, Window
from ...stream.kafka.connection import KafkaConnection
from ...stream.kafka.positions import find_gaps
from ...stream.kafka.records import KAFKA_KEY_PREFIX
from ...stream.kafka.source import KafkaSource
from ...stream.model.results import CLASSES_SCHEMA, SIMILAR_SCHEMA, Marker, concatenate_tables
from .input import RestartPipelineError
from .standby_checks import check_network_size, check_published_settings

# After this long without a marker, the classifier continues to converge.
_IDLE_SECONDS = 2.0
# A shutdown abandons a catch-up that has taken longer, and then takes no checkpoint.
_UNINTERRUPTED_SECONDS = 5.0

log = logging.getLogger(__name__)


class Standby:
    """Reads `source` into `engine` exactly as far as the last marker of `reader`, so failover is ordinary recovery.

    `discover_partitions` is called to add partitions to `source` when a marker names unknown ones.
    """

    def __init__(
        self,
        engine: Engine,
        reader: FeedTopicReader,
        source: KafkaSource,
        connection: KafkaConnection,
        discover_partitions: Callable[[], None],
    ) -> None:
        self._engine, self._reader, self._source, self._connection = engine, reader, source, connection
        self._discover_partitions = discover_partitions
        self._marker_offset: int | None = None
        self._unreported_windows: list[Window] = []
        self._last_marker_time = time.monotonic()

    def join_network(self, marker: Marker) -> None:
        """Build the network of `marker` in an empty engine and adopt its id. Raises `HinstreamError` if they differ."""
        log.info("Joining %s: reading the topics up to window %d.", self._connection.cluster.name, marker.window)
        for _ in self._read_to_marker(marker):
            pass
        self._adopt_marker(marker, marker.network)

    def follow_markers(self) -> Iterator[Window]:
        """Poll for new markers, and yield a window for each. The last window has the changes of all."""
        view = self._engine.view
        if markers := [marker for marker in self._fetch_markers(view.network_id) if marker.window > view.window]:
            check_published_settings(markers[-1], view)
            self._unreported_windows += self._read_to_marker(markers[-1])
            self._last_marker_time = time.monotonic()
            self._adopt_marker(markers[-1])
            yield from map(Window, markers[:-1])
            yield _merge_windows(markers[-1], self._unreported_windows)
            self._unreported_windows = []
        elif not self._engine.is_converged and time.monotonic() > self._last_marker_time + _IDLE_SECONDS:
            self._unreported_windows += self._engine.tick()
            self._adopt_marker(view.marker)

    def _fetch_markers(self, network_id: str) -> list[Marker]:
        """Return the last marker on the first call, and afterwards those since the previous call."""
        if self._connection.failure is not None:
            raise self._connection.failure
        reader, partition = self._reader, self._reader.marker_partition
        if self._marker_offset is not None:
            records, self._marker_offset = reader.fetch_records(partition, self._marker_offset)
        elif last_record := reader.read_last_record(partition):
            records, self._marker_offset = [last_record], last_record.offset + 1
        else:
            records, self._marker_offset = [], reader.get_offset_range(partition)[0]
        return [reader.decode_marker(record, network_id) for record in records]

    def _read_to_marker(self, marker: Marker) -> Iterator[Window]:
        engine, source, previous_marker = self._engine, self._source, self._engine.view.marker
        # Markers of format 1 also have a position for each file, which the engine's positions lack.
        other_keys = [key for key in marker.positions if not key.startswith((KAFKA_KEY_PREFIX, "file:"))]
        positions = engine.positions
        if any(positions.get(key) != marker.positions[key] for key in other_keys):
            raise HinstreamError("the publishing worker has read files that this one has not; start from a new backup")
        if marker.positions.keys() - positions.keys():
            self._discover_partitions()
        source.set_stop_positions(marker.positions)
        interruptible_at = time.monotonic() + _UNINTERRUPTED_SECONDS
        while not source.is_exhausted:
            if self._connection.stopping.is_set() and time.monotonic() > interruptible_at:
                raise RestartPipelineError
            if batch := source.read_batch():
                yield from engine.process_batch(batch)
                self._connection.progress_count += 1
            elif not source.is_exhausted:
                self._check_gaps(marker)
        yield from engine.close_window() if marker.events or marker.rejected else engine.tick()
        yield from engine.close_window()
        positions = engine.positions
        last_records = {key: position["last"] for key, position in marker.positions.items() if "last" in position}
        if any(positions.get(key, {}).get("last") != last for key, last in last_records.items()):
            self._check_gaps(marker)
        # Until it has followed a window from Kafka, it may have started from other offsets than the publisher.
        if previous_marker is None or not any(key.startswith(KAFKA_KEY_PREFIX) for key in previous_marker.positions):
            check_network_size(marker, engine)

    def _check_gaps(self, marker: Marker) -> None:
        """Raise if the input topics have lost records that `marker` covers."""
        inputs = [
            input_partition for input_partition in self._source.partitions if input_partition.key in marker.positions
        ]
        if gaps := find_gaps(self._connection, inputs, marker.positions):
            raise HinstreamError(f"{next(iter(gaps.values()))}; start this standby from a new backup")
        if self._source.is_out_of_range:
            raise RestartPipelineError

    def _adopt_marker(self, marker: Marker | None, network_id: str | None = None) -> None:
        # The window closes here at another time, and its classes may differ slightly from the publisher's.
        # Because the markers differ, recovery reconciles the feeds on failover.
        closed = format_time(self._engine.read_clock())
        self._engine.adopt_marker(marker and msgspec.structs.replace(marker, closed=closed), network_id)


def _merge_windows(marker: Marker, windows: list[Window]) -> Window:
    def sum_by_key(mappings: list[dict]) -> dict:
        return {key: sum(mapping.get(key, 0) for mapping in mappings) for key in set().union(*mappings)}

    return Window(
        marker,
        concatenate_tables(CLASSES_SCHEMA, [window.classes for window in windows]),
        concatenate_tables(SIMILAR_SCHEMA, [window.similar for window in windows]),
        [rejection for window in windows for rejection in window.rejections],
        sum_by_key([window.event_counts for window in windows]),
        stage_seconds=sum_by_key([window.stage_seconds for window in windows]),
    )
