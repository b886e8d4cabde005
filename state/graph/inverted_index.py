"""The term frequencies of each node, and the inverted list of each word."""

import numpy as np

from ..compute.arrays import Array, compute_row_indices, factorize_slots, iter_chunks
from ..containers.sparse import CsrRows, EntryChanges, SparseRows, TwoWayMatrix
from ..containers.strings import Strings, concatenate_strings
from ..storage.serialization import Stored
from ..text.tokenizer import Tokenizer
from .nodes import WORD, NodeTable
from .texts import TextTable

_NODE_CHUNK_SIZE = 20_000


def make_word_keys(words: Strings) -> Strings:
    """Return the node key of each of `words`."""
    return concatenate_strings(f"{WORD}:", words)


class InvertedIndex(Stored):
    """The frequency of each word over all fields of each node. A word is identified by its node slot."""

    STORED_NAME = "inverted_index"
    STORED_FIELDS = ("tokenizer", "counts")

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.counts = TwoWayMatrix(np.float32)

    @property
    def by_node(self) -> SparseRows:
        return self.counts.by_row

    @property
    def by_word(self) -> SparseRows:
        return self.counts.by_column

    def update(self, nodes: NodeTable, texts: TextTable, node_slots: Array) -> EntryChanges:
        """Reindex the `texts` of `node_slots`. Return the (node, word) counts that changed."""
        chunks = iter_chunks(node_slots, _NODE_CHUNK_SIZE)
        return EntryChanges.concatenate([self._update_chunk(nodes, texts, chunk) for chunk in chunks])

    def _update_chunk(self, nodes: NodeTable, texts: TextTable, node_slots: Array) -> EntryChanges:
        offsets, _, contents = texts.get_texts(node_slots)
        text_rows, codes, words = self.tokenizer.split(contents)
        used_codes, codes = factorize_slots(codes)
        slots = nodes.intern(make_word_keys(words.take(used_codes)))[codes]
        rows = compute_row_indices(offsets)[text_rows]
        counts = CsrRows.from_entries(rows, slots, np.ones(len(slots)), len(node_slots))
        changes = self.counts.replace(node_slots, counts)
        delta = (changes.new > 0).astype(np.int32) - (changes.old > 0)
        nodes.add_references(changes.columns, delta, delta)
        return changes
