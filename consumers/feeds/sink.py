"""The interface through which a pipeline publishes its feeds."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ...stream import Window
from ...stream.model.results import Marker


class SinkState(NamedTuple):
    """What a sink contains when it is opened."""

    marker: Marker | None = None
    """The marker of the last committed window, or `None` if the sink is empty."""
    needs_reconciliation: bool = False
    """The keyed feeds may differ from what `marker` implies, for example because the sink has lost records."""


class Sink(Protocol):
    """Stores the feeds exactly once: the records and the marker of a window are committed atomically."""

    def open(self, network: str | None) -> SinkState:
        """Fence any earlier writer, discard its uncommitted windows, and return the committed state.

        Raise `HinstreamError` if the feeds belong to another network id than `network`. `None` accepts any.
        """
        ...

    def read_records(self, feed: str) -> Iterator[tuple[str, bytes | None]]:
        """Yield the committed keys and records of the keyed `feed`, oldest first. `None` is a tombstone.

        A key's last record is sufficient. Recovery calls this between `open` and the first `write_window`.
        """
        ...

    def write_window(self, window: Window) -> None:
        """Write or buffer the records and the marker of `window`. Readers must never see only a part of it."""
        ...

    def commit(self) -> None:
        """Return once every written window is durable and visible."""
        ...

    def close(self) -> None:
        """Release all resources without committing. It is also called if `open` has raised."""
        ...
