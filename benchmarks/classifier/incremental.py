"""Labels and accuracy after 1,000 windows, against a single window."""

import random
import time
from collections import defaultdict

import numpy as np
from networks import (
    LABELLED,
    build_classified_engine,
    build_label_events,
    get_node_type,
    measure_accuracy,
    read_events,
    read_split,
)

from hinstream.stream import Engine

NETWORKS = LABELLED
WINDOW_COUNT = 1000


def measure_network(name: str) -> str:
    events, (train, test) = read_events(name), read_split(name)
    reference = build_classified_engine(events, train)
    # Dated events keep their order and undated ones are shuffled. Each label comes with its node's event.
    if "ts" not in events[0]:
        random.Random(0).shuffle(events)
    labels, stream = {event["node"]: event for event in build_label_events(train)}, []
    for event in events:
        stream += [event, labels[event["node"]]] if event["kind"] == "node" and event["node"] in labels else [event]

    engine, history = Engine(classify=[get_node_type(train)], max_wait="1d"), defaultdict(list)
    start = time.process_time()

    def record_labels(windows: list) -> None:
        for window in windows:
            for node, label in zip(*window.classes.select(["node", "label"]).to_pydict().values(), strict=True):
                if label is not None and history[node][-1:] != [label]:
                    history[node].append(label)

    def compute_agreement() -> float:
        return np.mean(np.equal(*(e.view.classes()["label"].fill_null("").to_numpy() for e in (engine, reference))))

    for chunk in np.array_split(np.arange(len(stream)), WINDOW_COUNT):
        record_labels([*engine.send(stream[chunk[0] : chunk[-1] + 1]), *engine.close_window()])
    seconds = time.process_time() - start
    unconverged = f"{compute_agreement():.1%} equal, accuracy {measure_accuracy(engine, test):.2%}"
    record_labels(engine.flush())
    idle_window_count = sum(len(list(engine.tick())) for _ in range(10))
    flips = sum(len(labels) - 1 for labels in history.values()) / len(history)
    reversals = sum(a == b for labels in history.values() for a, b in zip(labels, labels[2:], strict=False)) / len(
        history
    )
    return (
        f"converged {compute_agreement():.2%} equal, accuracy {measure_accuracy(engine, test):.2%} against"
        f" {measure_accuracy(reference, test):.2%}; before convergence {unconverged}; {flips:.2f} flips per node,"
        f" {reversals:.2f} of them reversals;"
        f" {idle_window_count} windows once idle; {seconds:.0f} s"
    )
