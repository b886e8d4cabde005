"""The output layer: the feeds, and the pipeline that commits them and the engine's state to a directory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .feeds.reader import read_feed
    from .pipeline.pipeline import Pipeline

__all__ = ["Pipeline", "read_feed"]
_MODULES = {"Pipeline": ".pipeline.pipeline", "read_feed": ".feeds.reader"}


def __getattr__(name: str) -> Any:
    # Imported lazily, so that a command that only queries a worker does not import the engine.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
