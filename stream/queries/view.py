"""Queries on the state as of one closed window."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...mining.classification.prediction_store import PredictionStore
from ...mining.linalg.top_k import mask_top_k
from ...mining.similarity import find_top_peers
from ...state import HinstreamError, MetaPath, Network, NotFoundError, UsageError
from ...state.common.errors import format_choices
from ...state.compute.arrays import Array
from ...state.containers.strings import STRING, Strings, pc
from ...state.graph.lookup import find_node, get_node_names
from ...state.graph.nodes import WORD
from ...state.metapaths.query_node import QueryNode, infer_query_node_type
from ..model.checkpoints import CheckpointStore
from ..model.engine_state import EngineState
from ..model.live_paths import iter_similar_tables
from ..model.results import (
    CLASSES_SCHEMA,
    SIMILAR_SCHEMA,
    Marker,
    build_classes_table,
    build_similar_table,
    concatenate_tables,
    get_class_names,
    round_probabilities,
)
from ..model.settings import MAX_TOP_K, LivePath, Settings
from ..sources.base import Positions
from .export import export_events
from .filters import build_peer_filter

_KEYWORDS_SCHEMA = pa.schema(
    [("type", STRING), ("word", STRING), ("label", STRING), ("gini", pa.float64()), ("count", pa.int64())]
)


class View:
    """An immutable, thread-safe view of the network and its results as of one closed window.

    A node is given as `type:id`, or by its name if that is unique. An invalid query raises `HinstreamError`.
    """

    def __init__(self, state: EngineState) -> None:
        self.state = state

    @classmethod
    def open(cls, directory: str | PathLike[str]) -> View:
        """Open the newest checkpoint of `directory`, or raise `HinstreamError`. A writer may be running."""
        state = CheckpointStore(Path(directory)).load_newest()
        if state is None:
            raise HinstreamError(
                f"{directory} holds no network; `hinstream run FILE` makes one, and --dir names another"
            )
        return cls(state)

    @property
    def network(self) -> Network:
        """The nodes, edges, texts and labels. `Snapshot(view.network)` is the input of batch algorithms."""
        return self.state.network

    @property
    def network_id(self) -> str:
        """The identifier that the markers of this network carry."""
        return self.state.id

    @property
    def settings(self) -> Settings:
        """The settings with which the results were computed."""
        return self.state.settings

    @property
    def window(self) -> int:
        """The number of the last closed window, or 0 before the first."""
        return self.state.window

    @property
    def marker(self) -> Marker | None:
        """The marker of the last closed window."""
        return self.state.marker

    @property
    def positions(self) -> Positions:
        """The position up to which each input was processed, by position key."""
        return dict(self.state.positions)

    def replace_settings(self, settings: Settings) -> View:
        """Return a view of the same network that reports `settings`. No result is recomputed."""
        state = self.state.freeze()
        state.settings = settings
        return View(state)

    def stats(self) -> dict[str, Any]:
        """Return the counts of nodes, edges, texts, labels, windows and events, and the status of the live paths."""
        state, network = self.state, self.network
        return {
            "nodes": network.nodes.get_type_counts(),
            "edges": network.edges.get_relation_counts(),
            "texts": network.texts.active_count,
            "labels": network.labels.active_count,
            "windows": state.window,
            **state.totals,
            "unknown_fields": dict(state.unknown_fields),
            "waiting": state.list_waiting_paths(),
            "suspended": dict(state.suspended_paths),
            "held_time_jump": state.event_clock.unconfirmed_jump,
        }

    def classes(
        self,
        nodes: Iterable[str] | None = None,
        label: str | None = None,
        top: int | None = None,
        *,
        text: str | None = None,
        link: Sequence[str] = (),
        node_type: str | None = None,
    ) -> pa.Table:
        """Return `node`, `label`, `confidence`, `given` and `top` for `nodes`, or for all classified nodes.

        `label` selects one class, and `top` the most confident rows. In place of `nodes`, `text` and `link` describe a
        node that is not stored, which needs `node_type` if several types are classified.
        """
        self.resolve_classified_types(None)
        if label is not None and self.network.labels.classes.find(label) < 0:
            raise NotFoundError(
                f"there is no class {label!r}; {format_choices(label, self.network.labels.classes.names)}"
            )
        if _describes_query_node(nodes, text, link, node_type):
            table = self._classify_query_node(text, _to_sequence(link), node_type)
        elif nodes is None:
            table = self._select_classes(label, top).sort_by("node")
        else:
            slots = [self.find_slot(node) for node in ([nodes] if isinstance(nodes, str) else nodes)]
            rows = [
                build_classes_table(self.network, self.get_prediction_store(slot).get_assignments(self.network, slot))
                for slot in np.array(slots, np.int32).reshape(-1, 1)
            ]
            table = concatenate_tables(CLASSES_SCHEMA, rows)
        if label is not None:
            table = table.filter(pc.equal(table["label"], label))
        if top is not None:
            table = table.sort_by([("confidence", "descending"), ("node", "ascending")])[:top]
        return table.select(["node", "label", "confidence", "given", "top"])

    def similar(
        self,
        node: str | None,
        path: str,
        top_k: int | None = None,
        *,
        measure: str = "pathsim",
        where: Sequence[str] = (),
        exclude_path: Sequence[str] = (),
        text: str | None = None,
        link: Sequence[str] = (),
        node_type: str | None = None,
    ) -> pa.Table:
        """Return `node`, `name` and `score` of the `top_k` peers of `node` on the meta-path `path`, by `measure`.

        `where` (`ATTR=VALUE`) and `exclude_path` filter before the top k is selected. With `node=None`, `text` and
        `link` describe a node that is not stored, whose `node_type` is inferred from `path` by default.
        """
        top_k = self.resolve_top_k(top_k)
        meta_path = self.resolve_path(path)
        measure = measure.strip().lower().replace("_", "-")
        is_pathsim = measure == "pathsim" or (measure == "normalized-count" and meta_path.is_round_trip)
        if is_pathsim:
            meta_path.get_half()
        start = self._resolve_start(meta_path, node, text, _to_sequence(link), node_type)
        excluded = [self.state.resolve_path(LivePath(expression)) for expression in _to_sequence(exclude_path)]
        predicate = None
        if where or excluded:
            meta_path.validate_against(self.network)
            predicate = build_peer_filter(self.network, meta_path.types[-1], start, _to_sequence(where), excluded)
        pathsim = self.state.paths.get(str(meta_path))
        if not is_pathsim:
            from ...mining.similarity.measures import find_top_by_measure

            if isinstance(start, QueryNode):
                raise UsageError("a node that is not stored supports only the measure pathsim")
            meta_path.validate_against(self.network)
            peers, scores = find_top_by_measure(self.network, meta_path, start, top_k, measure, predicate)
        elif pathsim is not None and top_k <= pathsim.top_k and predicate is None and not isinstance(start, QueryNode):
            lists = pathsim.get_lists(np.array([start], np.int32))
            peers, scores = lists.peers[:top_k], lists.scores[:top_k]
        else:
            meta_path.validate_against(self.network)
            peers, scores = find_top_peers(self.network, meta_path, start, top_k, predicate)
        return pa.table({"node": self.network.nodes.get_keys(peers), "name": self.get_names(peers), "score": scores})

    def keywords(self, top: int = 20, node_type: str | None = None) -> pa.Table:
        """Return the `top` words by Gini value for `node_type`, or for each labelled type.

        The columns are `type`, `word`, `label` (the class that uses the word most), `gini` and `count`.
        """
        network, tables = self.network, []
        node_type = node_type and node_type.strip().lower()
        if node_type is not None and node_type not in network.keywords:
            raise NotFoundError(
                f"no node of type {node_type!r} has a label; {format_choices(node_type, network.keywords)}"
            )
        for name in [node_type] if node_type else sorted(network.keywords):
            keywords = network.keywords[name]
            words = keywords.select_top(network.nodes, top)
            offsets, classes, counts = keywords.by_class.get_rows(words)
            labels = get_class_names(network, classes).to_pylist()
            ranked = list(zip((-counts).tolist(), labels, strict=True))
            columns = [
                [name] * len(words),
                pc.utf8_slice_codeunits(network.nodes.get_keys(words), len(WORD) + 1),
                [min(ranked[first:last])[1] for first, last in pairwise(offsets)],
                keywords.gini.take(words),
                keywords.total.take(words).astype(np.int64),
            ]
            tables.append(pa.table(columns, schema=_KEYWORDS_SCHEMA))
        return concatenate_tables(_KEYWORDS_SCHEMA, tables)

    def export(self) -> Iterator[dict[str, Any]]:
        """Yield the network as event dicts, oldest first."""
        return export_events(self.network)

    def materialize_classes(self) -> pa.Table:
        """Return the table that results from materializing the classes feed."""
        return self._select_classes(None, None)

    def materialize_similar(self) -> pa.Table:
        """Return the table that results from materializing the similarity feed, or raise `MemoryLimitError`."""
        tables = []
        for name, pathsim in self.state.paths.items():
            tables += iter_similar_tables(self.network, name, pathsim, pathsim.get_listed_nodes())
        return concatenate_tables(SIMILAR_SCHEMA, tables)

    def iter_similar(self) -> Iterator[pa.Table]:
        """Yield `materialize_similar` in chunks of bounded size. Recovery depends on it, so no limit applies."""
        for name, pathsim in self.state.paths.items():
            for lists in pathsim.iter_lists(pathsim.get_listed_nodes()):
                yield build_similar_table(self.network, name, lists)

    def resolve_path(self, expression: str) -> MetaPath:
        """Parse the meta-path `expression`, or raise `UsageError`. A live or suspended path keeps its options."""
        path = self.state.resolve_path(LivePath(expression))
        if str(path) in self.state.suspended_paths and (live_path := self.state.find_live_path(str(path))):
            return self.state.resolve_path(live_path)
        pathsim = self.state.paths.get(str(path))
        return pathsim.counts.path if pathsim else path

    def resolve_classified_types(self, node_type: str | None) -> list[str]:
        """Return `node_type` normalized, or else all classified types. Raises `HinstreamError` if there is none."""
        stores = self.state.prediction_stores
        if not stores:
            raise HinstreamError("no type is being classified; name one with --classify TYPE")
        if node_type is None:
            return list(stores)
        if (node_type := node_type.strip().lower()) not in stores:
            raise NotFoundError(f"the type {node_type!r} is not being classified; {format_choices(node_type, stores)}")
        return [node_type]

    def get_prediction_store(self, slots: Array) -> PredictionStore:
        """Return the store for `slots`, which have one type. Raises `NotFoundError` if it is not classified."""
        node_type = self.network.nodes.types.names[self.network.nodes.type.take(slots[:1])[0]]
        if node_type not in self.state.prediction_stores:
            raise NotFoundError(f"the type {node_type!r} is not being classified; add --classify {node_type}")
        return self.state.prediction_stores[node_type]

    def get_names(self, slots: Array) -> Strings:
        """Return the name of each node in `slots`, or null if it has none."""
        return get_node_names(self.network, slots)

    def resolve_top_k(self, top_k: int | None) -> int:
        """Return `top_k`, or the setting if it is `None`. Raises `UsageError` if it is out of range."""
        top_k = self.state.settings.top_k if top_k is None else top_k
        if not 1 <= top_k <= MAX_TOP_K:
            raise UsageError(f"top_k is {top_k}; it must be from 1 to {MAX_TOP_K}")
        return top_k

    def find_slot(self, node: str, node_type: str | None = None) -> int:
        """Return the slot of `node`, which must have `node_type` if that is given, or raise `HinstreamError`."""
        return find_node(self.network, node, node_type)

    def _resolve_start(
        self, path: MetaPath, node: str | None, text: str | None, links: Sequence[str], node_type: str | None
    ) -> int | QueryNode:
        if _describes_query_node(node, text, links, node_type):
            path.validate_against(self.network)
            node_type = (
                node_type.strip().lower() if node_type else infer_query_node_type(self.network, path, text, links)
            )
            return QueryNode.from_text_and_links(self.network, node_type, text, links)
        if node is None:
            raise UsageError("name a node, or describe a new one with a text or links")
        return self.find_slot(node, path.types[0])

    def _select_classes(self, label: str | None, top: int | None) -> pa.Table:
        """Building a row costs more than selecting it, so rows that cannot be among the `top` are dropped first."""
        tables = []
        for store in self.state.prediction_stores.values():
            assignments = store.get_assignments(self.network, store.get_nodes())
            if label is not None:
                assignments = assignments.select_rows(assignments.labels == self.network.labels.classes.find(label))
            if top is not None and 0 < top < len(assignments.nodes):
                confidence = round_probabilities(assignments.confidence)
                assignments = assignments.select_rows(mask_top_k(confidence, top))
            tables.append(build_classes_table(self.network, assignments))
        return concatenate_tables(CLASSES_SCHEMA, tables)

    def _classify_query_node(self, text: str | None, links: Sequence[str], node_type: str | None) -> pa.Table:
        stores = self.state.prediction_stores
        if node_type is None and len(stores) > 1:
            raise UsageError(f"give the new node's type, as several are classified: {', '.join(stores)}")
        node_type = self.resolve_classified_types(node_type or None)[0]
        query_node = QueryNode.from_text_and_links(self.network, node_type, text, links)
        assignments = stores[node_type].classify_query_node(self.network, query_node)
        return build_classes_table(self.network, assignments).set_column(0, "node", pa.array([f"{node_type}:"], STRING))


def _describes_query_node(stored_node: Any, text: str | None, links: Sequence[str], node_type: str | None) -> bool:
    is_query_node = text is not None or bool(links)
    if is_query_node and stored_node is not None:
        raise UsageError("either name a stored node, or describe a new one with a text and links")
    if node_type is not None and not is_query_node:
        raise UsageError("the node type applies only to a new node, so give its text or links too")
    return is_query_node


def _to_sequence(texts: Sequence[str]) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts
