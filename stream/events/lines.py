"""A block of text as a sequence of lines."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np

from ...state.compute.arrays import Array


class LineBlock(Sequence[bytes]):
    """Lines without their terminators. Most blocks are parsed as a unit, so `text` is split lazily.

    >>> lines = LineBlock(b"a\\n\\nbcd")
    >>> list(lines), lines[1:].text, lines.max_line_length
    ([b'a', b'', b'bcd'], b'\\nbcd', 3)
    """

    def __init__(self, text: bytes, end_offsets: Array | None = None) -> None:
        if end_offsets is None:
            end_offsets = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
            end_offsets = np.append(end_offsets, len(text)) if text[-1:] not in b"\n" else end_offsets
        self.text = text
        self.end_offsets = end_offsets
        """The offset in `text` after each line and its terminator."""

    @classmethod
    def from_lines(cls, lines: Iterable[bytes]) -> LineBlock:
        """Return a block of `lines`, which have no terminators."""
        return cls(b"\n".join([*lines, b""]))

    @classmethod
    def concatenate(cls, parts: Sequence[LineBlock]) -> LineBlock:
        """Return a block of the lines of all `parts`, in order."""
        return parts[0] if len(parts) == 1 else cls(b"".join(part.terminated_text for part in parts))

    @property
    def terminated_text(self) -> bytes:
        """`text`, with a terminator after the last line too."""
        return self.text if self.text[-1:] in b"\n" else self.text + b"\n"

    @property
    def max_line_length(self) -> int:
        """The length in bytes of the longest line, without its terminator."""
        lengths = np.diff(self.end_offsets, prepend=0) - 1
        lengths[-1:] += not self.text.endswith(b"\n")
        return int(lengths.max(initial=0))

    def __len__(self) -> int:
        return len(self.end_offsets)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._lines)

    @overload
    def __getitem__(self, index: int) -> bytes: ...

    @overload
    def __getitem__(self, index: slice) -> LineBlock: ...

    def __getitem__(self, index: int | slice) -> bytes | LineBlock:
        if not isinstance(index, slice):
            return self._lines[index]
        first, last, _ = index.indices(len(self))
        start, end = (int(self.end_offsets[line - 1]) if line else 0 for line in (first, last))
        return LineBlock(self.text[start:end], self.end_offsets[first:last] - start)

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.text.split(b"\n")[: len(self)]
