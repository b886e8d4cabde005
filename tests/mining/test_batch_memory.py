"""Batch algorithms reject work that would exceed the memory limit, before they allocate it."""

import tracemalloc
from functools import cache

import pytest

from hinstream.consumers.batch.settings import configure_algorithm
from hinstream.mining.algorithms import ALGORITHMS
from hinstream.state.compute.memory import MemoryLimitError
from support.events import make_edge, make_label
from support.memory import limit_available_memory
from support.snapshots import build_snapshot

AVAILABLE_MEBIBYTES = 50
USER_COUNT = 20_000


@cache
def create_snapshot():
    """Each user has one of 1,000 items, and one of 100 teams. 200 users have a class of their own."""
    events = [make_label(f"user:{number}", f"class{number}") for number in range(200)]
    for number in range(USER_COUNT):
        events.append(make_edge(f"user:{number}", f"item:{number % 1000}", "buys", ts=number))
        events.append(make_edge(f"user:{number}", f"team:{number % 100}", "joins", ts=number))
        events.append(make_edge(f"user:{number}", f"user:{number // 2}", "follows", ts=number))
    return build_snapshot(events)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gnetmine", {}, "in 200 groups"),
        ("rankclass", {}, "in 200 groups"),
        ("rankclus", {"path": "user-item", "clusters": 200}, "in 200 groups"),
        ("netclus", {"center": "user", "clusters": 200}, "in 200 groups"),
        ("pathselclus", {"path": ["user-item"], "clusters": 200}, "in 200 groups"),
        ("pathpredict", {"path": "user-team-user", "top_k": 1}, "the pairs of user-team-user"),
        ("pathpredict-when", {"path": "user-item", "top_k": 1000}, "20,000,000 suggestions"),
        ("heterec", {"path": "user-item", "top_k": 1000}, "20,000,000 suggestions"),
        ("cluscite", {"path": "user-[follows>]-user", "top_k": 1000}, "20,000,000 suggestions"),
        ("cluscite", {"path": "user-[follows>]-user", "top_k": 1, "groups": 500}, "500 factors"),
        ("metapath2vec", {"path": "user-item-user", "dimensions": 1024}, "21,000 vectors of 1024"),
        ("biane", {"path": "user-item"}, "vectors of 21,000 nodes"),
    ],
)
def test_work_above_the_memory_limit_is_rejected_before_allocation(name, settings, message):
    for module in (ALGORITHMS[name].extra or ("", ()))[1]:
        pytest.importorskip(module)
    algorithm, snapshot = configure_algorithm(ALGORITHMS[name], settings), create_snapshot()
    tracemalloc.start()
    try:
        with (
            limit_available_memory(AVAILABLE_MEBIBYTES),
            pytest.raises(MemoryLimitError, match=f"{message}.* would need .* memory limit"),
        ):
            algorithm.fit(snapshot)
        assert tracemalloc.get_traced_memory()[1] < AVAILABLE_MEBIBYTES << 20
    finally:
        tracemalloc.stop()
