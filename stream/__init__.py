"""Input and stream processing: readers, sources, windows, the engine and its checkpoints."""

from typing import TYPE_CHECKING, Any

from .engine import Engine
from .model.results import Window
from .model.settings import Settings
from .queries.view import View

if TYPE_CHECKING:
    from .kafka.producer import Producer

__all__ = ["Engine", "Producer", "Settings", "View", "Window"]


def __getattr__(name: str) -> Any:
    # Imported lazily, because the Kafka client is slow to load.
    if name != "Producer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .kafka.producer import Producer

    return Producer
