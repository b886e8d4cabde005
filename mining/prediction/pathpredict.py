"""`hinstream mine pathpredict`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from ...state.compute.arrays import Array
from ...state.snapshot import Snapshot
from ..batch import Result, Run
from ..batch.model_serialization import serialize_model, stored_as
from ..batch.pictures import Bars
from ..supervised.model import ModelQuery
from ..supervised.regression import RegressionFit, fit_logistic
from ..supervised.suggestions import build_examples_chart, build_suggestions_table, suggest_for_all
from .link_dataset import L2_PENALTY, LinkDataset, LinkSettings
from .link_model import LinkModel


@dataclass(frozen=True)
class PathPredictModel:
    """The saved model of `PathPredict`."""

    links: LinkModel = stored_as("links")

    def run_query(self, query: ModelQuery) -> pa.Table:
        """Return the suggestions for `query`, each with its link probability as `score`."""
        from scipy.special import expit

        query.check_fields(PathPredict.name)
        targets, scores = self.links.score_query(query)
        return self.links.targets.build_table(targets, score=expit(scores))


class PathPredict(LinkSettings, frozen=True, kw_only=True):
    """Predict which new links of a relation or meta-path will form.

    Logistic regression learns from the paths between pairs before the split, and from which pairs linked after it. A
    score is the calibrated probability of a link in the next period of equal length, given the full network. From Sun,
    Barber, Gupta, Aggarwal and Han, ASONAM 2011.
    """

    name: ClassVar[str] = "pathpredict"
    example: ClassVar[dict[str, Any]] = {"path": "author-paper-author", "split": "2008"}

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        from scipy.special import expit

        dataset = LinkDataset(self, snapshot, run)
        features = dataset.features
        is_linked = dataset.pairs.is_linked
        offset = np.log(dataset.pairs.sampling_weight)
        is_training = ~dataset.is_held_out
        run.progress(0.4, "fitting")

        def fit_rows(mask: Array) -> RegressionFit:
            return fit_logistic(features[mask], is_linked[mask], offset[mask], L2_PENALTY)

        metrics = dataset.compute_ranking_metrics(features @ fit_rows(is_training).coefficients[1:])
        fit = fit_logistic(features, is_linked, offset, L2_PENALTY)
        model = dataset.build_model(fit, dataset.fit_calibration(fit_rows, expit))
        nodes = np.arange(snapshot.count_nodes(dataset.types[0]))
        rows, columns, scores = suggest_for_all(model.suggest_targets, nodes, self.top_k, run, "suggesting")
        tables, wald_chart = dataset.build_wald_tables(fit)
        auc_chart = Bars(
            "Held-out AUC",
            ["PathPredict", "common neighbours", "product of degrees"],
            [metrics["auc"], metrics["baseline_auc"], metrics["degree_auc"]],
            caption=f"New links from {metrics['split']} on, among {metrics['candidates']}. A random order scores 0.5.",
        )
        probabilities = expit(scores)
        return Result(
            {
                "suggestions": build_suggestions_table(
                    model.sources, model.targets, rows, columns, score=probabilities
                ),
                **tables,
            },
            metrics,
            [
                auc_chart,
                wald_chart,
                build_examples_chart(snapshot, dataset.types, (rows, columns, probabilities), "probability"),
            ],
            dataset.notes,
            serialize_model(PathPredictModel(model)),
        )
