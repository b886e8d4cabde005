"""The archive format: serialized state in one file that can be memory-mapped.

A file consists of a header (magic, format version), the arrays aligned to 64 bytes, a JSON description of the
objects that own them, and a trailer (the description's offset, a CRC-32C of all preceding bytes).
"""

import mmap
import struct
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from crc32c import crc32c

from ..common.errors import DamagedFileError
from ..compute.arrays import Array
from .atomic_files import FORMAT_VERSION, check_format_version, replace_atomically
from .migrations import migrate_description
from .serialization import SchemaError, deserialize_tree, serialize_tree

_MAGIC = b"hinstream\0\0\0"
_HEADER = struct.Struct("<12sI")
_OFFSET, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_TRAILER_BYTES = _OFFSET.size + _CHECKSUM.size
_ALIGNMENT = 64


def save_archive(value: Any, path: Path) -> None:
    """Write `value`, which may be anything that `serialize_tree` accepts, to `path` atomically."""
    with replace_atomically(path) as file:
        checksum = 0

        def write_bytes(data: Any) -> None:
            nonlocal checksum
            file.write(data)
            checksum = crc32c(data, checksum)

        def put_array(array: Array) -> list[Any]:
            write_bytes(bytes(-file.tell() % _ALIGNMENT))
            descriptor = [array.dtype.str, array.shape, file.tell()]
            write_bytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            return descriptor

        write_bytes(_HEADER.pack(_MAGIC, FORMAT_VERSION))
        description = msgspec.json.encode(serialize_tree(value, put_array))
        write_bytes(description + _OFFSET.pack(file.tell()))
        file.write(_CHECKSUM.pack(checksum))


def load_archive(path: Path) -> Any:
    """Return the value in `path`, with copy-on-write arrays. Raises `DamagedFileError` or `NewerFormatError`."""
    archive = Archive(path)
    return archive.deserialize(archive.description)


class Archive:
    """A memory-mapped archive, for deserializing only some of its objects. Without `verify`, no array is read.

    `description` is in the current format, whatever `version` the file has.
    """

    def __init__(self, path: Path, verify: bool = True) -> None:
        with path.open("rb") as file:
            if path.stat().st_size < _HEADER.size + _TRAILER_BYTES:
                raise DamagedFileError(f"{path} is damaged: it is truncated")
            data = self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self.path, self.size = path, len(data)
        _, self.version = _HEADER.unpack_from(data)
        # Every format ends in this checksum, so a damaged version is not mistaken for a newer one.
        if verify or self.version != FORMAT_VERSION:
            if crc32c(memoryview(data)[: -_CHECKSUM.size]) != _CHECKSUM.unpack(data[-_CHECKSUM.size :])[0]:
                raise DamagedFileError(f"{path} is damaged: its checksum does not match")
            check_format_version(path, self.version)
        (start,) = _OFFSET.unpack_from(data, len(data) - _TRAILER_BYTES)
        try:
            description = msgspec.json.decode(memoryview(data)[start:-_TRAILER_BYTES])
            self.description = migrate_description(description) if self.version == 1 else description
        except (ValueError, KeyError) as error:
            raise DamagedFileError(f"{path} is damaged: its description cannot be read ({error})") from None

    def deserialize(self, tree: Any) -> Any:
        """Return the objects of `tree`, a subtree of `description`. Raises `DamagedFileError` if it is invalid."""
        try:
            return deserialize_tree(tree, self._get_array)
        except SchemaError as error:
            raise DamagedFileError(f"{self.path} is not valid in format {self.version}: {error}") from None

    def _get_array(self, descriptor: list[Any]) -> Array:
        dtype, shape, offset = descriptor
        return np.frombuffer(self._data, dtype, int(np.prod(shape)), offset).reshape(shape)
