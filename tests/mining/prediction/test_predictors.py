"""The four algorithms on networks with a planted structure, or a planted leak."""

import random
from functools import cache

import numpy as np
import pytest

from hinstream.consumers.batch.recommender import Recommender
from hinstream.mining.linalg.sparse_products import build_indicator_matrix
from hinstream.mining.prediction.pathpredict import PathPredict
from hinstream.mining.prediction.when import PathPredictWhen
from hinstream.mining.recommendation.cluscite import ClusCite
from hinstream.mining.recommendation.heterec import HeteRec
from hinstream.mining.recommendation.preferences import find_nearest_items
from hinstream.state import HinstreamError, NotFoundError, UsageError
from support.events import make_edge, make_node, make_text
from support.snapshots import build_snapshot, generate_bibliography, get_area, get_bibliography_snapshot

CITES = "paper-[cites>]-paper"


def create_dated_edge(year, src, dst, rel, **fields):
    return make_edge(src, dst, rel, ts=f"{year}-01-01", **fields)


def generate_friendships(by_club):
    """200 people in 20 clubs and, unrelated, in 20 towns. From 2005 on they befriend their club, or anyone."""
    rng = random.Random(0)
    events = [create_dated_edge(2000, f"person:{n}", f"club:{n % 20}", "joins") for n in range(200)]
    events += [create_dated_edge(2000, f"person:{n}", f"town:{rng.randrange(20)}", "lives_in") for n in range(200)]
    for year in range(2001, 2010):
        for n in rng.sample(range(200), 100):
            other = n % 20 + 20 * rng.randrange(10) if by_club and year >= 2005 else rng.randrange(200)
            events.append(create_dated_edge(year, f"person:{n}", f"person:{other}", "befriends"))
    return events


def generate_purchases(by_taste=True):
    """120 buyers, each with 10 goods of one of 6 makers, or of any. A buyer's town goes with the maker."""
    rng = random.Random(0)
    events = [make_edge(f"good:{n}", f"maker:{n % 6}", "made_by") for n in range(150)]
    for buyer in range(120):
        events.append(make_edge(f"buyer:{buyer}", f"town:{buyer % 6}", "lives_in"))
        goods = rng.sample(range(buyer % 6, 150, 6) if by_taste else range(150), 10)
        events += [
            create_dated_edge(2000 + index, f"buyer:{buyer}", f"good:{good}", "buys")
            for index, good in enumerate(goods)
        ]
    return events


def get_suggested_pairs(result):
    return {(row["node"], row["suggestion"]) for row in result["suggestions"].to_pylist()}


def parse_id(key):
    return int(key.partition(":")[2])


@cache
def fit_on_friendships(algorithm, **settings):
    return algorithm(path="person-person", split="2005", **settings).fit(
        build_snapshot(generate_friendships(by_club=True))
    )


@pytest.mark.parametrize("measure", ["hybrid", "count", "normalized", "walk", "symmetric-walk"])
def test_pathpredict_identifies_the_predictive_path(measure):
    result = fit_on_friendships(PathPredict, measure=measure)
    assert result.metrics["auc"] > 0.9 > 0.65 > result.metrics["baseline_auc"]
    p_values = {row["path"]: row["p_value"] for row in result["paths"].to_pylist()}
    assert p_values["person-club-person"] < 1e-3 < p_values["person-town-person"]
    assert len(set(result["wald"]["measure"].drop_null().to_pylist())) == (4 if measure == "hybrid" else 1)


def test_pathpredict_suggests_new_links_for_every_node_with_calibrated_probabilities():
    result = fit_on_friendships(PathPredict, feature=("person-club-person",), activity=False)
    events = generate_friendships(by_club=True)
    linked = {pair for event in events for pair in [(event["src"], event["dst"]), (event["dst"], event["src"])]}
    assert len(get_suggested_pairs(result)) == 200 * 10
    assert not get_suggested_pairs(result) & (linked | {(f"person:{n}",) * 2 for n in range(200)})
    first_suggestions = [row for row in result["suggestions"].to_pylist() if row["rank"] == 1]
    assert np.mean([parse_id(row["node"]) % 20 == parse_id(row["suggestion"]) % 20 for row in first_suggestions]) > 0.9
    # 450 draws among a club's 900 pairs link about 0.39 of them.
    assert 0.3 < np.mean([row["score"] for row in first_suggestions]) < 0.5


@pytest.mark.parametrize("distribution", ["weibull", "exponential", "geometric"])
def test_pathpredict_when_outperforms_the_intercept_and_scores_a_pair(distribution):
    result = fit_on_friendships(PathPredictWhen, distribution=distribution, measure="count")
    metrics = result.metrics
    assert metrics["log_likelihood"] > metrics["baseline_log_likelihood"]
    assert metrics["balanced"]["median_error"] < metrics["balanced"]["baseline_median_error"]
    assert (metrics["unit"], round(metrics["horizon"])) == ("1y", 5)
    best, recommend = result["suggestions"].to_pylist()[0], Recommender(PathPredictWhen.name, result).recommend
    [pair] = recommend(best["node"], best["suggestion"], quantiles=[0.1, 0.5]).to_pylist()
    assert pair["quantile_0.1"] < pair["quantile_0.5"] == pair["median"] == pytest.approx(best["median"])
    # Members of a club link at a rate of 0.1 a year.
    assert 3 < pair["median"] < 14
    [probability] = recommend(best["node"], best["suggestion"], within=f"{pair['median'] * 365.25:.3f}d")[
        "score"
    ].to_pylist()
    assert probability == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("algorithm", [PathPredict, PathPredictWhen])
def test_no_later_edge_weight_or_text_leaks_into_link_features(algorithm):
    events = generate_friendships(by_club=False)
    later = [event for event in events if event["ts"] >= "2005"]

    def fit_with_leak(year):
        """Each later pair meets at an event of its own, and has a word in common."""
        leaks = [
            leak
            for index, event in enumerate(later)
            for person in (event["src"], event["dst"])
            for leak in (
                create_dated_edge(year, person, f"club:x{index}", "joins"),
                make_text(person, f"w{index}", field=f"f{index}", ts=f"{year}-01-01"),
            )
        ]
        resent = [event | {"ts": "2006-01-01", "weight": 9} for event in events if event["rel"] == "joins"][::3]
        return algorithm(path="person-person", split="2005", measure="count").fit(
            build_snapshot(events + leaks + resent)
        )

    clean = algorithm(path="person-person", split="2005", measure="count").fit(build_snapshot(events))
    leaked = fit_with_leak(2005)
    assert leaked.metrics == clean.metrics
    assert leaked["wald"] == clean["wald"]
    assert clean.metrics["auc"] < 0.6 < 0.95 < fit_with_leak(2004).metrics["auc"]


def test_links_between_two_types_are_predicted():
    result = PathPredict(path="buyer-good", split="2002").fit(build_snapshot(generate_purchases()))
    assert np.mean([parse_id(buyer) % 6 == parse_id(good) % 6 for buyer, good in get_suggested_pairs(result)]) > 0.95


def test_one_shared_actor_of_two_gives_a_similarity_of_one_half():
    cast = build_indicator_matrix(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 2]), (2, 3))
    assert find_nearest_items([cast, cast.T.tocsr()], True, np.ones(2)).toarray().tolist() == [[0, 0.5], [0.5, 0]]


@pytest.mark.parametrize("groups", [1, 4])
def test_heterec_serves_warm_and_cold_users_and_items_and_excludes_known_links(groups):
    events = [
        *generate_purchases(),
        make_edge("buyer:123", "town:3", "lives_in"),
        make_edge("good:152", "maker:2", "made_by"),
        make_node("buyer:121"),
    ]
    result = HeteRec(path="buyer-good", rank=6, groups=groups, top_k=16).fit(build_snapshot(events))
    assert result.metrics["recall_at_10"] > 0.45 > 0.15 > result.metrics["baseline_recall_at_10"]
    pairs = get_suggested_pairs(result)
    assert len(pairs) == 122 * 16
    assert not pairs & {(event.get("src"), event.get("dst")) for event in events}
    assert [parse_id(good) % 6 for buyer, good in pairs if buyer == "buyer:123"].count(3) >= 15
    assert {(f"buyer:{n}", "good:152") for n in range(2, 120, 6)} <= pairs
    # The others have 15 goods of their own maker left, which come first.
    ranks = [row["rank"] for row in result["suggestions"].to_pylist() if row["suggestion"] == "good:152"]
    assert np.count_nonzero(np.array(ranks) < 15) <= 21
    assert len(set(result["weights"]["group"].drop_null().to_pylist())) == (groups if groups > 1 else 0)


@pytest.mark.parametrize("split", [None, "2008"])
def test_heterec_features_exclude_held_out_links_and_simultaneous_views(split):
    events = generate_purchases(by_taste=False)
    bought = [event for event in events if event["rel"] == "buys"]
    features = ("buyer-[views>]-good", "good-[<buys]-buyer-[buys>]-good")

    def compute_recall(views):
        algorithm = HeteRec(path="buyer-[buys>]-good", feature=features, rank=2, split=split)
        return algorithm.fit(build_snapshot(events + views)).metrics["recall_at_10"]

    assert compute_recall([event | {"rel": "views"} for event in bought]) < 0.15
    assert compute_recall([event | {"rel": "views", "ts": "1999-01-01"} for event in bought]) > 0.9


def generate_ratings(low, high):
    """Each of 120 buyers rates 8 goods of one of 6 makers `high`, and 8 of the next maker `low`."""
    rng, events = random.Random(0), [make_edge(f"good:{n}", f"maker:{n % 6}", "made_by") for n in range(150)]
    for buyer in range(120):
        rated = [(good, high) for good in rng.sample(range(buyer % 6, 150, 6), 8)]
        rated += [(good, low) for good in rng.sample(range((buyer + 1) % 6, 150, 6), 8)]
        rng.shuffle(rated)
        for index, (good, weight) in enumerate(rated):
            events.append(create_dated_edge(2000 + index, f"buyer:{buyer}", f"good:{good}", "rates", weight=weight))
    return events


@pytest.mark.parametrize(("low", "high", "min_weight"), [(1, 5, None), (4, 10, None), (20, 90, 50)])
def test_heterec_does_not_treat_low_ratings_as_preferences(low, high, min_weight):
    events = generate_ratings(low, high)
    result = HeteRec(path="buyer-good", rank=6, min_weight=min_weight).fit(build_snapshot(events))
    assert np.mean([parse_id(buyer) % 6 == parse_id(good) % 6 for buyer, good in get_suggested_pairs(result)]) > 0.95
    assert result.notes[0].startswith("960 edges of")
    rated = {event["dst"] for event in events if event["src"] == "buyer:0"}
    suggestions = Recommender(HeteRec.name, result).recommend("buyer:0", top_k=150)["node"].to_pylist()
    assert len(suggestions) > 100
    assert not rated & set(suggestions)


def test_heterec_keeps_low_counts_as_feedback():
    rng = np.random.default_rng(0)
    counted = [event | {"weight": min(int(rng.geometric(0.5)), 5)} for event in generate_purchases()]
    expected, actual = (
        HeteRec(path="buyer-good", rank=6).fit(build_snapshot(e)) for e in (generate_purchases(), counted)
    )
    assert actual["suggestions"] == expected["suggestions"]


def test_heterec_follows_feedback_through_orders():
    events = [event for event in generate_purchases() if event["rel"] != "buys"]
    for index, event in enumerate(event for event in generate_purchases() if event["rel"] == "buys"):
        events += [
            event | {"dst": f"order:{index}", "rel": "places"},
            event | {"src": f"order:{index}", "rel": "holds"},
        ]
    assert HeteRec(path="buyer-order-good", rank=6).fit(build_snapshot(events)).metrics["recall_at_10"] > 0.45
    with pytest.raises(UsageError, match="only part of buyer-order-good"):
        HeteRec(path="buyer-order-good", feature=("good-order-good",)).fit(build_snapshot(events))


def test_cluscite_finds_the_groups_and_references_for_a_manuscript():
    result = ClusCite(path=CITES, groups=3).fit(get_bibliography_snapshot())
    scores = result.metrics["methods"]
    assert scores["cluscite"]["recall"] > scores["most cited"]["recall"] + 0.2
    top_rows = [
        row for row in result["authorities"].to_pylist() if row["rank"] <= 3 and row["type"] in ("paper", "venue")
    ]
    assert len({(row["group"], get_area(row["node"])) for row in top_rows}) == 3
    assert not get_suggested_pairs(result) & {(event.get("src"), event.get("dst")) for event in generate_bibliography()}
    assert all(paper != other for paper, other in get_suggested_pairs(result))
    recommend = Recommender(ClusCite.name, result).recommend
    for query in {"text": "Neural kernel margins"}, {"links": ["Ml Author 3", "venue:ml0", "author:new"]}:
        actual = recommend(**query)
        assert [get_area(key) for key in actual["node"].to_pylist()].count("ml") >= 8
    assert b"author:new" in actual.schema.metadata[b"note"]
    with pytest.raises(NotFoundError, match="author, venue, word"):
        recommend(text="zebra")


@pytest.mark.parametrize("dated", [True, False])
def test_own_references_of_a_paper_do_not_leak_into_its_features(dated):
    """Citations are random, so a high recall would mean a leak through the paper's unique author and word."""
    rng, events = random.Random(0), []
    for n in range(600):
        time_fields = {"ts": f"{2000 + n // 60}-01-01"} if dated else {}
        events += [make_edge(f"author:{n}", f"paper:{n}"), make_text(f"paper:{n}", f"word{n} shared")]
        events += [make_edge(f"paper:{n}", f"paper:{rng.randrange(600)}", "cites", **time_fields) for _ in range(4)]
    assert ClusCite(path=CITES, groups=2, top_k=1).fit(build_snapshot(events)).metrics["recall_at_50"] < 0.2


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (PathPredict(path="author-paper-author", split="2030"), "they run from 2000-.* to 2011"),
        (PathPredict(path="author-paper-author", split="soon"), "split: 'soon' is not a time"),
        (PathPredict(path="paper-venue"), "see `mine cluscite`"),
        (PathPredict(path="paper-word-paper"), "through words"),
        (PathPredict(path="author-paper-author", feature=("author-paper",)), "from author to author"),
        (PathPredictWhen(path="author-paper-author", unit="long"), "no duration"),
        (HeteRec(path="paper-venue"), "insufficient training data"),
        (HeteRec(path="author-paper", split="1990"), "insufficient training data"),
        (HeteRec(path="author-paper", min_weight=3), "every edge of author-paper has the weight 1"),
        (ClusCite(path="author-paper"), "one step within one type"),
        (ClusCite(path=CITES, given=("paper",)), "author, venue, word"),
        (ClusCite(path=CITES, feature=(CITES,)), "no citations yet"),
        (ClusCite(path=CITES, split="1990"), "insufficient training data"),
        (ClusCite(path=CITES, split="2030"), "insufficient training data"),
    ],
)
def test_unusable_settings_are_rejected_with_the_reason(algorithm, message):
    with pytest.raises(HinstreamError, match=message):
        algorithm.fit(get_bibliography_snapshot())
