"""Resolution of node references."""

import pytest

from hinstream.state import NotFoundError, UsageError
from support.events import make_node
from support.snapshots import build_snapshot


@pytest.fixture(scope="module")
def snapshot():
    names = {"author:1": "author:2", "author:2": "Ada", "author:3": "Kim", "author:4": "Kim", "venue:Ada": "KDD"}
    return build_snapshot([make_node(key, name=name) for key, name in names.items()])


@pytest.mark.parametrize(
    ("reference", "node_type", "expected"),
    [
        (" Author:2", None, ("author", 1)),
        ("author:2", None, ("author", 1)),
        ("Ada", None, ("author", 1)),
        ("Ada", "venue", ("venue", 0)),
        ("3", None, ("author", 2)),
    ],
)
def test_key_precedes_name_and_name_precedes_id(snapshot, reference, node_type, expected):
    assert snapshot.find(reference, node_type) == expected


@pytest.mark.parametrize(
    ("reference", "node_type", "error", "message"),
    [
        ("Kim", None, UsageError, "2 nodes are named 'Kim'; give one of author:3, author:4"),
        ("KDD", "author", UsageError, "venue:Ada is not of the type 'author'"),
        ("venue:Ada", "author", UsageError, "venue:Ada is not of the type 'author'"),
        ("autor:1", None, NotFoundError, "no type 'autor'; did you mean 'author'"),
        ("Adda", "author", NotFoundError, "did you mean 'Ada'"),
        ("\udce9", None, NotFoundError, r"id or name '\?'"),
    ],
)
def test_unresolvable_reference_error_names_cause(snapshot, reference, node_type, error, message):
    with pytest.raises(error, match=message):
        snapshot.find(reference, node_type)
