"""Runs an algorithm's independent tasks on a Dask cluster."""

import logging
import operator
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...mining.batch.algorithm import Executor, map_on_threads, require_modules
from ...state import HinstreamError, UsageError

_CONNECT_TIMEOUT_SECONDS = 10

log = logging.getLogger(__name__)


@contextmanager
def open_executor(scheduler: str | None) -> Iterator[Executor]:
    """Yield an executor on the Dask cluster at `scheduler`, or with `None` on local threads.

    Raises `UsageError` for an invalid address, and `HinstreamError` if the connection fails.
    """
    if scheduler is None:
        yield map_on_threads
        return
    require_modules("a scheduler", "dask", ("distributed",))
    from distributed import Client

    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{scheduler!r} is not a valid scheduler address ({error}); write it as tcp://HOST:PORT"
        ) from None
    except OSError:
        raise HinstreamError(f"cannot connect to a Dask scheduler at {scheduler}") from None
    with client:
        if not client.nthreads():
            log.warning("The Dask cluster at %s has no workers; waiting for one.", scheduler)
        yield partial(_map_on_cluster, client)


def _map_on_cluster(client: Any, function: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
    from distributed import KilledWorker

    # `function` references the matrices. As a task's result it is sent to each worker once, and unlike scattered
    # data it is recomputed if that worker is lost.
    remote_function = client.submit(pickle.loads, pickle.dumps(function), pure=False)
    futures = [client.submit(operator.call, remote_function, item, pure=False) for item in items]
    try:
        for future in futures:
            yield future.result()
    except ImportError as error:
        raise HinstreamError(f"a Dask worker lacks {error.name}; install this hinstream on every worker") from None
    except KilledWorker:
        raise HinstreamError("one task killed several Dask workers; they may need more memory") from None
    except CancelledError, OSError:
        raise HinstreamError(f"lost the connection to the Dask scheduler at {client.scheduler.address}") from None
