"""Calibration of the linear scores of suggestions, so that their probabilities match observed link rates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...state.compute.arrays import Array
from ..batch.model_serialization import stored_as

# Knots divide the expected links at these fractions, so the few high scores get segments of their own.
_KNOT_QUANTILES = (0.15, 0.5, 0.8)
_MIN_SLOPE = 0.05
# Standard deviations of the Gaussian priors on the lowest knot's shift, and on each change of slope.
_SHIFT_PRIOR, _SLOPE_CHANGE_PRIOR = 1.0, 0.5


@dataclass(frozen=True)
class Calibration:
    """A strictly increasing, piecewise linear function. Without knots it is the identity, plus `shift`.

    >>> Calibration(1.0, np.array([0.0]), np.array([0.5]))(np.array([-2.0, 2.0])).tolist()
    [-1.0, 2.0]
    """

    shift: float = stored_as("shift")
    knots: Array = stored_as("knots")
    slopes: Array = stored_as("slopes")
    """The slope from each knot on. Below the first knot, the slope is 1."""

    @classmethod
    def create_identity(cls) -> Calibration:
        """Return the calibration that changes no score."""
        return cls(0.0, np.empty(0), np.empty(0))

    @classmethod
    def fit(cls, scores: Array, is_linked: Array, to_probability: Callable[[Array], Array]) -> Calibration:
        """Maximize the posterior of `is_linked`, given out-of-fold `scores` and the inverse link `to_probability`."""
        from scipy.optimize import minimize

        if not len(scores):
            return cls.create_identity()
        inner_knots = np.quantile(
            scores, _KNOT_QUANTILES, weights=to_probability(scores) + 1e-12, method="inverted_cdf"
        )
        knots = np.unique([scores.min(), *inner_knots])

        def compute_loss(parameters: Array) -> float:
            shift, slopes = parameters[0], parameters[1:]
            probabilities = to_probability(cls(shift, knots, slopes)(scores)).clip(1e-15, 1 - 1e-15)
            penalty = (shift / _SHIFT_PRIOR) ** 2 + np.sum((np.diff(slopes, prepend=1) / _SLOPE_CHANGE_PRIOR) ** 2)
            return penalty / 2 - np.log(np.where(is_linked, probabilities, 1 - probabilities)).sum()

        initial, bounds = np.append(0.0, np.ones(len(knots))), [(None, None), *[(_MIN_SLOPE, None)] * len(knots)]
        parameters = minimize(compute_loss, initial, method="L-BFGS-B", bounds=bounds).x
        return cls(float(parameters[0]), knots, parameters[1:])

    def __call__(self, scores: Array) -> Array:
        return scores + self.shift + np.maximum(scores[:, None] - self.knots, 0) @ np.diff(self.slopes, prepend=1)
