"""Running the command line, and reading the feed files that it writes."""

import json
import subprocess
import sys
from pathlib import Path
from types import NoneType

from support import oracle

HINSTREAM = str(Path(sys.executable).with_name("hinstream"))


def run_cli(*arguments, status=0, stdin=None, **options):
    """Run the installed command with `arguments`, and assert that it exits with `status` and prints no traceback."""
    result = subprocess.run(
        [HINSTREAM, *map(str, arguments)], input=stdin, capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def invoke_cli(*arguments, error=NoneType):
    """Run a command in this process, which is faster, and assert that it raises the type `error`, or nothing."""
    from typer.testing import CliRunner

    from hinstream.app.cli import app

    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert isinstance(result.exception, error), f"{result.exception!r}\n{result.stderr}"
    return result


def read_cli_rows(*arguments, **options):
    """Run a command, and return its output parsed as JSON Lines."""
    return [json.loads(line) for line in run_cli(*arguments, **options).stdout.splitlines()]


def read_feed_file(directory, name):
    return [json.loads(line) for line in (directory / "feed" / f"{name}.jsonl").read_bytes().splitlines()]


def materialize_feed_file(directory, name):
    return oracle.materialize_changelog({}, read_feed_file(directory, name))


def assert_feeds_match_view(directory, view, compacted=False):
    """Assert that the feed files have each window and change exactly once, and materialize to the results of `view`."""

    def materialize_feed(name):
        records = read_feed_file(directory, name)
        if compacted:
            # Compaction can leave a deletion without the record that it deletes.
            first_records = {(record.get("path"), record["node"]): record for record in reversed(records)}
            records = [r for r in records if not (r.get("deleted") and first_records[r.get("path"), r["node"]] is r)]
        return oracle.materialize_changelog({}, records)

    windows, last_window = (
        [marker["window"] for marker in read_feed_file(directory, "windows")],
        view.stats()["windows"],
    )
    assert windows == list(range(windows[0] if windows else 1, last_window + 1))
    peer_lists = {
        (row["path"], row["node"]): oracle.to_peer_pairs(row["similar"])
        for row in view.materialize_similar().to_pylist()
    }
    assert {
        key: oracle.to_peer_pairs(record["similar"]) for key, record in materialize_feed("similar").items()
    } == peer_lists
    classes = {row["node"]: (row["label"], row["given"]) for row in view.materialize_classes().to_pylist()}
    assert {
        key: (record["label"], record["given"]) for (_, key), record in materialize_feed("classes").items()
    } == classes


# A child's peak memory starts from its parent's, so a small intermediate process runs the command.
_MEASUREMENT_SCRIPT = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_CPU, (300, 300))
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""


def run_cli_with_limits(*arguments, max_bytes):
    """Run a command that must succeed within a CPU time limit and `max_bytes` of memory. Returns its standard error."""
    command = [sys.executable, "-c", _MEASUREMENT_SCRIPT, HINSTREAM, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) < max_bytes
    return result.stderr
