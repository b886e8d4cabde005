"""Word counts by class, and the most discriminative words by DYCOS's Gini ranking."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from sortedcontainers import SortedList

from ..compute.arrays import Array, compute_row_indices, concatenate_arrays, factorize_slots
from ..containers.column import Column
from ..containers.sparse import CsrRows, SparseRows
from ..storage.serialization import Stored
from .inverted_index import InvertedIndex
from .nodes import WORD, NodeTable

# A word that occurs once has a Gini value of 1 and carries no information.
MIN_KEYWORD_COUNT = 3

type _SortKey = tuple[float, float, str, int]


class KeywordCounts(Stored):
    """Word counts over a set of labelled nodes.

    `by_class` has a row per word, of (class, occurrences). With n_i a word's occurrences in class i,
    `total` is their sum and `gini` is the sum of (n_i / total)².
    """

    STORED_NAME = "keywords"
    STORED_FIELDS = (("counted_as", "counted_class"), "by_class", "total", "gini")

    _ranking: SortedList | None = None
    """Built on first use, and maintained incrementally from then on."""

    def __init__(self) -> None:
        self.counted_class = Column(np.int32, fill=-1)
        self.by_class = SparseRows()
        self.total = Column(np.float64)
        self.gini = Column(np.float64)

    def update(
        self, nodes: NodeTable, before: InvertedIndex, words: InvertedIndex, changed: Array, classes: Array
    ) -> None:
        """Subtract the words that the `changed` nodes had `before`, and add their `words` to `classes` (-1: none)."""
        entries = []
        for index, node_classes, sign in (before, self.counted_class.take(changed), -1), (words, classes, 1):
            offsets, columns, counts = index.by_node.get_rows(changed[node_classes >= 0])
            entries.append((columns, node_classes[node_classes >= 0][compute_row_indices(offsets)], sign * counts))
        self.counted_class.put(changed, classes)
        changed_words, rows = factorize_slots(concatenate_arrays([entry[0] for entry in entries]))
        columns, amounts = (np.concatenate([entry[i] for entry in entries]) for i in (1, 2))

        if self._ranking is not None:
            for key in self._iter_sort_keys(nodes, changed_words):
                self._ranking.remove(key)
        self.by_class.add_rows(changed_words, CsrRows.from_entries(rows, columns, amounts, len(changed_words)))
        counts = self.by_class.get_rows(changed_words)
        total = np.bincount(compute_row_indices(counts.offsets), counts.values, len(changed_words))
        self.total.put(changed_words, total)
        self.gini.put(changed_words, counts.compute_squared_norms() / np.maximum(total, 1) ** 2)
        if self._ranking is not None:
            self._ranking.update(self._iter_sort_keys(nodes, changed_words))

    def iter_ranked(self, nodes: NodeTable) -> Iterator[int]:
        """Yield the words with `MIN_KEYWORD_COUNT` occurrences, by descending Gini value and count, then by text."""
        ranking: Any = self._ranking
        if ranking is None:
            ranking = self._ranking = SortedList(self._iter_sort_keys(nodes, np.flatnonzero(self.total.to_array())))
        return (key[-1] for key in ranking)

    def select_top(self, nodes: NodeTable, count: int) -> Array:
        """Return the first `count` words of `iter_ranked`."""
        return np.fromiter(islice(self.iter_ranked(nodes), count), np.int32)

    def _iter_sort_keys(self, nodes: NodeTable, words: Array) -> Iterator[_SortKey]:
        words = words[self.total.take(words) >= MIN_KEYWORD_COUNT]
        texts = (key.removeprefix(f"{WORD}:") for key in nodes.get_keys(words).to_pylist())
        gini, total = -self.gini.take(words), -self.total.take(words)
        return zip(gini.tolist(), total.tolist(), texts, words.tolist(), strict=True)
