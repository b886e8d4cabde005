"""Random streams in random batches: after every window, all incremental state equals a full recomputation."""

import numpy as np
import pytest

from hinstream.mining.similarity import query
from hinstream.state.compute.arrays import compute_row_indices
from hinstream.state.graph.keywords import MIN_KEYWORD_COUNT
from hinstream.stream import Engine
from hinstream.stream.model.settings import LivePath
from support import oracle
from support.events import ManualClock, generate_random_events, make_delete, shuffle_locally, split_randomly

PATHS = [
    "author-paper-author",
    "author-[writes>]-paper-venue-paper-[<writes]-author",
    "author-paper-word-paper-author",
    "paper-[cites>]-paper-[<cites]-paper",
    "paper-paper-paper",
    "word-paper-word",
    {"path": "venue-paper-author-paper-venue", "weights": False},
    {"path": "author-paper-paper-paper-author", "max_degree": 5},
    {"path": "paper-word-paper", "max_degree": 3},
]
RETENTIONS = [None, {"default": 60}, {"default": 40, "cites": 90}, {"writes": 30}]


def get_entries(network, matrix, rows, row_nodes=lambda rows: rows, column_nodes=lambda columns: columns):
    offsets, columns, values = matrix.get_rows(rows)
    keys = (
        network.nodes.get_keys(nodes).to_pylist()
        for nodes in (row_nodes(rows[compute_row_indices(offsets)]), column_nodes(columns))
    )
    actual = dict(zip(zip(*keys, strict=True), values.tolist(), strict=True))
    assert len(actual) == len(values)
    return actual


def transpose_entries(matrix):
    return {(column, row): value for (row, column), value in matrix.items()}


def check_network(view, active_events):
    network, stats = view.network, view.stats()
    assert oracle.normalize_events(view.export()) == oracle.normalize_events(active_events.values())
    slots = np.arange(network.nodes.size)
    words = oracle.count_words(active_events)
    existing = set(network.nodes.get_keys(slots[network.nodes.exists(slots)]).to_pylist())
    assert existing == oracle.collect_nodes(active_events) | {word for _, word in words}
    assert sum(stats["nodes"].values()) == len(oracle.collect_nodes(active_events))
    assert sum(stats["edges"].values()) == sum(key[0] == "edge" for key in active_events)
    assert get_entries(network, network.words.by_node, slots) == words
    assert get_entries(network, network.words.by_word, slots) == transpose_entries(words)

    offsets, _, neighbours, directed_relations = network.edges.adjacency.take(slots)
    endpoints = (network.nodes.get_keys(nodes).to_pylist() for nodes in (compute_row_indices(offsets), neighbours))
    entries = [
        (network.edges.relations.names[code // 2], code % 2, a, b)
        for code, a, b in zip(directed_relations, *endpoints, strict=True)
    ]
    edges = [key[1:4] for key in active_events if key[0] == "edge"]
    assert sorted(entries) == sorted([(rel, 0, a, b) for rel, a, b in edges] + [(rel, 1, b, a) for rel, a, b in edges])


def check_keywords(view, active_events):
    for node_type, keywords in view.network.keywords.items():
        counts = oracle.count_words_by_class(active_events, node_type)
        gini = {word: sum(n * n for n in row.values()) / row.total() ** 2 for word, row in counts.items()}
        words = np.flatnonzero(keywords.total.to_array())
        assert dict(zip(view.network.nodes.get_keys(words).to_pylist(), keywords.gini.take(words), strict=True)) == gini
        ranked = sorted(
            (-gini[word], -row.total(), word) for word, row in counts.items() if row.total() >= MIN_KEYWORD_COUNT
        )
        assert view.keywords(100, node_type)["word"].to_pylist() == [word.removeprefix("word:") for *_, word in ranked]


def check_paths(view, active_events, materialized):
    network = view.network
    for name, live in view.state.paths.items():
        counts, get_row_nodes = live.counts, live.counts.dense_index.node_by_index.take
        rows = oracle.compute_half_counts(active_events, counts.path)
        expected = {(x, middle): count for x, row in rows.items() for middle, count in row.items()}
        indices, slots = np.arange(counts.dense_index.slots.size), np.arange(network.nodes.size)
        assert get_entries(network, counts.half_counts.by_row, indices, row_nodes=get_row_nodes) == pytest.approx(
            expected, 1e-12, 0
        )
        by_column = get_entries(network, counts.half_counts.by_column, slots, column_nodes=get_row_nodes)
        assert by_column == pytest.approx(transpose_entries(expected), 1e-12, 0)
        lists = {
            x: oracle.to_peer_pairs(record["similar"]) for (path, x), record in materialized.items() if path == name
        }
        assert lists == oracle.compute_pathsim_lists(active_events, counts.path, live.top_k), name


@pytest.mark.parametrize("seed", range(24))
def test_every_window_matches_recomputation(seed):
    retain = RETENTIONS[seed % 4]
    events = generate_random_events(seed, 400, size=[6, 14, 30][seed % 3], distinct_times=seed % 5 > 0)
    events = shuffle_locally(events, seed, max_distance=[1, 30, 1000][seed // 4 % 3])
    durations = retain and {name: f"{seconds}s" for name, seconds in retain.items()}
    # Purging a label's tombstone would admit an older label, as labels never expire.
    engine = Engine(
        similar=PATHS, top_k=1 + seed % 3, retain=durations, remember_deletes="forever", clock=ManualClock()
    )
    sent, materialized, retained_views = [], {}, []
    for batch in split_randomly(events, seed):
        sent += batch
        for window in engine.send(batch) + engine.flush():
            oracle.materialize_changelog(materialized, window.similar.to_pylist())
        active_events = oracle.compute_active_events(sent, retain)
        check_network(engine.view, active_events)
        check_keywords(engine.view, active_events)
        check_paths(engine.view, active_events, materialized)
        retained_views.append((engine.view, active_events, dict(materialized)))

    for view, active_events, lists in retained_views[::5]:
        check_network(view, active_events)
        check_paths(view, active_events, lists)
        keys = sorted(oracle.collect_nodes(active_events))
        assert view.network.nodes.get_keys(view.network.nodes.find(keys)).to_pylist() == keys


@pytest.mark.parametrize("seed", range(6))
def test_long_lists_with_many_ties_stay_exact(seed):
    """There are more peers than a list's capacity, so that lists underflow and are recomputed."""
    events = generate_random_events(seed, 1500, size=70, weights=[1])
    engine = Engine(similar=PATHS[1:3], top_k=2, retain="400s", clock=ManualClock())
    sent, materialized = [], {}
    for number, batch in enumerate(split_randomly(events, seed, max_size=25)):
        sent += batch
        for window in engine.send(batch) + engine.flush():
            oracle.materialize_changelog(materialized, window.similar.to_pylist())
        if number % 8 == 0:
            check_paths(engine.view, oracle.compute_active_events(sent, {"default": 400}), materialized)


@pytest.mark.parametrize("seed", range(6))
def test_distinct_times_give_same_network_for_any_order_and_window_size(seed):
    events = [event for event in generate_random_events(seed) if seed % 2 or event["kind"] != "label"]
    retain = None if seed % 2 else {"default": 80}
    for max_distance, window in (1, "7s"), (40, "1m"), (1000, "1s"), (1000, None):
        engine = Engine(window=window, retain=retain and "80s", clock=ManualClock())
        engine.send(shuffle_locally(events, seed, max_distance))
        engine.flush()
        check_network(engine.view, oracle.compute_active_events(events, retain))


@pytest.mark.parametrize("seed", range(4))
def test_ad_hoc_path_query_matches_recomputation(seed):
    events = generate_random_events(seed, 600, size=25)
    engine = Engine(clock=ManualClock())
    engine.send(events)
    engine.flush()
    for path in PATHS[:6]:
        expected = oracle.compute_pathsim_lists(oracle.compute_active_events(events), path, 4)
        assert expected
        for key, peers in expected.items():
            assert oracle.to_peer_pairs(engine.view.similar(key, path, 4).to_pylist()) == peers


@pytest.mark.parametrize("seed", range(4))
def test_pruned_query_on_overwritten_view_matches_recomputation(seed, monkeypatch):
    monkeypatch.setattr(query, "_FIRST_CHUNK_SIZE", 2)
    monkeypatch.setattr(query, "_MIN_PRUNED_EDGE_COUNT", 0)
    events = generate_random_events(seed, 1200, size=40, weights=[1, 1, 2, 0.25])
    engine = Engine(clock=ManualClock())
    engine.send(events)
    engine.flush()
    view = engine.view
    engine.send(make_delete(event | {"ts": 10**6}) for event in [e for e in view.export() if "src" in e][::40])
    engine.flush()
    assert view.network.edges.adjacency.pools[0].is_overwritten
    for setting in PATHS:
        path = (LivePath(setting) if isinstance(setting, str) else LivePath(**setting)).parse_path({})
        for key, peers in list(oracle.compute_pathsim_lists(oracle.compute_active_events(events), path, 2).items())[
            ::2
        ]:
            actual, scores = query.find_top_peers(view.network, path, view.find_slot(key), 2)
            assert list(zip(view.network.nodes.get_keys(actual).to_pylist(), scores.tolist(), strict=True)) == peers
