import numpy as np
import pytest
from scipy.special import expit

from hinstream.mining.prediction.calibration import Calibration
from hinstream.mining.prediction.pathpredict import PathPredict
from hinstream.mining.prediction.when import PathPredictWhen
from support.events import make_edge
from support.snapshots import build_snapshot


def test_calibration_recovers_a_saturating_probability_and_keeps_the_order():
    rng = np.random.default_rng(0)
    scores = np.sort(rng.normal(-3, 1.5, 30_000))
    expected = 0.15 * expit(scores + 2)
    calibrated = Calibration.fit(scores, rng.random(len(scores)) < expected, expit)(scores)
    assert (np.diff(calibrated) > 0).all()
    assert np.quantile(np.abs(expit(calibrated) - expected), 0.99) < 0.02


def test_calibration_without_any_link_stays_finite_and_increasing():
    scores = np.linspace(-5, 2, 50)
    calibrated = Calibration.fit(scores, np.zeros(50, bool), expit)(scores)
    assert (np.diff(calibrated) > 0).all()
    assert 0 < expit(calibrated).sum() < 0.2 * expit(scores).sum()


def generate_friendships():
    """Pairs that share any club link with probability 0.04 a year, however many they share; other pairs hardly do.

    A regression on the count of shared clubs overrates the few pairs that share many.
    """
    rng, size = np.random.default_rng(0), 900
    memberships = np.zeros((size, 500), bool)
    for person in range(size):
        memberships[person, rng.choice(300, 2, replace=False)] = True
        if person < 200:
            memberships[person, 300 + 5 * (person // 5) : 305 + 5 * (person // 5)] = True
    events = [make_edge(f"person:{a}", f"club:{b}", "joins", ts="2000-01-01") for a, b in np.argwhere(memberships)]
    probabilities = np.triu(np.where(memberships.astype(float) @ memberships.T > 0, 0.04, 0.0005), 1)
    years = rng.geometric(np.maximum(probabilities, 1e-12)) + 2000
    for a, b in np.argwhere(years <= 2006):
        events.append(make_edge(f"person:{a}", f"person:{b}", "befriends", ts=f"{years[a, b]}-01-01"))
    return events, np.minimum(years, years.T)


@pytest.mark.parametrize("algorithm", [PathPredict, PathPredictWhen])
def test_scores_of_suggestions_equal_their_link_rates_in_a_later_period(algorithm, monkeypatch):
    events, years = generate_friendships()
    snapshot = build_snapshot(events).between(None, "2005")

    def compute_errors():
        """Return the mean score minus the link rate of 2005 and 2006, for the top 5% of suggestions and the rest."""
        settings = {"path": "person-person", "split": "2003", "feature": ("person-club-person",), "measure": "count"}
        table = algorithm(**settings).fit(snapshot)["suggestions"].sort_by([("score", "descending")])
        sources, targets = ([int(key[7:]) for key in table[name].to_pylist()] for name in ("node", "suggestion"))
        errors = table["score"].to_numpy() - (years[sources, targets] <= 2006)
        return [part.mean() for part in np.split(errors, [len(errors) // 20])]

    assert compute_errors() == pytest.approx([0, 0], abs=0.04)
    monkeypatch.setattr(Calibration, "fit", lambda *arguments: Calibration.create_identity())
    assert compute_errors()[0] > 0.08
