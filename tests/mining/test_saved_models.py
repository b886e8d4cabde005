"""The stored names of saved models, and the models that release 0.1.0 wrote."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from hinstream.consumers.batch.embeddings import find_similar_by_vector, open_vector_search
from hinstream.consumers.batch.folder import read_manifest, read_model, read_result
from hinstream.consumers.batch.recommender import Recommender
from hinstream.mining.batch import Result
from hinstream.mining.batch.model_serialization import InvalidModelError, deserialize_model, serialize_model, stored_as
from hinstream.mining.embedding.metapath2vec import Metapath2Vec
from hinstream.mining.embedding.search import VectorSearch
from hinstream.state import Snapshot
from hinstream.stream import Engine

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1-models"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
EMBEDDINGS = ("metapath2vec", "biane")


@cache
def load_view():
    engine = Engine()
    engine.send(map(json.loads, (FIXTURES / "events.jsonl").read_text().splitlines()))
    engine.flush()
    return engine.view


@pytest.mark.parametrize("algorithm", EXPECTED)
def test_format_1_model_returns_the_results_of_its_release(algorithm):
    directory = FIXTURES / algorithm
    row_counts = {name: len(table) for name, table in read_result(directory).tables.items()}
    assert row_counts == read_manifest(directory)["tables"]
    for case in EXPECTED[algorithm]:
        if algorithm in EMBEDDINGS:
            actual = find_similar_by_vector(load_view(), open_vector_search(directory), **case["query"])
        else:
            actual = Recommender.open(directory).recommend(**case["query"])
        assert case["rows"]
        assert actual.to_pylist() == [
            {name: pytest.approx(value, rel=1e-5) if isinstance(value, float) else value for name, value in row.items()}
            for row in case["rows"]
        ]


def test_rerun_starts_from_format_1_vectors():
    previous = read_result(FIXTURES / "metapath2vec")
    result = Metapath2Vec(path="APVPA", walks=1, dimensions=4).fit(Snapshot(load_view().network), previous=previous)
    assert result.metrics["inherited"] == len(previous["vectors"])


def test_renamed_attribute_keeps_the_stored_name():
    @dataclass
    class Original:
        spread: int = stored_as("spread")

    @dataclass
    class Renamed:
        deviation: int = stored_as("spread")

    assert serialize_model(Renamed(3)) == serialize_model(Original(3)) == {"version": 2, "spread": 3}
    assert deserialize_model(Renamed, serialize_model(Original(3))) == Renamed(3)


def test_field_without_a_stored_name_cannot_be_saved():
    @dataclass
    class Undeclared:
        value: int

    with pytest.raises(TypeError, match="each field of Undeclared"):
        serialize_model(Undeclared(3))


@pytest.mark.parametrize(
    ("algorithm", "modify", "message"),
    [
        ("pathpredict", lambda tree: tree["links"]["scaling"].pop("mean"), "model.links.scaling lacks .* 'mean'"),
        ("pathpredict", lambda tree: tree["links"]["features"]["paths"]["paths"][1].clear(), r"paths\[1\] lacks"),
        ("pathpredict-when", lambda tree: tree.update(family="normal"), "model.family is not one of weibull"),
        ("heterec", lambda tree: tree["weights"].update(bias=1), "model.weights has the unknown field 'bias'"),
        ("heterec", lambda tree: tree.update(version=3), "model.version is 3"),
        ("cluscite", lambda tree: tree.update(citations=np.ones(2)), "model.citations has the unexpected type ndarray"),
        ("cluscite", lambda tree: tree.clear(), "model lacks the field"),
        ("biane", lambda tree: tree["embedding"]["paper"].pop("keys"), r"embedding\['paper'\] lacks the field 'keys'"),
    ],
)
def test_invalid_model_is_rejected_with_the_location(algorithm, modify, message):
    tree = read_model(FIXTURES / algorithm)
    modify(tree)
    with pytest.raises(InvalidModelError, match=message):
        VectorSearch(tree) if algorithm in EMBEDDINGS else Recommender(algorithm, Result({}, model=tree))
