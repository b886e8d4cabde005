"""The source extension point: `Source` yields batches, and `SourceFactory` opens a source between two positions."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from ..events.batch import EventBatch, LinesOrigin, Position
from ..events.lines import LineBlock
from ..formats.jsonl import JsonLinesFormat, encode_events
from ..model.settings import Settings

type Positions = dict[str, Position]
"""The position of each input, by position key. Every marker and checkpoint stores them."""


class Source(Protocol):
    """An ordered stream of batches. Each batch carries the position that follows each of its events."""

    @property
    def is_exhausted(self) -> bool:
        """Whether the source will return no further batch."""
        ...

    @property
    def has_backlog(self) -> bool:
        """Whether more events can be read without waiting."""
        ...

    def read_batch(self) -> EventBatch | None:
        """Return the next events, or `None` if the source is idle or exhausted."""
        ...


class SourceFactory(ABC):
    """Opens one kind of input at a position. Recovery uses it to replay the events that follow a checkpoint.

    Reading from `a` to `b` and then from `b` to `c` must give the same events as reading from `a` to `c`.
    """

    key_prefix: str
    """The prefix of this input's position keys. The keys `files`, `file:*`, `log` and `kafka:*` are reserved."""

    def apply_settings(self, settings: Settings) -> None:  # noqa: B027
        """Receive the engine's `settings` before `open_source`. Override it if decoding depends on them."""

    @abstractmethod
    def open_source(self, start: Positions, stop: Positions | None) -> Source:
        """Return the events after `start` and up to `stop`, or up to the end of the input if `stop` is `None`.

        A key that is absent from `start` or `stop` denotes the beginning of that input.
        """


class IteratorSource:
    """A source of `batches` that are available without waiting."""

    has_backlog = True

    def __init__(self, batches: Iterable[EventBatch]) -> None:
        self._batches = iter(batches)
        self.is_exhausted = False

    def read_batch(self) -> EventBatch | None:
        batch = next(self._batches, None)
        self.is_exhausted = batch is None
        return batch


def build_batch(
    events: Iterable[Mapping[str, Any] | str | bytes], position_key: str, offset: int, received_at: int | None = None
) -> EventBatch:
    """Validate `events` (dicts or JSON) that follow `offset` earlier ones. A position is `{"offset": event_count}`.

    A `ts` after `received_at` (microseconds since 1970, by default the present) is lowered to it, so pass a stored
    value if events can be dated in the future.
    """
    lines = LineBlock(encode_events(events))
    parsed = JsonLinesFormat().parse_lines(lines, offset)
    origin = LinesOrigin(position_key, position_key, lines, offset, parsed, lambda line: {"offset": offset + line + 1})
    return EventBatch.from_fields(parsed.fields, origin, time.time_ns() // 1000 if received_at is None else received_at)
