"""The retry loop and the timeout of Kafka calls."""

import threading
from unittest.mock import Mock

import pytest
from kafka.errors import KafkaTimeoutError

from hinstream.state import HinstreamError
from hinstream.stream.kafka import retry
from hinstream.stream.kafka.retry import (
    BrokerUnavailableError,
    TransientBrokerError,
    call_with_retry,
    call_with_timeout,
)
from support.broker import wait_until


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    for name in "POLL_SECONDS", "_TRANSIENT_BACKOFF_SECONDS", "_OUTAGE_BACKOFF_SECONDS":
        monkeypatch.setattr(retry, name, 0.001)


def test_transient_errors_are_retried_without_reporting_an_outage():
    attempt, on_wait, on_outage = Mock(side_effect=[TransientBrokerError, TransientBrokerError, 7]), Mock(), Mock()
    assert call_with_retry(attempt, on_wait, on_outage) == 7
    assert (on_wait.call_count, on_outage.call_count) == (2, 0)


@pytest.mark.parametrize(("error_type", "timeout_seconds"), [(TransientBrokerError, 0), (BrokerUnavailableError, 60)])
def test_outage_is_raised_unless_it_has_a_handler(monkeypatch, error_type, timeout_seconds):
    monkeypatch.setattr(retry, "TIMEOUT_SECONDS", timeout_seconds)
    attempt, on_outage = Mock(side_effect=[error_type, error_type, error_type, 7]), Mock()
    with pytest.raises(error_type):
        call_with_retry(attempt)
    assert call_with_retry(attempt, on_outage=on_outage) == 7
    assert on_outage.call_count == 2


def test_outage_handler_can_cancel_the_call():
    attempt = Mock(side_effect=BrokerUnavailableError)
    with pytest.raises(BrokerUnavailableError, match="stopped"):
        call_with_retry(attempt, on_outage=Mock(side_effect=[None, BrokerUnavailableError("stopped")]))
    assert attempt.call_count == 2


def test_other_errors_are_not_retried():
    with pytest.raises(HinstreamError, match="rejected"):
        call_with_retry(Mock(side_effect=[HinstreamError("rejected"), 7]), on_outage=Mock())


def test_result_after_the_timeout_is_passed_to_its_callback():
    released, late_results = threading.Event(), []
    with pytest.raises(KafkaTimeoutError):
        call_with_timeout(lambda: released.wait() and "client", 0, on_late_result=late_results.append)
    released.set()
    assert wait_until(lambda: late_results) == ["client"]
