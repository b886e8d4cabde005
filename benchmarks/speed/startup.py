"""Start-up."""

from collections.abc import Iterator
from compileall import compile_dir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import DATA, HINSTREAM, measure_best_times, run_command

UNLABELLED = "paper:hep-th/9510017"
COMMANDS = (
    "--help",
    "stats",
    f"classes {UNLABELLED}",
    "classes --top 5",
    "keywords",
    "suggest",
    "paths author",
    "similar author:e_witten --path APA",
    "similar author:e_witten --path APWPA",
    f"explain {UNLABELLED}",
    "explain author:e_witten author:n_seiberg --path APA",
)


def measure() -> Iterator[str]:
    # As installing does; some environments keep Python from writing bytecode as it runs.
    for package in "state", "mining", "stream", "consumers", "app":
        compile_dir(Path(__file__).parents[2] / package, quiet=1)
    with TemporaryDirectory() as directory:
        files = DATA / "arxiv.jsonl.gz", DATA / "arxiv.train.csv"
        run_command(HINSTREAM, "run", *files, "--classify", "paper", "--similar", "APA", "--dir", directory)
        for arguments in COMMANDS:
            directory_option = () if arguments == "--help" else ("--dir", directory)
            (best,) = measure_best_times(
                partial(run_command, HINSTREAM, *arguments.split(), *directory_option), rounds=5
            )
            yield f"{arguments}: {best:.2f} s"
