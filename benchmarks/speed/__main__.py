"""Measures the rows of docs/performance.md, each beside its peer in the same run.

uv run --with-requirements benchmarks/peers.txt python benchmarks/speed [ROW...]
"""

import importlib
import subprocess
import sys

ROWS = [
    "main_job",
    "ingest",
    "pathsim",
    "window",
    "query",
    "memory",
    "startup",
    "serving",
    "routes",
    "commands",
    "first_demo",
    "streaming",
    "shapes",
    "many_files",
]
ONLY_BY_NAME = ["million_windows", "baseline"]

rows = sys.argv[1:] or ROWS
for row in rows:
    if row not in ROWS + ONLY_BY_NAME:
        sys.exit(f"There is no row {row!r}. There are: {', '.join(ROWS + ONLY_BY_NAME)}")
    if len(rows) > 1:
        # A child's peak memory starts from its parent's, so no row may follow another in one process.
        subprocess.run([sys.executable, __file__, row], check=True)
        continue
    module = importlib.import_module(row)
    print(f"\n{row}: {(module.__doc__ or '').splitlines()[0]}", flush=True)
    for line in module.measure():
        print(f"  {line}", flush=True)
