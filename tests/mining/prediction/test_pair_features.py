"""Pair features and the temporal split, compared with dense products."""

from functools import reduce
from itertools import pairwise, product

import numpy as np
import pytest
from scipy.sparse import csr_array, random_array

from hinstream.mining.linalg.sparse_products import multiply_top_k, to_compact_csr
from hinstream.mining.prediction.pairs import sample_pairs
from hinstream.mining.supervised import pair_features
from hinstream.mining.supervised.pair_features import PathFeatures
from hinstream.mining.supervised.path_search import find_short_paths
from hinstream.mining.supervised.temporal_split import TimedLinks, TrainingGraph
from hinstream.state import HinstreamError
from hinstream.state.time.timestamps import parse_time_setting
from support.events import make_edge
from support.snapshots import build_snapshot, get_bibliography_snapshot


def create_sparse_matrix(rows, columns, seed):
    return to_compact_csr(random_array((rows, columns), density=0.3, rng=seed))


def divide_or_zero(numerator, denominator):
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=numerator > 0)


@pytest.mark.parametrize("sizes", [(6, 7), (6, 9, 7), (6, 2, 30, 7), (6, 30, 9, 2, 7)])
@pytest.mark.parametrize("round_trip", [False, True])
def test_four_measures_equal_those_of_the_full_product(sizes, round_trip):
    steps = [create_sparse_matrix(*shape, seed) for seed, shape in enumerate(pairwise(sizes))]
    steps += [to_compact_csr(step.T) for step in steps[::-1]] if round_trip else []
    counts = reduce(np.matmul, [step.toarray().astype(float) for step in steps])
    row_sums, column_sums = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
    norms = np.diag(counts)[:, None] + np.diag(counts) if round_trip else row_sums + column_sums
    expected = [
        counts,
        divide_or_zero(2 * counts, norms),
        divide_or_zero(counts, row_sums),
        divide_or_zero(counts, row_sums) + divide_or_zero(counts, column_sums),
    ]
    rows, columns = np.random.default_rng(0).permutation([*np.ndindex(counts.shape)]).T
    actual = PathFeatures.from_steps([steps], [round_trip]).compute_values(rows, columns)
    assert actual == pytest.approx(np.column_stack([measure[rows, columns] for measure in expected]), rel=1e-4)


def test_hub_at_the_split_is_kept_and_hub_inside_a_half_is_skipped(monkeypatch):
    monkeypatch.setattr(pair_features, "_BASE_PATH_LIMIT", 0)
    size = 500
    groups = to_compact_csr(csr_array(np.column_stack([np.ones(size), np.arange(size) < 2])))
    round_trip_steps = [groups, to_compact_csr(groups.T)]
    actual = PathFeatures.from_steps([round_trip_steps, round_trip_steps * 2], [True, True])
    assert [path.skipped_hubs for path in actual.paths] == [0, 1]
    assert sum(half.nnz for half in actual.halves) < 2 * size
    assert actual.compute_values(np.array([0, 5]), np.array([1, 6]), ["count"]).tolist() == [[2, 2], [1, 0]]


@pytest.mark.parametrize("top_k", [1, 3, 50])
def test_top_products_are_the_largest_entries_that_are_not_excluded(top_k):
    left = create_sparse_matrix(20, 10, 1)
    right = create_sparse_matrix(10, 30, 2)
    excluded = create_sparse_matrix(20, 30, 3)
    # Rounded, so that there are ties.
    left.data, right.data = np.ceil(left.data * 2), np.ceil(right.data * 2)
    full_product = (left @ right).toarray() * (excluded.toarray() == 0)
    actual = multiply_top_k(left, right, top_k, excluded).toarray()
    assert (actual[actual > 0] == full_product[actual > 0]).all()
    assert (np.sort(actual)[:, -top_k:] == np.sort(full_product)[:, -top_k:]).all()
    assert np.count_nonzero(actual, axis=1).max() <= top_k


def test_link_time_is_the_earliest_time_of_a_complete_path():
    snapshot, first_times = get_bibliography_snapshot(), {}
    path = snapshot.path("author-paper-[cites>]-paper-author")
    reached = [(author, author, -np.inf) for author in range(snapshot.count_nodes("author"))]
    for step in path.steps:
        edges = snapshot.edges(step)
        reached = [
            (start, int(edges.dst[index]), max(time, edges.since[index]))
            for start, end, time in reached
            for index in np.flatnonzero(edges.src == end)
        ]
    for start, end, time in reached:
        if start != end:
            first_times[start, end] = min(time, first_times.get((start, end), time))
    links = TimedLinks.from_path(snapshot, path)
    assert dict(zip(zip(links.source, links.target, strict=True), links.time, strict=True)) == first_times


def test_target_path_through_a_hub_is_rejected():
    snapshot = build_snapshot([make_edge(f"author:{n}", "venue:all", ts=n) for n in range(5000)])
    with pytest.raises(HinstreamError, match="too many pairs"):
        TimedLinks.from_path(snapshot, snapshot.path("author-venue-author"))


def test_sampled_pairs_are_unlinked_at_the_split_and_have_correct_distances():
    snapshot, split_time = get_bibliography_snapshot(), parse_time_setting(2004, "cut")
    links = TimedLinks.from_path(snapshot, snapshot.path("author-paper-author"))
    is_active = TrainingGraph(snapshot, split_time).compute_activity("author")[0]
    pairs = sample_pairs(links, split_time, (is_active, is_active), True, True, np.random.default_rng(0))
    known_links = links.select_rows(links.time < split_time).to_matrix().toarray()
    all_links = links.to_matrix().toarray()
    expected = {(x, y) for x, y in product(np.flatnonzero(is_active), repeat=2) if x < y and not known_links[x, y]}
    assert sorted(tuple(sorted(pair)) for pair in zip(pairs.source, pairs.target, strict=True)) == sorted(expected)
    index, two_hops = (pairs.source, pairs.target), known_links @ known_links
    assert (pairs.common_neighbours == two_hops[index]).all()
    assert (pairs.is_near == ((two_hops + two_hops @ known_links)[index] > 0)).all()
    assert (pairs.is_linked == all_links[index]).all()
    assert 0 < pairs.is_near.mean() < 1


def test_short_paths_between_authors_match_the_paper():
    actual = {
        str(path) for path in find_short_paths(TrainingGraph(get_bibliography_snapshot()), "author", "author", 4, 16)
    }
    middles = ["", "-author-paper", "-venue-paper", "-word-paper"]
    middles += ["".join(steps) for n in (1, 2) for steps in product(["-[cites>]-paper", "-[<cites]-paper"], repeat=n)]
    assert actual == {f"author-paper{middle}-author" for middle in middles}
