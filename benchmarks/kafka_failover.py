"""Kill, pause and restart three workers at random under load. Then compare the feeds with a single worker's.

uv run python benchmarks/kafka_failover.py [ROUNDS]
"""

import random
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.broker import Broker
from support.crashes import run_failover_rounds
from support.kafka import KafkaService

RATE = 1000


def main(
    rounds: int, report: Callable[[int], None] = lambda round_number: print(f"round {round_number}", flush=True)
) -> None:
    faults = random.sample((["kill", "pause", "kill", "standby"] * rounds)[:rounds], rounds)
    with (
        TemporaryDirectory() as directory,
        Broker(Path(directory)) as broker,
        KafkaService(broker.address, "hin") as service,
    ):
        events, windows, agreement, downtimes = run_failover_rounds(service, Path(directory), faults, RATE, report)
    print(f"Faults: {dict(Counter(faults))}, at {RATE} events per second.")
    print(f"{events:,} events in {windows:,} windows: none lost, no window twice, the same similarity lists.")
    print(f"Classes agree with a single worker's on {agreement:.1%}.")
    print(f"Seconds from a kill to newer events in the feed: {', '.join(f'{s:.1f}' for s in sorted(downtimes))}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12)
