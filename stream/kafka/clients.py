"""Connecting kafka-python's clients, and diagnosing a failed connection."""

import asyncio
import logging
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import BrokerResponseError, KafkaError

from ...state import HinstreamError
from .config import KafkaCluster
from .retry import (
    POLL_SECONDS,
    BrokerUnavailableError,
    Callback,
    TransientBrokerError,
    call_with_retry,
    call_with_timeout,
)

_MAX_BOOTSTRAP_SECONDS = 8

# Both libraries log each retry. Failures that matter are reported by this package's own errors.
for _library in "kafka", "aiokafka":
    logging.getLogger(_library).addHandler(logging.NullHandler())


class RequestRejectedError(HinstreamError):
    """The broker responded with an error that is not retriable."""


class _Connector:
    """Creates clients of one type. Each call of `connect` is one attempt."""

    def __init__(self, client_type: Any, cluster: KafkaCluster, on_wait: Callback, **options: Any) -> None:
        self._client_type, self._cluster, self._on_wait = client_type, cluster, on_wait
        self._options = cluster.build_client_options(reconnect_backoff_max_ms=500, **options)
        self._bootstrap_seconds, self._has_connected = 1, False

    def connect(self) -> Any:
        create_client = partial(self._client_type, bootstrap_timeout_ms=self._bootstrap_seconds * 1000, **self._options)
        try:
            client = call_with_timeout(
                create_client, self._bootstrap_seconds + 1, self._on_wait, self._client_type.close
            )
        except KafkaError as error:
            raise self._diagnose_failure(error) from None
        self._bootstrap_seconds, self._has_connected = 1, True
        return client

    def _diagnose_failure(self, error: KafkaError) -> HinstreamError:
        # kafka-python reports every cause as a timeout, so aiokafka determines the actual one.
        with ThreadPoolExecutor(1) as executor:
            cause = executor.submit(asyncio.run, _diagnose_cluster(self._cluster)).result()
        if cause is None:
            self._bootstrap_seconds = min(2 * self._bootstrap_seconds, _MAX_BOOTSTRAP_SECONDS)
            return TransientBrokerError(f"Kafka at {self._cluster} is not ready: {error}")
        # Before the first connection, an unreachable broker may still be starting.
        may_be_starting = isinstance(cause, BrokerUnavailableError) and not self._has_connected
        return TransientBrokerError(str(cause)) if may_be_starting else cause


def connect_client[Client](client_type: Callable[..., Client], cluster: KafkaCluster, **options: Any) -> Client:
    """Return a kafka-python client of `client_type` with `options`, or raise `HinstreamError` with the cause."""
    return call_with_retry(_Connector(client_type, cluster, lambda: None, **options).connect)


class AdminSession:
    """A thread-safe admin client that connects on demand. `on_wait` is polled while a request blocks."""

    def __init__(self, cluster: KafkaCluster, on_wait: Callback) -> None:
        self._cluster, self._on_wait = cluster, on_wait
        self._connector = _Connector(KafkaAdminClient, cluster, on_wait, request_timeout_ms=5000)
        self._lock = threading.Lock()
        self._client: Any = None

    def send_request[Result](self, request: Callable[[Any], Result], timeout_seconds: float) -> Result:
        """Return `request(client)` from one attempt. Raises `RequestRejectedError` or `BrokerUnavailableError`."""
        while not self._lock.acquire(timeout=POLL_SECONDS):
            self._on_wait()
        try:
            self._client = self._client or self._connector.connect()
            return call_with_timeout(partial(request, self._client), timeout_seconds, self._on_wait)
        except KafkaError as error:
            self._disconnect()
            if isinstance(error, BrokerResponseError) and not error.retriable:
                raise RequestRejectedError(f"Kafka at {self._cluster} rejected a request: {error}") from None
            raise TransientBrokerError(f"Kafka at {self._cluster} does not respond: {error}") from None
        finally:
            self._lock.release()

    def close(self) -> None:
        """Disconnect. A later request connects again."""
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(KafkaError):
                call_with_timeout(client.close, 1)


async def _diagnose_cluster(cluster: KafkaCluster) -> HinstreamError | None:
    """Return `None` if any bootstrap server accepts this client, else the most specific error."""
    causes = await asyncio.gather(*(_diagnose_server(cluster, server) for server in cluster.servers))
    if None in causes:
        return None
    return next((cause for cause in causes if not isinstance(cause, BrokerUnavailableError)), causes[0])


async def _diagnose_server(cluster: KafkaCluster, server: str) -> HinstreamError | None:
    from aiokafka import errors
    from aiokafka.conn import create_conn

    host, _, port = server.rpartition(":")
    broker = f"Kafka at {server}"
    try:
        (await asyncio.wait_for(asyncio.open_connection(host.strip("[]"), int(port)), 3))[1].close()
    except OSError, UnicodeError:
        return BrokerUnavailableError(
            f"no Kafka broker answers at {cluster}; check the address, and that Kafka is running"
        )
    try:
        (await create_conn(host.strip("[]"), int(port), request_timeout_ms=3000, **cluster.security)).close()
    except ssl.SSLCertVerificationError as error:
        return HinstreamError(
            f"the certificate of {broker} is not trusted ({error.verify_message}); see HINSTREAM_KAFKA_CA_FILE"
        )
    except errors.SaslAuthenticationFailed:
        return HinstreamError(f"{broker} refused the credentials; check HINSTREAM_KAFKA_USERNAME and _PASSWORD")
    except errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError:
        mechanism = cluster.security["sasl_mechanism"]
        return HinstreamError(f"{broker} does not support SASL {mechanism}; check HINSTREAM_KAFKA_MECHANISM")
    except OSError, errors.KafkaError:
        protocol = cluster.security.get("security_protocol", "PLAINTEXT")
        return BrokerUnavailableError(
            f"{server} accepts connections but does not respond as Kafka over {protocol};"
            " check the port, HINSTREAM_KAFKA_TLS and the credentials"
            + (", and whether it requires a trusted HINSTREAM_KAFKA_CERT_FILE" if "SSL" in protocol else "")
        )
    return None
