"""The input log as a source."""

from collections.abc import Mapping

from ..events.batch import Position
from ..log.input_log import LOG_KEY, LOG_START, InputLog
from .base import IteratorSource, Positions, Source, SourceFactory


class LogSourceFactory(SourceFactory):
    """Replays what standard input, HTTP requests and Python calls appended to `input_log`."""

    key_prefix = LOG_KEY

    def __init__(self, input_log: InputLog) -> None:
        self._input_log = input_log

    def open_source(self, start: Positions, stop: Positions | None) -> Source:
        first, last = get_log_position(start), None if stop is None else get_log_position(stop)
        is_empty = last is not None and not is_log_position_before(first, last)
        return IteratorSource(() if is_empty else self._input_log.iter_batches(first, last))


def get_log_position(positions: Mapping[str, Position]) -> Position:
    """Return the input log's entry of `positions`, or the log's start if it has none."""
    return positions.get(LOG_KEY, LOG_START)


def is_log_position_before(first: Position, second: Position) -> bool:
    """Return whether `first` precedes `second` in the input log."""
    return (first["offset"], first["lines"]) < (second["offset"], second["lines"])
