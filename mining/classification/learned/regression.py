"""Softmax regression whose weights are shared by all classes (a conditional logit model)."""

from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array
from ._scores import RoundPredictions
from .channels import PRIOR, compute_calibration_terms

# Shrinks the weights toward their defaults and the biases toward zero. It matters only with few labels.
_L2_PENALTY = 10.0
_MAX_ITERATIONS, _BIAS_ITERATIONS = 30, 8
_LOSS_TOLERANCE = 1e-3


class SoftmaxExamples(NamedTuple):
    """Examples with several choices each. A choice represents `counts` classes that have the same `features`."""

    features: Array
    counts: Array
    targets: Array
    """The index of each example's correct choice."""
    classes: Array
    """Each choice's class, or -1 if it represents none or several."""

    @classmethod
    def from_predictions(cls, predictions: RoundPredictions, labels: Array, prior: Array) -> SoftmaxExamples:
        """Convert the `predictions` that include their node's label. A last choice represents the unlisted classes."""
        has_evidence = (predictions.classes == labels[:, None]).any(axis=1)
        classes = predictions.classes[has_evidence]
        is_listed = classes >= 0
        unlisted_counts = np.count_nonzero(prior) - is_listed.sum(axis=1)
        features = np.pad(predictions.terms[has_evidence], ((0, 0), (0, 1), (0, 0)))
        unlisted_prior = np.maximum(1 - (prior[classes] * is_listed).sum(axis=1), 1e-12)
        features[:, -1, PRIOR] = np.log(unlisted_prior / np.maximum(unlisted_counts, 1)) * (unlisted_counts > 0)
        targets = (classes == labels[has_evidence, None]).argmax(axis=1)
        classes = np.column_stack([classes, np.full_like(unlisted_counts, -1)])
        return cls(features, np.column_stack([is_listed, unlisted_counts]), targets, classes)

    @classmethod
    def concatenate(cls, chunks: list[SoftmaxExamples]) -> SoftmaxExamples:
        """Return the examples of all `chunks`, which must have the same number of choices."""
        return cls(*(np.concatenate(arrays) for arrays in zip(*chunks, strict=True)))

    def compute_log_counts(self) -> Array:
        """Return the logarithm of `counts`, which is added to each choice's score."""
        return np.where(self.counts > 0, np.log(np.maximum(self.counts, 1)), -np.inf)

    def gather_by_choice(self, class_values: Array) -> Array:
        """Return the element of `class_values` for each choice's class, or zero if it has none."""
        return np.append(class_values, 0)[self.classes]

    def sum_by_class(self, choice_values: Array, class_count: int) -> Array:
        """Return the sum of `choice_values` for each of `class_count` classes."""
        return np.bincount(self.classes.ravel() + 1, choice_values.ravel(), class_count + 1)[1:]


def fit_weights(examples: SoftmaxExamples, defaults: Array, lower_bounds: Array) -> Array:
    """Return the MAP weights for `examples` that are at least `lower_bounds`, by projected Newton steps.

    `defaults` is the mean of their prior, and the result for a feature that is always zero.
    """
    is_used = examples.features.any(axis=(0, 1))
    features, means = examples.features[:, :, is_used].astype(np.float64), defaults[is_used]
    lower_bounds, log_counts = lower_bounds[is_used], examples.compute_log_counts()
    flat_features, rows = features.reshape(-1, len(means)), np.arange(len(features))
    observed = features[rows, examples.targets].sum(axis=0)

    def compute_loss(weights: Array) -> tuple[float, Array]:
        logs = _compute_log_softmax((flat_features @ weights).reshape(log_counts.shape) + log_counts)
        penalty = _L2_PENALTY / 2 * ((weights - means) ** 2).sum()
        return float(penalty - logs[rows, examples.targets].sum()), np.exp(logs)

    weights = means / 2
    loss, probabilities = compute_loss(weights)
    for _ in range(_MAX_ITERATIONS):
        expected, hessian = _compute_moments(features, probabilities)
        gradient = expected.sum(axis=0) - observed + _L2_PENALTY * (weights - means)
        is_free, step = (weights > lower_bounds) | (gradient < 0), np.zeros(len(weights))
        step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])
        previous_loss = loss
        for halving_count in range(_MAX_ITERATIONS):
            candidate = np.maximum(weights - step / 2**halving_count, lower_bounds)
            if (result := compute_loss(candidate))[0] <= loss:
                weights, (loss, probabilities) = candidate, result
                break
        if previous_loss - loss < _LOSS_TOLERANCE:
            break
    fitted = defaults.copy()
    fitted[is_used] = weights
    return fitted


def fit_biases(examples: SoftmaxExamples, weights: Array, class_count: int) -> Array:
    """Return an intercept for each of `class_count` classes, as shared `weights` favour the more homogeneous ones."""
    scores, biases = examples.features @ weights + examples.compute_log_counts(), np.zeros(class_count)
    for _ in range(_BIAS_ITERATIONS):
        probabilities = np.exp(_compute_log_softmax(scores + examples.gather_by_choice(biases)))
        residuals, curvatures = _compute_residuals(examples, probabilities, class_count)
        # Half a diagonal Newton step, since all biases change simultaneously.
        biases -= (examples.sum_by_class(residuals, class_count) + _L2_PENALTY * biases) / (2 * curvatures)
    return biases


def fit_calibration(examples: SoftmaxExamples, weights: Array, biases: Array, defaults: Array) -> Array:
    """Return the beta calibration weights for the top probability under `weights` and `biases`."""
    probabilities = _estimate_leave_one_out(examples, weights, biases)[:, :-1]
    terms = compute_calibration_terms(probabilities.max(axis=1))
    is_correct = (probabilities.argmax(axis=1) == examples.targets).astype(np.int64)
    choices = np.tile([0, 1], (len(terms), 1))
    binary_examples = SoftmaxExamples(np.stack([0 * terms, terms], axis=1), np.ones(choices.shape), is_correct, choices)
    return fit_weights(binary_examples, defaults, 0 * defaults)


def _estimate_leave_one_out(examples: SoftmaxExamples, weights: Array, biases: Array) -> Array:
    """Approximate each example's leave-one-out probabilities by one Newton step. In-sample ones are optimistic."""
    scores = examples.features @ weights + examples.compute_log_counts() + examples.gather_by_choice(biases)
    probabilities = np.exp(_compute_log_softmax(scores))
    features = examples.features[:, :, examples.features.any(axis=(0, 1)) & (weights > 0)].astype(np.float64)
    expected, hessian = _compute_moments(features, probabilities)
    steps = np.linalg.solve(hessian, (expected - features[np.arange(len(features)), examples.targets]).T).T
    residuals, curvatures = _compute_residuals(examples, probabilities, len(biases))
    scores += np.matmul(features, steps[:, :, None])[:, :, 0] + residuals * examples.gather_by_choice(1 / curvatures)
    return np.exp(_compute_log_softmax(scores))


def _compute_moments(features: Array, probabilities: Array) -> tuple[Array, Array]:
    """Return each example's expected features, and the Hessian of the loss."""
    flat, expected = features.reshape(probabilities.size, -1), np.matmul(probabilities[:, None, :], features)[:, 0]
    covariance = (flat * probabilities.reshape(-1, 1)).T @ flat - expected.T @ expected
    return expected, covariance + _L2_PENALTY * np.eye(flat.shape[1])


def _compute_residuals(examples: SoftmaxExamples, probabilities: Array, class_count: int) -> tuple[Array, Array]:
    """Return each choice's probability minus its one-hot target, and the loss's second derivative in each bias."""
    residuals = probabilities - (np.arange(probabilities.shape[1]) == examples.targets[:, None])
    return residuals, examples.sum_by_class(probabilities * (1 - probabilities), class_count) + _L2_PENALTY


def _compute_log_softmax(scores: Array) -> Array:
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
