"""Integer codes for a small set of names, such as node types, relations or classes."""

from functools import cached_property

import numpy as np

from ..compute.arrays import Array
from ..storage.serialization import Stored


class Vocabulary(Stored):
    """Names with codes in order of insertion.

    A released name becomes the empty string. Its code is reused only if there is a `limit`.
    """

    STORED_NAME = "vocabulary"
    STORED_FIELDS = ("limit", "names")

    def __init__(self, limit: int | None = None, names: tuple[str, ...] = ()) -> None:
        self.limit = limit
        self.names = names

    def find(self, name: str) -> int:
        """Return the code of `name`, or -1."""
        return self._codes.get(name, -1)

    def has_capacity(self, names: list[str]) -> bool:
        """Return whether all of the distinct `names` fit within `limit`."""
        return self.limit is None or len(self._codes) + sum(name not in self._codes for name in names) <= self.limit

    def add_names(self, names: list[str]) -> Array:
        """Add the distinct `names` and return their codes, with -1 for those that exceed `limit`."""
        if new_names := [name for name in names if name not in self._codes]:
            codes = range(len(self.names), len(self.names) + len(new_names))
            if self.limit is not None:
                codes = [code for code in range(self.limit) if code >= len(self.names) or not self.names[code]]
            self._set_names(dict(zip(codes, new_names, strict=False)))
        return np.array([self.find(name) for name in names], np.int32)

    def release(self, codes: Array) -> None:
        """Remove the names that have these `codes`."""
        self._set_names(dict.fromkeys(codes.tolist(), ""))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return self._build_codes()

    def _build_codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.names) if name}

    def _set_names(self, name_by_code: dict[int, str]) -> None:
        self.names = tuple((dict(enumerate(self.names)) | name_by_code).values())
        self._codes = self._build_codes()
