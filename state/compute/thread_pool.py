"""The shared thread pool for kernels, which run without the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

THREAD_COUNT = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)

_pool = ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="kernel")


def run_in_parallel[Output](tasks: Sequence[Callable[[], Output]]) -> list[Output]:
    """Run `tasks` concurrently and return their results in order.

    The calling thread runs the first task and any that the pool has not started, so nested calls cannot deadlock.
    """
    queued = [(task, _pool.submit(task)) for task in tasks[1:]]
    return [task() for task in tasks[:1]] + [task() if future.cancel() else future.result() for task, future in queued]
