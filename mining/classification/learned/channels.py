"""The channels of votes, and their weights.

A class's score is its bias plus a weighted sum of terms. Term 0 is its log prior. Each channel adds three: one
proportional to the class's votes, their log ratio to its prior, and one that also depends on the node's degree.
All three are zero for a class without votes, so the cost follows the number of classes with votes.

The token channels come first: words, then each `TokenFeature`. An edge channel follows for each relation group and hop.
"""

from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array
from ....state.graph.edges import MAX_RELATIONS
from ....state.storage.serialization import Stored
from ...linalg.top_k import select_top_k

ROUND_COUNT = 3
HOP_COUNT = 3
GROUP_COUNT = 12
"""Edges are grouped by directed relation. Rare directed relations share the last group."""
EDGE_CHANNEL_COUNT = GROUP_COUNT * HOP_COUNT
TERMS_PER_CHANNEL = 3
PRIOR = 0

_MIN_PROBABILITY = 1e-6
_DEFAULT_PRIOR_WEIGHT = 0.3
_DEFAULT_HOP_WEIGHTS = (0.7, 0.15, 0.2), (0.3, 0.15, 0.1), (0.2, 0.15, 0.0)


class TokenChannel(NamedTuple):
    """The settings of a token channel, which `TokenFeature` describes."""

    name: str
    default_weights: tuple[float, float, float]
    is_auxiliary: bool


WORD_CHANNEL = TokenChannel("words", (0.7, 0.5, 0.4), is_auxiliary=False)


class ChannelWeights(Stored):
    """The model's parameters. They start at the defaults, which apply when there are too few labels to fit them."""

    STORED_NAME = "channel_weights"
    STORED_FIELDS = (
        "by_round",
        "biases",
        ("group_of_role", "relation_groups"),
        "calibration",
        ("examples", "example_count"),
    )

    def __init__(self, token_channels: tuple[TokenChannel, ...]) -> None:
        token_weights = [channel.default_weights for channel in token_channels]
        defaults = np.concatenate([[_DEFAULT_PRIOR_WEIGHT], *token_weights, *_DEFAULT_HOP_WEIGHTS * GROUP_COUNT])
        self.by_round = np.tile(defaults, (ROUND_COUNT, 1))
        """The weight of each term in each round."""
        self.biases = np.zeros(0)
        """By class, the last round's intercept. Classes that appeared after the fit have none."""
        self.relation_groups = (np.arange(2 * MAX_RELATIONS) // 2 % GROUP_COUNT).astype(np.int16)
        """The group of each directed relation."""
        self.calibration = np.array([1.0, 1.0, 0.0, 0.0])
        """The weights of `compute_calibration_terms`. The initial values give the identity."""
        self.example_count = 0
        """The number of held-out labels that the weights were fitted on."""

    def get_biases(self, round_number: int, class_count: int) -> Array:
        """Return the bias of each of `class_count` classes in round `round_number`."""
        # In earlier rounds, a bias fitted on few labels would be amplified by the later ones.
        fitted = self.biases if round_number == ROUND_COUNT - 1 else self.biases[:0]
        return np.append(fitted, np.zeros(class_count - len(fitted)))

    def calibrate_probabilities(self, probabilities: Array) -> Array:
        """Calibrate the first value in each descending row of `probabilities`, and rescale the others to match."""
        top = probabilities[:, :1].astype(np.float64)
        calibrated = (top > 0) / (1 + np.exp(-compute_calibration_terms(top[:, 0]) @ self.calibration))[:, None]
        others = probabilities[:, 1:] * (1 - calibrated) / np.maximum(1 - top, _MIN_PROBABILITY)
        return np.column_stack([calibrated, np.minimum(others, calibrated)]).astype(np.float32)

    def assign_relation_groups(self, directed_relations: Array) -> None:
        """Give a separate group to each of the most frequent values in `directed_relations`."""
        counts = np.bincount(directed_relations)
        most_frequent = select_top_k(counts, min(int(np.count_nonzero(counts)), GROUP_COUNT - 1))
        self.relation_groups[:] = GROUP_COUNT - 1
        self.relation_groups[most_frequent] = np.arange(len(most_frequent))


def compute_calibration_terms(probabilities: Array) -> Array:
    """Return the terms of beta calibration for `probabilities`. With non-negative weights, their sum is monotonic."""
    clipped, ones = np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY), np.ones(len(probabilities))
    return np.column_stack([np.log(clipped), -np.log1p(-clipped), ones, -ones])


def sum_by_channel(terms: Array) -> Array:
    """Return the prior term of `terms`, followed by the sum of each channel's terms."""
    return np.append(terms[PRIOR], terms[1:].reshape(-1, TERMS_PER_CHANNEL).sum(axis=1))
