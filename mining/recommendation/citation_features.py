"""ClusCite's features: a paper's relevance to a manuscript, and its authority in the manuscript's interest groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from ...state.compute.arrays import Array
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import MetaPath, Step
from ...state.snapshot import Matrix
from ..batch.model_serialization import stored_as
from ..linalg.matrices import (
    compute_reciprocals,
    normalize_l1,
    normalize_rows,
    normalize_symmetric,
    replace_values,
    scale_matrix,
)
from ..linalg.sparse_products import (
    compute_pair_dots,
    gather_entries,
    get_coordinates,
    get_identity_matrix,
    multiply_top_k,
    normalize_compact_l2,
    prune_rows,
    to_compact_csr,
)
from ..supervised.temporal_split import TrainingGraph, compute_ages, compute_idf
from .factors import compute_row_dots, factorize_chain
from .ranker import CandidateFeatures

CANDIDATE_COUNT = 400
AUTHORITY_FEATURES = [
    "authority in the interest groups",
    "citations",
    "recent citations",
    "recent citations of its peers",
]

_QUERY_TERMS, _MAX_FAN_OUT, _NEIGHBOURS, _MAX_WALK_ENDS = 40, 400, 100, 300
_SMOOTHING, _SMOOTHING_ROUNDS = 0.3, 2
_HALF_LIFE_FRACTION = 0.2

Manuscripts = dict[str, Matrix]
"""For each attribute type, a matrix with a row for each manuscript and a column for each node."""


class CorpusSnapshot(NamedTuple):
    """The papers in the mask `is_known`, and the network restricted to them."""

    graph: TrainingGraph
    cites: Step
    is_known: Array
    dates: Array

    def build_step_matrix(self, step: Step) -> Matrix:
        """Return the matrix of `step` without the entries of unknown papers. Words keep their counts."""
        paper_type, is_edge_step = self.cites.source, WORD not in (step.source, step.target)
        matrix = self.graph.get_step_matrix(step) if is_edge_step else self.graph.snapshot.matrix(step)
        matrix = scale_matrix(
            matrix,
            self.is_known if step.source == paper_type else None,
            self.is_known if step.target == paper_type else None,
        )
        matrix = to_compact_csr(matrix).copy()
        matrix.eliminate_zeros()
        return matrix

    @property
    def freshness(self) -> Array:
        """Each paper's recency weight: 1 for the newest, halved for every 20% of the papers that are newer."""
        dates = np.sort(self.dates[self.is_known])
        newer_counts = len(dates) - np.searchsorted(dates, self.dates, "right")
        return self.is_known * 0.5 ** (newer_counts / (_HALF_LIFE_FRACTION * len(dates)))


@dataclass(frozen=True)
class TfIdfIndex:
    """The known papers as TF-IDF vectors over one attribute type, with a pruned inverted index in `postings`."""

    type: str = stored_as("type")
    idf: Array = stored_as("rarity")
    papers: Matrix = stored_as("papers")
    postings: Matrix = stored_as("postings")
    memberships: Array = stored_as("memberships")
    """Each attribute node's weight in each interest group."""

    def compute_vectors(self, counts: Matrix) -> Matrix:
        """Return the unit TF-IDF vector of each row of `counts`."""
        return _compute_tf_idf(counts, self.idf)


@dataclass(frozen=True)
class CitationWalk:
    """A meta-path to the nearest papers by `indexes[index]`, then along `steps`, indices into the list of matrices."""

    name: str = stored_as("name")
    index: int = stored_as("index")
    steps: list[int] = stored_as("steps")


@dataclass(frozen=True)
class CitationFeatures:
    """Generates candidate references for manuscripts, and computes their features."""

    indexes: list[TfIdfIndex] = stored_as("indexes")
    walks: list[CitationWalk] = stored_as("walks")
    steps: list[Matrix] = stored_as("steps")
    authority: Array = stored_as("authority")
    top_papers: Matrix = stored_as("leaders")
    """A row for each group with its papers of highest authority, and a last row with the most cited recently."""
    paper_features: Array = stored_as("standing")
    """Each paper's age and freshness, and the citation counts of `AUTHORITY_FEATURES`."""

    @classmethod
    def from_corpus(
        cls,
        corpus_snapshot: CorpusSnapshot,
        attribute_types: Sequence[str],
        paths: Sequence[MetaPath],
        group_count: int,
        seed: int,
        previous: CitationFeatures | None,
    ) -> CitationFeatures:
        """Index `corpus_snapshot` by `attribute_types`, for the feature `paths` and `group_count` interest groups.

        The factorization starts from the groups of `previous`, so that weights fitted on those features still apply.
        """
        paper_type, freshness = corpus_snapshot.cites.source, corpus_snapshot.freshness
        citations = corpus_snapshot.build_step_matrix(corpus_snapshot.cites)
        counts = {
            node_type: corpus_snapshot.build_step_matrix(Step(paper_type, node_type)) for node_type in attribute_types
        }
        idf = {node_type: compute_idf(matrix) for node_type, matrix in counts.items()}
        vectors = {node_type: _compute_tf_idf(matrix, idf[node_type]) for node_type, matrix in counts.items()}
        recent_citations = scale_matrix(citations, freshness)
        attributes = to_compact_csr(hstack(list(vectors.values()), "csr").T)
        # Without damping, a venue would outweigh all authors, and the most cited papers would dominate every group.
        attributes = _damp_rows(attributes)
        citation_scales = np.sqrt(np.sqrt(recent_citations.sum(axis=0)))
        chain = [
            attributes,
            to_compact_csr(scale_matrix(citations, np.sqrt(freshness), compute_reciprocals(citation_scales))),
        ]
        initial_authority = (
            None if previous is None else previous.authority * compute_reciprocals(citation_scales)[:, None]
        )
        memberships, authority = factorize_chain(chain, group_count, np.random.default_rng(seed), initial_authority)
        adjacency = [normalize_symmetric(matrix) for name, matrix in counts.items() if name != WORD]
        authority = normalize_l1(_smooth_authority(authority * citation_scales[:, None], adjacency))
        type_offsets = np.cumsum([matrix.shape[1] for matrix in counts.values()])[:-1]
        indexes = [
            TfIdfIndex(
                name,
                idf[name],
                vectors[name],
                prune_rows(to_compact_csr(vectors[name].T), _MAX_FAN_OUT, freshness),
                part,
            )
            for name, part in zip(attribute_types, np.split(memberships, type_offsets), strict=True)
        ]
        later_steps = list(dict.fromkeys(step for path in paths for step in path.steps[2:]))
        walks = [
            CitationWalk(str(path), attribute_types.index(path.types[1]), [*map(later_steps.index, path.steps[2:])])
            for path in paths
        ]
        steps = [
            prune_rows(
                _damp_rows(corpus_snapshot.build_step_matrix(step)),
                _MAX_FAN_OUT,
                freshness if step.target == paper_type else None,
            )
            for step in later_steps
        ]
        age = np.zeros(len(freshness))
        age[corpus_snapshot.is_known] = compute_ages(corpus_snapshot.dates[corpus_snapshot.is_known])
        recent_counts = recent_citations.sum(axis=0)
        paper_features = np.column_stack(
            [age, freshness, citations.sum(axis=0), recent_counts, _propagate_authority(recent_counts, adjacency)]
        )
        paper_features = paper_features.astype(np.float32)
        popular = normalize_l1(recent_counts + 1e-6 * corpus_snapshot.is_known)
        top_papers = vstack(
            [prune_rows(csr_array(row[None]), CANDIDATE_COUNT) for row in (*authority.T, popular)], "csr"
        )
        return cls(indexes, walks, steps, authority.astype(np.float32), to_compact_csr(top_papers), paper_features)

    @property
    def names(self) -> list[str]:
        """The name of each feature column."""
        return [*(walk.name for walk in self.walks), "age", "freshness", *AUTHORITY_FEATURES]

    def compute_memberships(self, vectors: Sequence[Matrix]) -> Array:
        """Return each manuscript's group memberships, from its TF-IDF `vectors` for each attribute type."""
        weights = [type_vectors @ index.memberships for index, type_vectors in zip(self.indexes, vectors, strict=True)]
        return normalize_l1(np.sum(weights, axis=0), axis=1)

    def build_candidates(
        self,
        manuscripts: Manuscripts,
        candidate_count: int = CANDIDATE_COUNT,
        excluded: Matrix | None = None,
        self_entries: Matrix | None = None,
    ) -> CandidateFeatures:
        """Return up to `candidate_count` candidates for each of `manuscripts`, except the entries of `excluded`.

        For manuscripts that are stored papers, `self_entries` has each one's own column, at which no walk starts.
        """
        vectors = [index.compute_vectors(manuscripts[index.type]) for index in self.indexes]
        memberships = self.compute_memberships(vectors).astype(np.float32)
        walk_scores: dict[tuple[int, ...], Matrix] = {}
        for index_position, (index, type_vectors) in enumerate(zip(self.indexes, vectors, strict=True)):
            nearest = multiply_top_k(prune_rows(type_vectors, _QUERY_TERMS), index.postings, _NEIGHBOURS, self_entries)
            walk_scores[index_position,] = replace_values(
                nearest, nearest.data**3 if index.type == WORD else nearest.data
            )
        for walk in self.walks:
            for length in range(1, len(walk.steps) + 1):
                if (key := (walk.index, *walk.steps[:length])) not in walk_scores:
                    walk_scores[key] = multiply_top_k(
                        normalize_rows(walk_scores[key[:-1]]), self.steps[key[-1]], _MAX_WALK_ENDS
                    )
        final_scores = [walk_scores[walk.index, *walk.steps] for walk in self.walks]
        authority_scores = multiply_top_k(
            csr_array(np.column_stack([memberships, np.ones(len(memberships))])), self.top_papers, candidate_count
        )
        combined_scores = sum(map(normalize_rows, final_scores), authority_scores)
        rows, columns = get_coordinates(
            multiply_top_k(combined_scores, get_identity_matrix(len(self.paper_features)), candidate_count, excluded)
        )
        values = [
            gather_entries(scores, rows, columns)
            if walk.steps
            else compute_pair_dots(vectors[walk.index], self.indexes[walk.index].papers, rows, columns)
            for walk, scores in zip(self.walks, final_scores, strict=True)
        ]
        paper_features = self.paper_features[columns]
        values += [
            paper_features[:, :2],
            compute_row_dots(memberships, self.authority, rows, columns),
            paper_features[:, 2:],
        ]
        return CandidateFeatures(rows, columns, np.column_stack(values), memberships)


def _damp_rows(step: Matrix) -> Matrix:
    return to_compact_csr(scale_matrix(step, np.sqrt(compute_reciprocals(step.sum(axis=1)))))


def _compute_tf_idf(counts: Matrix, idf: Array) -> Matrix:
    return normalize_compact_l2(scale_matrix(counts.log1p(), columns=idf))


def _propagate_authority(authority: Array, adjacency: Sequence[Matrix]) -> Array:
    """Return `authority` propagated from papers to their attributes, such as authors and venues, and back."""
    return sum((matrix @ (matrix.T @ authority) / len(adjacency) for matrix in adjacency), np.zeros_like(authority))


def _smooth_authority(authority: Array, adjacency: Sequence[Matrix]) -> Array:
    smoothed = authority
    for _ in range(_SMOOTHING_ROUNDS):
        smoothed = (1 - _SMOOTHING) * authority + _SMOOTHING * _propagate_authority(smoothed, adjacency)
    return smoothed
