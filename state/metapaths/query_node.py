"""A node that is not stored, such as a manuscript, which a query describes by a text and links to stored nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..common.errors import NotFoundError, UsageError, format_choices
from ..common.unicode import replace_surrogates
from ..compute.arrays import Array
from ..containers.sparse import CsrRows
from ..containers.strings import as_strings
from ..graph.inverted_index import make_word_keys
from ..graph.lookup import find_node
from ..graph.network import Network
from ..graph.nodes import WORD
from .metapath import MetaPath
from .traversal import extend_path_counts

ANY_RELATION = -1


class QueryNode(NamedTuple):
    node_type: str
    words: Array
    counts: Array
    """The slots and the frequencies of those words of the text that the network contains."""
    links: Array
    relations: Array
    """The slots of the neighbours, and the relation of each or `ANY_RELATION`."""

    @classmethod
    def from_text_and_links(cls, network: Network, node_type: str, text: str | None, links: Sequence[str]) -> QueryNode:
        """Resolve `text` and `links`, each `NODE` or `RELATION=NODE`. Raises `NotFoundError` for an unknown link."""
        tokens = network.words.tokenizer.tokenize(replace_surrogates(text or ""))
        slots = network.nodes.find(make_word_keys(as_strings(tokens)))
        words, counts = np.unique(slots[slots >= 0], return_counts=True)
        pairs = np.array(list(dict.fromkeys(_resolve_link(network, link) for link in links)), np.int32).reshape(-1, 2)
        return cls(node_type, words, counts.astype(np.float64), *np.ascontiguousarray(pairs.T))

    def compute_path_counts(self, network: Network, path: MetaPath, ends_in_middle: bool = False) -> CsrRows:
        """Return this node's row of `traversal.compute_path_counts`. Raises `UsageError` if `path` lacks its type.

        The node takes the first position of its type in `path`. Nodes at earlier positions are new too, and linked
        only to it: on `author-paper-word`, an author who wrote only this paper.
        """
        if self.node_type not in path.types[:-1]:
            raise UsageError(f"{path} takes no step from a {self.node_type}, so it cannot start from a new one")
        index = path.types.index(self.node_type)
        step = path.steps[index]
        if step.target == WORD:
            nodes, weights = self.words, self.counts
        else:
            matches = network.nodes.type.take(self.links) == network.nodes.types.find(step.target)
            if step.relation is not None:
                matches &= np.isin(self.relations, [ANY_RELATION, network.edges.relations.find(step.relation)])
            nodes, weights = np.unique(self.links[matches], return_counts=True)
        mask = np.ones(len(nodes), bool)
        if path.max_degree is not None and (ends_in_middle or index + 1 < len(path.steps)):
            mask = network.get_degrees(nodes) <= path.max_degree
        weights = weights[mask].astype(np.float64) if path.weighted else np.ones(mask.sum())
        prefix = CsrRows(np.array([0, len(weights)]), nodes[mask], weights)
        return extend_path_counts(network, path._replace(steps=path.steps[index + 1 :]), prefix, ends_in_middle)


def infer_query_node_type(network: Network, path: MetaPath, text: str | None, links: Sequence[str]) -> str:
    """Return the source type of the last step in the first half of `path` that leads to words, given a `text`.

    Otherwise use the last step that leads to the type of one of `links`. Raises `UsageError` if there is none.
    """
    steps = path.get_half().steps
    slots = np.array([_resolve_link(network, link)[0] for link in links], np.int32)
    linked_types = {network.nodes.types.names[code] for code in network.nodes.type.take(slots)}
    for targets in {WORD} if text else set(), linked_types:
        for step in reversed(steps):
            if step.target in targets:
                return step.source
    required = dict.fromkeys("a text" if step.target == WORD else f"a link to a {step.target}" for step in steps)
    raise UsageError(f"on {path} a new node needs {' or '.join(required)}")


def _resolve_link(network: Network, link: str) -> tuple[int, int]:
    relation, equals_sign, node = link.partition("=")
    if not equals_sign or ":" in relation:
        return find_node(network, link), ANY_RELATION
    if (name := relation.strip().lower()) not in (relations := network.edges.get_relation_counts()):
        raise NotFoundError(f"there is no relation {name!r}; {format_choices(name, relations)}")
    return find_node(network, node), network.edges.relations.find(name)
