"""The set of erased nodes, stored only as keyed hashes of `type:id`."""

import re
import secrets
from functools import cached_property

import msgspec
import numpy as np

from ..compute.arrays import Array, concatenate_arrays
from ..compute.jit import kernel
from ..containers.column import Column
from ..containers.strings import Strings, as_strings, encode_node_types, to_bytes
from ..storage.serialization import Stored

# A quoted string, a CSV field, and an item of a list within either.
_ID_PATTERNS = [
    re.compile(pattern)
    for pattern in (r'(?<=")[^"]*(?:\\"[^"]*)*(?=")', r'[^,;|\t\r\n"]+', r"[^\s,;|\"'\[\]{}]+", r"[^\s,;|\"'\[\]{}:]+")
]


class ErasedNodeSet(Stored):
    """A set of node keys that stores only their hashes."""

    STORED_NAME = "erasures"
    STORED_FIELDS = ("key", "hashes", "types")

    def __init__(self) -> None:
        self.key = np.frombuffer(secrets.token_bytes(16), np.uint64).copy()
        self.hashes = Column(np.uint64)
        self.types: tuple[str, ...] = ()
        """The types of the erased nodes, because a table's column has ids without their type."""

    def __len__(self) -> int:
        return self.hashes.size

    def add(self, node_keys: Strings) -> None:
        """Add `node_keys` to the set."""
        hashes = np.setdiff1d(siphash(self.key, *to_bytes(node_keys)), self._sorted_hashes)
        self.hashes.put(np.arange(len(self), len(self) + len(hashes)), hashes)
        self.types = tuple(dict.fromkeys([*self.types, *encode_node_types(node_keys)[0]]))
        del self._sorted_hashes

    def contains(self, node_keys: Strings) -> Array:
        """Return a mask of the `node_keys` that were erased."""
        if not len(self):
            return np.zeros(len(node_keys), bool)
        hashes = siphash(self.key, *to_bytes(node_keys))
        return self._sorted_hashes.take(self._sorted_hashes.searchsorted(hashes), mode="clip") == hashes

    def find_mentions(self, texts: list[str]) -> Array:
        """Return a mask of the `texts`, malformed JSON or CSV, that may mention an erased node."""
        candidates = [self._list_candidates(text) for text in texts] if len(self) else []
        rows = concatenate_arrays([np.full(len(keys), row) for row, keys in enumerate(candidates)], np.int64)
        erased = self.contains(as_strings([key for keys in candidates for key in keys]))
        return np.bincount(rows[erased], minlength=len(texts)) > 0

    def _list_candidates(self, text: str) -> set[str]:
        tokens = {_unescape(token).strip() for pattern in _ID_PATTERNS for token in pattern.findall(text)}
        keys = {f"{node_type}:{token}" for node_type in self.types for token in tokens}
        typed_tokens = (token.partition(":") for token in tokens if ":" in token)
        return keys | {f"{node_type.strip().lower()}:{node_id}" for node_type, _, node_id in typed_tokens}

    @cached_property
    def _sorted_hashes(self) -> Array:
        return np.sort(self.hashes.to_array())


def _unescape(token: str) -> str:
    try:
        return msgspec.json.decode(f'"{token}"') if "\\" in token else token
    except msgspec.DecodeError:
        return token


@kernel
def siphash(key: Array, offsets: Array, data: Array) -> Array:
    """Return the SipHash-2-4 (Aumasson and Bernstein, 2012) of each block of bytes, under two 64-bit `key` words."""

    def rotate(value: np.uint64, bits: int) -> np.uint64:
        return (value << np.uint64(bits)) | (value >> np.uint64(64 - bits))

    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        v0, v1 = key[0] ^ np.uint64(0x736F6D6570736575), key[1] ^ np.uint64(0x646F72616E646F6D)
        v2, v3 = key[0] ^ np.uint64(0x6C7967656E657261), key[1] ^ np.uint64(0x7465646279746573)
        last_block = length // 8
        # The step after the last block is the finalization.
        for block in range(last_block + 2):
            word = np.uint64(length & 0xFF) << np.uint64(56) if block == last_block else np.uint64(0)
            for index in range(min(8, length - 8 * block)):
                word |= np.uint64(data[start + 8 * block + index]) << np.uint64(8 * index)
            v3 ^= word
            if block > last_block:
                v2 ^= np.uint64(0xFF)
            for _ in range(4 if block > last_block else 2):
                v0, v2 = v0 + v1, v2 + v3
                v0, v1, v3 = rotate(v0, 32), rotate(v1, 13) ^ v0, rotate(v3, 16) ^ v2
                v0, v2 = v0 + v3, v2 + v1
                v1, v2, v3 = rotate(v1, 17) ^ v2, rotate(v2, 32), rotate(v3, 21) ^ v0
            v0 ^= word
        hashes[row] = v0 ^ v1 ^ v2 ^ v3
    return hashes
