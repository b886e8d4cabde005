"""A million windows of one event, which take over an hour."""

import time
from collections.abc import Iterator
from itertools import islice

from harness import MILLION
from memory import read_resident_bytes
from shapes import APA, generate_edges

from hinstream.stream import Engine

REPORT_INTERVAL, SEND_CHUNK_SIZE = 100_000, 1000


def measure() -> Iterator[str]:
    engine = Engine(window="1s", max_wait="1d", classify=["paper"], similar=[APA])
    events = generate_edges(MILLION)
    for _ in range(MILLION // REPORT_INTERVAL):
        start = time.process_time()
        for _ in range(REPORT_INTERVAL // SEND_CHUNK_SIZE):
            engine.send(islice(events, SEND_CHUNK_SIZE))
        each = (time.process_time() - start) / REPORT_INTERVAL * 1000
        window_count, megabytes = engine.view.stats()["windows"], read_resident_bytes() / 1e6
        yield f"to window {window_count:,}: {each:.1f} CPU ms each, {megabytes:.0f} MB"
