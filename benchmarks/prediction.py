"""New co-authors and the time to a first citation: `prediction.py [coauthors] [when]`.

The defaults were chosen on the data before each test's split.
"""

import sys
from itertools import pairwise

import numpy as np
from speed.harness import load_dataset

from hinstream.mining.batch import Result
from hinstream.mining.batch.model_serialization import deserialize_model
from hinstream.mining.linalg.matrices import compute_reciprocals, scale_matrix
from hinstream.mining.linalg.sparse_products import compute_pair_dots
from hinstream.mining.metrics.ranking import compute_auc
from hinstream.mining.prediction.pairs import sample_pairs
from hinstream.mining.prediction.pathpredict import PathPredict, PathPredictModel
from hinstream.mining.prediction.when import PathPredictWhen
from hinstream.mining.supervised.temporal_split import TimedLinks, TrainingGraph
from hinstream.state import Snapshot
from hinstream.state.time.timestamps import parse_time_setting

COAUTHORS, CITING = "author-paper-author", "author-paper-[cites>]-paper-author"
SPLITS = {"vispub": ("2013", "2018", "2023"), "arxiv": ("1995", "1996", "1997")}


def describe_calibration(snapshot: Snapshot, result: Result, links: TimedLinks, is_active: np.ndarray) -> str:
    """Compare the scores of the suggestions for active authors with the rates at which they are in `links`."""
    table = result["suggestions"]
    ends = [snapshot.numbers("author", table[column].combine_chunks()) for column in ("node", "suggestion")]
    scores, linked = table["score"].to_numpy()[is_active[ends[0]]], links.to_matrix()[*ends][is_active[ends[0]]]
    bands = [(scores >= low) & (scores < high) for low, high in pairwise((0, 0.01, 0.05, 0.2, 1.1))]
    return "; ".join(
        f"of {band.sum():,} scores near {scores[band].mean():.3f}, {linked[band].mean():.3f} linked"
        for band in bands
        if band.any()
    )


def evaluate_coauthors() -> None:
    for name, (earlier, split, horizon_end) in SPLITS.items():
        snapshot = Snapshot(load_dataset(name).view.network)
        metrics = PathPredict(path=COAUTHORS, split=split).fit(snapshot).metrics
        print(
            f"{name}, --split {split}: AUC {metrics['auc']:.3f}, common neighbours {metrics['baseline_auc']:.3f}",
            end="",
        )
        print(f" ({metrics['held_out_links']} held-out links)")

        # The stricter test: a model fitted only on data before the split is evaluated on all later links.
        split_time, links = parse_time_setting(split, "split"), TimedLinks.from_path(snapshot, snapshot.path(COAUTHORS))
        is_active = TrainingGraph(snapshot, split_time).compute_activity("author")[0]
        pairs = sample_pairs(links, split_time, (is_active, is_active), True, True, np.random.default_rng(0))
        pairs, known_links = pairs.select_rows(pairs.is_near), links.select_rows(links.time < split_time).to_matrix()
        weighted_links = scale_matrix(
            known_links, columns=compute_reciprocals(np.log(np.maximum(known_links.sum(axis=0), 1)))
        )
        scores = {
            "common neighbours": pairs.common_neighbours,
            "Adamic-Adar": compute_pair_dots(weighted_links, known_links, *pairs[:2]),
        }
        for label, activity in ("PathPredict", True), ("with --no-activity", False):
            result = PathPredict(path=COAUTHORS, split=earlier, activity=activity).fit(snapshot.between(None, split))
            scores[label] = deserialize_model(PathPredictModel, result.model).links.score_pairs(*pairs[:2])
            if activity:
                horizon_links = links.select_rows(links.time < parse_time_setting(horizon_end, "end"))
                print(
                    f"{name}, fitted before {split}: {describe_calibration(snapshot, result, horizon_links, is_active)}"
                )
        summary = ", ".join(f"{label} {compute_auc(values, pairs.is_linked):.3f}" for label, values in scores.items())
        print(f"{name}, fitted before {split}: {summary} ({pairs.is_linked.sum()} links)", flush=True)


def evaluate_waiting_times() -> None:
    snapshot = Snapshot(load_dataset("vispub").view.network)
    for family in "weibull", "exponential", "geometric":
        metrics = PathPredictWhen(path=CITING, split="2018", distribution=family).fit(snapshot).metrics
        print(f"{family}: AUC {metrics['auc']:.3f}, shape {metrics['shape']:.2f}, {metrics['held_out_links']} links")
        for label, part in ("real rates", metrics), ("balanced", metrics["balanced"]):
            for measure in "log_likelihood", "median_error":
                print(f"  {label}, {measure}: {part[measure]:.4f}, intercept only {part[f'baseline_{measure}']:.4f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["coauthors", "when"]:
        {"coauthors": evaluate_coauthors, "when": evaluate_waiting_times}[part]()
