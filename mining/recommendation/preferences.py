"""HeteRec's features: feedback diffused along meta-paths, and low-rank factors of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ...state.compute.arrays import Array
from ...state.metapaths.metapath import MetaPath
from ...state.snapshot import Matrix
from ..batch.model_serialization import stored_as
from ..linalg.matrices import normalize_l1, normalize_l2, normalize_rows, scale_matrix, sum_by_group
from ..linalg.sparse_products import (
    binarize_matrix,
    gather_entries,
    get_coordinates,
    get_identity_matrix,
    multiply_top_k,
    normalize_compact_l2,
    prune_rows,
    to_compact_csr,
)
from ..supervised.candidates import CandidateGenerator
from ..supervised.pair_features import PathFeatures
from ..supervised.path_search import is_round_trip
from ..supervised.temporal_split import compute_ages
from .factors import compute_row_dots, factorize_chain
from .feedback import Feedback
from .ranker import CandidateFeatures

CANDIDATE_COUNT = 200

_NEIGHBOURS, _MAX_FAN_OUT, _MAX_HISTORY = 100, 300, 200
_HALF_LIFE_LINKS, _COOCCURRENCE_WINDOW = 2, 5
_RECENT_FRACTIONS = (0.1, 0.02)
_K_MEANS_ROUNDS = 10


@dataclass(frozen=True)
class PreferenceFeatures:
    """Generates candidate items for users, and computes their features. `names` has a name for each column."""

    names: list[str] = stored_as("names")
    profiles: list[Matrix] = stored_as("profiles")
    """Two matrices of users by items: one with uniform weights, and one weighted by recency."""
    similarities: list[Matrix] = stored_as("similarities")
    """For each path between items, each item's similarity to its nearest items."""
    walk_scores: list[Matrix] = stored_as("reached")
    """For each path from users to items, the probabilities of a pruned random walk."""
    user_factors: list[Array] = stored_as("user_factors")
    item_factors: list[Array] = stored_as("item_factors")
    popularity: Array = stored_as("popularity")
    candidate_generator: CandidateGenerator = stored_as("shortlist")

    @classmethod
    def from_feedback(
        cls,
        feedback: Feedback,
        item_paths: Sequence[MetaPath],
        user_item_paths: Sequence[MetaPath],
        rank: int,
        seed: int,
    ) -> PreferenceFeatures:
        """Diffuse `feedback` along `item_paths` and `user_item_paths`, with `rank` factors for each of `item_paths`."""
        links, feedback_matrix, recency = feedback.links, feedback.matrix, feedback.recency
        in_history, rng = recency < _MAX_HISTORY, np.random.default_rng(seed)
        weights = np.ones(in_history.sum()), (1 + recency[in_history] / _HALF_LIFE_LINKS) ** -2.0
        profiles = [
            to_compact_csr(normalize_rows(links.select_rows(in_history).to_matrix(weight))) for weight in weights
        ]
        age = compute_ages(links.time)
        recent_masks = (
            [age <= np.quantile(age, fraction) for fraction in _RECENT_FRACTIONS] if len(age) else [in_history] * 2
        )
        popularity = np.column_stack(
            [np.bincount(links.target[part], None, feedback_matrix.shape[1]) for part in (age >= 0, *recent_masks)]
        )
        counts = popularity[:, 0]
        similarities = [
            find_nearest_items(feedback.get_step_matrices(path), is_round_trip(path), counts) for path in item_paths
        ]
        factors = [
            factorize_chain([normalize_compact_l2(feedback_matrix), *similarity], rank, rng)
            for similarity in ([], *([matrix] for matrix in similarities))
        ]
        similarities.append(_compute_cooccurrence(feedback))
        walk_scores = [_compute_pruned_walk(feedback.get_step_matrices(path), counts) for path in user_item_paths]

        mean_similarity = sum(normalize_rows(similarity) for similarity in similarities)
        walks = [(profiles[0] + profiles[1], prune_rows(to_compact_csr(mean_similarity), 2 * _NEIGHBOURS))]
        walks += [(part, get_identity_matrix(feedback_matrix.shape[1])) for part in walk_scores]
        popular = prune_rows(csr_array(normalize_l1(popularity).sum(axis=1)[None] + 1e-9), 2 * CANDIDATE_COUNT)
        walks.append((csr_array(np.ones((feedback_matrix.shape[0], 1))), normalize_rows(popular)))
        known_links = (
            binarize_matrix(feedback_matrix + get_identity_matrix(feedback_matrix.shape[0]))
            if feedback.path.types[0] == feedback.path.types[-1]
            else feedback_matrix
        )
        similarity_names = [*map(str, item_paths), "taken close in time"]
        names = [f"{name}, from {selection} links" for name in similarity_names for selection in ("all", "the latest")]
        names += [*map(str, user_item_paths), *(f"factors of {path}" for path in (feedback.path, *item_paths))]
        names += [
            "popularity",
            *(f"popularity in the latest {fraction:.0%} of links" for fraction in _RECENT_FRACTIONS),
        ]
        user_factors, item_factors = map(list, zip(*factors, strict=True))
        generator = CandidateGenerator.from_walks(walks, popular, known_links)
        return cls(
            names,
            profiles,
            similarities,
            walk_scores,
            user_factors,
            item_factors,
            popularity.astype(np.float32),
            generator,
        )

    def simulate_cold_start(self) -> PreferenceFeatures:
        """Return a copy without any user's own feedback, on which to train the ranker for cold-start users."""
        empty, first_steps = to_compact_csr(csr_array(self.profiles[0].shape)), self.candidate_generator.first_steps
        other_links = scale_matrix(first_steps, columns=np.arange(first_steps.shape[1]) >= empty.shape[1])
        return replace(
            self,
            profiles=[empty] * len(self.profiles),
            user_factors=[np.zeros_like(factors) for factors in self.user_factors],
            candidate_generator=replace(self.candidate_generator, first_steps=to_compact_csr(other_links)),
        )

    def exclude_pairs(self, pairs: Matrix) -> PreferenceFeatures:
        """Return a copy that never suggests the users' items in `pairs`."""
        return replace(
            self,
            candidate_generator=replace(
                self.candidate_generator, known_links=binarize_matrix(self.candidate_generator.known_links + pairs)
            ),
        )

    def is_cold(self, users: Array) -> Array:
        """Return whether each of `users` has no feedback."""
        return self.profiles[0].indptr[users] == self.profiles[0].indptr[users + 1]

    def build_candidates(
        self, users: Array, memberships: Array, candidate_count: int = CANDIDATE_COUNT, items: Array | None = None
    ) -> CandidateFeatures:
        """Return up to `candidate_count` candidates for each of `users`; or, given `items`, one item for each.

        `memberships` has a row for every user of the network.
        """
        rows, columns = (
            get_coordinates(self.candidate_generator.generate_candidates(users, candidate_count))
            if items is None
            else (np.arange(len(users)), items)
        )
        profiles = [profile[users] for profile in self.profiles]
        values = [
            gather_entries(profile @ similarity, rows, columns)
            for similarity in self.similarities
            for profile in profiles
        ]
        values += [gather_entries(part[users], rows, columns) for part in self.walk_scores]
        for user_factors, item_factors in zip(self.user_factors, self.item_factors, strict=True):
            values.append(
                compute_row_dots(normalize_l2(user_factors[users]).astype(np.float32), item_factors, rows, columns)
            )
        return CandidateFeatures(
            rows, columns, np.column_stack([*values, self.popularity[columns]]), memberships[users]
        )

    def compute_memberships(self, group_count: int, rng: np.random.Generator) -> Array:
        """Return each user's cosines to `group_count` k-means centroids of the user factors, scaled to sum to 1."""
        directions = normalize_l2(self.user_factors[0])
        points = directions[directions.any(axis=1)]
        centroids = points[rng.permutation(len(points))[:group_count]]
        for _ in range(_K_MEANS_ROUNDS if len(centroids) else 0):
            centroids = normalize_l2(sum_by_group((points @ centroids.T).argmax(axis=1), len(centroids), points))
        return normalize_l1(directions @ centroids.T, axis=1).astype(np.float32)


def find_nearest_items(steps: Sequence[Matrix], is_symmetric: bool, popularity: Array) -> Matrix:
    """Return each item's PathSim to its nearest other items, along the path with the matrices `steps`.

    A hub contributes only its items of highest `popularity` as candidates.
    """
    features = PathFeatures.from_steps([steps], [is_symmetric])
    ((left, right),) = features.get_half_pairs()
    postings = prune_rows(to_compact_csr(normalize_compact_l2(right).T), _MAX_FAN_OUT, popularity)
    rows, columns = get_coordinates(multiply_top_k(left, postings, _NEIGHBOURS, get_identity_matrix(left.shape[0])))
    similarity = features.compute_values(rows, columns, ["normalized"])[:, 0]
    return to_compact_csr(csr_array((similarity, (rows, columns)), (left.shape[0], right.shape[0])))


def _compute_cooccurrence(feedback: Feedback) -> Matrix:
    """Return the co-occurrence of items within a few links in one user's history. Later items have double weight."""
    users, items, _, shape = feedback.links
    pairs = csr_array((shape[1], shape[1]))
    for gap in range(1, _COOCCURRENCE_WINDOW + 1):
        same_user = np.flatnonzero(users[gap:] == users[:-gap])
        following = csr_array(
            (np.full(len(same_user), gap**-0.5), (items[same_user + gap], items[same_user])), pairs.shape
        )
        pairs = pairs + following + following.T / 2
    return prune_rows(normalize_rows(pairs), _NEIGHBOURS)


def _compute_pruned_walk(steps: Sequence[Matrix], popularity: Array) -> Matrix:
    """Return the probabilities of a random walk along `steps`, pruned to each user's top nodes after every step."""
    walk = get_identity_matrix(steps[0].shape[0])
    for number, step in enumerate(steps, 1):
        pruned = prune_rows(normalize_rows(step), _NEIGHBOURS, popularity if number == len(steps) else None)
        walk = multiply_top_k(walk, pruned, _NEIGHBOURS)
    return walk
