"""The classifier's input for a node that is not stored."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from ....state import UsageError
from ....state.compute.arrays import NO_SLOTS, Array
from ....state.containers.sparse import CsrRows, TwoWayMatrix
from ....state.graph.edges import OUTGOING
from ....state.metapaths.query_node import ANY_RELATION, QueryNode
from .graph import Adjacency, ClassifierGraph, TokenMatrix


@dataclass(frozen=True, kw_only=True)
class QueryNodeGraph(ClassifierGraph):
    """A graph in which one `slot`, past the network's last, has the edges and words of `query_node`.

    Only that slot may be scored. Its neighbours have no edges to it, so their beliefs are unaffected.
    """

    query_node: QueryNode

    @classmethod
    def from_graph(cls, graph: ClassifierGraph, query_node: QueryNode) -> QueryNodeGraph:
        """Return `graph` extended with `query_node`."""
        return cls(**{field.name: getattr(graph, field.name) for field in fields(graph)}, query_node=query_node)

    @property
    def slot(self) -> Array:
        return np.array([self.network.nodes.size], np.int32)

    @cached_property
    def token_matrices(self) -> tuple[TokenMatrix, ...]:
        def replace_matrix(original: TokenMatrix, tokens: Array, counts: Array) -> TokenMatrix:
            matrix = TwoWayMatrix(np.float32)
            matrix.replace(self.slot, CsrRows(np.array([0, len(tokens)]), tokens, counts))
            return original._replace(matrix=matrix)

        words, *others = super().token_matrices
        empty = (replace_matrix(original, NO_SLOTS, np.empty(0)) for original in others)
        return replace_matrix(words, self.query_node.words, self.query_node.counts), *empty

    def get_adjacency(self, nodes: Array) -> Adjacency:
        neighbours, relations = self.query_node.links, self.query_node.relations
        directed = [self._infer_directed_relation(neighbours[[i]], int(relations[i])) for i in range(len(neighbours))]
        offsets = np.array([0, len(neighbours)])
        return Adjacency(offsets, neighbours, np.array(directed, np.int16), np.ones(len(neighbours)))

    def _infer_directed_relation(self, neighbour: Array, relation: int) -> int:
        """Use the most frequent one between the type and `neighbour`. Within a type, the query node is the source."""
        nodes = self.network.nodes
        _, _, adjacent_nodes, candidates = self.network.edges.adjacency.take(neighbour)
        type_id = nodes.types.find(self.node_type)
        has_relation = (candidates >> 1 == relation) | (relation == ANY_RELATION)
        candidates = candidates[(nodes.type.take(adjacent_nodes) == type_id) & has_relation]
        if not len(candidates) and relation == ANY_RELATION:
            key = nodes.get_keys(neighbour)[0]
            raise UsageError(f"{key} has no link to a {self.node_type} yet, so name the relation: RELATION={key}")
        directed = int(np.bincount(candidates).argmax()) ^ 1 if len(candidates) else 2 * relation + OUTGOING
        return directed & ~1 if nodes.type.take(neighbour)[0] == type_id else directed
