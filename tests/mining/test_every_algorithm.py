"""The contract test of batch algorithms. Each registered algorithm runs with its own `example` settings."""

import json
import random
import re
import shlex
from functools import cache
from html.parser import HTMLParser
from importlib.util import find_spec
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from hinstream import mining
from hinstream.app.cli import app
from hinstream.consumers import Pipeline
from hinstream.consumers.batch.folder import mine, read_manifest, read_result
from hinstream.consumers.batch.settings import configure_algorithm, list_algorithm_settings
from hinstream.mining.algorithms import ALGORITHMS
from hinstream.state import HinstreamError, NotFoundError
from hinstream.state.storage.archive import save_archive
from support.events import make_delete, make_edge, make_node
from support.snapshots import build_snapshot, generate_bibliography, get_bibliography_snapshot

# The new names have the same alphabetical order, so that nodes keep their indices.
SHOP_TYPES = {"author": "buyer", "paper": "item", "venue": "store"}
MARKUP = "<script>alert(1)</script>"


@pytest.fixture(params=sorted(ALGORITHMS))
def algorithm(request):
    algorithm_class = ALGORITHMS[request.param]
    if algorithm_class.extra and not all(map(find_spec, algorithm_class.extra[1])):
        pytest.skip(f"the extra {algorithm_class.extra[0]} is not installed")
    return configure_algorithm(algorithm_class, algorithm_class.example)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    with Pipeline(tmp_path_factory.mktemp("network")) as pipeline:
        pipeline.send(generate_bibliography())
    return pipeline.directory


@cache
def get_reference_result(name):
    return configure_algorithm(ALGORITHMS[name], ALGORITHMS[name].example).fit(get_bibliography_snapshot())


def rename_types(value, names):
    return json.loads(re.sub(rf"\b({'|'.join(names)})\b", lambda match: names[match[0]], json.dumps(value)))


def rename_setting_types(algorithm, names):
    return configure_algorithm(type(algorithm), rename_types(msgspec.to_builtins(algorithm), names))


def assert_same_tables(actual, expected):
    assert list(actual.tables) == list(expected.tables)
    for name, table in expected.tables.items():
        assert actual[name].to_pylist() == table.to_pylist(), name


def assert_valid_result(result, snapshot):
    assert any(len(table) for table in result.tables.values())
    for name, table in result.tables.items():
        for column, values in zip(table.column_names, table.columns, strict=True):
            nested = pa.types.is_nested(values.type) and not pa.types.is_struct(values.type)
            values = values.combine_chunks().flatten() if nested else values
            if pa.types.is_floating(values.type):
                assert not np.isnan(values.drop_null().to_numpy(zero_copy_only=False)).any(), f"{name}.{column}"
        if "node" in table.column_names:
            assert "name" in table.column_names, name
            assert (snapshot.network.nodes.find(table["node"].to_pylist()) >= 0).all(), name


def test_every_algorithm_in_the_package_is_registered():
    sources = "".join(path.read_text(encoding="utf-8") for path in Path(mining.__file__).parent.rglob("*.py"))
    assert sorted(re.findall(r'^    name: ClassVar\[str\] = "(.+)"', sources, re.MULTILINE)) == sorted(ALGORITHMS)


def test_result_is_independent_of_event_order_and_executor(algorithm):
    events = generate_bibliography()
    undated = [event for event in events if "ts" not in event]
    transient = [make_edge(f"author:gone{n}", f"paper:gone{n}", ts=n) for n in range(9)]
    events = random.Random(1).sample(events[len(undated) :], len(events) - len(undated))
    events = [*undated[::-1], *transient, *events, *(make_delete(event, ts=99) for event in transient)]
    assert_same_tables(algorithm.fit(build_snapshot(events), executor=map), get_reference_result(algorithm.name))


def test_fit_reports_progress_and_does_not_modify_the_snapshot(algorithm, tmp_path):
    snapshot, fractions = build_snapshot(generate_bibliography()), []
    save_archive(snapshot.network, tmp_path / "before")
    slots = {name: snapshot.get_slots(name).tolist() for name in snapshot.types}
    assert_valid_result(
        algorithm.fit(snapshot, progress=lambda fraction, message: fractions.append(fraction)), snapshot
    )
    save_archive(snapshot.network, tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert slots == {name: snapshot.get_slots(name).tolist() for name in snapshot.types}
    assert fractions[-1] == 1
    assert all(0 <= fraction <= 1 for fraction in fractions)


def test_empty_network_is_rejected(algorithm):
    with pytest.raises(HinstreamError, match="empty"):
        algorithm.fit(build_snapshot([]))


def test_three_node_network_gives_a_result_or_an_error_message(algorithm):
    snapshot = build_snapshot(
        [make_edge("author:db0", "paper:db0"), make_edge("paper:db0", "venue:db0", "published_in")]
    )
    try:
        result, cause = algorithm.fit(snapshot), None
    except HinstreamError as error:
        result, cause = None, str(error)
    assert cause or result.tables


def test_rerun_handles_isolated_new_and_deleted_nodes(algorithm, tmp_path):
    mine(algorithm, get_bibliography_snapshot(), tmp_path)
    previous = read_result(tmp_path)
    assert_same_tables(previous, get_reference_result(algorithm.name))
    isolated = [make_node(f"{name}:{key}") for name in SHOP_TYPES for key in ("0alone", "zalone")]
    deletions = [make_delete(make_node(key), ts="2012-06-01") for key in ("author:db7", "paper:ml5")]
    snapshot = build_snapshot(
        [*isolated, *generate_bibliography(), make_edge("author:new", "paper:ir9", ts="2011-01-01"), *deletions]
    )
    assert_valid_result(algorithm.fit(snapshot, previous=previous), snapshot)


def test_type_names_are_arbitrary_and_the_report_escapes_markup(algorithm, tmp_path):
    events = [
        event | {"name": MARKUP} if "name" in event else event
        for event in rename_types(generate_bibliography(), SHOP_TYPES)
    ]
    result, _ = mine(rename_setting_types(algorithm, SHOP_TYPES), build_snapshot(events), tmp_path)
    assert [len(table) for table in result.tables.values()] == [
        *map(len, get_reference_result(algorithm.name).tables.values())
    ]
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.extend([name, *dict(attributes)])
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert result.pictures
    assert not {"script", "link", "src", "href"} & set(tags)


def test_missing_type_error_lists_the_existing_types(algorithm):
    invalid = rename_setting_types(algorithm, SHOP_TYPES)
    assert invalid != algorithm, "the example must name a type"
    with pytest.raises(NotFoundError, match=r"(buyer|item|store).*author, paper, venue"):
        invalid.fit(get_bibliography_snapshot())


def test_missing_relation_error_lists_the_existing_relations(algorithm):
    encoded = msgspec.json.encode(algorithm).decode()
    invalid = re.sub(r"(author|paper|venue)-(\[[^]]*\]-)?(?=author|paper|venue)", r"\1-[likes]-", encoded)
    if invalid == encoded:
        # The algorithm has no path setting, so remove every relation from the network instead.
        keys = [key for name in SHOP_TYPES for key in get_bibliography_snapshot().keys(name).to_pylist()]
        with pytest.raises(HinstreamError, match=r"edge|link"):
            algorithm.fit(
                build_snapshot([*map(make_node, keys), *(e for e in generate_bibliography() if e["kind"] == "label")])
            )
    else:
        with pytest.raises(NotFoundError, match=r"likes.*cites, published_in, writes"):
            configure_algorithm(type(algorithm), json.loads(invalid)).fit(get_bibliography_snapshot())


def test_help_example_runs_and_every_setting_has_a_description(algorithm, directory, tmp_path):
    assert all(description for _, _, description in list_algorithm_settings(type(algorithm)))
    help_text = CliRunner().invoke(app, ["mine", algorithm.name, "--help"], catch_exceptions=False).output
    arguments = shlex.split(re.search(r"hinstream (mine .*) --out out", help_text)[1])
    outcome = CliRunner().invoke(
        app, [*arguments, "--out", str(tmp_path), "--dir", str(directory)], catch_exceptions=False
    )
    assert outcome.exit_code == 0, outcome.output
    assert read_manifest(tmp_path)["settings"] == json.loads(msgspec.json.encode(algorithm))
    assert_same_tables(read_result(tmp_path), get_reference_result(algorithm.name))
