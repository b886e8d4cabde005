"""The configs and ACLs of the feed topics."""

import logging

from ...stream.kafka.acls import Acl, list_topic_acls
from ...stream.kafka.admin import KafkaAdmin, TopicMetadata
from ...stream.kafka.config import KafkaCluster
from ..feeds.encoding import FEEDS

MAX_RECORD_BYTES = 8 << 20
SEGMENT_SECONDS = 20 * 60
_COMPACTION_LAG_MS = str(3600 * 1000)
_LOG_CONFIGS = {"max.message.bytes": str(MAX_RECORD_BYTES)}
_COMPACTED_CONFIGS = _LOG_CONFIGS | {
    "cleanup.policy": "compact",
    # A reader that lags by less than an hour misses no change to compaction.
    "min.compaction.lag.ms": _COMPACTION_LAG_MS,
    # Without these two, Kafka waits until half of the log is dirty and the segment is 7 days old or 1 GB large.
    "max.compaction.lag.ms": _COMPACTION_LAG_MS,
    "segment.ms": str(SEGMENT_SECONDS * 1000),
}

log = logging.getLogger(__name__)


def list_writer_acls(cluster: KafkaCluster) -> list[Acl]:
    """Return the ACLs that publishing the feeds of `cluster.name` requires."""
    writer = cluster.qualify_name("writer")
    topic_acls = list_topic_acls(map(cluster.qualify_name, FEEDS), "Read", "Write")
    return [*topic_acls, Acl("Read", "Group", writer), Acl("Write", "TransactionalId", writer)]


def ensure_feed_topics(admin: KafkaAdmin) -> dict[str, TopicMetadata]:
    """Return each feed's topic, created if missing. Raises `MissingAclError` unless `admin` has the writer's ACLs."""
    names = {feed: admin.cluster.qualify_name(feed) for feed in FEEDS}
    topic_options = {
        name: {"num_partitions": 1, "configs": _LOG_CONFIGS if feed == "rejected" else _COMPACTED_CONFIGS}
        for feed, name in names.items()
    }
    admin.require_acls(list_writer_acls(admin.cluster))
    topics = admin.ensure_topics(topic_options)
    return {feed: topics[name] for feed, name in names.items()}


def warn_of_unsafe_topics(admin: KafkaAdmin) -> None:
    """Log the user's topic settings in `admin.cluster` that can lose records. They are never overridden."""
    cluster = admin.cluster
    for name, configs in admin.get_configs(cluster.qualify_name(feed) for feed in FEEDS if feed != "rejected").items():
        if (policy := configs.get("cleanup.policy", "compact")) != "compact":
            log.warning("%s has cleanup.policy=%s, so it will lose current results; set it to compact", name, policy)
    if names := admin.list_unreplicated_topics([*cluster.input_topics, *map(cluster.qualify_name, FEEDS)]):
        log.warning("These topics have one replica, so a broker failure loses their records: %s", ", ".join(names))
