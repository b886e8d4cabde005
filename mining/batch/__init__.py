"""The interface of batch algorithms: settings, results, charts and saved models."""

from .algorithm import Algorithm, Run, setting
from .result import Result

__all__ = ["Algorithm", "Result", "Run", "setting"]
