import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from hinstream.mining.metrics.ranking import compute_auc
from hinstream.mining.supervised.regression import (
    WaitDistribution,
    compute_log_likelihoods,
    fit_logistic,
    fit_waiting_times,
)

TRUE_COEFFICIENTS = np.array([-1.0, 0.8, -0.5])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("family", ["weibull", "exponential"])
def test_coefficients_and_likelihood_match_lifelines(family):
    """`lifelines_reference.py` wrote the sample and the expected values."""
    reference = json.loads(Path(__file__).with_name("lifelines_reference.json").read_text())
    sample, expected = reference["sample"], reference[family]
    features = np.column_stack([sample["a"], sample["b"]])
    waits, is_observed = np.array(sample["wait"]), np.array(sample["observed"])
    fit = fit_waiting_times(family, features, waits, is_observed)
    # lifelines models the scale, which is one over the rate.
    signs = np.array([-1, -1, -1, 1])[: len(expected["coefficients"])]
    assert fit.coefficients == pytest.approx(signs * expected["coefficients"], abs=3e-3)
    assert fit.standard_errors == pytest.approx(expected["standard_errors"], rel=1e-2)
    assert compute_log_likelihoods(family, fit.coefficients, features, waits, is_observed).sum() == pytest.approx(
        expected["log_likelihood"], rel=1e-5
    )


def test_censored_geometric_fit_recovers_its_coefficients_from_a_weighted_sample(rng):
    features = rng.normal(size=(40_000, 2))
    waits = rng.geometric(expit(TRUE_COEFFICIENTS[0] - 2 + features @ TRUE_COEFFICIENTS[1:])) - 1
    mask = (waits < 3) | (rng.random(len(features)) < 0.2)
    features, waits = features[mask], waits[mask]
    fit = fit_waiting_times("geometric", features, np.minimum(waits, 3), waits < 3, np.where(waits < 3, 1.0, 5.0))
    assert (np.abs(fit.coefficients - TRUE_COEFFICIENTS + [2, 0, 0]) < 3 * fit.standard_errors).all()
    assert fit.standard_errors.max() < 0.05


def test_cdf_and_quantiles_match_scipy():
    weibull = WaitDistribution.from_scores("weibull", np.array([-1.0]), np.array([0, np.log(1.5)]))
    assert weibull.compute_cdf(2) == pytest.approx(stats.weibull_min.cdf(2, 1.5, scale=np.e))
    assert weibull.compute_quantile(0.9) == pytest.approx(stats.weibull_min.ppf(0.9, 1.5, scale=np.e))
    geometric = WaitDistribution.from_scores("geometric", np.array([-1.0]), np.zeros(1))
    assert geometric.compute_cdf(3) == pytest.approx(stats.geom.cdf(3, expit(-1.0)))
    assert np.ceil(geometric.compute_quantile(0.9)) == stats.geom.ppf(0.9, expit(-1.0))


def test_separation_and_equal_columns_leave_a_logistic_fit_finite():
    features = np.repeat([[-1.0, -1, 0], [1, 1, 0]], 20, axis=0)
    fit = fit_logistic(features, features[:, 0] > 0, l2_penalty=1)
    assert 0 < fit.coefficients[1] == pytest.approx(fit.coefficients[2])
    assert fit.compute_wald_test(np.array([1, 2]))[1] < 1e-3 < fit.compute_wald_test(np.array([3]))[1]


def test_auc_is_the_fraction_of_correctly_ordered_pairs(rng):
    scores, is_linked = rng.integers(5, size=200), rng.random(200) < 0.3
    assert compute_auc(scores, is_linked) == pytest.approx(
        (np.sign(scores[is_linked, None] - scores[~is_linked]).mean() + 1) / 2
    )
