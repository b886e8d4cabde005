"""Arrays of strings: conversions between Arrow and offsets with UTF-8 bytes, and a mutable string column."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from ..compute.arrays import Array
from ..compute.jit import kernel
from .ragged_array import RaggedArray

# Arrow generates its compute functions at import, so a type checker cannot see them.
pc: Any = pyarrow.compute
Strings = Any
"""An Arrow array of the type `STRING`."""
STRING = pa.large_string()
_COLON = ord(":")


def as_strings(texts: Iterable[str | None]) -> Strings:
    """Convert `texts` to an Arrow array."""
    return pa.array(texts, STRING)


def concatenate_strings(*parts: Strings | str) -> Strings:
    """Concatenate `parts`, which are arrays or constants, row by row. A null in any part gives a null."""
    columns = (pa.scalar(part, STRING) if isinstance(part, str) else part for part in (*parts, ""))
    return pc.binary_join_element_wise(*columns)


def as_numpy(column: Any) -> Array:
    """Copy the null-free Arrow `column` to a writable array, so that kernels need no read-only specialization."""
    return np.array(column.to_numpy(zero_copy_only=False))


def to_bytes(strings: Strings) -> tuple[Array, Array]:
    """Return the offsets and the UTF-8 bytes of `strings`. A null is empty."""
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.combine_chunks()
    if not len(strings):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    offsets = _get_offsets(strings)
    data = np.frombuffer(strings.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0], np.require(data, requirements="W")


def from_bytes(offsets: Array, data: Array, valid: Array | None = None) -> Strings:
    """Wrap `offsets` and the UTF-8 `data` in an Arrow array, with nulls where the mask `valid` is false."""
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(STRING, len(offsets) - 1, [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)])


def encode_dictionary(strings: Strings) -> tuple[list[str], Array]:
    """Return the distinct `strings` in order of appearance, and each item's index among them (-1 for a null)."""
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.combine_chunks()
    encoded = strings.dictionary_encode()
    indices = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
    return encoded.dictionary.to_pylist(), as_numpy(indices)


def encode_node_types(keys: Strings) -> tuple[list[str], Array]:
    """Return `encode_dictionary` of the types of the `type:id` `keys`. A key without a colon has an empty type."""
    return encode_dictionary(from_bytes(*_extract_types(*to_bytes(keys))))


def get_byte_lengths(strings: Strings) -> Array:
    """Return the length in bytes of each of `strings`, with zero for a null."""
    if strings.null_count == len(strings):
        return np.zeros(len(strings), np.int64)
    lengths = np.diff(_get_offsets(strings))
    return lengths * as_numpy(strings.is_valid()) if strings.null_count else lengths


def _get_offsets(strings: Strings) -> Array:
    return np.frombuffer(strings.buffers()[1], np.int64)[strings.offset : strings.offset + len(strings) + 1]


@kernel
def _extract_types(offsets: Array, data: Array) -> tuple[Array, Array]:
    ends, prefixes, size = np.zeros(len(offsets), np.int64), np.empty(len(data), np.uint8), np.uint64(0)
    for row in range(len(offsets) - 1):
        position = size
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            if data[i] == _COLON:
                size = position
                break
            prefixes[position] = data[i]
            position += np.uint64(1)
        ends[row + 1] = size
    return ends, prefixes


class StringColumn(RaggedArray):
    """A string per slot, empty by default."""

    STORED_NAME = "string_column"

    def __init__(self) -> None:
        super().__init__(np.uint8)

    def get(self, slots: Array) -> Strings:
        """Return the strings of `slots`."""
        return from_bytes(*self.take(slots))

    def set(self, slots: Array, strings: Strings) -> None:
        """Assign `strings` to the distinct `slots`."""
        offsets, data = to_bytes(strings)
        if len(data):
            self.replace(slots, offsets, data)
        else:
            self.clear(slots)

    def get_stored_attributes(self) -> dict[str, Any]:
        """Return the attributes with a compacted pool, because its gaps contain deleted strings."""
        if self.length.to_array().sum() == self.pools[0].size:
            return super().get_stored_attributes()
        offsets, data = self.take(np.arange(self.length.size))
        compacted = StringColumn()
        compacted.start.reset(offsets[:-1].astype(self.start.data.dtype))
        compacted.length = self.length
        compacted.pools[0].reset(data)
        return compacted.get_stored_attributes()
