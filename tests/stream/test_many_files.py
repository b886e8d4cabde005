"""Runs of many files: their merged order, their descriptors and their cost."""

import random
import resource
from itertools import accumulate
from pathlib import Path

import pytest

from hinstream.state import HinstreamError
from hinstream.stream import Engine
from hinstream.stream.files import merge
from hinstream.stream.files.text_file import TextFileReader
from hinstream.stream.inputs.file_inputs import FileInputs
from support.events import make_node, write_events
from support.files import SETTINGS, SUFFIXES, compress_file, get_labels, read_files, write_rows


def read_nodes(paths):
    inputs, nodes = FileInputs(paths, None, lambda: 1 << 60), []
    while not inputs.is_exhausted:
        nodes += batch.events.node.to_pylist() if (batch := inputs.read_batch()) else []
    inputs.close()
    return nodes


@pytest.mark.parametrize("seed", range(5))
def test_merge_equals_a_stable_sort_by_running_maximum(tmp_path, monkeypatch, seed):
    for name, value in {"_BUFFER_BYTES": 1, "_MIN_BLOCK_BYTES": 200, "_MAX_ORIGINS": 2, "_CHUNK_EVENTS": 5}.items():
        monkeypatch.setattr(merge, name, value)
    rng, paths, expected = random.Random(seed), [], []
    for index in range(12):
        start, is_dated = rng.randrange(1000, 1030), rng.random() < 0.7
        times = [start + line + rng.randrange(5) if is_dated else None for line in range(rng.randrange(15))]
        events = [make_node(f"n:{index}-{line}", ts=time) for line, time in enumerate(times)]
        undated_key = max((key for key, _ in expected), default=0)
        keys = accumulate(times, max) if is_dated else [undated_key] * len(times)
        expected += zip(keys, (event["node"] for event in events), strict=True)
        paths.append(write_events(tmp_path / f"{index}.jsonl", events))
    assert read_nodes(paths) == [key for _, key in sorted(expected, key=lambda pair: pair[0])]


def test_files_of_every_format_outnumber_the_descriptors(tmp_path):
    paths = [write_rows(tmp_path / f"{n}{suffix}", [f"{n}{suffix},open"]) for n in range(20) for suffix in SUFFIXES]
    paths += [compress_file(write_rows(tmp_path / f"z{n}.csv", [f"{n},open"])) for n in range(20)]
    read_files(Engine(**SETTINGS), *paths[:5])
    engine, limits = Engine(**SETTINGS), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(int(fd.name) for fd in Path("/dev/fd").iterdir()) + 12, limits[1]))
    try:
        windows = list(engine.read(*paths))
        assert read_files(engine, *paths) == 0
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(get_labels(engine.view)) == len(paths)
    assert list(windows[-1].marker.positions) == ["files"]


def test_known_file_is_compared_with_few_entries(tmp_path, monkeypatch):
    engine, counts = Engine(), []
    paths = [write_events(tmp_path / f"{n}.jsonl", [make_node(f"n:{n}")] * (n + 2)) for n in range(60)]
    read_files(engine, *paths)
    iter_prefixes = TextFileReader.iter_prefixes
    monkeypatch.setattr(
        "hinstream.stream.files.text_file.TextFileReader.iter_prefixes",
        lambda reader, offsets: counts.append(len(offsets)) or iter_prefixes(reader, offsets),
    )
    assert read_files(engine, *paths) == 0
    assert counts == [1] * len(paths)


def test_file_that_is_replaced_during_a_run_is_reported(tmp_path):
    paths = [write_events(tmp_path / f"{n}.jsonl", [make_node(f"n:{n}")] * 500) for n in range(40)]
    inputs = FileInputs(paths, None, lambda: 0)
    write_events(tmp_path / "other", [make_node("n:other")] * 500).replace(paths[0])
    with pytest.raises(HinstreamError, match=r"0\.jsonl .* replaced or truncated"):
        inputs.read_batch()
    inputs.close()
