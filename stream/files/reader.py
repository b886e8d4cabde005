"""The interface of readers that parse a file from any extent at which an earlier run stopped."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from ...state import HinstreamError
from ..events.parsed import ParsedBlock
from ..mapping.mapper import Mapper
from ..mapping.selection import Mappings
from ..model.file_catalog import Extent
from .content import HEAD_HASH_BYTES, FileSnapshot, get_display_name


class FileBlock(NamedTuple):
    """Consecutive lines, or rows of a columnar file, and their events."""

    lines: Sequence[bytes]
    lines_before: int
    parsed: ParsedBlock
    get_extent: Callable[[int], Extent]
    """Returns the extent that ends with the line of this index in the block."""


class FileReader(ABC):
    """Call `choose_mapper`, then `seek`, then `read_block` until `is_exhausted`.

    The constructor raises `HinstreamError` if `path` cannot be read. Unless `keep_open`, no descriptor stays open.
    """

    head: bytes
    """The first `HEAD_HASH_BYTES` of the content."""

    def __init__(self, path: Path, mappings: Mappings, keep_open: bool = True) -> None:
        self.name, self.path = get_display_name(path), os.fsencode(path.resolve())
        self.mapper: Mapper | None = None
        # Plain attributes, because the progress thread must not query a file that the reading thread may be closing.
        self.bytes_read, self.is_exhausted = 0, False
        try:
            snapshot = FileSnapshot(path, keep_open)
        except OSError as error:
            raise HinstreamError(f"cannot read {self.name}: {error.strerror}") from None
        self.size = snapshot.size
        self._raw: BufferedReader = BufferedReader(snapshot, HEAD_HASH_BYTES)
        try:
            self._open_content(mappings, keep_open)
        except BaseException as error:
            self._raw.close()
            if isinstance(error, OSError):
                raise HinstreamError(f"cannot read {self.name}: {error.strerror or error}") from None
            raise

    @property
    def is_keyed(self) -> bool:
        """Whether the rows are versions of keyed records."""
        return bool(self.mapper and self.mapper.mapping.key)

    def close(self) -> None:
        """Release the file, and count it as completely read."""
        self.bytes_read, self.is_exhausted = self.size, True
        self._raw.close()

    def describe_unread_end(self) -> str | None:
        """Return a message if the content that was just read ends with an incomplete line."""
        return None

    @abstractmethod
    def _open_content(self, mappings: Mappings, keep_open: bool) -> None: ...

    @abstractmethod
    def choose_mapper(self, mappings: Mappings) -> None:
        """Set `mapper`, which is `None` for events. Raises `UnknownColumnsError` if no mapping matches."""

    @abstractmethod
    def iter_prefixes(self, offsets: Iterable[int]) -> Iterator[Extent]:
        """Yield the checksums at those of the ascending `offsets` from which reading can resume.

        The offset `WHOLE_FILE` denotes the end of the content.
        """

    @abstractmethod
    def seek(self, start: Extent, stop: Extent | None = None) -> None:
        """Restrict the following reads to the content from `start` to `stop`, or to the end."""

    @abstractmethod
    def read_block(self, max_bytes: int) -> FileBlock | None:
        """Return about `max_bytes` of content, or `None` at the end. The last block may set `is_exhausted`."""
