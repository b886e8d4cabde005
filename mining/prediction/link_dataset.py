"""The settings and the training data that PathPredict and PathPredict-when share."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from ...state import HinstreamError
from ...state.compute.arrays import Array
from ...state.compute.memory import require_memory
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import MetaPath
from ...state.snapshot import Matrix, Snapshot
from ...state.time.duration import MIN_TIME
from ...state.time.timestamps import format_time, parse_time_setting
from ..batch import Algorithm, Run, setting
from ..batch.pictures import Grid
from ..linalg.matrices import normalize_rows, normalize_symmetric
from ..linalg.sparse_products import (
    binarize_matrix,
    gather_entries,
    get_coordinates,
    get_identity_matrix,
    prune_rows,
    to_compact_csr,
)
from ..linalg.top_k import select_top_pairs
from ..metrics.ranking import compute_auc
from ..supervised.candidates import CandidateGenerator
from ..supervised.model import NodeCatalog
from ..supervised.pair_features import MEASURES, PathFeatures, PathMeasure
from ..supervised.path_search import find_short_paths, is_round_trip, parse_feature_paths, share_edges
from ..supervised.regression import RegressionFit
from ..supervised.scaling import FeatureScaler
from ..supervised.suggestions import TopKSetting, require_suggestion_memory
from ..supervised.temporal_split import TimedLinks, TrainingGraph, compute_ages, find_split_time
from .calibration import Calibration
from .link_model import CANDIDATE_COUNT, LinkModel, PairFeatures, compute_linear_scores
from .pairs import PairSample, build_hop_matrices, sample_pairs

L2_PENALTY = 1.0

_MAX_PATH_LENGTH, _MAX_PATHS = 4, 16
_POST_SPLIT_FRACTION, _HELD_OUT_FRACTION = 0.25, 0.3
_OUTCOME_COUNT, _MIN_NEAR_SOURCES, _MIN_RELIABLE_LINKS = 2, 10, 100
_MAX_FAN_OUT = 24
# A float32 feature, and its temporary copies in scaling and regression.
_FEATURE_BYTES = 16
_CALIBRATION_SOURCES, _CALIBRATION_TOP_K, _CALIBRATION_FOLDS = 4000, 10, 3
_ACTIVITY_FEATURES = [
    "links of the source",
    "idle time of the source",
    "links of the target",
    "idle time of the target",
]


class LinkSettings(Algorithm, frozen=True, kw_only=True):
    """The settings of both link predictors."""

    path: Annotated[str, setting("The relation or meta-path whose new links to predict.")]
    split: (
        Annotated[str, setting("Features come from before this time. Default: the last quarter of links.")] | None
    ) = None
    feature: Annotated[tuple[str, ...], setting("A meta-path to predict from. Default: the short ones.")] = ()
    measure: Annotated[
        Literal["hybrid", "count", "normalized", "walk", "symmetric-walk"],
        setting("The path measure; hybrid is all four."),
    ] = "hybrid"
    activity: Annotated[bool, setting("Also use each node's number of links, and the time since its last edge.")] = True
    top_k: TopKSetting = 10


class _CandidatePairs(NamedTuple):
    """The candidates that a model would have scored at the split time, with their scaled features and outcomes."""

    source: Array
    target: Array
    features: Array
    is_linked: Array


class LinkDataset:
    """Pairs that were unlinked at the split time, with their features at that time and their later outcomes.

    `is_held_out` selects the pairs of 30% of the sources, and `is_evaluated` the pairs that metrics cover. The
    constructor raises `HinstreamError` if the split leaves too few links.
    """

    def __init__(self, settings: LinkSettings, snapshot: Snapshot, run: Run) -> None:
        self._settings, self._snapshot = settings, snapshot
        self.path = path = snapshot.path(settings.path)
        self.types = path.types[0], path.types[-1]
        require_suggestion_memory(snapshot, self.types, settings.top_k)
        requested_paths = parse_feature_paths(snapshot, settings.feature, [self.types])
        self.links = TimedLinks.from_path(snapshot, path)
        self.split_time = self._resolve_split_time()
        self.notes: list[str] = []
        graph = TrainingGraph(snapshot, self.split_time)
        active_masks = graph.compute_activity(self.types[0])[0], graph.compute_activity(self.types[1])[0]
        if not (
            active_masks[0][self.links.source]
            & active_masks[1][self.links.target]
            & (self.links.time >= self.split_time)
        ).any():
            raise self.create_insufficient_data_error(0)
        run.progress(0.05, "sampling pairs")
        self.pairs = sample_pairs(
            self.links, self.split_time, active_masks, self._is_homogeneous, path.reversed() == path, run.rng
        )
        self.is_held_out, self.is_evaluated = self._split_sources(self.pairs, run.rng)
        self.paths = requested_paths or self._find_default_paths(graph)
        self.damped_paths = (
            []
            if requested_paths
            else [*self._list_multi_hop_paths(), *(other_path for other_path in self.paths if WORD in other_path.types)]
        )
        self.path_names = [*map(str, self.paths), *(f"{other_path}, damped" for other_path in self.damped_paths)]
        run.progress(0.2, "counting paths")
        pair_features = self.build_features(graph)
        pair_count = len(self.pairs.source) + min(int(active_masks[0].sum()), _CALIBRATION_SOURCES) * CANDIDATE_COUNT
        require_memory(
            _FEATURE_BYTES * pair_count * len(self.path_names) * len(self._measures), "the features of the pairs"
        )
        values = pair_features(self.pairs.source, self.pairs.target)
        self.scaling = FeatureScaler.fit(values[~self.is_held_out])
        self.features = self.scaling(values)
        self._candidates = self._sample_candidates(pair_features, active_masks, run.rng)
        if any((snapshot.edges(link).since == MIN_TIME).any() for link in graph.snapshot.schema):
            self.notes.append("Edges without a time count as known before the split.")

    def build_features(self, graph: TrainingGraph) -> PairFeatures:
        """Return the feature extractor for the edges of `graph`."""
        steps = [[graph.get_step_matrix(step) for step in path.steps] for path in self.paths]
        steps += [
            [to_compact_csr(normalize_symmetric(graph.get_step_matrix(step))) for step in path.steps]
            for path in self.damped_paths
        ]
        known_links = self.links.select_rows(self.links.time < graph.split_time)
        node_features = [
            np.column_stack([np.bincount(ends, minlength=size), compute_ages(graph.compute_activity(node_type)[1])])
            for node_type, ends, size in zip(self.types, known_links[:2], known_links.shape, strict=True)
        ]
        source_features, target_features = (
            part[:, : 2 * self._settings.activity].astype(np.float32) for part in node_features
        )
        paths = PathFeatures.from_steps(steps, [*map(is_round_trip, self.paths + self.damped_paths)])
        return PairFeatures(paths, self._measures, source_features, target_features)

    def build_model(self, fit: RegressionFit, calibration: Calibration) -> LinkModel:
        """Return the model that applies `fit` and `calibration` to the full network."""
        features, known_links = self.build_features(TrainingGraph(self._snapshot)), self.links.to_matrix()
        truncated_paths = [
            name for name, part in zip(self.path_names, features.paths.paths, strict=True) if part.skipped_hubs
        ]
        if truncated_paths:
            self.notes.append(
                f"To bound memory, paths through the largest hubs are skipped in {', '.join(truncated_paths)}."
            )
        catalogs = (
            NodeCatalog.from_snapshot(self._snapshot, self.types[0]),
            NodeCatalog.from_snapshot(self._snapshot, self.types[1]),
        )
        generator = self._build_candidate_generator(features, known_links)
        return LinkModel(*catalogs, features, self.scaling, generator, fit.coefficients, calibration)

    def fit_calibration(
        self, fit_rows: Callable[[Array], RegressionFit], to_probability: Callable[[Array], Array]
    ) -> Calibration:
        """Fit a calibration to the suggestions that a model would have made at the split time, and their outcomes.

        Suggestions have extreme scores, where a regression on all pairs is least accurate. Each is scored out of fold,
        by `fit_rows` on a mask of `pairs`. `to_probability` is the inverse link function.
        """
        candidates = self._candidates
        # The sum puts both directions of a pair in one fold.
        training_folds, folds = ((part.source + part.target) % _CALIBRATION_FOLDS for part in (self.pairs, candidates))
        scores, has_score = np.zeros(len(folds)), np.zeros(len(folds), bool)
        for fold in range(_CALIBRATION_FOLDS):
            if len(np.unique(self.pairs.is_linked[training_folds != fold])) == 2:
                coefficients = fit_rows(training_folds != fold).coefficients
                scores[folds == fold] = compute_linear_scores(candidates.features[folds == fold], coefficients)
                has_score |= folds == fold
        rows = np.flatnonzero(has_score)
        _, rows, scores = select_top_pairs((candidates.source[rows], rows, scores[rows]), _CALIBRATION_TOP_K)
        return Calibration.fit(scores, candidates.is_linked[rows], to_probability)

    def compute_ranking_metrics(self, scores: Array) -> dict[str, Any]:
        """Return the held-out AUC of the baselines and of `scores`, which come from a fit on the other pairs."""
        is_test = self.is_held_out & self.is_evaluated
        pairs = self.pairs.select_rows(is_test)
        weights = np.where(pairs.is_linked, 1, pairs.sampling_weight)
        known_links = self.links.select_rows(self.links.time < self.split_time)
        degrees = [
            np.bincount(ends, minlength=size) for ends, size in zip(known_links[:2], known_links.shape, strict=True)
        ]
        return {
            "auc": compute_auc(scores[is_test], pairs.is_linked, weights),
            "baseline_auc": compute_auc(pairs.common_neighbours, pairs.is_linked, weights),
            "degree_auc": compute_auc(degrees[0][pairs.source] * degrees[1][pairs.target], pairs.is_linked, weights),
            "held_out_links": int(pairs.is_linked.sum()),
            "candidates": "all pairs" if not pairs.is_near.all() else "2 and 3 hops",
            "split": format_time(self.split_time),
        }

    def build_wald_tables(self, fit: RegressionFit) -> tuple[dict[str, pa.Table], Grid]:
        """Return tables of the Wald tests of each coefficient of `fit` and of each path, and a chart of the latter."""
        columns: list[tuple[str, str | None]] = [("intercept", None)]
        columns += [(name, measure) for name in self.path_names for measure in self._measures]
        columns += [(name, None) for name in _ACTIVITY_FEATURES if self._settings.activity]
        names, measures = zip(*columns, strict=True)
        values, errors = fit.coefficients[: len(names)], fit.standard_errors[: len(names)]
        coefficient_tests = {"path": names, "measure": pa.array(measures, pa.string()), "coefficient": values}
        coefficient_tests |= {"standard_error": errors, "z": values / np.maximum(errors, 1e-300)}
        coefficient_tests["p_value"] = [fit.compute_wald_test(np.array([column]))[1] for column in range(len(names))]
        path_tests = []
        for name in dict.fromkeys(names[1:]):
            path_columns = np.flatnonzero(np.array(names) == name)
            statistic, p_value = fit.compute_wald_test(path_columns)
            path_tests.append(
                {"path": name, "effect": float(values[path_columns].sum()), "wald": statistic, "p_value": p_value}
            )
        path_tests.sort(key=lambda row: -row["wald"])
        caption = "Wald tests. The effect is the sum of a path's coefficients, for one standard deviation of each."
        grid = Grid(
            "Significance of the meta-paths",
            list(path_tests[0]),
            [list(row.values()) for row in path_tests],
            caption=caption,
        )
        return {"wald": pa.table(coefficient_tests), "paths": pa.Table.from_pylist(path_tests)}, grid

    @property
    def _is_homogeneous(self) -> bool:
        return self.types[0] == self.types[1]

    @property
    def _measures(self) -> list[PathMeasure]:
        return [measure for measure in MEASURES if self._settings.measure in (measure, "hybrid")]

    def _build_candidate_generator(self, features: PairFeatures, known_links: Matrix) -> CandidateGenerator:
        degrees = np.bincount(known_links.indices, minlength=known_links.shape[1])
        step_pairs = [(left, to_compact_csr(right.T)) for left, right in features.paths.get_half_pairs()]
        first, second, _ = build_hop_matrices(known_links, self._is_homogeneous)
        step_pairs += [(first, second)] if self._is_homogeneous else []
        walks = [
            (prune_rows(normalize_rows(left), _MAX_FAN_OUT), prune_rows(normalize_rows(right), _MAX_FAN_OUT, degrees))
            for left, right in step_pairs
        ]
        popular = prune_rows(csr_array(degrees[None] + 0.5), max(CANDIDATE_COUNT, 2 * self._settings.top_k))
        known_links = (
            binarize_matrix(known_links + get_identity_matrix(len(degrees))) if self._is_homogeneous else known_links
        )
        return CandidateGenerator.from_walks(walks, popular, known_links)

    def _sample_candidates(
        self, features: PairFeatures, active_masks: tuple[Array, Array], rng: np.random.Generator
    ) -> _CandidatePairs:
        nodes = np.sort(rng.permutation(np.flatnonzero(active_masks[0]))[:_CALIBRATION_SOURCES])
        generator = self._build_candidate_generator(
            features, self.links.select_rows(self.links.time < self.split_time).to_matrix()
        )
        rows, targets = get_coordinates(generator.generate_candidates(nodes, CANDIDATE_COUNT))
        sources, targets = nodes[rows[active_masks[1][targets]]], targets[active_masks[1][targets]]
        is_linked = gather_entries(self.links.to_matrix(), sources, targets) > 0
        return _CandidatePairs(sources, targets, self.scaling(features(sources, targets)), is_linked)

    def _resolve_split_time(self) -> int:
        times = self.links.time
        if (default := find_split_time(times, _POST_SPLIT_FRACTION)) is None:
            raise HinstreamError(
                f"to learn which links of {self.path} form, its edges need two or more different times"
            )
        split_time = default if self._settings.split is None else parse_time_setting(self._settings.split, "split")
        if not times.min() < split_time <= times.max():
            time_range = f"{format_time(times[times > MIN_TIME].min())} to {format_time(times.max())}"
            raise HinstreamError(
                f"split: links of {self.path} must form before and after it; they run from {time_range}"
            )
        return split_time

    def _find_default_paths(self, graph: TrainingGraph) -> list[MetaPath]:
        def is_target(path: MetaPath) -> bool:
            steps = zip(path.steps, self.path.steps, strict=False)
            return path.types == self.path.types and all(share_edges(self._snapshot, *step_pair) for step_pair in steps)

        paths = find_short_paths(graph, *self.types, _MAX_PATH_LENGTH, _MAX_PATHS + 1)
        return [path for path in paths if not is_target(path)][:_MAX_PATHS]

    def _list_multi_hop_paths(self) -> list[MetaPath]:
        """Return the paths of two and three predicted links. Damped, they weight a common neighbour by its degree."""
        forward, backward = self.path.steps, self.path.reversed().steps
        return [
            MetaPath(steps)
            for steps in ([forward * 2] if self._is_homogeneous else []) + [forward + backward + forward]
        ]

    def _split_sources(self, pairs: PairSample, rng: np.random.Generator) -> tuple[Array, Array]:
        def count_sources(mask: Array) -> int:
            return len(np.unique(pairs.source[mask]))

        has_enough_near = (
            min(count_sources(pairs.is_near & pairs.is_linked), count_sources(pairs.is_near & ~pairs.is_linked))
            >= _MIN_NEAR_SOURCES
        )
        is_evaluated = pairs.is_near if has_enough_near else np.ones(len(pairs.is_near), bool)
        linking_sources = rng.permutation(np.unique(pairs.source[is_evaluated & pairs.is_linked]))
        mask = rng.random(self.links.shape[0]) < _HELD_OUT_FRACTION
        mask[linking_sources] = np.arange(len(linking_sources)) < _HELD_OUT_FRACTION * len(linking_sources)
        is_held_out = mask[pairs.source]
        if any(
            len(np.unique(pairs.is_linked[is_evaluated & side])) < _OUTCOME_COUNT
            for side in (is_held_out, ~is_held_out)
        ):
            raise self.create_insufficient_data_error(int(pairs.is_linked.sum()))
        if (link_count := (is_held_out & is_evaluated & pairs.is_linked).sum()) < _MIN_RELIABLE_LINKS:
            self.notes.append(f"Only {link_count} new links were held out, so the scores are imprecise.")
        return is_held_out, is_evaluated

    def create_insufficient_data_error(self, link_count: int) -> HinstreamError:
        """Return the error for a split with only `link_count` usable new links."""
        return HinstreamError(
            f"insufficient training data: {link_count} new links of {self.path} formed from "
            f"{format_time(self.split_time)} on between nodes that had edges before, and some other pairs must stay "
            "unlinked. Try another --split. "
            "For the links that new nodes arrive with, such as a paper's references, see `mine cluscite`"
        )
