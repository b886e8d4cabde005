"""The topics that a worker reads: the service's event topics, and the existing topics that mappings name."""

import logging

from ...state.common.errors import format_choices
from ..formats.json_records import JsonRecordsFormat
from ..mapping.config import to_tuple
from ..mapping.mapper import Mapper
from ..mapping.selection import Mappings
from .admin import KafkaAdmin, TopicMetadata

# Recovery, a joining standby and `rebuild` all read the events again.
_UNLIMITED_RETENTION = {"retention.ms": "-1", "retention.bytes": "-1"}

log = logging.getLogger(__name__)


def ensure_input_topics(admin: KafkaAdmin) -> dict[str, TopicMetadata]:
    """Create the missing event topics of `admin.cluster` with unlimited retention, and describe all."""
    return admin.ensure_topics({topic: {"configs": _UNLIMITED_RETENTION} for topic in admin.cluster.input_topics})


class MappedTopics:
    """The topics of `mappings`. They are never created, because a name may be misspelled."""

    def __init__(self, mappings: Mappings) -> None:
        self.formats = {
            topic: JsonRecordsFormat(Mapper(name, mapping))
            for name, mapping in mappings.items()
            for topic in to_tuple(mapping.topic)
        }
        """By topic name, the format that maps its records to events."""
        self._topics: dict[str, TopicMetadata] = {}
        self._reported_missing: set[str] = set()

    def describe_topics(self, admin: KafkaAdmin) -> dict[str, TopicMetadata]:
        """Return the topics that `admin` has ever found, since a broker that is starting may not list them yet."""
        self._topics |= admin.describe_topics(list(self.formats)) if self.formats else {}
        for name in sorted(self.formats.keys() - self._topics.keys() - self._reported_missing):
            self._reported_missing.add(name)
            suggestion = format_choices(name, admin.list_topics())
            log.warning("Waiting for the topic %s, which does not exist; %s.", name, suggestion)
        return self._topics
