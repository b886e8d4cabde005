"""Administration of topics, offsets and consumer groups."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Self

from kafka import errors
from kafka.structs import OffsetAndMetadata, TopicPartition

from . import topic_setup
from .acls import Acl, MissingAclError, Operation, find_missing_acls, list_topic_acls
from .clients import AdminSession, RequestRejectedError
from .config import KafkaCluster
from .retry import TIMEOUT_SECONDS, Callback, call_with_retry

_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1


class TopicMetadata(NamedTuple):
    """An existing topic. Its `id` changes if it is deleted and created again."""

    name: str
    id: str | None
    partitions: list[TopicPartition]


class KafkaAdmin:
    """A thread-safe admin client. Its methods raise `BrokerUnavailableError` or `RequestRejectedError`.

    `on_wait` is polled while a call blocks, and may raise to cancel the call.
    `topic_operation` is the ACL that an error names for a topic that cannot even be described.
    """

    def __init__(
        self, cluster: KafkaCluster, on_wait: Callback = lambda: None, topic_operation: Operation = "Describe"
    ) -> None:
        self.cluster, self._on_wait = cluster, on_wait
        self._topic_operation: Operation = topic_operation
        self._session = AdminSession(cluster, on_wait)
        self._on_outage: Callback | None = None

    def with_unlimited_retries(self, on_outage: Callback) -> Self:
        """Return an admin on the same session that, during an outage, calls `on_outage` and retries."""
        admin = copy.copy(self)
        admin._on_outage = on_outage
        return admin

    def describe_topics(self, names: list[str]) -> dict[str, TopicMetadata]:
        """Return the metadata of those topics in `names` that exist, in the same order."""

        def describe_existing(client: Any) -> dict[str, TopicMetadata]:
            existing = {}
            topics = client.describe_topics(names)
            denied_code = errors.TopicAuthorizationFailedError.errno
            if denied_names := [topic["name"] for topic in topics if topic["error_code"] == denied_code]:
                raise MissingAclError(self.cluster, list_topic_acls(denied_names, self._topic_operation))
            for topic in topics:
                if topic["error_code"] != errors.UnknownTopicOrPartitionError.errno:
                    name = topic["name"]
                    _raise_if_error(errors.for_code(topic["error_code"]), name)
                    partitions = [TopicPartition(name, index) for index in range(len(topic["partitions"]))]
                    existing[name] = TopicMetadata(name, topic.get("topic_id"), partitions)
            return {name: existing[name] for name in names if name in existing}

        return self._send_request(describe_existing)

    def list_topics(self) -> list[str]:
        """Return the names of all topics except Kafka's internal ones."""
        return [name for name in self._send_request(lambda client: client.list_topics()) if not name.startswith("__")]

    def ensure_topics(self, topic_options: Mapping[str, Mapping[str, Any]]) -> dict[str, TopicMetadata]:
        """Create the missing topics of `topic_options`, each with its `num_partitions` and `configs`; describe all.

        A config that the cluster forbids is omitted, except `cleanup.policy`. An existing topic gets the
        configs for which it has no topic-level value, if the principal may alter it.
        """

        def create_topics(client: Any, names: list[str]) -> None:
            try:
                for name in names:
                    topic_setup.create_topic(client, name, topic_options[name])
            except errors.TopicAuthorizationFailedError:
                raise MissingAclError(self.cluster, list_topic_acls(names, "Create")) from None
            client.wait_for_topics(names)

        topics = self.describe_topics(list(topic_options))
        if existing_options := {name: topic_options[name] for name in topics}:
            with suppress(RequestRejectedError):
                self._send_request(lambda client: topic_setup.add_missing_configs(client, existing_options))
        while missing_names := [name for name in topic_options if name not in topics]:
            self._send_request(partial(create_topics, names=missing_names), TIMEOUT_SECONDS * (len(missing_names) + 1))
            topics = self.describe_topics(list(topic_options))
        return topics

    def require_acls(self, acls: Iterable[Acl]) -> None:
        """Raise `MissingAclError` with all of `acls` that the principal lacks."""
        if missing_acls := self._send_request(partial(find_missing_acls, acls=list(acls))):
            raise MissingAclError(self.cluster, missing_acls)

    def get_configs(self, names: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return the effective configs of each topic in `names`, which are empty without the ACL DescribeConfigs."""
        try:
            configs = self._send_request(partial(topic_setup.describe_configs, names=list(names)))
        except RequestRejectedError:
            return {}
        return {name: {key: entry["value"] for key, entry in entries.items()} for name, entries in configs.items()}

    def list_unreplicated_topics(self, names: list[str]) -> list[str]:
        """Return those of `names` that have a partition with one replica although the cluster has several brokers."""

        def find_unreplicated(client: Any) -> list[str]:
            if len(client.describe_cluster()["brokers"]) == 1:
                return []
            return [
                topic["name"]
                for topic in client.describe_topics(names)
                if any(len(partition["replica_nodes"]) == 1 for partition in topic["partitions"])
            ]

        return self._send_request(find_unreplicated)

    def list_offsets(
        self, partitions: Iterable[TopicPartition], timestamp_ms: int, committed: bool = True
    ) -> dict[TopicPartition, int]:
        """Return the first offset of each of `partitions` from `timestamp_ms`, or -1 if there is none.

        `timestamp_ms` may be `EARLIEST` or `LATEST`: the last stable offset if `committed`, else the high watermark.
        """
        if not (timestamps := dict.fromkeys(partitions, timestamp_ms)):
            return {}
        isolation_level = _READ_COMMITTED if committed else _READ_UNCOMMITTED
        results = self._send_request(lambda client: client.list_partition_offsets(timestamps, isolation_level))
        return {partition: result.offset for partition, result in results.items()}

    def commit_offsets(self, group: str, offsets: Mapping[TopicPartition, int], metadata: str = "") -> None:
        """Commit `offsets` for the consumer group `group`, each with the string `metadata`."""

        def alter_offsets(client: Any) -> None:
            entries = {partition: OffsetAndMetadata(offset, metadata, -1) for partition, offset in offsets.items()}
            for error_type in client.alter_group_offsets(group, entries).values():
                _raise_if_error(error_type, f"the consumer group {group}")

        with self._translate_group_errors(group, offsets):
            self._send_request(alter_offsets)

    def get_offset_metadata(self, group: str, partition: TopicPartition) -> str | None:
        """Return the metadata that `group` last committed for `partition`, or `None` without a commit."""
        with self._translate_group_errors(group, [partition]):
            entry = self._send_request(lambda client: client.list_group_offsets(group))[group].get(partition)
        return entry and entry.metadata

    def count_group_members(self, group: str) -> int:
        """Return the member count of the consumer group `group`, which is 0 if it does not exist."""

        def count_members(client: Any) -> int:
            description = client.describe_groups([group])[group]
            # The client reports a group's error only as text, which starts with "[Error CODE]".
            match = re.match(r"\[Error (-?\d+)]", description["error"] or "")
            if match and (error_type := errors.for_code(int(match[1]))) is not errors.GroupIdNotFoundError:
                raise error_type(f"the consumer group {group}")
            return len(description["members"])

        with self._translate_group_errors(group, []):
            return self._send_request(count_members)

    def close(self) -> None:
        """Disconnect from the broker."""
        self._session.close()

    @contextmanager
    def _translate_group_errors(self, group: str, partitions: Iterable[TopicPartition]) -> Iterator[None]:
        """Replace a rejection of a request for `group` with the missing ACLs, if any."""
        try:
            yield
        except RequestRejectedError:
            topics = sorted({partition.topic for partition in partitions})
            self.require_acls([Acl("Read", "Group", group), *list_topic_acls(topics, "Read")])
            raise

    def _send_request[Result](
        self, request: Callable[[Any], Result], timeout_seconds: float = TIMEOUT_SECONDS
    ) -> Result:
        attempt = partial(self._session.send_request, request, timeout_seconds)
        return call_with_retry(attempt, self._on_wait, self._on_outage)


def _raise_if_error(error_type: Any, resource: str) -> None:
    if error_type is not errors.NoError:
        raise error_type(resource)
