import io
import random
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.sparse import load_npz

from hinstream.mining.features import census
from hinstream.mining.features.subgraphs import Subgraphs, get_count_matrix
from hinstream.state import UsageError
from support.events import make_edge, make_node, make_text
from support.snapshots import build_snapshot, get_bibliography_snapshot


def fit_subgraphs(pairs, previous=None, **settings):
    snapshot = build_snapshot([make_edge(a, b, "link") for a, b in pairs])
    return Subgraphs(**{"hubs": 0, "mask_root": False} | settings).fit(snapshot, previous=previous)


def get_counts_by_root(result):
    names = result["columns"]["subgraph"].to_pylist()
    return {
        row["node"]: {names[column]: count for column, count in zip(row["columns"], row["counts"], strict=True)}
        for row in result["features"].to_pylist()
    }


def format_subgraph(edges, root=None):
    def get_label(key):
        return "*" if key == root else key.partition(":")[0]

    blocks = []
    for key in {key for pair in edges for key in pair}:
        neighbour_counts = Counter(get_label(b if a == key else a) for a, b in edges if key in (a, b))
        blocks.append(
            f"{get_label(key)}({', '.join(f'{n} {t}' if n > 1 else t for t, n in sorted(neighbour_counts.items()))})"
        )
    return " ".join(sorted(blocks))


def count_by_brute_force(pairs, root, e_max, d_max, mask):
    """Count every edge set in which each edge has an end that `root` reaches without passing through a hub."""
    degree, counts = Counter(key for pair in pairs for key in pair), Counter()
    for size in range(1, e_max + 1):
        for edges in combinations(pairs, size):
            reached = {root}
            for _ in edges:
                reached |= {key for pair in edges if reached & {*pair} for key in pair if degree[key] <= d_max}
            if all(reached & {*pair} for pair in edges):
                counts[format_subgraph(edges, root if mask else None)] += 1
    return counts


def build_clique(size):
    return list(combinations([f"n:{number}" for number in range(size)], 2))


@pytest.mark.parametrize("seed", range(24))
def test_counts_equal_brute_force(seed):
    rng = random.Random(seed)
    keys = [f"{rng.choice('abc'[: 1 + seed % 3])}:{number}" for number in range(rng.randint(5, 8))]
    pairs = rng.sample(list(combinations(keys, 2)), rng.randint(6, 10))
    e_max, d_max, mask = rng.choice([3, 5, 6]), rng.choice([2, 3, 4, 99]), rng.random() < 0.5
    for root, counts in get_counts_by_root(fit_subgraphs(pairs, e_max=e_max, d_max=d_max, mask_root=mask)).items():
        assert counts == count_by_brute_force(pairs, root, e_max, d_max, mask)


def test_triangle_and_four_clique_have_the_known_counts():
    triangle = {"n(n) n(n)": 2, "n(2 n) n(n) n(n)": 3, "n(2 n) n(2 n) n(2 n)": 1}
    assert get_counts_by_root(fit_subgraphs(build_clique(3)))["n:0"] == triangle
    assert [get_count_matrix(fit_subgraphs(build_clique(4), e_max=size))[[0]].sum() for size in range(1, 7)] == [
        3,
        12,
        31,
        46,
        52,
        53,
    ]


def test_tailed_triangle_and_square_with_a_leaf_share_a_string():
    def list_largest_subgraphs(edge_list):
        result = fit_subgraphs([(f"n:{a}", f"n:{b}") for a, b in edge_list.split()])
        return [row["subgraph"] for row in result["columns"].to_pylist() if row["edges"] == 5]

    assert (
        list_largest_subgraphs("01 12 20 23 34")
        == list_largest_subgraphs("01 12 23 30 34")
        == ["n(2 n) n(2 n) n(2 n) n(3 n) n(n)"]
    )


def test_directions_parallel_edges_and_loops_are_ignored():
    assert get_counts_by_root(fit_subgraphs([*build_clique(3), ("n:1", "n:0"), ("n:2", "n:2")])) == get_counts_by_root(
        fit_subgraphs(build_clique(3))
    )


def test_root_above_the_work_limit_keeps_exact_counts_of_smaller_sizes():
    pairs = [("hub:0", f"leaf:{number}") for number in range(9)] + [("leaf:a", "leaf:b")]
    result = fit_subgraphs(pairs, work_limit=40, d_max=3)
    assert get_counts_by_root(result)["hub:0"] == count_by_brute_force(pairs, "hub:0", 3, 3, mask=False)
    assert result["features"]["edges"].to_pylist() == [3] + [5] * 11
    assert result.metrics["limited"] == 1
    assert "1 of 12 roots hit the work limit" in result.notes[0]


def test_top_tenth_by_degree_are_hubs():
    star = [("n:hub", f"n:{number}") for number in range(12)]
    result = fit_subgraphs(star, hubs=0.1)
    assert (result.metrics["hubs"], get_counts_by_root(result)["n:0"]) == (1, {"n(n) n(n)": 1})


def test_census_resumes_after_a_full_hash_table_without_losing_counts(monkeypatch):
    algorithm = Subgraphs(e_max=3)
    expected = algorithm.fit(get_bibliography_snapshot())
    monkeypatch.setattr(census, "_INITIAL_CAPACITY", 2)
    assert algorithm.fit(get_bibliography_snapshot()).tables == expected.tables


def test_rerun_keeps_its_columns_and_the_file_contains_the_matrix():
    first = fit_subgraphs([("b:0", "c:0"), ("c:0", "c:1")])
    second = fit_subgraphs(pairs := [("a:0", "b:0"), ("b:0", "c:0")], previous=first)
    assert second["columns"]["subgraph"].to_pylist()[:3] == first["columns"]["subgraph"].to_pylist()
    assert get_counts_by_root(second) == get_counts_by_root(fit_subgraphs(pairs))
    second.files["features.npz"](file := io.BytesIO())
    assert np.array_equal(load_npz(io.BytesIO(file.getvalue())).toarray(), get_count_matrix(second).toarray())


def test_types_setting_selects_the_graph_and_may_include_words():
    snapshot = build_snapshot([make_edge("a:0", "b:0"), make_text("a:0", "graph"), make_node("a:alone")])
    result = Subgraphs(roots=("a",), types=("a", "word")).fit(snapshot)
    assert get_counts_by_root(result) == {"a:0": {"*(word) word(*)": 1}, "a:alone": {}}
    with pytest.raises(UsageError, match="among --types"):
        Subgraphs(roots=("b",), types=("a", "word")).fit(snapshot)


def test_most_informative_subgraphs_separate_the_types_and_charts_match_their_names():
    result = Subgraphs(e_max=4, roots=("author", "venue"), sample=9).fit(get_bibliography_snapshot())
    for chart in result.pictures[0].parts:
        keys = [f"{get_label}:{index}" for index, get_label in enumerate(chart.labels)]
        assert format_subgraph([(keys[a], keys[b]) for a, b in chart.edges]) == chart.caption
    pairs = [(f"a:{n}", f"c:{n}") for n in range(4)] + [(f"b:{n}", f"d:{n}") for n in range(4)]
    pairs += [("a:0", "e:0"), ("b:0", "e:1")]
    result = fit_subgraphs(pairs, roots=("a", "b"), e_max=1, mask_root=True)
    assert result["columns"]["telling"].to_pylist() == pytest.approx([1, 1, 0], abs=1e-5)
