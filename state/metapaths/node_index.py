"""Dense indices for a snapshot's nodes, and its edges grouped by edge type."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..compute.arrays import NO_SLOTS, Array, argsort_by_group, concatenate_arrays, factorize_slots
from ..containers.strings import as_numpy, pc
from ..graph.network import Network
from ..time.duration import MAX_TIME, MIN_TIME
from .metapath import MetaPath, Step


class EdgeType(NamedTuple):
    """A `relation` from the node type `source` to the node type `target`."""

    source: str
    relation: str
    target: str

    @property
    def step(self) -> Step:
        return Step(self.source, self.target, self.relation, "out")

    def __str__(self) -> str:
        return str(MetaPath((self.step,)))


class TimedEdges(NamedTuple):
    """Edges between node indices. An undated edge has the interval from `MIN_TIME` to `MAX_TIME`."""

    src: Array
    dst: Array
    weight: Array
    since: Array
    ts: Array

    @classmethod
    def concatenate(cls, chunks: list[TimedEdges]) -> TimedEdges:
        """Concatenate `chunks` field by field."""
        if len(chunks) == 1:
            return chunks[0]
        dtypes = np.int32, np.int32, np.float64, np.int64, np.int64
        return cls(*(concatenate_arrays([chunk[i] for chunk in chunks], dtype) for i, dtype in enumerate(dtypes)))

    def select_rows(self, rows: Array) -> TimedEdges:
        """Return the edges that `rows`, a mask or indices, selects."""
        return TimedEdges(*(column[rows] for column in self))

    def reversed(self) -> TimedEdges:
        """Return the edges with `src` and `dst` swapped."""
        return self._replace(src=self.dst, dst=self.src)

    def sorted(self) -> TimedEdges:
        """Return the edges by time and then by node, an order that is independent of the order of the events."""
        return self.select_rows(np.lexsort((self.weight, self.ts, self.dst, self.src, self.since)))


class NodeIndex:
    """Indexes the nodes of each type in key order, lazily, so that an algorithm pays only for the types it reads."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._slots_by_type: dict[str, Array] = {}
        self._index_by_slot = np.zeros(network.nodes.size, np.int32)

    def get_slots(self, node_type: str) -> Array:
        """Return the slots of the nodes of `node_type`, by index."""
        if node_type not in self._slots_by_type:
            slots = self._network.nodes.find_by_type(node_type)
            slots = slots[as_numpy(pc.sort_indices(self._network.nodes.get_keys(slots)))]
            self._index_by_slot[slots] = np.arange(len(slots))
            self._slots_by_type[node_type] = slots
        return self._slots_by_type[node_type]

    def get_indices(self, node_type: str, slots: Array) -> Array:
        """Return the indices of `slots`, which must be nodes of `node_type`."""
        self.get_slots(node_type)
        return self._index_by_slot[slots]

    @cached_property
    def slots_by_edge_type(self) -> dict[EdgeType, Array]:
        """The slots of the active edges, by sorted edge type."""
        edges, nodes = self._network.edges, self._network.nodes
        types, relations = nodes.types.names, edges.relations.names
        slots = edges.find_active_slots()
        if not len(slots):
            return {}
        src, dst, relation_codes, _ = edges.identities.take(slots)
        shape, triples = (
            (len(types), len(relations), len(types)),
            (nodes.type.take(src), relation_codes, nodes.type.take(dst)),
        )
        codes, groups = factorize_slots(np.ravel_multi_index(triples, shape))
        offsets, order = argsort_by_group(groups, len(codes))
        edge_types = [
            EdgeType(types[source], relations[relation], types[target])
            for source, relation, target in zip(*np.unravel_index(codes, shape), strict=True)
        ]
        pairs = zip(edge_types, np.split(slots[order], offsets[1:-1]), strict=True)
        return dict(sorted(pairs, key=lambda pair: pair[0]))

    def get_edges(self, edge_type: EdgeType) -> TimedEdges:
        """Return the active edges of `edge_type`, in arbitrary order."""
        edges, slots = self._network.edges, self.slots_by_edge_type.get(edge_type, NO_SLOTS)
        src, dst, _, _ = edges.identities.take(slots)
        since, ts, is_undated = edges.get_since(slots), edges.ts.take(slots), edges.is_undated.take(slots)
        # An undated edge's `ts` is only its rank, but an earlier `since` came from an event.
        since[is_undated & (since >= ts)], ts[is_undated] = MIN_TIME, MAX_TIME
        endpoints = self.get_indices(edge_type.source, src), self.get_indices(edge_type.target, dst)
        return TimedEdges(*endpoints, edges.weight.take(slots), since, ts)
