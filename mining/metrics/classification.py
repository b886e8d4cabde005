"""Metrics that compare predicted classes with true classes."""

import numpy as np

from ...state.compute.arrays import Array
from ..linalg.top_k import select_top_k

_CALIBRATION_BINS = 10


def compute_classification_metrics(truth: Array, predicted: Array, confidence: Array) -> dict[str, float]:
    """Return accuracy, macro-F1, coverage and calibration error for the class indices `truth` and `predicted`.

    No prediction (-1) counts as wrong, except for calibration. Macro-F1 averages over the true classes. The calibration
    error is the mean difference between `confidence` and accuracy, over ten bins of equal width.

    >>> truth, predicted = np.array([0, 0, 1, 1]), np.array([0, 0, 0, -1])
    >>> compute_classification_metrics(truth, predicted, np.array([0.5, 0.5, 0.5, 0]))["macro_f1"]
    0.4
    """
    is_covered, is_correct = predicted >= 0, predicted == truth
    true_counts, _, _, _, f1 = compute_class_metrics(truth, predicted)
    bins = np.minimum((confidence[is_covered] * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    gaps = np.bincount(bins, confidence[is_covered].astype(np.float64) - is_correct[is_covered])
    return {
        "accuracy": float(is_correct.mean()),
        "macro_f1": float(f1[true_counts > 0].mean()),
        "coverage": float(is_covered.mean()),
        "calibration_error": float(np.abs(gaps).sum() / max(is_covered.sum(), 1)),
    }


def compute_class_metrics(truth: Array, predicted: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Return, by class index, the counts in `truth` and in `predicted`, precision, recall and F1. 0/0 is 0."""
    class_count = max(int(truth.max()), int(predicted.max())) + 1
    true_counts, predicted_counts, correct_counts = (
        np.bincount(classes, minlength=class_count)
        for classes in (truth, predicted[predicted >= 0], truth[truth == predicted])
    )
    precision, recall, f1 = (
        correct_counts / np.maximum(count, 1)
        for count in (predicted_counts, true_counts, (predicted_counts + true_counts) / 2)
    )
    return true_counts, predicted_counts, precision, recall, f1


def count_confusions(truth: Array, predicted: Array, limit: int) -> list[tuple[int, int, int]]:
    """Return the `limit` most frequent errors as (class in `truth`, class in `predicted` or -1, count).

    >>> count_confusions(np.array([0, 0, 1, 1, 1]), np.array([0, -1, 0, 0, 1]), 5)
    [(1, 0, 2), (0, -1, 1)]
    """
    pairs, counts = np.unique(np.column_stack([truth, predicted])[truth != predicted], axis=0, return_counts=True)
    return [(int(pairs[index, 0]), int(pairs[index, 1]), int(counts[index])) for index in select_top_k(counts, limit)]
