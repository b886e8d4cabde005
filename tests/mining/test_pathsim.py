import random
from itertools import pairwise

import numpy as np
import pytest

from hinstream.state import NotFoundError, UsageError
from hinstream.stream import Engine
from support import oracle
from support.events import ManualClock, make_delete, make_edge, make_node

TOY = {"A5": (2, 1, 0, 0), "A3": (50, 20, 0, 0), "A4": (2, 0, 1, 0), "A2": (2, 1, 0, 0), "A1": (0, 0, 1, 1)}
PATH = "author-venue-author"


def create_toy_engine(**settings):
    engine = Engine(clock=ManualClock(), **settings)
    for name, papers in TOY.items():
        engine.send([make_node(f"author:{name.lower()}", name=name)])
        engine.send(make_edge(f"author:{name.lower()}", f"venue:{v}", weight=n) for v, n in enumerate(papers) if n)
    engine.flush()
    return engine


@pytest.mark.parametrize("live_paths", [[PATH], []])
def test_scores_equal_example_of_pathsim_paper(live_paths):
    peers = create_toy_engine(similar=live_paths).view.similar("A5", PATH)
    assert peers["name"].to_pylist() == ["A2", "A4", "A3"]
    assert peers["score"].to_pylist() == pytest.approx([1, 0.8, 0.0826], abs=1e-4)


def test_query_returns_more_peers_than_live_top_k():
    assert len(create_toy_engine(similar=[PATH], top_k=1).view.similar("A5", PATH, top_k=5)) == 3


def test_deleted_fractional_weights_leave_no_stale_peer():
    engine = Engine(similar=[PATH], clock=ManualClock())
    parts = [make_edge("author:a", "venue:v", record=weight, weight=float(weight)) for weight in ("0.1", "0.2")]
    for event in [make_edge("author:b", "venue:v"), make_edge("author:a", "venue:w"), *parts, *map(make_delete, parts)]:
        engine.send([event])
        (window,) = engine.flush()
    assert sorted(window.similar["deleted"].to_pylist()) == [True, True]
    assert len(engine.view.materialize_similar()) == 0


def test_single_node_query_does_not_build_commuting_matrix():
    """The product of these 200,000 authors would have 4e10 entries."""
    engine = Engine(clock=ManualClock())
    engine.send(f'{{"kind":"edge","rel":"r","src":"author:{n}","dst":"venue:hub"}}' for n in range(200_000))
    engine.flush()
    assert engine.view.similar("author:7", PATH, 3)["node"].to_pylist() == ["author:0", "author:1", "author:10"]


def test_live_path_waits_for_its_types_and_expands_initials_once():
    engine = Engine(similar=["AVA", "author-paper-author"], clock=ManualClock())
    assert set(engine.view.stats()["waiting"]) == {"AVA", "author-paper-author"}
    engine.send([make_edge("author:a", "venue:v"), make_edge("author:b", "venue:v")])
    assert engine.flush()[0].similar["path"].to_pylist() == [PATH] * 2
    engine.send([make_edge("actor:x", "venue:v"), make_edge("author:c", "venue:v")])
    assert len(engine.flush()[0].similar) == 3
    assert list(engine.view.stats()["waiting"]) == ["author-paper-author"]


@pytest.mark.parametrize(
    ("key", "path", "error", "cause"),
    [
        ("author:zed", PATH, NotFoundError, "no node with the id or name 'author:zed'"),
        ("autor:a5", PATH, NotFoundError, "did you mean 'author'"),
        ("A5", "author-veneu-author", NotFoundError, "did you mean 'venue'"),
        ("A5", "author-[wrote]-venue-[wrote]-author", NotFoundError, "did you mean 'writes'"),
        ("venue:0", PATH, UsageError, "not of the type 'author'"),
        ("Duplicate", PATH, UsageError, "2 nodes are named 'Duplicate'; give one of author:x, author:y"),
    ],
)
def test_invalid_query_error_names_its_cause(key, path, error, cause):
    engine = create_toy_engine()
    engine.send([make_node("author:x", name="Duplicate"), make_node("author:y", name="Duplicate")])
    engine.flush()
    with pytest.raises(error, match=cause):
        engine.view.similar(key, path)


@pytest.mark.parametrize("seed", range(4))
def test_lists_copied_between_identical_rows_remain_exact(seed):
    rng = random.Random(seed)
    edges = [
        make_edge(f"author:{rng.randrange(150)}", f"venue:{rng.randrange(4)}", weight=rng.choice([1, 1, 2]))
        for _ in range(200)
    ]
    events = [event | {"ts": index} for index, event in enumerate([*edges, *map(make_delete, rng.sample(edges, 90))])]
    engine, materialized = Engine(similar=[PATH], top_k=2, clock=ManualClock()), {}
    for start, end in pairwise([0, 200, 230, 260, 290]):
        engine.send(events[start:end])
        oracle.materialize_changelog(materialized, engine.flush()[0].similar.to_pylist())
        lists = {key: oracle.to_peer_pairs(record["similar"]) for (_, key), record in materialized.items()}
        assert lists == oracle.compute_pathsim_lists(oracle.compute_active_events(events[:end]), PATH, 2)


@pytest.mark.parametrize(("venues", "weights"), [(5, [1, 2, 3, 30]), (200, [1, 1, 4]), (12, [0.25, 1.5, 5000])])
def test_lists_pruned_by_norm_equal_full_product(venues, weights):
    rng = np.random.default_rng(venues)
    half = rng.choice(weights, (2000, venues)) * (rng.random((2000, venues)) < 3 / venues)
    engine = Engine(similar=[PATH], top_k=5, clock=ManualClock())
    engine.send(make_edge(f"author:{a:04}", f"venue:{v}", weight=half[a, v]) for a, v in np.argwhere(half))
    products = (half @ half.T).astype(float)
    scores = (2 * products / np.maximum(np.add.outer(products.diagonal(), products.diagonal()), 1e-9)).astype("f")
    np.fill_diagonal(scores, 0)
    top_rows = np.argsort(-scores, axis=1, kind="stable")[:, :5]
    expected = {
        f"author:{a:04}": [(f"author:{b:04}", scores[a, b]) for b in top_rows[a] if scores[a, b]]
        for a in np.flatnonzero(scores.any(axis=1))
    }
    records = engine.flush()[0].similar.to_pylist()
    assert {row["node"]: [(peer["node"], peer["score"]) for peer in row["similar"]] for row in records} == expected


def test_paths_distinguish_relations_after_ids_exceed_one_byte():
    engine, views = Engine(clock=ManualClock()), []
    for numbers in range(100), range(100, 400):
        engine.send(make_edge(f"author:{side}{n}", "venue:v", f"r{n}") for n in numbers for side in "ab")
        engine.flush()
        views.append(engine.view)
    for view, number in (views[0], 5), (views[1], 5), (views[1], 133), (views[1], 261):
        peers = view.similar(f"author:a{number}", f"author-[r{number}]-venue-[r{number}]-author")
        assert peers["node"].to_pylist() == [f"author:b{number}"]
    assert len(views[1].stats()["edges"]) == len({event["rel"] for event in views[1].export()}) == 400


def test_deleted_node_leaves_no_key_prefix():
    engine = Engine(similar=["author-paper-author"])
    live_prefixes = []
    for events in (
        [make_edge("author:secret12", "paper:1"), make_edge("author:b", "paper:1")],
        [make_delete(make_node("author:secret12"))],
    ):
        engine.send(events)
        engine.flush()
        live_prefixes.append(
            engine.view.state.paths["author-paper-author"]
            .get_stored_attributes()["key_prefixes"]
            .to_array()
            .astype(">u8")
            .tobytes()
        )
    assert [b"secret12" in prefixes for prefixes in live_prefixes] == [True, False]
