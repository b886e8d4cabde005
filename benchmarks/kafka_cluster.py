"""Move leaders and stop brokers of a three-broker cluster under load. Then check the network and the feeds.

uv run python benchmarks/kafka_cluster.py [FAULT_COUNT]
"""

import sys
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.broker_cluster import BrokerCluster, run_cluster_faults
from support.kafka import KafkaService

RATE = 200
FAULTS = (
    "move",
    "kill {name}.edges",
    "kill __transaction_state",
    "terminate {name}.similar",
    "kill __consumer_offsets",
    "kill {name}.windows",
)


def main(fault_count: int) -> None:
    with (
        TemporaryDirectory() as directory,
        BrokerCluster(Path(directory)) as cluster,
        KafkaService(cluster.address, "hin") as service,
    ):
        faults = list(islice(cycle(FAULTS), fault_count))
        event_count, window_count = run_cluster_faults(cluster, service, Path(directory, "dir"), faults, RATE)
    print(f"{fault_count} faults of a three-broker cluster, at {RATE} synthetic events per second.")
    print(f"{event_count:,} events in {window_count:,} windows: none lost, no window or change twice.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30)
