"""The retry loop and the timeout that every blocking Kafka call uses."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from kafka.errors import KafkaTimeoutError

from ...state import HinstreamError

TIMEOUT_SECONDS = 10.0
POLL_SECONDS = 0.2
_TRANSIENT_BACKOFF_SECONDS = 0.1
_OUTAGE_BACKOFF_SECONDS = 1.0

type Callback = Callable[[], None]


class BrokerUnavailableError(HinstreamError):
    """Kafka does not respond. A later call may succeed."""


class TransientBrokerError(BrokerUnavailableError):
    """A failure, such as a leader change, that counts as an outage only after `TIMEOUT_SECONDS` of retries."""


def call_with_retry[Result](
    attempt: Callable[[], Result], on_wait: Callback = lambda: None, on_outage: Callback | None = None
) -> Result:
    """Return `attempt()`, retrying a `TransientBrokerError` for `TIMEOUT_SECONDS` with `on_wait` called in between.

    After that, or on any other `BrokerUnavailableError`, the error is raised. With `on_outage`, that is called
    instead, and the retries continue without limit. Either callback may raise to cancel the call.
    """
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            return attempt()
        except BrokerUnavailableError as error:
            if isinstance(error, TransientBrokerError) and time.monotonic() < deadline:
                on_failure, backoff_seconds = on_wait, _TRANSIENT_BACKOFF_SECONDS
            elif on_outage is not None:
                on_failure, backoff_seconds = on_outage, _OUTAGE_BACKOFF_SECONDS
            else:
                raise
        on_failure()
        time.sleep(backoff_seconds)


def call_with_timeout[Result](
    call: Callable[[], Result],
    timeout_seconds: float,
    on_wait: Callback = lambda: None,
    on_late_result: Callable[[Result], None] = lambda result: None,
) -> Result:
    """Return `call()`, run on another thread, or raise `KafkaTimeoutError` after `timeout_seconds`.

    `on_wait` is polled, and may raise to cancel the wait. `on_late_result` receives the result of an abandoned call.
    kafka-python's own timeouts do not cover a TLS handshake that hangs.
    """
    future = Future[Result]()

    def run_call() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_call, name="kafka call", daemon=True).start()
    deadline = time.monotonic() + timeout_seconds
    try:
        while not wait([future], POLL_SECONDS).done:
            on_wait()
            if time.monotonic() > deadline:
                raise KafkaTimeoutError(f"no response in {timeout_seconds:g} s")
    except BaseException:
        future.add_done_callback(lambda done: done.exception() or on_late_result(done.result()))
        raise
    return future.result()
