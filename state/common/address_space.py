"""The limit on address space (`ulimit -v`). Import this before pyarrow, whose allocator it configures."""

import os
import resource


def get_address_space_limit() -> int | None:
    """Return the soft `RLIMIT_AS` in bytes, or `None` if it is unlimited."""
    soft_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if soft_limit == resource.RLIM_INFINITY else soft_limit


# Arrow's mimalloc reserves address space 1 GiB at a time and never returns it, which counts against the limit.
if get_address_space_limit():
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
