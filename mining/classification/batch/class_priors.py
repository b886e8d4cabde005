"""Posteriors from propagated scores, without a bias to the classes that have more labels.

A class's scores grow with its number of labels, so they are divided by their sum. That would make all classes equally
large, so a prior is restored, as far as held-out labels show that the label counts reflect the classes' sizes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....state.compute.arrays import Array
from ...linalg.matrices import compute_reciprocals, normalize_l1
from .problem import PropagationProblem, ScoresByType

# The fraction of labels that are taken to be wrong, so that no single one decides the exponent.
_LABEL_NOISE = 0.01


class _HeldOut(NamedTuple):
    """One type's likelihoods, from a propagation without its held-out labels."""

    likelihoods: Array
    classes: Array
    unlabelled_likelihoods: Array
    prior: Array


def estimate_posteriors(
    problem: PropagationProblem,
    scores: ScoresByType,
    propagate: Callable[[PropagationProblem], ScoresByType],
    rng: np.random.Generator,
) -> ScoresByType:
    """Return `likelihood ** a * label_fraction ** b` for `scores`, which `propagate(problem)` gave.

    `propagate` is called once more, without a third of the labels, on which `a` and `b` are fitted.
    """
    held_out = _hold_out(problem, propagate, rng)
    likelihood_exponent = _fit_likelihood_exponent(held_out) if held_out else 1.0
    prior_exponent = _fit_prior_exponent(held_out, likelihood_exponent)
    return {
        name: likelihoods**likelihood_exponent * problem.get_label_prior(name) ** prior_exponent
        for name, likelihoods in _normalize_scores(problem, scores).items()
    }


def _normalize_scores(problem: PropagationProblem, scores: ScoresByType) -> ScoresByType:
    scale = compute_reciprocals(np.sum([matrix.sum(axis=0) for matrix in scores.values()], axis=0))
    return {
        name: normalize_l1(matrix * (scale * problem.allowed_classes[name]), axis=1) for name, matrix in scores.items()
    }


def _hold_out(
    problem: PropagationProblem, propagate: Callable[[PropagationProblem], ScoresByType], rng: np.random.Generator
) -> list[_HeldOut]:
    """Hold out a third of each class's labels in each type. Nodes that propagation does not reach are omitted."""
    training, validation = dict(problem.labels), {}
    for name, labels in problem.labels.items():
        members = [rng.permutation(np.flatnonzero(column)) for column in labels.T]
        if len(rows := np.concatenate([nodes[1::3] for nodes in members])):
            training[name], validation[name] = labels.copy(), rows
            training[name][rows] = 0
    if not validation:
        return []
    likelihoods, held_out = _normalize_scores(problem, propagate(replace(problem, labels=training))), []
    for name, rows in validation.items():
        labels, is_reached = problem.labels[name], likelihoods[name].any(axis=1)
        if len(rows := rows[is_reached[rows]]):
            unlabelled = likelihoods[name][is_reached & ~labels.any(axis=1)]
            classes = labels[rows].argmax(axis=1)
            held_out.append(_HeldOut(likelihoods[name][rows], classes, unlabelled, problem.get_label_prior(name)))
    return held_out


def _fit_likelihood_exponent(held_out: list[_HeldOut]) -> float:
    """Temperature scaling, with a standard normal prior on the exponent's logarithm."""
    from scipy.optimize import minimize_scalar

    def compute_loss(log_exponent: float) -> float:
        loss = log_exponent**2 / 2
        for likelihoods, classes, _, prior in held_out:
            posteriors = normalize_l1(likelihoods ** np.exp(log_exponent) * prior, axis=1)
            loss -= np.log(posteriors[np.arange(len(classes)), classes] + _LABEL_NOISE / len(prior)).sum()
        return loss

    result: Any = minimize_scalar(compute_loss, bounds=(-1, 3))
    return float(np.exp(result.x))


def _fit_prior_exponent(held_out: list[_HeldOut], likelihood_exponent: float) -> float:
    """1 if the unlabelled nodes' mean prediction is that of the held-out labels; 0 if it is that of equal classes.

    This is a least-squares estimate of label shift, along the line between those two.
    """
    numerator = denominator = 0.0
    for likelihoods, classes, unlabelled_likelihoods, _ in held_out:
        if len(unlabelled_likelihoods):
            predictions = normalize_l1(likelihoods**likelihood_exponent, axis=1)
            balanced_mean = np.average(predictions, axis=0, weights=1 / np.bincount(classes)[classes])
            unlabelled_mean = normalize_l1(unlabelled_likelihoods**likelihood_exponent, axis=1).mean(axis=0)
            direction = predictions.mean(axis=0) - balanced_mean
            numerator += len(classes) * (unlabelled_mean - balanced_mean) @ direction
            denominator += len(classes) * direction @ direction
    return float(np.clip(numerator / denominator, 0, 1)) if denominator > 1e-12 else 0.0
