"""The arXiv job and start-up beside another installation, whose command HINSTREAM_BASELINE names."""

import os
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

from harness import DATA, HINSTREAM, measure_best_times, run_command

FILES = DATA / "arxiv.jsonl.gz", DATA / "arxiv.train.csv"
JOB = (
    "--window",
    "1mo",
    "--classify",
    "paper",
    "--similar",
    "author-paper-author",
    "--similar",
    "author-paper-word-paper-author",
)
QUERIES = "stats", "classes --top 5", "similar author:e_witten --path APA"


def run_job(program: str, directory: str | None = None) -> None:
    with TemporaryDirectory() as temporary_directory:
        run_command(program, "run", *FILES, *JOB, "--dir", directory or temporary_directory)


def format_comparison(name: str, seconds: list[float]) -> str:
    return f"{name}: {seconds[0]:.2f} s, {seconds[0] / seconds[1]:.2f} times the baseline's {seconds[1]:.2f} s"


def measure() -> Iterator[str]:
    if "HINSTREAM_BASELINE" not in os.environ:
        yield "skipped: HINSTREAM_BASELINE is not set"
        return
    programs = HINSTREAM, os.environ["HINSTREAM_BASELINE"]
    with TemporaryDirectory() as current, TemporaryDirectory() as baseline:
        directories = dict(zip(programs, (current, baseline), strict=True))
        # These runs also compile the kernels.
        for program, directory in directories.items():
            run_job(program, directory)
        yield format_comparison("arXiv job", measure_best_times(*(partial(run_job, program) for program in programs)))
        runs = (partial(run_command, program, "--help") for program in programs)
        yield format_comparison("--help", measure_best_times(*runs, rounds=9))
        for query in QUERIES:
            runs = (
                partial(run_command, program, *query.split(), "--dir", directories[program]) for program in programs
            )
            yield format_comparison(query, measure_best_times(*runs, rounds=7))
