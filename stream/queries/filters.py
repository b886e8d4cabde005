"""The `where` and `exclude_path` filters of similarity queries."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from ...state import MetaPath, Network, NotFoundError, UsageError
from ...state.common.errors import format_choices
from ...state.common.query_limits import check_query_limits
from ...state.compute.arrays import Array, concatenate_arrays, iter_chunks
from ...state.metapaths.query_node import QueryNode
from ...state.metapaths.traversal import compute_path_counts

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(r"\s*([^=!<>]*[^=!<>\s])\s*(!=|>=|<=|=|>|<)(.*)", re.DOTALL)
_NODE_CHUNK_SIZE = 4096


def build_peer_filter(
    network: Network, peer_type: str, start: int | QueryNode, where: Sequence[str], excluded: Sequence[MetaPath]
) -> Callable[[Array], Array]:
    """Return a function that masks the nodes which satisfy `where` and which no `excluded` path joins to `start`.

    Raises `UsageError` for an invalid condition or path, and `NotFoundError` if no `peer_type` node has an attribute.
    """
    conditions = _parse_conditions(where)
    _require_attributes(network, peer_type, {name for name, _ in conditions})
    excluded_nodes = concatenate_arrays([_find_reachable(network, peer_type, start, path) for path in excluded])

    def compute_mask(nodes: Array) -> Array:
        mask = ~np.isin(nodes, excluded_nodes)
        if conditions:
            rows = _load_attributes(network, nodes[mask])
            mask[mask] = [
                all(_matches_condition(row.get(name), *condition) for (name, _), condition in conditions.items())
                for row in rows
            ]
        return mask

    return compute_mask


def _find_reachable(network: Network, peer_type: str, start: int | QueryNode, path: MetaPath) -> Array:
    path.validate_against(network)
    if path.types[-1] != peer_type:
        raise UsageError(f"the excluded path {path} must end at the peers' type, {peer_type}")
    if isinstance(start, QueryNode):
        return start.compute_path_counts(network, path).columns
    start_type = network.nodes.types.names[network.nodes.type.take(np.array([start]))[0]]
    if path.types[0] != start_type:
        raise UsageError(f"the excluded path {path} must start at the node's type, {start_type}")
    return compute_path_counts(network, path, np.array([start], np.int32)).columns


def _parse_conditions(where: Sequence[str]) -> dict[tuple[str, str], tuple[str, list[Any]]]:
    """Return the operator and its operands, by attribute name and operator."""
    conditions: dict[tuple[str, str], tuple[str, list[Any]]] = {}
    for text in where:
        if (match := _CONDITION.fullmatch(text)) is None:
            raise UsageError(f"the condition {text[:80]!r} must be ATTR=VALUE, or use one of != < <= > >=")
        name, symbol, value = match.groups()
        conditions.setdefault((name.lower(), symbol), (symbol, []))[1].append(_normalize_value(value))
    return conditions


def _matches_condition(value: Any, symbol: str, operands: list[Any]) -> bool:
    """Several `=` for one attribute are alternatives. A node without the attribute satisfies only `!=`."""
    value = None if value is None else _normalize_value(value)
    if symbol in ("=", "!="):
        return (value in operands) == (symbol == "=")
    return all(type(value) is type(other) and _COMPARISONS[symbol](value, other) for other in operands)


def _normalize_value(value: Any) -> float | str:
    """Return a canonical decimal as a number, and anything else, such as `007`, as case-folded text."""
    text = str(value).strip().casefold()
    is_number = isinstance(value, float) or re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", text)
    return float(text) if is_number else text


def _load_attributes(network: Network, nodes: Array) -> list[dict[str, Any]]:
    check_query_limits()
    stored = network.properties.attrs.get(nodes).to_pylist()
    return [{name.lower(): value for name, value in msgspec.json.decode(text or "{}").items()} for text in stored]


def _require_attributes(network: Network, node_type: str, names: set[str]) -> None:
    known_names: set[str] = set()
    for chunk in iter_chunks(network.nodes.find_by_type(node_type), _NODE_CHUNK_SIZE) if names else ():
        known_names = known_names.union(
            *_load_attributes(network, chunk[network.properties.attrs.length.take(chunk) > 0])
        )
        if names <= known_names:
            return
    for name in sorted(names - known_names):
        raise NotFoundError(f"no {node_type} has the attribute {name!r}; {format_choices(name, known_names)}")
