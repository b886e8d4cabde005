"""A window of 1,000 events, classifier and APVPA live."""

import time
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from harness import APVPA, MILLION, measure_seconds, prepare_network

WINDOWS, EVENTS = 20, 1000


def measure_window_cost(events: int, venues: int | None) -> tuple[float, str]:
    start_engine, rest = prepare_network(events, WINDOWS * EVENTS, venues)
    started = time.perf_counter()
    engine = start_engine(classify=["paper"], similar=[APVPA])
    engine.flush()
    recomputation = time.perf_counter() - started
    times, stages = [], defaultdict(list)

    def run_window(lines: list[bytes]) -> None:
        for window in [*engine.send(lines), *engine.close_window()]:
            for stage, spent in window.stage_seconds.items():
                stages[stage.split()[0]].append(spent)

    times = [measure_seconds(lambda at=at: run_window(rest[at : at + EVENTS])) for at in range(0, len(rest), EVENTS)]
    parts = ", ".join(f"{stage} {median(spent) * 1000:.0f}" for stage, spent in stages.items())
    cost = median(times)
    return cost, f"median {cost * 1000:.0f} ms ({parts}); {recomputation / cost:.0f} times {recomputation:.1f} s"


def measure() -> Iterator[str]:
    for venues, title in (None, "venues keep their size"), (176, "176 venues"):
        costs = []
        for events in MILLION, 10 * MILLION:
            cost, details = measure_window_cost(events, venues)
            costs.append(cost)
            yield f"{title}, {events // MILLION}M events: {details}"
        yield f"{title}: the 10M window takes {costs[1] / costs[0]:.1f} times the 1M window"
