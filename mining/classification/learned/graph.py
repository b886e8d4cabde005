"""The network as one type's classifier reads it. Works on the writer's network and on a view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....state import Network
from ....state.compute.arrays import NO_SLOTS, Array
from ....state.containers.sparse import TwoWayMatrix
from ....state.graph.nodes import WORD_TYPE
from ..label_sources import find_label_source_types
from .channels import TokenChannel
from .features import TokenFeature, list_token_channels

# In this package a class number is the network's plus one, which frees 0 for the background class.
UNLABELLED = -1
BACKGROUND = 0
# In one-class mode the log prior is also the intercept, so the two priors must differ clearly.
_MAX_POSITIVE_PRIOR = 0.2


class Adjacency(NamedTuple):
    """The edges of some nodes in CSR form. Weights are relative to the mean weight of their relation."""

    offsets: Array
    neighbours: Array
    directed_relations: Array
    weights: Array


class TokenMatrix(NamedTuple):
    """The node-by-token matrix of one token channel."""

    matrix: TwoWayMatrix
    node_count: int
    """The document count for inverse document frequencies."""
    token_count: int
    """An exclusive upper bound of the token slots."""


@dataclass(frozen=True)
class ClassifierGraph:
    """Caches statistics of the labels and edges, so each update needs a new instance."""

    network: Network
    node_type: str
    token_features: Sequence[TokenFeature]
    log_weight_sums: Array
    """By relation, the sum of the logarithms of its edge weights."""
    held_out_nodes: Array | None = None
    """Sorted nodes that count as unlabelled."""

    def hold_out_labels(self, nodes: Array) -> ClassifierGraph:
        """Return a copy in which `nodes` are unlabelled."""
        return replace(self, held_out_nodes=np.sort(nodes))

    @cached_property
    def label_source_types(self) -> list[str]:
        return find_label_source_types(self.network, self.node_type)

    @cached_property
    def class_sizes(self) -> Array:
        """By class, the number of labels that are not held out."""
        labels = self.network.labels
        sizes = np.append(0, np.sum([labels.get_class_sizes(name) for name in self.label_source_types], axis=0))
        held_out = labels.class_by_node.take(NO_SLOTS if self.held_out_nodes is None else self.held_out_nodes) + 1
        return np.maximum(sizes - np.bincount(held_out[held_out > BACKGROUND], minlength=len(sizes)), 0)

    @cached_property
    def is_one_class(self) -> bool:
        """Whether only one class has labels, so that unlabelled nodes serve as the negative examples."""
        if self.held_out_nodes is not None:
            return replace(self, held_out_nodes=None).is_one_class
        return bool(np.count_nonzero(self.class_sizes) == 1)

    @cached_property
    def prior(self) -> Array:
        """By class, its fraction of the labels."""
        prior = self.class_sizes / max(self.class_sizes.sum(), 1)
        if self.is_one_class:
            node_count = self.network.nodes.get_type_counts().get(self.node_type, 1)
            prior *= min(self.class_sizes.sum() / node_count, _MAX_POSITIVE_PRIOR)
            prior[BACKGROUND] = 1 - prior.sum()
        return prior

    @cached_property
    def token_channels(self) -> tuple[TokenChannel, ...]:
        return list_token_channels(self.token_features)

    @cached_property
    def token_matrices(self) -> tuple[TokenMatrix, ...]:
        """One for each of `token_channels`."""
        network, features = self.network, self.token_features
        words = TokenMatrix(network.words.counts, network.texts.active_count, network.nodes.size)
        return words, *(TokenMatrix(item.matrix, item.node_count, item.names.slots.size) for item in features)

    @cached_property
    def mean_weights(self) -> Array:
        """By relation, the geometric mean of its edge weights, which makes the model invariant to their scale."""
        relation_count = len(self.network.edges.relations.names)
        edge_counts = self.network.edges.count_by_relation[:relation_count]
        means = np.exp(self.log_weight_sums[:relation_count] / np.maximum(edge_counts, 1))
        return np.where(edge_counts > 0, means, 1.0)

    def get_adjacency(self, nodes: Array) -> Adjacency:
        """Return the edges of `nodes`, in both directions."""
        edges = self.network.edges
        offsets, half_edges, neighbours, directed_relations = edges.adjacency.take(nodes)
        weights = edges.weight.take(half_edges >> 1) / self.mean_weights[directed_relations >> 1]
        return Adjacency(offsets, neighbours, directed_relations, weights)

    def get_degrees(self, nodes: Array) -> Array:
        """Return the number of edges of each of `nodes`."""
        return self.network.edges.adjacency.length.take(nodes)

    def count_tokens(self, nodes: Array) -> Array:
        """Return the number of distinct tokens of each of `nodes`, over all token channels."""
        return np.sum([tokens.matrix.by_row.length.take(nodes) for tokens in self.token_matrices], axis=0)

    def is_classified(self, nodes: Array) -> Array:
        """Return a mask of the `nodes` that exist and are of the classified type."""
        table = self.network.nodes
        return (table.type.take(nodes) == table.types.find(self.node_type)) & table.exists(nodes)

    def is_word(self, nodes: Array) -> Array:
        """Return a mask of the `nodes` that are words."""
        return self.network.nodes.type.take(nodes) == WORD_TYPE

    def get_labels(self, nodes: Array) -> Array:
        """Return the class of each of `nodes`, or `UNLABELLED` if it has none, is held out or is no label source."""
        labels, held_out = self.network.labels.class_by_node.take(nodes) + 1, self.held_out_nodes
        mask = (labels > 0) & self._is_label_source_type[self.network.nodes.type.take(nodes)]
        if held_out is not None and len(held_out):
            indices = np.minimum(np.searchsorted(held_out, nodes[mask]), len(held_out) - 1)
            mask[mask] = held_out[indices] != nodes[mask]
        return np.where(mask, labels, np.int32(UNLABELLED))

    def get_degree_weights(self, nodes: Array) -> Array:
        """Return the weight of the votes of each of `nodes`: the inverse square root of its degree plus one.

        A labelled node of another type, such as a venue, has weight 1, as its label applies to all of its neighbours.
        """
        weights = 1 / np.sqrt(self.get_degrees(nodes) + 1.0)
        if len(self.label_source_types) > 1:
            weights[(self.get_labels(nodes) != UNLABELLED) & ~self.is_classified(nodes)] = 1
        return weights

    @cached_property
    def _is_label_source_type(self) -> Array:
        types = self.network.nodes.types
        mask = np.zeros(len(self.network.nodes.count_by_type), bool)
        mask[[types.find(name) for name in self.label_source_types if name in types.names]] = True
        return mask
