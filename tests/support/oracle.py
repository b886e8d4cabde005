"""A reference implementation, which recomputes all state from a list of events whose `ts` is in seconds."""

from collections import Counter, defaultdict
from datetime import datetime

import numpy as np

from hinstream.state import MetaPath


def get_identity(event):
    if event["kind"] == "edge":
        return "edge", event.get("rel"), event.get("src"), event.get("dst"), event.get("record")
    return event["kind"], event["node"], *([event.get("field", "text")] if event["kind"] == "text" else [])


def compute_active_events(events, retain=None):
    """Return the winning event of each active identity. `retain` maps a relation, or `default`, to seconds."""
    latest = {}
    for arrival, event in enumerate(events):
        key, rank = get_identity(event), (event["ts"], arrival)
        if key not in latest or rank > latest[key][0]:
            latest[key] = rank, event
    event_time = max((event["ts"] for event in events if event["kind"] != "label"), default=None)
    deletes = {}
    for arrival, event in enumerate(events):
        if event.get("op") == "delete":
            deletes[get_identity(event)] = max(deletes.get(get_identity(event), ()), (event["ts"], arrival))
    active_events = {}
    for key, (rank, event) in latest.items():
        covering = [("node", event.get(end)) for end in ("node", "src", "dst")]
        covering.append(("edge", None, None, None, event.get("record")))
        ttl = (retain or {}).get(event.get("rel"), (retain or {}).get("default"))
        expired = ttl is not None and event["kind"] != "label" and event["ts"] < event_time - ttl
        if event.get("op") != "delete" and not expired and all(deletes.get(cover, ()) < rank for cover in covering):
            active_events[key] = event
    return active_events


def normalize_events(events):
    """Return active or exported `events` in one comparable form."""

    def to_seconds(ts):
        return datetime.fromisoformat(ts).timestamp() if isinstance(ts, str) else ts

    return {
        get_identity(event): (
            *(event.get(name) for name in ("name", "attrs", "text", "label")),
            event.get("weight", 1),
            to_seconds(event.get("ts")),
        )
        for event in events
    }


def collect_nodes(active_events):
    return {event[end] for event in active_events.values() for end in ("node", "src", "dst") if end in event}


def count_words(active_events):
    counts = Counter()
    for event in active_events.values():
        if event["kind"] == "text":
            counts.update((event["node"], f"word:{word}") for word in event["text"].split())
    return dict(counts)


def count_words_by_class(active_events, node_type):
    counts = defaultdict(Counter)
    for (key, word), count in count_words(active_events).items():
        if key.startswith(f"{node_type}:") and ("label", key) in active_events:
            counts[word][active_events["label", key]["label"]] += count
    return counts


def compute_half_counts(active_events, path):
    """Return the half-path counts H of `path`, as {node: {middle: count}}."""
    path = MetaPath.parse(path) if isinstance(path, str) else path
    adjacency, degree = [], Counter()
    for event in active_events.values():
        if event["kind"] == "edge":
            src, dst, weight = event["src"], event["dst"], event.get("weight", 1)
            adjacency += [(src, dst, event["rel"], "out", weight), (dst, src, event["rel"], "in", weight)]
            degree.update([src, dst])
    for (key, word), count in count_words(active_events).items():
        adjacency += [(key, word, None, "out", count), (word, key, None, "in", count)]
        degree[word] += 1
    rows = {src: {src: 1.0} for src, *_ in adjacency}
    for step in path.get_half().steps:
        matrix = defaultdict(Counter)
        for src, dst, rel, direction, weight in adjacency:
            matches = (src.split(":")[0], dst.split(":")[0]) == (step.source, step.target)
            matches &= step.relation in (None, rel) and step.direction in ("both", direction)
            if matches and (path.max_degree is None or degree[dst] <= path.max_degree):
                matrix[src][dst] = matrix[src][dst] + weight if path.weighted else 1
        for start, row in rows.items():
            rows[start] = Counter()
            for middle, count in row.items():
                for end, weight in matrix[middle].items():
                    rows[start][end] += count * weight
    return {start: dict(row) for start, row in rows.items() if row}


def compute_pathsim_lists(active_events, path, top_k):
    """Return each node's `top_k` peers on `path`, as (peer, float32 score)."""
    rows = compute_half_counts(active_events, path)

    def compute_dot(x, y):
        return sum(count * rows[y].get(middle, 0) for middle, count in rows[x].items())

    lists = {}
    for x in rows:
        scores = [
            (y, np.float32(2 * compute_dot(x, y) / (compute_dot(x, x) + compute_dot(y, y)))) for y in rows if y != x
        ]
        ranked = sorted((pair for pair in scores if pair[1] > 0), key=lambda pair: (-pair[1], pair[0].encode()))
        if ranked:
            lists[x] = ranked[:top_k]
    return lists


def to_peer_pairs(peers):
    return [(peer["node"], np.float32(peer["score"])) for peer in peers]


def materialize_changelog(current, records, key=lambda record: (record.get("path"), record["node"])):
    """Apply the changelog `records` to `current`, asserting that each one changes it."""
    for record in records:
        content = {name: value for name, value in record.items() if name not in ("window", "previous")}
        if record.get("deleted"):
            assert current.pop(key(record), None) is not None, f"deletes a key that the feed never published: {record}"
        else:
            assert current.get(key(record)) != content, f"repeats the published value: {record}"
            current[key(record)] = content
    return current
