from contextlib import contextmanager

from hinstream.state.compute.memory import USABLE_FRACTION, measure_memory, release_unused_memory, set_memory_limit
from support.events import make_edge

MEBIBYTE = 1 << 20
HUB_PATH, COAUTHOR_PATH = "author-paper-author-paper-author", "author-paper-author"
COAUTHOR_EVENTS = [make_edge("author:x", "paper:1"), make_edge("author:y", "paper:1")]


def create_hub_events(author_count):
    return [make_edge(f"author:{number}", "paper:hub") for number in range(author_count)]


@contextmanager
def limit_available_memory(mebibytes):
    """Set the limit so that guarded work has `mebibytes` beyond what the test process already uses."""
    release_unused_memory()
    set_memory_limit(int((measure_memory()[0] + mebibytes * MEBIBYTE) / USABLE_FRACTION))
    try:
        yield
    finally:
        set_memory_limit(None)
