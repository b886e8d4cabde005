"""The metrics, tables and charts of a recommender."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..batch.pictures import Bars, Group
from ..linalg.top_k import select_top_k
from .ranker import Ranker

_MIN_RELIABLE_QUERIES = 100


def compare_methods(
    scores: dict[str, dict[str, float]], top_k: int, query_count: int
) -> tuple[dict[str, Any], Group, list[str]]:
    """Return metrics, a chart and notes for `scores`, the list metrics of each method on `query_count` queries.

    The first method is the model, and the second is its main baseline.
    """
    model, baseline, *_ = scores.values()
    metrics: dict[str, Any] = {f"recall_at_{top_k}": model["recall"], "mrr": model["mrr"]}
    metrics |= {f"baseline_recall_at_{top_k}": baseline["recall"], "baseline_mrr": baseline["mrr"]}
    metrics |= {"held_out_queries": query_count, "methods": scores}
    titles = {"recall": f"Recall at {top_k}", "mrr": "Mean reciprocal rank"}
    bars = [
        Bars(title, list(scores), [method_scores[name] for method_scores in scores.values()])
        for name, title in titles.items()
    ]
    notes = (
        [f"Only {query_count} queries were held out, so the scores are imprecise."]
        if query_count < _MIN_RELIABLE_QUERIES
        else []
    )
    return metrics, Group("Held-out scores", bars, caption=f"Over {query_count:,} queries."), notes


def describe_weights(ranker: Ranker, feature_names: Sequence[str]) -> tuple[pa.Table, Bars]:
    """Return a table and a chart of the weights of `ranker`: the shared ones (group null), then each group's."""
    weights = np.vstack([ranker.shared_weights, ranker.shared_weights + ranker.group_offsets])
    groups = np.repeat(np.arange(len(weights)) - 1, len(feature_names))
    columns = {"group": pa.array(groups, mask=groups < 0), "feature": [*feature_names] * len(weights)}
    order = select_top_k(ranker.shared_weights)
    caption = "For one standard deviation of each. Correlated features share their weight."
    bars = Bars("Weights", np.array(feature_names)[order].tolist(), ranker.shared_weights[order], caption=caption)
    return pa.table({**columns, "weight": weights.ravel()}), bars
