"""Sparse class votes for each node or token."""

import numpy as np

from ....state.compute.arrays import Array, compute_offsets, compute_row_indices, factorize_slots
from ....state.containers.column import Column
from ....state.containers.ragged_array import RaggedArray
from ....state.containers.sparse import CsrRows
from ....state.storage.serialization import Stored
from . import _votes
from ._scores import TokenEvidence
from .graph import TokenMatrix

_MAX_CLASSES_PER_TOKEN = 64
# Naive Bayes smoothing: each token starts with this many votes, distributed like the votes of all tokens.
_TOKEN_PSEUDOCOUNT = 3.0
# Brings a cosine to about the magnitude of the other terms.
_COSINE_SCALE = 10.0


class Votes(_votes.VoteRows):
    """`VoteRows` with operations on whole rows."""

    __slots__ = ()

    @classmethod
    def from_dense(cls, classes: Array, amounts: Array) -> Votes:
        """Convert the matrices `classes` and `amounts`, omitting the entries whose amount is zero."""
        mask = amounts > 0
        return cls(compute_offsets(mask.sum(axis=1)), classes[mask].astype(np.int32), amounts[mask].astype(np.float32))

    def sum_rows(self) -> Array:
        """Return the total amount of each row."""
        return _sum_segments(self.offsets, self.amounts)

    def get_class_votes(self, label: int) -> Array:
        """Return each row's amount for the class `label`."""
        return _sum_segments(self.offsets, self.amounts * (self.classes == label))

    def compute_purities(self, prior: Array, pseudocount: float) -> Array:
        """Return each row's Gini value relative to that of `prior`, after adding `pseudocount * prior` to the row."""
        amounts, prior_gini = self.amounts.astype(np.float64), max(prior @ prior, 1e-300)
        squares = _sum_segments(self.offsets, amounts * (amounts + 2 * pseudocount * prior[self.classes]))
        return (squares / prior_gini + pseudocount**2) / (self.sum_rows() + pseudocount) ** 2

    def aggregate_rows(self, offsets: Array, rows: Array, factors: Array, limit: int, class_count: int) -> Votes:
        """Multiply the CSR matrix (`offsets`, `rows`, `factors`) by these votes, keeping `limit` classes per row."""
        capacity = int(np.minimum(np.diff(offsets) * class_count, min(limit, class_count)).sum())
        output = Votes(np.zeros(len(offsets), np.int64), np.empty(capacity, np.int32), np.empty(capacity, np.float32))
        buffers = np.zeros(class_count), np.empty(class_count, np.int32)
        _votes.aggregate_rows(CsrRows(offsets, rows, factors), self, limit, *buffers, output)
        entry_count = output.offsets[-1]
        return Votes(output.offsets, output.classes[:entry_count], output.amounts[:entry_count])

    def compute_distances(self, other: Votes, pseudocount: float, class_count: int) -> Array:
        """Return the L1 distance to `other` by row. A non-zero `pseudocount` divides rows by it plus their sum."""
        row_count = len(self.offsets) - 1
        scales = [1 / (rows.sum_rows() + pseudocount) if pseudocount else np.ones(row_count) for rows in (self, other)]
        distances = np.zeros(row_count)
        _votes.compute_distances(self, scales[0], other, scales[1], np.zeros(class_count), distances)
        return distances


# The dtypes are those of non-empty evidence, as the kernel indexes a homogeneous tuple of channels.
_EMPTY_EVIDENCE = (
    *(np.empty(0, dtype) for dtype in ("i4", "f8")),
    Votes(*(np.empty(0, dtype) for dtype in ("i8", "i4", "f4"))),
    *(np.empty(0, dtype) for dtype in ("f8", "f4", "f8", "f8")),
)


def _sum_segments(offsets: Array, values: Array) -> Array:
    return np.bincount(compute_row_indices(offsets), values, len(offsets) - 1).astype(np.float64, copy=False)


class VoteTable(RaggedArray):
    """Stored votes, indexed by node or token slot."""

    STORED_NAME = "vote_table"

    def __init__(self) -> None:
        super().__init__(np.int32, np.float32)

    def get_votes(self, rows: Array) -> Votes:
        """Return a copy of `rows`."""
        return Votes(*self.take(rows))


class TokenAggregates(Stored):
    """For each token, the sum of the beliefs of its nodes: a naive Bayes model and each class's TF-IDF centroid."""

    STORED_NAME = "token_aggregates"
    STORED_FIELDS = ("table", "importance", "totals")

    def __init__(self) -> None:
        self.table = VoteTable()
        self.importance = Column(np.float32)
        """As of a token's last refresh: its inverse document frequency times the square root of its purity."""
        self.totals = np.zeros((2, 0))
        """By class: its votes over all tokens, and the squared norm of its centroid."""

    def refresh_tokens(
        self, source: TokenMatrix, beliefs: VoteTable, tokens: Array, prior: Array
    ) -> tuple[Votes, Votes]:
        """Recompute `tokens` from the `beliefs` of their nodes in `source`. Returns their old and new votes."""
        offsets, nodes, _ = source.matrix.by_column.take(tokens)
        nodes, rows = factorize_slots(nodes)
        old, class_count, node_count = self.table.get_votes(tokens), len(prior), max(source.node_count, 1)
        factors = np.ones(len(rows))
        new = beliefs.get_votes(nodes).aggregate_rows(offsets, rows, factors, _MAX_CLASSES_PER_TOKEN, class_count)
        self.totals = self._get_totals(class_count) - self._compute_totals(old, tokens, class_count)
        self.table.replace(tokens, *new)
        idf = 1 + np.log(node_count / np.clip(np.diff(offsets), 1, node_count))
        # A token of a rare class may be less pure than the prior, which must not lower its importance.
        self.importance.put(tokens, idf * np.sqrt(np.maximum(new.compute_purities(prior, _TOKEN_PSEUDOCOUNT), 1)))
        self.totals += self._compute_totals(new, tokens, class_count)
        return old, new

    def gather_evidence(self, source: TokenMatrix, nodes: Array, class_count: int, is_auxiliary: bool) -> TokenEvidence:
        """Return the scoring kernel's input for the tokens that `nodes` have in `source`."""
        if not source.node_count:
            return TokenEvidence._make((np.zeros(len(nodes) + 1, np.int64), *_EMPTY_EVIDENCE, is_auxiliary))
        offsets, tokens, counts = source.matrix.by_row.take(nodes)
        if not len(tokens):
            return TokenEvidence._make((offsets, *_EMPTY_EVIDENCE, is_auxiliary))
        tokens, rows = factorize_slots(tokens)
        importances, votes = np.maximum(self.importance.take(tokens), 1), self.table.get_votes(tokens)
        factors = ((1 + np.log(counts)) * importances[rows]).astype(np.float64)
        factors /= np.repeat(np.sqrt(_sum_segments(offsets, factors**2)), np.diff(offsets))
        totals, squared_norms = np.maximum(self._get_totals(class_count), 0)
        pseudocounts = _TOKEN_PSEUDOCOUNT * (totals + 1) / (totals.sum() + max(np.count_nonzero(totals > 1e-6), 1))
        log_ratios = np.log1p(votes.amounts / pseudocounts[votes.classes])
        scales = _COSINE_SCALE / np.sqrt(squared_norms + 1)
        return TokenEvidence(offsets, rows, factors, votes, log_ratios, importances, scales, pseudocounts, is_auxiliary)

    def _get_totals(self, class_count: int) -> Array:
        padding = class_count - self.totals.shape[1]
        return np.pad(self.totals, ((0, 0), (0, padding))) if padding else self.totals

    def _compute_totals(self, votes: Votes, tokens: Array, class_count: int) -> Array:
        amounts = votes.amounts.astype(np.float64)
        squares = (amounts * np.repeat(self.importance.take(tokens), np.diff(votes.offsets))) ** 2
        return np.array([np.bincount(votes.classes, values, class_count) for values in (amounts, squares)], np.float64)
