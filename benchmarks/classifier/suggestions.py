"""From 2% of the labels to 6% in four batches, chosen by `suggest` or at random: accuracy on held-out nodes."""

import random

import numpy as np
from networks import (
    LABELLED,
    build_classified_engine,
    build_label_events,
    draw_random_split,
    measure_accuracy,
    read_events,
)

from hinstream.stream import Engine
from hinstream.stream.explanations import suggest

NETWORKS = LABELLED
BATCH_COUNT = 4


def select_suggested(engine: Engine, pool: list[str], count: int) -> list[str]:
    allowed = set(pool)
    return [node for node in suggest(engine.view, 4 * count)["node"].to_pylist() if node in allowed][:count]


def select_randomly(engine: Engine, pool: list[str], count: int) -> list[str]:
    return random.Random(0).sample(pool, count)


def measure_network(name: str) -> str:
    """Both choose from one half of the unlabelled nodes and are scored on the other half."""
    events, scores = read_events(name), []
    for seed in range(1 if len(events) > 90_000 else 5):
        initial, remaining = draw_random_split(name, 0.02, seed)
        test = dict(list(remaining.items())[::2])
        for select_nodes in select_suggested, select_randomly:
            engine = build_classified_engine(events, initial)
            pool = {node: remaining[node] for node in remaining if node not in test}
            for _ in range(BATCH_COUNT):
                nodes = select_nodes(engine, list(pool), len(initial) // 2)
                engine.send(build_label_events({node: pool.pop(node) for node in nodes}))
                engine.flush()
            scores.append(measure_accuracy(engine, test))
    active, baseline = np.array(scores[::2]), np.array(scores[1::2])
    win_count = sum(active > baseline)
    return f"suggested {active.mean():.1%}, random {baseline.mean():.1%}; ahead in {win_count} of {len(active)} runs"
