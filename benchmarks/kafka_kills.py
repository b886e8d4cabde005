"""Kill the worker, and occasionally the broker, under load. Then check the network and the feeds.

uv run python benchmarks/kafka_kills.py [ROUNDS]
"""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.broker import Broker
from support.crashes import run_kill_rounds
from support.kafka import KafkaService

RATE = 200


def main(
    rounds: int, report: Callable[[int], None] = lambda round_number: print(f"round {round_number}", flush=True)
) -> None:
    with (
        TemporaryDirectory() as directory,
        Broker(Path(directory)) as broker,
        KafkaService(broker.address, "hin") as service,
    ):
        broker_kills = set(range(4, rounds, 10))
        events, windows = run_kill_rounds(broker, service, Path(directory, "dir"), rounds, broker_kills, RATE, report)
    print(f"{rounds} kills of the worker and {len(broker_kills)} of the broker, at {RATE} events per second.")
    print(f"{events:,} events in {windows:,} windows: none lost, no window or change twice.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
