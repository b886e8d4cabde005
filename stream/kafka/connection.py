"""A worker's connection to Kafka, which survives broker outages."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    NodeNotReadyError,
    RequestTimedOutError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailed,
)

from ...state import HinstreamError
from .acls import Acl, MissingAclError, Operation, list_topic_acls
from .admin import KafkaAdmin
from .config import KafkaCluster
from .raw_records import enable_raw_records
from .retry import POLL_SECONDS, BrokerUnavailableError, call_with_retry

_HEALTH_CHECK_SECONDS = 1.0
_CLOSE_TIMEOUT_SECONDS = 2.0
# After this long without a response, a network connection counts as lost.
REQUEST_TIMEOUT_SECONDS = 15
# Once `stopping` is set, calls wait this long for Kafka in total.
SHUTDOWN_TIMEOUT_SECONDS = 15.0
# A longer interval between two polls of a blocked call is computation, not waiting.
_MAX_POLL_INTERVAL_SECONDS = 2.5

log = logging.getLogger(__name__)


class KafkaConnection:
    """Gives the pipeline thread blocking access to aiokafka's clients on `loop`, and monitors `cluster`.

    `wakeup` is set when records arrive or the connection fails.
    """

    def __init__(self, cluster: KafkaCluster, loop: asyncio.AbstractEventLoop, wakeup: threading.Event) -> None:
        self.cluster, self.loop, self.wakeup = cluster, loop, wakeup
        loop.set_exception_handler(ignore_kafka_errors)
        self.admin = KafkaAdmin(cluster, self._raise_if_stopped, topic_operation="Read")
        """Raises `BrokerUnavailableError` during an outage."""
        self.blocking_admin = self.admin.with_unlimited_retries(self._handle_outage)
        """Blocks during an outage, until it ends or the connection fails or stops."""
        self.health_checks: list[Callable[[KafkaAdmin], None]] = []
        """Called with `admin` every second, on the monitor thread. An exception from one becomes `failure`."""
        self.failure: Exception | None = None
        self.progress_count = 0
        """Increases whenever the broker acknowledges or returns feed records."""
        self.stall_reason: str | None = None
        """Set by the publisher while the broker responds but does not accept the feeds."""
        self.stopping = threading.Event()
        """Once set, calls fail while Kafka is unavailable, and otherwise after `SHUTDOWN_TIMEOUT_SECONDS`."""
        self._outage_reason: str | None = None
        self._shutdown_wait_seconds, self._last_poll_time = 0.0, None
        self._closed = threading.Event()
        threading.Thread(target=self._run_health_checks, name="kafka monitor", daemon=True).start()

    @property
    def unavailable_reason(self) -> str | None:
        """Why Kafka is unavailable, or `None`."""
        return self._outage_reason or self.stall_reason

    def run_coroutine[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run `coroutine` on the event loop and return its result. Raises `failure` if that is set meanwhile."""
        with self.run_in_background(coroutine) as future:
            pass
        return future.result()

    @contextmanager
    def run_in_background[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Iterator[Future[Result]]:
        """Run `coroutine` concurrently with the block, whose exit waits for it and raises its exception."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        try:
            yield future
            while not wait([future], POLL_SECONDS).done:
                self.raise_failure()
            future.result()
        finally:
            future.cancel()

    def start_client(self, client_type: Callable[..., Any], **options: Any) -> Any:
        """Make one attempt to start an aiokafka client with `options`. The caller must pass it to `stop_client`.

        Raises `BrokerUnavailableError`, or aiokafka's error if the broker rejects the client.
        """

        async def create_client() -> Any:
            timeout_ms = REQUEST_TIMEOUT_SECONDS * 1000
            client = client_type(**self.cluster.build_client_options(request_timeout_ms=timeout_ms, **options))
            try:
                await await_response(client.start(), REQUEST_TIMEOUT_SECONDS)
            except BaseException:
                await _stop_client(client)
                raise
            return client

        try:
            return self.run_coroutine(create_client())
        except (KafkaConnectionError, NodeNotReadyError, RequestTimedOutError) as error:
            raise BrokerUnavailableError(f"Kafka at {self.cluster} does not respond: {error}") from None

    def retry_start(self, start_client: Callable[[], Any], topic_operation: Operation = "Read") -> Any:
        """Return `start_client()`, retried throughout an outage. Other errors go through `translate_error`."""
        try:
            return call_with_retry(start_client, self._raise_if_stopped, self._handle_outage)
        except KafkaError as error:
            raise self.translate_error(error, topic_operation) from None

    def start_consumer(self) -> AIOKafkaConsumer:
        """Return a `read_committed` consumer of raw records. It has no group, and never resets its offsets."""
        options = {"isolation_level": "read_committed", "auto_offset_reset": "none", "enable_auto_commit": False}
        # A fetch that waits on idle partitions delays the next one for the busy partitions.
        options |= {"fetch_max_wait_ms": 100, "fetch_max_bytes": 16 << 20}
        consumer = self.retry_start(lambda: self.start_client(AIOKafkaConsumer, **options))
        enable_raw_records(consumer)
        return consumer

    def stop_client(self, client: Any) -> None:
        """Stop the aiokafka `client` within a few seconds, even if its broker is unreachable."""
        asyncio.run_coroutine_threadsafe(_stop_client(client), self.loop).result()

    def translate_error(self, error: Exception, topic_operation: Operation = "Read") -> HinstreamError:
        """Return the error to report for aiokafka's `error`. `topic_operation` is the ACL that a denied topic needs."""
        match error, error.args:
            case TopicAuthorizationFailedError(), [str() | set() as denied]:
                topics = [denied] if isinstance(denied, str) else sorted(denied)
                return MissingAclError(self.cluster, list_topic_acls(topics, topic_operation))
            case TransactionalIdAuthorizationFailed(), _:
                transactional_id = self.cluster.qualify_name("writer")
                return MissingAclError(self.cluster, [Acl("Write", "TransactionalId", transactional_id)])
        return HinstreamError(f"Kafka at {self.cluster} rejected a request: {error.__cause__ or error}")

    def record_failure(self, error: Exception) -> None:
        """Store `error` as `failure`, unless there is an earlier one, and wake the pipeline thread."""
        self.failure = self.failure or error
        self.wakeup.set()

    def raise_failure(self) -> None:
        """Raise `failure` if it is set, or `BrokerUnavailableError` if a shutdown must not wait any longer."""
        if self.failure is not None:
            raise self.failure
        self._raise_if_stopped()

    def close(self) -> None:
        """Stop the monitor thread, which then closes `admin`."""
        self._closed.set()

    def _raise_if_stopped(self) -> None:
        """Every loop that waits for Kafka calls this, so none can block a shutdown."""
        if not self.stopping.is_set():
            return
        now = time.monotonic()
        self._shutdown_wait_seconds += min(now - (self._last_poll_time or now), _MAX_POLL_INTERVAL_SECONDS)
        self._last_poll_time = now
        if self.unavailable_reason or self._shutdown_wait_seconds > SHUTDOWN_TIMEOUT_SECONDS:
            reason = self.unavailable_reason or f"waiting for Kafka at {self.cluster}"
            raise BrokerUnavailableError(f"stopped while {reason}; the next start resumes from the last checkpoint")

    def _run_health_checks(self) -> None:
        while not self._closed.wait(_HEALTH_CHECK_SECONDS):
            try:
                for check in list(self.health_checks):
                    check(self.admin)
            except BrokerUnavailableError:
                self._record_outage()
            except Exception as error:
                self.record_failure(error)
            else:
                if self._outage_reason:
                    log.info("Kafka at %s is available again.", self.cluster)
                self._outage_reason = None
        self.admin.close()

    def _handle_outage(self) -> None:
        self._raise_if_stopped()
        self._record_outage()
        self.raise_failure()

    def _record_outage(self) -> None:
        if not self._outage_reason and not self.stopping.is_set() and not self._closed.is_set():
            log.warning("Kafka at %s has gone away; waiting for it.", self.cluster)
        self._outage_reason = f"waiting for Kafka at {self.cluster}"


async def await_response[Result](request: Coroutine[Any, Any, Result], timeout_seconds: float) -> Result:
    """Await `request`, or raise `RequestTimedOutError` after `timeout_seconds`.

    aiokafka retries the requests of a transactional producer without limit.
    """
    try:
        return await asyncio.wait_for(request, timeout_seconds)
    except TimeoutError:
        raise RequestTimedOutError(f"no response in {timeout_seconds:g} s") from None


def ignore_kafka_errors(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An exception handler for `loop`. aiokafka sets one error on many futures, and asyncio would log each."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


@contextmanager
def open_connection(cluster: KafkaCluster) -> Iterator[KafkaConnection]:
    """Yield a connection to `cluster` with its own event loop. Raises `HinstreamError` if no broker responds."""
    with (
        closing(asyncio.new_event_loop()) as loop,
        closing(KafkaConnection(cluster, loop, threading.Event())) as connection,
    ):
        connection.admin.describe_topics([])
        thread = threading.Thread(target=loop.run_forever, name="kafka", daemon=True)
        thread.start()
        try:
            yield connection
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


async def _stop_client(client: Any) -> None:
    """A client that has failed, or has lost its broker, may raise or hang as it stops."""
    with suppress(KafkaError, asyncio.CancelledError):
        await await_response(client.stop(), _CLOSE_TIMEOUT_SECONDS)
    # A producer that did not stop would keep retrying its requests on new connections.
    if isinstance(client, AIOKafkaProducer) and client._sender.sender_task:
        client._sender.sender_task.cancel()
    # Closing a TLS connection waits for the broker's reply.
    network_client = client.client if isinstance(client, AIOKafkaProducer) else client._client
    with suppress(KafkaError):
        await await_response(network_client.close(), _CLOSE_TIMEOUT_SECONDS)
