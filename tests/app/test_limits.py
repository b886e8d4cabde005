"""Input far beyond the limits, read by the installed command with limits on memory and CPU time."""

import gzip

import pytest

from hinstream.stream import View
from support.cli import read_feed_file, run_cli, run_cli_with_limits

VALID_LINE = b'{"kind":"node","node":"n:%d"}\n'
MEBIBYTE = 1 << 20


def run_with_memory_limit(path, directory):
    return run_cli_with_limits("run", path, "--dir", directory, max_bytes=800 * MEBIBYTE)


def write_gzip_bomb(path, filler, mebibytes):
    """Gzip members can be concatenated, so repeating one compressed mebibyte quickly makes a huge file."""
    middle = gzip.compress(filler * (MEBIBYTE // len(filler))) * mebibytes
    path.write_bytes(gzip.compress(VALID_LINE % 1) + middle + gzip.compress(b"\n" + VALID_LINE % 2))
    return path


@pytest.fixture(scope="module", autouse=True)
def compiled_kernels(tmp_path_factory):
    run_cli("run", "-", "--dir", tmp_path_factory.mktemp("warm"), stdin=(VALID_LINE % 1).decode())


@pytest.mark.parametrize(
    ("filler", "mebibytes", "rejected"),
    [(b"x", 1024, 1), (b"\n", 256, 0), (b"[" * 100_000 + b"\n", 20, 200)],
    ids=["a gigabyte line", "blank lines", "deep nesting"],
)
def test_gzip_bomb_is_rejected_without_affecting_valid_lines(tmp_path, filler, mebibytes, rejected):
    run_with_memory_limit(write_gzip_bomb(tmp_path / "a.jsonl.gz", filler, mebibytes), tmp_path)
    assert len(read_feed_file(tmp_path, "rejected")) == rejected
    assert View.open(tmp_path).stats()["nodes"] == {"n": 2}


def test_half_a_million_invalid_lines_are_rejected_in_bounded_memory(tmp_path):
    errors = run_with_memory_limit(write_gzip_bomb(tmp_path / "a.jsonl.gz", b"x\n", 1), tmp_path)
    assert "524,288 rejected" in errors
