"""Small networks for batch algorithms."""

import random
from functools import cache

import pyarrow.compute as pc

from hinstream.state import Snapshot
from hinstream.stream import Engine
from hinstream.stream.evaluation import read_truth
from support.events import make_edge, make_label, make_node, make_text, require_shared_data

AREAS = {
    "db": ["query", "index", "join", "storage", "transaction"],
    "ir": ["search", "ranking", "document", "relevance", "crawl"],
    "ml": ["neural", "kernel", "gradient", "bayes", "margin"],
}


def build_snapshot(events):
    engine = Engine()
    engine.send(events)
    engine.flush()
    assert not engine.view.stats()["rejected"]
    return Snapshot(engine.view.network)


def get_area(key):
    """Return the planted area of one of `generate_bibliography`'s nodes."""
    return key.partition(":")[2][:2]


def generate_bibliography(papers=240, seed=0):
    """Three areas with 3 venues and 15 authors each (`venue:db0`, `author:ml14`, `paper:ir7`), from 2000 to 2011.

    Edges are `writes`, `published_in` and `cites`; about a tenth leave their area. Papers have text, authors have
    names and attributes, and a third of both have labels.
    """
    rng, events, earlier = random.Random(seed), [], {area: [] for area in AREAS}

    def pick_area(area):
        return area if rng.random() < 0.9 else rng.choice(list(AREAS))

    for area in AREAS:
        for number in range(15):
            attrs = {"country": f"{area}land" if number % 4 else "elsewhere", "age": 30 + number}
            events.append(make_node(f"author:{area}{number}", name=f"{area.title()} Author {number}", attrs=attrs))
            if number % 3 == 0:
                events.append(make_label(f"author:{area}{number}", area))
    for number in range(papers):
        area, ts = list(AREAS)[number % 3], f"{2000 + number * 12 // papers}-{1 + number % 12:02}-15"
        paper = f"paper:{area}{number // 3}"
        events.append(
            make_text(paper, " ".join(["method", *(rng.choice(AREAS[pick_area(area)]) for _ in range(5))]), ts=ts)
        )
        events.append(make_edge(paper, f"venue:{pick_area(area)}{rng.randrange(3)}", "published_in", ts=ts))
        events += [
            make_edge(f"author:{pick_area(area)}{rng.randrange(15)}", paper, ts=ts) for _ in range(rng.randint(1, 3))
        ]
        cited = [rng.choice(pool) for _ in range(3) if (pool := earlier[pick_area(area)])]
        events += [make_edge(paper, other, "cites", ts=ts) for other in cited]
        if number // 3 % 3 == 0:
            events.append(make_label(paper, area, ts=ts))
        earlier[area].append(paper)
    return events


@cache
def get_bibliography_snapshot():
    return build_snapshot(generate_bibliography())


# Papers in SIGMOD, VLDB, ICDM and KDD, from Sun et al., VLDB 2011.
TOY = {"A5": (2, 1, 0, 0), "A3": (50, 20, 0, 0), "A4": (2, 0, 1, 0), "A2": (2, 1, 0, 0), "A1": (0, 0, 1, 1)}


def make_toy_events():
    return [
        make_edge(f"author:{author}", f"venue:{venue}", weight=count)
        for author, counts in TOY.items()
        for venue, count in zip(["SIGMOD", "VLDB", "ICDM", "KDD"], counts, strict=True)
        if count
    ]


@cache
def load_fourarea():
    """Return the DBLP four-area network, and each venue's area."""
    engine = Engine()
    list(engine.read(require_shared_data("fourarea.jsonl.gz")))
    return Snapshot(engine.view.network), read_truth(require_shared_data("fourarea.venues.csv"))


def select_rows_of_type(table, node_type):
    return table.filter(pc.field("type") == node_type).to_pylist()
