"""Authority ranks on a sparse network."""

import random

import pytest

from hinstream.mining.clustering.rankclus import RankClus
from hinstream.mining.ranking.rank import Rank
from support.events import make_edge
from support.snapshots import build_snapshot, select_rows_of_type


def create_sparse_snapshot():
    """200 papers in 40 journals. Four authors write 6 papers in journal 0; a prolific one has 9 in other journals."""
    rng, events = random.Random(0), []
    for paper in range(200):
        journal = 0 if paper < 6 else rng.randrange(1, 40)
        authors = [f"team{number}" for number in range(4)] if paper < 6 else rng.sample(range(2000), 2)
        authors += ["prolific"] * (6 <= paper < 15)
        events.append(make_edge(f"paper:{paper}", f"journal:{journal}", "published_in"))
        events += [make_edge(f"author:{author}", f"paper:{paper}") for author in authors]
    return build_snapshot(events)


def get_scores(result):
    return {row["node"]: row["score"] for row in result["ranks"].to_pylist()}


@pytest.mark.parametrize("rounds", [10, 1000])
def test_authority_does_not_concentrate_in_the_densest_subnetwork(rounds):
    snapshot, path = create_sparse_snapshot(), "journal-paper-author"
    result = Rank(path=path, rounds=rounds).fit(snapshot)
    scores, simple = get_scores(result), get_scores(Rank(path=path, method="simple").fit(snapshot))
    assert all(scores[key] >= score / 2 for key, score in simple.items())
    assert scores["journal:0"] < 0.2 < 0.9 < get_scores(Rank(path=path, damping=1).fit(snapshot))["journal:0"]
    assert "author:prolific" in [row["node"] for row in select_rows_of_type(result["ranks"], "author")[:5]]


def test_ranks_within_clusters_do_not_concentrate_in_the_densest_subnetwork():
    result = RankClus(path="journal-paper-author", clusters=2).fit(create_sparse_snapshot())
    assert min(get_scores(result).values()) > 1e-3
