"""Logistic regression and censored waiting-time regression by Newton's method, with Wald tests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...state.compute.arrays import Array

DistributionFamily = Literal["weibull", "exponential", "geometric"]
_LikelihoodTerms = Callable[[Array], tuple[Array, Array, Array]]
"""Maps the parameters to each row's log-likelihood, each row's gradient, and the weighted information matrix."""

_MAX_ITERATIONS, _MAX_HALVINGS, _TOLERANCE = 100, 30, 1e-9
_MAX_EXPONENT = 50


@dataclass(frozen=True)
class RegressionFit:
    """Fitted coefficients and their covariance. The intercept is first; a Weibull fit ends with its log shape."""

    coefficients: Array
    covariance: Array

    @property
    def standard_errors(self) -> Array:
        """The standard error of each coefficient."""
        return np.sqrt(np.diag(self.covariance))

    def compute_wald_test(self, columns: Array) -> tuple[float, float]:
        """Return the chi-squared statistic and p-value for the coefficients at `columns` all being zero."""
        from scipy.special import chdtrc

        tested = self.coefficients[columns]
        statistic = max(float(tested @ np.linalg.pinv(self.covariance[np.ix_(columns, columns)]) @ tested), 0.0)
        return statistic, float(chdtrc(len(columns), statistic))


def fit_logistic(features: Array, is_linked: Array, offset: Array | float = 0, l2_penalty: float = 0) -> RegressionFit:
    """Fit the log-odds of `is_linked` to `features`. `offset` is added to each row's, to correct case-control sampling.

    >>> x = np.repeat([1.0, 0.0], 40)[:, None]
    >>> fit = fit_logistic(x, np.repeat([1, 0, 1, 0], [30, 10, 10, 30]))
    >>> f"{np.exp(fit.coefficients[1]):.3f} {fit.standard_errors[1]:.4f} {fit.compute_wald_test(np.array([1]))[1]:.2e}"
    '9.000 0.5164 2.09e-05'
    """
    features, weights = _add_intercept(features), np.ones(len(features))
    initial = np.zeros(features.shape[1])
    initial[0] = -np.mean(offset)
    return _maximize_likelihood(
        _create_binomial_terms(features, is_linked, 1 - is_linked.astype(float), weights, offset),
        initial,
        weights,
        l2_penalty,
    )


def fit_waiting_times(
    family: DistributionFamily,
    features: Array,
    waits: Array,
    is_observed: Array,
    weights: Array | None = None,
    l2_penalty: float = 0,
) -> RegressionFit:
    """Fit `waits` to `features` under the distribution `family`. Rows where `is_observed` is false are right-censored.

    `weights` are the rows' sampling weights.

    >>> from scipy.special import expit
    >>> waits, observed, nothing = np.arange(1.0, 5), np.array([1, 1, 1, 0]), np.empty((4, 0))
    >>> f"{np.exp(-fit_waiting_times('exponential', nothing, waits, observed).coefficients[0]):.4f}"
    '3.3333'
    >>> f"{13 * expit(fit_waiting_times('geometric', nothing, waits, observed).coefficients[0]):.4f}"
    '3.0000'
    """
    features, weights = _add_intercept(features), np.ones(len(features)) if weights is None else weights
    initial = np.zeros(features.shape[1] + (family == "weibull"))
    initial[0] = np.log((weights @ is_observed) / max(weights @ waits, 1e-9))
    return _maximize_likelihood(
        _create_waiting_terms(family, features, waits, is_observed, weights), initial, weights, l2_penalty
    )


def compute_log_likelihoods(
    family: DistributionFamily, coefficients: Array, features: Array, waits: Array, is_observed: Array
) -> Array:
    """Return the log-likelihood of each of `waits` under `family` and `coefficients`. See `fit_waiting_times`."""
    return _create_waiting_terms(family, _add_intercept(features), waits, is_observed, np.ones(len(features)))(
        coefficients
    )[0]


@dataclass(frozen=True)
class WaitDistribution:
    """A waiting-time distribution for each pair. All families have the survival function `exp(-(rate t)^shape)`.

    For the geometric family, t counts whole units: a wait of 0 has ended by t = 1.
    """

    rate: Array
    shape: float

    @classmethod
    def from_scores(cls, family: DistributionFamily, linear_scores: Array, coefficients: Array) -> WaitDistribution:
        """Return the distribution of `family` for each of `linear_scores`. `coefficients` give the Weibull shape."""
        shape = float(np.exp(coefficients[-1])) if family == "weibull" else 1.0
        linear_scores = np.clip(linear_scores, -200, _MAX_EXPONENT)
        return cls(np.logaddexp(0, linear_scores) if family == "geometric" else np.exp(linear_scores), shape)

    def compute_cdf(self, time: float) -> Array:
        """Return each pair's probability of a link within `time`."""
        return -np.expm1(-((self.rate * time) ** self.shape))

    def compute_quantile(self, probability: float) -> Array:
        """Return the time within which each pair links with `probability`."""
        return (-np.log1p(-probability)) ** (1 / self.shape) / self.rate


def _add_intercept(features: Array) -> Array:
    return np.column_stack([np.ones(len(features)), features])


def _create_binomial_terms(
    features: Array, successes: Array, failures: Array, weights: Array, offset: Array | float = 0
) -> _LikelihoodTerms:
    from scipy.special import expit

    def compute_terms(coefficients: Array) -> tuple[Array, Array, Array]:
        linear, trials = features @ coefficients + offset, successes + failures
        probability = expit(linear)
        information = (features.T * (weights * trials * probability * (1 - probability))) @ features
        gradients = features * (successes - trials * probability)[:, None]
        return successes * linear - trials * np.logaddexp(0, linear), gradients, information

    return compute_terms


def _create_waiting_terms(
    family: DistributionFamily, features: Array, waits: Array, is_observed: Array, weights: Array
) -> _LikelihoodTerms:
    if family == "geometric":
        return _create_binomial_terms(features, is_observed, waits, weights)
    log_waits, fits_shape = np.log(waits), family == "weibull"

    def compute_terms(parameters: Array) -> tuple[Array, Array, Array]:
        log_shape = np.clip(parameters[-1], -3, 3) if fits_shape else 0.0
        shape = np.exp(log_shape)
        z = shape * (log_waits + features @ parameters[: features.shape[1]])
        hazard = np.exp(np.minimum(z, _MAX_EXPONENT))
        slopes = np.column_stack([shape * features, z]) if fits_shape else features
        gradients, information = slopes * (is_observed - hazard)[:, None], (slopes.T * (weights * hazard)) @ slopes
        if fits_shape:
            gradients[:, -1] += is_observed
            # This equals the exact second derivative at the optimum, and keeps the matrix positive definite elsewhere.
            information[-1, -1] += weights @ is_observed
        return is_observed * (log_shape + z - log_waits) - hazard, gradients, information

    return compute_terms


def _maximize_likelihood(
    compute_terms: _LikelihoodTerms, parameters: Array, weights: Array, l2_penalty: float
) -> RegressionFit:
    penalty = np.full(len(parameters), l2_penalty + 1e-10)
    penalty[0] = 1e-10

    def evaluate_objective(point: Array) -> tuple[float, Array, Array]:
        likelihoods, gradients, information = compute_terms(point)
        return float(weights @ likelihoods - penalty @ point**2 / 2), gradients, information + np.diag(penalty)

    value, gradients, information = evaluate_objective(parameters)
    for _ in range(_MAX_ITERATIONS):
        gradient = weights @ gradients - penalty * parameters
        step = np.linalg.lstsq(information, gradient)[0]
        if gradient @ step < _TOLERANCE * (1 + abs(value) * 1e-2):
            parameters = parameters + step
            break
        for _ in range(_MAX_HALVINGS):
            if (trial := evaluate_objective(parameters + step))[0] >= value:
                break
            step = step / 2
        else:
            break
        parameters, (value, gradients, information) = parameters + step, trial
    covariance = np.linalg.pinv(information, hermitian=True)
    # A row of weight w is less evidence than w rows, so add the sampling variance (a sandwich estimator).
    sampling = (gradients.T * np.maximum(weights * (weights - 1), 0)) @ gradients
    return RegressionFit(parameters, covariance + covariance @ sampling @ covariance)
