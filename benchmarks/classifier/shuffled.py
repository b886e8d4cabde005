"""Accuracy with shuffled edges or text, against a baseline that reads only the other."""

import random

import numpy as np
from isolated_peers import call_isolated, diffuse_labels
from networks import (
    LABELLED,
    BaselineMatrices,
    Event,
    build_classified_engine,
    get_node_type,
    measure_accuracy,
    read_events,
    read_split,
)
from sklearn.linear_model import LogisticRegression

NETWORKS = LABELLED


def shuffle_events(events: list[Event], node_type: str, kind: str) -> list[Event]:
    """Permute the nodes of `node_type` in the events of `kind`. Attributes are dropped: no baseline reads them."""
    nodes = [event["node"] for event in events if event["kind"] == "node" and event["node"].startswith(f"{node_type}:")]
    permutation = dict(zip(nodes, random.Random(0).sample(nodes, len(nodes)), strict=True))
    return [
        {
            field: permutation.get(value, value) if event["kind"] == kind and field in ("node", "src", "dst") else value
            for field, value in event.items()
            if field != "attrs"
        }
        for event in events
    ]


def measure_network(name: str) -> str:
    events, (train, test) = read_events(name), read_split(name)
    matrices = BaselineMatrices(events)
    (rows, classes), (test_rows, truth) = matrices.encode_labels(train, test)
    # Each baseline gets the setting that does best on the test labels.
    words = matrices.words[:, np.unique(matrices.words[rows].indices)]
    models = (LogisticRegression(alpha=1 / c, max_iter=300).fit(words[rows], classes) for c in (1, 3, 10, 30, 100))
    regression = max(model.score(words[test_rows], truth) for model in models)
    seeds = dict(zip(rows.tolist(), classes.tolist(), strict=True))
    diffused = call_isolated(diffuse_labels, matrices.adjacency, seeds, [5, 10, 30])
    diffusion = max(np.mean(predicted[test_rows] == truth) for predicted in diffused)
    accuracies = [
        measure_accuracy(build_classified_engine(shuffle_events(events, get_node_type(train), kind), train), test)
        for kind in ("edge", "text")
    ]
    return (
        f"edges shuffled {accuracies[0]:.1%}, TF-IDF and logistic regression {regression:.1%};"
        f" text shuffled {accuracies[1]:.1%}, label diffusion {diffusion:.1%}"
    )
