"""A JSON array, or one object over many lines, converted to JSON Lines in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, cast

import msgspec

from ...state import HinstreamError
from .json_text import describe_json_error, strip_leading_space
from .nesting import MAX_NESTING_DEPTH, is_too_deep, scan_structure

MAX_ELEMENT_BYTES = 8 << 20
MAX_EMPTY_ELEMENTS = 100_000
_CHUNK_BYTES = 1 << 20
_MAX_BYTES_IN_MEMORY = 16 << 20


def is_json_document(head: bytes) -> bool:
    """Return whether `head` starts an array of objects or one object over many lines, and not JSON Lines."""
    start = strip_leading_space(head)
    return (start[:1] == b"[" and start[1:].lstrip()[:1] == b"{") or start.split(b"\n", 1)[0].strip() == b"{"


def convert_to_json_lines(name: str, document: bytes) -> bytes:
    """Return the elements of `document`, one per line. Raise `HinstreamError`, citing `name`, if it is invalid."""
    return b"".join(_DocumentReader(name).iter_lines([document]))


def open_json_lines(name: str, blocks: Iterable[bytes]) -> BinaryIO:
    """Return a temporary file with the elements of the document in `blocks`, one per line.

    An invalid document raises `HinstreamError`, citing `name`, before any element can be applied.
    """
    file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
    try:
        for lines in _DocumentReader(name).iter_lines(blocks):
            file.write(lines)
    except BaseException:
        file.close()
        raise
    file.seek(0)
    return cast(BinaryIO, file)


class _DocumentReader:
    def __init__(self, name: str) -> None:
        self._name = name
        self._offset = 0
        """The offset in the document of the text that is not converted yet."""
        self._empty_count = 0

    def iter_lines(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        chunks = (
            block[start : start + _CHUNK_BYTES] for block in blocks for start in range(0, len(block), _CHUNK_BYTES)
        )
        first = next(chunks, b"")
        pending = strip_leading_space(first)
        is_array = pending.startswith(b"[")
        pending = pending[is_array:]
        self._offset = len(first) - len(pending)
        for chunk in chunks:
            if is_array:
                lines, pending = self._convert_complete_elements(pending)
                yield lines
            if len(pending) > MAX_ELEMENT_BYTES:
                limit = f"the limit of {MAX_ELEMENT_BYTES >> 20} MiB"
                raise HinstreamError(f"{self._name} has a JSON value at byte {self._offset:,} that exceeds {limit}")
            pending += chunk
        if is_array:
            lines, pending = self._convert_complete_elements(pending)
            yield lines
            if not (pending := pending.rstrip()).endswith(b"]"):
                raise self._make_syntax_error("the array has no closing `]`")
        yield self._convert_element(pending[:-1] if is_array else pending, self._offset)

    def _convert_complete_elements(self, text: bytes) -> tuple[bytes, bytes]:
        """Return the lines for the elements of `text` that a comma follows, and the remaining text."""
        offsets, characters, depths = scan_structure(text)
        commas = offsets[(characters == ord(",")) & (depths == 0)]
        if not len(commas):
            return b"", text
        end = int(commas[-1])
        if depths.max() <= MAX_NESTING_DEPTH and text[:end].strip():
            lines = self._encode_lines(self._decode(b"[%b]" % text[:end], self._offset - 1))
        else:
            bounds = pairwise([-1, *commas.tolist()])
            lines = b"".join(self._convert_element(text[a + 1 : b], self._offset + a + 1) for a, b in bounds)
        self._offset += end + 1
        return lines, text[end + 1 :]

    def _convert_element(self, text: bytes, offset: int) -> bytes:
        if not text.strip():
            raise self._make_syntax_error(f"a comma has no value beside it (byte {offset})")
        if is_too_deep(text):
            # The line reader rejects it, and applies its neighbours.
            return text.replace(b"\n", b" ").strip() + b"\n"
        return self._encode_lines([self._decode(text, offset)])

    def _decode(self, text: bytes, offset: int) -> Any:
        try:
            return msgspec.json.decode(text)
        except (msgspec.MsgspecError, UnicodeDecodeError) as error:
            raise self._make_syntax_error(describe_json_error(error, offset)) from None

    def _encode_lines(self, elements: list[Any]) -> bytes:
        self._empty_count += sum(type(element) is not dict or not element for element in elements)
        if self._empty_count > MAX_EMPTY_ELEMENTS:
            limit = f"more than the limit of {MAX_EMPTY_ELEMENTS:,} elements"
            raise HinstreamError(f"{self._name} is a JSON array with {limit} that are empty or not objects")
        return msgspec.json.Encoder().encode_lines(elements)

    def _make_syntax_error(self, cause: str) -> HinstreamError:
        return HinstreamError(f"{self._name} is neither JSON Lines nor one JSON document: {cause}")
