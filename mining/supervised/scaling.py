"""Feature scaling."""

from dataclasses import dataclass

import numpy as np

from ...state.compute.arrays import Array
from ..batch.model_serialization import stored_as


@dataclass(frozen=True)
class FeatureScaler:
    """Applies `log(1 + x / median)` and then standardizes, since features span many orders of magnitude.

    Values are clipped to the training range, because the model's weights do not extrapolate beyond it.
    """

    minimum: Array = stored_as("lowest")
    maximum: Array = stored_as("highest")
    median: Array = stored_as("typical")
    """The median of each feature's positive values."""
    mean: Array = stored_as("mean")
    standard_deviation: Array = stored_as("spread")

    @classmethod
    def fit(cls, values: Array) -> FeatureScaler:
        """Return the scaler for `values`: a row for each sample and a column for each non-negative feature."""
        values = values if len(values) else np.zeros((1, values.shape[1]), np.float32)
        limits = values.min(axis=0), values.max(axis=0)
        values = values[:: 1 + len(values) // 100_000]
        median = np.array([np.median(column[column > 0]) if column.any() else 1 for column in values.T], np.float32)
        logs = np.log1p(values / median, dtype=np.float64)
        deviation = logs.std(axis=0)
        return cls(
            *limits,
            median,
            logs.mean(axis=0).astype(np.float32),
            np.where(deviation > 1e-6, deviation, 1).astype(np.float32),
        )

    def __call__(self, values: Array) -> Array:
        return (np.log1p(values.clip(self.minimum, self.maximum) / self.median) - self.mean) / self.standard_deviation
