import json
import random
import time
from pathlib import Path

import pytest

from hinstream.stream.inputs.python_input import PythonInput

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"


def require_shared_data(name):
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"the data set {name} is missing from {SHARED_DATA}")
    return SHARED_DATA / name


def make_node(key, **fields):
    return {"kind": "node", "node": key, **fields}


def make_edge(src, dst, rel="writes", **fields):
    return {"kind": "edge", "rel": rel, "src": src, "dst": dst, **fields}


def make_text(key, words, **fields):
    return {"kind": "text", "node": key, "text": words, **fields}


def make_label(key, name, **fields):
    return {"kind": "label", "node": key, "label": name, **fields}


def make_delete(event, **fields):
    return {**event, "op": "delete", **fields}


def write_events(path, events, mode="w"):
    with path.open(mode, encoding="utf-8") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)
    return path


class ManualClock:
    """A clock that a test advances by assigning `now`."""

    def __init__(self, now=1_700_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


WORDS = ["graph", "query", "neural", "index", "kernel", "stream", "über", "join"]
WEIGHTS = [1, 1, 1, 2, 0.1, 0.2, 0.3, 1e-9, 1e9]


def generate_random_events(seed, count=300, size=8, distinct_times=True, weights=WEIGHTS):
    """Return events of every kind over a few nodes, so that identities collide often. Times are ascending seconds."""
    rng = random.Random(seed)

    def pick_node(kind):
        number = rng.randrange(3 if kind == "venue" else size)
        # Ids that share their first eight bytes, and some that JSON must escape.
        return f"{kind}:{['', 'same-prefix-', 'é', chr(34)][number % 4]}{number}"

    def pick_edge():
        rel, src, dst = rng.choice(
            [
                *[("writes", "author", "paper")] * 3,
                *[("in", "paper", "venue"), ("cites", "paper", "paper"), ("reviewed_by", "paper", "author")],
                # One relation may lead to several types.
                ("in", "paper", "author"),
            ]
        )
        event = make_edge(pick_node(src), pick_node(dst), rel, weight=rng.choice(weights))
        return event | {"record": f"r{rng.randrange(4)}"} if rng.random() < 0.25 else event

    generators = [
        (40, pick_edge),
        (12, lambda: make_delete(pick_edge())),
        (1, lambda: make_delete({"kind": "edge", "record": f"r{rng.randrange(4)}"})),
        (4, lambda: make_node(pick_node("author"), name=rng.choice(WORDS), attrs={"n": rng.randrange(3)})),
        (3, lambda: make_delete(make_node(pick_node(rng.choice(["author", "paper", "venue"]))))),
        (
            12,
            lambda: make_text(
                pick_node("paper"), " ".join(rng.choices(WORDS, k=rng.randrange(5))), field=rng.choice("ab")
            ),
        ),
        (3, lambda: make_delete({"kind": "text", "node": pick_node("paper"), "field": rng.choice("ab")})),
        (6, lambda: make_label(pick_node(rng.choice(["paper", "paper", "author"])), rng.choice(["db", "ml", "ir"]))),
        (2, lambda: make_delete({"kind": "label", "node": pick_node("paper")})),
    ]
    chosen = rng.choices([make for _, make in generators], [weight for weight, _ in generators], k=count)
    return [make() | {"ts": 1000 + (index if distinct_times else index // 10)} for index, make in enumerate(chosen)]


def shuffle_locally(events, seed, max_distance):
    """Return `events` with each one moved by up to `max_distance` positions."""
    rng = random.Random(seed)
    return [event for _, event in sorted(enumerate(events), key=lambda pair: pair[0] + rng.uniform(0, max_distance))]


def split_randomly(events, seed, max_size=40):
    rng, index = random.Random(seed), 0
    while index < len(events):
        yield events[index : (index := index + rng.randint(1, max_size))]


def make_batch(events):
    return PythonInput().convert_events(events, time.time_ns() // 1000, None)
