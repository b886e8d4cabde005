"""The input partitions of a service, and sources that read them."""

from contextlib import ExitStack, closing

from ...state import HinstreamError
from ..model.settings import Settings
from ..sources.base import IteratorSource, Positions, Source, SourceFactory
from .admin import KafkaAdmin
from .connection import KafkaConnection
from .input_topics import MappedTopics, ensure_input_topics
from .positions import find_gaps, list_input_partitions, report_gaps, validate_positions
from .records import KAFKA_KEY_PREFIX, InputPartition
from .source import KafkaSource


class KafkaSourceFactory(SourceFactory):
    """Opens sources through `connection`. A gap raises `HinstreamError`, unless `accept_gap` is set."""

    key_prefix = KAFKA_KEY_PREFIX

    def __init__(self, connection: KafkaConnection, accept_gap: bool = False) -> None:
        self._connection, self._accept_gap = connection, accept_gap
        self._mapped_topics = MappedTopics({})
        self._sources = ExitStack()
        self.partitions: list[InputPartition] = []
        """As of the last `refresh_partitions`. Replaced on each change, because two threads read it."""

    @property
    def topics(self) -> list[str]:
        """The names of the event topics and the mapped topics."""
        return [*self._connection.cluster.input_topics, *self._mapped_topics.formats]

    def refresh_partitions(self, admin: KafkaAdmin) -> bool:
        """Update `partitions` through `admin`, creating missing event topics. Return whether they have changed."""
        event_topics = admin.describe_topics(admin.cluster.input_topics)
        # A broker that is starting may not list its topics yet, so only a new id indicates a new topic.
        if len(event_topics) < len(admin.cluster.input_topics):
            event_topics = ensure_input_topics(admin)
        partitions = list_input_partitions(event_topics, self._mapped_topics.describe_topics(admin))
        has_changed, self.partitions = partitions != self.partitions, partitions
        return has_changed

    def apply_settings(self, settings: Settings) -> None:
        """Add the topics of the mappings in `settings`. Raises `HinstreamError` if one is an event topic."""
        self._mapped_topics = MappedTopics(settings.mapping)
        if conflicts := self._mapped_topics.formats.keys() & set(self._connection.cluster.input_topics):
            raise HinstreamError(f"the topic {min(conflicts)} is for events, so a mapping cannot read it")
        self.refresh_partitions(self._connection.blocking_admin)

    def open_source(self, start: Positions, stop: Positions | None) -> Source:
        """Return a source from `start` to `stop`, which is unbounded if `stop` is `None`."""
        inputs = self.partitions
        if stop is not None:
            inputs = [
                input_partition
                for input_partition in inputs
                if stop.get(input_partition.key) not in (None, start.get(input_partition.key))
            ]
            # The offsets up to `stop` may have been reused for other records than those that were published.
            gaps = find_gaps(self._connection, inputs, stop)
            report_gaps(list(gaps.values()), self._accept_gap)
            if not (inputs := [input_partition for input_partition in inputs if input_partition not in gaps]):
                return IteratorSource(())
        source = self.open_partitions(inputs, validate_positions(self._connection, inputs, start, self._accept_gap))
        if stop is not None:
            source.set_stop_positions(stop)
        return source

    def open_partitions(self, inputs: list[InputPartition], positions: Positions) -> KafkaSource:
        """Return an unbounded source for `inputs` from `positions`, which must be validated."""
        source = KafkaSource(self._connection, self._mapped_topics.formats, self._accept_gap)
        self._sources.enter_context(closing(source)).add_partitions(inputs, positions)
        return source

    def close(self) -> None:
        """Close the sources that are open. The factory remains usable."""
        self._sources.close()
