"""Rankings and clusterings, on networks with known results."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array, random_array

from hinstream.mining.clustering.clustering import compute_cluster_order
from hinstream.mining.clustering.counts import CountMatrix, update_factors
from hinstream.mining.clustering.initialization import _orthonormalize
from hinstream.mining.clustering.mixture import optimize_path_weight
from hinstream.mining.clustering.netclus import NetClus
from hinstream.mining.clustering.pathselclus import PathSelClus
from hinstream.mining.clustering.rankclus import RankClus
from hinstream.mining.clustering.star import StarNetwork
from hinstream.mining.linalg import dense_products
from hinstream.mining.linalg.matrices import compute_masked_product, normalize_l1
from hinstream.mining.metrics.clustering import compute_nmi
from hinstream.mining.ranking.functions import BiTypedNetwork
from hinstream.mining.ranking.rank import Rank
from hinstream.state import HinstreamError, UsageError
from support.events import make_edge, make_node
from support.snapshots import (
    TOY,
    build_snapshot,
    generate_bibliography,
    get_area,
    get_bibliography_snapshot,
    load_fourarea,
    make_toy_events,
    select_rows_of_type,
)


def compute_agreement(result, node_type, truth=get_area):
    rows = select_rows_of_type(result["clusters"], node_type)
    expected = np.unique([truth(row["node"]) for row in rows], return_inverse=True)[1]
    return compute_nmi(np.array([row["cluster"] for row in rows]), expected)


def test_nmi_equals_scikit_learn_on_the_items_with_a_group():
    from sklearn.metrics import normalized_mutual_info_score

    first, noise = np.random.default_rng(0).integers(-1, 4, (2, 300))
    second, mask = first + noise // 2, (first >= 0) & (first + noise // 2 >= 0)
    expected = normalized_mutual_info_score(first[mask], second[mask], average_method="geometric")
    assert compute_nmi(first, second) == pytest.approx(expected)


def test_ranks_of_the_toy_venues_match_the_paper():
    toy = build_snapshot(make_toy_events())
    for method, expected in ("simple", np.array([56, 22, 2, 1]) / 81), ("authority", [0.7140, 0.2855, 0.0005, 0]):
        rows = select_rows_of_type(Rank(path="venue-author", method=method, damping=1).fit(toy)["ranks"], "venue")
        assert [row["node"] for row in rows] == ["venue:SIGMOD", "venue:VLDB", "venue:ICDM", "venue:KDD"]
        assert [row["score"] for row in rows] == pytest.approx(expected, abs=1e-4)
    links = np.array(list(TOY.values()), float).T
    leading = np.abs(np.linalg.eigh(links @ links.T)[1][:, -1])
    assert [row["score"] for row in rows] == pytest.approx(leading / leading.sum())


@pytest.mark.parametrize("damping", [1, 0.5])
def test_authority_among_attributes_follows_its_formula(damping):
    snapshot = get_bibliography_snapshot()
    links, peers = (snapshot.matrix(path).toarray() for path in ("VPA", "APA"))
    np.fill_diagonal(peers, 0)
    venues, authors = links.sum(axis=1) / links.sum(), links.sum(axis=0) / links.sum()
    simple_venues, simple_authors = venues, authors
    for _ in range(3):
        authors = 0.6 * links.T @ venues**damping + 0.4 * peers @ authors**damping
        authors = damping * authors / authors.sum() + (1 - damping) * simple_authors
        venues = links @ authors**damping
        venues = damping * venues / venues.sum() + (1 - damping) * simple_venues
    actual = BiTypedNetwork.from_path(snapshot, snapshot.path("VPA"), 0.6, damping).compute_ranks(
        np.ones((9, 1)), "authority", 3
    )
    assert np.concatenate(actual).ravel() == pytest.approx(np.concatenate([venues, authors]))


@pytest.mark.parametrize("shape", [(7, 40), (40, 7)])
def test_mixture_em_step_follows_its_formula(shape):
    rng = np.random.default_rng(0)
    counts = random_array(shape, density=0.2, rng=rng, format="csr")
    left, right = rng.random((shape[0], 3)), rng.random((shape[1], 3)) * [1, 1, 0]
    ratios = counts.toarray() / (left @ right.T)
    left_gradient, right_gradient = CountMatrix(counts).compute_gradients(left, right)
    np.testing.assert_allclose(left_gradient, ratios @ right)
    np.testing.assert_allclose(right_gradient, ratios.T @ left)
    np.testing.assert_allclose(update_factors(right, right_gradient.copy()), normalize_l1(right * right_gradient))


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(("density", "width"), [(0.2, 1), (0.2, 11), (0, 3)])
def test_prefetching_product_equals_scipy_product(monkeypatch, form, density, width):
    monkeypatch.setattr(dense_products, "CACHE_BYTES", 0)
    rng = np.random.default_rng(0)
    matrix, dense = random_array((30, 50), density=density, rng=rng, format=form), rng.random((width, 50)).T
    np.testing.assert_allclose(dense_products.multiply_dense(matrix, dense), matrix @ dense, rtol=1e-12)
    with pytest.raises(ValueError, match="cannot multiply"):
        dense_products.multiply_dense(matrix, dense[1:])


@pytest.mark.parametrize("independence", [1, 1e-9, 0])
def test_spectral_basis_is_orthonormal_for_dependent_vectors(independence):
    vectors = np.random.default_rng(0).standard_normal((60, 4))
    vectors[:, 3] = vectors[:, 0] + independence * vectors[:, 3]
    basis = _orthonormalize(vectors)
    np.testing.assert_allclose(basis.T @ basis, np.eye(4), atol=1e-10)
    np.testing.assert_allclose(basis @ (basis.T @ vectors), vectors, atol=1e-10)


def test_masked_product_equals_the_dense_product_at_stored_entries():
    rng, matrix = np.random.default_rng(0), random_array((7, 9), density=0.4, rng=0, format="csr")
    left, right = rng.random((7, 3)), rng.random((9, 3))
    assert compute_masked_product(matrix, left, right) == pytest.approx((left @ right.T)[matrix.nonzero()])


def generate_rankclus_snapshot(seed):
    """Synthetic set 1 of the RankClus paper."""
    rng, links = np.random.default_rng(seed), Counter()
    mixing = [(0.8, 0.05, 0.15), (0.1, 0.8, 0.1), (0.1, 0.05, 0.85)]

    def sample_zipf(size, exponent, count):
        probabilities = np.arange(1, size + 1) ** -exponent
        return rng.choice(size, count, p=probabilities / probabilities.sum())

    for target_cluster, (targets, count) in enumerate(zip((10, 20, 15), (1000, 1500, 2000), strict=True)):
        for attribute_cluster, (size, link_count) in enumerate(
            zip((500, 800, 700), rng.multinomial(count, mixing[target_cluster]), strict=True)
        ):
            pairs = zip(sample_zipf(targets, 1.01, link_count), sample_zipf(size, 0.95, link_count), strict=True)
            links.update((f"x:c{target_cluster}-{x}", f"y:c{attribute_cluster}-{y}") for x, y in pairs)
    return build_snapshot([make_edge(*pair, weight=weight) for pair, weight in links.items()])


@pytest.mark.parametrize("start", ["spectral", "random"])
def test_rankclus_recovers_the_clusters_of_the_published_synthetic_set(start):
    algorithms = [RankClus(path="x-y", clusters=3, start=start, seed=seed) for seed in range(3)]
    scores = [
        compute_agreement(algorithm.fit(network), "x")
        for network in map(generate_rankclus_snapshot, range(10))
        for algorithm in algorithms
    ]
    assert np.mean(scores) >= 0.98
    assert min(scores) >= 0.78


def test_netclus_posteriors_follow_their_formula():
    rng = np.random.default_rng(0)
    links = {
        name: rng.integers(1, 3, (12, width)) * (rng.random((12, width)) < 0.6) for name, width in [("a", 5), ("b", 7)]
    }
    star = StarNetwork({name: csr_array(matrix.astype(float)) for name, matrix in links.items()}, 0.3)
    fit = star.fit(2, np.arange(12) % 2)
    probabilities = np.ones((12, 3))
    for matrix in links.values():
        counts = np.array([matrix[fit.clusters == 0].sum(0), matrix[fit.clusters == 1].sum(0), matrix.sum(0)])
        ranks = counts / counts.sum(axis=1, keepdims=True)
        probabilities *= ((0.7 * ranks + 0.3 * ranks[2]) ** matrix[:, None]).prod(axis=2)
    sizes = np.full(3, 1 / 3)
    for _ in range(5):
        sizes = (probabilities * sizes / (probabilities @ sizes)[:, None]).mean(axis=0)
    assert fit.log_likelihood == pytest.approx(np.log(probabilities @ sizes).mean())
    assert fit.memberships[:, 0] == pytest.approx(probabilities[:, 0] * sizes[0] / (probabilities[:, :2] @ sizes[:2]))


@pytest.mark.parametrize(
    "settings",
    [{}, {"start": "random"}, {"attributes": ("author", "word", "paper")}, {"authority": ("venue", "author")}],
)
def test_netclus_finds_planted_areas(settings):
    result = NetClus(center="paper", clusters=3, **settings).fit(get_bibliography_snapshot())
    assert compute_agreement(result, "paper") > 0.9
    assert compute_agreement(result, "author") == pytest.approx(1)
    sums = result["ranks"].group_by(["type", "cluster"]).aggregate([("score", "sum")])["score_sum"]
    assert sums.to_pylist() == pytest.approx([1] * len(sums))
    for row in result["clusters"].to_pylist():
        assert (sum(row["memberships"]), row["membership"]) == pytest.approx((1, row["memberships"][row["cluster"]]))


def test_uninformative_hubs_do_not_affect_netclus():
    days = [
        make_edge(key, f"day:{index % 4}", "on")
        for index, key in enumerate(get_bibliography_snapshot().keys("paper").to_pylist())
    ]
    result = NetClus(center="paper", clusters=3).fit(build_snapshot([*generate_bibliography(), *days]))
    assert compute_agreement(result, "paper") > 0.9


@pytest.mark.parametrize(
    "seeds", [("venue:ml0", "venue:db1"), ("word:neural", "word:join"), ("paper:ml3", "paper:db3")]
)
def test_seeds_determine_netclus_labels_and_cluster_numbers(seeds):
    result = NetClus(center="paper", clusters=3, seeds=dict(zip(seeds, "ab", strict=True))).fit(
        get_bibliography_snapshot()
    )
    actual = {
        (get_area(row["node"]), row["cluster"], row["label"])
        for row in select_rows_of_type(result["clusters"], "venue")
    }
    assert actual == {("ml", 0, "a"), ("db", 1, "b"), ("ir", 2, None)}


def test_subclusters_partition_their_parent_and_keep_their_numbers():
    algorithm = NetClus(center="paper", clusters=3, subclusters=2, levels=3)
    result = algorithm.fit(build_snapshot([*generate_bibliography(), make_node("paper:alone")]))
    tree = result["hierarchy"].to_pylist()
    paths = [row["path"] for row in select_rows_of_type(result["clusters"], "paper")]
    assert {row["level"] for row in tree} == {1, 2, 3}
    assert paths.count(None) == 1
    for row in tree:
        assert row["size"] == sum(f"{path}.".startswith(f"{row['path']}.") for path in paths)
        assert sum(child["size"] for child in tree if child["parent"] == row["path"]) in (0, row["size"])
    assert set(result["ranks"]["path"].to_pylist()) == {row["path"] for row in tree}
    assert result.pictures[0].parts[-1].title == "Cluster 0.1"

    # A previous run in which the subcluster numbers were swapped.
    table = result["clusters"]
    swapped = [path and path[:2] + path[2:].translate(str.maketrans("01", "10")) for path in table["path"].to_pylist()]
    previous = replace(result, tables={"clusters": table.drop_columns("path").append_column("path", pa.array(swapped))})
    rerun = algorithm.fit(get_bibliography_snapshot(), previous=previous)["clusters"]
    previous_paths = dict(zip(table["node"].to_pylist(), swapped, strict=True))
    assert (
        np.mean([row["path"][:3] == previous_paths[row["node"]][:3] for row in select_rows_of_type(rerun, "paper")])
        > 0.6
    )


@pytest.mark.parametrize(
    "algorithm",
    [RankClus(path="APV", clusters=3), NetClus(center="paper", clusters=3), PathSelClus(path=("APV",), clusters=3)],
    ids=lambda algorithm: algorithm.name,
)
def test_rerun_keeps_cluster_numbers_and_lists_moved_nodes(algorithm):
    first = algorithm.fit(get_bibliography_snapshot())
    table = first["clusters"]
    rotated = (table["cluster"].to_numpy() + 1) % 3
    expected, rotated[0] = rotated.tolist(), (rotated[0] + 1) % 3
    previous = replace(first, tables={"clusters": table.drop_columns("cluster").append_column("cluster", [rotated])})
    rerun = algorithm.fit(get_bibliography_snapshot(), previous=previous)
    assert rerun["clusters"]["cluster"].to_pylist() == expected
    moves = [(row["node"], row["previous"], row["cluster"]) for row in rerun["moves"].to_pylist()]
    assert moves == [(table["node"][0].as_py(), rotated[0], expected[0])]
    best = {
        row["cluster"]: get_area(row["node"])
        for row in select_rows_of_type(rerun["ranks"], "venue")
        if row["rank"] == 1
    }
    assert all(
        best[row["cluster"]] == get_area(row["node"]) for row in select_rows_of_type(rerun["clusters"], "author")
    )


def test_clusters_are_numbered_by_size_unless_previously_numbered():
    clusters = np.array([0, 1, 1, 1, 2, 2, -1])
    assert compute_cluster_order(clusters, np.full(7, -1), 3).tolist() == [1, 2, 0]
    assert compute_cluster_order(clusters, np.full(7, -1), 3, fixed_count=1).tolist() == [0, 1, 2]
    assert compute_cluster_order(clusters, np.array([0, 2, 2, 7, -1, -1, 1]), 3).tolist() == [0, 2, 1]


@pytest.mark.parametrize(("second", "path", "group"), [(5, 0, lambda n: n > 4), (2, 1, lambda n: n % 2 == 0)])
def test_pathselclus_selects_the_path_that_matches_the_seeds(second, path, group):
    events = [
        make_edge(f"t:{n}", f"{name}:{side}", weight=10 if side == true_side else 1)
        for n in range(1, 9)
        for name, true_side in (("half", n > 4), ("parity", n % 2 == 0))
        for side in (False, True)
    ]
    result = PathSelClus(path=("t-half", "t-parity"), seeds={"t:1": "a", f"t:{second}": "b"}).fit(
        build_snapshot(events)
    )
    assert result["clusters"]["label"].to_pylist() == ["ab"[group(n)] for n in range(1, 9)]
    assert result["paths"]["share"][path].as_py() > 0.99


def test_path_weight_is_the_fixed_point_of_the_published_update():
    from scipy.special import digamma

    counts = np.random.default_rng(0).integers(1, 9, (5, 4)) / 100
    probabilities, sums = np.full((5, 4), 0.25), counts.sum(axis=1)
    weight, _ = optimize_path_weight(csr_array(counts), probabilities.ravel())
    gain = (sums * digamma(weight * sums + 4)).sum() - (counts * digamma(weight * counts + 1)).sum()
    assert 1 < weight < 1e6
    assert gain / -(counts * np.log(probabilities)).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "error", "message"),
    [
        (NetClus(center="paper"), UsageError, "how many --clusters"),
        (NetClus(center="paper", clusters=2, seeds={f"venue:db{n}": str(n) for n in range(3)}), UsageError, "name 3"),
        (NetClus(center="paper", clusters=2, authority=("venue",)), UsageError, "two of the attribute types"),
        (NetClus(center="author", clusters=2, seeds={"venue:db0": "a"}), UsageError, "neither centres nor"),
        (RankClus(path="VPA", clusters=10), HinstreamError, "there are 9"),
        (PathSelClus(path=("VPA", "APV"), clusters=2), UsageError, "start at one type"),
    ],
)
def test_invalid_settings_are_rejected_with_the_reason(algorithm, error, message):
    with pytest.raises(error, match=message):
        algorithm.fit(get_bibliography_snapshot())


def test_four_area_venues_are_clustered_by_area():
    snapshot, areas = load_fourarea()
    seeds = {venue: area for area, venue in {area: venue for venue, area in areas.items()}.items()}
    for algorithm, min_nmi in [
        (NetClus(center="paper", clusters=4), 0.97),
        (RankClus(path="VPA", clusters=4), 0.84),
        (PathSelClus(path=("VPAPV", "VPTPV"), seeds=seeds), 0.99),
    ]:
        assert compute_agreement(algorithm.fit(snapshot), "venue", areas.get) >= min_nmi, algorithm.name
