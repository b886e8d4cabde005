"""A synthetic network with planted classes, and an engine that has classified it."""

import random

from hinstream.stream import Engine
from support.events import ManualClock, make_edge, make_label, make_text


def generate_communities(seed=0, papers=300, classes=3, links=0.8, words=0.5, labelled=0.15):
    """Return events and the true classes. `links` and `words` are the probabilities that one is within the class."""
    rng, truth = random.Random(seed), {f"paper:{i}": f"c{i % classes}" for i in range(papers)}
    events = []

    def sample_index(i, size, probability):
        return rng.randrange(size // classes) * classes + (
            i % classes if rng.random() < probability else rng.randrange(classes)
        )

    for i, (paper, name) in enumerate(truth.items()):
        events.append(make_text(paper, " ".join(f"w{sample_index(i, 40 * classes, words)}" for _ in range(5))))
        events += [
            make_edge(f"author:{sample_index(i, papers // 2, links)}", paper),
            make_edge(paper, f"paper:{sample_index(i, papers, links)}", "cites"),
        ]
        if i // classes % round(1 / labelled) == 0:
            events.append(make_label(paper, name))
    return events, truth


def create_classified_engine(events, classify="paper", **settings):
    """Return an engine with `settings` that has processed `events`."""
    engine = Engine(classify=classify, clock=ManualClock(), **settings)
    engine.send(events)
    engine.flush()
    return engine


def get_predictions(engine, column="label"):
    """Return `column` for each node without an observed label."""
    return {row["node"]: row[column] for row in engine.view.classes().to_pylist() if not row["given"]}


def compute_accuracy(engine, truth):
    """Return the fraction of the predictions of `engine` that equal `truth`."""
    labels = get_predictions(engine)
    return sum(labels[node] == truth[node] for node in labels) / len(labels)
