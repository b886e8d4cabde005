"""Queries for the mining results: classes, peers and keywords."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ...mining.linalg.top_k import select_top_k
from ...mining.similarity.query import MEASURES
from ...state import UsageError
from ...state.compute.arrays import compute_row_indices
from ...state.graph.keywords import MIN_KEYWORD_COUNT
from ...state.graph.nodes import WORD
from ...stream import View
from .declaration import NodeName, describe_field, query

_MAX_INEXPENSIVE_NODES = 20

QueryNodeText = Annotated[str | None, describe_field("Instead of `node`: the text of a node that is not stored.")]
QueryNodeLinks = Annotated[
    list[str] | None, describe_field("Nodes that such a node links to, as `NODE` or `REL=NODE`.")
]
QueryNodeType = Annotated[str | None, describe_field("The type of such a node, if it is ambiguous.")]


class Likelihood(Struct):
    label: str
    probability: float


class NodeClass(Struct):
    node: str
    label: Annotated[str | None, describe_field("Null where no evidence reaches the node.")]
    confidence: float
    given: Annotated[bool, describe_field("The label came from a label event.")]
    top: Annotated[list[Likelihood], describe_field("The most probable classes, in descending order.")]


class Peer(Struct):
    node: str
    name: str | None
    score: float


class Keyword(Struct):
    type: str
    word: str
    label: Annotated[str, describe_field("The class that uses the word most.")]
    gini: float
    count: int


class ClassWords(Struct):
    type: str
    label: str
    labelled: Annotated[int, describe_field("The number of nodes with this given label.")]
    words: list[str]


def _has_few_nodes(view: View, node: list[str] | None, **_: Any) -> bool:
    return node is not None and len(node) <= _MAX_INEXPENSIVE_NODES


@query("/classes", inexpensive=_has_few_nodes)
def classes(
    view: View,
    node: Annotated[list[str] | None, describe_field("Only these nodes. May be repeated.")] = None,
    label: Annotated[str | None, describe_field("Only this class.")] = None,
    top: Annotated[int, describe_field("Maximum rows, by descending confidence.", ge=1, lt=2**63 - 1)] | None = None,
    text: QueryNodeText = None,
    link: QueryNodeLinks = None,
    type: QueryNodeType = None,
) -> Annotated[pa.Table, NodeClass]:
    """List the class of each node of the classified types."""
    return view.classes(node, label, top, text=text, link=link or (), node_type=type)


def _uses_live_lists(view: View, path: str | None, top_k: int | None, **options: Any) -> bool:
    if path is None or any(options[name] for name in ("embedding", "measure", "where", "exclude_path", "text", "link")):
        return False
    live_path = view.state.paths.get(str(view.resolve_path(path)))
    return live_path is not None and (top_k or 0) <= live_path.top_k


@query("/similar", inexpensive=_uses_live_lists)
def similar(
    view: View,
    directory: Path,
    /,
    path: Annotated[
        str | None, describe_field("A round-trip meta-path, live or not, such as `author-paper-author`.")
    ] = None,
    node: NodeName | None = None,
    top_k: Annotated[int | None, describe_field("The number of peers. Default: as for the live paths.")] = None,
    measure: Annotated[str | None, describe_field(f"One of {', '.join(MEASURES)}. Default: pathsim.")] = None,
    where: Annotated[
        list[str] | None, describe_field("Only peers with `ATTR=VALUE`; or `!=`, `<`, `<=`, `>`, `>=`.")
    ] = None,
    exclude_path: Annotated[list[str] | None, describe_field("Exclude the peers that this meta-path leads to.")] = None,
    text: QueryNodeText = None,
    link: QueryNodeLinks = None,
    type: QueryNodeType = None,
    embedding: Annotated[
        str | None, describe_field("Instead of `path`: the job whose latest vectors to search.")
    ] = None,
) -> Annotated[pa.Table, Peer]:
    """List a node's most similar peers, by PathSim or another measure."""
    filters = {"where": where or (), "exclude_path": exclude_path or ()}
    if embedding is not None:
        from ..batch.embeddings import find_similar_by_vector, open_vector_search
        from ..batch.runs import open_latest_run

        unsupported = {"path": path, "measure": measure, "text": text, "link": link, "type": type}
        return find_similar_by_vector(
            view, open_latest_run(directory, embedding, open_vector_search), node, top_k, **filters, **unsupported
        )
    if path is None:
        raise UsageError("/similar needs the parameter `path`, or else `embedding`")
    return view.similar(
        node, path, top_k, measure=measure or "pathsim", **filters, text=text, link=link or (), node_type=type
    )


@query("/keywords")
def keywords(
    view: View,
    top: Annotated[int, describe_field("Words for each labelled type.", ge=1, lt=2**31)] = 20,
    type: Annotated[str | None, describe_field("Only this type.")] = None,
) -> Annotated[pa.Table, Keyword]:
    """List the words that discriminate best between classes, by Gini value."""
    return view.keywords(top, type)


@query("/keywords/by-class")
def keywords_by_class(
    view: View,
    top: Annotated[int, describe_field("Words for each class.", ge=1, le=100)] = 8,
    classes: Annotated[
        int, describe_field("Classes for each type, those with most labels first.", ge=1, le=10_000)
    ] = 20,
) -> list[ClassWords]:
    """List the most discriminative words of each class.

    A word belongs to the class that uses it most, and ranks by its Gini value times the logarithm of its count there.
    """
    network, rows = view.network, []
    for node_type, word_counts in sorted(network.keywords.items()):
        words = np.flatnonzero(word_counts.total.to_array() >= MIN_KEYWORD_COUNT).astype(np.int32)
        offsets, class_ids, counts = word_counts.by_class.get_rows(words)
        dominant_entries = np.lexsort((-counts, compute_row_indices(offsets)))[offsets[:-1]]
        order = np.argsort(-word_counts.gini.take(words) * np.log1p(counts[dominant_entries]), kind="stable")
        words, dominant_classes = words[order], class_ids[dominant_entries][order]
        sizes = network.labels.get_class_sizes(node_type)
        for class_id in select_top_k(sizes, min(classes, int(np.count_nonzero(sizes)))).tolist():
            keys = network.nodes.get_keys(words[dominant_classes == class_id][:top]).to_pylist()
            word_texts = [key.removeprefix(f"{WORD}:") for key in keys]
            rows.append(ClassWords(node_type, network.labels.classes.names[class_id], int(sizes[class_id]), word_texts))
    return rows
