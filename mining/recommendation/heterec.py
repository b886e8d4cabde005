"""`hinstream mine heterec`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from ...state import HinstreamError
from ...state.compute.arrays import Array
from ...state.metapaths.metapath import MetaPath
from ...state.snapshot import Matrix, Snapshot
from ...state.time.timestamps import parse_time_setting
from ..batch import Algorithm, Result, Run, setting
from ..batch.model_serialization import serialize_model, stored_as
from ..linalg.sparse_products import multiply_top_k, prune_rows, to_compact_csr
from ..linalg.top_k import ScoredPairs, select_top_pairs
from ..supervised.model import ModelQuery, NodeCatalog
from ..supervised.path_search import find_short_paths, parse_feature_paths
from ..supervised.suggestions import (
    TopKSetting,
    build_examples_chart,
    build_suggestions_table,
    require_suggestion_memory,
    suggest_for_all,
)
from ..supervised.temporal_split import TimedLinks
from .evaluation import evaluate_recommender, suggest_by_product
from .feedback import Feedback
from .preferences import CANDIDATE_COUNT, PreferenceFeatures
from .ranker import Ranker, collect_candidates, sample_queries
from .ratings import drop_low_ratings
from .report import compare_methods, describe_weights

_EVALUATION_TOP_K = 10
_MAX_ITEM_PATHS, _MAX_USER_PATHS = 8, 3
_MIN_USERS = 2
_MAX_COLD_QUERIES, _MAX_EVALUATED_USERS, _BASELINE_FAN_OUT = 1000, 10_000, 300


@dataclass(frozen=True)
class UserRankers:
    """The `warm` ranker for users with feedback, weighted by their `memberships`, and the `cold` one for others."""

    memberships: Array = stored_as("shares")
    warm: Ranker = stored_as("warm")
    cold: Ranker = stored_as("cold")

    @classmethod
    def fit(
        cls, preferences: PreferenceFeatures, next_links: Matrix, group_count: int, rng: np.random.Generator
    ) -> UserRankers:
        """Fit both rankers to `next_links`, the links that followed `preferences`, with `group_count` user groups."""
        memberships = preferences.compute_memberships(group_count if group_count > 1 else 0, rng)
        users = sample_queries(next_links, rng)
        warm_inputs = (preferences, memberships, users[~preferences.is_cold(users)])
        cold_inputs = (preferences.simulate_cold_start(), memberships[:, :0], users[:_MAX_COLD_QUERIES])
        rankers = [
            Ranker.fit(
                collect_candidates(partial(features.build_candidates, memberships=user_memberships), queries),
                next_links[queries],
            )
            for features, user_memberships, queries in (warm_inputs, cold_inputs)
        ]
        return cls(memberships, *rankers)

    def score_items(
        self,
        preferences: PreferenceFeatures,
        users: Array,
        candidate_count: int = CANDIDATE_COUNT,
        items: Array | None = None,
    ) -> ScoredPairs:
        """Score up to `candidate_count` candidates for each of `users`; or, given `items`, one item for each."""
        candidates = preferences.build_candidates(users, self.memberships, candidate_count, items)
        scores, is_cold = self.warm.score_candidates(candidates), preferences.is_cold(users)[candidates.rows]
        return (
            candidates.rows,
            candidates.columns,
            np.where(is_cold, self.cold.score_candidates(candidates), scores) if is_cold.any() else scores,
        )

    def suggest_items(self, preferences: PreferenceFeatures, users: Array, top_k: int) -> ScoredPairs:
        """Return the `top_k` items of each of `users` under `preferences`. Rows are indices into `users`."""
        return select_top_pairs(self.score_items(preferences, users, max(CANDIDATE_COUNT, top_k)), top_k)


@dataclass(frozen=True)
class HeteRecModel:
    """The saved model of `HeteRec`."""

    users: NodeCatalog = stored_as("users")
    items: NodeCatalog = stored_as("items")
    preferences: PreferenceFeatures = stored_as("preferences")
    rankers: UserRankers = stored_as("weights")

    def suggest_items(self, users: Array, top_k: int) -> ScoredPairs:
        """Return the `top_k` items of each of `users`. Rows are indices into `users`."""
        return self.rankers.suggest_items(self.preferences, users, top_k)

    def run_query(self, query: ModelQuery) -> pa.Table:
        """Return the top items for the user in `query`, or the score of `query.other`."""
        query.check_fields(HeteRec.name)
        user = self.users.find_node(query.node)
        if query.other is None:
            _, items, scores = self.suggest_items(user, query.top_k)
        else:
            item = query.find_unlinked_target(self.items, self.preferences.candidate_generator.known_links[user])
            _, items, scores = self.rankers.score_items(self.preferences, user, items=item)
        return self.items.build_table(items, score=scores)


class HeteRec(Algorithm, frozen=True, kw_only=True):
    """Recommend items that a user has no link to yet.

    Feedback is diffused along meta-paths between items and factorised, and each path's weight is learned, for all
    users or for each group of them. Users and items without feedback are served through their other links. From
    Yu, Ren, Sun, Gu, Sturt, Khandelwal, Norick and Han, WSDM 2014.
    """

    name: ClassVar[str] = "heterec"
    example: ClassVar[dict[str, Any]] = {"path": "author-paper", "rank": 4, "groups": 3}

    path: Annotated[str, setting("The relation or meta-path of the feedback, from users to items.")]
    feature: Annotated[
        tuple[str, ...], setting("A meta-path between items, or from users to items. Default: the short ones.")
    ] = ()
    split: Annotated[str, setting("Hold out links from this time. Default: each user's latest 20%.")] | None = None
    rank: Annotated[int, setting("The number of latent factors for each path.", ge=1, le=256)] = 20
    groups: Annotated[int, setting("User groups with separate weights; 1 is the global model.", ge=1, le=200)] = 10
    min_weight: (
        Annotated[float, setting("Ignore edges of lower weight. Default: the rating scale's midpoint.", ge=0)] | None
    ) = None
    top_k: TopKSetting = 10

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        path = snapshot.path(self.path)
        types = path.types[0], path.types[-1]
        require_suggestion_memory(snapshot, types, self.top_k)
        requested_paths = parse_feature_paths(snapshot, self.feature, [(types[1], types[1]), types])
        positive_snapshot, rating_notes = drop_low_ratings(snapshot, path, self.min_weight)
        all_feedback = Feedback.from_snapshot(positive_snapshot, path, run.rng)
        before_test, test_links = (
            all_feedback.hold_out_latest()
            if self.split is None
            else all_feedback.split_at_time(parse_time_setting(self.split, "split"))
        )
        before_training, training_links = before_test.hold_out_latest()
        if min(np.count_nonzero(np.diff(part.indptr)) for part in (test_links, training_links)) < _MIN_USERS:
            split_hint = "" if self.split is None else f", two before {self.split}, and some after"
            raise HinstreamError(
                f"insufficient training data: {_MIN_USERS} users need three or more links of {path}{split_hint}"
            )
        item_paths = [feature_path for feature_path in requested_paths if feature_path.types[0] == types[1]]
        paths = (
            (item_paths, [feature_path for feature_path in requested_paths if feature_path not in item_paths])
            if requested_paths
            else _find_default_paths(before_test)
        )

        def build_features(feedback: Feedback, fraction: float) -> PreferenceFeatures:
            run.progress(fraction, "diffusing feedback")
            return PreferenceFeatures.from_feedback(feedback, *paths, self.rank, self.seed)

        catalogs = NodeCatalog.from_snapshot(snapshot, types[0]), NodeCatalog.from_snapshot(snapshot, types[1])
        test_rankers = UserRankers.fit(build_features(before_training, 0.05), training_links, self.groups, run.rng)
        test_features = build_features(before_test, 0.3)
        users = np.sort(sample_queries(test_links, run.rng, _MAX_EVALUATED_USERS))
        methods = {
            "heterec": partial(test_rankers.suggest_items, test_features),
            **_build_baselines(before_test.matrix, test_features.candidate_generator.known_links),
        }
        scores = {
            name: evaluate_recommender(suggest, users, test_links, _EVALUATION_TOP_K, run)
            for name, suggest in methods.items()
        }
        metrics, metrics_chart, notes = compare_methods(scores, _EVALUATION_TOP_K, len(users))
        rankers = UserRankers.fit(test_features, test_links, self.groups, run.rng)
        del test_features, methods
        final_features = build_features(all_feedback, 0.6)
        if positive_snapshot is not snapshot:
            final_features = final_features.exclude_pairs(TimedLinks.from_path(snapshot, path).to_matrix())
        model = HeteRecModel(*catalogs, final_features, rankers)
        pairs = suggest_for_all(
            model.suggest_items, np.arange(snapshot.count_nodes(types[0])), self.top_k, run, "suggesting"
        )
        weights, weights_chart = describe_weights(rankers.warm, model.preferences.names)
        return Result(
            {"suggestions": build_suggestions_table(*catalogs, *pairs[:2], score=pairs[2]), "weights": weights},
            metrics,
            [metrics_chart, weights_chart, build_examples_chart(snapshot, types, pairs, "score")],
            rating_notes + notes,
            serialize_model(model),
        )


def _find_default_paths(feedback: Feedback) -> tuple[list[MetaPath], list[MetaPath]]:
    path, graph, is_independent = feedback.path, feedback.graph, feedback.is_independent
    user_type, item_type = path.types[0], path.types[-1]
    item_paths = [
        MetaPath(path.reversed().steps + path.steps),
        *find_short_paths(graph, item_type, item_type, 2, _MAX_ITEM_PATHS, is_independent),
    ]
    user_paths = find_short_paths(graph, user_type, user_type, 2, _MAX_USER_PATHS, is_independent)
    user_item_paths = find_short_paths(graph, user_type, item_type, 2, _MAX_USER_PATHS, is_independent)
    return item_paths, [*user_item_paths, *(MetaPath(feature_path.steps + path.steps) for feature_path in user_paths)]


def _build_baselines(feedback: Matrix, known_links: Matrix) -> dict[str, Callable[[Array, int], ScoredPairs]]:
    """Return the baselines on the matrix `feedback`: popularity and item co-occurrence. Both skip `known_links`."""
    counts = feedback.sum(axis=0)
    popular = prune_rows(csr_array(counts[None] + 0.5), _EVALUATION_TOP_K + int(np.diff(known_links.indptr).max()))
    cooccurrence = multiply_top_k(
        to_compact_csr(feedback.T), prune_rows(feedback, _BASELINE_FAN_OUT, counts), _BASELINE_FAN_OUT
    )
    return {
        "popularity": partial(suggest_by_product, None, popular, known_links),
        "co-occurrence": partial(suggest_by_product, feedback, cooccurrence, known_links),
    }
