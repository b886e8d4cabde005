"""The README's arXiv command."""

import json
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from harness import DATA, HINSTREAM, run_command


def measure() -> Iterator[str]:
    files = DATA / "arxiv.jsonl.gz", DATA / "arxiv.train.csv"
    paths = "--similar", "author-paper-author", "--similar", "author-paper-word-paper-author"
    # The first run may have to compile kernels.
    for _ in range(2):
        with TemporaryDirectory() as directory:
            run = run_command(
                HINSTREAM, "run", *files, "--window", "1mo", "--classify", "paper", *paths, "--dir", directory
            )
            evaluation = run_command(HINSTREAM, "evaluate", DATA / "arxiv.test.csv", "--dir", directory)
        scores = json.loads(evaluation.output.splitlines()[-1])
        yield f"{run.seconds:.1f} s, peak {run.peak_bytes / 1e6:.0f} MB, accuracy {scores['accuracy']:.1%}"
