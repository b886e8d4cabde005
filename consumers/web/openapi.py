"""The OpenAPI document, generated from the routes' signatures and docstrings."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any, get_args, get_origin

import msgspec
import pyarrow as pa
from aiohttp import web

from ..queries import QUERIES, Route
from .client import ARROW, JSON
from .responses import WINDOW_HEADER

_DESCRIPTION = "Live node classes and PathSim peers. Each query reads one committed window."


class Error(msgspec.Struct):
    error: str


def build_openapi_document(routes: Sequence[Route], needs_token: bool) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document for `routes`, with bearer security if `needs_token`."""
    types = [Error, *(schema_type for route in routes for schema_type in (route.parameters, _get_result_type(route)))]
    (error, *schemas), components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    paths: dict[str, dict[str, Any]] = {}
    for route, parameter_schema, result_schema in zip(routes, schemas[::2], schemas[1::2], strict=True):
        parameters = components.pop(parameter_schema["$ref"].rpartition("/")[2])
        paths.setdefault(route.path, {}).update(_build_operations(route, parameters, result_schema, error))
    return {
        "openapi": "3.1.0",
        "info": {"title": "hinstream", "version": version("hinstream"), "description": _DESCRIPTION},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if needs_token else [],
    }


def _build_operations(route: Route, parameters: dict[str, Any], result_schema: Any, error: Any) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(route.function) or "").partition("\n\n")
    success: dict[str, Any] = {"description": "The result.", "content": {JSON: {"schema": result_schema}}}
    failure = {"description": "The error.", "content": {JSON: {"schema": error}}}
    operation = {"operationId": route.function.__name__, "summary": summary, "description": description}
    operation |= {"security": []} if route.public else {}
    operation |= route.openapi
    operation["responses"] = {"200": success, "default": failure} | route.openapi.get("responses", {})
    parameter_list = [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in route.path else "query",
            "required": name in parameters["required"],
            "description": _find_description(schema),
            "schema": schema,
        }
        for name, schema in parameters["properties"].items()
    ]
    operations = {route.method.lower(): operation | {"parameters": parameter_list}}
    if QUERIES.get(route.path) is route:
        success["headers"] = {
            WINDOW_HEADER: {"description": "The window that was read.", "schema": {"type": "integer"}}
        }
        if get_args(route.function.__annotations__["return"])[:1] == (pa.Table,):
            success["content"][ARROW] = {}
        body = {"content": {JSON: {"schema": parameters}}}
        operations["post"] = operation | {"operationId": f"{route.function.__name__}_by_post", "requestBody": body}
    return operations


def _find_description(schema: dict[str, Any]) -> str:
    return next((part["description"] for part in (schema, *schema.get("anyOf", ())) if "description" in part), "")


def _get_result_type(route: Route) -> Any:
    """Return the response type of `route`. `Annotated[X, Shape]` is sent as `Shape`, or a table as a list of it."""
    return_type = route.function.__annotations__["return"]
    if get_origin(return_type) is Annotated:
        annotated_type, shape = get_args(return_type)[:2]
        return list[shape] if annotated_type is pa.Table else shape
    return Any if return_type in (pa.Table, web.Response, web.StreamResponse) else return_type
