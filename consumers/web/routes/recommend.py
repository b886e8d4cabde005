"""Queries on the models that jobs have fitted."""

from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from aiohttp import web

from ...queries.declaration import describe_field
from ..context import ServerContext, route
from ..responses import read_parameters
from .jobs import JobName

_REQUEST_BODY = {
    "content": {"application/json": {"schema": {"type": "object", "description": "The parameters of the GET."}}}
}


@route("GET", "/jobs/{name}/recommend")
async def recommend(
    context: ServerContext,
    name: JobName,
    node: Annotated[str | None, describe_field("`type:id`, or a name that only one node has.")] = None,
    other: Annotated[str | None, describe_field("Score only this node instead of ranking candidates.")] = None,
    top_k: Annotated[int, describe_field("The maximum number of suggestions.", ge=1, le=1000)] = 10,
    within: Annotated[str | None, describe_field("For `pathpredict-when`: the horizon of the probability.")] = None,
    quantiles: Annotated[list[float] | None, describe_field("For `pathpredict-when`: waiting-time quantiles.")] = None,
    text: Annotated[str | None, describe_field("For `cluscite`: a manuscript's text.")] = None,
    links: Annotated[list[str] | None, describe_field("For `cluscite`: its authors, venue and so on.")] = None,
) -> Annotated[pa.Table, dict[str, Any]]:
    """Return suggestions from the latest model of a prediction or recommendation job."""
    parameters = {"node": node, "other": other, "top_k": top_k, "within": within}
    parameters |= {"quantiles": quantiles, "text": text, "links": links}
    return await context.slow_executor.run(_query_model, context.worker.directory, name, parameters)


@route("POST", "/jobs/{name}/recommend", requestBody=_REQUEST_BODY)
async def recommend_by_post(
    context: ServerContext, request: web.Request, /, name: JobName
) -> Annotated[pa.Table, dict[str, Any]]:
    """Like the GET, for a text that is too long for a URL."""
    return await context.slow_executor.run(_query_model, context.worker.directory, name, await read_parameters(request))


def _query_model(directory: Path, job: str, parameters: dict[str, Any]) -> pa.Table:
    from ...batch.recommender import open_job_recommender

    return open_job_recommender(directory, job).run_query(parameters)
