"""Queries to a saved prediction or recommendation model."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from ...state import NotFoundError, UsageError
from ...state.common.unicode import replace_surrogates
from ...state.compute.arrays import Array
from ...state.containers.strings import Strings, as_numpy, as_strings, pc
from ...state.graph.lookup import match_nodes, require_unique_match
from ...state.snapshot import Matrix, Snapshot
from ..batch.model_serialization import stored_as

MAX_TEXT_LENGTH = 900 * 1024


class ModelQuery(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arguments of `recommend`. Each model accepts a subset of the fields."""

    node: str | None = None
    other: str | None = None
    top_k: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 10
    within: str | None = None
    quantiles: Annotated[tuple[Annotated[float, msgspec.Meta(gt=0, lt=1)], ...], msgspec.Meta(max_length=100)] = ()
    text: Annotated[str, msgspec.Meta(max_length=MAX_TEXT_LENGTH)] | None = None
    links: Annotated[tuple[str, ...], msgspec.Meta(max_length=1000)] = ()

    def __post_init__(self) -> None:
        # Command-line arguments can contain lone surrogates, which Arrow cannot encode.
        for field in ("node", "other", "text"):
            if (value := getattr(self, field)) is not None:
                msgspec.structs.force_setattr(self, field, replace_surrogates(value))
        msgspec.structs.force_setattr(self, "links", tuple(map(replace_surrogates, self.links)))

    def check_fields(self, algorithm: str, *supported_fields: str) -> None:
        """Raise `UsageError` if a model-specific field is set outside the `supported_fields` of `algorithm`."""
        for field in ("within", "quantiles", "text", "links"):
            if getattr(self, field) not in (None, ()) and field not in supported_fields:
                raise UsageError(f"a model of {algorithm} takes no {field}")

    def find_unlinked_target(self, targets: NodeCatalog, known_links: Matrix) -> Array:
        """Return the index of `other` in `targets`, as an array of one element.

        `known_links` is the row of the existing links of `node`. No model scores those, so they raise `UsageError`.
        """
        target = targets.find_node(self.other)
        if target[0] in known_links.indices:
            raise UsageError(f"{self.node} and {self.other} are linked already, or are one node")
        return target


class QueryableModel(Protocol):
    """A saved model that `recommend` can query."""

    def run_query(self, query: ModelQuery) -> pa.Table:
        """Return the `node`, `name` and `score` of the suggestions for `query`."""
        ...


@dataclass(frozen=True)
class NodeCatalog:
    """The sorted keys and the names of one type's nodes, saved with a model so that queries need no network."""

    type: str = stored_as("type")
    keys: Strings = stored_as("keys")
    names: Strings = stored_as("names")

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, node_type: str) -> NodeCatalog:
        """Return the catalog of the nodes of `node_type` in `snapshot`."""
        return cls(node_type, snapshot.keys(node_type), snapshot.names(node_type))

    def find_matches(self, node: str) -> list[int]:
        """Return the indices of the nodes that `node` denotes: by `type:id`, or else by name, or else by id."""
        return match_nodes(node, [self.type], self._bisect_keys, self._find_name).tolist()

    def find_node(self, node: str | None) -> Array:
        """Return the index of `node` as an array of one element.

        Raises `NotFoundError` if it is unknown, and `UsageError` if it is `None` or an ambiguous name.
        """
        if node is None:
            raise UsageError(f"name a node of the type {self.type!r}")
        matches = self.find_matches(node)
        if not matches:
            raise NotFoundError(f"the model knows no {self.type} with the id or name {node[:200]!r}")
        require_unique_match(node, self.keys.take(matches))
        return np.array(matches)

    def find_known_keys(self, keys: list[str]) -> Array:
        """Return the indices of `keys`, in order. Unknown keys are skipped."""
        # Hashing the few query keys and scanning the catalog is faster than building a hash table of the catalog.
        query_keys = as_strings(keys)
        matches = pc.indices_nonzero(pc.is_in(self.keys, query_keys))
        return as_numpy(matches.take(pc.index_in(query_keys, self.keys.take(matches)).drop_null())).astype(np.int32)

    def build_table(self, indices: Array, **columns: Any) -> pa.Table:
        """Return `node` and `name` of the nodes at `indices`, followed by `columns`."""
        return pa.table({"node": self.keys.take(indices), "name": self.names.take(indices), **columns})

    def _bisect_keys(self, keys: list[str]) -> Array:
        indices = [bisect_left(self.keys, key, key=lambda scalar: scalar.as_py()) for key in keys]
        is_found = [self.keys[index : index + 1].to_pylist() == [key] for index, key in zip(indices, keys, strict=True)]
        return np.where(is_found, indices, -1)

    def _find_name(self, name: str) -> Array:
        return as_numpy(pc.indices_nonzero(pc.equal(self.names, name)))
