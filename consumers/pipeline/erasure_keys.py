"""Resolves the nodes that a user names for erasure."""

import numpy as np

from ...state import Network, NotFoundError, UsageError
from ...state.graph.lookup import find_node
from ...state.graph.nodes import WORD
from ...stream.events.lines import LineBlock
from ...stream.formats.jsonl import JsonLinesFormat, encode_events


def resolve_erasure_key(network: Network, node: str) -> str:
    """Return the normalized key for `node`, a unique name in `network` or a `type:id` that need not exist.

    Raises `NotFoundError` for an unknown name or type, and `UsageError` for a key that no event may name.
    """
    try:
        key = network.nodes.get_keys(np.array([find_node(network, node)]))[0].as_py()
    except NotFoundError:
        if network.nodes.types.find(node.partition(":")[0].strip().lower()) < 0:
            raise
        key = node
    fields = JsonLinesFormat().parse_lines(LineBlock(encode_events([{"kind": "node", "node": key}])), 0, True).fields
    events, _ = fields.build_updates(0)
    if fields.rejection_reasons:
        hint = "; erase the nodes whose text has the word" if key.startswith(f"{WORD}:") else ""
        raise UsageError(f"cannot erase {node!r}: {fields.rejection_reasons[0]}{hint}")
    return events.node[0].as_py()
