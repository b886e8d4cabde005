"""Authors classified from the labels of 20 venues, against the area in which each one publishes most."""

from collections import Counter, defaultdict

from networks import build_classified_engine, read_events, read_labels

from hinstream.stream.evaluation import evaluate

NETWORKS = ["fourarea"]


def measure_network(name: str) -> str:
    events, venues = read_events(name), read_labels(name, "venues")
    area = {event["src"]: venues[event["dst"]] for event in events if event.get("rel") == "published_in"}
    areas = defaultdict(Counter)
    for event in events:
        if event.get("rel") == "writes":
            areas[event["src"]][area[event["dst"]]] += 1
    view, parts = build_classified_engine(events, venues, "author").view, []
    for min_paper_count in 1, 5:
        truth = {
            author: counts.most_common(1)[0][0]
            for author, counts in areas.items()
            if counts.total() >= min_paper_count and 2 * max(counts.values()) > counts.total()
        }
        parts.append(
            f"{evaluate(view, truth)['accuracy']:.1%} of {len(truth):,} authors with {min_paper_count} or more papers"
        )
    return "; ".join(parts)
