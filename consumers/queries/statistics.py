"""Queries for the network's counts, schema and class sizes."""

from collections import Counter
from typing import Annotated

import numpy as np
from msgspec import Struct

from ...state.common.query_limits import check_query_limits
from ...state.compute.arrays import iter_chunks
from ...state.graph.edges import MAX_RELATIONS
from ...state.graph.nodes import MAX_TYPES
from ...stream import View
from .declaration import describe_field, query

_EDGE_CHUNK_SIZE = 1 << 18
_EDGE_TYPE_DIMENSIONS = MAX_RELATIONS, MAX_TYPES + 1, MAX_TYPES + 1


class Stats(Struct):
    nodes: Annotated[dict[str, int], describe_field("By type, excluding words.")]
    edges: Annotated[dict[str, int], describe_field("By relation.")]
    texts: int
    labels: int
    rejected: int
    windows: int
    events: int
    late: int
    expired: Annotated[int, describe_field("Entries that `retain` removed.")]
    superseded: Annotated[int, describe_field("Events that lost a conflict to one with a later time.")]
    replaced: Annotated[int, describe_field("Keyed records that a later version replaced.")]
    erased: Annotated[int, describe_field("Events that were dropped because they name an erased node.")]
    unknown_fields: dict[str, int]
    waiting: Annotated[dict[str, str], describe_field("Live paths whose types or relations are missing, with causes.")]
    suspended: Annotated[dict[str, str], describe_field("Live paths that exceed a memory or work limit, with causes.")]
    held_time_jump: Annotated[str | None, describe_field("A jump in event time that is not yet confirmed.")]


class NodeType(Struct):
    type: str
    count: int
    labelled: int
    classified: bool


class Relation(Struct):
    rel: str
    src: str
    dst: str
    count: int


class Schema(Struct):
    types: list[NodeType]
    relations: Annotated[list[Relation], describe_field("One for each pair of types that a relation links.")]
    paths: Annotated[list[str], describe_field("The live meta-paths.")]


@query("/stats", inexpensive=True)
def stats(view: View) -> Annotated[dict, Stats]:
    """Count nodes, edges, texts, labels, events and windows."""
    return view.stats()


@query("/schema")
def schema(view: View) -> Schema:
    """List the node types and the relations between them, with counts."""
    network, edge_counts = view.network, Counter[int]()
    types, type_names = network.nodes.type.to_array(), network.nodes.types.names
    for edges in iter_chunks(network.edges.find_active_slots(), _EDGE_CHUNK_SIZE):
        check_query_limits()
        src, dst, relations, _ = network.edges.identities.take(edges)
        edge_types = np.ravel_multi_index((relations, types[src], types[dst]), _EDGE_TYPE_DIMENSIONS)
        edge_counts.update(
            dict(zip(*(part.tolist() for part in np.unique(edge_types, return_counts=True)), strict=True))
        )
    relations = []
    for edge_type, count in edge_counts.most_common():
        relation, src, dst = map(int, np.unravel_index(edge_type, _EDGE_TYPE_DIMENSIONS))
        relations.append(Relation(network.edges.relations.names[relation], type_names[src], type_names[dst], count))
    node_types = [
        NodeType(name, count, int(network.labels.get_class_sizes(name).sum()), name in view.state.prediction_stores)
        for name, count in Counter(network.nodes.get_type_counts()).most_common()
    ]
    return Schema(node_types, relations, list(view.state.paths))


@query("/classes/sizes")
def class_sizes(view: View) -> dict[str, dict[str, int]]:
    """Count the nodes of each class, by classified type and in descending order."""
    names, sizes = view.network.labels.classes.names, {}
    for node_type, store in view.state.prediction_stores.items():
        counts = store.class_sizes.to_array()
        largest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        sizes[node_type] = {names[class_id]: int(counts[class_id]) for class_id in largest.tolist()}
    return sizes
