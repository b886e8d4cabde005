"""`hinstream mine subgraphs`."""

from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, save_npz

from ...state import HinstreamError, UsageError
from ...state.compute.arrays import Array, concatenate_arrays, iter_chunks
from ...state.containers.strings import STRING
from ...state.snapshot import Matrix, Snapshot
from ..batch import Algorithm, Result, Run, setting
from ..batch.pictures import Graph, Group
from ..linalg.matrices import compute_reciprocals
from ._census import MAX_EDGES, CensusOptions
from .census import build_adjacency, build_simple_graph, compute_census, concatenate_censuses
from .strings import ROOT, find_example_edges, format_strings, unpack_block

_ROOT_CHUNK_SIZE = 256
_MAX_CHARTS = 12


class Subgraphs(Algorithm, frozen=True, kw_only=True):
    """Count the small subgraphs around each node, as features for your own models.

    Every connected set of up to --e-max edges that touches a root is counted under its characteristic string:
    each of its nodes' type, with the types of that node's neighbours. Directions, weights and relations are
    ignored. From Spitz et al., GRADES-NDA 2018.
    """

    name: ClassVar[str] = "subgraphs"
    example: ClassVar[dict[str, Any]] = {"roots": ["author"], "e_max": 2}

    roots: Annotated[tuple[str, ...], setting("A type whose nodes get features. Default: all.")] = ()
    types: Annotated[tuple[str, ...], setting("A type that subgraphs may contain. Default: all but word.")] = ()
    sample: Annotated[int, setting("Only this many random roots of each type.", ge=1)] | None = None
    e_max: Annotated[int, setting("The maximum number of edges in a subgraph.", ge=1, le=MAX_EDGES)] = 5
    hubs: Annotated[float, setting("The top fraction of nodes by degree, left unexpanded.", ge=0, le=1)] = 0.1
    d_max: Annotated[int, setting("Instead of --hubs: the highest degree that is expanded.", ge=0)] | None = None
    mask_root: Annotated[bool, setting("Give the root the label *, which hides its type.")] = True
    work_limit: Annotated[
        int, setting("A root with more subgraphs of one size gets none of the next size.", ge=1, le=10**10)
    ] = 1_000_000

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        types = sorted({snapshot.resolve_type(name) for name in self.types or snapshot.types})
        roots = self._sample_roots(snapshot, types, run.rng)
        adjacency, type_offsets = build_simple_graph(snapshot, types)
        degrees = np.diff(adjacency.indptr)
        nodes = concatenate_arrays(
            [type_offsets[types.index(name)] + node_indices for name, node_indices in roots.items()]
        )
        if not degrees[nodes].any():
            raise HinstreamError(f"no root ({', '.join(roots)}) has an edge to any of {', '.join(types)}")
        d_max = self.d_max
        if d_max is None:
            d_max = int(np.quantile(degrees[degrees > 0], 1 - self.hubs, method="higher"))
        graph = build_adjacency(adjacency, type_offsets, d_max)
        count_chunk = partial(compute_census, graph, options=CensusOptions(self.e_max, self.mask_root, self.work_limit))
        counts, strings, edge_counts = concatenate_censuses(
            run.map(count_chunk, iter_chunks(nodes, _ROOT_CHUNK_SIZE), "counting")
        )

        names, sizes = format_strings(strings, types)
        columns, column_indices = _assign_columns(names, sizes, run.previous)
        groups, caption = _get_root_groups(snapshot, roots)
        explained_variance = _compute_explained_variance(counts, groups)
        charts = [
            _build_subgraph_chart(strings[index], types, f"{explained_variance[index]:.2f}", names[index])
            for index in np.lexsort((column_indices, -explained_variance))[:_MAX_CHARTS]
        ]
        counts = csr_array((counts.data, column_indices[counts.indices], counts.indptr), (len(nodes), len(columns)))
        counts.sort_indices()
        columns = columns.append_column("roots", [np.bincount(counts.indices, minlength=len(columns))])
        columns = columns.append_column("telling", [np.bincount(column_indices, explained_variance, len(columns))])

        features = pa.concat_tables(snapshot.table(name, node_indices) for name, node_indices in roots.items())
        features = features.append_column("edges", [edge_counts])
        for name, values in (("columns", counts.indices.astype(np.int32)), ("counts", counts.data)):
            features = features.append_column(name, pa.LargeListArray.from_arrays(counts.indptr, values))
        limited_count = int((edge_counts < self.e_max).sum())
        warning = (
            f"{limited_count:,} of {len(nodes):,} roots hit the work limit of {self.work_limit:,}. Their counts are "
            "exact up to the size in the column `edges`, and absent above it. Raise --work-limit, or lower --e-max."
        )
        return Result(
            {"features": features, "columns": columns},
            {
                "roots": len(nodes),
                "columns": len(columns),
                "subgraphs": counts.data.sum(dtype=float),
                "d_max": d_max,
                "hubs": graph.is_hub.sum(),
                "limited": limited_count,
            },
            [Group("The most informative subgraphs", charts, caption=caption)],
            [warning] if limited_count else [],
            files={"features.npz": lambda file: save_npz(file, counts)},
        )

    def _sample_roots(self, snapshot: Snapshot, types: list[str], rng: np.random.Generator) -> dict[str, Array]:
        roots = {}
        for name in sorted({snapshot.resolve_type(name) for name in self.roots or types}):
            if name not in types:
                raise UsageError(f"the root type {name!r} must be among --types, which are {', '.join(types)}")
            roots[name] = np.sort(rng.permutation(snapshot.count_nodes(name))[: self.sample])
        return roots


def get_count_matrix(result: Result) -> Matrix:
    """Return the matrix of `features.npz` from `result`: rows as in `features`, and columns as in `columns`."""
    columns, counts = (result["features"][name].combine_chunks() for name in ("columns", "counts"))
    csr_arrays = counts.values.to_numpy(), columns.values.to_numpy(), columns.offsets.to_numpy()
    return csr_array(csr_arrays, (len(columns), len(result["columns"])), copy=True)


def _assign_columns(names: list[str], sizes: list[int], previous: Result | None) -> tuple[pa.Table, Array]:
    """Return the `columns` table, and the column index of each of `names`. Columns of `previous` keep their indices."""
    previous_columns = previous.tables.get("columns") if previous else None
    edges: dict[str, int] = {}
    if previous_columns is not None and {"subgraph", "edges"} <= {*previous_columns.column_names}:
        edges.update(zip(previous_columns["subgraph"].to_pylist(), previous_columns["edges"].to_pylist(), strict=True))
    edges.update((name, size) for size, name in sorted(zip(sizes, names, strict=True)))
    column_indices = {name: position for position, name in enumerate(edges)}
    table = {"column": np.arange(len(edges)), "subgraph": pa.array(list(edges), STRING), "edges": [*edges.values()]}
    return pa.table(table), np.array([column_indices[name] for name in names], np.int32)


def _get_root_groups(snapshot: Snapshot, roots: dict[str, Array]) -> tuple[Array | None, str]:
    """Return the group of each root, by label or else by type, and the caption that explains the score."""
    template = "The number is the fraction of the variance of log(1 + count) that the roots' {} explain."
    labels = concatenate_arrays([snapshot.labels(name)[node_indices] for name, node_indices in roots.items()])
    if len(np.unique(labels[labels >= 0])) > 1:
        return labels, template.format("given labels")
    if len(roots) > 1:
        return np.repeat(np.arange(len(roots)), [*map(len, roots.values())]), template.format("types")
    return None, "The number is the variance of log(1 + count) among the roots."


def _compute_explained_variance(counts: Matrix, groups: Array | None) -> Array:
    """Return the fraction of each column's log-count variance that `groups` explain; without groups, the variance."""
    logs = (counts if groups is None else counts[groups >= 0]).log1p()
    row_count, sums = logs.shape[0], logs.sum(axis=0)
    total_squares = logs.power(2).sum(axis=0) - sums**2 / row_count
    if groups is None:
        return total_squares.clip(0) / row_count
    groups = groups[groups >= 0]
    members = csr_array((np.bincount(groups)[groups] ** -0.5, (groups, np.arange(row_count))))
    between_squares = (members @ logs).power(2).sum(axis=0) - sums**2 / row_count
    return (between_squares * compute_reciprocals(total_squares.round(6))).clip(0, 1)


def _build_subgraph_chart(string: Array, types: list[str], title: str, name: str) -> Graph:
    signatures = sorted(unpack_block(block, types) for block in string.tolist() if block)
    labels = [label for label, _ in signatures]
    return Graph(
        title, labels, find_example_edges(signatures), labels.index(ROOT) if ROOT in labels else None, caption=name
    )
