"""Queries on one window. Each `@query` in this package is an HTTP route, which commands call through `run_query`."""

from importlib import import_module
from pkgutil import iter_modules

from .declaration import QUERIES, Route, query

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["QUERIES", "Route", "query"]
