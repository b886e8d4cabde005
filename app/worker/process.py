"""The interpreter settings of a worker's process. A worker that runs on another thread than the main one sets none."""

import gc

# The command line applies it. A query releases the GIL at each array operation, and by default would wait 5 ms each
# time to reacquire it.
SWITCH_INTERVAL_SECONDS = 0.0002


def freeze_heap() -> None:
    """Exclude the loaded libraries' objects from full collections, which block every query while they run."""
    gc.freeze()
