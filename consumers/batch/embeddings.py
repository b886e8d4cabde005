"""Searches the embedding of a finished run, for `similar --embedding`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...mining.embedding.search import VectorSearch
from ...state import UsageError
from ...stream import View
from ...stream.model.settings import LivePath
from ...stream.queries.filters import build_peer_filter
from .folder import read_model
from .manifest import read_manifest


def open_vector_search(result_directory: Path) -> VectorSearch:
    """Open the vectors in `result_directory`. Raises `UsageError` if that result has none."""
    model = read_model(result_directory)
    if "embedding" not in model:
        algorithm = read_manifest(result_directory)["algorithm"]
        raise UsageError(f"a result of {algorithm} has no vectors; those of metapath2vec and biane do")
    return VectorSearch(model)


def find_similar_by_vector(
    view: View,
    search: VectorSearch,
    node: str | None,
    top_k: int | None = None,
    *,
    where: Sequence[str] | None = None,
    exclude_path: Sequence[str] | None = None,
    **path_options: Any,
) -> pa.Table:
    """Return `node`, `name` and cosine `score` of the `top_k` nodes of the same type that are nearest to `node`.

    The filters are those of `View.similar`. Raises `UsageError` without `node`, or if any of `path_options` is set.
    """
    if unsupported := [name for name, value in path_options.items() if value is not None]:
        raise UsageError(
            f"an embedding is searched by a stored node's vector, so {unsupported[0]} cannot be used with it"
        )
    if node is None:
        raise UsageError("name the node whose peers to find")
    network, slot, top_k = view.network, view.find_slot(node), view.resolve_top_k(top_k)
    excluded = [view.state.resolve_path(LivePath(expression)) for expression in exclude_path or ()]
    node_type = network.nodes.types.names[network.nodes.type.take(np.array([slot]))[0]]
    predicate = build_peer_filter(network, node_type, slot, where or (), excluded) if where or excluded else None
    peers, scores = search.find_peers(network, slot, top_k, predicate)
    return pa.table({"node": network.nodes.get_keys(peers), "name": view.get_names(peers), "score": scores})
