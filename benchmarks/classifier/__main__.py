"""Measures the figures of docs/classifier.md, each with its baseline in the same run.

uv run --with-requirements benchmarks/peers.txt python benchmarks/classifier [ROW [NETWORK...]]
"""

import importlib
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

# CPU times are compared, and idle BLAS threads would spin.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

ROWS = ["accuracy", "splits", "gcn", "shuffled", "shared_labels", "incremental", "one_sided", "suggestions"]

for row in sys.argv[1:2] or ROWS:
    if row not in ROWS:
        sys.exit(f"Unknown row {row!r}; choose one of: {', '.join(ROWS)}")
    module = importlib.import_module(row)
    print(f"\n{row}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
    for name in sys.argv[2:] or module.NETWORKS:
        print(f"  {name}: {module.measure_network(name)}", flush=True)
