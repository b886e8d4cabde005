"""An immutable network, exposed as matrices and tables."""

import copy
import logging
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from .common.errors import DamagedFileError, NotFoundError, UsageError, format_choices
from .compute.arrays import Array, compute_row_indices
from .containers.sparse_products import multiply_sparse
from .containers.strings import STRING, Strings, as_numpy, as_strings, pc
from .graph.lookup import find_node, get_node_names
from .graph.network import Network
from .graph.nodes import WORD
from .graph.snapshot_catalog import SnapshotFile, choose_snapshot, list_snapshots
from .metapaths.metapath import MetaPath, Step
from .metapaths.node_index import EdgeType, NodeIndex, TimedEdges
from .time.duration import MAX_TIME, MIN_TIME
from .time.timestamps import parse_time_setting

MAX_PAIR_COUNT = 250_000_000
_MAX_CAPTION_LENGTH = 120

Matrix = Any
"""A `scipy.sparse.csr_array`, whose operators a type checker cannot follow."""
type EdgeFilter = Callable[[EdgeType, TimedEdges], Array]

log = logging.getLogger(__name__)


class Snapshot:
    """The network at the end of one window.

    The nodes of each type are numbered from 0 in the byte order of their ids, so equal networks give equal matrices
    whatever the order of their events. Words have the type `word`. Each call builds new arrays and matrices, which
    the caller may modify. For a running engine, use `Snapshot(engine.view.network)`. Methods that take a type, a
    path or a node raise `NotFoundError` if the network lacks it.
    """

    def __init__(self, network: Network, file: SnapshotFile | None = None) -> None:
        self.network, self.file = network, file
        self._index = NodeIndex(network)
        self._filters: tuple[EdgeFilter, ...] = ()
        self._end_time = MAX_TIME
        self._schema: dict[EdgeType, int] | None = None

    @classmethod
    def open(cls, directory: str | PathLike[str], at: int | str | None = None) -> Self:
        """Memory-map the newest snapshot in `directory`, or the one for the window number or event time `at`.

        Raises `HinstreamError` if there is none. Without `at`, a damaged snapshot is replaced by the previous one.
        """
        file = choose_snapshot(Path(directory), at)
        try:
            return cls(file.load(), file)
        except FileNotFoundError:
            # A writer has pruned it since it was listed.
            return cls.open(directory, at)
        except DamagedFileError as error:
            older = [other for other in list_snapshots(Path(directory)) if other.window < file.window]
            if at is not None or not older:
                raise
            log.warning("%s; falling back to the snapshot of window %d", error, older[-1].window)
            return cls.open(directory, older[-1].window)

    def between(self, start: str | float | None = None, end: str | float | None = None) -> Self:
        """Return the network from `start` to `end`, exclusive. Nodes keep their numbers, names and attributes.

        An edge is included if the interval from its `since` to its `ts` overlaps the period, words and labels if their
        timestamp is before `end`, and undated entries always. Raises `UsageError` for an invalid or empty period.
        """
        start_time = MIN_TIME if start is None else parse_time_setting(start, "start")
        end_time = MAX_TIME if end is None else parse_time_setting(end, "end")
        if start_time >= end_time:
            raise UsageError(f"the period from {start} to {end} is empty")
        return self.select_period(start_time, end_time)

    def select_period(self, start: int = MIN_TIME, end: int = MAX_TIME) -> Self:
        """Like `between`, with `start` and `end` in microseconds."""
        filtered = self.keeping(lambda edge_type, edges: (edges.since < end) & (edges.ts >= start))
        filtered._end_time = min(end, self._end_time)
        return filtered

    def keeping(self, test: EdgeFilter) -> Self:
        """Return a snapshot with all nodes and only the edges in the mask that `test(edge_type, edges)` returns."""
        filtered = copy.copy(self)
        filtered._filters, filtered._schema = (*self._filters, test), None
        return filtered

    @property
    def types(self) -> dict[str, int]:
        """The number of nodes by sorted type name, omitting words."""
        return dict(sorted(self.network.nodes.get_type_counts().items()))

    @property
    def schema(self) -> dict[EdgeType, int]:
        """The number of edges by (source type, relation, target type)."""
        if self._schema is None:
            self._schema = {
                edge_type: count
                for edge_type, slots in self._index.slots_by_edge_type.items()
                if (count := len(self.edges(edge_type).src if self._filters else slots))
            }
        return self._schema

    def get_neighbour_types(self, node_type: str, include_words: bool = False) -> list[str]:
        """Return the types adjacent to `node_type`; with `include_words`, also `word` if its nodes have any."""
        node_type = self.resolve_type(node_type)
        pairs = [(edge_type.source, edge_type.target) for edge_type in self.schema]
        adjacent = sorted({pair[1] if pair[0] == node_type else pair[0] for pair in pairs if node_type in pair})
        has_words = include_words and self.network.words.by_node.length.take(self.get_slots(node_type)).any()
        return [*adjacent, WORD] if has_words else adjacent

    def resolve_type(self, name: str) -> str:
        """Return the normalized form of the node type `name`."""
        name = name.strip().lower()
        if name != WORD and name not in self.types:
            raise NotFoundError(f"the network has no type {name!r}; {format_choices(name, self.types)}")
        return name

    def path(self, expression: str | MetaPath) -> MetaPath:
        """Parse the meta-path `expression`, and check that the network has edges for each of its steps."""
        path = MetaPath.parse(expression, self.types) if isinstance(expression, str) else expression
        path.validate_against(self.network)
        for step in path.steps:
            if WORD not in (step.source, step.target) and not self.get_edge_types(step):
                choices = format_choices("", map(str, self._index.slots_by_edge_type))
                raise NotFoundError(f"{path}: the network has no edges for the step {MetaPath((step,))}; {choices}")
        return path

    def get_edge_types(self, step: Step) -> list[tuple[EdgeType, bool]]:
        """Return the edge types that `step` may follow, each with whether it does so from source to target."""
        matches = []
        for edge_type in self._index.slots_by_edge_type:
            if step.relation in (None, edge_type.relation):
                if step.direction != "in" and (edge_type.source, edge_type.target) == (step.source, step.target):
                    matches.append((edge_type, True))
                if step.direction != "out" and (edge_type.target, edge_type.source) == (step.source, step.target):
                    matches.append((edge_type, False))
        return matches

    def count_nodes(self, node_type: str) -> int:
        """Return the number of nodes of `node_type`."""
        return len(self.get_slots(node_type))

    def get_slots(self, node_type: str, numbers: Array | None = None) -> Array:
        """Return the slots in `network` of all nodes of `node_type`, or of those with these `numbers`."""
        slots = self._index.get_slots(self.resolve_type(node_type))
        return slots if numbers is None else slots[numbers]

    def keys(self, node_type: str, numbers: Array | None = None) -> Strings:
        """Return the `type:id` keys of all nodes of `node_type`, or of those with these `numbers`."""
        return self.network.nodes.get_keys(self.get_slots(node_type, numbers))

    def names(self, node_type: str, numbers: Array | None = None) -> Strings:
        """Like `keys`, but return the names, with null for a node without one."""
        return get_node_names(self.network, self.get_slots(node_type, numbers))

    def get_captions(self, node_type: str, numbers: Array | None = None) -> list[str]:
        """Like `keys`, but return labels for a chart: the name, or else the start of a text, or else the id."""
        offsets, _, texts = self.network.texts.get_texts(self.get_slots(node_type, numbers))
        texts, keys, names = texts.to_pylist(), self.keys(node_type, numbers), self.names(node_type, numbers)
        return [
            name
            or min(texts[offsets[row] : offsets[row + 1]], key=len, default="")[:_MAX_CAPTION_LENGTH]
            or key.partition(":")[2]
            for row, (key, name) in enumerate(zip(keys.to_pylist(), names.to_pylist(), strict=True))
        ]

    def table(self, node_type: str, numbers: Array | None = None, /, **columns: Any) -> pa.Table:
        """Return a table of `node` and `name`, as in `keys` and `names`, followed by `columns`."""
        return pa.table({"node": self.keys(node_type, numbers), "name": self.names(node_type, numbers), **columns})

    def numbers(self, node_type: str, keys: Sequence[str] | Strings) -> Array:
        """Return the number of each of the `type:id` `keys` among the nodes of `node_type`, or -1."""
        keys = as_strings(keys) if isinstance(keys, Sequence) else keys.cast(STRING)
        return as_numpy(pc.index_in(keys, self.keys(node_type)).fill_null(-1))

    def find(self, node: str, node_type: str | None = None) -> tuple[str, int]:
        """Return the type and the number of `node`, a key, a name or an id.

        Raises `UsageError` if it is ambiguous or not of `node_type`.
        """
        return self._locate_slots(np.array([find_node(self.network, node, node_type)], np.int32))[0]

    def find_all(self, nodes: Sequence[str]) -> list[tuple[str, int]]:
        """Return `find` of each of `nodes`. Exact `type:id` keys are looked up in one batch."""
        slots = self.network.nodes.find(list(nodes))
        for row in np.flatnonzero(slots < 0).tolist():
            slots[row] = find_node(self.network, nodes[row])
        return self._locate_slots(slots)

    def attrs(self, node_type: str) -> list[dict[str, Any]]:
        """Return the attributes of each node of `node_type`."""
        documents = self.network.properties.attrs.get(self.get_slots(node_type)).to_pylist()
        return [msgspec.json.decode(document) if document else {} for document in documents]

    @property
    def classes(self) -> list[str]:
        """The sorted names of the classes of all observed labels."""
        labels = self.network.labels
        codes = np.unique(labels.class_by_node.take(labels.find_active_slots()))
        return sorted(labels.classes.names[code] for code in codes)

    def labels(self, node_type: str) -> Array:
        """Return the observed label of each node of `node_type` as an index into `classes`, or -1."""
        labels, slots = self.network.labels, self.get_slots(node_type)
        index_by_name = {name: index for index, name in enumerate(self.classes)}
        index_by_code = np.array([*(index_by_name.get(name, -1) for name in labels.classes.names), -1], np.int32)
        is_in_period = (labels.ts.take(slots) < self._end_time) | labels.is_undated.take(slots)
        return index_by_code[np.where(is_in_period, labels.class_by_node.take(slots), -1)]

    def edges(self, step: EdgeType | Step | str) -> TimedEdges:
        """Return the edges of `step` in arbitrary order, without merging parallel ones.

        Raises `UsageError` for a path of several steps.
        """
        if isinstance(step, EdgeType):
            edges = self._index.get_edges(step)
            for edge_filter in self._filters:
                edges = edges.select_rows(edge_filter(step, edges))
            return edges
        if isinstance(step, str):
            step, *other_steps = self.path(step).steps
            if other_steps:
                raise UsageError("edges are listed for one step, such as author-[writes>]-paper")
        chunks = [(self.edges(edge_type), is_forward) for edge_type, is_forward in self.get_edge_types(step)]
        return TimedEdges.concatenate([edges if is_forward else edges.reversed() for edges, is_forward in chunks])

    def matrix(self, path: EdgeType | Step | MetaPath | str) -> Matrix:
        """Return the weighted path counts from each node of the first type of `path` to each of the last.

        Raises `UsageError` past `MAX_PAIR_COUNT` entries, and `MemoryLimitError` past the memory limit.
        """
        if isinstance(path, MetaPath | str):
            product, *factors = self.steps(path)
            for factor in factors:
                # A row has at most as many entries as it has terms, or as there are columns.
                term_counts = np.diff(factor.indptr)[product.indices]
                terms = csr_array((term_counts, product.indices, product.indptr), product.shape)
                if np.minimum(terms.sum(axis=1, dtype=np.int64), factor.shape[1]).sum() > MAX_PAIR_COUNT:
                    raise UsageError(
                        f"{path} may join over {MAX_PAIR_COUNT:,} pairs of nodes, the limit; try a shorter path"
                    )
                product = multiply_sparse(product, factor, f"the matrix of {path}")
            product.sort_indices()
            return product
        if WORD in (path.source, path.target):
            return self.words(path.source) if path.target == WORD else self.words(path.target).T.tocsr()
        edges, shape = self.edges(path), (self.count_nodes(path.source), self.count_nodes(path.target))
        return csr_array((edges.weight, (edges.src, edges.dst)), shape)

    def steps(self, path: MetaPath | str) -> list[Matrix]:
        """Return the adjacency matrix of each step of `path`."""
        path = self.path(path)
        matrices = [self.matrix(step) for step in path.steps]
        for number, (step, matrix) in enumerate(zip(path.steps, matrices, strict=True), 1):
            if not path.weighted:
                matrix.data[:] = 1
            if path.max_degree is not None and number < len(matrices):
                degrees = self.network.get_degrees(self.get_slots(step.target))
                matrix.data *= (degrees <= path.max_degree)[matrix.indices]
                matrix.eliminate_zeros()
        return matrices

    def words(self, node_type: str) -> Matrix:
        """Return the term frequencies of the nodes of `node_type`. In a period, a node with any later text has none."""
        slots, texts = self.get_slots(node_type), self.network.texts
        offsets, words, counts = self.network.words.by_node.get_rows(slots)
        rows = compute_row_indices(offsets)
        if self._end_time != MAX_TIME:
            text_offsets, text_slots = texts.slots_by_node.take(slots)
            is_later = (texts.ts.take(text_slots) >= self._end_time) & ~texts.is_undated.take(text_slots)
            counts = np.where(np.isin(rows, compute_row_indices(text_offsets)[is_later]), 0.0, counts)
        matrix = csr_array((counts, (rows, self._index.get_indices(WORD, words))), (len(slots), self.count_nodes(WORD)))
        matrix.eliminate_zeros()
        return matrix

    def _locate_slots(self, slots: Array) -> list[tuple[str, int]]:
        names, types = self.network.nodes.types.names, self.network.nodes.type.take(slots)
        numbers = np.empty(len(slots), np.int32)
        for code in np.unique(types).tolist():
            numbers[types == code] = self._index.get_indices(names[code], slots[types == code])
        return [(names[code], number) for code, number in zip(types.tolist(), numbers.tolist(), strict=True)]
