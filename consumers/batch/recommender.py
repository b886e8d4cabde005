"""Queries the saved model of a prediction or recommendation run."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from ...mining.batch import Result
from ...mining.batch.model_serialization import deserialize_model
from ...mining.linalg.sparse_products import load_product_kernels
from ...mining.prediction.pathpredict import PathPredict, PathPredictModel
from ...mining.prediction.when import PathPredictWhen, PathPredictWhenModel
from ...mining.recommendation.cluscite import ClusCite, ClusCiteModel
from ...mining.recommendation.heterec import HeteRec, HeteRecModel
from ...mining.supervised.model import ModelQuery, QueryableModel
from ...state import UsageError
from ...state.common.config import convert_settings
from .folder import read_model
from .manifest import read_manifest
from .runs import open_latest_run

_MODELS: dict[str, type[QueryableModel]] = {
    PathPredict.name: PathPredictModel,
    PathPredictWhen.name: PathPredictWhenModel,
    HeteRec.name: HeteRecModel,
    ClusCite.name: ClusCiteModel,
}


class Recommender:
    """The model of a `result` of `pathpredict`, `pathpredict-when`, `heterec` or `cluscite`. It needs no network.

    Raises `UsageError` for any other `algorithm`.
    """

    def __init__(self, algorithm: str, result: Result) -> None:
        if algorithm not in _MODELS:
            raise UsageError(f"a result of {algorithm} has no recommendation model; use {', '.join(_MODELS)}")
        self._model = deserialize_model(_MODELS[algorithm], result.model)
        load_product_kernels()

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> Self:
        """Memory-map the model in `folder`, an output directory of `mine`. Raises `HinstreamError` if it has none."""
        return cls(read_manifest(folder)["algorithm"], Result({}, model=read_model(folder)))

    def recommend(self, node: str | None = None, other: str | None = None, **parameters: Any) -> pa.Table:
        """Return `node`, `name` and `score` of the best suggestions for `node`, or only of the candidate `other`.

        Every model accepts `top_k`. `pathpredict-when` accepts `within` and `quantiles`. Instead of `node`, `cluscite`
        accepts a manuscript's `text` and `links`; the table's metadata has a `note` if some of those are unknown.
        Raises `NotFoundError` for an unknown node, and `UsageError` for invalid `parameters`.
        """
        return self.run_query(parameters | {"node": node, "other": other})

    def run_query(self, parameters: Mapping[str, Any]) -> pa.Table:
        """Like `recommend`, with all of its arguments in `parameters`."""
        provided = {name: value for name, value in parameters.items() if value is not None}
        return self._model.run_query(convert_settings(provided, ModelQuery))


def open_job_recommender(directory: Path, job: str) -> Recommender:
    """Return the cached recommender of the newest run of `job` in `directory`."""
    return open_latest_run(directory, job, Recommender.open)
