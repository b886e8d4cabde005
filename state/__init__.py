"""The current state of the network: nodes, typed edges, texts, the inverted index, keywords and meta-path counts."""

from typing import TYPE_CHECKING

from .common import address_space as address_space
from .common.errors import HinstreamError, NotFoundError, UsageError
from .graph.network import Network, NetworkChanges
from .metapaths.metapath import MetaPath

if TYPE_CHECKING:
    from .snapshot import Snapshot

__all__ = ["HinstreamError", "MetaPath", "Network", "NetworkChanges", "NotFoundError", "Snapshot", "UsageError"]


def __getattr__(name: str) -> type:
    # Imported lazily, because it loads SciPy, which streaming does not need.
    if name == "Snapshot":
        from .snapshot import Snapshot

        return Snapshot
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
