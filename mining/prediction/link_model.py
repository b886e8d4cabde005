"""The fitted model of PathPredict and PathPredict-when."""

from dataclasses import dataclass

import numpy as np

from ...state.compute.arrays import Array
from ..batch.model_serialization import stored_as
from ..linalg.sparse_products import get_coordinates
from ..linalg.top_k import ScoredPairs, select_top_pairs
from ..supervised.candidates import CandidateGenerator
from ..supervised.model import ModelQuery, NodeCatalog
from ..supervised.pair_features import PathFeatures, PathMeasure
from ..supervised.scaling import FeatureScaler
from .calibration import Calibration

CANDIDATE_COUNT = 60


def compute_linear_scores(features: Array, coefficients: Array) -> Array:
    """Return the linear predictor of each row of `features`. The first of `coefficients` is the intercept."""
    return coefficients[0] + np.einsum("pf,f->p", features, coefficients[1 : 1 + features.shape[1]])


@dataclass(frozen=True)
class PairFeatures:
    """Computes the features of pairs at one point in time: path measures, then the features of both nodes."""

    paths: PathFeatures = stored_as("paths")
    measures: list[PathMeasure] = stored_as("measures")
    source_features: Array = stored_as("of_source")
    target_features: Array = stored_as("of_target")

    def __call__(self, sources: Array, targets: Array) -> Array:
        along_paths = self.paths.compute_values(sources, targets, self.measures)
        return np.hstack([along_paths, self.source_features[sources], self.target_features[targets]])


@dataclass(frozen=True)
class LinkModel:
    """Scores pairs of the full network by a calibrated linear function of their scaled features."""

    sources: NodeCatalog = stored_as("sources")
    targets: NodeCatalog = stored_as("targets")
    features: PairFeatures = stored_as("features")
    scaling: FeatureScaler = stored_as("scaling")
    candidate_generator: CandidateGenerator = stored_as("shortlist")
    coefficients: Array = stored_as("coefficients")
    calibration: Calibration = stored_as("calibration")

    def score_pairs(self, sources: Array, targets: Array) -> Array:
        """Return the calibrated linear score of each pair in `sources` and `targets`."""
        return self.calibration(compute_linear_scores(self.scaling(self.features(sources, targets)), self.coefficients))

    def suggest_targets(self, nodes: Array, top_k: int) -> ScoredPairs:
        """Return the `top_k` unlinked targets of each of `nodes`. Rows are indices into `nodes`."""
        rows, columns = get_coordinates(
            self.candidate_generator.generate_candidates(nodes, max(CANDIDATE_COUNT, 2 * top_k))
        )
        return select_top_pairs((rows, columns, self.score_pairs(nodes[rows], columns)), top_k)

    def score_query(self, query: ModelQuery) -> tuple[Array, Array]:
        """Return the targets of `query` and their scores: `query.other` if it is set, or else the top suggestions."""
        node = self.sources.find_node(query.node)
        if query.other is None:
            return self.suggest_targets(node, query.top_k)[1:]
        target = query.find_unlinked_target(self.targets, self.candidate_generator.known_links[node])
        return target, self.score_pairs(node, target)
