"""The process's memory limit, and allocation of long-lived arrays."""

import ctypes
import errno
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from ..common.address_space import get_address_space_limit
from ..common.query_limits import ResourceLimitError
from .arrays import Array

USABLE_FRACTION = 0.85
"""Guarded work may fill this fraction of the limit. The rest is for unguarded, small allocations."""
MIN_CHECKED_BYTES = 16 << 20
"""Smaller requests are granted without a system call."""

_MIN_MAPPED_BYTES = 4 << 20
_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

# Only glibc has this, and only glibc needs it: it retains the heap fragments of numpy's temporary arrays.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda padding: None)
_configured_limit: int | None = None
_guarded_state: ContextVar[str | None] = ContextVar("guarded_state", default=None)


class MemoryLimitError(ResourceLimitError):
    """An allocation was rejected because it would exceed the memory limit."""


def set_memory_limit(byte_count: int | None) -> None:
    """Limit this process to `byte_count`; `None` restores the default. The system's limits still apply."""
    global _configured_limit
    _configured_limit = byte_count


def get_total_memory_limit() -> int:
    """Return the minimum of all limits, without subtracting the used address space from `RLIMIT_AS`."""
    return min(filter(None, (_configured_limit, _read_system_limit(), get_address_space_limit())))


def measure_memory() -> tuple[int, int]:
    """Return the bytes in use and the limit. Pages of mapped files do not count, as the system reclaims them."""
    import psutil

    memory, limit = psutil.Process().memory_info(), get_total_memory_limit()
    used = memory.rss - getattr(memory, "shared", 0)
    if address_space := get_address_space_limit():
        limit = min(limit, used + max(address_space - memory.vms, 0))
    return used, limit


def has_memory(byte_count: int) -> bool:
    """Return whether `byte_count` more bytes fit under the limit."""
    return byte_count < MIN_CHECKED_BYTES or byte_count <= get_available_memory(byte_count)


def get_available_memory(requested_bytes: int = 0) -> int:
    """Return the bytes that guarded work may allocate, first trimming the allocators if `requested_bytes` is more."""
    used, limit = measure_memory()
    if requested_bytes > limit * USABLE_FRACTION - used:
        release_unused_memory()
        used, limit = measure_memory()
    return int(limit * USABLE_FRACTION) - used


def require_memory(byte_count: int, description: str) -> None:
    """Raise `MemoryLimitError` unless `byte_count` more bytes fit. `description` is the subject of the message."""
    if not has_memory(byte_count):
        raise MemoryLimitError(
            f"{description} would need at least {format_size(byte_count)} of memory, and "
            f"{format_size(max(get_available_memory(), 0))} are available under the memory limit of "
            f"{format_size(get_total_memory_limit())}"
        )


def format_size(byte_count: float) -> str:
    """Format `byte_count` in whole mebibytes."""
    return f"{int(byte_count) >> 20:,} MB"


@contextmanager
def guard_state_growth(description: str) -> Iterator[None]:
    """Within the block, `allocate_zeros` calls `require_memory` with `description`. Only for discardable state."""
    token = _guarded_state.set(description)
    try:
        yield
    finally:
        _guarded_state.reset(token)


def allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros of `shape` and `dtype` for long-lived state. Raises `MemoryLimitError` or `MemoryError`.

    A large array gets its own mapping, so its unused capacity costs no memory and it does not fragment the heap.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _MIN_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    if description := _guarded_state.get():
        require_memory(size, description)
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
        raise MemoryError(f"cannot allocate {format_size(size)}") from None
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)


def release_unused_memory() -> None:
    """Return the free memory of Arrow's pool and of the C heap to the operating system."""
    pa.default_memory_pool().release_unused()
    _malloc_trim(0)


@cache
def _read_system_limit() -> int:
    """Return the minimum of the machine's memory and the limits of this process's cgroup and its ancestors."""
    limits, groups = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")], {PurePosixPath()}
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, group_name = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                group = PurePosixPath(group_name.lstrip("/"))
                groups |= {group, *group.parents}
    for group in groups:
        for path in _CGROUP_ROOT / group / "memory.max", _CGROUP_ROOT / "memory" / group / "memory.limit_in_bytes":
            with suppress(OSError, ValueError):
                limits.append(int(path.read_text()))
    return min(limits)
