"""Base classes of the classifier's features. `docs/extending.md` shows how to add one."""

from collections.abc import Iterable
from typing import ClassVar, NamedTuple

import numpy as np

from ....state import Network, NetworkChanges
from ....state.compute.arrays import NO_SLOTS, Array, compute_offsets, iter_chunks, union_slots
from ....state.containers.sparse import CsrRows, EntryChanges, TwoWayMatrix
from ....state.containers.string_interner import StringInterner
from ....state.containers.strings import Strings, as_strings
from ....state.graph.nodes import WORD_TYPE
from ....state.storage.serialization import Stored
from .channels import WORD_CHANNEL, TokenChannel

_NODE_CHUNK_SIZE = 20_000


class FeatureValues(NamedTuple):
    """The non-zero values of some nodes in CSR form, each with the name of its column."""

    offsets: Array
    names: Strings
    values: Array


class NodeFeature(Stored):
    """A matrix with a row for each node and named columns, maintained incrementally.

    Contract: after any sequence of updates, `get_values` equals that of a new instance after one update with
    `network.as_changes()`. A subclass chooses its own storage.
    """

    name: ClassVar[str]
    """Identifies the feature in explanations."""

    def __init__(self, node_type: str) -> None:
        """`node_type` is the classified type. Nodes of any type may have values."""

    def update(self, network: Network, changes: NetworkChanges) -> EntryChanges:
        """Apply `changes`, which `network` already includes. Returns the (node, column) entries that changed."""
        raise NotImplementedError

    def get_values(self, nodes: Array) -> FeatureValues:
        """Return the rows of `nodes`. Works on a view."""
        raise NotImplementedError


class TokenLists(NamedTuple):
    """The number of tokens of each node, and all tokens concatenated. A node's tokens are distinct and non-empty."""

    lengths: Array
    tokens: Strings

    @classmethod
    def from_lists(cls, lists: Iterable[Iterable[str]]) -> TokenLists:
        """Concatenate `lists`, one for each node, removing duplicates within each."""
        rows = [dict.fromkeys(tokens) for tokens in lists]
        return cls(np.array([len(row) for row in rows]), as_strings([token for row in rows for token in row]))


class TokenFeature(NodeFeature):
    """A categorical feature. It is a channel of the voting model, in which nodes that share a token share votes.

    Tokens must not depend on labels: held-out labels would leak into training.
    """

    STORED_FIELDS = ("names", "matrix", ("described", "node_count"))

    default_weights: ClassVar[tuple[float, float, float]] = 0.4, 0.2, 0.1
    """The weights of the channel's terms until there are enough labels to fit them, and the mean of their prior."""
    is_auxiliary: ClassVar[bool] = False
    """If true, the channel counts only for nodes with other evidence, and is not fitted in one-class mode."""

    def __init__(self, node_type: str) -> None:
        self.names = StringInterner()
        self.matrix = TwoWayMatrix(np.float32)
        self.node_count = 0
        """The number of nodes with at least one token."""

    def find_affected_nodes(self, network: Network, changes: NetworkChanges) -> Array:
        """Return the nodes whose tokens `changes` may alter, in any order. Removed nodes need not be included."""
        return changes.changed_properties

    def may_have_tokens(self, network: Network, nodes: Array) -> Array:
        """Return a mask of the `nodes` to pass to `extract_tokens`. The others have no tokens."""
        return np.ones(len(nodes), bool)

    def extract_tokens(self, network: Network, nodes: Array) -> TokenLists:
        """Return the tokens of `nodes` from the current `network` alone. All exist, and none is a word."""
        raise NotImplementedError

    def update(self, network: Network, changes: NetworkChanges) -> EntryChanges:
        nodes = union_slots(self.find_affected_nodes(network, changes), changes.removed)
        if not len(nodes):
            return EntryChanges.concatenate([])
        is_node = network.nodes.exists(nodes) & (network.nodes.type.take(nodes) != WORD_TYPE)
        is_eligible = is_node & self.may_have_tokens(network, nodes)
        indices = np.flatnonzero(is_eligible | (self.matrix.by_row.length.take(nodes) > 0))
        chunks = iter_chunks(indices, _NODE_CHUNK_SIZE)
        entries = [self._replace_rows(network, nodes[chunk], is_eligible[chunk]) for chunk in chunks]
        self.names.recycle_slots()
        return EntryChanges.concatenate(entries)

    def get_values(self, nodes: Array) -> FeatureValues:
        offsets, tokens, values = self.matrix.by_row.take(nodes)
        return FeatureValues(offsets, self.names.text.get(tokens), values)

    def _replace_rows(self, network: Network, nodes: Array, is_eligible: Array) -> EntryChanges:
        lengths, slots = np.zeros(len(nodes), np.int64), NO_SLOTS
        if is_eligible.any():
            lengths[is_eligible], tokens = self.extract_tokens(network, nodes[is_eligible])
            slots = self.names.intern(tokens)[0] if len(tokens) else NO_SLOTS
        self.node_count += int(np.count_nonzero(lengths) - np.count_nonzero(self.matrix.by_row.length.take(nodes)))
        entries = self.matrix.replace(nodes, CsrRows(compute_offsets(lengths), slots, np.ones(len(slots))))
        self.names.add_references(entries.columns, (entries.new - entries.old).astype(np.int32))
        return entries


def list_token_channels(features: Iterable[TokenFeature]) -> tuple[TokenChannel, ...]:
    """Return the channel of the words, followed by that of each of `features`."""
    return WORD_CHANNEL, *(TokenChannel(item.name, item.default_weights, item.is_auxiliary) for item in features)
