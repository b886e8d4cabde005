"""Queries for one node with its neighbours, and search by name."""

from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from ...mining.linalg.top_k import compute_row_positions, select_top_k
from ...state import NotFoundError
from ...state.common.errors import format_choices
from ...state.common.query_limits import check_query_limits
from ...state.compute.arrays import Array, concatenate_arrays, iter_chunks
from ...state.containers.strings import as_numpy, pc
from ...state.graph.nodes import WORD, WORD_TYPE
from ...stream import View
from .declaration import NodeName, describe_field, query
from .results import Likelihood

_MAX_SCANNED_EDGES = 4096
_NODE_CHUNK_SIZE = 1 << 16


class Named(Struct):
    node: str
    name: str | None


class Match(Named):
    degree: int


class Neighbour(Named):
    label: str | None
    rel: str
    direction: Annotated[str, describe_field("`out` if the edge starts at the node that was queried, else `in`.")]
    weight: float


class Node(Named):
    type: str
    attrs: dict[str, Any]
    label: Annotated[str | None, describe_field("The given label, or else the predicted one.")]
    confidence: Annotated[float | None, describe_field("Null unless the node is labelled or its type is classified.")]
    given: bool
    top: list[Likelihood]
    texts: Annotated[dict[str, str], describe_field("By field.")]
    words: Annotated[dict[str, int], describe_field("The count of each word, in descending order.")]
    degree: Annotated[int, describe_field("The number of edges, of which `neighbours` may list only some.")]
    neighbours: list[Neighbour]


@query("/node", inexpensive=True)
def node(
    view: View,
    node: NodeName,
    neighbours: Annotated[int, describe_field("Maximum edges to list, round-robin by relation.", ge=0, le=1000)] = 50,
    words: Annotated[int, describe_field("The maximum number of words to list.", ge=0, le=1000)] = 50,
) -> Node:
    """Return a node with its class, text, words and neighbours."""
    network, node_slot = view.network, np.array([view.find_slot(node)], np.int32)
    neighbour_slots, directed_relations, weights = _sample_edges(view, node_slot, neighbours)
    _, word_slots, counts = network.words.by_node.get_rows(node_slot)
    top_words = select_top_k(counts, words)
    # One read of each column serves the node, its neighbours and its words.
    slots = concatenate_arrays([node_slot, neighbour_slots])
    key, *keys = network.nodes.get_keys(concatenate_arrays([slots, word_slots[top_words]])).to_pylist()
    name, *names = view.get_names(slots).to_pylist()
    (label, *labels), top_classes = _get_labels(view, slots)
    relations, (_, fields, texts) = network.edges.relations.names, network.texts.get_texts(node_slot)
    word_texts = (word.removeprefix(f"{WORD}:") for word in keys[len(names) :])
    node_type, is_given = key.partition(":")[0], bool(network.labels.class_by_node.take(node_slot)[0] >= 0)
    top = [Likelihood(label, 1.0)] if is_given and label else top_classes
    return Node(
        node=key,
        name=name,
        type=node_type,
        attrs=msgspec.json.decode(network.properties.attrs.get(node_slot)[0].as_py() or "{}"),
        label=label,
        confidence=top[0].probability if label else 0.0 if node_type in view.state.prediction_stores else None,
        given=is_given,
        top=top,
        texts=dict(zip(fields.to_pylist(), texts.to_pylist(), strict=True)),
        words=dict(zip(word_texts, counts[top_words].astype(int).tolist(), strict=True)),
        degree=int(network.edges.adjacency.length.take(node_slot)[0]),
        neighbours=[
            Neighbour(
                keys[index],
                names[index],
                labels[index],
                relations[directed >> 1],
                "in" if directed & 1 else "out",
                weight,
            )
            for index, (directed, weight) in enumerate(zip(directed_relations.tolist(), weights.tolist(), strict=True))
        ],
    )


def _sample_edges(view: View, node_slot: Array, max_count: int) -> tuple[Array, Array, Array]:
    """Return the neighbour slots, directed relations and weights of up to `max_count` edges of `node_slot`.

    For a high-degree node, only the first and last `_MAX_SCANNED_EDGES // 2` adjacency entries are read.
    """
    adjacency = view.network.edges.adjacency
    start, length = int(adjacency.start.take(node_slot)[0]), int(adjacency.length.take(node_slot)[0])
    head = min(length, _MAX_SCANNED_EDGES // 2)
    tail = min(length - head, _MAX_SCANNED_EDGES // 2)
    blocks = np.array([start, start + length - tail]), np.array([head, tail]), np.array([0, head, head + tail])
    ends, neighbour_slots, directed_relations = (pool.take_blocks(*blocks)[::-1] for pool in adjacency.pools)
    by_relation = np.argsort(directed_relations, kind="stable")
    rank_in_relation = compute_row_positions(directed_relations[by_relation])
    selected = by_relation[np.sort(np.argsort(rank_in_relation, kind="stable")[:max_count])]
    return neighbour_slots[selected], directed_relations[selected], view.network.edges.weight.take(ends[selected] >> 1)


def _get_labels(view: View, slots: Array) -> tuple[list[str | None], list[Likelihood]]:
    """Return the given or predicted label of each of `slots`, and the most probable classes of the first."""
    network, names, top_classes = view.network, view.network.labels.classes.names, []
    labels, types = network.labels.class_by_node.take(slots), network.nodes.type.take(slots)
    for node_type, store in view.state.prediction_stores.items():
        if len(rows := np.flatnonzero(types == network.nodes.types.find(node_type))):
            assignments = store.get_assignments(network, slots[rows])
            labels[rows] = assignments.labels
            if rows[0] == 0:
                ranked = zip(assignments.classes[0].tolist(), assignments.probabilities[0].tolist(), strict=True)
                top_classes = [
                    Likelihood(names[class_id], round(probability, 6))
                    for class_id, probability in ranked
                    if class_id >= 0
                ]
    return [names[class_id] if class_id >= 0 else None for class_id in labels.tolist()], top_classes


@query("/names", inexpensive=True)
def names(
    view: View, node: Annotated[list[str], describe_field("`type:id`. May be repeated.", max_length=1000)]
) -> Annotated[pa.Table, Named]:
    """Return the names of nodes, omitting nodes that do not exist."""
    slots = view.network.nodes.find(node)
    return pa.table({"node": view.network.nodes.get_keys(slots[slots >= 0]), "name": view.get_names(slots[slots >= 0])})


@query("/search")
def search(
    view: View,
    q: Annotated[
        str, describe_field("Words that the name or the id must contain, ignoring case.", max_length=200)
    ] = "",
    type: Annotated[str | None, describe_field("Only this type.")] = None,
    limit: Annotated[int, describe_field("The maximum number of nodes to list.", ge=1, le=1000)] = 20,
) -> Annotated[pa.Table, Match]:
    """Find nodes by name or id.

    An exact match comes first, then those that start with `q`, then the rest; ties are ordered by degree.
    """
    nodes, q = view.network.nodes, " ".join(q.split())
    is_candidate = (nodes.active_references.to_array() > 0) & (nodes.type.to_array() != WORD_TYPE)
    if type is not None:
        if (type := type.strip().lower()) not in nodes.get_type_counts():
            raise NotFoundError(f"there is no type {type!r}; {format_choices(type, nodes.get_type_counts())}")
        is_candidate &= nodes.type.to_array() == nodes.types.find(type)
    slots = np.flatnonzero(is_candidate).astype(np.int32)
    parts = (
        [_match_nodes(view, chunk, q) for chunk in iter_chunks(slots, _NODE_CHUNK_SIZE)] if q else [(slots, slots * 0)]
    )
    slots, match_levels = (concatenate_arrays([part[i] for part in parts]) for i in (0, 1))
    degrees = view.network.edges.adjacency.length.take(slots)
    best = select_top_k(match_levels.astype(np.int64) << 32 | degrees, limit)
    return pa.table({"node": nodes.get_keys(slots[best]), "name": view.get_names(slots[best]), "degree": degrees[best]})


def _match_nodes(view: View, slots: Array, q: str) -> tuple[Array, Array]:
    """Return the `slots` that contain every word of `q`, with a level: 2 for an exact match, 1 for a prefix, or 0."""
    check_query_limits()
    q = pc.utf8_lower(q).as_py()
    texts = [pc.utf8_lower(column.get(slots)) for column in (view.network.properties.name, view.network.nodes.ids.text)]
    for word in sorted(set(q.split()), key=len, reverse=True):
        contains_word = pc.or_(*(pc.match_substring(text, word) for text in texts))
        slots, texts = slots[as_numpy(contains_word)], [text.filter(contains_word) for text in texts]
    predicates = pc.starts_with, pc.equal
    return slots, np.sum(
        [as_numpy(pc.or_(*(predicate(text, q) for text in texts))) for predicate in predicates], axis=0
    )
