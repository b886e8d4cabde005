"""A model's suggestions for all nodes, and their table and chart."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array, iter_chunks
from ...state.compute.memory import require_memory
from ...state.snapshot import Snapshot
from ..batch import Run, setting
from ..batch.pictures import Grid
from ..linalg.top_k import ScoredPairs, compute_row_positions, select_top_k
from .model import NodeCatalog

TopKSetting = Annotated[int, setting("Suggestions to write for each node.", ge=1, le=1000)]

_NODE_CHUNK_SIZE = 500
_SUGGESTION_BYTES = 120


def require_suggestion_memory(snapshot: Snapshot, types: tuple[str, str], top_k: int) -> None:
    """Raise `MemoryLimitError` unless the table of `top_k` suggestions for each node of `types[0]` fits."""
    row_count = snapshot.count_nodes(types[0]) * min(top_k, snapshot.count_nodes(types[1]))
    require_memory(_SUGGESTION_BYTES * row_count, f"a table of {row_count:,} suggestions, which --top-k shortens,")


def suggest_for_all(
    suggest: Callable[[Array, int], ScoredPairs], nodes: Array, top_k: int, run: Run, progress_message: str
) -> ScoredPairs:
    """Call `suggest` on `nodes` in parallel chunks, and return the `top_k` pairs of each node.

    The rows that `suggest` returns are indices into its chunk. The rows of the result are node indices.
    """
    chunks = list(iter_chunks(nodes, _NODE_CHUNK_SIZE)) or [nodes]
    parts = run.map(partial(_suggest_chunk, suggest, top_k), chunks, progress_message)
    rows, columns, scores = map(np.concatenate, zip(*parts, strict=True))
    return rows, columns, scores


def build_suggestions_table(
    sources: NodeCatalog, targets: NodeCatalog, rows: Array, columns: Array, **values: Array
) -> pa.Table:
    """Return the `suggestions` table of the pairs in `rows` and `columns`, which are sorted by row and then by rank.

    They are indices into `sources` and `targets`. `values` are further columns.
    """
    target_columns = {"suggestion": targets.keys.take(columns), "suggestion_name": targets.names.take(columns)}
    return sources.build_table(rows, rank=compute_row_positions(rows) + 1, **target_columns, **values)


def build_examples_chart(snapshot: Snapshot, types: tuple[str, str], pairs: ScoredPairs, heading: str) -> Grid:
    """Return a table of the 15 highest-scoring first suggestions in `pairs`, with `heading` above the scores."""
    rows, columns, scores = pairs
    first_indices = np.flatnonzero(compute_row_positions(rows) == 0)
    top_indices = first_indices[select_top_k(scores[first_indices], 15)]
    table_columns = (
        snapshot.get_captions(types[0], rows[top_indices]),
        snapshot.get_captions(types[1], columns[top_indices]),
        scores[top_indices].tolist(),
    )
    return Grid("Strongest suggestions", [types[0], "suggestion", heading], list(zip(*table_columns, strict=True)))


def _suggest_chunk(suggest: Callable[[Array, int], ScoredPairs], top_k: int, nodes: Array) -> ScoredPairs:
    rows, columns, scores = suggest(nodes, top_k)
    return nodes[rows], columns, scores
