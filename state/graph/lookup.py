"""Resolution of a user's reference to a node: a `type:id` key, a name, or an id without its type."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches

import numpy as np

from ..common.errors import NotFoundError, UsageError, format_choices
from ..common.unicode import replace_surrogates
from ..compute.arrays import NO_SLOTS, Array, iter_chunks
from ..containers.strings import Strings, as_numpy, from_bytes, pc
from .network import Network
from .nodes import WORD

_NODE_CHUNK_SIZE = 1 << 16
_MAX_SEARCHED_NODES, _MAX_COMPARED_STRINGS = 2_000_000, 500
_MAX_LISTED_KEYS = 10


def get_node_names(network: Network, slots: Array) -> Strings:
    """Return the name of each of `slots`, or null for a node without one."""
    offsets, data = network.properties.name.take(slots)
    return from_bytes(offsets, data, valid=offsets[1:] > offsets[:-1])


def match_nodes(
    reference: str,
    node_types: Iterable[str],
    find_keys: Callable[[list[str]], Array],
    find_name: Callable[[str], Array],
) -> Array:
    """Return the nodes that `reference` denotes: by key, or else by name, or else by id within `node_types`.

    `find_keys` returns an integer for each key, -1 if it is unknown. `find_name` returns all nodes with a name.
    """
    reference = replace_surrogates(reference)
    node_type, colon, node_id = _split_key(reference)
    if (matches := find_keys([node_type + colon + node_id]))[0] >= 0 or len(matches := find_name(reference)):
        return matches
    # A mapped column of names gives nodes that have the name as their id.
    matches = find_keys([f"{name}:{reference}" for name in node_types])
    return matches[matches >= 0]


def require_unique_match(reference: str, keys: Strings) -> None:
    """Raise `UsageError` if `reference` matched more than one of the node `keys`."""
    if len(keys) > 1:
        listed = ", ".join(sorted(keys.to_pylist())[:_MAX_LISTED_KEYS])
        raise UsageError(f"{len(keys)} nodes are named {reference!r}; give one of {listed}")


def find_node(network: Network, node: str, node_type: str | None = None) -> int:
    """Return the slot that the reference `node` denotes under the rules of `match_nodes`.

    Raises `NotFoundError` if there is none, and `UsageError` if it is ambiguous or not of `node_type`.
    """
    nodes, node = network.nodes, replace_surrogates(node)

    def select_type(slots: Array) -> Array:
        return slots if node_type is None else slots[nodes.type.take(slots) == nodes.types.find(node_type)]

    node_types = (name for name in nodes.get_type_counts() if node_type in (None, name))
    matches = match_nodes(node, node_types, nodes.find, lambda name: select_type(_find_name(network, name)))
    if not len(matches) and not (node_type and len(matches := _find_name(network, node))):
        raise NotFoundError(f"there is no node with the id or name {node!r}{_format_hint(network, node, node_type)}")
    if not len(select_type(matches)):
        raise UsageError(f"{nodes.get_keys(matches)[0]} is not of the type {node_type!r}, where the path starts")
    if len(matches) > 1:
        require_unique_match(node, nodes.get_keys(matches))
    return int(matches[0])


def _split_key(reference: str) -> tuple[str, str, str]:
    node_type, colon, node_id = reference.partition(":")
    return node_type.strip().lower(), colon, node_id


def _find_name(network: Network, name: str) -> Array:
    column = network.properties.name
    slots = np.flatnonzero(column.length.to_array() == len(name.encode())) if name else NO_SLOTS
    return slots[as_numpy(pc.equal(column.get(slots), name))].astype(np.int32)


def _format_hint(network: Network, reference: str, node_type: str | None) -> str:
    (key_type, colon, node_id), types = _split_key(reference), network.nodes.get_type_counts()
    if colon and key_type not in (*types, WORD):
        return f", and no type {key_type!r}; {format_choices(key_type, types)}"
    return _suggest_node(network, node_id, key_type) if colon else _suggest_node(network, reference, node_type)


def _suggest_node(network: Network, query: str, node_type: str | None) -> str:
    """Only ids and names that contain one half of `query` are compared, so that a failed look-up stays fast."""
    nodes, query = network.nodes, query[:100].lower()
    types = nodes.type.to_array()
    is_candidate = types == nodes.types.find(node_type) if node_type else types != nodes.types.find(WORD)
    slots = np.flatnonzero(is_candidate)[:_MAX_SEARCHED_NODES].astype(np.int32)
    halves = [query[: max(len(query) // 2, 1)], query[len(query) // 2 :]]
    candidates: dict[str, str] = {}
    for chunk in iter_chunks(slots[nodes.exists(slots)], _NODE_CHUNK_SIZE) if query else ():
        for texts in nodes.get_keys(chunk), network.properties.name.get(chunk):
            lowercase = pc.utf8_lower(texts)
            similar = texts.filter(pc.or_(*(pc.match_substring(lowercase, half) for half in halves)))
            for text in similar[:_MAX_COMPARED_STRINGS].to_pylist():
                candidates[text.lower().removeprefix(f"{node_type}:")] = text
        if len(candidates) >= _MAX_COMPARED_STRINGS:
            break
    return "".join(f"; did you mean {candidates[text]!r}?" for text in get_close_matches(query, candidates, n=1))
