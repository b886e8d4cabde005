"""Papers with their attributes and citations, and their split by date."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ...state import HinstreamError, UsageError
from ...state.compute.arrays import Array
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import MetaPath, Step
from ...state.snapshot import Matrix, Snapshot
from ...state.time.duration import MAX_TIME, MIN_TIME
from ..linalg.matrices import scale_matrix
from ..linalg.sparse_products import binarize_matrix, to_compact_csr
from ..supervised.path_search import parse_feature_paths
from ..supervised.temporal_split import TimedLinks, TrainingGraph, find_split_time
from .citation_features import CorpusSnapshot, Manuscripts

_HELD_OUT_FRACTION = 0.15
_MAX_ATTRIBUTE_TYPES, _HUB_DEGREE = 5, 200


@dataclass(frozen=True)
class Corpus:
    """The papers of a snapshot, with their citation matrix, their attribute matrices by type, and their dates."""

    snapshot: Snapshot
    cites: Step
    citations: Matrix
    attribute_matrices: Manuscripts
    dates: Array

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, path: MetaPath, attribute_types: Sequence[str]) -> Corpus:
        """Return the corpus whose citations follow `path`, with `attribute_types` or else the most frequent ones.

        Raises `HinstreamError` unless `path` is one step within one type that has those attributes.
        """
        cites, paper_type = path.steps[0], path.types[0]
        if path.types != [paper_type, paper_type]:
            raise UsageError(f"path: {path} must be one step within one type, such as paper-[cites>]-paper")
        if cites.direction == "both":
            # Citations are directed, so a step without an arrow follows the direction of the edges.
            cites = cites._replace(direction="out")
        linked_types = [
            name for name in snapshot.get_neighbour_types(paper_type, include_words=True) if name != paper_type
        ]
        types = list(dict.fromkeys(map(snapshot.resolve_type, attribute_types)))
        if invalid_types := [name for name in types if name not in linked_types]:
            raise UsageError(
                f"given: a {paper_type} can be described by {', '.join(linked_types) or 'nothing'}, "
                f"not by {invalid_types[0]}"
            )
        if not linked_types:
            raise HinstreamError(
                f"no {paper_type} has text, or edges to another type, by which to describe a manuscript"
            )
        matrices = {name: snapshot.matrix(Step(paper_type, name)) for name in types or linked_types}
        if not types:
            by_coverage = sorted(linked_types, key=lambda name: -np.count_nonzero(np.diff(matrices[name].indptr)))
            matrices = {name: matrix for name, matrix in matrices.items() if name in by_coverage[:_MAX_ATTRIBUTE_TYPES]}
        matrices = {
            name: to_compact_csr(matrix) if name == WORD else binarize_matrix(matrix)
            for name, matrix in matrices.items()
        }
        links = TimedLinks.from_path(snapshot, MetaPath((cites,)))
        return cls(
            snapshot, cites, links.to_matrix(), matrices, _compute_paper_dates(snapshot, links, cites, linked_types)
        )

    def resolve_feature_paths(self, expressions: Sequence[str], corpus_snapshot: CorpusSnapshot) -> list[MetaPath]:
        """Return the feature paths in `expressions`. Raises `UsageError` if one does not start through an attribute.

        The defaults lead to the papers that share an attribute, then along citations or that attribute again.
        """
        paper_type, cites = self.cites.source, self.cites
        paths = parse_feature_paths(self.snapshot, expressions, [(paper_type, paper_type)])
        for path in paths:
            if path.types[1] not in self.attribute_matrices or path.types[2] != paper_type:
                prefixes = " or ".join(f"{paper_type}-{name}-{paper_type}" for name in self.attribute_matrices)
                raise UsageError(f"feature: a manuscript has no citations yet, so {path} must start with {prefixes}")
        for name in [] if expressions else self.attribute_matrices:
            attribute_steps = Step(paper_type, name), Step(name, paper_type)
            continuations = [(), (cites,), (cites.reversed(),), (cites, cites.reversed(), cites)]
            if name != WORD:
                degrees = corpus_snapshot.build_step_matrix(attribute_steps[0]).sum(axis=0)
                # If most links go to hubs such as venues, the nearest papers by this type are an arbitrary subset.
                continuations = (
                    [()]
                    if degrees[degrees > _HUB_DEGREE].sum() > degrees.sum() / 2
                    else [*continuations, attribute_steps]
                )
            paths += [MetaPath(attribute_steps + steps) for steps in continuations]
        return paths

    def get_full_snapshot(self) -> CorpusSnapshot:
        """Return the corpus snapshot that contains every paper."""
        return CorpusSnapshot(TrainingGraph(self.snapshot), self.cites, np.ones(len(self.dates), bool), self.dates)

    def split_papers(
        self, corpus_snapshot: CorpusSnapshot, split_time: int | None, rng: np.random.Generator
    ) -> tuple[CorpusSnapshot, Matrix]:
        """Return `corpus_snapshot` without its papers from `split_time` on, and their citations of the remaining
        papers.

        By default the latest 15% of the citing papers are held out, or a random 15% if they have no dates.
        """
        is_citing = corpus_snapshot.is_known & (np.diff(self.citations.indptr) > 0)
        split_time = find_split_time(self.dates[is_citing], _HELD_OUT_FRACTION) if split_time is None else split_time
        if split_time is None:
            is_held_out, graph = np.zeros(len(is_citing), bool), corpus_snapshot.graph
            is_held_out[
                rng.permutation(np.flatnonzero(is_citing))[: int(np.ceil(_HELD_OUT_FRACTION * is_citing.sum()))]
            ] = True
        else:
            is_held_out = corpus_snapshot.is_known & (self.dates >= split_time)
            graph = TrainingGraph(self.snapshot, split_time)
        is_known = corpus_snapshot.is_known & ~is_held_out
        truth = csr_array(scale_matrix(corpus_snapshot.build_step_matrix(self.cites), is_held_out, is_known), copy=True)
        truth.eliminate_zeros()
        return CorpusSnapshot(graph, self.cites, is_known, self.dates), truth

    def get_manuscripts(self, papers: Array) -> Manuscripts:
        """Return the attribute rows of `papers`, by type."""
        return {name: matrix[papers] for name, matrix in self.attribute_matrices.items()}


def _compute_paper_dates(snapshot: Snapshot, citations: TimedLinks, cites: Step, linked_types: Sequence[str]) -> Array:
    """Return the time of each paper's first dated edge, except incoming citations; `MIN_TIME` if it has none."""
    dates = np.full(citations.shape[0], MAX_TIME)
    edges = [snapshot.edges(Step(cites.source, name)) for name in linked_types if name != WORD]
    for papers, times in (citations.source, citations.time), *((part.src, part.since) for part in edges):
        np.minimum.at(dates, papers[times > MIN_TIME], times[times > MIN_TIME])
    return np.where(dates == MAX_TIME, MIN_TIME, dates)
