"""Run the pipeline under random input, operations and faults, and compare each run with a reference model.

uv run python benchmarks/simulation.py [--runs 2000] [--first-seed 0] [--processes 2]
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support.simulation import run_simulation

TMPFS = Path("/dev/shm")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    seeds, started = range(options.first_seed, options.first_seed + options.runs), time.monotonic()
    outcomes, operations = Counter(equal=0, stopped=0, failed=0), Counter[str]()
    with ProcessPoolExecutor(options.processes) as executor:
        for result in executor.map(partial(run_simulation, parent_directory=TMPFS if TMPFS.is_dir() else None), seeds):
            outcomes[result.outcome] += 1
            operations.update(line.split()[0] for line in result.operations)
            if result.outcome == "failed":
                print(result.format_report(), flush=True)
    for title, counts in ("Operations", sorted(operations.items())), ("Outcomes", outcomes.items()):
        print(title, *(f"  {name:<22}{count:>8,}" for name, count in counts), sep="\n")
    print(f"{len(seeds):,} runs in {time.monotonic() - started:.0f} s.")
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
