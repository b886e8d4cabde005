"""Queries that explain results, evaluate the classifier, and suggest nodes to label."""

from typing import Annotated

import pyarrow as pa
from msgspec import Struct, convert

from ...stream import View, evaluation, explanations
from ...stream.explanations import MAX_SUGGESTIONS, ClassExplanation, PeerExplanation
from .declaration import NodeName, describe_field, query

_Top = Annotated[int, describe_field("The maximum length of each list.", ge=1, le=100)]
_Type = Annotated[str | None, describe_field("Only this classified type.")]


class Suggestion(Struct):
    node: str
    name: str | None
    label: Annotated[str | None, describe_field("The current prediction.")]
    confidence: float
    worth: Annotated[float, describe_field("The acquisition score; it grows with uncertainty and with degree.")]


class ClassScores(Struct):
    label: str
    nodes: Annotated[int, describe_field("The number of nodes whose true class this is.")]
    predicted: int
    precision: float
    recall: float
    f1: float


class Confusion(Struct):
    label: str
    predicted: str | None
    nodes: int


class Evaluation(Struct):
    accuracy: float
    macro_f1: float
    coverage: float
    calibration_error: float
    nodes: int
    folds: int
    classes: list[ClassScores]
    confusions: list[Confusion]


@query("/explain")
def explain(view: View, node: NodeName, top: _Top = 5) -> ClassExplanation:
    """Explain a node's class: the contribution of each channel, and the most influential words and labels."""
    return explanations.explain_class(view, node, top)


@query("/explain/similar")
def explain_similar(
    view: View,
    node: NodeName,
    other: NodeName,
    path: Annotated[str, describe_field("A round-trip meta-path, live or not.")],
    top: _Top = 5,
) -> PeerExplanation:
    """List the shared middle nodes that contribute to the PathSim score of two nodes."""
    return explanations.explain_peers(view, node, other, path, top)


@query("/suggest")
def suggest(
    view: View,
    top: Annotated[int, describe_field("Nodes for each classified type.", ge=1, le=MAX_SUGGESTIONS)] = 10,
    type: _Type = None,
) -> Annotated[pa.Table, Suggestion]:
    """List the nodes whose labels would be most informative."""
    return explanations.suggest(view, top, type)


@query("/evaluate")
def evaluate(view: View, type: _Type = None) -> Evaluation:
    """Cross-validate the classifier on the network's labels."""
    return convert(evaluation.cross_validate(view, type), Evaluation)
