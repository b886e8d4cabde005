"""DYCOS (Aggarwal and Li, SDM 2011): a node gets the label that random walks from it visit most often."""

import math
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from ....state import Network, NetworkChanges
from ....state.compute.arrays import Array, get_scratch_buffer, union_slots
from ....state.compute.thread_pool import THREAD_COUNT, run_in_parallel
from ....state.containers.column import Column
from ....state.graph.keywords import KeywordCounts
from ....state.storage.serialization import StoredValue
from ..base import ClassPredictions, LiveClassifier
from ..label_sources import find_label_source_types
from ..node_hashes import hash_node_keys
from ._walks import IndexLists, WalkGraph, WalkParameters, count_walk_votes
from .reservoir import CappedLists, NodeReservoir

# Each update also reclassifies unchanged nodes in round-robin order: this many slots, plus two for each change.
_BASE_SWEEP_SIZE = 256
_IDLE_SWEEP_SIZE = 1 << 16

_Count = Annotated[int, Meta(ge=1, le=1_000_000)]


class SampledSettings(StoredValue, frozen=True):
    """The parameters of DYCOS. Each description starts with the paper's symbol, if it has one."""

    STORED_NAME = "sampled_settings"

    keywords: _Count = 1000
    """m: the number of words, by descending Gini value, that walks pass through."""
    sample: _Count | None = None
    """Rank keywords on a reservoir sample of this many labelled nodes instead of all."""
    list_cap: _Count = 30
    """a: the maximum length of a keyword's inverted list."""
    top_q: Annotated[int, Meta(ge=1, le=1000)] = 10
    """q: the number of candidates of a content hop."""
    walks: _Count = 100
    """l: the number of walks from each node."""
    hops: Annotated[int, Meta(ge=1, le=1000)] = 5
    """h: the length of a walk."""
    structural: Annotated[float, Meta(ge=0, le=1)] = 0.7
    """p_s: the probability that a hop follows an edge."""
    accuracy: Annotated[float, Meta(ge=0.01, le=1)] | None = None
    """b: if set, l is computed from b, `failure` and the number of classes."""
    failure: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    """delta: the probability that a result is not b-accurate."""


def compute_walk_count(class_count: int, accuracy: float, failure: float) -> int:
    """Return the paper's bound on the walks that give a result of `accuracy` with probability `1 - failure`.

    >>> compute_walk_count(5, accuracy=0.2, failure=0.05)
    220
    """
    return max(math.ceil(2 * math.log(max(class_count - 1, 1) / failure) / accuracy**2), 1)


class SampledClassifier(LiveClassifier):
    """Reclassifies changed nodes immediately, and all others over later windows."""

    STORED_NAME = "sampled_classifier"
    STORED_FIELDS = (
        "settings",
        "seed",
        ("teachers", "label_source_types"),
        "voter_class",
        ("lots", "node_hashes"),
        "reservoir",
        "keywords",
        ("lists", "capped_lists"),
        ("sweep_at", "sweep_position"),
        ("unswept", "unswept_count"),
    )

    def __init__(self, node_type: str, settings: SampledSettings, seed: int = 0) -> None:
        super().__init__(node_type)
        self.settings, self.seed = settings, seed
        self.label_source_types: list[str] = []
        self.voter_class = Column(np.int32, fill=-1)
        self.node_hashes = Column(np.int32)
        self.reservoir = None if settings.sample is None else NodeReservoir(settings.sample)
        self.keywords = KeywordCounts()
        self.capped_lists = CappedLists(settings.list_cap)
        self.sweep_position = self.unswept_count = 0

    def update(self, network: Network, changes: NetworkChanges) -> ClassPredictions:
        self.node_hashes.put(changes.added, hash_node_keys(network, changes.added, self.seed))
        relabelled = self._update_voters(network, changes)
        self._update_keywords(network, changes, relabelled)

        edges, neighbours = changes.edges, network.edges.adjacency.take(relabelled)[2]
        changed = union_slots(changes.added, edges.src, edges.dst, changes.words.rows, relabelled, neighbours)
        nodes = union_slots(changed, self._advance_sweep(network.nodes.size, len(changed)))
        is_of_type = network.nodes.type.take(nodes) == network.nodes.types.find(self.node_type)
        mask = is_of_type & network.nodes.exists(nodes) & (self.voter_class.take(nodes) < 0)
        return self.predict_nodes(network, nodes[mask])

    def predict_nodes(self, network: Network, nodes: Array) -> ClassPredictions:
        """Return the classes that walks from each of `nodes` visit most often."""
        predictions, settings, slot_count = ClassPredictions.create_empty(nodes), self.settings, network.nodes.size
        class_count = np.count_nonzero(sum(network.labels.get_class_sizes(name) for name in self.label_source_types))
        if not (len(nodes) and class_count):
            return predictions
        walk_count = settings.walks
        if settings.accuracy is not None:
            walk_count = compute_walk_count(int(class_count), settings.accuracy, settings.failure)
        self.voter_class.grow(slot_count)
        self.node_hashes.grow(slot_count)
        starts, degrees, _, neighbours, _ = network.edges.adjacency.get_arrays(slot_count)
        graph = WalkGraph(
            neighbours=IndexLists(starts, degrees, neighbours),
            words=IndexLists(*network.words.by_node.get_arrays(slot_count)[:3]),
            keyword_nodes=IndexLists(*self.capped_lists.get_arrays(slot_count)),
            voter_classes=self.voter_class.data,
            node_hashes=self.node_hashes.data,
        )
        class_slot_count = len(network.labels.classes.names)
        parameters = WalkParameters(walk_count, settings.hops, settings.top_q, settings.structural, class_slot_count)

        def predict_chunk(chunk: slice) -> None:
            output = predictions.classes[chunk], predictions.probabilities[chunk]
            count_walk_votes(nodes[chunk], graph, parameters, get_scratch_buffer(slot_count), *output)

        size = len(nodes) // THREAD_COUNT + 64
        run_in_parallel([partial(predict_chunk, slice(start, start + size)) for start in range(0, len(nodes), size)])
        return predictions

    def _update_voters(self, network: Network, changes: NetworkChanges) -> Array:
        """Copy the labels of the label source types to `voter_class`. Returns the nodes whose vote changed."""
        nodes, source_types = changes.relabelled, find_label_source_types(network, self.node_type)
        if source_types != self.label_source_types:
            nodes, self.label_source_types = union_slots(nodes, network.labels.find_active_slots()), source_types
        is_source = np.isin(network.nodes.type.take(nodes), [network.nodes.types.find(name) for name in source_types])
        classes = np.where(is_source, network.labels.class_by_node.take(nodes), -1)
        is_changed = classes != self.voter_class.take(nodes)
        self.voter_class.put(nodes, classes)
        return nodes[is_changed]

    def _update_keywords(self, network: Network, changes: NetworkChanges, relabelled: Array) -> None:
        nodes, classes = relabelled, self.voter_class.take(relabelled)
        if self.reservoir is not None:
            nodes, is_sampled = self.reservoir.update(nodes, np.where(classes >= 0, self.node_hashes.take(nodes), -1))
            classes = np.where(is_sampled, self.voter_class.take(nodes), -1)
        text_changed = np.setdiff1d(changes.words.rows, nodes)
        nodes = np.append(nodes, text_changed)
        classes = np.append(classes, self.keywords.counted_class.take(text_changed))
        self.keywords.update(network.nodes, changes.before.words, network.words, nodes, classes)
        keywords = self.keywords.select_top(network.nodes, self.settings.keywords)
        self.capped_lists.update(keywords, network.words.by_word, changes.words, self.node_hashes)

    def _advance_sweep(self, slot_count: int, changed_count: int) -> Array:
        """Return the next slots in round-robin order. Any change schedules another pass over all slots."""
        if changed_count:
            self.unswept_count = slot_count
        count = min(self.unswept_count, _BASE_SWEEP_SIZE + 2 * changed_count if changed_count else _IDLE_SWEEP_SIZE)
        slots = (self.sweep_position + np.arange(count, dtype=np.int32)) % max(slot_count, 1)
        self.sweep_position = (self.sweep_position + count) % max(slot_count, 1)
        self.unswept_count -= count
        self.is_converged = not self.unswept_count
        return slots
