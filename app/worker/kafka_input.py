"""The input of a worker that reads Kafka topics, and publishes its feeds there or stands by."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ...consumers import Pipeline
from ...consumers.topics.kafka_sink import KafkaSink, SupersededError
from ...consumers.topics.reader import ForeignNetworkError
from ...state import HinstreamError
from ...stream import Engine, Window
from ...stream.kafka.admin import KafkaAdmin
from ...stream.kafka.config import LATEST
from ...stream.kafka.connection import KafkaConnection
from ...stream.kafka.input_topics import ensure_input_topics
from ...stream.kafka.positions import find_initial_positions, validate_positions
from ...stream.kafka.retry import BrokerUnavailableError
from ...stream.kafka.source import KafkaSource
from ...stream.kafka.source_factory import KafkaSourceFactory
from ...stream.sources.base import Positions
from .election import SESSION_TIMEOUT_SECONDS, LeaderElection
from .input import OpenPipeline, RestartPipelineError, process_source
from .kafka_options import KafkaOptions, save_service_name
from .standby import Standby
from .standby_checks import check_changed_settings, plan_join

log = logging.getLogger(__name__)


class KafkaInput:
    """The `WorkerInput` for `options.cluster`. In each session the worker is the publisher or a standby.

    A session also ends when the topics stop matching the positions; the next one reports the gap or accepts it.
    """

    def __init__(self, options: KafkaOptions, directory: Path, wakeup: threading.Event) -> None:
        self._options, self._cluster, self._directory = options, options.cluster, directory
        self._connection = KafkaConnection(options.cluster, asyncio.get_running_loop(), wakeup)
        self._factory = KafkaSourceFactory(self._connection, options.accept_gap)
        self._election, self._ignore_election_until = LeaderElection(self._connection), 0.0
        self.is_publishing = False
        self._standby: Standby | None = None
        self._source: KafkaSource | None = None
        self._published_positions: Positions = {}
        self._group_positions: Positions = {}
        """The positions that were last committed as consumer group offsets."""
        self._has_accepted_events = self._has_warned_of_rejections = False
        self._has_foreign_feeds = False
        """The feeds are another network's, so this worker may only join as a standby."""

    @property
    def lag(self) -> int:
        """The count of records from the published positions to the high watermarks."""
        source = self._source
        return source.measure_lag()[0] if source else 0

    @property
    def lag_seconds(self) -> float:
        """The age of the oldest record that `lag` counts."""
        source = self._source
        return source.measure_lag()[1] if source else 0.0

    @property
    def progress_count(self) -> int:
        return self._connection.progress_count

    @property
    def unavailable_reason(self) -> str | None:
        return self._connection.unavailable_reason

    @property
    def is_exhausted(self) -> bool:
        source = self._source
        if source is None or self._connection.stopping.is_set() or source.is_out_of_range:
            return True
        has_lost_partitions = not set(source.partitions) <= set(self._factory.partitions)
        return has_lost_partitions or (not self.is_publishing and self._is_leader())

    @contextmanager
    def open_session(self, open_pipeline: OpenPipeline) -> Iterator[Pipeline]:
        """Choose the role, and yield the pipeline of `open_pipeline`. Raises `RestartPipelineError` on a new role."""
        connection = self._connection
        # Only the first session fails if the broker is unavailable.
        ensure_input_topics(connection.blocking_admin if self._factory.partitions else connection.admin)
        try:
            with ExitStack() as resources:
                yield self._start_session(open_pipeline, resources)
        except SupersededError as error:
            log.warning("%s; this worker becomes a standby.", error)
            # Within a session timeout, a worker that was suspended receives the group's new assignment.
            connection.failure, self._ignore_election_until = None, time.monotonic() + SESSION_TIMEOUT_SECONDS
            raise RestartPipelineError from None
        except ForeignNetworkError:
            # The next session joins that network if this directory is empty.
            if self._has_foreign_feeds:
                raise
            connection.failure, self._has_foreign_feeds = None, True
            raise RestartPipelineError from None
        finally:
            was_publishing, self.is_publishing = self.is_publishing, False
        if was_publishing and not connection.unavailable_reason:
            with suppress(HinstreamError):
                self._commit_group_offsets(connection.admin)

    def process_input(self, pipeline: Pipeline) -> float | None:
        """Read events into `pipeline`, or follow the publisher's markers. Return the seconds to sleep."""
        assert self._source is not None
        engine = pipeline.engine
        self._add_new_partitions()
        if self._standby is None:
            sleep_seconds = process_source(pipeline, self._source)
        else:
            pipeline.publish(self._standby.follow_markers())
            self._source.decode_fetched_records()
            self._record_published(engine.positions)
            sleep_seconds = 0
        if positions := self._source.skip_empty_ranges(engine.positions):
            self._advance_positions(engine, positions)
        return sleep_seconds

    def on_window_committed(self, window: Window) -> None:
        """Update the lag from `window`, and warn once if every event so far was rejected."""
        self._record_published(window.marker.positions)
        self._has_accepted_events |= window.marker.events > 0
        if window.rejections and not self._has_accepted_events and not self._has_warned_of_rejections:
            self._has_warned_of_rejections, (source, offset, reason, _) = True, window.rejections[0]
            log.warning(
                "Every event so far was rejected, the first at offset %d of %s: %s. They are listed in %s.",
                *(offset, source, reason, self._cluster.qualify_name("rejected")),
            )

    def stop(self) -> None:
        self._connection.stopping.set()

    def close(self) -> None:
        self._election.close()
        self._connection.close()

    def _advance_positions(self, engine: Engine, positions: Positions) -> None:
        """A checkpoint stores the positions of a view, and an idle engine creates no view by itself."""
        engine.advance_positions(positions)
        if engine.get_tick_timeout() is None:
            engine.refresh_view()
            self._record_published(positions)

    def _record_published(self, positions: Positions) -> None:
        self._published_positions = self._published_positions | positions
        if self._source is not None:
            self._source.record_published(positions)

    def _is_leader(self) -> bool:
        return bool(self._election.is_leader) and time.monotonic() >= self._ignore_election_until

    def _start_session(self, open_pipeline: OpenPipeline, resources: ExitStack) -> Pipeline:
        connection, factory = self._connection, self._factory
        sink = resources.enter_context(closing(KafkaSink(connection, self._directory)))
        # The last publisher need not wait for the election, which would first wait for its old session to expire.
        self.is_publishing = not self._has_foreign_feeds and (
            self._is_leader() or (self._election.is_leader is None and sink.was_last_writer())
        )
        with closing(factory):
            sinks = [sink] if self.is_publishing else []
            pipeline = resources.enter_context(open_pipeline(sinks=sinks, source_factories=[factory]))
        engine, view = pipeline.engine, pipeline.view
        # A directory without a window may join any network.
        marker = None if self.is_publishing else sink.reader.read_last_marker(view.network_id if view.marker else None)
        factory.apply_settings(view.settings)
        foreign_marker = marker if marker and marker.network != view.network_id else None
        if foreign_marker:
            self._published_positions = plan_join(connection, factory.partitions, foreign_marker, view.settings)
            engine.reset_positions(self._published_positions)
        else:
            if marker is not None and self._election.is_leader is None:
                check_changed_settings(connection.blocking_admin, sink.reader, view)
            self._published_positions = self._resolve_start_positions(pipeline)
        resources.callback(factory.close)
        self._source = factory.open_partitions(factory.partitions, self._published_positions)
        connection.health_checks.append(self._check_health)
        resources.callback(connection.health_checks.remove, self._check_health)
        self._standby = None
        if self.is_publishing:
            _publish_changed_settings(pipeline)
        else:
            self._standby = Standby(engine, sink.reader, self._source, connection, self._discover_partitions)
            if foreign_marker:
                self._standby.join_network(foreign_marker)
                _replace_checkpoints(pipeline)
            pipeline.publish(self._standby.follow_markers())
        self._has_foreign_feeds = False
        save_service_name(self._directory, self._cluster)
        self._election.join()
        log.info("Publishing the feeds of %s." if self.is_publishing else "Standing by for %s.", self._cluster.name)
        return pipeline

    def _discover_partitions(self) -> None:
        self._check_health(self._connection.blocking_admin)
        self._add_new_partitions()

    def _add_new_partitions(self) -> None:
        assert self._source is not None
        assigned, inputs = set(self._source.partitions), self._factory.partitions
        if assigned < set(inputs):
            added = [input_partition for input_partition in inputs if input_partition not in assigned]
            log.info("Reading new partitions: %s.", ", ".join(input_partition.name for input_partition in added))
            positions = validate_positions(self._connection, added, {}, self._options.accept_gap)
            self._source.add_partitions(added, positions)

    def _resolve_start_positions(self, pipeline: Pipeline) -> Positions:
        """Return the start position of each partition, which is checkpointed before anything is published."""
        connection, options, inputs = self._connection, self._options, self._factory.partitions
        stored, event_topics = pipeline.engine.positions, set(self._cluster.input_topics)
        resumed_topics = {
            input_partition.partition.topic for input_partition in inputs if input_partition.key in stored
        }
        resumed_topics |= event_topics if resumed_topics & event_topics else set()
        positions: Positions = {}
        if resumed := [
            input_partition for input_partition in inputs if input_partition.partition.topic in resumed_topics
        ]:
            positions |= validate_positions(connection, resumed, stored, options.accept_gap)
        if unread := [
            input_partition for input_partition in inputs if input_partition.partition.topic not in resumed_topics
        ]:
            positions |= find_initial_positions(connection, unread, options.start_from, options.accept_gap)
        if stored | positions != stored:
            pipeline.engine.advance_positions(positions)
            _replace_checkpoints(pipeline)
        if not any(
            connection.blocking_admin.list_offsets(
                [input_partition.partition for input_partition in inputs], LATEST
            ).values()
        ):
            log.info("The topics %s are empty; waiting for events.", ", ".join(self._factory.topics))
        return positions

    def _check_health(self, admin: KafkaAdmin) -> None:
        if self._factory.refresh_partitions(admin):
            self._connection.wakeup.set()
        elif self._source is not None and not self.is_exhausted:
            self._source.refresh_end_offsets(admin)
            if self.is_publishing:
                self._commit_group_offsets(admin)

    def _commit_group_offsets(self, admin: KafkaAdmin) -> None:
        """These offsets are only for lag monitors: the worker never reads them."""
        if (positions := self._published_positions) != self._group_positions:
            inputs = [
                input_partition for input_partition in self._factory.partitions if input_partition.key in positions
            ]
            self._group_positions = positions
            try:
                admin.commit_offsets(
                    self._cluster.name,
                    {input_partition.partition: positions[input_partition.key]["offset"] for input_partition in inputs},
                )
            except BrokerUnavailableError:
                self._group_positions = {}
                raise
            except HinstreamError as error:
                log.debug("cannot commit the consumer group's offsets: %s", error)


def _publish_changed_settings(pipeline: Pipeline) -> None:
    """Standbys compare their settings with the last marker's, so a change needs one even if no result has changed."""
    engine, view = pipeline.engine, pipeline.view
    if view.marker is not None and view.marker.settings != view.settings.compute_checksums():
        window = Window(engine.create_marker())
        engine.refresh_view()
        pipeline.publish([window])


def _replace_checkpoints(pipeline: Pipeline) -> None:
    """Write both retained checkpoints, because recovery may need the older one."""
    for _ in range(2):
        pipeline.engine.refresh_view()
        pipeline.checkpoint(wait=True)
