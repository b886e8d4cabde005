"""Limits on one query or update. A thread cannot be interrupted, so long loops check them cooperatively."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .errors import HinstreamError


@dataclass
class _WorkCounter:
    limit: int
    used: int = 0


_query_limits: ContextVar[tuple[float, float, int] | None] = ContextVar("query_limits", default=None)
_work_counter: ContextVar[_WorkCounter | None] = ContextVar("work_counter", default=None)


class ResourceLimitError(HinstreamError):
    """A query or an update would exceed its limit on time, work or memory."""


class WorkLimitError(ResourceLimitError):
    """An update would take more operations than `limit_work` allows."""


@contextmanager
def limit_query(timeout_seconds: float, max_elements: int) -> Iterator[None]:
    """Within the block, make `check_query_limits` enforce `timeout_seconds` and `max_elements`."""
    with _query_limits.set((timeout_seconds, time.monotonic() + timeout_seconds, max_elements)):
        yield


def check_query_limits(element_count: int = 0) -> None:
    """Raise `ResourceLimitError` if the deadline has passed or `element_count` exceeds `max_elements`.

    Call it before allocating that many array elements. Outside `limit_query` it does nothing.
    """
    if limits := _query_limits.get():
        timeout_seconds, deadline, max_elements = limits
        if element_count > max_elements:
            raise ResourceLimitError(
                f"the query needs {element_count:,} numbers at once, and the limit is {max_elements:,}"
            )
        if time.monotonic() > deadline:
            raise ResourceLimitError(f"the query takes more than {timeout_seconds:g} s, the limit")


@contextmanager
def limit_work(operation_count: int) -> Iterator[None]:
    """Within the block, make `charge_work` fail past `operation_count`. An operation costs about one multiplication.

    Unlike a deadline, the count does not depend on the machine's load, on compilation or on a suspended process.
    """
    with _work_counter.set(_WorkCounter(operation_count)):
        yield


def get_remaining_work() -> float:
    """Return the number of operations left under `limit_work`, or infinity outside it."""
    counter = _work_counter.get()
    return counter.limit - counter.used if counter else math.inf


def require_work(operation_count: int) -> None:
    """Raise `WorkLimitError` unless `operation_count` more operations fit under the limit."""
    if (counter := _work_counter.get()) and (total := counter.used + operation_count) > counter.limit:
        raise WorkLimitError(
            f"one update would take about {total:.1e} operations or more, and the work limit is {counter.limit:.1e}"
        )


def charge_work(operation_count: int) -> None:
    """Count `operation_count` operations against the limit. Raises `WorkLimitError` if they exceed it."""
    require_work(operation_count)
    if counter := _work_counter.get():
        counter.used += operation_count
