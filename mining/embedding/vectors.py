"""The output of an embedding: the `vectors` table, the word2vec file, and the model that `similar` searches."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Annotated, BinaryIO, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array, iter_chunks
from ...state.containers.strings import Strings
from ...state.snapshot import Snapshot
from ..batch import Result, setting
from ..batch.model_serialization import serialize_model, stored_as
from ..batch.pictures import Chart
from .quality import build_projection_chart, build_scores_chart, evaluate_vectors

Word2VecSetting = Annotated[bool, setting("Also write vectors.txt, in word2vec's text format.")]

_ESCAPED_CHARACTERS = re.compile(r"[\s%]")


@dataclass(frozen=True)
class TypeEmbedding:
    """The saved vectors of one type, a row for each of `keys`."""

    keys: Strings = stored_as("keys")
    vectors: Array = stored_as("vectors")
    missing: Strings = stored_as("missing")
    contexts: Array | None = stored_as("contexts")
    """Skip-gram's output vectors, from which a rerun starts."""


@dataclass(frozen=True)
class EmbeddingModel:
    """The saved model of an embedding algorithm."""

    by_type: dict[str, TypeEmbedding] = stored_as("embedding")


class LearnedVectors(NamedTuple):
    """A row for every node of a type, and whether that row was trained."""

    vectors: Array
    is_learned: Array
    contexts: Array | None = None


def build_embedding_result(
    snapshot: Snapshot,
    types: dict[str, LearnedVectors],
    rng: np.random.Generator,
    *,
    missing_reason: str,
    word2vec: bool,
) -> Result:
    """Return the result for the vectors of `types`, with `vectors.txt` if `word2vec` is set.

    Untrained nodes get no vector. They are listed in the table `missing`, and a note gives `missing_reason`.
    """
    tables, missing, model, scores = [], [], {}, {}
    charts: list[Chart] = []
    for name, (all_vectors, is_learned, contexts) in types.items():
        node_indices = np.flatnonzero(is_learned)
        vectors = np.ascontiguousarray(all_vectors[node_indices], np.float32)
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        tables.append(snapshot.table(name, node_indices, vector=column))
        missing.append(snapshot.table(name, np.flatnonzero(~is_learned)))
        model[name] = TypeEmbedding(
            tables[-1]["node"], vectors, missing[-1]["node"], None if contexts is None else contexts[node_indices]
        )
        if len(node_indices) > 2:
            charts.append(build_projection_chart(snapshot, name, node_indices, vectors, rng))
        if type_scores := evaluate_vectors(vectors, snapshot.labels(name)[node_indices], rng):
            scores[name] = type_scores
    table, missing_table = pa.concat_tables(tables), pa.concat_tables(missing)
    missing_counts = ", ".join(f"{len(part):,} {name}" for name, part in zip(types, missing, strict=True) if len(part))
    main_scores = max(scores.values(), key=lambda type_scores: type_scores["labelled"], default={})
    return Result(
        {"vectors": table, "missing": missing_table},
        {"vectors": len(table), "missing": len(missing_table), **main_scores, "by_type": scores},
        [build_scores_chart(scores), *charts] if scores else charts,
        [f"Some nodes have no vector, because {missing_reason}: {missing_counts}. See the table `missing`."]
        if missing_counts
        else [],
        serialize_model(EmbeddingModel(model)),
        {"vectors.txt": partial(write_word2vec, table)} if word2vec else {},
    )


def get_vector_matrix(table: pa.Table) -> Array:
    """Return the `vector` column of the `vectors` table `table` as a matrix with a row for each node."""
    column = table["vector"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(table), column.type.list_size)


def write_word2vec(table: pa.Table, file: BinaryIO) -> None:
    """Write `table` to `file` in word2vec's text format. White space and `%` in a node's key are percent-encoded."""
    vectors = get_vector_matrix(table)
    file.write(f"{len(vectors)} {vectors.shape[1]}\n".encode())
    line = "%s" + " %.6g" * vectors.shape[1] + "\n"
    for rows in iter_chunks(np.arange(len(table)), 1024):
        keys = (
            _ESCAPED_CHARACTERS.sub(lambda match: quote(match[0]), key) for key in table["node"].take(rows).to_pylist()
        )
        file.write("".join(line % (key, *row) for key, row in zip(keys, vectors[rows].tolist(), strict=True)).encode())
