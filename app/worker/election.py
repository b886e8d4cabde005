"""Leader election: of a service's workers, the leader of Faust's consumer group publishes."""

import asyncio
import logging
import threading
import time
from collections.abc import Mapping
from typing import Any, cast

import faust

from ...consumers.topics.setup import list_writer_acls
from ...stream.kafka.acls import Acl, list_topic_acls
from ...stream.kafka.admin import KafkaAdmin
from ...stream.kafka.connection import KafkaConnection, ignore_kafka_errors
from .faust_app import ElectionApp

# The shortest session that a broker allows by default.
SESSION_TIMEOUT_SECONDS = 6
_HEARTBEAT_SECONDS = 1
ACL_CHECK_SECONDS = 30.0
JOIN_TIMEOUT_SECONDS = 60.0

log = logging.getLogger(__name__)


class LeaderElection:
    """Runs an `ElectionApp` for `connection.cluster` on its own thread, and restarts it whenever it fails.

    The result is advisory: fencing keeps the feeds correct even if two workers both consider themselves the leader.
    """

    def __init__(self, connection: KafkaConnection) -> None:
        self.is_leader: bool | None = None
        """`None` until the group's first assignment."""
        self._connection, self._group = connection, connection.cluster.qualify_name("workers")
        self._leader_topic = f"{self._group}-__assignor-__leader"
        self._closed, self._acls_checked_at = threading.Event(), 0.0
        self._join_deadline: float | None = None
        """While this worker is not a member of the group: when to log a warning."""
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run_app()), name="election", daemon=True)

    def join(self) -> None:
        """Start to join the group, unless already started. Raises `MissingAclError` if a worker's ACL is missing."""
        if self._thread.ident is None:
            admin = self._connection.blocking_admin
            self._require_acls(admin)
            self._join_deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS
            self._connection.health_checks.append(self._check_health)
            # Faust would create it with one replica, regardless of the cluster's default.
            admin.ensure_topics({self._leader_topic: {"num_partitions": 1}})
            self._thread.start()

    def close(self) -> None:
        """Leave the group, so that a standby need not wait for the session timeout."""
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(SESSION_TIMEOUT_SECONDS)

    def _require_acls(self, admin: KafkaAdmin) -> None:
        """Faust hides authorization errors, and a standby uses the writer's ACLs only once it takes over."""
        cluster = admin.cluster
        group_acls = [Acl("Read", "Group", group) for group in (self._group, cluster.name)]
        topic_acls = list_topic_acls([*cluster.input_topics, self._leader_topic], "Read")
        admin.require_acls([*group_acls, *topic_acls, *list_writer_acls(cluster)])
        self._acls_checked_at = time.monotonic()

    def _check_health(self, admin: KafkaAdmin) -> None:
        if time.monotonic() >= self._acls_checked_at + ACL_CHECK_SECONDS:
            self._require_acls(admin)
        # Faust does not report a join that the broker rejects.
        if self._join_deadline is not None and time.monotonic() > self._join_deadline:
            self._join_deadline = time.monotonic() + JOIN_TIMEOUT_SECONDS
            log.warning(
                "Cannot join the consumer group %s, so there is no failover; check that the broker's"
                " group.min.session.timeout.ms is at most %d.",
                *(self._group, SESSION_TIMEOUT_SECONDS * 1000),
            )

    async def _run_app(self) -> None:
        asyncio.get_running_loop().set_exception_handler(ignore_kafka_errors)
        while not self._closed.is_set():
            app = self._create_app()
            start_task = asyncio.ensure_future(app.start())
            while not (self._closed.is_set() or app.should_stop or (start_task.done() and start_task.exception())):
                await asyncio.sleep(0.1)
            start_task.cancel()
            failures = await asyncio.gather(
                start_task, asyncio.wait_for(app.stop(), SESSION_TIMEOUT_SECONDS), return_exceptions=True
            )
            if not self._closed.is_set():
                log.debug("restarting the election: %r", [app.crash_reason, *failures])
                self.is_leader = self.is_leader and False
                self._join_deadline = self._join_deadline or time.monotonic() + JOIN_TIMEOUT_SECONDS
                await asyncio.sleep(_HEARTBEAT_SECONDS)

    def _create_app(self) -> faust.App:
        cluster = self._connection.cluster
        app = ElectionApp(
            self._group,
            broker=[f"kafka://{server}" for server in cluster.servers],
            broker_credentials=_build_credentials(cluster.security),
            broker_session_timeout=SESSION_TIMEOUT_SECONDS,
            broker_heartbeat_interval=_HEARTBEAT_SECONDS,
            broker_rebalance_timeout=SESSION_TIMEOUT_SECONDS,
            broker_request_timeout=3 * SESSION_TIMEOUT_SECONDS,
            topic_allow_declare=False,
            web_enabled=False,
        )
        app.finalize()

        async def on_partitions_assigned(app: Any, partitions: Any, **_: Any) -> None:
            if self.is_leader is None:
                log.info("Joined the election among the workers of %s.", cluster.name)
            self._join_deadline = None
            self.is_leader = any(partition.topic == self._leader_topic for partition in partitions)
            self._connection.wakeup.set()

        app.on_partitions_assigned.connect(cast(Any, on_partitions_assigned))
        return app


def _build_credentials(security: Mapping[str, Any]) -> Any:
    context = security.get("ssl_context")
    if "sasl_mechanism" not in security:
        return context and faust.SSLCredentials(context)
    return faust.SASLCredentials(
        username=security["sasl_plain_username"],
        password=security["sasl_plain_password"],
        ssl_context=context,
        mechanism=security["sasl_mechanism"],
    )
