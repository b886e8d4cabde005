"""Each route and query command of an idle worker, on the networks of 30,000 and of 825,000 events."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from harness import APVPA, HINSTREAM, MILLION, fetch_route, measure_best_times, run_command, start_worker
from serving import HELD_BACK, PATH, prepare_live_network

ROUTES_WITHOUT_PARAMETERS = (
    "/stats /schema /classes /classes/sizes /keywords /keywords/by-class /suggest /status /windows /timeline /metrics"
)


def measure() -> Iterator[str]:
    times = defaultdict[str, list[float]](list)
    for events, held_back in (31_000, 1000), (MILLION, HELD_BACK):
        with (
            prepare_live_network(events, held_back) as (directory, lines),
            start_worker("serve", "--dir", directory) as (port, _),
        ):
            author = json.loads(fetch_route(port, "/search", type="author", limit=100))[-1]
            predicted = (row for row in json.loads(fetch_route(port, "/classes")) if row["label"] and not row["given"])
            request, paper = partial(fetch_route, port), next(predicted)["node"]
            functions = {
                "/node": partial(request, "/node", node=paper),
                "/node by name": partial(request, "/node", node=author["name"] or author["node"]),
                "/similar, live": partial(request, "/similar", node=author["node"], path=PATH),
                "/similar, APVPA not live": partial(request, "/similar", node=author["node"], path=APVPA),
                "/search": partial(request, "/search", q="neural kernel"),
                "/classes?top=10": partial(request, "/classes", top=10),
                "/explain": partial(request, "/explain", node=paper),
                "/paths": partial(request, "/paths", type="author"),
                **{route: partial(request, route) for route in ROUTES_WITHOUT_PARAMETERS.split()},
            }
            for words in "stats", f"classes {paper}", f"similar {author['node']} --path {PATH}", "keywords":
                functions[f"hinstream {words.split()[0]}"] = partial(
                    run_command, HINSTREAM, *words.split(), "--dir", directory
                )
            functions["POST /events, 1,000"] = partial(request, "/events", b"".join(lines[:1000]))
            for name, function in functions.items():
                times[name] += measure_best_times(function, rounds=2)
    for name, (small, large) in times.items():
        yield f"{name}: {1000 * small:.1f} ms, {1000 * large:.1f} ms"
    yield f"load average {os.getloadavg()[0]:.1f}"
