"""The short form of `benchmarks/simulation.py`."""

import pytest

from support.simulation import run_simulation

RUNS_PER_TEST = 20


@pytest.mark.parametrize("first_seed", range(0, 60, RUNS_PER_TEST))
def test_each_run_equals_the_reference_or_names_a_damaged_file(tmp_path, first_seed):
    results = [run_simulation(seed, tmp_path) for seed in range(first_seed, first_seed + RUNS_PER_TEST)]
    failures = [result.format_report() for result in results if result.outcome == "failed"]
    assert not failures, "\n".join(failures)
    assert sum(result.outcome == "equal" for result in results) > RUNS_PER_TEST / 2
