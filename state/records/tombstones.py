"""The deletes of keyed records, which outrank the versions in files that were read before them."""

import numpy as np

from ..compute.arrays import Array
from ..compute.hashing import hash_blocks
from ..containers.column import Column
from ..containers.strings import Strings, to_bytes
from ..storage.serialization import Stored

_REMOVED = -1


class RecordTombstones(Stored):
    """An append-only list of (hash of the key, `arrival`). The key itself is not stored, as it may be erased."""

    STORED_NAME = "record_tombstones"
    STORED_FIELDS = ("key_hashes", "arrivals")

    def __init__(self) -> None:
        self.key_hashes, self.arrivals = Column(np.int64), Column(np.int64)

    def add(self, keys: Strings, arrivals: Array) -> None:
        """Record deletes of `keys`, with the ranks `arrivals`."""
        rows = self.arrivals.size + np.arange(len(keys))
        self.key_hashes.put(rows, hash_strings(keys))
        self.arrivals.put(rows, arrivals)

    def remove(self, arrival: int) -> None:
        """Remove all deletes of the rank `arrival`."""
        self.arrivals.put(np.flatnonzero(self.arrivals.to_array() == arrival), _REMOVED)

    def is_outranked(self, keys: Strings, arrivals: Array) -> Array:
        """Return a mask of the `keys` that have a delete of higher rank than their `arrivals`."""
        mask = np.zeros(len(keys), bool)
        for arrival in np.unique(arrivals).tolist():
            rows = np.flatnonzero(arrivals == arrival)
            later = self.key_hashes.to_array()[self.arrivals.to_array() > arrival]
            mask[rows] = np.isin(hash_strings(keys.take(rows)), later)
        return mask

    def count_missing(self, arrival: int, keys: Strings) -> int:
        """Count the deletes of rank `arrival` whose key is not in `keys`."""
        return len(np.setdiff1d(self.key_hashes.to_array()[self.arrivals.to_array() == arrival], hash_strings(keys)))


def hash_strings(strings: Strings) -> Array:
    """Return a 62-bit hash of each of `strings`; a null counts as empty. Stored hashes must not change.

    >>> from ..containers.strings import as_strings
    >>> hash_strings(as_strings(["orders:1"])).tolist()
    [4330002049885212091]
    """
    offsets, data = to_bytes(strings)
    return hash_blocks(offsets, data).astype(np.int64) << 31 | hash_blocks(offsets, ~data)
