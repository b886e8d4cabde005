"""Nearest-neighbour search by the cosine of node vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ...state import Network, NotFoundError
from ...state.common.errors import format_choices
from ...state.compute.arrays import NO_SLOTS, Array
from ...state.containers.strings import pc
from ..batch.model_serialization import deserialize_model
from ..linalg.matrices import compute_reciprocals
from ..linalg.top_k import mask_top_k
from ..similarity.query import select_top_nodes
from .vectors import EmbeddingModel

_FIRST_CHUNK_SIZE = 64


class VectorSearch:
    """Exact search in the saved `model` of an embedding. Nodes that are no longer in the network are skipped."""

    def __init__(self, model: dict[str, Any]) -> None:
        self._types = deserialize_model(EmbeddingModel, model).by_type
        self._inverse_norms = {
            name: compute_reciprocals(np.sqrt(np.einsum("ij,ij->i", embedding.vectors, embedding.vectors)))
            for name, embedding in self._types.items()
        }

    def find_peers(
        self, network: Network, node: int, top_k: int, predicate: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """Return the slots and cosines of the `top_k` nodes of the same type with a positive cosine to the slot `node`.

        `predicate` maps slots to a mask of eligible nodes. Raises `NotFoundError` if `node` has no vector.
        """
        key = network.nodes.get_keys(np.array([node], np.int32))[0].as_py()
        node_type = key.partition(":")[0]
        if node_type not in self._types:
            raise NotFoundError(
                f"the embedding has no vectors for {node_type!r}; {format_choices(node_type, self._types)}"
            )
        keys = self._types[node_type].keys
        vectors = self._types[node_type].vectors
        inverse_norms = self._inverse_norms[node_type]
        row = pc.index(keys, pa.scalar(key, keys.type)).as_py()
        if row < 0:
            raise NotFoundError(f"{key} has no vector: it is newer than the embedding, or was not reached by it")
        cosines = np.minimum(vectors @ vectors[row] * inverse_norms * inverse_norms[row], 1).astype(np.float32)
        cosines[row] = 0
        remaining, chunk_size = np.flatnonzero(cosines > 0), max(_FIRST_CHUNK_SIZE, top_k)
        peers, scores = NO_SLOTS, np.empty(0, np.float32)
        while len(remaining) and len(peers) < top_k:
            is_top = mask_top_k(cosines[remaining], chunk_size)
            chunk, remaining, chunk_size = remaining[is_top], remaining[~is_top], 4 * chunk_size
            slots = network.nodes.find(keys.take(chunk))
            mask = slots >= 0
            if predicate is not None:
                mask[mask] = predicate(slots[mask])
            peers, scores = select_top_nodes(
                network, np.append(peers, slots[mask]), np.append(scores, cosines[chunk[mask]]), top_k
            )
        return peers, scores
