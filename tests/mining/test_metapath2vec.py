import io
from collections import Counter
from urllib.parse import unquote

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import expit

from hinstream.mining.embedding import _skipgram
from hinstream.mining.embedding.metapath2vec import Metapath2Vec
from hinstream.mining.embedding.noise import build_noise_table, draw_negative
from hinstream.mining.embedding.quality import evaluate_vectors, normalize_vectors
from hinstream.mining.embedding.skipgram import SkipGram, SkipGramWeights
from hinstream.mining.embedding.vectors import get_vector_matrix
from hinstream.mining.embedding.walks import WalkBatch, WalkGraph, WalkPlan, generate_walks
from hinstream.state import UsageError
from hinstream.state.compute.rng import draw_random_bits
from support.events import make_delete, make_edge, make_node
from support.snapshots import build_snapshot, generate_bibliography, get_area, get_bibliography_snapshot

APVPA = "author-paper-venue-paper-author"


def fit_metapath2vec(snapshot, previous=None, **settings):
    return Metapath2Vec(**{"path": APVPA, "walks": 20, "dimensions": 32} | settings).fit(snapshot, previous=previous)


def get_unit_vectors(result):
    return dict(
        zip(result["vectors"]["node"].to_pylist(), normalize_vectors(get_vector_matrix(result["vectors"])), strict=True)
    )


def find_nearest_author(vectors, key):
    return max(
        (other for other in vectors if other[:6] == "author" and other != key),
        key=lambda other: vectors[other] @ vectors[key],
    )


def plan_venue_walks(walk_count, length):
    """Venue 0 has papers 1 and 2, by the authors {3} and {3, 4}."""
    publishes, written_by = csr_array([[1, 1]]), csr_array([[1, 0], [1, 1]])
    graph = WalkGraph.from_steps([publishes, written_by, written_by.T.tocsr(), publishes.T.tocsr()], [0, 1, 3, 1])
    return WalkPlan(graph, np.zeros(1, np.int32), walk_count, length, 7)


def test_walks_follow_the_path_and_step_uniformly():
    rows, lengths, _ = generate_walks(plan_venue_walks(4000, 9), 0, 4000)
    assert (lengths == 9).all()
    assert [set(column) for column in rows.T] == [{0}, {1, 2}, {3, 4}, {1, 2}] * 2 + [{0}]
    assert not ((rows[:, :-1] == 1) & (rows[:, 1:] == 4)).any()
    assert (rows[:, 2] == 3).mean() == pytest.approx(3 / 4, abs=0.02)
    assert np.array_equal(generate_walks(plan_venue_walks(4000, 9), 17, 20)[0], rows[17:20])


def test_walks_follow_edges_in_proportion_to_their_weights():
    weights = np.array([[1.0, 0, 3, 6], [4, 1, 0, 0]])
    graph = WalkGraph.from_steps([csr_array(weights), csr_array(weights.T)], [0, 2])
    rows, _, _ = generate_walks(WalkPlan(graph, np.arange(2, dtype=np.int32), 200, 200, 7), 0, 200)
    counts = np.zeros((6, 6))
    np.add.at(counts, (rows[:, :-1], rows[:, 1:]), 1)
    expected = np.block([[np.zeros((2, 2)), weights], [weights.T, np.zeros((4, 4))]])
    assert counts / counts.sum(axis=1)[:, None] == pytest.approx(expected / expected.sum(axis=1)[:, None], abs=0.02)


def test_weights_alone_separate_groups_unless_they_are_ignored():
    snapshot = build_snapshot(
        make_edge(f"author:{author}", f"venue:{venue}", weight=50 if author % 2 == venue % 2 else 1)
        for author in range(40)
        for venue in range(10)
    )

    def compute_accuracy(weighted):
        vectors = get_unit_vectors(
            fit_metapath2vec(snapshot, path="author-venue-author", weighted=weighted, subsample=0)
        )
        return np.mean(
            [int(find_nearest_author(vectors, f"author:{number}")[7:]) % 2 == number % 2 for number in range(40)]
        )

    assert compute_accuracy(weighted=True) == 1
    assert compute_accuracy(weighted=False) < 0.8


@pytest.mark.parametrize(("pools", "expected"), [([0, 5], [1, 8, 0, 27, 64]), ([0, 3, 5], [1, 8, 0, 0, 0])])
def test_negatives_follow_visits_to_the_power_of_three_quarters_within_a_range(pools, expected):
    noise = build_noise_table(np.array([1, 16, 0, 81, 256]), np.array(pools))
    bits = np.random.default_rng(0).integers(2**64, size=10_000, dtype=np.uint64)
    drawn = Counter(draw_negative(noise, 0, random_bits) for random_bits in bits)
    assert [drawn[row] / len(bits) for row in range(5)] == pytest.approx(np.divide(expected, sum(expected)), abs=0.015)
    assert not drawn[2]


def train_reference(rows, state, noise, vectors, contexts, window, negatives, rate):
    def draw_bits():
        nonlocal state
        state, random_bits = map(np.uint64, draw_random_bits(state))
        return random_bits

    for index, centre in enumerate(rows):
        draw_bits()
        drawn = [draw_negative(noise, centre, draw_bits()) for _ in range((negatives // 6 + 1) * 6)]
        targets = [(centre, 1)] + [(row, 0) for row in drawn[1 : negatives + 1]]
        sources = [*rows[max(index - window, 0) : index], *rows[index + 1 : index + window + 1]]
        squares = _skipgram.SQUARED_NORM_OFFSET + (vectors[centre] ** 2 + contexts[centre] ** 2).sum()
        for group in range(0, len(targets), 6):
            x, o = vectors.copy(), contexts.copy()
            errors = [
                (source, target, rate * (label - expit(x[source] @ o[target])) * (label or target != centre))
                for source in sources
                for target, label in targets[group : group + 6]
            ]
            excess = max(sum(abs(error) for *_, error in errors) * squares / _skipgram.MAX_STEP_SIZE, 1)
            for source, target, error in errors:
                vectors[source] += error / excess * o[target]
                contexts[target] += error / excess * x[source]


@pytest.mark.parametrize(("dimensions", "negatives", "rate"), [(16, 5, 0.05), (11, 2, 0.05), (24, 9, 0.1)])
def test_kernel_matches_the_reference_gradient_steps(dimensions, negatives, rate):
    rng = np.random.default_rng(0)
    weights, rows = SkipGramWeights(20, dimensions, rng), rng.integers(6, size=(1, 12), dtype=np.int32)
    weights.vectors[:], weights.contexts[:] = rng.normal(0, 0.5, (2, 20, dimensions))
    noise = build_noise_table(np.arange(1, 21), np.array([0, 20]))
    expected = [weights.vectors.copy(), weights.contexts.copy()]
    train_reference(rows[0], np.uint64(5), noise, *expected, 3, negatives, rate)
    walks = WalkBatch(rows, np.array([12]), np.array([5], np.uint64))
    options = _skipgram.UpdateOptions(3, negatives, rate)
    _skipgram.train_on_walks(walks, np.ones(20, np.float32), noise, weights.flat, options)
    assert np.allclose([weights.vectors, weights.contexts], expected, atol=1e-3)


def test_threads_process_every_walk_once():
    def count_visits(threads):
        weights = SkipGramWeights(5, 8, np.random.default_rng(0))
        return SkipGram(threads=threads).train(plan_venue_walks(3000, 20), weights, np.array([0, 5]))[0].tolist()

    assert count_visits(2) == count_visits(1)
    assert sum(count_visits(2)) == 3000 * 20


@pytest.mark.parametrize("settings", [{}, {"plus_plus": True}, {"threads": 2}])
def test_vectors_recover_planted_areas(settings):
    result = fit_metapath2vec(get_bibliography_snapshot(), **settings)
    vectors = get_unit_vectors(result)
    authors = [key for key in vectors if key.startswith("author")]
    assert np.mean([get_area(find_nearest_author(vectors, key)) == get_area(key) for key in authors]) > 0.85
    assert result.metrics["by_type"]["paper"]["micro_f1"] > 0.7


def test_hub_that_fills_wide_windows_does_not_make_training_diverge():
    star = build_snapshot([make_edge(f"paper:{number}", f"venue:{number % 2}") for number in range(30)])
    result = fit_metapath2vec(star, path="paper-venue-paper", plus_plus=True, subsample=0, window=50, rate=0.1)
    assert np.abs(get_vector_matrix(result["vectors"])).max() < 20


def test_scores_distinguish_informative_vectors_from_noise():
    rng, labels = np.random.default_rng(0), np.arange(400) % 4
    informative = evaluate_vectors(np.eye(4)[labels] + rng.normal(0, 0.05, (400, 4)), labels, rng)
    assert informative == pytest.approx({"labelled": 400, "micro_f1": 1, "macro_f1": 1, "nmi": 1})
    noise = evaluate_vectors(rng.normal(size=(400, 4)), labels, rng)
    assert noise["micro_f1"] < 0.4
    assert noise["nmi"] < 0.1


def test_dead_ends_and_unvisited_nodes_are_reported():
    events = [
        make_edge("author:a", "paper:1"),
        make_edge("paper:1", "venue:v"),
        make_edge("author:b", "paper:2"),
        make_node("author:c"),
    ]
    result = fit_metapath2vec(build_snapshot([*events, make_edge("paper:3", "venue:far")]))
    assert result["missing"]["node"].to_pylist() == ["author:c", "paper:3", "venue:far"]
    assert len(result["vectors"]) == 5
    assert (result.metrics["walks"], result.metrics["dead_ends"], result.metrics["steps"]) == (40, 20, 20 * 102)
    assert "1 author, 1 paper, 1 venue" in result.notes[0]
    assert "20 of 40 walks ended early" in result.notes[1]


def test_non_cyclic_path_is_rejected_with_a_cyclic_suggestion():
    with pytest.raises(UsageError, match=f"{APVPA} would"):
        fit_metapath2vec(get_bibliography_snapshot(), path="author-paper-venue")


def test_rerun_takes_fewer_steps_keeps_vectors_comparable_and_embeds_new_nodes():
    first = fit_metapath2vec(get_bibliography_snapshot())
    new_author_edges = [make_edge("author:0new", f"paper:ml{number}") for number in range(6)]
    snapshot = build_snapshot(
        [*generate_bibliography(), *new_author_edges, make_delete(make_node("author:db3"), ts="2020-01-01")]
    )
    rerun, old = fit_metapath2vec(snapshot, first, seed=1), get_unit_vectors(first)

    def compute_agreement(result):
        return np.mean([vector @ old[key] for key, vector in get_unit_vectors(result).items() if key in old])

    assert compute_agreement(rerun) > 0.9 > 0.5 > compute_agreement(fit_metapath2vec(snapshot, seed=1))
    assert rerun.metrics["steps"] < first.metrics["steps"] / 4
    assert get_area(find_nearest_author(get_unit_vectors(rerun), "author:0new")) == "ml"
    assert "author:db3" not in get_unit_vectors(rerun)
    assert "none were reused" in fit_metapath2vec(snapshot, first, dimensions=8).notes[0]


def test_word2vec_file_contains_the_vectors_under_keys_without_spaces():
    result = fit_metapath2vec(
        build_snapshot([make_edge("author:Ë 100%\nB", "paper:1")]), path="author-paper-author", word2vec=True
    )
    result.files["vectors.txt"](file := io.BytesIO())
    head, *lines = (line.split() for line in file.getvalue().decode().splitlines())
    assert head == ["2", "32"]
    assert [unquote(line[0]) for line in lines] == result["vectors"]["node"].to_pylist()
    assert np.allclose(np.array([line[1:] for line in lines], float), get_vector_matrix(result["vectors"]), rtol=1e-5)


def test_walks_backtrack_from_a_paper_without_a_venue():
    writes, appears = sparse.csr_array([[1, 1, 0], [1, 0, 0], [0, 0, 1]]), sparse.csr_array([[1], [0], [0]])
    graph = WalkGraph.from_steps([writes, appears, appears.T.tocsr(), writes.T.tocsr()], [0, 3, 6, 3])
    rows, lengths, _ = generate_walks(WalkPlan(graph, np.arange(3, dtype=np.int32), 30, 40, 0), 0, 30)
    assert lengths.tolist() == [40, 40, 2] * 10
    assert set(rows[0, 1:][rows[0, :-1] == 4]) == {0}
